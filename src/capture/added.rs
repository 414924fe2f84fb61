//! Which of the files that a change adds are migrations, and what a run has made of them.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::Capture;
use super::cut::Segment;
use super::memory::Memory;
use super::migrations::Migrations;
use crate::project::code::{self, may_be_migration};
use crate::project::path::parent;

impl<'a> Capture<'a> {
    /// Any new migration tells which database's settings apply.
    pub(super) fn some_new_migration(&self) -> &str {
        let mut changed = self.request.changed.iter();
        changed
            .find(|path| may_be_migration(path) && self.is_added(path))
            .map_or("", String::as_str)
    }

    pub(super) fn is_added(&self, path: &str) -> bool {
        self.request.head.has(path) && !self.request.base.has(path)
    }

    /// The new files that the first run showed, and those that it should have.
    pub(super) fn added_migrations(&self, first: &Migrations) -> BTreeSet<&'a str> {
        let is_a_migration = |path: &str| {
            let is_beside_one = first
                .paths
                .iter()
                .flatten()
                .any(|shown| parent(shown) == parent(path));
            first.paths.contains(&Some(path))
                || self.looks_like_a_migration(path)
                || is_beside_one && code::is_code(path) && code::has_version(path)
        };
        self.request
            .changed
            .iter()
            .map(String::as_str)
            .filter(|path| self.is_added(path) && is_a_migration(path))
            .collect()
    }

    fn looks_like_a_migration(&self, path: &str) -> bool {
        may_be_migration(path)
            && code::likelihood(path, self.request.head.sample(path).as_deref()).is_some()
    }

    fn older_migrations_in(&self, directory: &str) -> Vec<&'a String> {
        let beside = self
            .request
            .head
            .under(directory)
            .filter(|path| parent(path) == directory);
        beside
            .filter(|path| !self.is_added(path) && self.looks_like_a_migration(path))
            .collect()
    }

    /// A migration that fails never writes its name. It is the first new one whose older neighbours have all run.
    pub(super) fn name_failed_migration(
        &self,
        first: &mut Migrations<'a>,
        added: &BTreeSet<&'a str>,
        memory: &Memory,
    ) -> Result<()> {
        if first.run.status.success() {
            return Ok(());
        }
        let has_run = |path: &str| first.paths.contains(&Some(path)) || memory.has(path);
        let was_next = |path: &&&str| {
            !has_run(path)
                && self
                    .older_migrations_in(parent(path))
                    .iter()
                    .all(|older| has_run(older))
        };
        ensure!(first.run.fatal_error.is_some(), first.run.failure());
        let Some(path) = added.iter().find(was_next) else {
            bail!(first.run.failure())
        };
        first.paths.pop();
        first.paths.push(Some(path));
        Ok(())
    }

    /// Some commands create the newest schema, and then mark every migration as applied.
    pub(super) fn stamped_directories(
        &self,
        first: &Migrations,
        added: &BTreeSet<&'a str>,
    ) -> BTreeSet<&'a str> {
        let has_work = |path: &str| {
            first
                .segments
                .iter()
                .zip(&first.paths)
                .any(|(segment, own)| *own == Some(path) && segment.has_work())
        };
        // Django writes the names that a squash replaces first, so its work goes to one of those.
        let is_a_squash = |path: &str| {
            self.request
                .head
                .sample(path)
                .is_some_and(|text| text.contains("replaces = "))
        };
        let is_stamped = |directory: &&str| {
            let older = self.older_migrations_in(directory);
            if older.is_empty() {
                return !first.segments.iter().any(Segment::has_work);
            }
            !older.iter().any(|path| has_work(path) || is_a_squash(path))
        };
        let has_stamps = |directory: &&str| {
            first
                .paths
                .iter()
                .flatten()
                .any(|path| parent(path) == *directory)
        };
        added
            .iter()
            .map(|path| parent(path))
            .filter(has_stamps)
            .filter(is_stamped)
            .collect()
    }
}
