//! Runs one statement inside an open transaction and records what it did.

use std::collections::{BTreeMap, HashMap};

use super::Sandbox;
use super::activity::{Activity, Work};
use super::catalog::Fingerprints;
use super::reach::Reach;
use super::refusal::class_unknown;
use super::session::{Answer, STATEMENT_TIMEOUT};
use crate::card::Id;
use crate::observation::{Ending, Lock, LockMode, Observation, Outcome, TableUse, changes};
use crate::sql::{Clause, Statement, StatementKind};

/// What has been seen of one open transaction.
#[derive(Default)]
pub struct Watch {
    /// Read lazily, since any query of ours would make a leading `SET TRANSACTION` fail.
    pub activity: Option<Activity>,
    /// Where each lock got its present strength.
    taken: HashMap<Id, (LockMode, String)>,
    /// Whether the transaction has looked at invented rows.
    pub met_invented_rows: bool,
    /// The locks that production holds besides, if it has taken a branch that rehearsal took back.
    of_forced_branches: Vec<Lock>,
}

impl Watch {
    pub fn for_another_run(&self) -> Self {
        Self {
            taken: self.taken.clone(),
            ..Self::default()
        }
    }
}

impl Sandbox {
    pub(super) fn observe(
        &mut self,
        statement: &Statement,
        watch: &mut Watch,
    ) -> Answer<Observation> {
        if statement.kind == StatementKind::Setting && watch.activity.is_none() {
            self.session.run(statement)?;
            return Ok(self.ran(Ending::RolledBack));
        }
        let branches = self.rehearse_branches(statement, watch)?;
        let mut observation = self.observe_as_it_is(statement, watch)?;
        for lock in &watch.of_forced_branches {
            if observation
                .locks
                .iter()
                .all(|own| own.relation != lock.relation || own.mode < lock.mode)
            {
                observation
                    .locks
                    .retain(|own| own.relation != lock.relation);
                observation.locks.push(lock.clone());
            }
        }
        let taken = branches
            .forced
            .iter()
            .flat_map(|(_, forced)| &forced.locks)
            .filter(|lock| lock.since.is_none());
        watch.of_forced_branches.extend(taken.map(|lock| Lock {
            since: Some(statement.place()),
            ..lock.clone()
        }));
        Ok(Observation {
            forced_branches: branches.forced,
            unseen_steps: branches.unseen,
            ..observation
        })
    }

    pub(super) fn observe_as_it_is(
        &mut self,
        statement: &Statement,
        watch: &mut Watch,
    ) -> Answer<Observation> {
        let before = match watch.activity.take() {
            Some(activity) => activity,
            None => Activity::read(&mut self.session)?,
        };
        self.session.send_with_next(&format!(
            "SET LOCAL client_min_messages = notice; SET LOCAL statement_timeout = {}",
            STATEMENT_TIMEOUT.as_millis()
        ));
        self.session.take_notices();
        self.session.run(statement)?;
        let notices = self.session.take_notices();
        let reach = Reach::of(statement, &self.base, &self.catalog.card);
        let mut after = Activity::read_after_a_statement(&mut self.session, &reach)?;
        let work = self.work(statement, &before, &after);
        watch.met_invented_rows |= self.meets_invented_rows(&work);

        let mut observation = self.record(
            statement,
            work,
            after.fingerprints.take(),
            Ending::RolledBack,
        )?;
        observation.is_watched = true;
        observation.notices = notices;
        observation.search_path = Some(before.search_path.clone());
        observation.lock_timeout = after.lock_timeout;
        observation.locks = self.locks(statement, &after, watch);
        if !(before.counting && after.counting) || statement.sets("track_counts") {
            let cause = "It turns `track_counts` off, so what it reads cannot be seen";
            observation.outcome = class_unknown(cause, "Remove that setting.");
        }
        if let Some(scans) = self.ask_planner_about_write(statement, &before.search_path)? {
            observation.sequential_scans = scans;
            // The planner looks into indexes, which must not count as the next statement's work.
            watch.activity = Some(Activity::read(&mut self.session)?);
        } else {
            watch.activity = Some(after.on_top_of(before));
        }
        Ok(observation)
    }

