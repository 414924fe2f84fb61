//! Builds a schema from a history, a dump or a card. A history starts from the longest part of it that is cached.

use std::time::{Duration, Instant};

use super::rebuilt::{Rebuilt, setup};
use crate::engine::{EngineKind, Extensions};
use crate::error::Result;
use crate::ledger::Kind;
use crate::ledger::facts::DATABASE;
use crate::project::Database;
use crate::project::files::Files;
use crate::project::migration::MigrationFile;
use crate::rehearsal::Sandbox;
use crate::review::Machine;
use crate::review::plan::{Schema, SchemaSource};
use crate::sql::{may_concern_an_extension, sha256};

/// A history that replays faster than this is not cached, since the copy would cost more.
const WORTH_KEEPING: Duration = Duration::from_millis(60);

pub fn rebuild(schema: &Schema, machine: Machine) -> Result<Rebuilt> {
    let mut rebuilt = match &schema.source {
        SchemaSource::Card(card) | SchemaSource::Excerpt(card) => {
            let mut rebuilt = Rebuilt::start(schema, machine, Extensions::All)?;
            rebuilt.sandbox.build(card)?;
            rebuilt
        }
        SchemaSource::History(files)
        | SchemaSource::PartialHistory(files)
        | SchemaSource::Dump(files) => {
            let keys = keys(schema, files)?;
            let rebuilt = match machine.relay.map_or(Ok(None), |relay| relay.take(&keys))? {
                Some((done, handed_on)) if done == files.len() && schema.gap.is_none() => {
                    return Ok(handed_on);
                }
                Some((done, mut handed_on)) => {
                    handed_on.replay(schema, &files[done..], machine)?;
                    handed_on
                }
                None => replay_through_cache(schema, files, &keys, machine)?,
            };
            Rebuilt {
                key: keys.last().cloned(),
                ..rebuilt
            }
        }
    };
    // sqlc only reads its schema, so that need not be in an order that a server takes.
    if let SchemaSource::Dump(files) = &schema.source
        && !schema.database.config.queries.is_empty()
    {
        rebuilt.retry_gaps(schema, files)?;
    }
    rebuilt.gaps.splice(..0, schema.gap.clone());
    rebuilt.sandbox.mark_as_base()?;
    if machine.relay.is_some() {
        rebuilt.sandbox.note_untouched()?;
    }
    Ok(rebuilt)
}

/// `keys` are those of the files.
fn replay_through_cache(
    schema: &Schema,
    files: &[MigrationFile],
    keys: &[String],
    machine: Machine,
) -> Result<Rebuilt> {
    let setup = setup(schema, machine)?;
    let resumed = (1..=keys.len()).rev().find_map(|done| {
        let extensions = || extensions_to_load(schema, files, done, machine);
        Some((done, Sandbox::resume(setup, &keys[done - 1], extensions)?))
    });
    let (done, mut rebuilt) = match resumed {
        Some((done, (sandbox, gaps))) => (
            done,
            Rebuilt {
                sandbox,
                gaps,
                key: None,
            },
        ),
        None => {
            let extensions = extensions_to_load(schema, files, 0, machine);
            (0, Rebuilt::start(schema, machine, extensions)?)
        }
    };
    let began = Instant::now();
    rebuilt.replay(schema, &files[done..], machine)?;
    if let Some(cache) = machine.cache
        && let Some(key) = keys.last()
        && began.elapsed() > WORTH_KEEPING
    {
        rebuilt.sandbox.keep(cache, key, &rebuilt.gaps)?;
    }
    Ok(rebuilt)
}

/// For an engine that starts from a copy in which so many of the files have run.
fn extensions_to_load(
    schema: &Schema,
    files: &[MigrationFile],
    done: usize,
    machine: Machine,
) -> Extensions {
    // A relay hands the database on to changes that are not known yet, and a native server has its extensions in any case.
    if schema.extensions_to_load == Extensions::All
        || machine.relay.is_some()
        || schema.engine != Some(EngineKind::Embedded)
    {
        return Extensions::All;
    }
    let mut foundation = schema
        .foundation
        .iter()
        .flat_map(|(_, script)| script.statements());
    let founds_on_one =
        done == 0 && foundation.any(|statement| may_concern_an_extension(&statement.text));
    if founds_on_one
        || schema
            .texts(&files[done..])
            .any(|text| may_concern_an_extension(&text))
    {
        Extensions::All
    } else {
        Extensions::InUse
    }
}

/// For each file, a hash of all that the database depends on once that file has run.
pub fn keys(schema: &Schema, files: &[MigrationFile]) -> Result<Vec<String>> {
    schema.prefetch(files);
    let Schema {
        database,
        settings,
        foundation,
        ..
    } = schema;
    let is_dump = matches!(schema.source, SchemaSource::Dump(_));
    let zone = settings
        .fact(Kind::TimeZone, DATABASE)
        .map(|fact| &fact.value);
    let session = (
        &settings.search_path,
        settings.is_search_path_configured,
        &settings.session,
        &settings.role,
        zone,
    );
    let mut key = format!(
        "{:?}",
        (
            database.tool.name,
            is_dump,
            &database.config.placeholders,
            session,
            foundation,
            &schema.engine
        )
    );
    let mut keys = Vec::new();
    for file in files {
        key = key_after(&key, file, schema.files, database)?;
        keys.push(key.clone());
    }
    Ok(keys)
}

/// The key of a database that had `key`, once this file has run.
pub fn key_after(
    key: &str,
    file: &MigrationFile,
    files: &dyn Files,
    database: &Database,
) -> Result<String> {
    let texts = database.texts_behind(files, file)?;
    let texts = Vec::from_iter(texts.iter().map(|text| text.as_deref().map(sha256)));
    let holds_queries = database.is_query_file(&file.path);
    Ok(sha256(&format!(
        "{key} {:?}",
        (&file.path, &file.lines, holds_queries, texts)
    )))
}
