//! Asks the server whether a table's old checks imply a new one, so that no row of production can break it. Either the planner
//! rules such rows out without reading any, or the columns can hold so few values that all of them are tried.

use std::collections::BTreeSet;

use crate::analysis::listed_values::values_listed_by;
use crate::card::{Card, Column, Id, Relation, name};
use crate::error::Result;
use crate::rehearsal::Sandbox;
use crate::sql::bind::{Term, bind_condition};
use crate::sql::quote_literal;
use crate::sql::token::mentions;

const MOST_COMBINATIONS: usize = 10_000;

/// A check that a statement adds to an existing table.
pub struct NewCheck<'a> {
    pub condition: &'a str,
    /// The table in production.
    pub old: &'a Relation,
    /// The table with the check, and the schema that it is in.
    pub table: &'a Relation,
    pub card: &'a Card,
    /// The columns that the change has added and that are null in every row, each after its table.
    pub null_columns: &'a BTreeSet<(Id, Id)>,
}

impl Sandbox {
    pub fn follows_from_old_checks(&mut self, check: &NewCheck) -> Result<bool> {
        if check.has_heirs() {
            return Ok(false);
        }
        if let Some(question) = check.question_for_the_planner()
            && let Some(plan) = self.ask_and_roll_back(&question)?
            && !plan.contains("sqlvouch_checked")
        {
            return Ok(true);
        }
        let Some(question) = check.count_of_breaking_values(&self.base) else {
            return Ok(false);
        };
        Ok(self.ask_and_roll_back(&question)?.as_deref() == Some("0"))
    }

    fn ask_and_roll_back(&mut self, question: &str) -> Result<Option<String>> {
        let answer =
            self.checked(|sandbox| sandbox.rolled_back(|tx| tx.session.draft_text(question)))?;
        Ok(answer.ok())
    }
}

impl NewCheck<'_> {
    /// The new check holds for a child by `INHERITS` too, which an old one need not.
    fn has_heirs(&self) -> bool {
        let children = self
            .card
            .tables
            .values()
            .filter(|table| table.partition_of.is_none());
        let mut parents = children.flat_map(|child| &child.inherits);
        parents.any(|parent| {
            self.card
                .relation(parent)
                .is_some_and(|parent| parent.id == self.table.id)
        })
    }

    fn is_kept(&self, column: &Column) -> bool {
        let new = self.table.column(&column.name);
        new.is_some_and(|new| new.id == column.id && new.data_type == column.data_type)
    }

    fn is_all_null(&self, column: &Column) -> bool {
        self.null_columns.contains(&(self.table.id, column.id))
    }

    /// Those that production's rows meet, and that share a column with the new one.
    fn old_checks(&self) -> Vec<&str> {
        let validated = self
            .old
            .constraints
            .values()
            .filter(|constraint| constraint.validated);
        let mut checks =
            Vec::from_iter(validated.filter_map(|constraint| constraint.check_expression()));
        checks.retain(|check| {
            let columns = columns_in(check, self.old);
            columns.iter().all(|column| self.is_kept(column))
                && columns
                    .iter()
                    .any(|column| mentions(self.condition, &column.name))
        });
        checks
    }

    fn question_for_the_planner(&self) -> Option<String> {
        let mut checks = Vec::from_iter(self.old_checks().into_iter().map(str::to_owned));
        for column in columns_in(self.condition, self.table) {
            if self.is_all_null(column) {
                checks.push(format!("{} IS NULL", name::sql(&column.name)));
            }
        }
        if checks.is_empty() {
            return None;
        }
        let columns = self.table.columns.iter().map(|column| {
            let old = self
                .old
                .column(&column.name)
                .filter(|old| self.is_kept(old));
            let was_required = old.is_some_and(|old| old.not_null == Some(true));
            let constraint = if was_required { " NOT NULL" } else { "" };
            format!(
                "{} {}{constraint}",
                name::sql(&column.name),
                column.data_type
            )
        });
        let checks = checks.iter().map(|check| format!("CHECK ({check})"));
        Some(format!(
            "CREATE TEMPORARY TABLE sqlvouch_checked ({}); SET LOCAL constraint_exclusion = on; \
             EXPLAIN (FORMAT JSON) SELECT FROM pg_temp.sqlvouch_checked WHERE NOT ({})",
            columns.chain(checks).collect::<Vec<_>>().join(", "),
            self.condition
        ))
    }

    /// A query over every combination of the values that its columns can hold.
    fn count_of_breaking_values(&self, base: &Card) -> Option<String> {
        let columns = columns_in(self.condition, self.table);
        if columns.is_empty() || !goes_by_its_row_alone(self.condition) {
            return None;
        }
        let (mut lists, mut combinations) = (Vec::new(), 1);
        for (number, column) in columns.iter().enumerate() {
            let values = self.possible_values(column, base)?;
            combinations *= values.len();
            if combinations > MOST_COMBINATIONS {
                return None;
            }
            let rows = Vec::from_iter(
                values
                    .iter()
                    .map(|value| format!("({value}::{})", column.data_type)),
            );
            lists.push(format!(
                "(VALUES {}) list{number} ({})",
                rows.join(", "),
                name::sql(&column.name)
            ));
        }
        let mut conditions = vec![format!("NOT ({})", self.condition)];
        for check in self.old_checks() {
            let has_a_list = |column: &&Column| mentions(self.condition, &column.name);
            if goes_by_its_row_alone(check) && columns_in(check, self.old).iter().all(has_a_list) {
                conditions.push(format!("({check}) IS NOT FALSE"));
            }
        }
        Some(format!(
            "SELECT count(*) FROM {} WHERE {}",
            lists.join(", "),
            conditions.join(" AND ")
        ))
    }

    /// As SQL, or `None` if they cannot be listed.
    fn possible_values(&self, column: &Column, base: &Card) -> Option<Vec<String>> {
        if self.is_all_null(column) {
            return Some(vec!["NULL".into()]);
        }
        let old = self
            .old
            .column(&column.name)
            .filter(|old| self.is_kept(old))?;
        let texts = if old.data_type == "boolean" {
            vec!["true".into(), "false".into()]
        } else if let Some(old_type) = base.types.get(&old.data_type) {
            let new_type = self.card.types.get(&old.data_type)?;
            if !new_type.keeps_the_labels_of(old_type) {
                return None;
            }
            old_type.labels.clone()?
        } else {
            self.old_checks()
                .into_iter()
                .find_map(|check| values_listed_by(check, old))?
        };
        let mut values = Vec::from_iter(texts.iter().map(|text| quote_literal(text)));
        if old.not_null != Some(true) {
            values.push("NULL".into());
        }
        Some(values)
    }
}

fn columns_in<'a>(condition: &str, table: &'a Relation) -> Vec<&'a Column> {
    Vec::from_iter(
        table
            .columns
            .iter()
            .filter(|column| mentions(condition, &column.name)),
    )
}

/// A function may read the clock or a table, which differ in production.
fn goes_by_its_row_alone(condition: &str) -> bool {
    let is_foreign = |term: &Term| match term {
        Term::Call(call) => {
            !["num_nonnulls", "num_nulls", "coalesce"].contains(&call.name.as_str())
        }
        Term::Other(_) => true,
        _ => false,
    };
    bind_condition(condition).is_some_and(|term| !term.walk().any(is_foreign))
}
