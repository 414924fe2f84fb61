//! What can go wrong in a review, by whose fault it is. That decides what happens next.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// A file or an argument is at fault. Another attempt would meet the same, so its author is told.
    #[error("{0}")]
    Input(String),
    /// A full disk, a killed engine, a failed read. The review is tried again, and nothing of this attempt is cached or
    /// published.
    #[error(
        "{0} (this is trouble on the machine that runs sqlvouch, and says nothing of the change; try again)"
    )]
    Machine(String),
    /// A fault in this program.
    #[error("{0} (this is a fault in sqlvouch; please report it)")]
    Internal(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A file's content, or why its author has made that impossible to read.
pub type Readable<T> = std::result::Result<T, String>;

impl Error {
    pub fn input(cause: impl Display) -> Self {
        Self::Input(format!("{cause:#}"))
    }

    pub fn machine(cause: impl Display) -> Self {
        Self::Machine(format!("{cause:#}"))
    }
}

/// Every message about a file that is too large for us has these words.
pub const PAST_A_LIMIT: &str = "the limit";

/// Returns an error of the input unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::Input(format!($($message)+)));
        }
    };
}
pub(crate) use require;

pub trait ResultExt<T> {
    /// Puts what was being done in front of the cause, and keeps whose fault it is.
    fn during(self, work: impl Display) -> Result<T>;

    /// Hands over a fault of the input for the caller to report. Any other error still ends the review.
    fn readable(self) -> Result<Readable<T>>;
}

impl<T> ResultExt<T> for Result<T> {
    fn during(self, work: impl Display) -> Result<T> {
        self.map_err(|error| match error {
            Error::Input(cause) => Error::Input(format!("{work}: {cause}")),
            Error::Machine(cause) => Error::Machine(format!("{work}: {cause}")),
            Error::Internal(cause) => Error::Internal(format!("{work}: {cause}")),
        })
    }

    fn readable(self) -> Result<Readable<T>> {
        match self {
            Ok(value) => Ok(Ok(value)),
            Err(Error::Input(cause)) => Ok(Err(cause)),
            Err(other) => Err(other),
        }
    }
}
