//! Rehearses a script in its tool's own transactions: run, roll back, prove it, then advance.

use std::ops::ControlFlow::{self, Break, Continue};

use super::activity::Activity;
use super::diagnose::{Detour, Diagnosis};
use super::observe::Watch;
use super::reach::is_plain_read;
use super::refusal::{class_unknown, not_sent};
use super::replay::NEEDS_OWN_TRANSACTION;
use super::session::{Answer, SessionError};
use super::{Sandbox, rows};
use crate::card::diff;
use crate::error::Result;
use crate::ledger::code;
use crate::observation::{Ending, Observation, Outcome, ServerError, SqlState, Stop, StopKind};
use crate::sql::Statement;
use crate::sql::script::{Certainty, Script, Transaction};

/// What has run so far in one transaction, so that it can be run again.
enum Sent<'a> {
    Draft(&'a Statement),
    Ours(String),
}

struct Rehearsal<'a> {
    transaction: &'a Transaction,
    certainty: Certainty,
    sent: Vec<Sent<'a>>,
    watch: Watch,
    observations: Vec<Observation>,
}

impl Sandbox {
    /// One observation for each statement. The database is left as the script leaves it.
    pub fn rehearse(&mut self, script: &Script) -> Result<Vec<Observation>> {
        let mut observations: Vec<Observation> = Vec::new();
        // If this fails, so does the first statement, and with the same cause.
        let _ = self.reset_session();
        for transaction in &script.transactions {
            let (seen, flow) = self.rehearse_transaction(transaction, script.certainty);
            observations.extend(seen);
            if flow.is_break() {
                break;
            }
        }
        if let Some(last) = observations
            .len()
            .checked_sub(1)
            .and_then(|index| script.statements().nth(index))
        {
            let cause = format!(
                "It was not rehearsed, because {} did not run",
                code(last.place())
            );
            for statement in script.statements().skip(observations.len()) {
                let outcome = not_sent(statement)
                    .unwrap_or_else(|| class_unknown(&cause, "Settle that statement first."));
                observations.push(Observation::of(outcome, &self.catalog.card));
            }
        }
        self.session.check_machine()?;
        Ok(observations)
    }

    /// Breaks when a statement did not run. That statement's observation is then the last.
    pub(super) fn rehearse_transaction(
        &mut self,
        transaction: &Transaction,
        certainty: Certainty,
    ) -> (Vec<Observation>, ControlFlow<()>) {
        let mut rehearsal = Rehearsal {
            transaction,
            certainty,
            sent: Vec::new(),
            watch: Watch::default(),
            observations: Vec::new(),
        };
        let flow = self
            .run_and_roll_back(&mut rehearsal)
            .unwrap_or_else(|error| {
                let _ = self.session.batch("ROLLBACK");
                rehearsal
                    .observations
                    .truncate(transaction.statements.len().saturating_sub(1));
                if let Some(statement) = transaction.statements.get(rehearsal.observations.len()) {
                    // Whatever the server said here, it was not about the draft.
                    let lost = SessionError::Lost(error.to_string());
                    rehearsal
                        .observations
                        .push(self.refused(statement, &lost, Ending::Discarded));
                }
                Break(())
            });
        if flow.is_break()
            && !transaction.rolls_back
            && let Some(last) = rehearsal.observations.len().checked_sub(1)
        {
            self.mark_skipped(&transaction.statements[last].place());
        }
        (rehearsal.observations, flow)
    }

