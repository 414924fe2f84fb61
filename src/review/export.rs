//! `card export` for a repository.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::baseline::Site;
use super::{Request, stops};
use crate::card::Card;
use crate::project::files::Files;
use crate::project::{Project, config};
use crate::rehearsal::Cache;
use crate::rehearsal::engine::Engines;

/// The card that a repository's whole history gives, and what is missing from it.
pub fn export_card(
    files: &dyn Files,
    name: Option<&str>,
    engines: &Engines,
    cache: Option<&Cache>,
    progress: &dyn Fn(&str),
) -> Result<(Arc<Card>, Vec<String>)> {
    let project = Project::read(files, files)?;
    let names = || project.databases.iter().map(|database| database.name()).collect::<Vec<_>>().join(", ");
    let database = match &project
        .databases
        .iter()
        .filter(|database| name.is_none_or(|name| database.name() == name))
        .collect::<Vec<_>>()[..]
    {
        [only] => *only,
        _ if project.databases.is_empty() => {
            bail!("no migrations, dump or card were found; name them in {}", config::FILE)
        }
        _ => bail!("choose a database with --database: {}", names()),
    };
    let unchanged = BTreeSet::new();
    let request = Request::of_paths(files, &unchanged, engines, cache, progress);
    let mut database = database.clone();
    // The card file may be the one that is about to be overwritten.
    if database.config.roots().count() > 1 {
        database.config.card = None;
    }
    let site = Site::new(&request, &project.config, &database)?;
    if let Some(stop) = site.refusal() {
        bail!("{}", stop.text);
    }
    let built = site.build(files, &database.history(files)?)?;
    let (accepted, open): (Vec<_>, Vec<_>) = built.gaps.iter().partition(|gap| database.config.accept_gaps.covers(gap));
    if let Some(gap) = open.first() {
        bail!(
            "the history does not replay whole: {}: {}\nSettle it in {}:\n{}",
            gap.path,
            gap.cause,
            config::FILE,
            stops::gap_line(&database, &open)
        );
    }
    let is_complete = accepted.is_empty() && site.card.as_ref().is_none_or(|card| card.complete);
    Ok((
        Arc::new(Card { complete: is_complete, ..Card::clone(&built.stage.base) }),
        accepted.iter().map(|gap| format!("{}: {}", gap.path, gap.cause)).collect(),
    ))
}
