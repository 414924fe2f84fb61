//! The files of a pull request and of its base, listed as far as a review needs them.

use std::collections::BTreeSet;

use crate::github::{Listing, Objects, Result, Tree};
use crate::project::config::{self, Config, DatabaseConfig};
use crate::project::files::{InMemory, decode};
use crate::project::may_hold_sql;
use crate::project::path::{normalise, parent};

pub struct Trees {
    pub base: Tree,
    /// The commit at which the pull request left the base branch.
    pub fork: Tree,
    pub head: Tree,
    /// It comes from the trees, since the lists that GitHub makes of changed files are cut short.
    pub changed: BTreeSet<String>,
    /// Also counts a file that the base branch has got too, since the base branch may lose it again.
    pub has_sql: bool,
}

impl Trees {
    pub async fn read(
        objects: &Objects,
        [base_sha, fork_sha, head_sha]: [&str; 3],
    ) -> Result<Self> {
        let mut base = with_its_sql(objects, base_sha).await?;
        let mut fork = if fork_sha == base_sha {
            base.clone()
        } else {
            base.of_other_commit(fork_sha)
        };
        let mut head = base.of_other_commit(head_sha);
        let mut changed = head.changed_from(&mut fork).await?;
        for path in &changed {
            base.reveal(path).await?;
        }
        let has_sql = changed.iter().any(|path| may_hold_sql(path));
        changed.retain(|path| head.id(path) != base.id(path));
        Ok(Self {
            base: Tree::new(base),
            fork: Tree::new(fork),
            head: Tree::new(head),
            changed,
            has_sql,
        })
    }

    /// GitHub's own error says how long to wait, which the review's does not.
    pub fn check_reads(&self) -> Result<()> {
        self.base
            .check_reads()
            .and(self.fork.check_reads())
            .and(self.head.check_reads())
    }
}

/// The whole commit where GitHub lists that in one answer. Else what the configuration names, and where SQL may be.
pub async fn with_its_sql(objects: &Objects, commit: &str) -> Result<Listing> {
    let mut listing = Listing::new(objects, commit);
    listing.open_root().await?;
    let text = listing
        .file(config::FILE)
        .await?
        .and_then(|bytes| decode(&bytes).ok());
    let files: InMemory = text
        .map(|text| (config::FILE.to_owned(), text))
        .into_iter()
        .collect();
    // If it is not valid, the review says so.
    let config = Config::read(&files).unwrap_or_default();
    for place in config.databases.iter().flat_map(DatabaseConfig::places) {
        let fixed_part = place
            .split_once(['*', '?', '[', '{'])
            .map_or(place.as_str(), |(start, _)| parent(start));
        listing.reveal(&normalise(fixed_part)).await?;
    }
    listing.search_for_sql().await?;
    Ok(listing)
}
