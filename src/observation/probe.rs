//! Ordinary statements, sent as a client would send them, before the migrations and after.

use super::{ServerError, SqlState};
use crate::card::name::QualifiedName;

/// They sort with the plainest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    /// A table, a view, or the signature of a function.
    pub subject: QualifiedName,
    pub sender: Sender,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sender {
    /// The role that runs the migrations, which row security does not hold back.
    Migrator,
    /// A table's owner, for whom row security is forced.
    Owner,
    Role(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Read,
    /// It names every column that no sequence fills.
    Insert,
    Update,
    Delete,
    Call,
    /// It gives a column a value that one of the table's triggers looks for.
    InsertOf {
        column: String,
        value: String,
    },
    UpdateTo {
        column: String,
        value: String,
    },
    /// It counts the row only if that differs afterwards. Only a table with a trigger before updates gets it.
    UpdateThatShows,
    /// It deletes the rows of this table that the subject's refer to, and counts one only if no row is left without
    /// its parent. Only a table with a trigger before deletes gets it.
    DeleteOfParent(String),
    /// It names only the columns that were required before the pull request.
    InsertOfRequiredColumns,
    /// It names every column that could be written before the pull request.
    InsertOfOldColumns,
    /// It compares this column with a value of its old type.
    Filter(String),
    RefreshConcurrently,
    /// It gives this column a value that only its new type can hold.
    InsertOfWiderValue(String),
    /// It counts the rows that hold the next value of this column's sequence, or a later one.
    DrawKey(String),
    /// It counts this column's distinct values.
    CountValues(String),
    /// It counts the rows that a table has before the probes give it any.
    CountRows,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Rows(i64),
    /// A sequence gave this value, and it or a later one is in use.
    KeyInUse {
        next: i64,
        is_itself_taken: bool,
    },
    Refused(Box<ServerError>),
    /// The role has no grant on the subject.
    NoGrant,
    /// The probe could not be made.
    Unknown,
    /// It met the deadline twice.
    TimedOut,
    /// The probes ran into a limit before it was sent.
    LeftOut,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub reply: Reply,
    /// How many rows the subject had.
    pub of_rows: i64,
    /// The columns that the probe left out or gave a null.
    pub unsupplied: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ProbeResult {
    pub probe: Probe,
    /// `None` if the subject or the role is new.
    pub before: Option<Attempt>,
    pub after: Attempt,
    /// The position of the statement that most likely made the difference.
    pub culprit: usize,
}

impl Action {
    /// The same write without its special value, if it has one.
    pub fn plain_form(&self) -> Option<Self> {
        match self {
            Self::InsertOf { .. } => Some(Self::Insert),
            Self::UpdateTo { .. } | Self::UpdateThatShows => Some(Self::Update),
            _ => None,
        }
    }

    /// Whether only a client that was written for the old schema would send it.
    pub fn is_of_an_old_client(&self) -> bool {
        matches!(
            self,
            Self::InsertOfRequiredColumns
                | Self::InsertOfOldColumns
                | Self::Filter(_)
                | Self::RefreshConcurrently
        )
    }
}

impl Reply {
    pub fn error(&self) -> Option<&ServerError> {
        if let Self::Refused(error) = self {
            Some(error)
        } else {
            None
        }
    }

    /// How many rows the sender reached. `None` where that says nothing about its rights.
    pub fn rows_reached(&self) -> Option<i64> {
        match self {
            Self::Rows(rows) => Some(*rows),
            Self::NoGrant => Some(0),
            Self::Refused(error) if error.sqlstate == SqlState::INSUFFICIENT_PRIVILEGE => Some(0),
            _ => None,
        }
    }
}

impl ProbeResult {
    pub fn worked_before(&self) -> bool {
        self.before
            .as_ref()
            .is_some_and(|before| matches!(before.reply, Reply::Rows(_)))
    }

    /// Whether the sender reaches more rows than before, or fewer. The migration may itself add or delete rows, so those
    /// out of its reach must have changed too.
    pub fn change_of_reach(&self) -> Option<std::cmp::Ordering> {
        let before = self.before.as_ref()?;
        let (had, has) = (
            before.reply.rows_reached()?,
            self.after.reply.rows_reached()?,
        );
        let is_all_or_nothing = matches!(self.probe.action, Action::Insert | Action::Call);
        let missed_before = before.of_rows - had;
        let misses_now = self.after.of_rows - has;
        let direction = has.cmp(&had);
        (direction.is_ne() && (is_all_or_nothing || missed_before.cmp(&misses_now) == direction))
            .then_some(direction)
    }
}
