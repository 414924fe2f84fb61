//! What rehearsal saw a statement do.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Change, Stop};
use crate::card::Card;

/// In PostgreSQL's order of strength.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum LockMode {
    AccessShare,
    RowShare,
    RowExclusive,
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}

/// The strongest lock that the transaction holds on an existing table or view.
#[derive(Clone, Debug)]
pub struct Lock {
    /// Its name before the pull request, which is the one that facts use.
    pub relation: String,
    pub is_table: bool,
    pub mode: LockMode,
    /// Where it was taken, as `path:line`, when that was an earlier statement.
    pub since: Option<String>,
    /// False when it is the documented level of a statement that cannot run in a transaction.
    pub observed: bool,
}

/// What one statement did to an existing table.
#[derive(Clone, Debug, Default)]
pub struct TableUse {
    pub table: String,
    pub rewritten: bool,
    pub truncated: bool,
    pub read_in_full: bool,
    pub indexes_built: Vec<String>,
    pub inserted: i64,
    pub updated: i64,
    pub deleted: i64,
    /// How many invented rows it had.
    pub rows: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerError {
    pub sqlstate: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// In characters from one.
    pub position: Option<usize>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub enum Outcome {
    #[default]
    Ran,
    /// The server refused it, for a reason that says something about the draft.
    Failed(ServerError),
    Stopped(Stop),
    /// It would touch the server, so it was never sent.
    Withheld,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunRecord {
    pub card_sha256: String,
    pub server_version: String,
    pub pinned_version: Option<u32>,
    pub engine: &'static str,
    /// `00000` on success, and null when the server gave no answer.
    pub sqlstate: Option<String>,
    pub message: Option<String>,
    pub ended: &'static str,
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub outcome: Outcome,
    pub run: Option<RunRecord>,
    pub before: Arc<Card>,
    pub after: Arc<Card>,
    pub changes: Vec<Change>,
    /// Whether its locks were read from the server, so that an empty list means that it took none.
    pub is_watched: bool,
    pub locks: Vec<Lock>,
    pub uses: Vec<TableUse>,
    pub notices: Vec<ServerError>,
    /// An error that the invented rows caused, and that the real rows may or may not.
    pub data_fault: Option<ServerError>,
    /// The session's setting, in milliseconds.
    pub lock_timeout: u64,
    /// Columns of existing tables that the pull request adds and has not written to, by table id and number.
    pub uniform_columns: BTreeSet<(i64, i64)>,
    /// Roles that only production has, and that were made for it.
    pub stubbed_roles: Vec<String>,
    /// The session's, which an earlier statement may have changed.
    pub search_path: Option<Vec<String>>,
}

impl Observation {
    /// Of a statement that changed nothing.
    pub fn of(outcome: Outcome, card: &Arc<Card>) -> Self {
        Self {
            outcome,
            run: None,
            before: card.clone(),
            after: card.clone(),
            changes: Vec::new(),
            is_watched: false,
            locks: Vec::new(),
            uses: Vec::new(),
            notices: Vec::new(),
            data_fault: None,
            lock_timeout: 0,
            uniform_columns: BTreeSet::new(),
            stubbed_roles: Vec::new(),
            search_path: None,
        }
    }
}

impl LockMode {
    pub fn blocks_writes(self) -> bool {
        self >= Self::Share
    }
}

impl fmt::Display for LockMode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::AccessShare => "ACCESS SHARE",
            Self::RowShare => "ROW SHARE",
            Self::RowExclusive => "ROW EXCLUSIVE",
            Self::ShareUpdateExclusive => "SHARE UPDATE EXCLUSIVE",
            Self::Share => "SHARE",
            Self::ShareRowExclusive => "SHARE ROW EXCLUSIVE",
            Self::Exclusive => "EXCLUSIVE",
            Self::AccessExclusive => "ACCESS EXCLUSIVE",
        })
    }
}

impl TableUse {
    pub fn is_long_work(&self) -> bool {
        !self.truncated && (self.rewritten || self.read_in_full || !self.indexes_built.is_empty())
    }

    pub fn rows_written(&self) -> i64 {
        self.inserted + self.updated + self.deleted
    }
}

impl ServerError {
    pub const UNSET_SETTING: &str = "unrecognized configuration parameter";

    /// Whether it says that something does not exist.
    pub fn is_missing_object(&self) -> bool {
        ["42P01", "42703", "42883", "42704", "3F000"].contains(&self.sqlstate.as_str())
    }

    pub fn missing_role(&self) -> Option<&str> {
        let name = self.message.strip_prefix("role \"")?.strip_suffix("\" does not exist");
        name.filter(|_| ["42704", "22023"].contains(&self.sqlstate.as_str()))
    }

    /// Whether it is about the engine or its limits, and so says nothing of the draft.
    pub fn is_about_the_engine(&self) -> bool {
        let classes = ["08", "25P03", "25P04", "3D", "53", "54001", "55P03", "57", "58", "F0", "HV", "XX", "42501"];
        let lacks = [
            "is not available",
            "not supported by this build",
            "unsupported XML",
            "is not supported on this platform",
            "wal_level",
            "prepared transactions are disabled",
        ];
        let is_installed_outside = [
            "tablespace \"",
            "collation \"",
            Self::UNSET_SETTING,
            "could not create locale",
            "language \"",
            "publication \"",
        ];
        classes.iter().any(|class| self.sqlstate.starts_with(class))
            || lacks.iter().any(|words| self.message.contains(words))
            || self.sqlstate != "42710" && is_installed_outside.iter().any(|start| self.message.starts_with(start))
    }

    /// Whether it would stand even if parts of the schema were missing.
    pub fn holds_on_any_schema(&self) -> bool {
        ["42601", "25001", "428C9"].contains(&self.sqlstate.as_str())
    }

    /// Whether other rows could have given another result.
    pub fn may_depend_on_rows(&self) -> bool {
        // A row's trigger may read a setting that only the application makes.
        ["21", "22", "23", "2F", "44", "P0"].iter().any(|class| self.sqlstate.starts_with(class))
            || self.message.starts_with(Self::UNSET_SETTING)
    }
}
