//! The rows that a new constraint or type would refuse, as far as the card tells.

use crate::card::keys::{ConstraintKind, IndexShape, key_column};
use crate::card::name::{self, qualified_sql};
use crate::card::{Column, Constraint, Relation};
use crate::observation::{Change, Noun, TableUse, Transition};
use crate::rules::Context;
use crate::sql::{Clause, Command, counting, token};

/// An existing table that the statement read in full.
pub struct Scanned<'a> {
    context: &'a Context<'a>,
    usage: &'a TableUse,
    pub base: &'a Relation,
    before: &'a Relation,
    pub after: &'a Relation,
}

impl<'a> Scanned<'a> {
    /// Where the server read no rows, it had a proof of its own.
    pub fn new(context: &'a Context<'a>, usage: &'a TableUse) -> Option<Self> {
        if !usage.is_long_work() {
            return None;
        }
        let table = context.existing_table(&usage.table)?;
        Some(Self {
            context,
            usage,
            base: table.base?,
            before: table.before?,
            after: table.after?,
        })
    }

    /// Under the name that production knows.
    fn sql_name(&self) -> String {
        qualified_sql(&self.usage.table)
    }

    fn count(&self, condition: &str) -> String {
        counting::rows_where(&self.sql_name(), &[condition.to_owned()])
    }

    /// A new column that nothing has written to has its default in every row, and rehearsal has tried that.
    fn unwritten(&self, name: &str) -> Option<&Column> {
        let column = self
            .after
            .column(name)
            .filter(|column| column.generated != Some(true))?;
        self.context
            .is_unwritten(&self.usage.table, self.after, column)
            .then_some(column)
    }

    pub fn checks_a_new_column(&self) -> bool {
        let statement = self.context.statement();
        let builds_a_plain_index = statement.command() == Command::CreateIndex;
        let mut named = self
            .after
            .columns
            .iter()
            .filter(|column| statement.mentions(&column.name));
        !builds_a_plain_index && named.any(|column| self.unwritten(&column.name).is_some())
    }

    /// A domain may bring a default of its own.
    pub fn adds_without_a_value(&self, change: &Change) -> bool {
        let lacks_one = |column: &Column| {
            column.is_required()
                && self
                    .context
                    .type_named(&column.data_type)
                    .after
                    .is_none_or(|own| own.domain.is_none())
        };
        change.is(Noun::Column, &Transition::Added)
            && change.owner_id == self.after.id
            && self.after.column(change.member()).is_some_and(lacks_one)
    }

    pub fn becomes_required(&self, change: &Change) -> bool {
        let is_not_null = |table: &Relation| {
            table
                .column(change.member())
                .map(|column| column.not_null == Some(true))
        };
        change.noun == Noun::Column
            && (is_not_null(self.before), is_not_null(self.after)) == (Some(false), Some(true))
    }

    /// The query that counts the rows on which the change would fail, unless there can be none.
    pub fn offenders(&self, change: &Change) -> Option<String> {
        let member = change.member();
        match (change.noun, &change.transition) {
            (Noun::Constraint, Transition::Added | Transition::Altered) => {
                self.offenders_of_constraint(member, self.after.constraints.get(member)?)
            }
            (Noun::Index, Transition::Added) => {
                self.duplicates(&self.after.indexes.get(member)?.shape(member)?)
            }
            (Noun::Column, Transition::Altered) => {
                self.offenders_of_column(self.before.column(member)?, self.after.column(member)?)
            }
            (Noun::Table, Transition::Altered) if self.before.partition_bound.is_none() => {
                let bound = self.after.partition_bound.as_ref()?;
                Some(format!(
                    "-- Every row must lie in: {bound}\nSELECT count(*) FROM {};",
                    self.sql_name()
                ))
            }
            _ => None,
        }
    }

    fn offenders_of_constraint(&self, name: &str, constraint: &Constraint) -> Option<String> {
        let mut proven = self.base.constraints.values().filter(|old| old.validated);
        if !constraint.validated
            || proven
                .clone()
                .any(|old| old.definition == constraint.definition)
        {
            return None;
        }
        match constraint.kind() {
            ConstraintKind::Check => {
                let condition = constraint.check_expression()?;
                let mut columns = self
                    .after
                    .columns
                    .iter()
                    .filter(|column| token::mentions(condition, &column.name));
                let reads_real_values =
                    columns.any(|column| self.unwritten(&column.name).is_none());
                let is_implied = self.context.is_implied_by_old_checks(name)
                    && !self.context.is_tidied_first(&self.usage.table);
                (reads_real_values && !is_implied)
                    .then(|| self.count(&format!("NOT ({condition})")))
            }
            ConstraintKind::ForeignKey => {
                let key = constraint.foreign_key(name)?;
                let is_all_null = |column: &String| {
                    self.unwritten(column)
                        .is_some_and(|column| column.default.is_none())
                };
                let was_proven = proven.any(|old| old.foreign_key(name).as_ref() == Some(&key));
                if was_proven || key.columns.iter().any(is_all_null) {
                    None
                } else {
                    Some(counting::orphans(&self.usage.table, &key))
                }
            }
            ConstraintKind::Exclusion => {
                let mut query = format!(
                    "SELECT count(*) FROM {0} a JOIN {0} b ON a.ctid < b.ctid",
                    self.sql_name()
                );
                for (key, operator) in constraint
                    .index(name)?
                    .keys
                    .iter()
                    .filter_map(|key| key.rsplit_once(" WITH "))
                {
                    query += &format!(" AND a.{key} {operator} b.{key}");
                }
                Some(query + ";")
            }
            _ => self.duplicates(&constraint.index(name)?),
        }
    }

