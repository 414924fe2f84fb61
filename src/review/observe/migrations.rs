//! Runs the pending migrations as their tool would, and tries each one's way back.

use std::collections::BTreeSet;

use super::{Observed, Rehearsal};
use crate::card::Card;
use crate::error::Result;
use crate::review::baseline::Baseline;
use crate::review::plan::{DatabasePlan, NewMigration, Pending};
use crate::rules::FileEvent;
use crate::sql::script::{Purpose, Script};

pub fn record_edits(plan: &DatabasePlan, baseline: &Baseline, observed: &mut Observed) {
    let tool = plan.schema.database.tool;
    for edited in plan.edits.iter().flat_map(|edits| &edits.edited) {
        observed.file(&edited.source).events.push(FileEvent::Edited {
            is_removed: edited.is_removed,
            outcome: baseline.edit.outcome.clone(),
            checksummed_by: tool.has_checksums.then_some(tool.name),
        });
    }
}

/// Returns whether any was sent. Those in `stand_ins` are part of the baseline already.
pub fn rehearse(
    plan: &DatabasePlan,
    stand_ins: &BTreeSet<String>,
    rehearsal: &mut Rehearsal,
    observed: &mut Observed,
) -> Result<bool> {
    let mut to_run = Vec::new();
    for pending in &plan.pending {
        match pending {
            Pending::New(migration) if stand_ins.contains(&migration.file.key) => {
                observed.remarks.pass(&migration.file.path)
            }
            other => to_run.push(other),
        }
    }
    let joins_files = plan.schema.database.tool.joins_files;
    let mut joined = Script::default();
    for (position, pending) in to_run.iter().enumerate() {
        match pending {
            Pending::Deployed { path, script } => rehearsal.adopt(path, script)?,
            Pending::Unread { path } => rehearsal.mark_skipped(path),
            Pending::New(migration) => {
                record_file(migration, rehearsal, observed);
                joined.certainty = migration.up.script.certainty;
                joined.join(migration.up.script.clone());
                if joins_files && matches!(to_run.get(position + 1), Some(Pending::New(_))) {
                    continue;
                }
                let before = rehearsal.card();
                observed.statements.extend(rehearsal.run(&std::mem::take(&mut joined), Purpose::Migration)?);
                check_down(migration, &before, rehearsal, observed)?;
            }
        }
    }
    Ok(to_run.into_iter().any(Pending::is_sent))
}

fn record_file(migration: &NewMigration, rehearsal: &Rehearsal, observed: &mut Observed) {
    let source = &migration.up.source;
    observed.record_sending(source, rehearsal.card());
    if let Some(misplacement) = &migration.misplacement {
        observed.file(source).events.push(misplacement.clone());
    }
    if migration.up.script.transactions.is_empty() {
        observed.remarks.pass(&source.path);
    }
}

fn check_down(
    migration: &NewMigration,
    before_up: &Card,
    rehearsal: &mut Rehearsal,
    observed: &mut Observed,
) -> Result<()> {
    if let Some(down) = &migration.down
        && let Ok(sandbox) = &mut rehearsal.sandbox
        && observed.schema.open_gaps.is_empty()
        && let Some(fault) = sandbox.check_down(&down.script, before_up)?
    {
        observed.file(&down.source).events.push(FileEvent::DownFault(fault));
    }
    Ok(())
}
