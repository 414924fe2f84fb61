//! Prisma has a directory for each migration, with `migration.sql` in it.

use super::layout::{directory_above, in_directories};
use super::write::directory_for_each;
use super::{Tool, USUAL};
use crate::project::files::Files;
use crate::project::migration::MigrationFile;
use crate::project::path::join;
use crate::sql::Statement;
use crate::sql::script::{Certainty, Script, Sending};

const FILE: &str = "migration.sql";

pub const TOOL: Tool = Tool {
    name: "prisma",
    shown_directory: |_, path| directory_above(path, FILE),
    recognises: |candidate| !list(candidate.files, candidate.directory).is_empty(),
    declared_product,
    list: |files, directory| Ok(list(files, directory)),
    has_checksums: true,
    cut: |statements, _| cut(statements),
    bookkeeping: "CREATE TABLE _prisma_migrations (id varchar(36) PRIMARY KEY, checksum varchar(64) NOT NULL, \
        finished_at timestamptz, migration_name varchar(255) NOT NULL, logs text, rolled_back_at timestamptz, \
        started_at timestamptz NOT NULL DEFAULT now(), applied_steps_count integer NOT NULL DEFAULT 0)",
    write: |migration, _, steps| directory_for_each(migration, steps),
    ..USUAL
};

fn list(files: &dyn Files, directory: &str) -> Vec<MigrationFile> {
    in_directories(files, directory, FILE, str::to_owned)
}

fn declared_product(files: &dyn Files, directory: &str) -> Option<String> {
    let lock: toml::Table = files.sample(&join(directory, "migration_lock.toml"))?.parse().ok()?;
    Some(lock.get("provider")?.as_str()?.to_owned())
}

/// Some versions send a file as one string and others do not, and the files do not say which this is.
fn cut(statements: Vec<Statement>) -> Script {
    Script { certainty: Certainty::Guessed, ..Script::cut(statements, Sending { wraps: false, as_one_string: true }) }
}