    fn locks(&self, statement: &Statement, activity: &Activity, watch: &mut Watch) -> Vec<Lock> {
        let mut locks = Vec::new();
        for (id, mode) in activity.strongest_locks() {
            let since = watch
                .taken
                .get(&id)
                .filter(|(held, _)| *held >= mode)
                .map(|(_, place)| place.clone());
            if since.is_none() {
                watch.taken.insert(id, (mode, statement.place()));
            }
            if let Some(lock) = self.lock(id, mode) {
                locks.push(Lock { since, ..lock });
            }
        }
        locks.sort_by(|one, other| one.relation.cmp(&other.relation));
        locks
    }

    /// `None` for a relation that the pull request creates.
    pub(super) fn lock(&self, id: Id, mode: LockMode) -> Option<Lock> {
        let relation = self.existing.get(&id)?.clone();
        Some(Lock {
            is_table: self.base.tables.contains_key(&*relation),
            relation,
            mode,
            since: None,
            observed: true,
        })
    }

    pub(super) fn work(
        &self,
        statement: &Statement,
        before: &Activity,
        after: &Activity,
    ) -> BTreeMap<Id, Work> {
        let rows = |table| self.contents.rows.get(&table).copied().unwrap_or(0);
        // Without rows to read, only the statement's words tell a truncation from a rewrite.
        let may_be_truncated = |table| {
            rows(table) > 0 && !statement.is_maintenance() || statement.has(Clause::Truncate)
        };
        let mut work = after.since(before, rows, may_be_truncated);
        // DDL reads a table once for each index or key, however many rows there are.
        for Work { usage, .. } in work.values_mut() {
            usage.read_for_each_row &=
                statement.kind != StatementKind::Alter && usage.indexes_built.is_empty();
        }
        work
    }

    /// Reads the change to the card, and keeps track of the rows. Without `fingerprints` it looks at every object.
    pub(super) fn record(
        &mut self,
        statement: &Statement,
        work: BTreeMap<Id, Work>,
        fingerprints: Option<Fingerprints>,
        ended: Ending,
    ) -> Answer<Observation> {
        let builds = work
            .values()
            .any(|work| work.usage.rewritten || !work.usage.indexes_built.is_empty());
        if builds || statement.gathers_statistics() {
            self.session
                .batch("SELECT __sqlvouch.forget_statistics()")?;
        }
        let before = self.card();
        match fingerprints {
            Some(fingerprints) => self.catalog.refresh_by(&mut self.session, fingerprints)?,
            None => self.catalog.refresh(&mut self.session)?,
        }
        let mut observation = Observation {
            changes: changes(&before, &self.catalog.card),
            before,
            ..self.ran(ended)
        };
        observation.null_columns = &self.contents.uniform & &self.contents.added_as_null;
        observation.filled_by_history = self.contents.filled_by_history.clone();
        observation.copies = self.contents.copies.clone();
        observation.follows_a_copy = self.contents.may_have_copied;
        self.track_contents(statement, &work, &observation);
        observation.uniform_columns = self.contents.uniform.clone();
        for (id, Work { usage, .. }) in work {
            if let Some(table) = self.existing.get(&id)
                && self.base.tables.contains_key(&**table)
            {
                let is_unfilled = self.contents.unfilled.contains(&id);
                observation.uses.push(TableUse {
                    table: table.clone(),
                    is_unfilled,
                    ..usage
                });
            }
        }
        observation
            .uses
            .sort_by(|one, other| one.table.cmp(&other.table));
        Ok(observation)
    }

    pub(super) fn ran(&self, ended: Ending) -> Observation {
        Observation {
            run: Some(self.run_record(None, ended)),
            ..Observation::of(Outcome::Ran, &self.catalog.card)
        }
    }
}
