//! Drizzle lists its migrations in a journal, and runs all that are pending in one transaction.

use serde::Deserialize;

use super::layout::find;
use super::{Tool, USUAL};
use crate::error::{Error, Result, ResultExt};
use crate::project::files::Files;
use crate::project::migration::MigrationFile;
use crate::project::path::{join, parent};

const JOURNAL: &str = "meta/_journal.json";

pub const TOOL: Tool = Tool {
    name: "drizzle",
    shown_directory: |_, path| (path == join(parent(parent(path)), JOURNAL)).then(|| parent(parent(path))),
    recognises: |candidate| candidate.has(JOURNAL),
    declared_product: |files, directory| read_journal(files, directory).ok()?.dialect,
    has_manifest: true,
    list,
    joins_files: true,
    bookkeeping: "CREATE SCHEMA drizzle; \
        CREATE TABLE drizzle.__drizzle_migrations (id serial PRIMARY KEY, hash text NOT NULL, created_at bigint)",
    way_out_of_transaction: "Run it by hand: drizzle always opens a transaction.",
    ..USUAL
};

#[derive(Deserialize)]
struct Journal {
    dialect: Option<String>,
    entries: Vec<JournalEntry>,
}

#[derive(Deserialize)]
struct JournalEntry {
    tag: String,
    #[serde(default)]
    when: u128,
}

fn read_journal(files: &dyn Files, directory: &str) -> Result<Journal> {
    let path = join(directory, JOURNAL);
    let journal = files.text(&path).and_then(|text| serde_json::from_str(&text).map_err(Error::input));
    journal.during(format!("cannot read {path}"))
}

fn list(files: &dyn Files, directory: &str) -> Result<Vec<MigrationFile>> {
    if files.under(directory).next().is_none() {
        return Ok(Vec::new());
    }
    let migration = |listed: &JournalEntry| {
        let path = join(directory, &format!("{}.sql", listed.tag));
        MigrationFile {
            rank: vec![listed.when],
            ..MigrationFile::new(&find(files, &path).unwrap_or(path), &listed.tag)
        }
    };
    Ok(read_journal(files, directory)?.entries.iter().map(migration).collect())
}
