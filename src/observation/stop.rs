//! Why a rehearsal's word cannot be taken.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum StopKind {
    #[strum(to_string = "hash missing")]
    HashMissing,
    #[strum(to_string = "hash mismatch")]
    HashMismatch,
    #[strum(to_string = "flags omitted")]
    FlagsOmitted,
    #[strum(to_string = "version differs")]
    VersionDiffers,
    #[strum(to_string = "class unknown")]
    ClassUnknown,
    #[strum(to_string = "rollback unproven")]
    RollbackUnproven,
    #[strum(to_string = "catalog gap")]
    CatalogGap,
    #[strum(to_string = "rehearsal refused")]
    Refused,
    #[strum(to_string = "unfilled placeholder")]
    Placeholder,
}

/// It holds a statement.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub kind: StopKind,
    /// The cause and the way out.
    pub text: String,
    /// A line for the configuration or the SQL that settles it.
    pub line: Option<String>,
    /// Rehearsal ran out of time or memory, which says nothing of whether the statement is meant for this database.
    pub is_about_a_limit: bool,
}

impl Stop {
    pub fn new(kind: StopKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            text: text.into(),
            line: None,
            is_about_a_limit: false,
        }
    }

    pub fn with_line(self, line: impl Into<String>) -> Self {
        Self {
            line: Some(line.into()),
            ..self
        }
    }
}

/// A part of the history that the rebuilt schema lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// The file, with the line if one statement failed.
    pub path: String,
    pub cause: String,
    /// A statement that would supply what is missing, when the error shows one.
    pub setup: Option<String>,
    /// The name of the placeholder that has no value, if that is the cause.
    pub placeholder: Option<String>,
    /// Whether any server would refuse the statement.
    pub is_certain: bool,
    /// It met a limit of time or memory, so another replay may not have it.
    pub may_pass: bool,
}

impl Gap {
    pub fn new(path: &str, cause: impl Into<String>) -> Self {
        Self {
            path: path.to_owned(),
            cause: cause.into(),
            setup: None,
            placeholder: None,
            is_certain: false,
            may_pass: false,
        }
    }
}
