//! Hands the database of one review to the next, when that one's history starts with this one's and the reviewed migrations.
//! It is only ever a saving: where the result might differ from a replay, the next review starts its own engine.

use std::cell::RefCell;

use super::Baseline;
use super::rebuild::key_after;
use super::rebuilt::Rebuilt;
use crate::error::Result;
use crate::observation::{Observation, Outcome};
use crate::rehearsal::Sandbox;
use crate::review::plan::{DatabasePlan, Novelty, Pending, SchemaSource};
use crate::sql::{Clause, Statement, StatementKind};

/// It holds at most one database, as its review has left it.
#[derive(Default)]
pub struct Relay(RefCell<Option<Rebuilt>>);

impl Relay {
    /// The database, marked as the base and without the invented rows, and for how many of the files with these keys it
    /// stands. One of another history is ended.
    pub(super) fn take(&self, keys: &[String]) -> Result<Option<(usize, Rebuilt)>> {
        if let Some(mut rebuilt) = self.0.take()
            && !rebuilt.sandbox.is_near_its_time_limit()
            && let Some(last) = keys
                .iter()
                .rposition(|key| Some(key) == rebuilt.key.as_ref())
            && rebuilt.sandbox.unseed()?
        {
            return Ok(Some((last + 1, rebuilt)));
        }
        Ok(None)
    }
}

/// Whether a statement that met invented rows has left what it would have left without them, once they are deleted.
fn is_indifferent_to_rows(
    statement: &Statement,
    observation: &Observation,
    sandbox: &Sandbox,
) -> bool {
    use StatementKind::{
        Alter, Comment, Create, Delete, Drop, Privileges, Reindex, Setting, Update,
    };
    let spares_the_historys_rows = match statement.kind {
        Alter | Comment | Create | Drop | Privileges | Reindex | Setting => true,
        // An invented row may have kept its filter from matching one of the history's own.
        Update | Delete => !sandbox.has_mixed_rows(),
        _ => false,
    };
    // Each sequence is put back where it was, and the rows of a materialized view are not counted.
    let moves_a_sequence = statement.kind == Alter && statement.has(Clause::Restart);
    let ran_as_written = matches!(observation.outcome, Outcome::Ran)
        && observation.data_fault.is_none()
        && observation.stubbed_roles.is_empty();
    spares_the_historys_rows
        && ran_as_written
        && !moves_a_sequence
        && !statement.has(Clause::MaterializedView)
}

impl Baseline<'_> {
    /// `sandbox` is the one on which the plan ran, and `statements` are those of the plan with what they did.
    pub fn hand_on<'s>(
        &self,
        relay: &Relay,
        plan: &DatabasePlan,
        mut statements: impl Iterator<Item = (&'s Statement, &'s Observation)>,
        sandbox: Sandbox,
    ) -> Result<()> {
        let Some(mut key) = self.key.clone() else {
            return Ok(());
        };
        if !matches!(
            self.schema.source,
            SchemaSource::History(_) | SchemaSource::PartialHistory(_)
        ) {
            return Ok(());
        }
        for pending in &plan.pending {
            match pending {
                Pending::New(migration) if migration.novelty == Novelty::Whole => {
                    key = key_after(&key, &migration.file, plan.head, &self.schema.database)?;
                }
                _ => return Ok(()),
            }
        }
        let has_only_migrations = plan.edits.is_none()
            && plan.scripts.is_empty()
            && plan.queries.is_empty()
            && self.schema.gap.is_none();
        if has_only_migrations
            && statements.all(|(statement, observation)| {
                is_indifferent_to_rows(statement, observation, &sandbox)
            })
        {
            relay.0.replace(Some(Rebuilt {
                sandbox,
                gaps: self.known.gaps.clone(),
                key: Some(key),
            }));
        }
        Ok(())
    }
}
