//! Stage one: what each changed file is, for which database, and how its tool would send it. No engine runs here.
//!
//! Each changed file starts out unclaimed. The configuration takes its own files, then each database takes its own. What
//! is left is a script, or is listed as not reviewed, or has nothing to do with a database.

mod application;
mod assumptions;
pub(super) mod draft;
mod edits;
mod leftover;
mod loosening;
mod migrations;
mod objections;
mod queries;
pub(super) mod recorded;
mod schema;
mod sources;
mod unused;

use std::collections::BTreeSet;

use super::remarks::Remarks;
use super::{Effect, Request, Scope};
use crate::engine::Extensions;
use crate::error::{Error, PAST_A_LIMIT, Result, ResultExt};
use crate::ledger::code;
use crate::project::code::may_be_migration;
use crate::project::config::{self, Config, Mode};
use crate::project::files::Files;
use crate::project::migration::MigrationFile;
use crate::project::path::{is_sql, is_under, parent};
use crate::project::{Database, Exemption, Project, is_dump, sql_files};
use crate::rules::FileEvent;
use crate::settings::Profile;
use crate::sql::script::{Purpose, Script, Source, Submission};
use crate::sql::{Statement, may_concern_an_extension};
pub use application::{Application, Standing, Written};
pub use assumptions::facts_assumed_in;
use migrations::Histories;
pub use migrations::{Edits, NewMigration, Novelty, Pending};
pub use queries::QueryFile;
pub use schema::{Schema, SchemaSource};

const MOST_FILES: usize = 5000;

#[derive(Default)]
pub struct Plan<'a> {
    pub mode: Mode,
    pub owner: Option<String>,
    /// Those on which something must be rehearsed.
    pub databases: Vec<DatabasePlan<'a>>,
    pub remarks: Remarks,
}

/// All that a change does to one database.
pub struct DatabasePlan<'a> {
    /// What production has.
    pub schema: Schema<'a>,
    pub edits: Option<Edits<'a>>,
    pub changed_dump: Option<ChangedDump<'a>>,
    /// What runs after the history, in its order.
    pub pending: Vec<Pending>,
    /// The changed query files. When the schema changes, the others are here too, since it may break them.
    pub queries: Vec<QueryFile>,
    pub changes_schema: bool,
    pub application: Option<Application<'a>>,
    /// The change has no SQL file for this database, and only adds statements to the application's source.
    pub is_only_for_code: bool,
    /// Seeds, scripts and templates.
    pub scripts: Vec<Submission>,
    /// Those of them that were meant for migrations.
    pub strays: Vec<(Source, FileEvent)>,
    /// What only the query files need, each with its path.
    pub query_schema: Vec<(String, Script)>,
    /// A card file that must follow the history, and that this change leaves as it is.
    pub untouched_card: Option<String>,
    pub model_use: ModelUse,
    /// The files and all the migrations after the merge, among which a fix must fit.
    pub head: &'a dyn Files,
    pub merged: Vec<MigrationFile>,
}

impl DatabasePlan<'_> {
    /// All of the repository's that may run after the history.
    fn statements(&self) -> impl Iterator<Item = &Statement> {
        let migrations = self.pending.iter().flat_map(Pending::scripts);
        let scripts = migrations
            .chain(self.scripts.iter().map(|submission| &submission.script))
            .chain(self.query_schema.iter().map(|(_, script)| script));
        let queries = self.queries.iter().flat_map(QueryFile::all_in_order);
        scripts.flat_map(Script::statements).chain(queries)
    }
}

/// It is loaded to see that it loads, and is not linted.
pub struct ChangedDump<'a> {
    pub schema: Schema<'a>,
    pub sources: Vec<Source>,
}

/// What the repository lets a model do.
#[derive(Clone, Copy, PartialEq)]
pub enum ModelUse {
    Never,
    Proposes,
    ProposesAndJudges,
}

/// The changed files that are one database's, before they are read.
struct DatabaseFiles<'a> {
    database: &'a Database,
    histories: Histories,
    dumps: Vec<String>,
    queries: Vec<String>,
    scripts: Vec<String>,
}

