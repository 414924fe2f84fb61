//! Stage two: the database that production has, and how far it can be trusted. A baseline hands out as many sandboxes as
//! are asked for, so the review, each fix and any later trial all start from the same schema.

mod card_file;
mod edits;
mod facts;
mod patterns;
mod rebuild;
mod rebuilt;
mod recipe;
mod relay;
mod stops;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Machine;
use super::plan::{Edits, Schema, SchemaSource};
use crate::card::Card;
use crate::card::name::QualifiedName;
use crate::engine::{OLDEST_MAJOR, Shortfall};
use crate::error::Result;
use crate::ledger::{code, code_list};
use crate::observation::{Gap, Stop};
use crate::project::version::Shown;
use crate::rehearsal::Sandbox;
use crate::rules::{Completeness, EditOutcome};
use crate::settings::Settings;
use rebuild::rebuild;
use rebuilt::Rebuilt;
pub use recipe::{Recipe, Step};
pub use relay::Relay;
pub use stops::{WITHOUT_THE_DUMP, describe_gaps, gap_line};

pub struct Baseline<'a> {
    pub known: Arc<KnownSchema>,
    pub edit: EditReplay,
    /// What holds for all that is rehearsed on it.
    pub notes: Vec<String>,
    pub machine: Machine<'a>,
    pub shortfall: Option<Shortfall>,
    /// Set once a statement has met a table that seemed out of its reach.
    pub fills_every_table: bool,
    schema: Schema<'a>,
    /// The cache's key for its history.
    key: Option<String>,
    /// The next to be handed out, with what has been done to it. At first it is the one that `known` was read from.
    waiting: Option<(Sandbox, Recipe)>,
}

/// What is known of a baseline. It needs no server.
#[derive(Clone)]
pub struct KnownSchema {
    pub source: SchemaSource,
    pub card: Arc<Card>,
    /// The card file's, if there is one.
    pub hash: String,
    /// With the facts' objects in the card's spelling.
    pub settings: Settings,
    /// The objects of facts that the card lacks, each with the sentence that says so.
    pub unused_facts: BTreeMap<QualifiedName, String>,
    pub gaps: Vec<Gap>,
    /// What has its names here and not its behaviour, such as `extension pg_cron`.
    pub stand_ins: BTreeSet<String>,
    /// The gaps that the configuration has not accepted, and the stop that they make.
    pub open_gaps: Vec<Gap>,
    pub gap_stop: Option<Stop>,
    /// For a statement that creates an extension with which no server could be fetched.
    pub missing_extension: Option<Stop>,
    /// conda-forge builds pgvector for the newest PostgreSQL only, so an old server has less of it than production may.
    pub has_early_pgvector: bool,
    /// There is no engine of the pinned version.
    pub refusal: Option<Stop>,
    /// The card file or the pin discredits the whole schema.
    pub distrust: Option<Stop>,
}

/// What replaying an edited history showed.
pub struct EditReplay {
    pub outcome: EditOutcome,
    /// The keys of new migrations that only replace old ones, as in a squash.
    pub replacements: BTreeSet<String>,
}

