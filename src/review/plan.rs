//! What each changed file is to one database.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::{Draft, Effect, Request, Scope};
use crate::change::Profile;
use crate::project::history::Entry;
use crate::project::path::{is_under, parent};
use crate::project::{Database, is_dump};
use crate::rules::repository::FileFact;

pub struct Plan<'a> {
    pub database: &'a Database,
    /// What production has run, in the base's files.
    pub history: Vec<Entry>,
    /// All the migrations after the merge.
    pub merged: Vec<Entry>,
    /// What runs after the history, and whether it is part of the change.
    pub steps: Vec<(Entry, bool)>,
    /// Migrations of the base that are changed, and whether they are gone.
    pub edited: Vec<(String, bool)>,
    pub queries: Vec<String>,
    pub dumps: Vec<String>,
    pub scripts: Vec<String>,
}

impl<'a> Plan<'a> {
    /// Takes the files that are this database's out of `unclaimed`.
    pub fn make(
        request: &Request,
        database: &'a Database,
        changed: &BTreeSet<String>,
        unclaimed: &mut BTreeSet<String>,
        draft: &mut Draft,
    ) -> Result<Self> {
        let mut plan = Self {
            database,
            history: Vec::new(),
            merged: Vec::new(),
            steps: Vec::new(),
            edited: Vec::new(),
            queries: Vec::new(),
            dumps: Vec::new(),
            scripts: Vec::new(),
        };
        let directory = database.config.migrations.as_deref();
        let holds_a_root = |path: &String| {
            database.config.roots().any(|root| is_under(root, path) && (root != path || directory == Some(root)))
        };
        for path in unclaimed.extract_if(.., holds_a_root) {
            draft.skip(&path, Effect::Holds, "it is a submodule or a link, and the schema lies behind it");
        }
        plan.merged = match database.history(request.head) {
            Ok(entries) => entries,
            Err(error) => {
                let inside =
                    unclaimed.extract_if(.., |path| directory.is_some_and(|directory| is_under(path, directory)));
                inside.for_each(|path| draft.cannot_read(&path, Effect::Holds, &error));
                return Ok(plan);
            }
        };
        let is_touched = |entry: &Entry| entry.files().any(|path| changed.contains(path));
        if request.scope == Scope::Branch {
            plan.history = database.history(request.base).unwrap_or_default();
            plan.compare_with_base(request, changed, draft);
        } else {
            let first = plan.merged.iter().position(is_touched).unwrap_or(plan.merged.len());
            let last = plan.merged.iter().rposition(is_touched).map_or(first, |last| last + 1);
            plan.history = plan.merged[..first].to_vec();
            let has_queries = changed.iter().any(|path| database.is_query_file(path));
            plan.steps = plan.merged[first..if has_queries { plan.merged.len() } else { last }]
                .iter()
                .map(|entry| (entry.clone(), is_touched(entry)))
                .collect();
        }
        for path in plan.merged.iter().chain(&plan.history).flat_map(Entry::files) {
            unclaimed.remove(path);
        }
        let is_own_dump = |path: &str| {
            database.is_schema_file(path)
                || is_dump(path) && directory.is_some_and(|directory| is_under(directory, parent(path)))
        };
        plan.dumps = unclaimed.extract_if(.., |path| is_own_dump(path)).filter(|path| request.head.has(path)).collect();
        plan.queries = unclaimed
            .extract_if(.., |path| database.is_query_file(path))
            .filter(|path| request.head.has(path))
            .collect();
        Ok(plan)
    }

    fn compare_with_base(&mut self, request: &Request, changed: &BTreeSet<String>, draft: &mut Draft) {
        let old: HashMap<&String, &Entry> = self.history.iter().map(|entry| (&entry.key, entry)).collect();
        let is_ignored = |entry: &Entry| request.changed.contains(&entry.path) && !changed.contains(&entry.path);
        for entry in &self.merged {
            let Some(old) = old.get(&entry.key) else {
                self.steps.push((entry.clone(), !is_ignored(entry)));
                continue;
            };
            let text = |files, entry| self.database.text_of(files, entry).ok().map(|text| text.trim().to_owned());
            let is_changed = |path: &String| changed.contains(path);
            let differs = (is_changed(&entry.path) || is_changed(&old.path))
                && text(request.head, entry).is_none_or(|new| Some(new) != text(request.base, old));
            // A changelog holds many changesets, and we cannot tell which of them an edit is in.
            let is_changelog = entry.is_code && entry.key != entry.path;
            if differs && (entry.is_repeatable || is_changelog) {
                self.steps.push((entry.clone(), true));
            } else if differs || entry.sidecar.iter().chain(&old.sidecar).any(is_changed) {
                self.edited.push((entry.path.clone(), false));
            } else if let Some(down) = entry.down.as_ref().filter(|down| is_changed(down) && entry.path == old.path) {
                draft.skip(down, Effect::None, "it undoes a migration that is already on the base branch");
            }
        }
        let kept: BTreeSet<&String> = self.merged.iter().map(|entry| &entry.key).collect();
        self.edited.extend(
            self.history
                .iter()
                .filter(|entry| !kept.contains(&entry.key) && !entry.is_repeatable && !is_ignored(entry))
                .map(|entry| (entry.path.clone(), true)),
        );
        self.edited.dedup_by(|one, other| one.0 == other.0);
    }

    /// Under the read-only profile, any other file is a draft of a query.
    pub fn add_other_files(&mut self, paths: impl Iterator<Item = String>) {
        if self.database.config.profile == Profile::ReadOnly { &mut self.queries } else { &mut self.scripts }
            .extend(paths);
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
            && self.edited.is_empty()
            && self.queries.is_empty()
            && self.dumps.is_empty()
            && self.scripts.is_empty()
    }

    pub fn order_fault(&self, entry: &Entry) -> Option<FileFact> {
        if let Some(twin) = self.merged.iter().find(|other| other.version == entry.version && other.key != entry.key) {
            return Some(FileFact::SameVersionAs(twin.path.clone()));
        }
        let applied: BTreeSet<&String> = self.history.iter().map(|entry| &entry.key).collect();
        let position = self.merged.iter().position(|other| other.key == entry.key)?;
        let comes_later = |(at, other): &(usize, &Entry)| *at > position || other.rank > entry.rank;
        let later = self
            .merged
            .iter()
            .enumerate()
            .filter(comes_later)
            .rfind(|(_, other)| applied.contains(&other.key) && !other.is_repeatable);
        later.filter(|_| !entry.is_repeatable).map(|(_, other)| FileFact::SortsBefore(other.path.clone()))
    }
}
