//! One migration of a history, before it is read.

use std::ops::Range;

use chrono::{NaiveDateTime, TimeDelta};
use regex::regex;

use super::path::{file_name, is_sql, join, parent};
use crate::sql::lines;

#[derive(Clone, Debug, Default)]
pub struct MigrationFile {
    pub path: String,
    /// What makes it the same migration on two branches.
    pub key: String,
    /// What the tool records. No two may share one.
    pub version: String,
    /// Its place in the order, where the name or the journal gives one.
    pub rank: Vec<u128>,
    pub down: Option<String>,
    /// A file beside it that says how it runs.
    pub sidecar: Option<String>,
    /// The lines that it takes, when a file holds several.
    pub lines: Option<Range<usize>>,
    /// Written in a language that we do not run.
    pub is_code: bool,
    /// Runs again whenever it is edited.
    pub is_repeatable: bool,
    /// It holds all that came before it. A new database starts from it, and any other skips it.
    pub is_snapshot: bool,
    /// A line that says how it runs, which another file gives it.
    pub header: String,
}

impl MigrationFile {
    pub fn new(path: &str, version: &str) -> Self {
        let rank = version
            .split(['.', '_'])
            .map_while(|part| part.parse().ok())
            .collect();
        Self {
            rank,
            version: version.into(),
            ..Self::listed(path, path)
        }
    }

    /// One whose place comes from a list, in which it has this key.
    pub fn listed(path: &str, key: &str) -> Self {
        Self {
            path: path.into(),
            key: key.into(),
            version: key.into(),
            is_code: !is_sql(path),
            ..Self::default()
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.path)
            .chain(&self.down)
            .chain(&self.sidecar)
    }
}

/// The other lines are left empty, so that line numbers stay right.
pub fn keep_lines<'a>(
    text: &'a str,
    mut keep: impl FnMut(usize, &'a str) -> Option<&'a str>,
) -> String {
    let mut kept = String::new();
    for (number, (line, end)) in lines::with_ends(text).enumerate() {
        // A lone CR and the LF of an emptied line would make one line end.
        match keep(number, line) {
            Some(line) => kept.extend([line, end]),
            None => kept += "\r\n",
        }
    }
    kept
}

/// What a new database runs.
pub fn from_last_snapshot(mut history: Vec<MigrationFile>) -> Vec<MigrationFile> {
    let start = history
        .iter()
        .rposition(|file| file.is_snapshot)
        .unwrap_or(0);
    let later = history.split_off(start);
    history.retain(|file| file.is_repeatable);
    [history, later].concat()
}

/// The name of a file or a directory that starts with a version, in its parts.
pub struct VersionedName<'a> {
    pub version: String,
    /// With the mark that sets it off from the version.
    pub title: &'a str,
    pub extension: &'a str,
}

impl<'a> VersionedName<'a> {
    /// With the version that comes `by` places after the path's own. A number keeps its leading zeros, and a time stays one.
    pub fn later_than(path: &'a str, by: usize) -> Option<Self> {
        let parts = regex!(r"^([UV]?(?:\d+[-.])*)(\d+)([^.]*)(.*)$").captures(file_name(path))?;
        let (_, [start, digits, title, extension]) = parts.extract();
        let own = format!("{start}{digits}");
        let as_time = ["%Y%m%d%H%M%S", "%Y-%m-%d-%H%M%S"]
            .into_iter()
            .find_map(|format| {
                let time = NaiveDateTime::parse_from_str(&own, format).ok()?;
                let is_written_in_full = time.format(format).to_string() == own;
                is_written_in_full.then(|| {
                    (time + TimeDelta::seconds(by as i64))
                        .format(format)
                        .to_string()
                })
            });
        let number = digits.parse::<u128>().ok()?.checked_add(by as u128)?;
        let version = as_time.unwrap_or(format!("{start}{number:0width$}", width = digits.len()));
        Some(Self {
            version,
            title,
            extension,
        })
    }
}

/// A path for a draft that follows a migration, whose number is in its own name or in its directory's.
pub fn path_after(last: &str) -> Option<String> {
    let later = |path: &str| {
        let VersionedName {
            version,
            title,
            extension,
        } = VersionedName::later_than(path, 1)?;
        let separator = regex!("^(_+|-)")
            .find(title)
            .map_or("_", |found| found.as_str());
        Some(join(
            parent(path),
            &format!("{version}{separator}draft{extension}"),
        ))
    };
    later(last)
        .or_else(|| Some(join(&later(parent(last))?, file_name(last))))
        .filter(|path| is_sql(path))
}

#[cfg(test)]
mod tests {
    use super::path_after;

    #[test]
    fn a_draft_takes_the_next_number() {
        assert_eq!(
            path_after("db/0009_index.up.sql").unwrap(),
            "db/0010_draft.up.sql"
        );
        assert_eq!(
            path_after("db/V1.2__index.sql").unwrap(),
            "db/V1.3__draft.sql"
        );
        assert_eq!(
            path_after("db/20240101_keys/migration.sql").unwrap(),
            "db/20240102_draft/migration.sql"
        );
        assert_eq!(path_after("deploy/index.sql"), None);
    }
}
