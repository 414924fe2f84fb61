//! The migration tools. Each has one file, which says how it is recognised, in what order it applies migrations, how it
//! sends them, and how a fix is written for it.

mod atlas;
mod dbmate;
mod diesel;
mod drizzle;
mod flyway;
mod golang_migrate;
mod goose;
mod layout;
mod liquibase;
mod plain;
mod prisma;
mod sections;
mod sqitch;
mod sqlx;
mod supabase;
mod write;

use super::files::Files;
use super::migration::MigrationFile;
use crate::error::Result;
use crate::settings::Platform;
use crate::sql::script::{Script, Sending};
use crate::sql::{Statement, StatementKind};
pub use layout::{Candidate, by_name, is_numbered};
pub use write::{NewFile, Step};

pub const PLAIN: &Tool = &plain::TOOL;

/// A directory belongs to the first that recognises it.
pub const ALL: [&Tool; 13] = [
    &sqitch::TOOL,
    &drizzle::TOOL,
    &liquibase::TOOL,
    &prisma::TOOL,
    &diesel::TOOL,
    &flyway::TOOL,
    &supabase::TOOL,
    &goose::TOOL,
    &dbmate::TOOL,
    &atlas::TOOL,
    &sqlx::TOOL,
    &golang_migrate::TOOL,
    PLAIN,
];

type UpAndDown = (String, Option<String>);

#[derive(Debug)]
pub struct Tool {
    pub name: &'static str,

    /// The directory of migrations that this file is a sign of.
    pub shown_directory: for<'a> fn(&dyn Files, &'a str) -> Option<&'a str>,
    pub recognises: fn(&Candidate) -> bool,
    /// The database product that its own settings name for a directory.
    pub declared_product: fn(&dyn Files, &str) -> Option<String>,
    /// Whether a file lists its migrations, so that all directories below that one are part of the same history.
    pub has_manifest: bool,

    /// The migrations of a directory, in the order in which it applies them.
    pub list: fn(&dyn Files, &str) -> Result<Vec<MigrationFile>>,
    /// Whether it refuses to run after an applied file has changed.
    pub has_checksums: bool,

    /// Divides a file's text into its up and its down, and keeps the line numbers of both.
    pub directions: fn(&str) -> Result<UpAndDown>,
    /// Whether a file gets out of the tool's transaction.
    pub opts_out: fn(&Direction) -> bool,
    /// Puts statements in their transactions, given what `opts_out` says.
    pub cut: fn(Vec<Statement>, bool) -> Script,
    /// Whether all pending files share one transaction.
    pub joins_files: bool,
    pub psql: Psql,
    /// The placeholders that it fills without being told their values.
    pub placeholders: &'static [(&'static str, &'static str)],

    pub search_path: &'static [&'static str],
    /// Its own table, which real migrations refer to. A dump makes this itself.
    pub bookkeeping: &'static str,
    /// What its platform has before the first migration, and no dump holds.
    pub platform: &'static str,
    /// How clients reach a database on that platform.
    pub clients: Option<&'static Platform>,

    /// What to do with a statement that cannot run in a transaction.
    pub way_out_of_transaction: &'static str,
    /// The files that replace a migration, given its present text. The first has its path. `None` where the tool cannot
    /// express the steps.
    pub write: fn(&MigrationFile, &str, &[Step]) -> Option<Vec<NewFile>>,
}

/// One direction of a migration, before it is cut into transactions.
pub struct Direction<'a> {
    pub text: &'a str,
    /// The text of the file beside it that says how it runs, or nothing.
    pub sidecar: &'a str,
    pub statements: &'a [Statement],
}

/// Whether a tool's files go through psql, which takes lines such as `\set` for itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Psql {
    Always,
    /// We do not know what runs them.
    Perhaps,
    Never,
}

const A_MIGRATION_OF_ITS_OWN: &str = "Give it a migration of its own, with no `BEGIN`.";

/// What most tools do.
const USUAL: Tool = Tool {
    name: "",
    shown_directory: |_, _| None,
    recognises: |_| false,
    declared_product: |_, _| None,
    has_manifest: false,
    list: |files, directory| Ok(layout::by_number(files, directory)),
    has_checksums: false,
    directions: |text| Ok((text.to_owned(), None)),
    opts_out: |_| false,
    cut: one_by_one,
    joins_files: false,
    psql: Psql::Never,
    placeholders: &[],
    search_path: &["public"],
    bookkeeping: "",
    platform: "",
    clients: None,
    way_out_of_transaction: A_MIGRATION_OF_ITS_OWN,
    write: |_, _, _| None,
};

/// In a transaction, one statement at a time.
fn one_by_one(statements: Vec<Statement>, opts_out: bool) -> Script {
    Script::cut(statements, Sending { wraps: !opts_out, as_one_string: false })
}

/// In a transaction, the whole file at once.
fn as_one_string(statements: Vec<Statement>, opts_out: bool) -> Script {
    Script::cut(statements, Sending { wraps: !opts_out, as_one_string: true })
}

fn cannot_be_in_a_transaction(statement: &Statement) -> bool {
    statement.is_concurrent() || statement.kind == StatementKind::Vacuum
}