pub fn make<'a>(request: &Request<'a>) -> Result<Plan<'a>> {
    let mut remarks = Remarks::default();
    let project = match Project::read(request.base, request.head) {
        // A broken configuration must not block its own repair.
        Err(Error::Input(_))
            if request.scope == Scope::Branch && request.changed.iter().eq([config::FILE]) =>
        {
            loosening::check_configuration(request, &mut remarks)?;
            return Ok(Plan {
                remarks,
                ..Plan::default()
            });
        }
        project => project?,
    };

    let mut considered = without_exempt_files(request, &project, &mut remarks)?;
    let reviewed = considered.clone();
    let mut recorded = None;
    if let Some(recording) = request.recording {
        recorded = recorded::plan(request, &project, recording, &mut considered, &mut remarks)?;
    }
    let count = considered.iter().filter(|path| is_sql(path)).count();
    let mut databases = Vec::new();
    if count > MOST_FILES {
        let reason = format!("one review takes at most {MOST_FILES}");
        remarks.not_reviewed(&format!("{count} SQL files"), Effect::Holds, reason);
    } else {
        for claim in claim_files(request, &project, &considered, &mut remarks)? {
            databases.extend(read_claim(request, &project, claim, &mut remarks)?);
        }
    }
    databases.extend(recorded);
    if !databases.is_empty() {
        let in_files =
            assumptions::of_change(request, &project.config, reviewed.iter(), &mut remarks);
        for facts in databases
            .iter_mut()
            .map(|database| &mut database.schema.settings.facts)
        {
            // What is said later, in a command, goes before them.
            let first_assumed = facts
                .iter()
                .position(|fact| fact.assumed)
                .unwrap_or(facts.len());
            facts.splice(first_assumed..first_assumed, in_files.clone());
        }
    }
    // A pull request that has nothing to do with a database gets no comment, whatever is amiss on the base branch.
    if databases.iter().any(|database| !database.is_only_for_code) || !remarks.is_empty() {
        unused::report(request, &project, &mut remarks)?;
    }
    Ok(Plan {
        mode: project.config.mode,
        owner: project.config.owner,
        databases,
        remarks,
    })
}

/// Lists the SQL that is ignored or is for another product, and returns the other changed files.
fn without_exempt_files(
    request: &Request,
    project: &Project,
    remarks: &mut Remarks,
) -> Result<BTreeSet<String>> {
    let mut considered = BTreeSet::new();
    for path in request.changed {
        let exemption = if path == config::FILE {
            None
        } else {
            project.exemption(request.head, path)?
        };
        let (effect, reason) = match exemption {
            Some(Exemption::Ignored) => (Effect::None, format!("`{}` ignores it", config::FILE)),
            Some(Exemption::Foreign(foreign)) if foreign.is_certain => {
                (Effect::None, format!("it is for {}", foreign.product))
            }
            Some(Exemption::Foreign(foreign)) if is_sql(path) => {
                let way_out = format!(
                    "In `{}`, name it as a `[[database]]` or under `ignore`",
                    config::FILE
                );
                (
                    Effect::Neutral,
                    format!(
                        "only its directory's name says that it is for {}. {way_out}",
                        foreign.product
                    ),
                )
            }
            _ => {
                considered.insert(path.clone());
                continue;
            }
        };
        if is_sql(path) {
            remarks.not_reviewed(path, effect, reason);
        }
    }
    Ok(considered)
}

