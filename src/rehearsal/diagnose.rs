//! The line between a finding and a question about the data: would other rows have given the same error?

use std::collections::BTreeMap;
use std::sync::Arc;

use super::activity::{Activity, Work};
use super::session::{Answer, Fault};
use super::{Stage, rows};
use crate::card::{Card, Column, Relation, name};
use crate::change::ServerError;
use crate::sql::bind::{Bound, Verb, bind};
use crate::sql::{Statement, token};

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
}

impl Detour {
    pub fn before(&self) -> String {
        format!("{} SELECT __sqlvouch.fire_triggers({});", rows::delete_all(&self.emptied), !self.without_triggers)
    }
}

struct Trial {
    error: Option<Box<ServerError>>,
    work: BTreeMap<i64, Work>,
    after: Arc<Card>,
}

impl Stage {
    /// Call it in a transaction that stands just before the statement. It leaves no trace there.
    pub(super) fn diagnose(&mut self, statement: &Statement, error: &ServerError) -> Answer<Diagnosis> {
        let card = self.card();
        let is_invented =
            |table: &String| self.contents.has_spread || self.existing.contains_key(&card.tables[table].id.0);
        let all: Vec<String> = card.tables.keys().filter(|table| is_invented(table)).cloned().collect();
        let is_named =
            |table: &&String| error.table.as_ref() == Some(table) || statement.mentions(&name::last_part(table));
        let named = all.iter().filter(is_named).cloned().collect();
        let is_on_invented_rows = error.table.as_ref().is_some_and(|table| all.contains(table));
        let is_reference = error.sqlstate == "23503";
        let detours = [
            is_reference.then(|| Detour { emptied: Vec::new(), without_triggers: true }),
            Some(Detour { emptied: named, without_triggers: false }),
            Some(Detour { emptied: all.clone(), without_triggers: false }),
            Some(Detour { emptied: all, without_triggers: true }),
        ];
        let plain = self.trial(statement, &Detour::default().before())?;
        // A duplicate key is found without a scan.
        let is_duplicate = is_on_invented_rows && ["23505", "23P01"].contains(&error.sqlstate.as_str());
        if !self.meets_invented_rows(&plain.work) && !is_duplicate {
            return Ok(Diagnosis::Certain);
        }
        if let Some(since) = self.contents.seeded_since.filter(|_| error.sqlstate == "23505") {
            let newer = |table: &String| {
                format!("DELETE FROM ONLY {} WHERE age(xmin) <= age('{since}'::xid);", name::qualified_sql(table))
            };
            let on_own_rows =
                self.trial(statement, &rows::with_triggers_off(&card.tables.keys().map(newer).collect::<String>()))?;
            if on_own_rows
                .error
                .is_some_and(|again| again.sqlstate == error.sqlstate && again.constraint == error.constraint)
            {
                return Ok(Diagnosis::Certain);
            }
        }
        for detour in detours.into_iter().flatten() {
            let trial = self.trial(statement, &detour.before())?;
            match &trial.error {
                None if self.fails_on_any_rows(statement, error, &trial.after) => return Ok(Diagnosis::Certain),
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
        Ok(if self.fails_on_any_rows(statement, error, &card) { Diagnosis::Certain } else { Diagnosis::Unobservable })
    }

    fn trial(&mut self, statement: &Statement, first: &str) -> Answer<Trial> {
        self.session.batch("SAVEPOINT sqlvouch_trial")?;
        let _ = self.session.attempt(first)?;
        let before = Activity::read(&mut self.session)?;
        let mut catalog = self.catalog.clone();
        let error = match self.session.run(statement) {
            Ok(()) => catalog.refresh(&mut self.session).map(|()| None)?,
            Err(Fault::Server(error)) => Some(error),
            Err(lost) => return Err(lost),
        };
        // The counters survive this.
        self.session
            .batch("ROLLBACK TO sqlvouch_trial; RELEASE sqlvouch_trial; SELECT __sqlvouch.forget_statistics()")?;
        let after = Activity::read(&mut self.session)?;
        Ok(Trial { error, work: self.work(statement, &before, &after), after: catalog.card })
    }

    /// Whether every value behind the error comes from the pull request, so that any two rows would cause it.
    pub(super) fn fails_on_any_rows(&self, statement: &Statement, error: &ServerError, after: &Card) -> bool {
        if !["23502", "23505", "23514"].contains(&error.sqlstate.as_str()) {
            return false;
        }
        let before = &self.catalog.card;
        let is_new = |table: &Relation, column: &Column| {
            let was_there = before
                .relation_by_id(table.id.0)
                .is_none_or(|(_, old)| old.columns.iter().any(|old| old.id.0 == column.id.0));
            let is_uniform = self.contents.uniform.contains(&(table.id.0, column.id.0)) && !statement.contains("using")
                || !was_there;
            // A trigger or a function can give each row its own value.
            is_uniform
                && column.generation.is_none()
                && (statement.starts_with("alter") || statement.starts_with("create") || !was_there)
        };
        let Some((name, table)) = error.table.as_ref().and_then(|name| Some((name, after.relation(name)?))) else {
            // A domain's error names no table.
            let mut columns =
                after.tables.values().flat_map(|table| table.columns.iter().map(move |column| (table, column)));
            let adds_column = statement.starts_with("alter table") && !statement.contains("type");
            return adds_column
                && columns.any(|(table, column)| after.types.contains_key(&column.data_type) && is_new(table, column));
        };
        let bound =
            bind(&statement.numbered().sql, before, &self.search_path).ok().filter(|_| table.triggers.is_empty());
        let columns = columns_behind(error, table);
        !columns.is_empty()
            && columns.into_iter().all(|column| {
                is_new(table, column) || bound.as_ref().is_some_and(|bound| is_set_by(bound, name, column, error))
            })
    }
}

fn columns_behind<'a>(error: &ServerError, table: &'a Relation) -> Vec<&'a Column> {
    let name = error.constraint.as_deref().unwrap_or_default();
    let of_index = table
        .all_indexes()
        .into_iter()
        .find(|index| index.name == name)
        .map(|index| format!("{} {}", index.keys.join(", "), index.rest));
    let text =
        of_index.or_else(|| table.constraints.get(name)?.check_expression().map(str::to_owned)).unwrap_or_default();
    table
        .columns
        .iter()
        .filter(|column| error.column.as_ref() == Some(&column.name) || token::mentions(&text, &column.name))
        .collect()
}

/// Whether the statement itself gives the column its value, the same one in every row.
fn is_set_by(bound: &Bound, table: &str, column: &Column, error: &ServerError) -> bool {
    bound.writes().filter(|(_, write)| bound.table_of(write.target) == Some(table)).any(|(block, write)| {
        let value = write.assigned.iter().find(|(name, _)| *name == column.name).map(|(_, value)| value);
        match write.verb {
            Verb::Insert => value.is_none() && column.is_required() && error.sqlstate == "23502",
            Verb::Update => {
                value.is_some_and(|value| value.is_literal()) && (error.sqlstate != "23505" || block.filter.is_empty())
            }
            Verb::Delete | Verb::Merge => false,
        }
    })
}