    fn duplicates(&self, index: &IndexShape) -> Option<String> {
        let columns: Vec<String> = index
            .keys
            .iter()
            .filter_map(|key| key_column(key))
            .collect();
        let implies_it = |old: &IndexShape| {
            let is_among_the_keys = |key: &String| {
                index.keys.contains(key)
                    || key_column(key).is_some_and(|column| columns.contains(&column))
            };
            let covers_its_rows = old.predicate.is_none() || old.predicate == index.predicate;
            let is_required = |key: &String| {
                let column = key_column(key).and_then(|name| self.base.column(&name));
                column.is_some_and(|column| column.not_null == Some(true))
            };
            let is_as_strict =
                old.nulls_are_equal || !index.nulls_are_equal || old.keys.iter().all(is_required);
            old.unique
                && old.valid
                && is_as_strict
                && covers_its_rows
                && old.keys.iter().all(is_among_the_keys)
        };
        let is_implied = [self.base, self.before]
            .iter()
            .any(|old| old.all_indexes().iter().any(implies_it));
        let was_tried = |column: &String| {
            let Some(new) = self.unwritten(column) else {
                return false;
            };
            columns.len() == 1 || new.default.is_none() && !index.nulls_are_equal
        };
        if !index.unique || is_implied || columns.iter().any(was_tried) {
            return None;
        }
        let keys: Vec<String> = index
            .keys
            .iter()
            .map(|key| name::split_outside(key, ' ')[0].to_owned())
            .collect();
        let mut conditions = Vec::new();
        if !index.nulls_are_equal {
            conditions.extend(keys.iter().map(|key| format!("{key} IS NOT NULL")));
        }
        if let Some(predicate) = &index.predicate {
            conditions.push(format!("({predicate})"));
        }
        Some(counting::groups(&self.sql_name(), &conditions, &keys, "*"))
    }

    fn offenders_of_column(&self, old: &Column, new: &Column) -> Option<String> {
        let column = name::sql(&new.name);
        if self.unwritten(&new.name).is_some() {
            return None;
        }
        if old.not_null != new.not_null && new.not_null == Some(true) {
            return Some(self.count(&format!("{column} IS NULL")));
        }
        if !self.usage.rewritten
            || holds_every_value(&old.data_type, &new.data_type)
            || self.keeps_every_label(old, new)
            || self.tried_both_booleans(old)
        {
            return None;
        }
        let condition = match self
            .context
            .type_named(&new.data_type)
            .after
            .and_then(|own| own.labels.as_ref())
        {
            Some(labels) => counting::is_none_of(&column, labels),
            None => self.context.does_not_fit(&column, &new.data_type),
        };
        let caveat = if self.context.statement().has(Clause::Using) {
            "-- This tests a plain cast, and not the USING expression.\n"
        } else {
            ""
        };
        Some(format!("{caveat}{}", self.count(&condition)))
    }

    /// As in `ALTER status TYPE wider USING status::text::wider`, where the new enum has all the labels of the old one.
    fn keeps_every_label(&self, old: &Column, new: &Column) -> bool {
        let old_type = self.context.type_named(&old.data_type).before;
        let new_type = self.context.type_named(&new.data_type).after;
        let (Some(old_type), Some(new_type)) = (old_type, new_type) else {
            return false;
        };
        let retypings = self.context.statement().retypings();
        new_type.keeps_the_labels_of(old_type)
            && retypings
                .iter()
                .any(|one| one.column == new.name && one.goes_through_text)
    }

    /// The invented rows hold both values, so rehearsal has tried a cast that reads no other column on all there are.
    fn tried_both_booleans(&self, old: &Column) -> bool {
        let reads_another = |other: &Column| {
            other.name != old.name && self.context.statement().mentions(&other.name)
        };
        old.data_type == "boolean"
            && self.usage.rows > 1
            && self.context.data_fault().is_none()
            && !self.before.columns.iter().any(reads_another)
    }

    pub fn offenders_of_domain(&self, change: &Change) -> Option<String> {
        let column = self
            .after
            .columns
            .iter()
            .find(|column| column.data_type == change.owner_after)?;
        let column = name::sql(&column.name);
        let domain = self.context.type_named(&change.owner_after).after?;
        if change.noun == Noun::Constraint {
            let condition = domain
                .constraints
                .get(change.member())?
                .check_expression()?;
            return Some(self.count(&format!("NOT ({})", condition.replace("VALUE", &column))));
        }
        let was_nullable = !self.context.type_named(&change.owner).before?.not_null;
        (was_nullable && domain.not_null).then(|| self.count(&format!("{column} IS NULL")))
    }
}

fn holds_every_value(old: &str, new: &str) -> bool {
    let widths = ["smallint", "integer", "bigint", "numeric"];
    let width = |name: &str| widths.iter().position(|known| *known == name);
    let is_wider = matches!((width(old), width(new)), (Some(old), Some(new)) if old <= new);
    let are_timestamps = old.starts_with("timestamp") && new.starts_with("timestamp");
    old == new || is_wider || are_timestamps || ["text", "character varying"].contains(&new)
}
