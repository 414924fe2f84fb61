//! What is known of a statement beyond its text when it was recorded on its way from a framework to the server.

use serde::{Deserialize, Serialize};

use super::quote_literal;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recorded {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_key: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition: Option<Repetition>,
    /// It has a stand-in for a value from the environment.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_masked: bool,
}

/// The first value that an `INSERT ... RETURNING` gave back. The framework's later statements have it as a literal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    /// As the statement spells it.
    pub table: String,
    pub column: String,
    pub value: i64,
}

/// A statement that was sent more often on invented rows than on none, each time with other values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repetition {
    First(Loop),
    Again,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub is_for_every_row: bool,
    pub commits_each: bool,
}

impl Key {
    /// Makes the column's sequence give this value next, however often a rehearsal has been rolled back.
    pub fn setting(&self) -> String {
        format!(
            "SELECT pg_catalog.setval(pg_catalog.pg_get_serial_sequence(attrelid::regclass::text, attname), {}, false) \
             FROM pg_catalog.pg_attribute WHERE attrelid = pg_catalog.to_regclass({}) AND attname = {}",
            self.value,
            quote_literal(&self.table),
            quote_literal(&self.column)
        )
    }
}
