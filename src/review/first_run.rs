//! `init`: replays a repository's history, and finds the settings under which it does.

use std::collections::BTreeSet;

use regex::regex;

use super::plan::Schema;
use super::{Machine, Request, baseline};
use crate::card::name::{last_part, quote_unless_plain};
use crate::error::{Result, ResultExt};
use crate::observation::Gap;
use crate::project::config::{AcceptedGaps, List};
use crate::project::files::Files;
use crate::project::init::{Pin, Remedy, Start, shown_version};
use crate::project::path::{extension, file_name, is_sql, is_test_like, is_under, parent};
use crate::project::{Database, Project, is_dump};

/// Each costs a replay.
const MOST_TRIES: usize = 10;
/// With more, a list of names says less than `true`.
const MOST_NAMED_GAPS: usize = 8;

/// Also gives the directories that look like a history and are none.
pub fn starts_for(project: &Project, files: &dyn Files, machine: Machine) -> Result<(Vec<Start>, Vec<String>)> {
    let start = |database| start_for(project, database, files, machine);
    let all = project.databases.iter().map(start).collect::<Result<Vec<_>>>()?;
    let hosts: Vec<Option<usize>> = all.iter().map(|start| host_of(start, &all)).collect();
    let mut starts: Vec<Option<Start>> = all.into_iter().map(Some).collect();
    let mut scripts = Vec::new();
    for (position, host) in hosts.into_iter().enumerate() {
        let Some(host) = host else { continue };
        let Some(guest) = starts[position].take() else { continue };
        let directory = guest.database.name().to_owned();
        if let Some(host) = &mut starts[host]
            && host.database.tool.name == guest.database.tool.name
        {
            let mut joined = host.database.clone();
            joined.config.more_migrations =
                List::Many([&joined.config.more_migrations[..], std::slice::from_ref(&directory)].concat());
            if replay(project, &joined, files, machine)?.gaps.len() <= host.remaining.len() {
                host.database = joined;
                continue;
            }
        }
        scripts.push(directory);
    }
    Ok((starts.into_iter().flatten().collect(), scripts))
}

/// A directory runs on another history's database if it misses a table of that one, or prepares a container for it.
fn host_of(guest: &Start, all: &[Start]) -> Option<usize> {
    guest.database.config.migrations.as_ref()?;
    let missed = guest.remaining.first().and_then(missing_relation);
    let has_what_is_missed =
        |host: &Start| missed.is_some_and(|name| host.tables.contains(name.rsplit('.').next().unwrap_or(name)));
    all.iter().position(|host| {
        let is_larger = host.tables.len() > guest.tables.len() && host.database.config.migrations.is_some();
        is_larger && (has_what_is_missed(host) || prepares_a_container(guest.database.name()))
    })
}

