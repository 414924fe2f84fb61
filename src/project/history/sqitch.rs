//! Sqitch lists its changes in a plan.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::{Entry, find};
use crate::project::files::Files;
use crate::project::path::{join, parent};

pub fn entries(files: &dyn Files, directory: &str) -> Result<Vec<Entry>> {
    let top = if files.has(&join(directory, "sqitch.plan")) { directory } else { parent(directory) };
    let path = join(top, "sqitch.plan");
    if !files.has(&path) {
        return Ok(Vec::new());
    }
    let text = files.text(&path).with_context(|| format!("cannot read {path}"))?;
    let names: Vec<&str> = text
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| !name.starts_with(['%', '#']))
        .collect();
    let mut seen: HashMap<&str, usize> = HashMap::new();
    let mut entries = Vec::new();
    for (position, name) in names.iter().enumerate().filter(|(_, name)| !name.starts_with('@')) {
        let later = &names[position + 1..];
        // A reworked change keeps its old script under a tag that comes before the rework.
        let tags = later
            .iter()
            .position(|other| other == name)
            .map_or(&[][..], |rework| &later[..rework])
            .iter()
            .filter(|tag| tag.starts_with('@'));
        let tagged = tags
            .map(|tag| format!("{name}{tag}"))
            .rfind(|script| files.has(&join(top, &format!("deploy/{script}.sql"))));
        let script = tagged.unwrap_or(name.to_string());
        let key = format!("{name}#{}", seen.entry(name).and_modify(|count| *count += 1).or_insert(1));
        let entry = Entry::new(&join(top, &format!("deploy/{script}.sql")), &key);
        entries.push(Entry {
            down: find(files, &join(top, &format!("revert/{script}.sql"))),
            key,
            rank: Vec::new(),
            ..entry
        });
    }
    Ok(entries)
}
