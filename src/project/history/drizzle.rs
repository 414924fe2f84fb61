//! Drizzle lists its migrations in a journal.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Entry, find};
use crate::project::files::Files;
use crate::project::path::join;

#[derive(Deserialize)]
pub struct Journal {
    #[serde(default)]
    pub dialect: String,
    entries: Vec<JournalEntry>,
}

#[derive(Deserialize)]
struct JournalEntry {
    tag: String,
    #[serde(default)]
    when: u128,
}

pub fn read_journal(files: &dyn Files, directory: &str) -> Result<Journal> {
    let path = join(directory, "meta/_journal.json");
    files.text(&path).and_then(|text| Ok(serde_json::from_str(&text)?)).with_context(|| format!("cannot read {path}"))
}

pub fn entries(files: &dyn Files, directory: &str) -> Result<Vec<Entry>> {
    if files.under(directory).next().is_none() {
        return Ok(Vec::new());
    }
    let entry = |listed: &JournalEntry| {
        let path = join(directory, &format!("{}.sql", listed.tag));
        Entry { rank: vec![listed.when], ..Entry::new(&find(files, &path).unwrap_or(path), &listed.tag) }
    };
    Ok(read_journal(files, directory)?.entries.iter().map(entry).collect())
}
