//! Diesel has a directory for each migration, with `up.sql`, `down.sql` and perhaps `metadata.toml`.

use super::layout::{directory_above, in_directories};
use super::write::{self, OptOut, Resumption, Writer};
use super::{Direction, Tool, USUAL, as_one_string};
use crate::project::files::Files;
use crate::project::migration::MigrationFile;
use crate::project::path::{join, parent};

const UP: &str = "up.sql";

pub const TOOL: Tool = Tool {
    name: "diesel",
    shown_directory: |_, path| directory_above(path, UP),
    recognises: |candidate| !list(candidate.files, candidate.directory).is_empty(),
    list: |files, directory| Ok(list(files, directory)),
    opts_out,
    cut: as_one_string,
    bookkeeping: "CREATE TABLE __diesel_schema_migrations (version varchar(50) PRIMARY KEY, \
        run_on timestamp NOT NULL DEFAULT current_timestamp)",
    way_out_of_transaction: "Give it a migration of its own, with `run_in_transaction = false` in `metadata.toml`.",
    writer: Some(&Writer {
        resumption: Resumption::OneStatementOnly,
        opt_out: OptOut::Sidecar {
            path: metadata_beside,
            line: "run_in_transaction = false",
        },
        later_path: write::in_later_directory,
        ..write::USUAL
    }),
    ..USUAL
};

fn metadata_beside(up: &str) -> String {
    join(parent(up), "metadata.toml")
}

fn list(files: &dyn Files, directory: &str) -> Vec<MigrationFile> {
    let version = |name: &str| name.split('_').next().unwrap_or_default().replace('-', "");
    let mut migrations = in_directories(files, directory, UP, version);
    for migration in &mut migrations {
        migration.sidecar = Some(metadata_beside(&migration.path)).filter(|path| files.has(path));
    }
    migrations
}

fn opts_out(direction: &Direction) -> bool {
    let metadata = direction.sidecar.parse::<toml::Table>();
    metadata.is_ok_and(|metadata| metadata.get("run_in_transaction") == Some(&false.into()))
}
