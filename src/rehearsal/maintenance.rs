//! Statements that cannot run in a transaction. They run for good on the throwaway database, which is discarded.

use super::Sandbox;
use super::activity::Activity;
use super::catalog::Reach;
use super::diagnose::Diagnosis;
use super::session::{Answer, SessionError};
use crate::card::name;
use crate::observation::{Ending, Lock, LockMode, Noun, Observation, TableUse, Transition, changes};
use crate::sql::Statement;

impl Sandbox {
    pub(super) fn run_maintenance(&mut self, statement: &Statement) -> Answer<Observation> {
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
                return Ok(Observation { data_fault: Some(*error), ..observation });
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
            work.usage = TableUse { read_in_full: false, inserted: 0, updated: 0, deleted: 0, ..work.usage.clone() };
        }
        let mut observation = Observation {
            notices,
            lock_timeout: after.lock_timeout,
            ..self.record(statement, work, Reach::All, Ending::Discarded)?
        };

        // The one place where we take a lock level from the manual: it is released before we could look.
        for (table, relation) in &self.base.tables {
            let usage = observation.uses.iter().find(|usage| *usage.table == **table);
            let is_changed = observation.changes.iter().any(|change| change.owner_id == relation.id);
            let mode = match usage {
                Some(usage) if usage.rewritten => LockMode::AccessExclusive,
                Some(_) if !statement.is_concurrent() => LockMode::Share,
                None if !is_changed && !statement.mentions(&name::last_part(table)) => continue,
                _ => LockMode::ShareUpdateExclusive,
            };
            observation.locks.extend(self.lock(relation.id, mode).map(|lock| Lock { observed: false, ..lock }));
        }
        Ok(observation)
    }

    /// A concurrent build that fails leaves an invalid index behind.
    fn drop_invalid_leftovers(&mut self) -> Answer<()> {
        let before = self.card();
        self.catalog.refresh(&mut self.session)?;
        for change in
            changes(&before, &self.catalog.card).iter().filter(|change| change.is(Noun::Index, &Transition::Added))
        {
            self.session.batch(&format!("DROP INDEX {}", name::qualified_sql(&change.object())))?;
        }
        self.catalog.refresh(&mut self.session)
    }
}
