//! Liquibase has changelogs that include one another, and several changesets in a file.

use std::collections::BTreeSet;

use anyhow::Result;
use regex::{Captures, regex};

use super::Entry;
use crate::project::files::Files;
use crate::project::path::{ancestors, file_name, is_sql, join, normalise, parent};

pub fn is_changelog(path: &str) -> bool {
    let name = file_name(path).to_lowercase();
    let is_named = name.contains("changelog")
        || name.starts_with("master.") && ["changelog", "liquibase"].iter().any(|word| path.contains(word));
    is_named && ["xml", "yaml", "yml", "json", "sql"].iter().any(|extension| name.ends_with(&format!(".{extension}")))
}

pub fn entries(files: &dyn Files, directory: &str) -> Result<Vec<Entry>> {
    let mut masters: Vec<&String> =
        files.under(directory).filter(|path| parent(path) == directory && is_changelog(path)).collect();
    masters.sort_by_key(|path| {
        (!["master", "root", "main"].iter().any(|word| file_name(path).contains(word)), is_sql(path), path.len())
    });
    let mut pending: Vec<String> = match masters.first() {
        Some(master) => vec![master.to_string()],
        None => files.under(directory).filter(|path| is_sql(path)).cloned().collect(),
    };
    pending.reverse();
    let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some(path) = pending.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        let Ok(text) = files.text(&path) else {
            entries.push(Entry::new(&path, &path));
            continue;
        };
        if is_sql(&path) {
            entries.extend(changesets(&path, &text));
            continue;
        }
        let mut included = Vec::new();
        let text = regex!(r"(?s)<!--.*?-->|(?m:^\s*#.*?$)").replace_all(&text, "").into_owned();
        let include = regex!(
            r#"(?s)\b(include(?:All)?|changeSet)\b(?:[^>{]{0,200}?\{?[^>{}]{0,200}?\b(?:file|path)"?\s*[=:]\s*["']?([^"'\s,]+))?"#
        );
        for found in include.captures_iter(&text) {
            match (&found[1], found.get(2)) {
                ("changeSet", _) | (_, None) => {}
                (_, Some(target)) => included.extend(included_files(files, &path, target.as_str())),
            }
        }
        let inline = text.matches("changeSet").count() - text.matches("</changeSet").count();
        entries.extend((0..inline).map(|number| format!("{path}#{number}")).map(|key| Entry {
            key: key.clone(),
            rank: Vec::new(),
            ..Entry::new(&path, &key)
        }));
        pending.extend(included.into_iter().rev());
    }
    Ok(entries)
}

/// A path is relative to the changelog or to the class path, which is some directory above it.
fn included_files(files: &dyn Files, changelog: &str, target: &str) -> Vec<String> {
    let target = target.trim_start_matches("classpath:").trim_start_matches("classpath*:");
    let bases = ancestors(parent(changelog));
    let matches = |path: String| if files.has(&path) { vec![path] } else { files.under(&path).cloned().collect() };
    let found = bases.map(|base| matches(normalise(&join(base, target)))).find(|paths| !paths.is_empty());
    found.unwrap_or_else(|| vec![normalise(&join(parent(changelog), target))])
}

fn changesets(path: &str, text: &str) -> Vec<Entry> {
    let changeset = regex!(r"(?i)^\s*--\s*changeset\s+(\S+)(.*runOnChange:true)?");
    let starts: Vec<_> =
        text.lines().enumerate().filter_map(|(number, line)| Some((number, changeset.captures(line)?))).collect();
    if starts.is_empty() {
        return vec![Entry { rank: Vec::new(), ..Entry::new(path, path) }];
    }
    let ends = starts.iter().skip(1).map(|(number, _)| *number).chain([usize::MAX]);
    let entry = |((start, found), end): (&(usize, Captures), usize)| {
        let key = format!("{path}#{}", &found[1]);
        Entry {
            lines: Some(*start..end),
            is_repeatable: found.get(2).is_some(),
            rank: Vec::new(),
            key: key.clone(),
            ..Entry::new(path, &key)
        }
    };
    starts.iter().zip(ends).map(entry).collect()
}