    fn run_and_roll_back(&mut self, rehearsal: &mut Rehearsal) -> Answer<ControlFlow<()>> {
        let (start, catalog, contents) = (self.card(), self.catalog.clone(), self.contents.clone());
        self.reconnect_if_needed()?;
        self.session
            .batch("BEGIN; SET LOCAL statement_timeout = 0")?;
        let mut flow = Continue(());
        for statement in &rehearsal.transaction.statements {
            let observation = match not_sent(statement) {
                Some(outcome) => {
                    if !statement.is_inert_psql() && !rehearsal.transaction.rolls_back {
                        self.mark_skipped(&statement.place());
                    }
                    Observation::of(outcome, &self.catalog.card)
                }
                None => match self.run_statement(rehearsal, statement)? {
                    Ok(observation) => observation,
                    Err(error)
                        if !rehearsal.transaction.wrapped
                            && self.can_run_alone(statement, &error) =>
                    {
                        self.session.batch("ROLLBACK")?;
                        let observation = self.run_alone(statement)?;
                        let has_run = matches!(observation.outcome, Outcome::Ran);
                        rehearsal.observations.push(observation);
                        return Ok(if has_run { Continue(()) } else { Break(()) });
                    }
                    Err(error) => {
                        flow = Break(());
                        self.refused_in(rehearsal, statement, error)
                    }
                },
            };
            rehearsal.observations.push(observation);
            if flow.is_break() {
                break;
            }
        }
        if flow.is_continue() {
            flow = self.force_deferred_constraints(rehearsal)?;
        }

        let only_read = self.catalog.card == start
            && rehearsal
                .transaction
                .statements
                .iter()
                .all(|it| is_plain_read(it, &start));
        if only_read {
            self.session.batch("ROLLBACK")?;
        } else {
            self.session
                .batch("ROLLBACK; SELECT __sqlvouch.forget_statistics()")?;
            // So only an object whose catalog rows are not the ones that it started with is read again.
            self.catalog = catalog;
            self.catalog.refresh(&mut self.session)?;
        }
        if self.catalog.card != start {
            let difference =
                diff::describe(&diff::cards(&start, &self.catalog.card), "before", "after");
            let text = format!(
                "The schema differs after the rollback: {difference}. Remove what escapes the transaction, or have someone review it by hand."
            );
            for observation in &mut rehearsal.observations {
                observation.outcome =
                    Outcome::Stopped(Stop::new(StopKind::RollbackUnproven, &text));
            }
            return Ok(Break(()));
        }
        if rehearsal.transaction.rolls_back {
            self.contents = contents;
        } else if let ([Sent::Draft(statement)], false) =
            (&rehearsal.sent[..], rehearsal.transaction.wrapped)
        {
            // Its tool opens no transaction block, and the server refuses some statements for that, as it does `LOCK`.
            self.session.batch("DEALLOCATE ALL; DISCARD SEQUENCES")?;
            match self.session.run(statement) {
                Err(SessionError::Refused(error)) => {
                    rehearsal.observations = vec![self.refused_in(rehearsal, statement, error)];
                    flow = Break(());
                }
                other => other?,
            }
            self.session
                .batch("SELECT __sqlvouch.fire_triggers(true), __sqlvouch.forget_statistics()")?;
            self.catalog.refresh(&mut self.session)?;
        } else if !rehearsal.sent.is_empty() {
            self.run_again(&rehearsal.sent)?;
            self.session.batch(
                "COMMIT; SELECT __sqlvouch.fire_triggers(true), __sqlvouch.forget_statistics()",
            )?;
            self.catalog.refresh(&mut self.session)?;
        }
        Ok(flow)
    }

    /// Begins a transaction, and brings it to where the last one was.
    fn run_again(&mut self, sent: &[Sent]) -> Answer<()> {
        // These two outlive a rollback.
        self.session.batch("DEALLOCATE ALL; DISCARD SEQUENCES")?;
        self.session
            .batch("BEGIN; SET LOCAL statement_timeout = 0")?;
        sent.iter().try_for_each(|earlier| match earlier {
            Sent::Draft(statement) => self.session.run(statement),
            Sent::Ours(sql) => self.session.batch(sql),
        })
    }

    fn restart(&mut self, rehearsal: &mut Rehearsal) -> Answer<()> {
        self.run_again(&rehearsal.sent)?;
        rehearsal.watch.activity = None;
        self.session
            .batch("SELECT __sqlvouch.forget_statistics()")?;
        self.catalog.refresh(&mut self.session)
    }