/// If the edits repair a history that did not replay, the baseline is the repaired one.
pub fn build<'a>(
    schema: &Schema<'a>,
    edits: Option<&Edits<'a>>,
    machine: Machine<'a>,
) -> Result<Baseline<'a>> {
    let mut schema = schema.clone();
    let mut edit = EditReplay::without_replacements(EditOutcome::NotTried);
    let mut rebuilt = None;
    let needs = schema.needs();
    let provided = machine.engines.provide(&needs);
    let shortfall = provided.clone().err();
    // An engine of another version can still give the card for the statements that need no rehearsal.
    schema.engine = provided.map_or_else(
        |lack| {
            lack.nearest
                .or(machine.engines.at_hand().into_iter().next())
        },
        Some,
    );
    if schema.engine.is_some() {
        let original = rebuilt.insert(rebuild(&schema, machine)?);
        if let Some(edits) = edits {
            let comparison = edits::compare(&schema, original, edits, machine)?;
            edit = comparison.replay;
            if let Some(repair) = comparison.repair {
                schema = repair.schema;
                rebuilt = Some(repair.rebuilt);
            }
        }
    }

    let configured = schema.settings.clone();
    if let Some(rebuilt) = &rebuilt {
        schema.settings.search_path = rebuilt.sandbox.search_path.clone();
    }
    let refusal = shortfall
        .as_ref()
        .and_then(|shortfall| stops::refusal(&schema, shortfall));
    let card = match (&schema.card_file, &rebuilt) {
        (Some(card_file), _) if refusal.is_some() => card_file.clone(),
        (_, Some(rebuilt)) => rebuilt.sandbox.base.clone(),
        (_, None) => Arc::new(Card::empty(schema.pin.unwrap_or_default())),
    };
    let gaps = rebuilt
        .as_ref()
        .map(|rebuilt| rebuilt.gaps.clone())
        .unwrap_or_default();
    let accepted = &schema.database.config.accept_gaps;
    let open_gaps: Vec<Gap> = gaps
        .iter()
        .filter(|gap| !accepted.covers(gap))
        .cloned()
        .collect();
    let mut distrust = stops::of_version(&schema, &card);
    if distrust.is_none() && refusal.is_none() && open_gaps.is_empty() {
        distrust = card_file::compare(&schema, &card, &gaps, machine)?;
    }
    let is_whole = gaps.is_empty() && !matches!(schema.source, SchemaSource::Excerpt(_));
    let resolved = facts::resolve(&schema, &card, is_whole && rebuilt.is_some())?;
    let mut has_early_pgvector = false;
    if let Some(rebuilt) = rebuilt
        .as_mut()
        .filter(|_| needs.extensions.contains("vector"))
    {
        has_early_pgvector = rebuilt.sandbox.has_early_pgvector()?;
    }
    let hashed = schema.card_file.as_ref().unwrap_or(&card);
    let hash = match &rebuilt {
        Some(rebuilt) => rebuilt.sandbox.hash_of(hashed),
        None => hashed.hash(),
    };
    let known = KnownSchema {
        stand_ins: rebuilt
            .as_mut()
            .map_or(Ok(BTreeSet::new()), |rebuilt| rebuilt.sandbox.stand_ins())?,
        source: schema.source.clone(),
        hash,
        settings: Settings {
            facts: resolved.facts,
            ..schema.settings.clone()
        },
        gap_stop: stops::of_gaps(&schema, &open_gaps, shortfall.as_ref()),
        missing_extension: shortfall
            .as_ref()
            .map(|shortfall| stops::of_extension(&schema, shortfall)),
        has_early_pgvector,
        unused_facts: resolved.unused,
        card,
        gaps,
        open_gaps,
        refusal,
        distrust,
    };

    // Each later database replays the history from the search path that it began with.
    schema.settings = configured;
    let key = rebuilt.as_ref().and_then(|rebuilt| rebuilt.key.clone());
    let mut notes = resolved.notes;
    let mut unused = None;
    if let Some(Rebuilt { sandbox, .. }) = rebuilt
        && known.obstacle().is_none()
    {
        notes.extend(notes_on(&schema, &sandbox));
        if !known.stand_ins.is_empty() {
            notes.push(format!(
                "Rehearsal has only stand-ins, without behaviour, for: {}.",
                code_list(&known.stand_ins)
            ));
        }
        unused = Some((sandbox, Recipe::default()));
    }
    // A recording names rows of any table by their invented keys.
    let fills_every_table = schema.settings.in_code.is_some();
    Ok(Baseline {
        known: Arc::new(known),
        edit,
        notes,
        machine,
        shortfall,
        fills_every_table,
        schema,
        key,
        waiting: unused,
    })
}

