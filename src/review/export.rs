//! `card export` for a repository: the first two stages, and no change.

use std::collections::BTreeSet;

use super::plan::{Schema, SchemaSource};
use super::{Machine, Request, baseline};
use crate::card::Card;
use crate::error::{Error, Result, require};
use crate::observation::Gap;
use crate::project::files::Files;
use crate::project::{Database, Project, config};

/// The card that a repository's whole history gives, and the accepted gaps in it.
pub fn export_card(files: &dyn Files, name: Option<&str>, machine: Machine) -> Result<(Card, Vec<Gap>)> {
    let project = Project::read(files, files)?;
    let mut database = choose(&project, name)?.clone();
    // The card file may be the one that is about to be overwritten.
    if database.config.roots().count() > 1 {
        database.config.card = None;
    }
    let unchanged = BTreeSet::new();
    let request = Request::of_paths(files, &unchanged, machine);
    let schema = Schema::read(&request, &project, &database, database.history(files)?, None)?;
    let known = baseline::build(&schema, None, machine)?.known;
    if let Some(stop) = &known.refusal {
        return Err(Error::input(&stop.text));
    }
    if let Some(gap) = known.open_gaps.first() {
        let line = baseline::gap_line(&database, gap);
        let Gap { path, cause, .. } = gap;
        return Err(Error::Input(format!(
            "the history does not replay whole: {path}: {cause}\nSettle it in {}:\n{line}",
            config::FILE
        )));
    }
    let complete = known.gaps.is_empty() && !matches!(known.source, SchemaSource::Excerpt(_));
    Ok((Card { complete, ..Card::clone(&known.card) }, known.gaps.clone()))
}

fn choose<'a>(project: &'a Project, name: Option<&str>) -> Result<&'a Database> {
    require!(!project.databases.is_empty(), "no migrations, dump or card were found; name them in {}", config::FILE);
    let is_named = |database: &&Database| name.is_none_or(|name| database.name() == name);
    let named: Vec<&Database> = project.databases.iter().filter(is_named).collect();
    let names: Vec<&str> = project.databases.iter().map(Database::name).collect();
    require!(named.len() == 1, "choose a database with --database: {}", names.join(", "));
    Ok(named[0])
}
