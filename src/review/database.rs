//! Reviews all that a change does to one database: its migrations, then its queries, then any other SQL.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::assess::Assessor;
use super::baseline::{Built, Site};
use super::plan::Plan;
use super::run::Run;
use super::stops::Stops;
use super::{Draft, Effect, Request, Scope, dump, edits, fix, queries};
use crate::card::Card;
use crate::change::{Stop, StopKind};
use crate::ledger::code_list;
use crate::project::config::Config;
use crate::rehearsal::Stage;
use crate::rules::repository::{FileFact, Replay};

pub fn review(request: &Request, config: &Config, plan: &Plan, draft: &mut Draft) -> Result<()> {
    if plan.is_empty() {
        return Ok(());
    }
    let mut site = Site::new(request, config, plan.database)?;
    let mut file_facts = BTreeMap::new();
    let mut dump = dump::load_changed(&site, plan, &mut file_facts, draft)?;
    let changes_schema = !plan.steps.is_empty() || dump.is_some() && request.scope == Scope::Branch;
    let query_files = queries::read(&site, plan, changes_schema && request.scope != Scope::Backtest, draft);
    for (entry, _) in plan.steps.iter().filter(|(entry, is_reviewed)| *is_reviewed && entry.is_code) {
        draft.skip(&entry.path, Effect::Holds, "it is a migration that is not written in SQL");
    }
    let has_new_queries = query_files.iter().any(|file| file.is_new.contains(&true));
    let has_sql_steps = plan.steps.iter().any(|(entry, _)| !entry.is_code);
    if !(has_sql_steps || has_new_queries || dump.is_some() && !query_files.is_empty())
        && plan.edited.is_empty()
        && plan.scripts.is_empty()
    {
        draft.assess_files(&site, file_facts);
        return Ok(());
    }

    let mut built = site.engine().map(|_| site.build(request.base, &plan.history)).transpose()?;
    let absorbed = judge_edits(&site, plan, built.as_mut(), &mut file_facts)?;
    let mut run = begin(&mut site, built, file_facts, draft)?;
    let site = run.site;
    let worked = run
        .stage
        .as_mut()
        .filter(|_| changes_schema)
        .map_or(HashSet::new(), |stage| queries::working(stage, &query_files));
    let (absorbed, steps): (Vec<_>, Vec<_>) =
        plan.steps.iter().filter(|(entry, _)| !entry.is_code).partition(|(entry, _)| absorbed.contains(&entry.key));
    absorbed.iter().for_each(|(entry, _)| draft.pass_file(&entry.path));
    run.migrations(plan, &steps, draft)?;
    let base = run.stage.as_ref().map_or(run.card.clone(), |stage| stage.base.clone());
    // Where a dump is all there is, the changed one is the schema that queries meet.
    if let Some(dump) =
        dump.take().filter(|_| steps.is_empty() && run.stage.is_some() && !plan.database.config.schema.is_empty())
    {
        (run.card, run.stage) = (dump.stage.card(), Some(dump.stage));
    }
    let end = run.card.clone();
    site.outdated_card(&base, &end).into_iter().for_each(|note| draft.note(note));
    let broken = run.stage.as_mut().map_or(Vec::new(), |stage| queries::broken(stage, &query_files, &worked));
    run.blame(plan, broken);
    run.queries(&query_files, draft)?;
    run.scripts(plan, draft)?;

    let needed_indexes = queries::needed_indexes(&query_files, &run.seen, [&base, &end], &site.settings);
    let Run { stops, seen, file_facts, .. } = run;
    let assessor = Assessor {
        site,
        stops: &stops,
        base: if steps.is_empty() { &end } else { &base },
        end: &end,
        needed_indexes: &needed_indexes,
    };
    let first = draft.review.statements.len();
    for one in &seen {
        let reviewed = assessor.assess(one, draft);
        draft.review.statements.push(reviewed);
    }
    draft.assess_files(site, file_facts);
    if request.scope != Scope::Backtest {
        fix::offer(&assessor, plan, &seen, &mut draft.review.statements[first..])?;
    }
    Ok(())
}

/// Returns the keys of the new migrations that only stand for old ones.
fn judge_edits(
    site: &Site,
    plan: &Plan,
    built: Option<&mut Built>,
    file_facts: &mut BTreeMap<String, Vec<FileFact>>,
) -> Result<BTreeSet<String>> {
    let (replay, absorbed) = match built.filter(|_| !plan.edited.is_empty()) {
        Some(built) => edits::compare(site, plan, built)?,
        None => (Replay::NotTried, BTreeSet::new()),
    };
    for (path, removed) in &plan.edited {
        let checksummed_by = plan.database.tool.has_checksums.then_some(plan.database.tool.name);
        file_facts.entry(path.clone()).or_default().push(FileFact::Edited {
            removed: *removed,
            replay: replay.clone(),
            checksummed_by,
        });
    }
    Ok(absorbed)
}

/// Settles which card holds, and whether anything can be rehearsed on it.
fn begin<'a>(
    site: &'a mut Site,
    built: Option<Built>,
    file_facts: BTreeMap<String, Vec<FileFact>>,
    draft: &mut Draft,
) -> Result<Run<'a>> {
    let rebuilt = built.as_ref().map(|built| built.stage.base.clone());
    let card = if site.refusal().is_some() { site.card.clone().or(rebuilt) } else { rebuilt }
        .unwrap_or_else(|| Arc::new(Card::empty(site.pin.unwrap_or_default())));
    site.resolve_facts(&card)?.into_iter().for_each(|note| draft.note(note));
    let (stage, gaps) = built.map_or((None, Vec::new()), |built| (Some(built.stage), built.gaps));
    let stops = Stops::find(site, &card, gaps)?;
    let refusal = site.refusal().or(stops.of_everything.clone());
    let mut stage = stage.filter(|_| refusal.is_none());
    if let Some(stage) = &mut stage {
        stage.base_hash = stops.hash.clone();
        note_stage(site, stage, draft);
    }
    let refusal = refusal.unwrap_or_else(|| Stop::new(StopKind::Refused, ""));
    Ok(Run { site, stage, refusal, card, stops, is_seeded: false, seen: Vec::new(), file_facts })
}

fn note_stage(site: &Site, stage: &Stage, draft: &mut Draft) {
    if site.pin.is_none() {
        draft.note(format!(
            "Rehearsed on PostgreSQL {}. Pin the version that production runs with `postgres` in `sqlvouch.toml`.",
            stage.server_version
        ));
    }
    if !stage.stubbed_roles.is_empty() {
        draft.note(format!(
            "The history uses roles that it does not create, so they were stubbed: {}.",
            code_list(&stage.stubbed_roles)
        ));
    }
    if site.uses_judge && site.request.model.is_none() {
        draft.note("The judge is on, but no model endpoint is set, so it did not run.".into());
    }
}
