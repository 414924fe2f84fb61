//! One run of scripts, each on the schema that the last one left.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ObservedStatement;
use crate::card::Card;
use crate::card::name::QualifiedName;
use crate::error::{Error, Result};
use crate::observation::{Observation, Outcome, RowTrials, Stop};
use crate::rehearsal::probe::Survey;
use crate::rehearsal::probe::touched::{Subjects, Touched};
use crate::rehearsal::{Renew, Sandbox};
use crate::review::Route;
use crate::review::baseline::{Baseline, KnownSchema};
use crate::sql::Statement;
use crate::sql::script::{Purpose, Script};

pub struct Rehearsal<'a> {
    /// Or why there is none, which then holds each statement.
    pub(super) sandbox: Result<Sandbox, Stop>,
    pub(super) progress: &'a dyn Fn(&str),
    schema: Arc<KnownSchema>,
    fills_every_table: bool,
    transactions_run: usize,
    /// What has been done to the baseline, so that it can be done again on another.
    steps: Vec<Step>,
}

#[derive(Clone)]
enum Step {
    Adopted(String, Script),
    Seeded(BTreeSet<QualifiedName>),
    Ran(Script),
}

impl<'a> Rehearsal<'a> {
    pub fn on(baseline: &mut Baseline<'a>) -> Result<Self> {
        let sandbox = baseline.sandbox()?;
        Ok(Self {
            sandbox,
            progress: baseline.machine.progress,
            schema: baseline.known.clone(),
            fills_every_table: baseline.fills_every_table,
            transactions_run: 0,
            steps: Vec::new(),
        })
    }

    /// The schema as it is now.
    pub fn card(&self) -> Arc<Card> {
        self.sandbox
            .as_ref()
            .map_or_else(|_| self.schema.card.clone(), Sandbox::card)
    }

    /// The schema that production has.
    pub fn base(&self) -> Arc<Card> {
        self.sandbox
            .as_ref()
            .map_or(&self.schema.card, |sandbox| &sandbox.base)
            .clone()
    }

    pub fn run(&mut self, script: &Script, purpose: Purpose) -> Result<Vec<ObservedStatement>> {
        let Some(first) = script.statements().next() else {
            return Ok(Vec::new());
        };
        self.invent_rows(script.statements())?;
        (self.progress)(&format!("Rehearsing {}", first.path));
        if purpose == Purpose::Migration {
            self.steps.push(Step::Ran(script.clone()));
        }
        let observations = match &mut self.sandbox {
            Ok(sandbox) => sandbox.rehearse(script)?,
            Err(stop) => {
                let stop = stop.clone();
                return Ok(script
                    .statements()
                    .map(|statement| self.held(statement, purpose, &stop))
                    .collect());
            }
        };
        let mut observations = observations.into_iter();
        let mut observed = Vec::new();
        for transaction in &script.transactions {
            self.transactions_run += 1;
            for (statement, observation) in transaction.statements.iter().zip(&mut observations) {
                let one = ObservedStatement::new(statement, purpose, Route::Rehearsal, observation);
                observed.push(ObservedStatement {
                    transaction: Some(self.transactions_run),
                    ..one
                });
            }
        }
        Ok(observed)
    }

    /// Applies a migration that has been deployed, and its tables with it.
    pub fn adopt(&mut self, path: &str, script: &Script) -> Result<()> {
        if let Ok(sandbox) = &mut self.sandbox {
            sandbox.adopt(path, script)?;
            self.steps
                .push(Step::Adopted(path.to_owned(), script.clone()));
        }
        Ok(())
    }

