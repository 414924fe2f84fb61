//! The plain data that rules read: a migration, its settings, and what was observed.

mod changes;
mod migration;
mod observation;
mod settings;

use crate::ledger::{Entry, Kind, Source};
pub use changes::{Change, Noun, Transition, changes};
pub use migration::{Certainty, Migration, Script, Sending, Transaction};
pub use observation::{Lock, LockMode, Observation, Outcome, RunRecord, ServerError, TableUse};
pub use settings::{Profile, RuleSetting, Settings};

/// Why a statement cannot be given a verdict on the rehearsal's word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopKind {
    HashMissing,
    HashMismatch,
    FlagsOmitted,
    VersionDiffers,
    ClassUnknown,
    RollbackUnproven,
    CatalogGap,
    Refused,
    Placeholder,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub kind: StopKind,
    /// The cause and the way out.
    pub text: String,
    /// A line for the configuration or the SQL that settles it.
    pub line: Option<String>,
}

impl Stop {
    pub fn new(kind: StopKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), line: None }
    }

    pub fn with_line(self, line: impl Into<String>) -> Self {
        Self { line: Some(line.into()), ..self }
    }
}

impl StopKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::HashMissing => "hash missing",
            Self::HashMismatch => "hash mismatch",
            Self::FlagsOmitted => "flags omitted",
            Self::VersionDiffers => "version differs",
            Self::ClassUnknown => "class unknown",
            Self::RollbackUnproven => "rollback unproven",
            Self::CatalogGap => "catalog gap",
            Self::Refused => "rehearsal refused",
            Self::Placeholder => "unfilled placeholder",
        }
    }
}

/// A statement of a query file that the pull request leaves alone, and that no longer prepares.
#[derive(Clone, Debug)]
pub struct BrokenQuery {
    pub place: String,
    pub error: ServerError,
}

impl BrokenQuery {
    pub fn entry(&self) -> Entry {
        Entry::new(Source::Rehearsal, Kind::QueryBroken, &self.place)
            .value(format!("{}: {}", self.error.sqlstate, self.error.message))
    }
}

/// A part of the history that the rebuilt schema lacks.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Gap {
    pub path: String,
    pub cause: String,
    /// A statement that would supply what is missing, when the error shows one.
    pub setup: Option<String>,
    /// Whether any server would refuse the statement.
    pub is_certain: bool,
}

impl Gap {
    pub fn new(path: &str, cause: impl Into<String>) -> Self {
        Self { path: path.to_owned(), cause: cause.into(), setup: None, is_certain: false }
    }
}
