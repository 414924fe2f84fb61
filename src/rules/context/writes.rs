//! How many rows a statement reaches, by itself and through the code that it runs.

use super::{Context, rows};
use crate::card::name;
use crate::card::references::Cascade;
use crate::ledger::RuleId;
use crate::ledger::{Kind, Question, code, code_list};
use crate::observation::{LockMode, TableUse};
use crate::rules::waiver;
use crate::sql::bind::extent::{Extent, Extents, Sizes};
use crate::sql::bind::inner::{Inner, Repetition};
use crate::sql::bind::{Block, Bound, ColumnRef, SourceId, Verb, Write};
use crate::sql::recorded::{self, Loop};
use crate::sql::script::Purpose;
use crate::sql::split;

/// A batch may well be larger than a small table, but not this many times.
const BATCHES_IN_A_LARGE_TABLE: f64 = 10.0;

/// A query or a write that a statement is, or that it runs.
#[derive(Clone, Copy)]
pub struct Executed<'a> {
    pub bound: &'a Bound,
    pub inner: Option<&'a Inner>,
}

/// The facts about sizes, each noted as it is read.
struct NotedSizes<'c, 'a> {
    context: &'c Context<'a>,
    is_in_a_trigger: bool,
}

impl Sizes for NotedSizes<'_, '_> {
    fn of_whole(&self, table: Option<&str>) -> Extent {
        let input = self.context.input;
        match table {
            Some(table) if input.existing_name(table).is_some() => {
                if self.context.is_small(table) {
                    Extent::SmallTable
                } else {
                    Extent::Unbounded
                }
            }
            // That is a transition table, which has the rows of the write that fired it.
            None if self.is_in_a_trigger => Extent::Few,
            _ if input.observation.follows_a_copy => Extent::Unbounded,
            _ => Extent::SmallTable,
        }
    }

    fn is_selective(&self, bound: &Bound, block: &Block, source: SourceId) -> bool {
        self.context
            .rows_matched(bound, block, source)
            .is_some_and(|rows| rows <= self.context.small_table_rows())
    }

    fn has_few_nulls(&self, table: &str, column: &str) -> bool {
        self.context
            .null_rows(&name::member(table, column))
            .is_some_and(|rows| rows <= self.context.small_table_rows())
    }

    fn is_all_null(&self, table: &str, column: &str) -> bool {
        self.context.is_all_null(table, column)
    }

    fn too_many(&self) -> f64 {
        self.context.small_table_rows() as f64 * BATCHES_IN_A_LARGE_TABLE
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
            Some(inner) => inner.setting.may_go_unseen || is_locked && self.has_used(table),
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
        let is_in_a_trigger = executed
            .inner
            .is_some_and(|inner| inner.setting.is_in_a_trigger);
        measure(&Extents::new(
            executed.bound,
            self.input.card(),
            &NotedSizes {
                context: self,
                is_in_a_trigger,
            },
        ))
    }

