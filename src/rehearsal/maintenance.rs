//! Statements that cannot run in a transaction. They run for good on the throwaway database, which is discarded.

use std::collections::BTreeMap;

use super::activity::Activity;
use super::diagnose::Diagnosis;
use super::session::{Answer, SessionError};
use super::{Sandbox, rows};
use crate::card::name;
use crate::observation::{
    Ending, Lock, LockMode, Noun, Observation, ServerError, SqlState, TableUse, Transition, changes,
};
use crate::sql::Statement;
use crate::sql::bind::inner::inner_statements;

impl Sandbox {
    /// Whether an error only says that a statement must be outside a transaction, where we can still tell what it does.
    pub(super) fn can_run_alone(&self, statement: &Statement, error: &ServerError) -> bool {
        match error.sqlstate {
            SqlState::ACTIVE_SQL_TRANSACTION => statement.is_maintenance(),
            // The locks of code that commits cannot be seen, so it may hold nothing but queries and writes that we can read.
            SqlState::INVALID_TRANSACTION_TERMINATION => {
                let inner =
                    inner_statements(statement, None, &self.catalog.card, &self.search_path);
                inner.commits && !inner.has_others
            }
            _ => false,
        }
    }

    pub(super) fn run_alone(&mut self, statement: &Statement) -> Answer<Observation> {
        if statement.kind.runs_code() {
            self.run_code_that_commits(statement)
        } else {
            self.run_maintenance(statement)
        }
    }

    fn run_code_that_commits(&mut self, statement: &Statement) -> Answer<Observation> {
        let data_fault = match self.session.run(statement) {
            Ok(()) => None,
            Err(SessionError::Refused(error)) if error.may_depend_on_rows() => Some(*error),
            Err(error) => return Ok(self.refused(statement, &error, Ending::Discarded)),
        };
        let observation = self.record(statement, BTreeMap::new(), None, Ending::Discarded)?;
        let inner = inner_statements(statement, None, &self.catalog.card, &self.search_path);
        let tables: Vec<String> = inner
            .all
            .iter()
            .flat_map(|inner| inner.bound.tables())
            .map(str::to_owned)
            .collect();
        self.contents
            .rows
            .extend(rows::count(&mut self.session, &self.catalog.card, &tables)?);
        self.contents.uniform.clear();
        self.contents.may_have_copied = true;
        Ok(Observation {
            data_fault,
            ..observation
        })
    }

    fn run_maintenance(&mut self, statement: &Statement) -> Answer<Observation> {
        let error = match self.observe_maintenance(statement) {
            Err(SessionError::Refused(error)) => error,
            other => return other,
        };
        self.drop_invalid_leftovers()?;
        if error.may_depend_on_rows() {
            self.session.batch("BEGIN")?;
            let diagnosis = self.diagnose(&statement.without_concurrently(), &error)?;
            self.session.batch("ROLLBACK")?;
            if let Diagnosis::Avoidable(detour) = diagnosis {
                self.session.batch(&detour.before())?;
                let observation = self.observe_maintenance(statement)?;
                self.session.batch("BEGIN")?;
                self.refill(&detour.emptied)?;
                self.session.batch("COMMIT")?;
                return Ok(Observation {
                    data_fault: Some(*error),
                    ..observation
                });
            }
        }
        Ok(self.refused(statement, &SessionError::Refused(error), Ending::Discarded))
    }

    fn observe_maintenance(&mut self, statement: &Statement) -> Answer<Observation> {
        let before = Activity::read(&mut self.session)?;
        self.session.take_notices();
        self.session.run(statement)?;
        let notices = self.session.take_notices();
        let after = Activity::read(&mut self.session)?;
        let mut work = self.work(statement, &before, &after);
        // Counters belong to a transaction, so only files can be compared here.
        work.retain(|_, work| work.usage.rewritten || !work.usage.indexes_built.is_empty());
        for work in work.values_mut() {
            work.usage = TableUse {
                read_in_full: false,
                inserted: 0,
                updated: 0,
                deleted: 0,
                ..work.usage.clone()
            };
        }
        let mut observation = Observation {
            notices,
            lock_timeout: after.lock_timeout,
            search_path: Some(before.search_path),
            ..self.record(statement, work, None, Ending::Discarded)?
        };

        // The one place where we take a lock level from the manual: it is released before we could look.
        for (table, relation) in &self.base.tables {
            let usage = observation
                .uses
                .iter()
                .find(|usage| *usage.table == **table);
            let is_changed = observation
                .changes
                .iter()
                .any(|change| change.owner_id == relation.id);
            let mode = match usage {
                Some(usage) if usage.rewritten => LockMode::AccessExclusive,
                Some(_) if !statement.is_concurrent() => LockMode::Share,
                None if !is_changed && !statement.mentions(&name::last_part(table)) => continue,
                _ => LockMode::ShareUpdateExclusive,
            };
            observation
                .locks
                .extend(self.lock(relation.id, mode).map(|lock| Lock {
                    observed: false,
                    ..lock
                }));
        }
        Ok(observation)
    }

    /// A concurrent build that fails leaves an invalid index behind.
    fn drop_invalid_leftovers(&mut self) -> Answer<()> {
        let before = self.card();
        self.catalog.refresh(&mut self.session)?;
        for change in changes(&before, &self.catalog.card)
            .iter()
            .filter(|change| change.is(Noun::Index, &Transition::Added))
        {
            self.session.batch(&format!(
                "DROP INDEX {}",
                name::qualified_sql(&change.object())
            ))?;
        }
        self.catalog.refresh(&mut self.session)
    }
}
