//! A unique key that is widened by a column which today's clients leave null holds for none of their rows.

use crate::card::keys::{IndexShape, key_column};
use crate::card::{Column, Relation};
use crate::ledger::{Severity, code};
use crate::observation::{Change, Noun};
use crate::rules::{Claim, Context};
use crate::sql::token::mentions;

pub fn that_lets_nulls_through(context: &Context, change: &Change) -> Option<Claim> {
    if !matches!(change.noun, Noun::Constraint | Noun::Index) {
        return None;
    }
    let [base, before, after, end] = context.changed_relation(change).all()?;
    let key_in = |table: &Relation| {
        let mut indexes = table.all_indexes().into_iter();
        indexes.find(|index| index.unique && index.name == change.member())
    };
    let old = key_in(base)?;
    let has_it = |table: &Relation| key_in(table).is_some_and(|key| key.keys == old.keys);
    if !has_it(before) || has_it(after) {
        return None;
    }
    // Any key on its columns that has no such gap may be the one that takes its place.
    let is_on_its_columns = |index: &IndexShape| {
        let is_in =
            |index: &IndexShape, column: &Column| mentions(&index.keys.join(", "), &column.name);
        index.unique
            && base
                .columns
                .iter()
                .any(|column| is_in(&old, column) && is_in(index, column))
    };
    let with_its_gap = |index: IndexShape| {
        let mut columns = index
            .keys
            .iter()
            .filter_map(|key| end.column(&key_column(key)?));
        let column = columns.find(|column| is_left_null(context, column, base, end))?;
        let is_wider = old.keys.iter().all(|key| index.keys.contains(key));
        (is_wider && !index.nulls_are_equal).then_some((index.name, column))
    };
    let successors = end.all_indexes().into_iter().filter(is_on_its_columns);
    let gaps: Vec<(String, &Column)> = successors.map(with_its_gap).collect::<Option<_>>()?;
    let (wider, column) = gaps.first()?;
    let message = format!(
        "It replaces the key {} with {}, which has the new column {} too. That is null unless a client sets it, and rows \
         with a null there never count as duplicates.",
        code(change.object()),
        code(wider),
        code(&column.name)
    );
    let advice = "Make that column `NOT NULL`, declare the key `NULLS NOT DISTINCT`, or add a partial unique index for the rows \
                  where it is null.";
    Some(Claim::new(Severity::Warning, [change.object()], message).with_advice(advice))
}

/// A domain may have a default of its own, and a trigger may fill the column.
fn is_left_null(context: &Context, column: &Column, base: &Relation, end: &Relation) -> bool {
    let own_type = context.type_named(&column.data_type).end;
    let mut triggers = end.triggers.values();
    base.column_by_id(column.id).is_none()
        && column.not_null != Some(true)
        && column
            .default
            .as_ref()
            .is_none_or(|default| default.starts_with("NULL::"))
        && column.generation.is_none()
        && own_type.is_none_or(|own| own.domain.is_none())
        && !triggers.any(|trigger| trigger.comes_before_each_row() && trigger.fires_on("INSERT"))
        && !end
            .constraints
            .values()
            .any(|check| check.keeps_nulls_out_of(&column.name))
}
