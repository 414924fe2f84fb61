//! An error or a notice from the server, and what it says about whom.

use std::fmt;

use crate::card::keys::parenthesised;
use crate::card::name::QualifiedName;
use crate::card::{Column, Relation};
use crate::sql::Statement;
use crate::sql::token;

/// PostgreSQL's five-character error code. The constants have the manual's names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SqlState([u8; 5]);

impl SqlState {
    pub const SUCCESSFUL_COMPLETION: Self = Self(*b"00000");
    pub const STRING_DATA_RIGHT_TRUNCATION: Self = Self(*b"22001");
    pub const NUMERIC_VALUE_OUT_OF_RANGE: Self = Self(*b"22003");
    pub const INVALID_PARAMETER_VALUE: Self = Self(*b"22023");
    pub const NOT_NULL_VIOLATION: Self = Self(*b"23502");
    pub const FOREIGN_KEY_VIOLATION: Self = Self(*b"23503");
    pub const UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const CHECK_VIOLATION: Self = Self(*b"23514");
    pub const EXCLUSION_VIOLATION: Self = Self(*b"23P01");
    pub const ACTIVE_SQL_TRANSACTION: Self = Self(*b"25001");
    pub const NO_ACTIVE_SQL_TRANSACTION: Self = Self(*b"25P01");
    pub const IDLE_IN_TRANSACTION_SESSION_TIMEOUT: Self = Self(*b"25P03");
    pub const TRANSACTION_TIMEOUT: Self = Self(*b"25P04");
    pub const INVALID_TRANSACTION_TERMINATION: Self = Self(*b"2D000");
    pub const INVALID_CATALOG_NAME: Self = Self(*b"3D000");
    pub const INVALID_SCHEMA_NAME: Self = Self(*b"3F000");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX_ERROR: Self = Self(*b"42601");
    pub const NAME_TOO_LONG: Self = Self(*b"42622");
    pub const UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const DUPLICATE_OBJECT: Self = Self(*b"42710");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const INVALID_FOREIGN_KEY: Self = Self(*b"42830");
    pub const UNDEFINED_FUNCTION: Self = Self(*b"42883");
    pub const GENERATED_ALWAYS: Self = Self(*b"428C9");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const INVALID_COLUMN_REFERENCE: Self = Self(*b"42P10");
    pub const INDETERMINATE_DATATYPE: Self = Self(*b"42P18");
    pub const DISK_FULL: Self = Self(*b"53100");
    pub const STATEMENT_TOO_COMPLEX: Self = Self(*b"54001");
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: Self = Self(*b"55000");
    pub const OBJECT_IN_USE: Self = Self(*b"55006");
    pub const LOCK_NOT_AVAILABLE: Self = Self(*b"55P03");
    pub const UNSAFE_NEW_ENUM_VALUE_USAGE: Self = Self(*b"55P04");
    pub const QUERY_CANCELED: Self = Self(*b"57014");
    pub const ADMIN_SHUTDOWN: Self = Self(*b"57P01");
    pub const INTERNAL_ERROR: Self = Self(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self(*b"XX001");
    pub const INDEX_CORRUPTED: Self = Self(*b"XX002");

    pub fn new(code: &str) -> Self {
        code.as_bytes()
            .try_into()
            .map_or(Self::INTERNAL_ERROR, Self)
    }

    /// The first two characters name the class.
    pub fn is_in(self, classes: &[&str]) -> bool {
        classes
            .iter()
            .any(|class| self.0.starts_with(class.as_bytes()))
    }
}

impl fmt::Display for SqlState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl serde::Serialize for SqlState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message} ({sqlstate})")]
pub struct ServerError {
    pub sqlstate: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// In characters from one.
    pub position: Option<usize>,
    pub table: Option<QualifiedName>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    /// The functions and statements inside which it arose.
    pub context: String,
    /// Someone's code has raised it on purpose.
    pub is_raised: bool,
}

/// The extension that a message says the server lacks. Version 14 has other words for it.
pub fn missing_extension(message: &str) -> Option<&str> {
    let pattern = regex::regex!(
        r#"extension "(.+)" is not available|extension control file ".*/(.+)\.control""#
    );
    pattern
        .captures(message)?
        .iter()
        .skip(1)
        .flatten()
        .next()
        .map(|name| name.as_str())
}