    /// Another rehearsal that has taken these steps.
    fn retrace<'b>(steps: &[Step], baseline: &mut Baseline<'b>) -> Result<Rehearsal<'b>> {
        let mut rehearsal = Rehearsal::on(baseline)?;
        for step in steps {
            match step {
                Step::Adopted(path, script) => rehearsal.adopt(path, script)?,
                Step::Seeded(tables) => rehearsal.seed(tables.clone())?,
                Step::Ran(script) => drop(rehearsal.run(script, Purpose::Migration)?),
            }
        }
        Ok(rehearsal)
    }

    /// Another rehearsal that stands where production does.
    pub(super) fn before_migrations<'b>(
        &self,
        baseline: &mut Baseline<'b>,
    ) -> Result<Rehearsal<'b>> {
        let deployed = self
            .steps
            .iter()
            .rposition(|step| matches!(step, Step::Adopted(..)))
            .map_or(0, |last| last + 1);
        let seedings = self.steps[deployed..]
            .iter()
            .filter(|step| matches!(step, Step::Seeded(_)));
        let steps: Vec<Step> = self.steps[..deployed]
            .iter()
            .chain(seedings)
            .cloned()
            .collect();
        Self::retrace(&steps, baseline)
    }

    /// Lends the sandbox, with its rows, to work that may cost us the engine and then needs a new one.
    fn experiment<T: Default>(
        &mut self,
        baseline: &mut Baseline,
        work: impl FnOnce(&mut Sandbox, Renew) -> Result<T>,
    ) -> Result<T> {
        if !self.is_whole() {
            return Ok(T::default());
        }
        let Ok(sandbox) = &mut self.sandbox else {
            return Ok(T::default());
        };
        let mut renew = || {
            Self::retrace(&self.steps, baseline)?
                .sandbox
                .map_err(|stop| Error::Internal(stop.text))
        };
        work(sandbox, &mut renew)
    }

    /// One item for each statement of the scripts, unless there is no database to try them on.
    pub(super) fn try_awkward_rows(
        &mut self,
        scripts: &[&Script],
        baseline: &mut Baseline,
    ) -> Result<Vec<RowTrials>> {
        self.experiment(baseline, |sandbox, renew| {
            sandbox.try_awkward_rows(scripts, renew)
        })
    }

    pub(super) fn survey(
        &mut self,
        subjects: Subjects,
        touched: &Touched,
        baseline: &mut Baseline,
    ) -> Result<Survey> {
        if subjects.is_empty() {
            return Ok(Survey::default());
        }
        (self.progress)("Probing what the change touches");
        let platform = self.schema.settings.platform;
        self.experiment(baseline, |sandbox, renew| {
            sandbox.survey(subjects, touched, platform, renew)
        })
    }

    pub(super) fn is_whole(&self) -> bool {
        self.sandbox.as_ref().is_ok_and(Sandbox::is_whole)
    }

    /// After this, a statement that misses something is held, since that may be why.
    pub fn mark_skipped(&mut self, path: &str) {
        if let Ok(sandbox) = &mut self.sandbox {
            sandbox.mark_skipped(path);
        }
    }

    /// Call it before these statements run.
    pub fn invent_rows<'s>(
        &mut self,
        statements: impl Iterator<Item = &'s Statement>,
    ) -> Result<()> {
        let (Ok(sandbox), statements) = (&self.sandbox, Vec::from_iter(statements)) else {
            return Ok(());
        };
        if statements.is_empty() {
            return Ok(());
        }
        self.seed(sandbox.tables_to_seed(if self.fills_every_table {
            None
        } else {
            Some(&statements)
        }))
    }

    fn seed(&mut self, tables: BTreeSet<QualifiedName>) -> Result<()> {
        if let Ok(sandbox) = &mut self.sandbox
            && !tables.is_empty()
        {
            (self.progress)("Inventing rows");
            sandbox.seed(&tables, &self.schema.settings)?;
            self.steps.push(Step::Seeded(tables));
        }
        Ok(())
    }

    pub(super) fn has_missed_rows(&self) -> bool {
        !self.fills_every_table
            && self
                .sandbox
                .as_ref()
                .is_ok_and(|sandbox| sandbox.has_missed_rows)
    }

    pub(super) fn held(
        &self,
        statement: &Statement,
        purpose: Purpose,
        stop: &Stop,
    ) -> ObservedStatement {
        let route = if self.schema.refusal.is_some() {
            Route::Refused
        } else {
            Route::Rehearsal
        };
        ObservedStatement::new(
            statement,
            purpose,
            route,
            Observation::of(Outcome::Stopped(stop.clone()), &self.card()),
        )
    }
}
