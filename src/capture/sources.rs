//! Finds the file of each migration, from the name that its framework wrote down.

use std::collections::HashMap;

use regex::regex;

use super::cut::Segment;
use crate::project::code::{is_code, may_be_migration};
use crate::project::files::Files;
use crate::project::path::{file_name, is_sql, is_sql_but_no_down_file, join, parent};

/// Such a number is a version. A shorter one may be that of a batch.
const SHORTEST_VERSION: usize = 4;

pub struct Sources<'a> {
    files: &'a dyn Files,
    by_stem: HashMap<&'a str, Vec<&'a str>>,
    /// By what comes before the first underscore or hyphen, without its leading zeros.
    by_prefix: HashMap<&'a str, Vec<&'a str>>,
    by_revision: HashMap<String, Vec<&'a str>>,
}

fn stem(name: &str) -> &str {
    if is_code(name) || is_sql(name) || may_be_migration(name) {
        name.rsplit_once('.').map_or(name, |(stem, _)| stem)
    } else {
        name
    }
}

impl<'a> Sources<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        let mut sources = Self {
            files,
            by_stem: HashMap::new(),
            by_prefix: HashMap::new(),
            by_revision: HashMap::new(),
        };
        for path in files
            .paths()
            .iter()
            .filter(|path| is_code(path) || may_be_migration(path) || is_sql_but_no_down_file(path))
        {
            let stem = stem(file_name(path));
            sources.by_stem.entry(stem).or_default().push(path);
            let prefix = stem.split(['_', '-']).next().unwrap_or(stem);
            if prefix.contains(char::is_numeric) {
                sources
                    .by_prefix
                    .entry(prefix.trim_start_matches('0'))
                    .or_default()
                    .push(path);
            }
            if path.ends_with(".py")
                && (may_be_migration(path) || file_name(parent(path)) == "versions")
                && let Some(found) = regex!(r#"(?m)^revision\b[^=\n]*=\s*["']([^"']+)"#)
                    .captures(&files.sample(path).unwrap_or_default())
            {
                sources
                    .by_revision
                    .entry(found[1].to_owned())
                    .or_default()
                    .push(path);
            }
        }
        sources
    }

    /// One for each segment. Where several files fit, the directory that has most of the others wins.
    pub fn of(&self, segments: &[Segment]) -> Vec<Option<&'a str>> {
        let candidates: Vec<Vec<&str>> = segments
            .iter()
            .map(|segment| self.candidates(segment))
            .collect();
        let mut hits: HashMap<&str, usize> = HashMap::new();
        for path in candidates.iter().flatten() {
            *hits.entry(parent(path)).or_default() += 1;
        }
        candidates
            .into_iter()
            .map(|paths| {
                paths
                    .into_iter()
                    .rev()
                    .max_by_key(|path| hits[parent(path)])
            })
            .collect()
    }

    fn candidates(&self, segment: &Segment) -> Vec<&'a str> {
        if let ("django_migrations", [label, name, ..]) =
            (segment.table.as_str(), &segment.names[..])
        {
            let named = self
                .by_stem
                .get(name.as_str())
                .into_iter()
                .flatten()
                .copied();
            return named
                .filter(|path| self.is_in_django_app(path, label))
                .collect();
        }
        let by_stem = segment
            .names
            .iter()
            .filter_map(|name| self.by_stem.get(stem(file_name(name))));
        let by_revision = segment
            .names
            .iter()
            .filter_map(|name| self.by_revision.get(name));
        let versions = segment
            .names
            .iter()
            .enumerate()
            .filter(|(position, name)| *position == 0 || name.len() >= SHORTEST_VERSION);
        let by_prefix =
            versions.filter_map(|(_, name)| self.by_prefix.get(name.trim_start_matches('0')));
        by_stem
            .chain(by_revision)
            .chain(by_prefix)
            .next()
            .cloned()
            .unwrap_or_default()
    }

    /// Every app has a `0001_initial`, also those that are installed and not in the repository.
    fn is_in_django_app(&self, path: &str, label: &str) -> bool {
        let app = parent(parent(path));
        let settings = self.files.sample(&join(app, "apps.py")).unwrap_or_default();
        match regex!(r#"(?m)^\s+label\s*=\s*["'](\w+)"#).captures(&settings) {
            Some(declared) => declared[1] == *label,
            // An app at the top of the repository has the name of its checkout, which we do not know.
            None => app.is_empty() || file_name(app) == label || file_name(parent(path)) == label,
        }
    }
}
