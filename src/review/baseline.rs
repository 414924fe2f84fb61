//! Builds the schema that production has, from a history, a dump or a card.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Request;
use crate::card::Card;
use crate::change::{Gap, Script, Settings, Stop, StopKind};
use crate::ledger::{code, facts};
use crate::project::config::Config;
use crate::project::files::Files;
use crate::project::history::Entry;
use crate::project::{Database, read_card};
use crate::rehearsal::Stage;
use crate::rehearsal::engine::EngineKind;

/// One database, with all that is known before an engine starts.
#[derive(Clone)]
pub struct Site<'a> {
    pub request: &'a Request<'a>,
    pub database: &'a Database,
    pub settings: Settings,
    /// The committed card file.
    pub card: Option<Arc<Card>>,
    pub pin: Option<u32>,
    pub uses_model: bool,
    pub uses_judge: bool,
    pub owner: Option<String>,
    /// Whether the card file is all that the schema comes from.
    pub is_card_only: bool,
}

pub struct Built {
    pub stage: Stage,
    pub gaps: Vec<Gap>,
}

impl<'a> Site<'a> {
    pub fn new(request: &'a Request<'a>, config: &Config, database: &'a Database) -> Result<Self> {
        // A file that the pull request adds applies after the merge, like any other change to it.
        let is_there = |path: &&str| request.base.has(path) || !request.changed.contains(*path);
        let card = database
            .config
            .card
            .as_deref()
            .filter(is_there)
            .map(|path| read_card(request.base, path))
            .transpose()?
            .map(Arc::new);
        let mut settings = config.settings(&database.config, database.tool);
        let path = database.facts_file();
        if request.base.has(path) || database.config.facts.as_deref().filter(is_there).is_some() {
            settings.facts = facts::parse_file(
                path,
                &request.base.text(path).with_context(|| format!("cannot read the facts file {path}"))?,
            )?;
        }
        settings.facts.retain(|fact| !fact.is_stale(request.today));
        settings.facts.extend(request.assumed.iter().cloned());
        let uses_model = database.config.model.or(config.model).unwrap_or(true);
        let history = database.history(request.base).unwrap_or_default();
        let has_history = history
            .first()
            .is_some_and(|first| request.scope == super::Scope::Branch || !request.changed.contains(&first.path));
        Ok(Self {
            is_card_only: card.is_some() && database.config.schema.is_empty() && !has_history,
            request,
            database,
            settings,
            pin: database.config.postgres.or(card.as_ref().map(|card| card.postgres)),
            card,
            uses_model,
            uses_judge: uses_model && database.config.judge.or(config.judge).unwrap_or(false),
            owner: config.owner.clone(),
        })
    }

    /// An engine of another version can still give the card for the statements that need no rehearsal.
    pub fn engine(&self) -> Option<&EngineKind> {
        self.request.engines.choose(self.pin).or(self.request.engines.choose(None))
    }

    /// Why nothing can be rehearsed, if that is so.
    pub fn refusal(&self) -> Option<Stop> {
        if self.request.engines.choose(self.pin).is_some() {
            return None;
        }
        let owner = self.owner.as_ref().map_or("Whoever runs sqlvouch".into(), code);
        let Some((pin, engine)) = self.pin.zip(self.engine()) else {
            return Some(Stop::new(
                StopKind::Refused,
                format!(
                    "No PostgreSQL engine is available. {owner} can install one and name it in `SQLVOUCH_POSTGRES_BIN`."
                ),
            ));
        };
        let majors: Vec<String> = self.request.engines.majors().iter().map(u32::to_string).collect();
        let text = format!(
            "Rehearsal is refused: the pinned version is PostgreSQL {pin}, and the engines here are {}. \
             {owner} can install {pin} and name it in `SQLVOUCH_POSTGRES_BIN`, or change the pin.",
            majors.join(", ")
        );
        Some(Stop::new(StopKind::VersionDiffers, text).with_line(format!("postgres = {}", engine.major())))
    }

    /// The same site with these dumps as all of its schema.
    pub fn with_schema(&self, database: &'a Database) -> Self {
        Self { database, card: None, is_card_only: false, ..self.clone() }
    }

    /// An empty database with what the tool and `setup` provide.
    pub fn start(&self) -> Result<Built> {
        (self.request.progress)("Starting PostgreSQL");
        let mut built = Built {
            stage: Stage::start(
                self.engine().context("no PostgreSQL engine is available")?,
                &self.settings,
                self.pin,
                self.request.cache,
            )?,
            gaps: Vec::new(),
        };
        for (name, script) in self.database.foundation(self.request.base)? {
            built.gaps.extend(built.stage.replay(&name, &script));
        }
        Ok(built)
    }

    pub fn build(&self, files: &dyn Files, history: &[Entry]) -> Result<Built> {
        let mut built = if let Some(card) = self.card.as_ref().filter(|_| self.is_card_only) {
            let mut built = self.start()?;
            built.stage.build(card)?;
            built
        } else if self.database.config.schema.is_empty() {
            self.through_cache(files, history, |built, rest| self.replay(built, files, rest))?
        } else {
            let is_there = |path: &&String| files.has(path) || !self.request.changed.contains(*path);
            let dumps: Vec<Entry> =
                self.database.schema_files(files).iter().filter(is_there).map(|path| Entry::new(path, path)).collect();
            self.through_cache(files, &dumps, |built, rest| self.load_dumps(built, files, rest))?
        };
        built.stage.settle()?;
        Ok(built)
    }

    fn load_dumps(&self, built: &mut Built, files: &dyn Files, dumps: &[Entry]) {
        for Entry { path, .. } in dumps {
            (self.request.progress)(&format!("Loading {path}"));
            match self.database.statements(files, path) {
                Ok(statements) => built.gaps.extend(built.stage.replay(path, &Script::unwrapped(statements))),
                Err(error) => built.gaps.push(Gap::new(path, format!("{error:#}"))),
            }
        }
    }

    pub fn replay(&self, built: &mut Built, files: &dyn Files, entries: &[Entry]) {
        for (number, entry) in (1..).zip(entries) {
            (self.request.progress)(&format!("Replaying {number} of {}: {}", entries.len(), entry.path));
            if entry.is_code {
                built.gaps.push(Gap::new(&entry.path, "it is not written in SQL"));
                continue;
            }
            match self.database.load_up(files, entry) {
                Ok(script) => built.gaps.extend(built.stage.replay(&entry.path, &script)),
                Err(error) => built.gaps.push(Gap::new(&entry.path, format!("{error:#}"))),
            }
        }
    }
}
