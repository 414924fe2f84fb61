//! `init`: replays a repository's history, and finds the settings under which it does.

use std::collections::BTreeSet;

use regex::regex;

use super::plan::Schema;
use super::{Machine, Request, baseline};
use crate::error::{Result, ResultExt};
use crate::observation::Gap;
use crate::project::config::{AcceptedGaps, List};
use crate::project::files::Files;
use crate::project::init::{Remedy, Start, shown_version};
use crate::project::path::{extension, file_name, is_sql, is_test_like, is_under, parent};
use crate::project::{Database, Project, is_dump};

/// Each costs a replay.
const MOST_TRIES: usize = 10;
/// With more, a list of names says less than `true`.
const MOST_NAMED_GAPS: usize = 8;

pub fn start_for(project: &Project, database: &Database, files: &dyn Files, machine: Machine) -> Result<Start> {
    let version = shown_version(files, database);
    let has_engine = version.as_ref().is_some_and(|(major, _)| machine.engines.choose(Some(*major)).is_some());
    let mut start = Start {
        database: database.clone(),
        version,
        has_engine,
        remedies: Vec::new(),
        remaining: Vec::new(),
        unreleased: None,
    };
    if has_engine {
        start.database.config.postgres = start.version.as_ref().map(|(major, _)| *major);
    }
    let replay = |database: &Database| gaps(project, database, files, machine);
    let mut gaps = replay(&start.database)?;
    let mut tried = Vec::new();
    while tried.len() < MOST_TRIES
        && let Some(remedies) = ideas(&start.database, &gaps, files).into_iter().find(|idea| !tried.contains(idea))
    {
        let mut changed = start.database.clone();
        remedies.iter().for_each(|remedy| apply(remedy, &mut changed));
        let mut left = replay(&changed)?;
        // A script of `setup` may bring placeholders of its own.
        let more = placeholders(&left);
        if !more.is_empty() {
            more.iter().for_each(|remedy| apply(remedy, &mut changed));
            left = replay(&changed)?;
        }
        if is_better(&left, &gaps) {
            (start.database, gaps) = (changed, left);
            start.remedies.extend(remedies.iter().cloned().chain(more));
        }
        tried.push(remedies);
    }
    if !gaps.is_empty() {
        start.database.config.accept_gaps = acceptance(&gaps);
    }
    start.remaining = gaps;
    Ok(start)
}

/// Whatever keeps a history from being read or replayed counts as one gap.
fn gaps(project: &Project, database: &Database, files: &dyn Files, machine: Machine) -> Result<Vec<Gap>> {
    let unchanged = BTreeSet::new();
    let request = Request::of_paths(files, &unchanged, machine);
    let schema = database.history(files).and_then(|history| Schema::read(&request, project, database, history, None));
    let built = schema.and_then(|schema| baseline::build(&schema, None, machine));
    Ok(built
        .readable()?
        .map_or_else(|cause| vec![Gap::new(database.name(), cause)], |baseline| baseline.known.gaps.clone()))
}

/// A statement that gets past its placeholder may meet the next fault, which is progress too.
fn is_better(now: &[Gap], before: &[Gap]) -> bool {
    let unfilled = |gaps: &[Gap]| gaps.iter().filter_map(|gap| gap.placeholder.clone()).collect::<BTreeSet<_>>();
    now.len() < before.len() || now.len() == before.len() && !unfilled(before).is_subset(&unfilled(now))
}

fn placeholders(gaps: &[Gap]) -> Vec<Remedy> {
    let names: BTreeSet<&String> = gaps.iter().filter_map(|gap| gap.placeholder.as_ref()).collect();
    names.into_iter().map(|name| Remedy::Placeholder { name: name.clone(), value: likely_value(name) }).collect()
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
    let mut items: Vec<(&String, &Gap)> = near().filter(prepares).map(|path| (path, first)).collect();
    for gap in gaps {
        if let Some(sql) = gap.setup.as_ref().filter(|sql| items.iter().all(|(known, _)| known != sql)) {
            items.push((sql, gap));
        }
    }
    items.retain(|(item, _)| !database.config.setup.contains(item));

    let mut ideas = vec![placeholders(gaps)];
    ideas.extend(items.into_iter().map(|(item, gap)| vec![Remedy::Setup { item: item.clone(), because: gap.clone() }]));
    ideas.extend(
        near()
            .filter(|path| is_dump(path))
            .map(|path| vec![Remedy::Dump { path: path.clone(), because: first.clone() }]),
    );
    ideas.retain(|idea| !idea.is_empty());
    ideas
}

/// A prefix is empty and a schema is the usual one. Anything else is taken for the name of a role, which is then stubbed.
fn likely_value(placeholder: &str) -> String {
    let name = placeholder.to_lowercase();
    if name.contains("prefix") {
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