fn notes_on(schema: &Schema, sandbox: &Sandbox) -> Vec<String> {
    let mut notes = Vec::new();
    if schema.pin.is_none() {
        notes.push(format!(
            "Rehearsed on PostgreSQL {}. Pin the version that production runs with `postgres` in `sqlvouch.toml`.",
            sandbox.server_version
        ));
    }
    if let Some(Shown { major, path }) = &schema.shown {
        let too_old = if *major < OLDEST_MAJOR {
            ", which is older than any that sqlvouch runs"
        } else {
            ""
        };
        notes.push(format!(
            "Rehearsed on PostgreSQL {}, since {} shows {major}{too_old}. If production runs another, pin it with `postgres` in `sqlvouch.toml`.",
            sandbox.server_version,
            code(path)
        ));
    }
    if !sandbox.stubbed_roles.is_empty() {
        let roles = code_list(&sandbox.stubbed_roles);
        notes.push(format!(
            "The history uses roles that it does not create, so they were stubbed: {roles}."
        ));
    }
    notes
}

impl Baseline<'_> {
    /// A database of its own on which these steps have been taken, or why nothing can be rehearsed.
    pub fn sandbox(&mut self, recipe: &Recipe) -> Result<Result<Sandbox, Stop>> {
        if let Some(stop) = self.known.obstacle() {
            return Ok(Err(stop.clone()));
        }
        let waiting = self
            .waiting
            .take()
            .filter(|(sandbox, _)| !sandbox.is_near_its_time_limit());
        let (mut sandbox, done) =
            match waiting.filter(|(_, done)| recipe.steps_after(done).is_some()) {
                Some(waiting) => waiting,
                None => (
                    rebuild(&self.schema, self.machine)?.sandbox,
                    Recipe::default(),
                ),
            };
        sandbox.base_hash = self.known.hash.clone();
        for step in recipe.steps_after(&done).unwrap_or_default() {
            step.take(&mut sandbox, &self.known.settings)?;
        }
        Ok(Ok(sandbox))
    }

    /// Whether some file of the history holds all these words, in any case of letters.
    pub fn history_has(&self, words: &[&str]) -> bool {
        let (SchemaSource::History(files) | SchemaSource::PartialHistory(files)) =
            &self.schema.source
        else {
            return false;
        };
        let mut texts = files
            .iter()
            .filter_map(|file| self.schema.files.text(&file.path).ok())
            .map(|text| text.to_lowercase());
        texts.any(|text| words.iter().all(|word| text.contains(&word.to_lowercase())))
    }

    /// Keeps a database for whoever next asks for this recipe, or for one that goes on from it.
    pub fn take_back(&mut self, sandbox: Sandbox, recipe: Recipe) {
        if sandbox.is_whole() && !sandbox.has_missed_rows {
            self.waiting = Some((sandbox, recipe));
        }
    }

    /// That of the database which waits. It costs nothing to start from there.
    pub fn recipe_at_hand(&self) -> Recipe {
        self.waiting
            .as_ref()
            .map(|(_, recipe)| recipe.clone())
            .unwrap_or_default()
    }

    /// Has a sandbox wait, so that the next rehearsal does not.
    pub fn warm_up(&mut self) -> Result<()> {
        let recipe = self.recipe_at_hand();
        self.waiting = self.sandbox(&recipe)?.ok().map(|sandbox| (sandbox, recipe));
        Ok(())
    }
}

impl KnownSchema {
    /// Why nothing can be rehearsed, if that is so.
    pub fn obstacle(&self) -> Option<&Stop> {
        self.refusal.as_ref().or(self.distrust.as_ref())
    }

    pub fn completeness(&self) -> Completeness {
        if matches!(self.source, SchemaSource::Excerpt(_)) {
            Completeness::Excerpt
        } else if self.gaps.is_empty() {
            Completeness::Complete
        } else {
            Completeness::HasGaps
        }
    }
}

impl EditReplay {
    fn without_replacements(outcome: EditOutcome) -> Self {
        Self {
            outcome,
            replacements: BTreeSet::new(),
        }
    }
}
