//! Takes each kind of changed file through one database, and keeps what was seen of each statement.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::assess::Seen;
use super::baseline::Site;
use super::plan::Plan;
use super::queries::{self, QueryFile};
use super::stops::Stops;
use super::{Draft, Effect, Route};
use crate::card::{Card, name};
use crate::change::{BrokenQuery, Observation, Outcome, Script, Stop};
use crate::ledger::code;
use crate::project::history::Entry;
use crate::project::path::is_under;
use crate::rehearsal::Stage;
use crate::rules::FileKind;
use crate::rules::repository::FileFact;
use crate::sql::Statement;
use crate::sql::bind::bind;

pub struct Run<'a> {
    pub site: &'a Site<'a>,
    /// `None` when statements cannot be rehearsed, and `refusal` then says why.
    pub stage: Option<Stage>,
    pub refusal: Stop,
    pub card: Arc<Card>,
    pub stops: Stops,
    pub is_seeded: bool,
    pub seen: Vec<Seen>,
    pub file_facts: BTreeMap<String, Vec<FileFact>>,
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

    pub fn migrations(&mut self, plan: &Plan, steps: &[&(Entry, bool)], draft: &mut Draft) -> Result<()> {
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
    pub fn blame(&mut self, plan: &Plan, broken: Vec<BrokenQuery>) {
        let mut unexplained = Vec::new();
        for query in broken {
            let names_it = |seen: &Seen| {
                let mut names = seen.observation.changes.iter().map(|change| {
                    change
                        .member
                        .clone()
                        .unwrap_or_else(|| name::last_part(change.owner.split('(').next().unwrap_or_default()))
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

    pub fn queries(&mut self, files: &[QueryFile], draft: &mut Draft) -> Result<()> {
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
    pub fn scripts(&mut self, plan: &Plan, draft: &mut Draft) -> Result<()> {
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
