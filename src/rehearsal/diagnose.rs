//! The line between a finding and a question about the data: would other rows have given the same error?

use std::collections::BTreeMap;
use std::sync::Arc;

use super::activity::{Activity, Work};
use super::session::{Answer, SessionError};
use super::{Sandbox, rows};
use crate::card::{Card, Column, Id, Relation, name};
use crate::observation::{ServerError, SqlState};
use crate::sql::bind::{Bound, Verb, bind};
use crate::sql::{Clause, Command, Statement};

pub enum Diagnosis {
    /// The real rows cannot help.
    Certain,
    /// It runs once the invented rows are out of its way.
    Avoidable(Detour),
    /// It depends on the rows, and we have none on which it runs.
    Unobservable,
}

#[derive(Clone, Default)]
pub struct Detour {
    pub emptied: Vec<String>,
    /// For a statement that refers to rows that only production has.
    pub without_triggers: bool,
    /// The value to which the invented rows have moved a sequence, and the one that it gets back.
    pub rewinding: Option<(i64, i64)>,
}

impl Detour {
    pub fn before(&self) -> String {
        let rewinding = self.rewinding.map_or(String::new(), |(from, to)| {
            format!(
                "SELECT setval(format('%I.%I', schemaname, sequencename), greatest({to}, min_value)) FROM pg_sequences \
                 WHERE last_value = {from};"
            )
        });
        let emptying = rows::delete_all(&self.emptied);
        format!(
            "{rewinding} {emptying} SELECT __sqlvouch.fire_triggers({});",
            !self.without_triggers
        )
    }
}

struct Trial {
    error: Option<Box<ServerError>>,
    work: BTreeMap<Id, Work>,
    after: Arc<Card>,
}

impl Sandbox {
    /// Call it in a transaction that stands just before the statement. It leaves no trace there.
    pub(super) fn diagnose(
        &mut self,
        statement: &Statement,
        error: &ServerError,
    ) -> Answer<Diagnosis> {
        if let Some((value, end)) = error.sequence_past_its_end() {
            let detour = Detour {
                rewinding: Some((value, end / 2)),
                ..Detour::default()
            };
            if self.trial(statement, &detour.before())?.error.is_none() {
                return Ok(Diagnosis::Avoidable(detour));
            }
        }
        let card = self.card();
        let is_invented = |table: &String| {
            self.contents.has_spread || self.existing.contains_key(&card.tables[table].id)
        };
        let all: Vec<String> = card
            .tables
            .keys()
            .filter(|table| is_invented(table))
            .cloned()
            .collect();
        let is_named = |table: &&String| {
            error.table.as_deref() == Some(table.as_str())
                || statement.mentions(&name::last_part(table))
        };
        let named = all.iter().filter(is_named).cloned().collect();
        let is_on_invented_rows = error
            .table
            .as_ref()
            .is_some_and(|table| all.contains(&table.to_string()));
        let is_reference = error.sqlstate == SqlState::FOREIGN_KEY_VIOLATION;
        let mut detours = vec![
            Detour {
                emptied: named,
                ..Detour::default()
            },
            Detour {
                emptied: all.clone(),
                ..Detour::default()
            },
            Detour {
                emptied: all,
                without_triggers: true,
                rewinding: None,
            },
        ];
        if is_reference {
            detours.insert(
                0,
                Detour {
                    emptied: Vec::new(),
                    without_triggers: true,
                    rewinding: None,
                },
            );
        }
        let plain = self.trial(statement, &Detour::default().before())?;
        // A duplicate key is found without a scan.
        let is_duplicate = is_on_invented_rows
            && error.is_one_of(&[SqlState::UNIQUE_VIOLATION, SqlState::EXCLUSION_VIOLATION]);
        if !self.meets_invented_rows(&plain.work) && !is_duplicate {
            return Ok(Diagnosis::Certain);
        }
        if error.sqlstate == SqlState::UNIQUE_VIOLATION
            && let Some(since) = self.contents.seeded_since
        {
            let on_own_rows =
                self.trial(statement, &rows::delete_since(since, card.tables.keys()))?;
            if on_own_rows.error.is_some_and(|again| {
                again.sqlstate == error.sqlstate && again.constraint == error.constraint
            }) {
                return Ok(Diagnosis::Certain);
            }
        }
        for detour in detours {
            let trial = self.trial(statement, &detour.before())?;
            match &trial.error {
                None if self.fails_on_any_rows(statement, error, &trial.after) => {
                    return Ok(Diagnosis::Certain);
                }
                None => return Ok(Diagnosis::Avoidable(detour)),
                Some(again)
                    if again.sqlstate == error.sqlstate
                        && !detour.emptied.is_empty()
                        && !self.meets_invented_rows(&trial.work)
                        && !is_reference =>
                {
                    return Ok(Diagnosis::Certain);
                }
                Some(_) => {}
            }
        }
        Ok(if self.fails_on_any_rows(statement, error, &card) {
            Diagnosis::Certain
        } else {
            Diagnosis::Unobservable
        })
    }

