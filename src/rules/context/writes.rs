//! How many rows a statement reaches, by itself and through the code that it runs.

use std::collections::BTreeSet;

use super::counts::Filter;
use super::{Context, rows};
use crate::analysis::extent::{Extent, Extents, ONE_ROW, Sizes};
use crate::analysis::inner::{Inner, Repetition};
use crate::card::name;
use crate::card::references::Cascade;
use crate::ledger::{Kind, code, code_list};
use crate::observation::{LockMode, TableUse};
use crate::sql::bind::Verb;
use crate::sql::bind::{Block, Bound, SourceId, Write};
use crate::sql::recorded::{self, Loop};
use crate::sql::script::Purpose;

/// A batch may well be larger than a small table, but not this many times.
const BATCHES_IN_A_LARGE_TABLE: u64 = 10;

/// A query or a write that a statement is, or that it runs.
#[derive(Clone, Copy)]
pub struct Executed<'a> {
    pub bound: &'a Bound,
    pub inner: Option<&'a Inner>,
}

/// The facts about sizes, each noted as it is read.
struct NotedSizes<'c, 'a> {
    context: &'c Context<'a>,
    executed: Executed<'c>,
}

impl NotedSizes<'_, '_> {
    fn is_in_a_trigger(&self) -> bool {
        self.executed
            .inner
            .is_some_and(|inner| inner.setting.is_in_a_trigger)
    }
}

impl Sizes for NotedSizes<'_, '_> {
    fn of_whole(&self, table: Option<&str>) -> Extent {
        let input = self.context.input;
        match table {
            Some(table) if input.existing_name(table).is_some() => {
                match self.context.row_estimate(table) {
                    Ok(rows) if self.context.is_small(table) => Extent::SmallTable(rows),
                    _ => Extent::Unbounded,
                }
            }
            // That is a transition table, which has the rows of the write that fired it.
            None if self.is_in_a_trigger() => ONE_ROW,
            _ if input.observation.follows_a_copy => Extent::Unbounded,
            _ => Extent::SmallTable(1),
        }
    }

    fn rows_matched(&self, block: &Block, source: SourceId) -> Option<u64> {
        self.context.rows_matched(Filter {
            executed: self.executed,
            block,
            source,
        })
    }

    /// One row of a lookup table, such as a status, can have most of the rows that refer to that table.
    fn for_each_parent(&self, table: &str, parent: &str) -> Extent {
        let context = self.context;
        let Some(parent) = context.input.existing_name(parent) else {
            return Extent::Unbounded;
        };
        if context
            .input
            .observation
            .filled_by_history
            .contains(&parent.into())
        {
            context.note(rows::observed(
                Kind::InventedRows,
                parent,
                "the history gives it rows of its own",
            ));
            return Extent::Unbounded;
        }
        match (context.row_estimate(table), context.row_estimate(parent)) {
            (_, Ok(parents)) if parents <= self.small_table_rows() => Extent::Unbounded,
            (Ok(rows), Ok(parents)) if rows.div_ceil(parents) > self.small_table_rows() => {
                Extent::Unbounded
            }
            (Ok(rows), Ok(parents)) => Extent::AtMost(rows.div_ceil(parents)),
            _ => ONE_ROW,
        }
    }

    fn null_rows(&self, table: &str, column: &str) -> Option<u64> {
        self.context.null_rows(&name::member(table, column))
    }

    fn is_all_null(&self, table: &str, column: &str) -> bool {
        self.context.is_all_null(table, column)
    }

    /// A variable in a migration's code may hold anything, unless it is the batch of a loop that commits.
    fn trusts_parameters(&self) -> bool {
        self.context.purpose() == Purpose::Queries
            || self.is_in_a_trigger()
            || self
                .executed
                .inner
                .is_none_or(|inner| inner.setting.is_in_a_loop_that_commits)
    }

    fn moves(&self, parameter: &str) -> bool {
        // A field, as in `batch.low`, moves with its record.
        let variable = parameter.split('.').next().unwrap_or_default();
        let mut moving = self
            .executed
            .inner
            .iter()
            .flat_map(|inner| &inner.setting.moving_variables);
        moving.any(|moving| moving == variable)
    }

