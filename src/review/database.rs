//! Reviews all that a change does to one database: its migrations, then its queries, then any other SQL.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::assess::{Assessor, Seen};
use super::baseline::Site;
use super::plan::Plan;
use super::queries::{self, QueryFile};
use super::stops::Stops;
use super::{Draft, Effect, Request, Route, Scope, dump, edits, fix};
use crate::card::Card;
use crate::change::{BrokenQuery, Noun, Observation, Outcome, Script, Stop, StopKind, Transition};
use crate::ledger::{code, code_list};
use crate::project::config::Config;
use crate::project::files::is_under;
use crate::project::history::Entry;
use crate::rehearsal::Stage;
use crate::rules::FileKind;
use crate::rules::repository::{FileFact, Replay};
use crate::sql::Statement;
use crate::sql::bind::bind;

struct Run<'a> {
    site: &'a Site<'a>,
    /// `None` when statements cannot be rehearsed, and `refusal` then says why.
    stage: Option<Stage>,
    refusal: Stop,
    card: Arc<Card>,
    stops: Stops,
    is_seeded: bool,
    seen: Vec<Seen>,
    file_facts: BTreeMap<String, Vec<FileFact>>,
}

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
    let (replay, absorbed) = match built.as_mut().filter(|_| !plan.edited.is_empty()) {
        Some(built) => edits::compare(&site, plan, built)?,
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
    let rebuilt = built.as_ref().map(|built| built.stage.base.clone());
    let card = if site.refusal().is_some() { site.card.clone().or(rebuilt) } else { rebuilt }
        .unwrap_or_else(|| Arc::new(Card::empty(site.pin.unwrap_or_default())));
    site.resolve_facts(&card)?.into_iter().for_each(|note| draft.note(note));
    let (stage, gaps) = built.map_or((None, Vec::new()), |built| (Some(built.stage), built.gaps));
    let stops = Stops::find(&site, &card, gaps)?;
    let refusal = site.refusal().or(stops.of_everything.clone());
    let mut stage = stage.filter(|_| refusal.is_none());
    if let Some(stage) = &mut stage {
        stage.base_hash = stops.hash.clone();
        note_stage(&site, stage, draft);
    }
    let refusal = refusal.unwrap_or_else(|| Stop::new(StopKind::Refused, ""));
    let mut run = Run { site: &site, stage, refusal, card, stops, is_seeded: false, seen: Vec::new(), file_facts };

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
    let broken = run.stage.as_mut().map_or(Vec::new(), |stage| queries::broken(stage, &query_files, &worked));
    run.blame(plan, broken);
    run.queries(&query_files, draft)?;
    run.scripts(plan, draft)?;

    let drops_index = run
        .seen
        .iter()
        .flat_map(|seen| &seen.observation.changes)
        .any(|change| change.is(Noun::Index, &Transition::Dropped));
    let needed_indexes = if drops_index {
        queries::needed_indexes(&query_files, [&base, &end], &site.settings)
    } else {
        BTreeMap::new()
    };
    let Run { stops, seen, file_facts, .. } = run;
    let assessor = Assessor {
        site: &site,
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
    draft.assess_files(&site, file_facts);
    if request.scope != Scope::Backtest {
        fix::offer(&assessor, plan, &seen, &mut draft.review.statements[first..])?;
    }
    Ok(())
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

impl Run<'_> {
    fn seeded_stage(&mut self) -> Result<Option<&mut Stage>> {
        if let Some(stage) = self.stage.as_mut().filter(|_| !self.is_seeded) {
            (self.site.request.progress)("Inventing rows");
            stage.seed(&self.site.settings)?;
            self.is_seeded = true;
        }
        Ok(self.stage.as_mut())
    }

    fn refused(&self, statement: &Statement, file: FileKind) -> Seen {
        let route = if self.site.refusal().is_some() { Route::Refused } else { Route::Rehearsal };
        Seen::new(statement, file, route, Observation::of(Outcome::Stopped(self.refusal.clone()), &self.card))
    }

    fn rehearse(&mut self, script: &Script, file: FileKind) -> Result<Vec<Seen>> {
        let Some(first) = script.statements().next() else { return Ok(Vec::new()) };
        let progress = self.site.request.progress;
        let Some(stage) = self.seeded_stage()? else {
            return Ok(script.statements().map(|statement| self.refused(statement, file)).collect());
        };
        progress(&format!("Rehearsing {}", first.path));
        let observations = stage.rehearse(script);
        self.card = stage.card();
        Ok(script
            .statements()
            .zip(observations)
            .map(|(statement, observation)| Seen::new(statement, file, Route::Rehearsal, observation))
            .collect())
    }

    fn migrations(&mut self, plan: &Plan, steps: &[&(Entry, bool)], draft: &mut Draft) -> Result<()> {
        let (site, head) = (self.site, self.site.request.head);
        let mut joined = Script::default();
        for (position, (entry, is_reviewed)) in steps.iter().enumerate() {
            if !is_reviewed {
                self.pass_through(entry)?;
                continue;
            }
            self.file_facts.entry(entry.path.clone()).or_default().extend(plan.order_fault(entry));
            self.stops.check_hash(site, &entry.path, &self.card);
            let migration = match site.database.load(head, entry) {
                Ok(migration) => migration,
                Err(error) => {
                    draft.cannot_read(&entry.path, Effect::Holds, &error);
                    self.stage.iter_mut().for_each(|stage| stage.mark_skipped(&entry.path));
                    Default::default()
                }
            };
            if migration.up.transactions.is_empty()
                && draft.review.not_reviewed.iter().all(|file| file.path != entry.path)
            {
                draft.pass_file(&entry.path);
            }
            joined.certainty = migration.up.certainty;
            joined.join(migration.up);
            if site.database.tool.joins_files && steps.get(position + 1).is_some_and(|(_, is_reviewed)| *is_reviewed) {
                continue;
            }
            let before = self.card.clone();
            let seen = self.rehearse(&std::mem::take(&mut joined), FileKind::Migration)?;
            self.seen.extend(seen);
            if let (Some(stage), Some(down), false) = (&mut self.stage, &migration.down, self.stops.has_open_gap()) {
                let path = entry.down.as_ref().unwrap_or(&entry.path);
                self.file_facts
                    .entry(path.clone())
                    .or_default()
                    .extend(stage.check_down(down, &before).map(FileFact::DownFault));
            }
        }
        Ok(())
    }

    /// A migration between two that are under review has been deployed, and its tables with it.
    fn pass_through(&mut self, entry: &Entry) -> Result<()> {
        let Some(stage) = &mut self.stage else { return Ok(()) };
        match self.site.database.load_up(self.site.request.head, entry) {
            Ok(script) => stage.adopt(&entry.path, &script)?,
            Err(_) => stage.mark_skipped(&entry.path),
        }
        (self.card, self.is_seeded) = (stage.card(), false);
        Ok(())
    }

    /// Gives each broken query to the statement that changed what its error names.
    fn blame(&mut self, plan: &Plan, broken: Vec<BrokenQuery>) {
        let mut unexplained = Vec::new();
        for query in broken {
            let names_it = |seen: &Seen| {
                let mut names = seen.observation.changes.iter().map(|change| {
                    change.member.clone().unwrap_or_else(|| {
                        crate::card::name::last_part(change.owner.split('(').next().unwrap_or_default())
                    })
                });
                names.any(|name| {
                    query.error.message.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
                })
            };
            let culprit = self
                .seen
                .iter()
                .position(names_it)
                .or_else(|| self.seen.iter().rposition(|seen| !seen.observation.changes.is_empty()));
            match culprit.or(self.seen.len().checked_sub(1)) {
                Some(culprit) => self.seen[culprit].broken_queries.push(query),
                None => unexplained.push(query),
            }
        }
        if let Some(dump) = plan.dumps.first().filter(|_| !unexplained.is_empty()) {
            self.file_facts.entry(dump.clone()).or_default().push(FileFact::Breaks(unexplained));
        }
    }

    fn queries(&mut self, files: &[QueryFile], draft: &mut Draft) -> Result<()> {
        let stable_functions = self.stage.as_mut().map(Stage::stable_functions).unwrap_or_default();
        let (site, card) = (self.site, self.card.clone());
        let has_other_schema = self.stage.is_none() && !self.seen.is_empty();
        for file in files {
            let Some(first) = file.those(true).next() else { continue };
            (site.request.progress)(&format!("Reviewing {}", first.path));
            self.stops.check_hash(site, &first.path, &card);
            let on_card = |statement: &Statement| {
                let bound = bind(&statement.numbered().sql, &card, &site.settings.search_path);
                !has_other_schema
                    && bound.is_ok_and(|bound| queries::takes_card_route(&bound, &site.settings, &stable_functions))
            };
            let routed: Vec<(&Statement, bool)> =
                file.those(true).map(|statement| (statement, on_card(statement))).collect();
            if routed.iter().any(|(_, on_card)| !on_card) {
                self.seeded_stage()?;
            }
            self.stage.iter_mut().for_each(|stage| stage.begin_query_file(file.statements.iter()));
            for (statement, on_card) in routed {
                let seen = match (&mut self.stage, on_card) {
                    (Some(stage), true) => {
                        Seen::new(statement, FileKind::Queries, Route::Card, stage.prepare(statement))
                    }
                    (Some(stage), false) => {
                        Seen::new(statement, FileKind::Queries, Route::Rehearsal, stage.rehearse_query(statement))
                    }
                    (None, true) => {
                        draft.note("Read-only queries were judged from the card alone. No engine could prepare them, so a type error would not be found.".into());
                        Seen::new(statement, FileKind::Queries, Route::Card, Observation::of(Outcome::Ran, &card))
                    }
                    (None, false) => self.refused(statement, FileKind::Queries),
                };
                self.seen.push(seen);
            }
        }
        Ok(())
    }

    /// A seed or a script may be meant for another database, so its failure is not a finding.
    fn scripts(&mut self, plan: &Plan, draft: &mut Draft) -> Result<()> {
        for path in &plan.scripts {
            let statements = match self.site.database.statements(self.site.request.head, path) {
                Ok(statements) => statements,
                Err(error) => {
                    draft.cannot_read(path, Effect::Neutral, &error);
                    continue;
                }
            };
            if plan
                .database
                .config
                .migrations
                .as_ref()
                .is_some_and(|directory| !directory.is_empty() && is_under(path, directory))
            {
                draft.note(format!(
                    "{} is among the migrations, but {} will not run it.",
                    code(path),
                    plan.database.tool.name
                ));
            }
            self.stops.check_hash(self.site, path, &self.card);
            let mut seen = self.rehearse(&Script::unwrapped(statements), FileKind::Script)?;
            let obstacle = seen.iter().find_map(|seen| match &seen.observation.outcome {
                Outcome::Failed(error) => {
                    Some(format!("line {} gives {} ({})", seen.statement.line, code(&error.message), error.sqlstate))
                }
                Outcome::Stopped(stop) => {
                    Some(format!("line {} is held: {}", seen.statement.line, stop.text.trim_end_matches('.')))
                }
                Outcome::Ran | Outcome::Withheld => self.stops.has_open_gap().then(|| "the history has a gap".into()),
            });
            if let Some(obstacle) = obstacle {
                draft.skip(
                    path,
                    Effect::Neutral,
                    format!("it is no migration or query file, and it cannot run on the rebuilt schema: {obstacle}"),
                );
                seen.retain(|seen| seen.statement.server_access().is_some());
            } else if seen.is_empty() {
                draft.pass_file(path);
            }
            self.seen.extend(seen);
        }
        Ok(())
    }
}
