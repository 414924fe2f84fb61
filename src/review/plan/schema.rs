//! Where a database's schema comes from, with all that is needed to build it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::card::Card;
use crate::card::name::schemas_of_search_path;
use crate::engine::{EngineKind, Extensions, Needs, OLDEST_MAJOR};
use crate::error::{Result, ResultExt};
use crate::ledger::facts::{self, Fact};
use crate::observation::Gap;
use crate::project::config::List;
use crate::project::files::Files;
use crate::project::migration::{MigrationFile, from_last_snapshot};
use crate::project::path::is_sql;
use crate::project::version::{self, Shown};
use crate::project::{Database, Project, read_card};
use crate::review::{Request, Scope};
use crate::settings::Settings;
use crate::sql::script::Script;
use crate::sql::shape::Setting;

#[derive(Clone)]
pub enum SchemaSource {
    History(Vec<MigrationFile>),
    /// The history of a repository that builds from a dump, for a migration that is older than that dump.
    PartialHistory(Vec<MigrationFile>),
    Dump(Vec<MigrationFile>),
    Card(Arc<Card>),
    /// A card that was written by hand. What it leaves out is unknown, not absent.
    Excerpt(Arc<Card>),
}

#[derive(Clone)]
pub struct Schema<'a> {
    pub source: SchemaSource,
    /// Those that `source` names.
    pub files: &'a dyn Files,
    pub database: Database,
    /// What the tool, the platform and `setup` provide first, each with a name for messages.
    pub foundation: Vec<(String, Script)>,
    /// Why the list of migrations may be wrong.
    pub gap: Option<Gap>,
    /// The committed card, which the built database must agree with.
    pub card_file: Option<Arc<Card>>,
    /// Production's major version: the configuration's, else the card's or the dump's, else what the repository shows.
    pub pin: Option<u32>,
    /// Where it comes from, unless that is the configuration or the card.
    pub shown: Option<Shown>,
    pub needs_of_change: Needs,
    /// All of them, unless all that will be sent after the history is known and speaks of none.
    pub extensions_to_load: Extensions,
    /// The baseline chooses it.
    pub engine: Option<EngineKind>,
    /// With the facts' objects as they were written.
    pub settings: Settings,
    /// Row estimates that are too old to be used.
    pub stale_facts: Vec<Fact>,
    /// Whether every committed fact should be about this schema. That is not so in the past, or when databases share a file.
    pub owns_its_facts: bool,
    /// Whom to address when no engine fits.
    pub owner: Option<String>,
}

impl SchemaSource {
    /// The card, when it is all that there is.
    pub fn card(&self) -> Option<&Card> {
        match self {
            Self::Card(card) | Self::Excerpt(card) => Some(card),
            _ => None,
        }
    }
}

/// A file that the pull request adds applies after the merge, like any other change to the configuration.
fn is_added(request: &Request, path: &str) -> bool {
    request.changed.contains(path) && !request.base.has(path)
}

impl<'a> Schema<'a> {
    /// The schema of the base, to which these migrations have been applied.
    pub fn read(
        request: &Request<'a>,
        project: &Project,
        database: &Database,
        history: Vec<MigrationFile>,
        gap: Option<Gap>,
    ) -> Result<Self> {
        let (mut database, history) = (database.clone(), from_last_snapshot(history));
        let mut card_file = None;
        if let Some(path) = database
            .config
            .card
            .as_deref()
            .filter(|path| !is_added(request, path))
        {
            card_file = Some(Arc::new(read_card(request.base, path)?));
        }
        let stated = database
            .config
            .postgres
            .or(card_file.as_ref().map(|card| card.postgres));
        let mut shown = None;
        if stated.is_none() {
            shown = version::of_dump(request.base, &database)
                .or_else(|| version::lowest_shown(request.base, project, &database));
        }
        let pin = stated.or(shown.as_ref().map(|shown| shown.major.max(OLDEST_MAJOR)));

        let has_dump = !database.config.schema.is_empty();
        let source = if request.scope == Scope::Backtest && database.config.migrations.is_some() {
            card_file = None;
            database.config.schema = List::default();
            if has_dump {
                SchemaSource::PartialHistory(history)
            } else {
                SchemaSource::History(history)
            }
        } else if has_dump {
            let mut paths = database.schema_files(request.base);
            paths.retain(|path| !is_added(request, path));
            dump_source(&paths)
        } else {
            match &card_file {
                Some(card) if history.is_empty() && card.complete => {
                    SchemaSource::Card(card.clone())
                }
                Some(card) if history.is_empty() => SchemaSource::Excerpt(card.clone()),
                _ => SchemaSource::History(history),
            }
        };
        let is_dump = matches!(source, SchemaSource::Dump(_));

        let committed = read_facts(request, &database)?.into_iter();
        let (stale_facts, fresh): (Vec<Fact>, Vec<Fact>) =
            committed.partition(|fact| fact.is_stale(request.today));
        let mut settings = project.config.settings(&database.config, database.tool);
        settings.facts = [&fresh, request.assumed].concat();
        if !settings.is_search_path_configured {
            let first = database
                .own_schemas(request.base)
                .into_iter()
                .take(1)
                .filter(|schema| schema != "public");
            settings.search_path.splice(..0, first);
        }
        for (path, setting) in database.session_settings(request.head)? {
            take_on(&mut settings, &path, setting);
        }
        let sharing = project
            .databases
            .iter()
            .filter(|other| other.facts_file() == database.facts_file());
        Ok(Self {
            files: request.base,
            foundation: database.foundation(request.base, is_dump)?,
            gap: if is_dump { None } else { gap },
            owns_its_facts: sharing.count() == 1 && request.scope != Scope::Backtest,
            owner: project.config.owner.clone(),
            source,
            database,
            card_file,
            pin,
            shown,
            needs_of_change: needs_of_change(request),
            extensions_to_load: Extensions::All,
            engine: None,
            settings,
            stale_facts,
        })
    }

