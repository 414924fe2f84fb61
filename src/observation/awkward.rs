//! What a statement did on rows that the schema allows and nobody hopes for.

use std::collections::BTreeSet;

use super::ServerError;
use crate::card::name::QualifiedName;
use crate::ledger::code;

#[derive(Clone, Debug, Default)]
pub struct RowTrials {
    /// Whether it met every awkward row that was thought of.
    pub are_complete: bool,
    /// The limit that ended the trials early, as the rest of a sentence.
    pub cut_short_by: Option<String>,
    /// Columns that kept their ordinary values, because other rows refer to them or they refer to others.
    pub spared_columns: BTreeSet<QualifiedName>,
    /// The tables to which an earlier statement writes, and may so have put right.
    pub tidied_tables: BTreeSet<QualifiedName>,
    /// Each table with some columns on whose awkward values an earlier statement raises an error of its own.
    pub guarded_columns: Vec<(QualifiedName, Vec<String>)>,
    pub failures: Vec<RowFailure>,
    pub value_changes: Vec<ValueChange>,
}

/// A row on which a statement fails. All names are those from before the pull request.
#[derive(Clone, Debug)]
pub struct RowFailure {
    pub error: ServerError,
    /// The column, or the table if it takes several.
    pub object: QualifiedName,
    pub fault: RowFault,
    /// In plain words, such as "a NULL in `members.nick`".
    pub cause: String,
    /// The values that matter, such as `nick = NULL`.
    pub row: String,
    /// It counts such rows, and has run on the schema from before the pull request.
    pub query: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowFault {
    /// Any null in the column causes it, whatever else the row holds.
    Null,
    /// So do any two equal values.
    Duplicate,
    Other,
}

/// Values that a change of type does not keep.
#[derive(Clone, Debug)]
pub struct ValueChange {
    pub column: QualifiedName,
    /// One that became null, or two that became one.
    pub before: Vec<String>,
    pub after: Option<String>,
}

impl ValueChange {
    /// Such as "`0.1111` and `0.1112` both become `0.11`".
    pub fn example(&self) -> String {
        let before: Vec<String> = self
            .before
            .iter()
            .map(|value| code(shortened(value)))
            .collect();
        let verb = if before.len() > 1 {
            "both become"
        } else {
            "becomes"
        };
        format!(
            "{} {verb} {}",
            before.join(" and "),
            self.after
                .as_deref()
                .map_or("NULL".into(), |value| code(shortened(value)))
        )
    }
}

fn shortened(value: &str) -> String {
    const SHOWN: usize = 40;
    let characters: Vec<char> = value.chars().collect();
    if characters.len() <= SHOWN {
        return value.to_owned();
    }
    let (start, end) = (
        String::from_iter(&characters[..3]),
        String::from_iter(&characters[characters.len() - 3..]),
    );
    format!("{start}...{end} ({} characters)", characters.len())
}
