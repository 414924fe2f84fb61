use super::case::cite_change;
use super::{Case, Claim, Said};
use crate::card::keys::{ConstraintKind, IndexShape};
use crate::card::{Constraint, Relation, Trigger};
use crate::change::{Change, Noun, Transition};
use crate::ledger::{Ledger, Severity, code};
use crate::sql::token::mentions;

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let finding = |(change, base): (&Change, &Relation)| {
        let lost = loss(case, change, base, case.at_end(change)?)?;
        Some(
            Claim::new(Severity::Warning, format!("It removes {lost}, and nothing replaces it."))
                .citing(cite_change(ledger, change))
                .said(),
        )
    };
    case.changes_to_existing().filter_map(finding).collect()
}

fn loss(case: &Case, change: &Change, base: &Relation, end: &Relation) -> Option<String> {
    let (name, object) = (change.member(), code(change.object()));
    let (_, before) = case.seen.before.relation_by_id(change.id.0)?;
    let after = case.seen.after.relation_by_id(change.id.0).map(|(_, after)| after);
    // What guarded a column goes with it, and `drops-data` has said so.
    let loses_column = |text: &str| {
        before
            .columns
            .iter()
            .any(|column| mentions(text, &column.name) && end.columns.iter().all(|kept| kept.id.0 != column.id.0))
    };
    match (change.noun, &change.transition) {
        (Noun::Constraint, Transition::Dropped) => {
            let old = before
                .constraints
                .get(name)
                .filter(|old| base.constraints.contains_key(name) && !loses_column(&old.definition))?;
            let parent_is_gone = old.foreign_key(name).is_some_and(|key| case.end.relation(&key.parent).is_none());
            (!parent_is_gone && !is_replaced(name, old, before, end))
                .then(|| format!("the constraint {object} ({})", code(&old.definition)))
        }
        (Noun::Constraint, Transition::Altered) => end
            .constraints
            .get(name)?
            .definition
            .contains("NOT ENFORCED")
            .then(|| format!("the enforcement of {object}")),
        (Noun::Index, Transition::Dropped) => {
            let old = before
                .indexes
                .get(name)
                .filter(|_| base.indexes.contains_key(name))?
                .shape(name)
                .filter(|old| !loses_column(&old.keys.join(" ")))?;
            index_loss(case, change, &old, end)
        }
        (Noun::Column, Transition::Altered) => {
            let not_null = |table: &Relation| {
                table.columns.iter().find(|column| Some(column.id.0) == change.id.1).and_then(|column| column.not_null)
            };
            let is_checked = end.constraints.values().any(|it| {
                it.check_expression()
                    .is_some_and(|check| check.trim_matches('"').replace('"', "") == format!("{name} IS NOT NULL"))
            });
            let is_lost =
                [base, before, after?, end].map(not_null) == [Some(true), Some(true), Some(false), Some(false)];
            (is_lost && !is_checked).then(|| format!("NOT NULL from {object}"))
        }
        (Noun::Trigger, Transition::Dropped | Transition::Altered) => {
            let old = before.triggers.get(name).filter(|old| old.enabled && base.triggers.contains_key(name))?;
            let function =
                |trigger: &Trigger| trigger.definition.rsplit_once(" EXECUTE ").map(|(_, call)| call.to_owned());
            let is_kept = end
                .triggers
                .iter()
                .any(|(other, new)| new.enabled && (other == name || function(new) == function(old)));
            (!is_kept).then(|| format!("the trigger {object}"))
        }
        (Noun::Table, Transition::Altered) => {
            let has_key =
                |table: &Relation| table.constraints.values().any(|it| it.kind() == ConstraintKind::PrimaryKey);
            let identifies = |table: &Relation| {
                table.replica_identity.as_ref().map_or(has_key(table), |identity| identity != "NOTHING")
            };
            let is_changed = before.replica_identity != after?.replica_identity;
            (is_changed && identifies(before) && !identifies(end)).then(|| format!("the replica identity of {object}"))
        }
        _ => None,
    }
}

fn has_key_within(end: &Relation, old: &IndexShape) -> bool {
    end.all_indexes().iter().any(|new| {
        new.unique
            && (new.name == old.name
                || new.keys.iter().all(|key| old.keys.contains(key))
                    && (new.predicate.is_none() || new.predicate == old.predicate))
    })
}

fn is_replaced(name: &str, old: &Constraint, before: &Relation, end: &Relation) -> bool {
    let columns = |constraint: &Constraint| -> Vec<&String> {
        let text = constraint.definition.split(" REFERENCES ").next().unwrap_or_default();
        before.columns.iter().map(|column| &column.name).filter(|column| mentions(text, column)).collect()
    };
    let is_not_null = |column: &String| {
        old.definition.replace('"', "") == format!("CHECK ({column} IS NOT NULL)")
            && end.column(column).is_some_and(|it| it.not_null == Some(true))
    };
    end.constraints.iter().any(|(other, new)| {
        new.kind() == old.kind()
            && (other == name
                || columns(new) == columns(old)
                    && before
                        .constraints
                        .get(other)
                        .is_none_or(|it| it.definition == old.definition || old.kind() != ConstraintKind::Check))
    }) || old.index(name).is_some_and(|index| has_key_within(end, &index))
        || columns(old).into_iter().any(is_not_null)
}

fn index_loss(case: &Case, change: &Change, old: &IndexShape, end: &Relation) -> Option<String> {
    let object = code(change.object());
    if old.unique && !has_key_within(end, old) {
        return Some(format!("the unique index {object}"));
    }
    let is_served = |columns: &[String]| end.all_indexes().iter().any(|index| index.leads_with_one_of(columns));
    let key =
        end.foreign_keys().into_iter().find(|key| old.leads_with_one_of(&key.columns) && !is_served(&key.columns));
    let user = key.map(|key| format!("the foreign key {}", code(key.name)));
    let user = user
        .or_else(|| case.needed_indexes.get(&change.object()).map(|place| format!("the query at {}", code(place))))?;
    Some(format!("the index {object}, which {user} relies on"))
}
