//! Runs one statement inside an open transaction and records what it did.

use std::collections::{BTreeMap, HashMap};

use super::Stage;
use super::activity::{Activity, Work};
use super::catalog::Reach;
use super::session::{Answer, Fault, STATEMENT_TIMEOUT};
use crate::card::name;
use crate::change::{
    Lock, LockMode, Noun, Observation, Outcome, RunRecord, ServerError, Stop, StopKind, TableUse, Transition, changes,
};
use crate::ledger::code;
use crate::sql::Statement;

/// What has been seen of one open transaction.
#[derive(Default)]
pub struct Watch {
    /// Read lazily, since any query of ours would make a leading `SET TRANSACTION` fail.
    pub activity: Option<Activity>,
    /// Where each lock got its present strength.
    taken: HashMap<i64, (LockMode, String)>,
    /// Whether the transaction has looked at invented rows.
    pub met_invented_rows: bool,
}

pub fn class_unknown(cause: impl std::fmt::Display, way_out: &str) -> Outcome {
    Outcome::Stopped(Stop::new(StopKind::ClassUnknown, format!("{cause}. {way_out}")))
}

/// Why a statement is not sent at all.
pub fn not_sent(statement: &Statement) -> Option<Outcome> {
    if statement.server_access().is_some() {
        Some(Outcome::Withheld)
    } else if statement.is_inert_psql() {
        Some(Outcome::Ran)
    } else if let Some(command) = statement.psql_command() {
        Some(class_unknown(
            format!("psql's `\\{command}` is never run"),
            "Write it as SQL, or have someone review it by hand.",
        ))
    } else {
        statement.placeholder().map(unfilled)
    }
}

fn unfilled(placeholder: &str) -> Outcome {
    let name = placeholder.trim_matches(|character: char| !character.is_alphanumeric() && character != '_');
    let stop = Stop::new(
        StopKind::Placeholder,
        format!("The placeholder `{placeholder}` has no value. Give it one in `sqlvouch.toml` on the base branch."),
    );
    Outcome::Stopped(stop.with_line(format!("placeholders = {{ {name:?} = \"VALUE\" }}")))
}

impl Stage {
    pub(super) fn observe(&mut self, statement: &Statement, watch: &mut Watch) -> Answer<Observation> {
        if statement.is_setting() && watch.activity.is_none() {
            self.session.run(statement)?;
            return Ok(self.ran("rolled_back"));
        }
        let before = watch.activity.take().map_or_else(|| Activity::read(&mut self.session), Ok)?;
        self.session.batch(&format!(
            "SET LOCAL client_min_messages = notice; SET LOCAL statement_timeout = {}",
            STATEMENT_TIMEOUT.as_millis()
        ))?;
        self.session.take_notices();
        self.session.run(statement)?;
        let notices = self.session.take_notices();
        self.session.batch("SET LOCAL statement_timeout = 0")?;
        let after = Activity::read_within(&mut self.session, Reach::of(statement))?;
        let work = self.work(statement, &before, &after);
        watch.met_invented_rows |= self.meets_invented_rows(&work);

        let mut observation = self.record(statement, work, Reach::of(statement), "rolled_back")?;
        observation.is_watched = true;
        observation.notices = notices;
        observation.search_path = Some(before.search_path.clone());
        observation.lock_timeout = after.lock_timeout;
        let here = statement.place();
        for (id, mode) in after.strongest_locks() {
            let since = watch.taken.get(&id).filter(|(held, _)| *held >= mode).map(|(_, place)| place.clone());
            if since.is_none() {
                watch.taken.insert(id, (mode, here.clone()));
            }
            observation.locks.extend(self.lock(id, mode).map(|lock| Lock { since, ..lock }));
        }
        observation.locks.sort_by(|one, other| one.relation.cmp(&other.relation));
        if !(before.counting && after.counting) || statement.text.to_lowercase().contains("track_counts") {
            observation.outcome =
                class_unknown("It turns `track_counts` off, so what it reads cannot be seen", "Remove that setting.");
        }
        watch.activity = Some(after.on_top_of(before));
        Ok(observation)
    }

    pub(super) fn lock(&self, id: i64, mode: LockMode) -> Option<Lock> {
        let relation = self.existing.get(&id)?.clone();
        Some(Lock { is_table: self.base.tables.contains_key(&relation), relation, mode, since: None, observed: true })
    }

    pub(super) fn work(&self, statement: &Statement, before: &Activity, after: &Activity) -> BTreeMap<i64, Work> {
        let rows = |table| self.contents.rows.get(&table).copied().unwrap_or(0);
        // Without rows to read, only the text tells a truncation from a rewrite.
        let says_truncate = statement.text.to_lowercase().contains("truncate");
        after.since(before, rows, |table| says_truncate || rows(table) > 0 && !statement.is_maintenance())
    }

