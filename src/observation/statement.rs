//! What rehearsal saw a statement do.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::contrast::Contrast;
use super::{Change, RowTrials, ServerError, SqlState, Stop};
use crate::analysis::index::SequentialScan;
use crate::card::name::QualifiedName;
use crate::card::{Card, Id};
use crate::sql::bind::SourceId;

/// In PostgreSQL's order of strength.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "title_case")]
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
#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    /// Its name before the pull request, which is the one that facts use.
    pub relation: QualifiedName,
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
    pub table: QualifiedName,
    pub rewritten: bool,
    pub truncated: bool,
    pub read_in_full: bool,
    /// It was read in full about once for each row of another table, or of itself.
    pub read_for_each_row: bool,
    pub indexes_built: Vec<String>,
    pub inserted: i64,
    pub updated: i64,
    pub deleted: i64,
    /// How many invented rows it had.
    pub rows: i64,
    /// No row could be invented for it, though no fact says that it is empty.
    pub is_unfilled: bool,
}

/// A statement inside a `DO` block or a function.
#[derive(Clone, Debug)]
pub struct CodeStep {
    /// In a function, that of the statement which calls it.
    pub line: usize,
    /// Its first line.
    pub text: String,
}

/// Rows that the server took, and what a query that adds up a join gave on them.
#[derive(Clone, Debug)]
pub struct Counterexample {
    /// The sources of the query that give a row several matches.
    pub repeaters: Vec<SourceId>,
    /// The `INSERT` statements, with the repeats last.
    pub script: String,
    pub answer: String,
    pub answer_without_repeats: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    RolledBack,
    Discarded,
}

#[derive(Clone, Debug, Default)]
pub enum Outcome {
    #[default]
    Ran,
    /// The server refused it, for a reason that says something about the statement.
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
    pub sqlstate: Option<SqlState>,
    pub message: Option<String>,
    pub ended: Ending,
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
    /// Those of them by which `IF NOT EXISTS` skipped an object that is as the statement defines it.
    pub harmless_skips: Vec<ServerError>,
    /// An error that the invented rows caused, and that the real rows may or may not.
    pub data_fault: Option<ServerError>,
    /// The session's setting, in milliseconds.
    pub lock_timeout: u64,
    /// Columns of existing tables that the pull request adds and has not written to, as the ids of table and column.
    pub uniform_columns: BTreeSet<(Id, Id)>,
    /// Those of them that were null in every row when it began.
    pub null_columns: BTreeSet<(Id, Id)>,
    /// Those of `uniform_columns` that are null in every row.
    pub null_columns_after: BTreeSet<(Id, Id)>,
    /// Whether an earlier statement may have copied rows of an existing table into a new or temporary one.
    pub follows_a_copy: bool,
    /// Each existing table into which an earlier statement has copied all of another, with that other.
    pub copies: Vec<(QualifiedName, QualifiedName)>,
    /// The existing tables that have rows before any is invented, by their names before the pull request.
    pub filled_by_history: Arc<BTreeSet<QualifiedName>>,
    /// What it did when it was led to a step of its code that only production may come to.
    pub forced_branches: Vec<(CodeStep, Observation)>,
    /// The steps of its code that production may run and rehearsal could not, each with the error if it was tried.
    pub unseen_steps: Vec<(CodeStep, Option<ServerError>)>,
    pub row_trials: RowTrials,
    pub contrasts: Vec<Contrast>,
    /// The checks that it adds or validates, and that the planner proves from those which production has.
    pub implied_checks: BTreeSet<String>,
    /// Roles that only production has, and that were made for it.
    pub stubbed_roles: Vec<String>,
    /// The session's, which an earlier statement may have changed.
    pub search_path: Option<Vec<String>>,
    /// Empty unless the card left a doubt about an index, and the planner was asked.
    pub sequential_scans: Vec<SequentialScan>,
    pub counterexamples: Vec<Counterexample>,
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
            harmless_skips: Vec::new(),
            data_fault: None,
            lock_timeout: 0,
            uniform_columns: BTreeSet::new(),
            null_columns: BTreeSet::new(),
            null_columns_after: BTreeSet::new(),
            follows_a_copy: false,
            copies: Vec::new(),
            filled_by_history: Arc::default(),
            forced_branches: Vec::new(),
            unseen_steps: Vec::new(),
            row_trials: RowTrials::default(),
            contrasts: Vec::new(),
            implied_checks: BTreeSet::new(),
            stubbed_roles: Vec::new(),
            search_path: None,
            sequential_scans: Vec::new(),
            counterexamples: Vec::new(),
        }
    }
}

impl LockMode {
    pub fn blocks_writes(self) -> bool {
        self >= Self::Share
    }

    /// Whether a query or a write that asks for `wanted` has to wait for this.
    pub fn keeps_out(self, wanted: Self) -> bool {
        match wanted {
            Self::AccessShare => self == Self::AccessExclusive,
            Self::RowShare => self >= Self::Exclusive,
            _ => self.blocks_writes(),
        }
    }
}

impl std::fmt::Display for LockMode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&<&str>::from(self).to_uppercase())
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
