//! Runs one statement inside an open transaction and records what it did.

use std::collections::{BTreeMap, HashMap};

use super::activity::{Activity, Work};
use super::planner::ask_planner_about_write;
use super::refusal::class_unknown;
use super::skips::harmless_skips;
use super::tracking::{meets_invented_rows, track_contents};
use crate::card::Id;
use crate::engine::session::{Answer, STATEMENT_TIMEOUT};
use crate::observation::{Ending, Lock, LockMode, Observation, Outcome, TableUse, changes};
use crate::rehearsal::Sandbox;
use crate::rehearsal::catalog::Fingerprints;
use crate::rehearsal::catalog::reach::Reach;
use crate::rehearsal::scope::{FORGET_STATISTICS, Tx};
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
    pub of_forced_branches: Vec<Lock>,
}

impl Watch {
    pub fn for_another_run(&self) -> Self {
        Self {
            taken: self.taken.clone(),
            ..Self::default()
        }
    }
}

pub fn observe_as_it_is(
    tx: &mut Tx,
    statement: &Statement,
    watch: &mut Watch,
) -> Answer<Observation> {
    let before = match watch.activity.take() {
        Some(activity) => activity,
        None => Activity::read(&mut tx.session)?,
    };
    tx.session.send_with_next(&format!(
        "SET LOCAL client_min_messages = notice; SET LOCAL statement_timeout = {}",
        STATEMENT_TIMEOUT.as_millis()
    ));
    tx.session.take_notices();
    tx.session.run(statement)?;
    let notices = tx.session.take_notices();
    let reach = Reach::of(statement, &tx.base, &tx.catalog.card);
    let mut after = Activity::read_after_a_statement(&mut tx.session, &reach)?;
    let work = work(tx, statement, &before, &after);
    watch.met_invented_rows |= meets_invented_rows(tx, &work);

    let mut observation = record(
        tx,
        statement,
        work,
        after.fingerprints.take(),
        Ending::RolledBack,
    )?;
    observation.is_watched = true;
    observation.notices = notices;
    observation.search_path = Some(before.search_path.clone());
    observation.lock_timeout = after.lock_timeout;
    observation.locks = locks(tx, statement, &after, watch);
    if !(before.counting && after.counting) || statement.sets("track_counts") {
        let cause = "It turns `track_counts` off, so what it reads cannot be seen";
        observation.outcome = class_unknown(cause, "Remove that setting.");
    }
    if let Some(scans) = ask_planner_about_write(tx, statement, &before.search_path)? {
        observation.sequential_scans = scans;
        // The planner looks into indexes, which must not count as the next statement's work.
        watch.activity = Some(Activity::read(&mut tx.session)?);
    } else {
        watch.activity = Some(after.on_top_of(before));
    }
    let skips = Vec::from_iter(
        observation
            .notices
            .iter()
            .filter(|notice| notice.tells_of_a_skip()),
    );
    if !skips.is_empty() {
        observation.harmless_skips = harmless_skips(tx, statement, &skips)?;
        watch.activity = Some(Activity::read(&mut tx.session)?);
    }
    Ok(observation)
}

fn locks(
    sandbox: &Sandbox,
    statement: &Statement,
    activity: &Activity,
    watch: &mut Watch,
) -> Vec<Lock> {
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
        if let Some(lock) = lock(sandbox, id, mode) {
            locks.push(Lock { since, ..lock });
        }
    }
    locks.sort_by(|one, other| one.relation.cmp(&other.relation));
    locks
}

/// `None` for a relation that the pull request creates.
pub fn lock(sandbox: &Sandbox, id: Id, mode: LockMode) -> Option<Lock> {
    let relation = sandbox.existing.get(&id)?.clone();
    Some(Lock {
        is_table: sandbox.base.tables.contains_key(&*relation),
        relation,
        mode,
        since: None,
        observed: true,
    })
}

pub fn work(
    sandbox: &Sandbox,
    statement: &Statement,
    before: &Activity,
    after: &Activity,
) -> BTreeMap<Id, Work> {
    let rows = |table| sandbox.contents.rows.get(&table).copied().unwrap_or(0);
    // Without rows to read, only the statement's words tell a truncation from a rewrite.
    let may_be_truncated =
        |table| rows(table) > 0 && !statement.is_maintenance() || statement.has(Clause::Truncate);
    let mut work = after.since(before, rows, may_be_truncated);
    // DDL reads a table once for each index or key, however many rows there are.
    for Work { usage, .. } in work.values_mut() {
        usage.read_for_each_row &=
            statement.kind != StatementKind::Alter && usage.indexes_built.is_empty();
    }
    work
}

/// Reads the change to the card, and keeps track of the rows. Without `fingerprints` it looks at every object.
pub fn record(
    sandbox: &mut Sandbox,
    statement: &Statement,
    work: BTreeMap<Id, Work>,
    fingerprints: Option<Fingerprints>,
    ended: Ending,
) -> Answer<Observation> {
    let builds = work
        .values()
        .any(|work| work.usage.rewritten || !work.usage.indexes_built.is_empty());
    if builds || statement.gathers_statistics() {
        sandbox.session.batch(FORGET_STATISTICS)?;
    }
    let before = sandbox.card();
    match fingerprints {
        Some(fingerprints) => sandbox
            .catalog
            .refresh_by(&mut sandbox.session, fingerprints)?,
        None => sandbox.refresh_card()?,
    }
    let mut observation = Observation {
        changes: changes(&before, &sandbox.catalog.card),
        before,
        ..ran(sandbox, ended)
    };
    observation.null_columns = &sandbox.contents.uniform & &sandbox.contents.added_as_null;
    observation.filled_by_history = sandbox.contents.filled_by_history.clone();
    observation.copies = sandbox.contents.copies.clone();
    observation.follows_a_copy = sandbox.contents.may_have_copied;
    track_contents(sandbox, statement, &work, &observation);
    observation.uniform_columns = sandbox.contents.uniform.clone();
    observation.null_columns_after = &sandbox.contents.uniform & &sandbox.contents.added_as_null;
    for (id, Work { usage, .. }) in work {
        if let Some(table) = sandbox.existing.get(&id)
            && sandbox.base.tables.contains_key(&**table)
        {
            let is_unfilled = sandbox.contents.unfilled.contains(&id);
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

pub fn ran(sandbox: &Sandbox, ended: Ending) -> Observation {
    Observation {
        run: Some(sandbox.run_record(None, ended)),
        ..Observation::of(Outcome::Ran, &sandbox.catalog.card)
    }
}