    pub(super) fn meets_invented_rows(&self, work: &BTreeMap<i64, Work>) -> bool {
        work.iter().any(|(table, work)| work.scanned && (self.contents.has_spread || self.existing.contains_key(table)))
    }

    /// Reads the change to the card, and keeps track of the rows.
    pub(super) fn record(
        &mut self,
        statement: &Statement,
        work: BTreeMap<i64, Work>,
        reach: Reach,
        ended: &'static str,
    ) -> Answer<Observation> {
        let builds = work.values().any(|work| work.usage.rewritten || !work.usage.indexes_built.is_empty());
        if builds || statement.text.to_lowercase().contains("analy") || statement.is_maintenance() {
            self.session.batch("SELECT __sqlvouch.forget_statistics()")?;
        }
        let before = self.card();
        self.catalog.refresh_within(&mut self.session, reach)?;
        let mut observation = Observation { changes: changes(&before, &self.catalog.card), before, ..self.ran(ended) };
        self.track_contents(statement, &work, &observation);
        observation.uniform_columns = self.contents.uniform.clone();
        for (id, Work { usage, .. }) in work {
            if let Some(table) = self.existing.get(&id).filter(|table| self.base.tables.contains_key(*table)) {
                observation.uses.push(TableUse { table: table.clone(), ..usage });
            }
        }
        observation.uses.sort_by(|one, other| one.table.cmp(&other.table));
        Ok(observation)
    }

    fn track_contents(&mut self, statement: &Statement, work: &BTreeMap<i64, Work>, observation: &Observation) {
        let fills_new_table =
            work.iter().any(|(table, work)| !self.existing.contains_key(table) && work.usage.rows_written() > 0);
        self.contents.has_spread |= fills_new_table && self.meets_invented_rows(work);
        for (table, Work { usage, .. }) in work {
            let kept = if usage.truncated { 0 } else { usage.rows - usage.deleted };
            self.contents.rows.insert(*table, (kept + usage.inserted).max(0));
        }
        // An update that matches no invented row may still fill the column on the real ones.
        let only_defines =
            (statement.starts_with("alter") || statement.starts_with("create")) && !statement.contains("select");
        let may_write = |table: &i64| {
            let is_named = observation
                .after
                .relation_by_id(*table)
                .is_some_and(|(name, _)| statement.text.to_lowercase().contains(&name::last_part(name).to_lowercase()));
            !only_defines && !statement.starts_with("comment") && (is_named || work.contains_key(table))
        };
        self.contents.uniform.retain(|(table, _)| !may_write(table));
        for change in observation.changes.iter().filter(|change| change.noun == Noun::Column) {
            let column = (change.id.0, change.id.1.unwrap_or_default());
            if change.transition == Transition::Added {
                self.contents.uniform.insert(column);
            } else if statement.contains("using") {
                self.contents.uniform.remove(&column);
            }
        }
    }

    pub(super) fn ran(&self, ended: &'static str) -> Observation {
        Observation { run: Some(self.run_record(None, ended)), ..Observation::of(Outcome::Ran, &self.catalog.card) }
    }

    /// A fault as a finding, or as a stop when it says nothing about the draft.
    pub(super) fn refused(&self, statement: &Statement, fault: &Fault, ended: &'static str) -> Observation {
        const BY_HAND: &str = "Change the statement, or have someone review it by hand.";
        let Fault::Server(error) = fault else {
            let run =
                RunRecord { sqlstate: None, message: Some(fault.to_string()), ..self.run_record(None, "discarded") };
            return Observation {
                run: Some(run),
                ..Observation::of(
                    class_unknown(format!("The rehearsal gave no answer: {fault}"), BY_HAND),
                    &self.catalog.card,
                )
            };
        };
        let variable = statement.psql_variable().filter(|_| statement.is_psql_script);
        let outcome = if let Some(variable) =
            variable.or(statement.placeholder_in_body()).filter(|_| error.sqlstate == "42601")
        {
            unfilled(variable)
        } else if error.is_about_the_engine() {
            let way_out = "Supply what is missing with `setup` or a native engine that has it, or have someone review it by hand.";
            class_unknown(
                format!("The {} engine could not run it: {}", self.session.kind.name(), code(fault)),
                if error.sqlstate == "57014" { BY_HAND } else { way_out },
            )
        } else if let Some(skipped) = self.skipped.as_ref().filter(|_| !error.holds_on_any_schema()) {
            class_unknown(
                format!("It fails with {}, perhaps because {} did not run", code(fault), code(skipped)),
                "Settle that statement first.",
            )
        } else {
            Outcome::Failed(ServerError::clone(error))
        };
        Observation { run: Some(self.run_record(Some(error), ended)), ..Observation::of(outcome, &self.catalog.card) }
    }
}