fn missing_relation(gap: &Gap) -> Option<&str> {
    Some(regex!(r#"^relation "(.+)" does not exist"#).captures(&gap.cause)?.get(1)?.as_str())
}

/// PostgreSQL's image runs `docker-entrypoint-initdb.d` once, before any migration.
fn prepares_a_container(directory: &str) -> bool {
    file_name(directory).contains("initdb")
}

fn start_for(project: &Project, database: &Database, files: &dyn Files, machine: Machine) -> Result<Start> {
    let version = shown_version(files, database);
    let replay = |database: &Database| replay(project, database, files, machine);
    let mut start = Start {
        database: database.clone(),
        version,
        pin: Pin::NoEngine,
        remedies: Vec::new(),
        remaining: Vec::new(),
        tables: BTreeSet::new(),
        unreleased: None,
    };
    start.database.config.postgres =
        start.version.as_ref().map(|(major, _)| *major).filter(|major| machine.engines.choose(Some(*major)).is_some());
    let mut best = replay(&start.database)?;
    if start.database.config.postgres.is_some() {
        start.pin = Pin::Written;
        // The engine of that version may lack an extension that the default one has.
        if let Some(gap) = best.gaps.first().filter(|gap| gap.cause.starts_with("extension ")).cloned() {
            let unpinned = replay(database)?;
            if unpinned.gaps.len() < best.gaps.len() {
                (start.database, start.pin, best) = (database.clone(), Pin::EngineLacks(gap), unpinned);
            }
        }
    }
    let mut tried = Vec::new();
    while tried.len() < MOST_TRIES
        && let Some(remedies) = ideas(&start.database, &best.gaps, files).into_iter().find(|idea| !tried.contains(idea))
    {
        let mut changed = start.database.clone();
        remedies.iter().for_each(|remedy| apply(remedy, &mut changed));
        let mut left = replay(&changed)?;
        // A script of `setup` may bring placeholders of its own.
        let more = placeholders(&left.gaps);
        if !more.is_empty() {
            more.iter().for_each(|remedy| apply(remedy, &mut changed));
            left = replay(&changed)?;
        }
        if is_better(&left.gaps, &best.gaps) {
            (start.database, best) = (changed, left);
            start.remedies.extend(remedies.iter().cloned().chain(more));
        }
        tried.push(remedies);
    }
    if !best.gaps.is_empty() {
        start.database.config.accept_gaps = acceptance(&best.gaps);
    }
    Ok(Start { remaining: best.gaps, tables: best.tables, ..start })
}

struct Replayed {
    gaps: Vec<Gap>,
    /// Without their schemas.
    tables: BTreeSet<String>,
}

/// Whatever keeps a history from being read or replayed counts as one gap.
fn replay(project: &Project, database: &Database, files: &dyn Files, machine: Machine) -> Result<Replayed> {
    let unchanged = BTreeSet::new();
    let request = Request::of_paths(files, &unchanged, machine);
    let schema = database.history(files).and_then(|history| Schema::read(&request, project, database, history, None));
    Ok(match schema.and_then(|schema| baseline::build(&schema, None, machine)).readable()? {
        Ok(baseline) => Replayed {
            gaps: baseline.known.gaps.clone(),
            tables: baseline.known.card.tables.keys().map(|name| last_part(name)).collect(),
        },
        Err(cause) => Replayed { gaps: vec![Gap::new(database.name(), cause)], tables: BTreeSet::new() },
    })
}

/// A statement that gets past its placeholder may meet the next fault, which is progress too.
fn is_better(now: &[Gap], before: &[Gap]) -> bool {
    let unfilled = |gaps: &[Gap]| gaps.iter().filter_map(|gap| gap.placeholder.clone()).collect::<BTreeSet<_>>();
    now.len() < before.len() || now.len() == before.len() && !unfilled(before).is_subset(&unfilled(now))
}

fn placeholders(gaps: &[Gap]) -> Vec<Remedy> {
    let names: BTreeSet<&String> = gaps.iter().filter_map(|gap| gap.placeholder.as_ref()).collect();
    // These only close a condition.
    let names = names.into_iter().filter(|name| !["else", "end"].contains(&name.as_str()));
    names.map(|name| Remedy::Placeholder { name: name.clone(), value: likely_value(name) }).collect()
}

/// Each is tried as a whole. What the repository has of its own comes before what we would write, and a dump comes last.
fn ideas(database: &Database, gaps: &[Gap], files: &dyn Files) -> Vec<Vec<Remedy>> {
    let Some(first) = gaps.first() else { return Vec::new() };
    let is_near = |path: &&String| {
        let is_above = |directory: &String| is_under(directory, parent(path)) && parent(path) != directory;
        is_sql(path)
            && !is_test_like(path)
            && database.config.migrations.iter().any(is_above)
            && database.config.schema.is_empty()
    };
    let near = || files.paths().iter().filter(is_near);
    let prepares =
        |path: &&String| regex!(r"(?i)^(after_?reset|bootstrap|init|setup|extensions|roles)").is_match(file_name(path));
    let for_a_container = files
        .paths()
        .iter()
        .filter(|path| is_sql(path) && prepares_a_container(parent(path)) && !is_under(path, database.name()));
    let scripts = near().filter(prepares).chain(for_a_container);
    let mut items: Vec<(String, &Gap)> = scripts.map(|path| (path.clone(), first)).collect();
    for gap in gaps {
        let sql = gap.setup.clone().or_else(|| bookkeeping_in_another_schema(database, gap));
        if let Some(sql) = sql.filter(|sql| items.iter().all(|(known, _)| known != sql)) {
            items.push((sql, gap));
        }
    }
    items.retain(|(item, _)| !database.config.setup.contains(item));

    let mut ideas = vec![placeholders(gaps)];
    ideas.extend(items.into_iter().map(|(item, gap)| vec![Remedy::Setup { item, because: gap.clone() }]));
    ideas.extend(
        near()
            .filter(|path| is_dump(path))
            .map(|path| vec![Remedy::Dump { path: path.clone(), because: first.clone() }]),
    );
    ideas.retain(|idea| !idea.is_empty());
    ideas
}

/// A tool makes its own table in the first schema of the search path that it is run with.
fn bookkeeping_in_another_schema(database: &Database, gap: &Gap) -> Option<String> {
    let (schema, table) = missing_relation(gap)?.split_once('.')?;
    let columns = database.tool.bookkeeping.strip_prefix(&format!("CREATE TABLE {table} "))?;
    Some(format!("CREATE TABLE {}.{table} {columns}", quote_unless_plain(schema)))
}

/// A condition is false, a prefix is empty and a schema is the usual one. Anything else is taken for the name of a role, which is then stubbed.
fn likely_value(placeholder: &str) -> String {
    let name = placeholder.to_lowercase();
    if name.starts_with("if ") {
        "false".into()
    } else if name.contains("prefix") {
        String::new()
    } else if name.contains("schema") || name.contains("namespace") {
        "public".into()
    } else {
        regex!(r"\W+").replace_all(&name, "_").trim_matches('_').to_owned()
    }
}

fn apply(remedy: &Remedy, database: &mut Database) {
    let config = &mut database.config;
    match remedy {
        Remedy::Placeholder { name, value } => drop(config.placeholders.insert(name.clone(), value.clone())),
        Remedy::Setup { item, .. } => config.setup = List::Many(config.setup.iter().chain([item]).cloned().collect()),
        Remedy::Dump { path, .. } => config.schema = List::One(path.clone()),
    }
}

/// Migrations in code are named by their extension, so that the next one needs no new line.
fn acceptance(gaps: &[Gap]) -> AcceptedGaps {
    let name = |gap: &Gap| {
        let path = gap.path.rsplit_once(':').map_or(gap.path.as_str(), |(path, _line)| path);
        if is_sql(path) || extension(path).is_empty() {
            file_name(path).to_owned()
        } else {
            format!(".{}", extension(path))
        }
    };
    let names: BTreeSet<String> = gaps.iter().map(name).collect();
    if names.len() > MOST_NAMED_GAPS {
        AcceptedGaps::All(true)
    } else {
        AcceptedGaps::Named(names.into_iter().collect())
    }
}