    fn small_table_rows(&self) -> u64 {
        self.context.small_table_rows()
    }

    fn too_many(&self) -> u64 {
        self.context.too_many_rows()
    }
}

impl<'a> Context<'a> {
    /// The statement's own shape, and then that of each inner statement.
    pub fn executed(&self) -> impl Iterator<Item = Executed<'a>> {
        let own = self
            .input
            .bound()
            .map(|bound| Executed { bound, inner: None });
        let inner = self.input.inner.all.iter().map(|inner| Executed {
            bound: &inner.bound,
            inner: Some(inner),
        });
        own.into_iter().chain(inner).inspect(|executed| {
            self.note(rows::shape(self.input));
            if let Some(function) = executed
                .inner
                .and_then(|inner| inner.setting.function.as_ref())
            {
                self.note(rows::definition(function));
            }
        })
    }

    /// Whether the server's record leaves room for this write. A temporary table of the same name or a trigger on a view
    /// can take it instead, and a branch or a trigger may not have been reached.
    pub fn may_have_written(&self, executed: Executed, table: &str) -> bool {
        let Some(locks) = self.all_locks() else {
            return true;
        };
        let is_locked = !self
            .keep(locks, |lock| {
                (*lock.relation == *table && lock.mode >= LockMode::RowExclusive).then_some(())
            })
            .is_empty();
        match executed.inner {
            None => is_locked,
            Some(inner) => {
                // Its filter may match no invented row and a real one, for which its functions and triggers then run.
                let mut uses = self.input.observation.uses.iter();
                let wrote_nothing =
                    uses.all(|usage| usage.inserted + usage.updated + usage.deleted == 0);
                let lacked_a_row = wrote_nothing
                    && inner.setting.function.is_some()
                    && !inner.setting.is_conditional;
                inner.setting.may_go_unseen || lacked_a_row || is_locked && self.has_used(table)
            }
        }
    }

    /// Whether the server read or wrote the table, or a partition of it.
    pub fn has_used(&self, table: &str) -> bool {
        let is_of_it = |usage: &TableUse| {
            self.input
                .base
                .with_ancestors(&usage.table)
                .any(|own| own == table)
        };
        !self
            .keep(self.table_uses(), |usage| is_of_it(usage).then_some(()))
            .is_empty()
    }

    /// `measure` says which rows are meant.
    pub fn extent(&self, executed: Executed, measure: impl Fn(&Extents) -> Extent) -> Extent {
        for table in executed.bound.tables() {
            self.keys(table);
        }
        measure(&Extents::new(
            executed.bound,
            self.input.card(),
            &NotedSizes {
                context: self,
                executed,
            },
        ))
    }

    /// So many rows in one transaction are no batch.
    pub fn too_many_rows(&self) -> u64 {
        self.small_table_rows()
            .saturating_mul(BATCHES_IN_A_LARGE_TABLE)
            .max(2)
    }

    /// How often loops, or the rows of other statements, make it run in one transaction.
    pub fn runs(&self, executed: Executed) -> Extent {
        let repetitions = executed
            .inner
            .iter()
            .flat_map(|inner| &inner.setting.repetitions);
        let of_each = repetitions.map(|repetition| match repetition {
            Repetition::Unknown => Extent::Unbounded,
            Repetition::ForEachRowOf(bound) => self
                .extent(Executed { bound, ..executed }, |extents| {
                    extents.of_block(bound.root)
                }),
        });
        of_each.fold(ONE_ROW, Extent::times)
    }

    pub fn repeats_without_bound(&self, executed: Executed) -> bool {
        self.runs(executed) == Extent::Unbounded
    }

    /// The rows of each table that the earlier statements of its transaction write, each within a bound.
    pub fn rows_written_earlier(&self) -> impl Iterator<Item = (&'a str, u64)> {
        self.input.written_earlier.iter().map(|(table, rows)| {
            let value = format!("up to {rows} by earlier statements of its transaction");
            self.note(rows::from_card(Kind::RowsWritten, table, value));
            (table.as_str(), *rows)
        })
    }

    /// The loop in a migration's code that sent this statement again and again.
    pub fn recorded_loop(&self) -> Option<Loop> {
        let Some(recorded::Repetition::First(found)) = self.input.statement.repetition() else {
            return None;
        };
        let rows = if found.is_for_every_row {
            "every invented row"
        } else {
            "some of the invented rows"
        };
        self.note(rows::observed(
            Kind::StatementShape,
            self.input.statement.place(),
            format!("sent for {rows}"),
        ));
        Some(found)
    }

    /// Whether the pull request has added a column without a default, and has not written to it before this statement.
    pub fn is_all_null(&self, table: &str, column: &str) -> bool {
        let Some(relation) = self.input.card().relation(table) else {
            return false;
        };
        let Some(own) = relation.column(column) else {
            return false;
        };
        let is_all_null = self
            .input
            .observation
            .null_columns
            .contains(&(relation.id, own.id));
        if is_all_null {
            self.note(rows::observed(
                Kind::SchemaChange,
                name::member(table, column),
                "column added, and null in every row",
            ));
        }
        is_all_null
    }

    /// The foreign keys through which a write goes on to other tables.
    pub fn cascades(&self, table: &str, write: &Write) -> impl Iterator<Item = Cascade<'a>> {
        self.input
            .cascades(table, write)
            .into_iter()
            .inspect(|cascade| {
                let reference = format!(
                    "({}) to {}, with an action",
                    cascade.key.columns.join(", "),
                    cascade.key.parent
                );
                self.note(rows::from_card(
                    Kind::ForeignKey,
                    name::member(cascade.table, &cascade.key.name),
                    reference,
                ));
            })
    }

    /// Whether all that it runs is among `executed`.
    pub fn has_only_readable_steps(&self) -> bool {
        let kind = self.input.statement.kind;
        (self.input.bound().is_some() || kind.runs_code()) && !self.input.inner.has_others
    }

    /// It is asked once for each table that was written to, so the answer for a delete is kept.
    fn cascades_to_one_of(&self, table: &str, write: &Write, existing: &[&str]) -> bool {
        let reached = || -> BTreeSet<String> {
            let cascades = self.input.cascades(table, write);
            cascades
                .iter()
                .filter_map(|cascade| self.input.existing_name(cascade.table))
                .map(str::to_owned)
                .collect()
        };
        let has_one = |tables: &BTreeSet<String>| existing.iter().any(|own| tables.contains(*own));
        if write.verb != Verb::Delete {
            return has_one(&reached());
        }
        has_one(
            self.reached_by_deletes
                .borrow_mut()
                .entry(table.to_owned())
                .or_insert_with(reached),
        )
    }

    /// Whether a write that we can read accounts for all that may have been written to a table.
    pub fn can_explain_writes_to(&self, usage: &TableUse) -> bool {
        if self.input.inner.has_others && usage.read_in_full {
            return false;
        }
        let family: Vec<&str> = self.input.base.with_ancestors(&usage.table).collect();
        let is_the_table = |table: &str| {
            self.input
                .existing_name(table)
                .is_some_and(|name| family.contains(&name))
        };
        let mut writes = self.executed().flat_map(|executed| {
            executed
                .bound
                .writes()
                .map(move |write| (executed.bound, write))
        });
        writes.any(|(bound, (block, write))| {
            let Some(table) = bound.written_table(block) else {
                return false;
            };
            let covers_the_counts =
                write.changes_existing_rows() || usage.updated + usage.deleted == 0;
            is_the_table(table) && covers_the_counts
                || self.cascades_to_one_of(table, write, &family)
        })
    }
}

impl Executed<'_> {
    /// For messages: nothing for the statement itself, or else where the write is.
    pub fn through(&self) -> String {
        let function = self.inner.and_then(|inner| inner.setting.function.as_ref());
        function.map_or(String::new(), |function| {
            format!(" through {}", code(function))
        })
    }
}

/// For messages.
pub fn its_filter(columns: &[&str]) -> String {
    if columns.is_empty() {
        "its filter".into()
    } else {
        format!("its filter on {}", code_list(columns))
    }
}