fn claim_files<'a>(
    request: &Request,
    project: &'a Project,
    considered: &BTreeSet<String>,
    remarks: &mut Remarks,
) -> Result<Vec<DatabaseFiles<'a>>> {
    let mut unclaimed = considered.clone();
    loosening::check(request, project, &mut unclaimed, remarks)?;
    let mut claims = Vec::new();
    for database in &project.databases {
        let histories = Histories::compare(request, database, considered, &mut unclaimed, remarks)?;
        for path in unclaimed.extract_if(.., |path| {
            database.declares_wanted_state(path) && is_sql(path)
        }) {
            remarks.not_reviewed(
                &path,
                Effect::None,
                "it declares the wanted schema, and only the migrations run",
            );
        }
        let is_beside_history = |path: &str| {
            database
                .config
                .migrations
                .iter()
                .any(|own| is_under(own, parent(path)))
        };
        let is_own_dump = |path: &String| {
            database.is_schema_file(path) || is_dump(path) && is_beside_history(path)
        };
        let mut dumps: Vec<String> = unclaimed.extract_if(.., is_own_dump).collect();
        let mut queries: Vec<String> = unclaimed
            .extract_if(.., |path| database.is_query_file(path))
            .collect();
        queries.extend(
            dumps
                .iter()
                .filter(|path| database.is_schema_file(path) && database.is_query_file(path))
                .cloned(),
        );
        dumps.retain(|path| request.head.has(path));
        queries.retain(|path| request.head.has(path));
        claims.push(DatabaseFiles {
            database,
            histories,
            dumps,
            queries,
            scripts: Vec::new(),
        });
    }
    let (scripts, others): (Vec<String>, Vec<String>) =
        unclaimed.into_iter().partition(|path| is_sql(path));
    place_scripts(
        scripts.into_iter().filter(|path| request.head.has(path)),
        &mut claims,
        remarks,
    );
    leftover::report(request, project, &others, remarks)?;
    Ok(claims)
}

/// Any other SQL goes to the one database there is. A new database gets it only if there is no older one.
fn place_scripts(
    paths: impl Iterator<Item = String>,
    claims: &mut [DatabaseFiles],
    remarks: &mut Remarks,
) {
    let are_all_new = claims.iter().all(|claim| claim.database.is_new);
    let mut candidates: Vec<&mut DatabaseFiles> = claims
        .iter_mut()
        .filter(|claim| are_all_new || !claim.database.is_new)
        .collect();
    for path in paths {
        match &mut candidates[..] {
            // Under that profile, any other file is a draft of a query.
            [only] if only.database.config.profile == Profile::ReadOnly => only.queries.push(path),
            [only] => only.scripts.push(path),
            [] => {
                let reason =
                    "no migrations, dump or card were found to rehearse it on; see `sqlvouch init`";
                remarks.not_reviewed(&path, Effect::Neutral, reason);
            }
            _ => {
                let reason = "it is no migration or query file, and there are several databases";
                remarks.not_reviewed(&path, Effect::Neutral, reason);
            }
        }
    }
}

