//! One run of scripts, each on the schema that the last one left.

use std::sync::Arc;

use super::ObservedStatement;
use crate::card::Card;
use crate::error::Result;
use crate::observation::{Observation, Outcome, Stop};
use crate::rehearsal::Sandbox;
use crate::review::Route;
use crate::review::baseline::{Baseline, KnownSchema};
use crate::sql::Statement;
use crate::sql::script::{Purpose, Script};

pub struct Rehearsal<'a> {
    /// Or why there is none, which then holds each statement.
    pub(super) sandbox: Result<Sandbox, Stop>,
    pub(super) progress: &'a dyn Fn(&str),
    schema: Arc<KnownSchema>,
    /// Rows are invented only when a statement is about to run.
    has_rows: bool,
}

impl<'a> Rehearsal<'a> {
    pub fn on(baseline: &mut Baseline<'a>) -> Result<Self> {
        let sandbox = baseline.sandbox()?;
        Ok(Self { sandbox, progress: baseline.machine.progress, schema: baseline.known.clone(), has_rows: false })
    }

    /// The schema as it is now.
    pub fn card(&self) -> Arc<Card> {
        self.sandbox.as_ref().map_or_else(|_| self.schema.card.clone(), Sandbox::card)
    }

    /// The schema that production has.
    pub fn base(&self) -> Arc<Card> {
        self.sandbox.as_ref().map_or(&self.schema.card, |sandbox| &sandbox.base).clone()
    }

    pub fn run(&mut self, script: &Script, purpose: Purpose) -> Result<Vec<ObservedStatement>> {
        let Some(first) = script.statements().next() else { return Ok(Vec::new()) };
        self.invent_rows()?;
        (self.progress)(&format!("Rehearsing {}", first.path));
        let observations = match &mut self.sandbox {
            Ok(sandbox) => sandbox.rehearse(script)?,
            Err(stop) => {
                let stop = stop.clone();
                return Ok(script.statements().map(|statement| self.held(statement, purpose, &stop)).collect());
            }
        };
        let observed =
            |(statement, observation)| ObservedStatement::new(statement, purpose, Route::Rehearsal, observation);
        Ok(script.statements().zip(observations).map(observed).collect())
    }

    /// Applies a migration that has been deployed, and its tables with it.
    pub fn adopt(&mut self, path: &str, script: &Script) -> Result<()> {
        if let Ok(sandbox) = &mut self.sandbox {
            sandbox.adopt(path, script)?;
            self.has_rows = false;
        }
        Ok(())
    }

    /// After this, a statement that misses something is held, since that may be why.
    pub fn mark_skipped(&mut self, path: &str) {
        if let Ok(sandbox) = &mut self.sandbox {
            sandbox.mark_skipped(path);
        }
    }

    pub(super) fn invent_rows(&mut self) -> Result<()> {
        if let Ok(sandbox) = &mut self.sandbox
            && !self.has_rows
        {
            (self.progress)("Inventing rows");
            sandbox.seed(&self.schema.settings)?;
            self.has_rows = true;
        }
        Ok(())
    }

    pub(super) fn held(&self, statement: &Statement, purpose: Purpose, stop: &Stop) -> ObservedStatement {
        let route = if self.schema.refusal.is_some() { Route::Refused } else { Route::Rehearsal };
        ObservedStatement::new(statement, purpose, route, Observation::of(Outcome::Stopped(stop.clone()), &self.card()))
    }
}
