//! Runs the pending migrations as their tool would, and tries each one's way back.

use super::{Observed, Rehearsal, probes};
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

/// Returns whether any was sent.
pub fn rehearse(
    plan: &DatabasePlan,
    baseline: &mut Baseline,
    rehearsal: &mut Rehearsal,
    observed: &mut Observed,
) -> Result<bool> {
    let mut to_run = Vec::new();
    for pending in &plan.pending {
        match pending {
            // It is part of the baseline already.
            Pending::New(migration) if baseline.edit.stand_ins.contains(&migration.file.key) => {
                observed.remarks.pass(&migration.file.path)
            }
            other => to_run.push(other),
        }
    }
    let are_both_new = |one: &&Pending, next: &&Pending| matches!((one, next), (Pending::New(_), Pending::New(_)));
    for run in to_run.chunk_by(are_both_new) {
        match run[0] {
            Pending::Deployed { path, script } => rehearsal.adopt(path, script)?,
            Pending::Unread { path } => rehearsal.mark_skipped(path),
            Pending::New(_) => {
                let new =
                    run.iter().filter_map(|pending| if let Pending::New(new) = pending { Some(&**new) } else { None });
                rehearse_new(plan, &new.collect::<Vec<_>>(), baseline, rehearsal, observed)?;
            }
        }
    }
    Ok(to_run.into_iter().any(Pending::is_sent))
}

/// Migrations that follow each other are probed and tried on awkward rows as one change.
fn rehearse_new(
    plan: &DatabasePlan,
    migrations: &[&NewMigration],
    baseline: &mut Baseline,
    rehearsal: &mut Rehearsal,
    observed: &mut Observed,
) -> Result<()> {
    let scripts: Vec<&Script> = migrations.iter().map(|migration| &migration.up.script).collect();
    let first = observed.statements.len();
    rehearsal.invent_rows(scripts.iter().flat_map(|script| script.statements()))?;
    let probed = probes::before(&scripts, rehearsal, baseline)?;
    let trials = rehearsal.try_awkward_rows(&scripts, baseline)?;

    let mut joined = Script::default();
    for (number, migration) in (1..).zip(migrations) {
        record_file(migration, rehearsal, observed);
        joined.certainty = migration.up.script.certainty;
        joined.join(migration.up.script.clone());
        if plan.schema.database.tool.joins_files && number < migrations.len() {
            continue;
        }
        let before = rehearsal.card();
        observed.statements.extend(rehearsal.run(&std::mem::take(&mut joined), Purpose::Migration)?);
        check_down(migration, &before, rehearsal, observed)?;
    }

    for (one, trials) in observed.statements[first..].iter_mut().zip(trials) {
        one.observation.row_trials = trials;
    }
    probes::after(probed, rehearsal, baseline, observed)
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