    /// The inner error is one that no stub and no other rows would cure.
    fn run_statement<'a>(
        &mut self,
        rehearsal: &mut Rehearsal<'a>,
        statement: &'a Statement,
    ) -> Answer<Result<Observation, Box<ServerError>>> {
        let mut stubbed_roles = Vec::new();
        let error = loop {
            let error = match self.observe(statement, &mut rehearsal.watch) {
                Ok(observation) => {
                    rehearsal.sent.push(Sent::Draft(statement));
                    return Ok(Ok(Observation {
                        stubbed_roles,
                        ..observation
                    }));
                }
                Err(SessionError::Refused(error)) => error,
                Err(lost) => return Err(lost),
            };
            self.session.batch("ROLLBACK")?;
            match self.stub_role(&error)? {
                Some(role) => stubbed_roles.push(role),
                None if error.may_depend_on_rows() => break error,
                None => return Ok(Err(error)),
            }
            self.restart(rehearsal)?;
        };
        self.restart(rehearsal)?;
        let observation = match self.diagnose(statement, &error)? {
            Diagnosis::Certain => return Ok(Err(error)),
            Diagnosis::Avoidable(detour) => self.take_detour(rehearsal, statement, &detour)?,
            Diagnosis::Unobservable => {
                let cause = format!(
                    "It cannot run on invented rows or on none: {}",
                    code(&error)
                );
                let outcome = class_unknown(
                    cause,
                    "Add the rows that it expects with `setup`, or have someone review it by hand.",
                );
                // A plain write changes no schema, so what follows can still be trusted.
                let is_plain_write = statement.kind.is_plain_write();
                if !is_plain_write && !rehearsal.transaction.rolls_back {
                    self.mark_skipped(&statement.place());
                }
                self.contents.uniform.clear();
                Observation::of(
                    if is_plain_write {
                        Outcome::Ran
                    } else {
                        outcome
                    },
                    &self.catalog.card,
                )
            }
        };
        let run = observation
            .run
            .clone()
            .or_else(|| Some(self.run_record(Some(&error), Ending::RolledBack)));
        Ok(Ok(Observation {
            data_fault: Some(*error),
            stubbed_roles,
            run,
            ..observation
        }))
    }

    fn take_detour<'a>(
        &mut self,
        rehearsal: &mut Rehearsal<'a>,
        statement: &'a Statement,
        detour: &Detour,
    ) -> Answer<Observation> {
        self.session.batch(&detour.before())?;
        self.contents.rows.extend(rows::count(
            &mut self.session,
            &self.catalog.card,
            &detour.emptied,
        )?);
        rehearsal.watch.activity = None;
        let observation = self.observe(statement, &mut rehearsal.watch)?;
        let refill = self.refill(&detour.emptied)?;
        self.contents.uniform.clear();
        rehearsal.watch.activity = None;
        rehearsal.sent.extend([
            Sent::Ours(detour.before()),
            Sent::Draft(statement),
            Sent::Ours(refill),
        ]);
        Ok(observation)
    }

    fn refused_in(
        &self,
        rehearsal: &Rehearsal,
        statement: &Statement,
        error: Box<ServerError>,
    ) -> Observation {
        let is_about_transactions = error.is_one_of(&[
            SqlState::ACTIVE_SQL_TRANSACTION,
            SqlState::INVALID_TRANSACTION_TERMINATION,
        ]);
        let rests_on_one_transaction =
            is_about_transactions || error.is_one_of(&NEEDS_OWN_TRANSACTION);
        let needs_a_transaction = error.sqlstate == SqlState::NO_ACTIVE_SQL_TRANSACTION;
        let mut observation =
            self.refused(statement, &SessionError::Refused(error), Ending::RolledBack);
        if is_about_transactions && !rehearsal.transaction.wrapped {
            let cause = "It ends transactions of its own or acts on the whole server, so its locks cannot be observed";
            observation.outcome = class_unknown(cause, "Have someone review it by hand.");
        } else if rests_on_one_transaction && rehearsal.certainty == Certainty::Guessed {
            let cause = "It cannot run inside a transaction, and the files do not show whether this tool would use one here";
            observation.outcome = class_unknown(cause, "Move it to a file of its own.");
        } else if needs_a_transaction && rehearsal.certainty == Certainty::Guessed {
            let cause = "It needs a transaction, and the files do not show whether this tool would use one here";
            observation.outcome = class_unknown(cause, "Write its `BEGIN` and `COMMIT`.");
        }
        observation
    }

    /// Only at the end: sooner would hide a true "pending trigger events".
    fn force_deferred_constraints(&mut self, rehearsal: &mut Rehearsal) -> Answer<ControlFlow<()>> {
        let Some(before) = rehearsal.watch.activity.take() else {
            return Ok(Continue(()));
        };
        let Err(error) = self.session.attempt("SET CONSTRAINTS ALL IMMEDIATE")? else {
            return Ok(Continue(()));
        };
        let writes = |(statement, _): &(&Statement, &mut Observation)| {
            statement.kind.is_data() || statement.kind.runs_code()
        };
        let mut pairs: Vec<_> = rehearsal
            .transaction
            .statements
            .iter()
            .zip(&mut rehearsal.observations)
            .collect();
        let culprit = pairs.iter().rposition(writes).unwrap_or(pairs.len() - 1);
        let (statement, observation) = pairs.swap_remove(culprit);
        let after = Activity::read(&mut self.session)?;
        if error.may_depend_on_rows()
            && (rehearsal.watch.met_invented_rows
                || self.meets_invented_rows(&self.work(statement, &before, &after)))
        {
            observation.data_fault = Some(*error);
            rehearsal.sent.insert(
                0,
                Sent::Ours("SELECT __sqlvouch.fire_triggers(false)".into()),
            );
            return Ok(Continue(()));
        }
        *observation = self.refused(statement, &SessionError::Refused(error), Ending::RolledBack);
        rehearsal.sent.clear();
        Ok(Break(()))
    }
}