    fn trial(&mut self, statement: &Statement, first: &str) -> Answer<Trial> {
        self.session.batch("SAVEPOINT sqlvouch_trial")?;
        let _ = self.session.attempt(first)?;
        let before = Activity::read(&mut self.session)?;
        let mut catalog = self.catalog.clone();
        let error = match self.session.run(statement) {
            Ok(()) => catalog.refresh(&mut self.session).map(|()| None)?,
            Err(SessionError::Refused(error)) => Some(error),
            Err(lost) => return Err(lost),
        };
        // The counters survive this.
        self.session
            .batch("ROLLBACK TO sqlvouch_trial; RELEASE sqlvouch_trial; SELECT __sqlvouch.forget_statistics()")?;
        let after = Activity::read(&mut self.session)?;
        Ok(Trial {
            error,
            work: self.work(statement, &before, &after),
            after: catalog.card,
        })
    }

    /// Whether a foreign key finds no row in a table that holds only what the pull request has written out.
    fn misses_a_parent_for_certain(&self, error: &ServerError, card: &Card) -> bool {
        let parent = || {
            let name = error.constraint.as_ref()?;
            card.relation(
                &card
                    .relation(error.table.as_ref()?)?
                    .constraints
                    .get(name)?
                    .foreign_key(name)?
                    .parent,
            )
        };
        error.sqlstate == SqlState::FOREIGN_KEY_VIOLATION
            && !self.contents.may_have_copied
            && parent().is_some_and(|parent| !self.existing.contains_key(&parent.id))
    }

    /// Whether every value behind the error comes from the pull request, so that any two rows would cause it.
    pub(super) fn fails_on_any_rows(
        &self,
        statement: &Statement,
        error: &ServerError,
        after: &Card,
    ) -> bool {
        let is_about_a_row = error.is_one_of(&[
            SqlState::NOT_NULL_VIOLATION,
            SqlState::UNIQUE_VIOLATION,
            SqlState::CHECK_VIOLATION,
        ]);
        if !is_about_a_row && !self.misses_a_parent_for_certain(error, after) {
            return false;
        }
        let before = &self.catalog.card;
        let is_new = |table: &Relation, column: &Column| {
            let was_there = before
                .relation_by_id(table.id)
                .is_none_or(|(_, old)| old.columns.iter().any(|old| old.id == column.id));
            let is_uniform = self.contents.uniform.contains(&(table.id, column.id))
                && !statement.has(Clause::Using)
                || !was_there;
            // A trigger or a function can give each row its own value.
            is_uniform && column.generation.is_none() && (statement.kind.defines() || !was_there)
        };
        let Some((name, table)) = error
            .table
            .as_ref()
            .and_then(|name| Some((name, after.relation(name)?)))
        else {
            // A domain's error names no table.
            let mut columns = after
                .tables
                .values()
                .flat_map(|table| table.columns.iter().map(move |column| (table, column)));
            let adds_column =
                statement.command() == Command::AlterTable && !statement.has(Clause::Retype);
            return adds_column
                && columns.any(|(table, column)| {
                    after.types.contains_key(&column.data_type) && is_new(table, column)
                });
        };
        // A trigger may replace the value that the statement gives.
        let bound = if table.triggers.is_empty() {
            bind(&statement.numbered().sql, before, &self.search_path).ok()
        } else {
            None
        };
        let columns = error.columns_behind(table);
        !columns.is_empty()
            && columns.into_iter().all(|column| {
                is_new(table, column)
                    || bound
                        .as_ref()
                        .is_some_and(|bound| is_set_by(bound, name, column, error))
            })
    }
}

/// Whether the statement itself gives the column its value, the same one in every row.
fn is_set_by(bound: &Bound, table: &str, column: &Column, error: &ServerError) -> bool {
    bound
        .writes()
        .filter(|(_, write)| bound.table_of(write.target) == Some(table))
        .any(|(block, write)| {
            let position = write
                .assigned
                .iter()
                .position(|(name, _)| *name == column.name);
            match write.verb {
                Verb::Insert => match position {
                    None => column.is_required() && error.sqlstate == SqlState::NOT_NULL_VIOLATION,
                    Some(position) => {
                        let mut selected = block
                            .arms
                            .iter()
                            .flat_map(|rows| bound.outputs_at(*rows, position))
                            .peekable();
                        let is_constant = selected.peek().is_some()
                            && selected.all(|(_, value)| value.is_literal());
                        is_constant && error.sqlstate != SqlState::UNIQUE_VIOLATION
                    }
                },
                Verb::Update => {
                    position.is_some_and(|position| write.assigned[position].1.is_literal())
                        && (error.sqlstate != SqlState::UNIQUE_VIOLATION || block.filter.is_empty())
                }
                Verb::Delete | Verb::Merge => false,
            }
        })
}