    /// Whether a loop, or the rows of another statement, make it run any number of times in one transaction.
    pub fn repeats_without_bound(&self, executed: Executed) -> bool {
        executed
            .inner
            .iter()
            .flat_map(|inner| &inner.setting.repetitions)
            .any(|repetition| match repetition {
                Repetition::Unknown => true,
                Repetition::ForEachRowOf(bound) => {
                    self.extent(Executed { bound, ..executed }, |extents| {
                        extents.of_block(bound.root)
                    }) == Extent::Unbounded
                }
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
            format!("sent once for {rows}"),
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

    /// Whether a write that we can read accounts for all that may have been written to a table.
    pub fn can_explain_writes_to(&self, usage: &TableUse) -> bool {
        if self.input.inner.has_others && usage.read_in_full {
            return false;
        }
        let is_the_table = |table: &str| {
            let name = self.input.existing_name(table);
            self.input
                .base
                .with_ancestors(&usage.table)
                .any(|own| Some(own) == name)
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
                || self
                    .input
                    .cascades(table, write)
                    .iter()
                    .any(|cascade| is_the_table(cascade.table))
        })
    }

    /// How many rows of a table a block's filter matches, if someone has said so.
    ///
    /// A committed fact about a column is about one of its values, and was not written with `<>` or `IS NULL` in mind. So
    /// it excuses only a match by value. Of several answers the largest counts, since the filter may join them with `OR`.
    pub fn rows_matched(&self, bound: &Bound, block: &Block, source: SourceId) -> Option<u64> {
        let table = self.input.existing_name(bound.table_of(source)?)?;
        let of_column = |column: &str| self.selectivity(&name::member(table, column));
        let has_fact =
            |column: &ColumnRef| column.source == source && of_column(&column.name).is_some();
        let is_by_value = block
            .conditions_on(source)
            .any(|condition| bound.matches_by_value(condition, &has_fact));
        let answers = block
            .filtered_columns(source)
            .into_iter()
            .filter_map(of_column);
        let fitting = answers.filter(|answer| {
            is_by_value || answer.is_assumed || answer.rows > self.small_table_rows()
        });
        fitting
            .map(|answer| answer.rows)
            .max()
            .or_else(|| Some(self.selectivity(table)?.rows))
    }

    /// The query that counts the rows of a write, if one can be made that runs before the pull request.
    pub fn count_of_written_rows(&self, executed: Executed) -> Option<String> {
        let (base, card) = (self.input.base, self.input.card());
        let is_old = |(table, column): (&str, &crate::card::Column)| {
            base.relation(table)
                .is_some_and(|old| old.column(&column.name).is_some())
        };
        let bound = executed.bound;
        let is_new_function = |name: &String| {
            card.functions_named(name).next().is_some()
                && base.functions_named(name).next().is_none()
        };
        let is_new_type = |(name, _): (&String, _)| {
            !base.types.contains_key(name) && self.input.statement.mentions(&name::last_part(name))
        };
        let (block, write) = bound.writes().next()?;
        let filter_columns = block
            .filter
            .iter()
            .flat_map(|term| term.columns())
            .filter_map(|column| bound.trace(column, card));
        let inner_columns = bound
            .blocks
            .iter()
            .filter(|other| other.write.is_none())
            .flat_map(Block::terms)
            .flat_map(|term| term.columns());
        let runs_before = bound.unresolved.is_empty()
            && !self.input.statement.executes("pg_temp")
            && bound
                .tables()
                .iter()
                .all(|table| base.relation(table).is_some())
            && filter_columns
                .chain(inner_columns.filter_map(|column| bound.trace(column, card)))
                .all(is_old)
            && !bound.functions.iter().any(is_new_function)
            && !card.types.iter().any(is_new_type);
        if !runs_before || write.verb == Verb::Insert {
            return None;
        }
        match executed.inner {
            Some(inner) => split::split(&inner.sql)
                .ok()?
                .first()?
                .count_of_written_rows(),
            None => self.statement().count_of_written_rows(),
        }
    }

    /// Asks how many rows of a table a filter on these columns matches. `rule` is the one to waive where no answer fits.
    pub fn question_of_selectivity(
        &self,
        table: &str,
        columns: &[&str],
        text: String,
        rule: RuleId,
    ) -> Question {
        let objects: Vec<String> = columns
            .iter()
            .map(|column| name::member(table, column))
            .collect();
        let unanswered = objects
            .iter()
            .find(|column| self.selectivity(column).is_none());
        let object = unanswered.or(objects.first()).map_or(table, String::as_str);
        let mut question = Question {
            name: format!("{object}_selectivity"),
            deciding: self.purpose() != Purpose::Queries || self.is_hot(table),
            text,
            query: Some(format!(
                "-- Add the statement's own conditions.\nSELECT count(*) FROM {};",
                name::qualified_sql(table)
            )),
            ..Question::default()
        };
        if unanswered.is_some() || objects.is_empty() {
            question.assume = Some(format!("selectivity {object} ROWS"));
        } else {
            // No answer can replace a committed fact, so where that does not fit the filter only a waiver is left.
            question.text += " The committed `selectivity` is of one value, and this filter is no match by value.";
            question.line = Some(waiver::line(rule));
        }
        question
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
