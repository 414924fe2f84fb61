//! golang-migrate opens no transaction, but sends each file as one string.

use super::write::file_for_each;
use super::{Tool, USUAL};
use crate::sql::script::{Script, Sending};

pub const TOOL: Tool = Tool {
    name: "golang-migrate",
    // Other tools have such names too. This one wraps the least, so a wrong guess fails no statement.
    recognises: |candidate| candidate.numbered.iter().any(|path| path.to_lowercase().ends_with(".up.sql")),
    cut: |statements, _| Script::cut(statements, Sending { wraps: false, as_one_string: true }),
    bookkeeping: "CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean NOT NULL)",
    write: |migration, _, steps| file_for_each(migration, steps, |_, step| step.text()),
    ..USUAL
};