/// Whether a message names something that pgvector has gained since its version 0.3.
pub fn names_a_later_pgvector(message: &str) -> bool {
    regex::regex!(r"hnsw|vec(tor)?\b|vector_|bit_(hamming|jaccard)|binary_quantize|l[12]_")
        .is_match(message)
}

impl ServerError {
    pub fn new(sqlstate: SqlState, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            sqlstate,
            message,
            detail: None,
            hint: None,
            position: None,
            table: None,
            column: None,
            constraint: None,
            context: String::new(),
            is_raised: false,
        }
    }

    pub fn is_one_of(&self, states: &[SqlState]) -> bool {
        states.contains(&self.sqlstate)
    }

    /// Whether it says that something does not exist.
    pub fn is_missing_object(&self) -> bool {
        self.is_one_of(&[
            SqlState::UNDEFINED_TABLE,
            SqlState::UNDEFINED_COLUMN,
            SqlState::UNDEFINED_FUNCTION,
            SqlState::UNDEFINED_OBJECT,
            SqlState::INVALID_SCHEMA_NAME,
        ])
    }

    /// Whether it says that an object exists already.
    pub fn is_about_a_duplicate(&self) -> bool {
        self.sqlstate
            .is_in(&["42P07", "42P06", "42701", "42710", "42723"])
    }

    /// Whether it is the notice that `IF NOT EXISTS` has found its object.
    pub fn tells_of_a_skip(&self) -> bool {
        self.sqlstate.is_in(&["42"]) && self.message.ends_with("already exists, skipping")
    }

    /// Whether it is what a precondition of the statement may be there to avoid.
    pub fn is_avoided_by_passing_over(&self, statement: &Statement) -> bool {
        statement.may_be_passed_over && (self.is_missing_object() || self.is_about_a_duplicate())
    }

    /// For an `ALTER SEQUENCE` that the sequence's present value is in the way of: that value, and the new end.
    pub fn sequence_past_its_end(&self) -> Option<(i64, i64)> {
        let pattern =
            regex::regex!(r"^RESTART value \((\d+)\) cannot be greater than MAXVALUE \((\d+)\)$");
        let (_, [value, end]) = pattern.captures(&self.message)?.extract();
        value.parse().ok().zip(end.parse().ok())
    }

    /// Whether a schema with more in it, such as another key, could have avoided it.
    pub fn may_lie_in_a_gap(&self) -> bool {
        let misses_a_key = [
            SqlState::INVALID_COLUMN_REFERENCE,
            SqlState::INVALID_FOREIGN_KEY,
        ];
        self.is_missing_object()
            || self.is_one_of(&misses_a_key)
            || self.sqlstate == SqlState::WRONG_OBJECT_TYPE
    }

    pub fn missing_role(&self) -> Option<&str> {
        if !self.is_one_of(&[
            SqlState::UNDEFINED_OBJECT,
            SqlState::INVALID_PARAMETER_VALUE,
        ]) {
            return None;
        }
        self.message
            .strip_prefix("role \"")?
            .strip_suffix("\" does not exist")
    }

    pub fn is_unset_setting(&self) -> bool {
        self.message
            .starts_with("unrecognized configuration parameter")
    }

    /// Whether it ran out of time or of a resource, as it may not on another day.
    pub fn is_about_a_limit(&self) -> bool {
        self.sqlstate.is_in(&["53", "57"]) || self.sqlstate == SqlState::LOCK_NOT_AVAILABLE
    }

    /// Whether it is about the engine or its limits, and so says nothing of the statement.
    pub fn is_about_the_engine(&self) -> bool {
        // Connections, databases, the system, configuration files, foreign data and internal errors.
        let is_engine_class = self.sqlstate.is_in(&["08", "3D", "58", "F0", "HV", "XX"]);
        let is_engine_state = self.is_one_of(&[
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            SqlState::TRANSACTION_TIMEOUT,
            SqlState::STATEMENT_TOO_COMPLEX,
            SqlState::INSUFFICIENT_PRIVILEGE,
        ]);
        // These share their codes with real mistakes, so only the message tells.
        let missing_features = [
            "is not available",
            "not supported by this build",
            "unsupported XML",
            "is not supported on this platform",
            "wal_level",
            "prepared transactions are disabled",
        ];
        let installed_outside = [
            "tablespace \"",
            "collation \"",
            "could not create locale",
            "language \"",
            "publication \"",
            "event trigger \"",
        ];
        let lacks_feature = missing_features
            .iter()
            .any(|words| self.message.contains(words));
        let lacks_installation = self.sqlstate != SqlState::DUPLICATE_OBJECT
            && (self.is_unset_setting()
                || installed_outside
                    .iter()
                    .any(|start| self.message.starts_with(start)));
        is_engine_class
            || is_engine_state
            || self.is_about_a_limit()
            || lacks_feature
            || lacks_installation
    }

    /// Whether it would stand even if parts of the schema were missing.
    pub fn holds_on_any_schema(&self) -> bool {
        self.is_one_of(&[
            SqlState::SYNTAX_ERROR,
            SqlState::ACTIVE_SQL_TRANSACTION,
            SqlState::GENERATED_ALWAYS,
        ])
    }

    /// Whether the same statement would get it with any other values.
    pub fn holds_for_any_values(&self) -> bool {
        // A function that makes objects finds them there on its second call.
        let is_a_duplicate = self.is_about_a_duplicate();
        let is_a_mistake =
            self.sqlstate.is_in(&["42", "0A", "3F", "55000"]) && !self.is_about_the_engine();
        let is_about_the_session = self.message.ends_with("in this session");
        let is_endless = self.sqlstate == SqlState::STATEMENT_TOO_COMPLEX;
        let is_in_dynamic_sql =
            self.context.contains("at EXECUTE") || self.context.contains("over EXECUTE");
        (is_a_mistake || is_endless)
            && !(self.is_raised || is_a_duplicate || is_about_the_session || is_in_dynamic_sql)
    }

    /// The names and values that its message has in double quotes.
    pub fn quoted(&self) -> impl Iterator<Item = &str> {
        self.message.split('"').skip(1).step_by(2)
    }

    /// Whether a name stands in its message as a word of its own.
    pub fn names(&self, name: &str) -> bool {
        self.message
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|word| word == name)
    }

    /// The columns of a table that the violated constraint or index is about.
    pub fn columns_behind<'a>(&self, table: &'a Relation) -> Vec<&'a Column> {
        let name = self.constraint.as_deref().unwrap_or_default();
        let index = table
            .all_indexes()
            .into_iter()
            .find(|index| index.name == name);
        let text = match (index, table.constraints.get(name)) {
            (Some(index), _) => format!("{} {}", index.keys.join(", "), index.rest),
            (None, Some(constraint)) => parenthesised(&constraint.definition)
                .map_or("", |(_, inner, _)| inner)
                .to_owned(),
            (None, None) => String::new(),
        };
        let is_behind = |column: &&Column| {
            self.column.as_ref() == Some(&column.name) || token::mentions(&text, &column.name)
        };
        table.columns.iter().filter(is_behind).collect()
    }

    /// Whether other rows could have given another result.
    pub fn may_depend_on_rows(&self) -> bool {
        // A row's trigger may read a setting that only the application makes.
        self.is_about_a_value()
            || self.sqlstate.is_in(&["23", "2F", "44", "P0"])
            || self.is_unset_setting()
    }

    /// Whether a function or a type has refused what it was given.
    pub fn is_about_a_value(&self) -> bool {
        // Types such as `hstore`, `ltree` and `tsquery` call bad input a syntax error, which then has no place in any SQL or function.
        let is_of_a_types_syntax = self.sqlstate == SqlState::SYNTAX_ERROR
            && self.position.is_none()
            && self.context.trim().is_empty();
        // Class 39 is that of pgcrypto's errors.
        self.sqlstate.is_in(&["21", "22", "39"]) || is_of_a_types_syntax
    }
}
