//! Builds the schema that production has, from a history, a dump or a card, with the facts that go with it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::Request;
use crate::card::diff::{self, Difference};
use crate::card::{Card, name};
use crate::change::{Gap, Script, Settings, Stop, StopKind};
use crate::ledger::facts::{self, DATABASE, Fact};
use crate::ledger::{Kind, code};
use crate::project::Database;
use crate::project::config::Config;
use crate::project::files::Files;
use crate::project::history::Entry;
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
    is_card_only: bool,
}

pub struct Built {
    pub stage: Stage,
    pub gaps: Vec<Gap>,
}

impl<'a> Site<'a> {
    pub fn new(request: &'a Request<'a>, config: &Config, database: &'a Database) -> Result<Self> {
        // A file that the pull request adds applies after the merge, like any other change to it.
        let is_there = |path: &&str| request.base.has(path) || !request.changed.contains(*path);
        let read_card = |path: &str| {
            request
                .base
                .text(path)
                .and_then(|text| Card::parse(&text))
                .with_context(|| format!("cannot read the card {path}"))
        };
        let card = database.config.card.as_deref().filter(is_there).map(read_card).transpose()?.map(Arc::new);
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

    pub fn is_card_only(&self) -> bool {
        self.is_card_only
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
        let mut built = if let Some(card) = self.card.as_ref().filter(|_| self.is_card_only()) {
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

    /// Where the card file says something else than the rebuilt database.
    pub fn card_differences(&self, rebuilt: &Card) -> Result<Vec<Difference>> {
        let Some(card) = &self.card else { return Ok(Vec::new()) };
        let (written, actual) = (diff::properties(card), diff::properties(rebuilt));
        let compare = |respelled: &diff::Properties| {
            let mut stated = if card.complete { respelled.clone() } else { diff::Properties::new() };
            stated.extend(written.iter().map(|(key, value)| {
                (key.clone(), respelled.get(key).filter(|_| !value.is_boolean()).unwrap_or(value).clone())
            }));
            let mut differences = diff::between(&stated, &actual);
            let may_be_left_out = |property: &str| {
                !card.complete || ["not_null", "generated", "identity", "generation"].contains(&property)
            };
            differences.retain(|it| {
                written.contains_key(&(it.object.clone(), it.property.clone())) || !may_be_left_out(&it.property)
            });
            // An excerpt may list some columns only, and refer to objects that it leaves out.
            let is_core = |it: &Difference| it.object.starts_with("table ") || it.object.starts_with("column ");
            differences.retain(|it| {
                card.complete || it.property != diff::COLUMN_ORDER && (is_core(it) || !self.is_card_only())
            });
            differences
        };
        let differences = compare(&written);
        if differences.is_empty() || self.is_card_only() {
            return Ok(if differences.is_empty() { differences } else { compare(&actual) });
        }
        // People write `int` where the server says `integer`, so the server must spell the card too.
        let (respelled, _) = self.start()?.stage.rebuild(card)?;
        Ok(compare(&diff::properties(&respelled)))
    }

    /// A built database has flags where the card file has none, and the rules must not take them for facts.
    pub fn as_known(&self, card: &Arc<Card>) -> Arc<Card> {
        let Some(written) = self.card.as_ref().filter(|_| self.is_card_only()) else { return card.clone() };
        let mut known = Card::clone(card);
        for (name, table) in &written.tables {
            for column in table.columns.iter().filter(|column| column.not_null.is_none()) {
                let built = known
                    .tables
                    .get_mut(name)
                    .map(Arc::make_mut)
                    .and_then(|table| table.columns.iter_mut().find(|built| built.name == column.name));
                if let Some(built) = built.filter(|built| built.not_null == Some(false)) {
                    built.not_null = None;
                }
            }
        }
        Arc::new(known)
    }

    /// Puts the facts' objects in the card's spelling. Returns a note for each assumed one that has no effect.
    pub fn resolve_facts(&mut self, card: &Card) -> Result<Vec<String>> {
        let mut resolved: Vec<Fact> = Vec::new();
        let mut set_aside = Vec::new();
        for mut fact in std::mem::take(&mut self.settings.facts) {
            if !resolve(&mut fact, card, &self.settings.search_path) && fact.assumed {
                set_aside.push(format!(
                    "The assumed {} names no table that {} has before this change.",
                    code(&fact),
                    code(self.database.name())
                ));
            }
            match resolved.iter().position(|known| known.contradicts(&fact)) {
                Some(at) if resolved[at].assumed => resolved[at] = fact,
                Some(at) if fact.assumed => set_aside.push(format!(
                    "The assumed {} is ignored: it contradicts {} at {}.",
                    code(&fact),
                    code(&resolved[at]),
                    code(&resolved[at].origin)
                )),
                Some(at) => {
                    bail!("{}: `{fact}` contradicts `{}` at {}", fact.origin, resolved[at], resolved[at].origin)
                }
                None => resolved.push(fact),
            }
        }
        self.settings.facts = resolved;
        Ok(set_aside)
    }
}

/// Returns whether the card has its object.
fn resolve(fact: &mut Fact, card: &Card, search_path: &[String]) -> bool {
    if fact.object == DATABASE {
        return true;
    }
    let written = name::canonical(&fact.object, 1);
    let mut candidates = vec![written.clone()];
    candidates.extend(search_path.iter().map(|schema| format!("{}.{written}", name::spell(schema))));
    let table_of =
        |object: &str| name::split_outside(object, '.').iter().take(2).copied().collect::<Vec<_>>().join(".");
    fact.object = candidates
        .iter()
        .find(|object| card.relation(&table_of(object)).is_some())
        .cloned()
        .unwrap_or_else(|| name::canonical(&written, 2));
    // `required_filter orders.tenant_id true` is `required_filter orders tenant_id`.
    if let (Kind::RequiredFilter, [_, _, column]) = (fact.kind, &name::parts(&fact.object)[..]) {
        (fact.value, fact.object) = (name::spell(column), table_of(&fact.object));
    }
    card.relation(&table_of(&fact.object)).is_some()
}