/// `None` if nothing of it needs a database.
fn read_claim<'a>(
    request: &Request<'a>,
    project: &Project,
    claim: DatabaseFiles,
    remarks: &mut Remarks,
) -> Result<Option<DatabasePlan<'a>>> {
    let DatabaseFiles {
        database,
        histories,
        dumps,
        ..
    } = &claim;
    let pending = histories.read_pending(request, database, remarks)?;
    let edits = histories.edits(request)?;
    let changes_schema = !pending.is_empty() || !dumps.is_empty() && request.scope == Scope::Branch;
    let reads_all_queries = changes_schema && request.scope != Scope::Backtest;
    let application = Application::read(request, project, database, changes_schema, remarks)?;
    let release = application.as_ref().and_then(Application::release);
    let queries = queries::read(
        request,
        database,
        &claim.queries,
        reads_all_queries,
        release,
        remarks,
    )?;
    let scripts = read_scripts(request, database, &claim.scripts, remarks)?;

    let has_sql = pending.iter().any(Pending::is_sent)
        || queries.iter().any(QueryFile::has_changes)
        || !scripts.is_empty();
    let is_only_for_code = !has_sql && edits.is_none() && dumps.is_empty();
    // A migration in code that is not reviewed here may well make what a new statement needs.
    let may_lack_a_migration = request.changed.iter().any(|path| may_be_migration(path));
    if is_only_for_code
        && (may_lack_a_migration
            || !application
                .as_ref()
                .is_some_and(Application::adds_statements))
    {
        return Ok(None);
    }
    let schema = Schema::read(
        request,
        project,
        database,
        histories.applied.clone(),
        histories.gap.clone(),
    )?;
    let mut changed_dump = None;
    if !dumps.is_empty() {
        let sources = dumps
            .iter()
            .map(|path| source_of(request.head, path))
            .collect::<Result<_>>()?;
        changed_dump = Some(ChangedDump {
            schema: schema.with_changed_dumps(request, dumps)?,
            sources,
        });
    }
    let stray = |script: &Submission| {
        Some((
            script.source.clone(),
            objections::to_stray_file(request, database, &script.source.path)?,
        ))
    };
    let query_schema = if queries.is_empty() {
        Vec::new()
    } else {
        read_query_schema(request.head, database, remarks)?
    };
    let mut plan = DatabasePlan {
        strays: scripts.iter().filter_map(stray).collect(),
        query_schema,
        untouched_card: untouched_card(request, &schema),
        model_use: model_use(&project.config, database),
        head: request.head,
        merged: claim.histories.merged,
        schema,
        edits,
        changed_dump,
        pending,
        queries,
        changes_schema,
        application,
        is_only_for_code,
        scripts,
    };
    if !plan
        .statements()
        .any(|statement| may_concern_an_extension(&statement.text))
    {
        plan.schema.extensions_to_load = Extensions::InUse;
    }
    Ok(Some(plan))
}

fn read_query_schema(
    files: &dyn Files,
    database: &Database,
    remarks: &mut Remarks,
) -> Result<Vec<(String, Script)>> {
    let mut scripts = Vec::new();
    for path in sql_files(&database.config.query_schema, files) {
        match database.load_dump(files, &path).readable()? {
            Ok(script) => scripts.push((path, script)),
            Err(cause) => remarks.cannot_read(&path, Effect::Holds, &cause),
        }
    }
    Ok(scripts)
}

fn read_scripts(
    request: &Request,
    database: &Database,
    paths: &[String],
    remarks: &mut Remarks,
) -> Result<Vec<Submission>> {
    let mut scripts = Vec::new();
    for path in paths {
        let statements = request
            .head
            .text(path)
            .and_then(|text| database.statements(path, &text));
        match statements.readable()? {
            Ok(statements) => scripts.push(Submission {
                source: source_of(request.head, path)?,
                purpose: Purpose::Other,
                script: Script::unwrapped(statements),
            }),
            Err(cause) => {
                let effect = if cause.contains(PAST_A_LIMIT) {
                    Effect::Holds
                } else {
                    Effect::Neutral
                };
                remarks.cannot_read(path, effect, &cause);
                continue;
            }
        }
        if database
            .config
            .migrations
            .iter()
            .any(|directory| !directory.is_empty() && is_under(path, directory))
        {
            remarks.note(format!(
                "{} is among the migrations, but {} will not run it.",
                code(path),
                database.tool.name
            ));
        }
    }
    Ok(scripts)
}

/// A file that is gone or cannot be read has no waiver. That it cannot be read is said where its SQL is needed.
fn source_of(files: &dyn Files, path: &str) -> Result<Source> {
    Ok(Source::new(
        path,
        &files.text(path).readable()?.unwrap_or_default(),
    ))
}

fn untouched_card(request: &Request, schema: &Schema) -> Option<String> {
    let path = schema.database.config.card.as_ref()?;
    let follows_history =
        schema.card_file.as_ref()?.complete && matches!(schema.source, SchemaSource::History(_));
    (follows_history && request.scope == Scope::Branch && !request.changed.contains(path))
        .then(|| path.clone())
}

fn model_use(config: &Config, database: &Database) -> ModelUse {
    if database.config.model.or(config.model) == Some(false) {
        ModelUse::Never
    } else if database.config.judge.or(config.judge) == Some(true) {
        ModelUse::ProposesAndJudges
    } else {
        ModelUse::Proposes
    }
}