    /// The schema that these dumps give after the merge.
    pub(super) fn with_changed_dumps(
        &self,
        request: &Request<'a>,
        changed: &[String],
    ) -> Result<Self> {
        let mut paths = changed.to_vec();
        if changed
            .iter()
            .any(|path| self.database.is_schema_file(path))
        {
            paths = self.database.schema_files(request.head);
            paths.retain(|path| request.head.has(path) || !request.changed.contains(path));
        }
        Ok(Self {
            source: dump_source(&paths),
            files: request.head,
            foundation: self.database.foundation(request.base, true)?,
            gap: None,
            card_file: None,
            ..self.clone()
        })
    }

    /// What an engine must have to build the schema and run the change.
    pub fn needs(&self) -> Needs {
        let mut needs = Needs {
            major: self.pin,
            ..self.needs_of_change.clone()
        };
        for statement in self
            .foundation
            .iter()
            .flat_map(|(_, script)| script.statements())
        {
            needs.add_those_of(&statement.text);
        }
        if let Some(card) = &self.card_file {
            needs.extensions.extend(card.extensions.keys().cloned());
        }
        if let SchemaSource::History(files)
        | SchemaSource::PartialHistory(files)
        | SchemaSource::Dump(files) = &self.source
        {
            self.prefetch(files);
            for text in self.texts(files) {
                needs.add_those_of(&text);
            }
        }
        needs
    }

    /// Gets in one go what is sure to be read to run these files of `source`.
    pub fn prefetch(&self, files: &[MigrationFile]) {
        let in_sql = files.iter().filter(|file| !file.is_code);
        let paths = in_sql.flat_map(|file| std::iter::once(&file.path).chain(&file.sidecar));
        let distinct = BTreeSet::from_iter(paths.map(String::as_str));
        self.files.prefetch(&Vec::from_iter(distinct));
    }

    /// Those of these files of `source` and of what they include. One that cannot be read is reported when it is loaded.
    pub fn texts(&self, files: &[MigrationFile]) -> impl Iterator<Item = String> {
        // Several migrations can be sections of one file.
        let distinct = files
            .chunk_by(|one, next| one.path == next.path)
            .map(|same| &same[0]);
        let of_each = distinct.filter_map(|file| self.database.texts_behind(self.files, file).ok());
        of_each.flatten().flatten()
    }

    /// One of the files of `source`, as it is sent.
    pub fn load(&self, file: &MigrationFile) -> Result<Script> {
        match self.source {
            SchemaSource::Dump(_) => self.database.load_dump(self.files, &file.path),
            _ => self.database.load_applied(self.files, file),
        }
    }
}

/// Of a setting that the tool makes before each migration. The rest of them change nothing that rehearsal sees.
fn take_on(settings: &mut Settings, path: &str, setting: Setting) {
    let value = regex::regex!(r"(?i)^\S+?\s*(=|\sTO\s)\s*").replace(&setting.assignment, "");
    if setting.name == "search_path" && !settings.is_search_path_configured {
        settings.search_path = schemas_of_search_path(&value);
    } else if setting.name == "lock_timeout" && !settings.has_lock_timeout() {
        let fact = format!("lock_timeout database {}", value.replace(['\'', ' '], ""));
        settings
            .facts
            .extend(facts::parse_file(path, &fact).unwrap_or_default());
    } else if setting.name.contains('.') {
        settings.session.push(setting.assignment);
    }
}

fn needs_of_change(request: &Request) -> Needs {
    let changed = request.changed.iter().map(String::as_str);
    let paths = Vec::from_iter(changed.filter(|path| is_sql(path) && request.head.has(path)));
    request.head.prefetch(&paths);
    let mut needs = Needs::default();
    for text in paths.iter().filter_map(|path| request.head.text(path).ok()) {
        needs.add_those_of(&text);
    }
    let recorded = request
        .recording
        .iter()
        .flat_map(|recording| &recording.migrations)
        .flat_map(|migration| &migration.transactions);
    for sent in recorded.flat_map(|transaction| &transaction.statements) {
        needs.add_those_of(&sent.sql);
    }
    needs
}

fn dump_source(paths: &[String]) -> SchemaSource {
    // Whatever `schema` names is SQL, with any extension.
    let file = |path: &String| MigrationFile {
        is_code: false,
        ..MigrationFile::listed(path, path)
    };
    SchemaSource::Dump(paths.iter().map(file).collect())
}

fn read_facts(request: &Request, database: &Database) -> Result<Vec<Fact>> {
    let path = database.facts_file();
    let is_required = database.config.facts.is_some() && !is_added(request, path);
    if !is_required && !request.base.has(path) {
        return Ok(Vec::new());
    }
    facts::parse_file(
        path,
        &request
            .base
            .text(path)
            .during(format!("cannot read the facts file {path}"))?,
    )
}
