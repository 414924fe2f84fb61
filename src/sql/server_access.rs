//! Statements that reach for the server's files, programs or configuration. They are never sent.

use super::split::split;
use super::token::{self, Class, Token};
use super::{Statement, StatementKind};

const SERVER_FILE_FUNCTIONS: [&str; 7] = [
    "pg_read_file",
    "pg_read_binary_file",
    "pg_ls_dir",
    "pg_stat_file",
    "pg_file_write",
    "lo_import",
    "lo_export",
];

/// What `SET SESSION AUTHORIZATION` and its like do.
pub enum UserChange {
    /// To the role that has connected.
    Back,
    ToAnother,
}

impl Statement {
    pub fn change_of_session_user(&self) -> Option<UserChange> {
        let going_back = [
            "reset session authorization",
            "set session authorization default",
            "set session authorization postgres",
        ];
        if going_back.iter().any(|words| self.starts_with(words)) {
            return Some(UserChange::Back);
        }
        let changes = self.executes("session authorization") || self.sets("session_authorization");
        changes.then_some(UserChange::ToAnother)
    }

    /// Whether it names the schema of rehearsal's own functions.
    pub fn names_the_helpers(&self) -> bool {
        const SCHEMA: &str = "__sqlvouch";
        self.text
            .as_bytes()
            .windows(SCHEMA.len())
            .any(|word| word.eq_ignore_ascii_case(SCHEMA.as_bytes()))
    }

    /// What it would do to the server or its machine.
    pub fn server_access(&self) -> Option<String> {
        if let Some(command) = self.psql_command() {
            let pipes_output =
                ["o", "out", "g", "w", "write"].contains(&command) && self.text.contains('|');
            let names_program = self
                .text
                .to_lowercase()
                .split_whitespace()
                .any(|word| word.starts_with("program"));
            let runs_program = command == "!"
                || self.text.contains('`')
                || pipes_output
                || command == "copy" && names_program;
            return runs_program.then(|| "runs a shell command through psql".into());
        }
        // A function body does nothing until it is called, and then the engine's confinement stops it.
        let defines_routine = self.kind == StatementKind::Create
            && (self.contains("function") || self.contains("procedure"));
        if defines_routine || self.kind == StatementKind::Privileges {
            return None;
        }
        if self.kind != StatementKind::Do {
            return server_access(&self.tokens);
        }
        let strings = self
            .tokens
            .iter()
            .filter(|token| token.class == Class::String);
        // A body that cannot be split is still sent. The confinement is what protects the machine.
        let mut inner = strings.filter_map(|body| split(&body.value).ok()).flatten();
        inner.find_map(|statement| access_in_block(&statement.tokens))
    }
}

/// PL/pgSQL puts its own keywords, or `EXECUTE` and a string, in front of a statement.
fn access_in_block(tokens: &[Token]) -> Option<String> {
    (0..tokens.len()).find_map(|start| {
        let previous = start.checked_sub(1).map(|previous| &tokens[previous]);
        if previous.is_some_and(|token| token.is("execute")) {
            let text = tokens[start..]
                .iter()
                .find(|token| token.class == Class::String)?;
            return server_access(&token::scan(&text.value).tokens);
        }
        let starts_statement =
            previous.is_none_or(|token| token.is_one_of(&["begin", "then", "else", "loop"]));
        if starts_statement {
            server_access(&tokens[start..])
        } else {
            None
        }
    })
}

fn server_access(tokens: &[Token]) -> Option<String> {
    if token::starts_with(tokens, "alter system") {
        return Some("changes the server's configuration with `ALTER SYSTEM`".into());
    }
    if token::starts_with(tokens, "load")
        && tokens
            .get(1)
            .is_some_and(|token| token.class == Class::String)
    {
        return Some("loads a library into the server with `LOAD`".into());
    }
    if token::starts_with(tokens, "copy") {
        let mut depth = 0;
        for pair in tokens.windows(2) {
            depth += i32::from(pair[0].is("(")) - i32::from(pair[0].is(")"));
            if depth == 0 && (pair[0].is("from") || pair[0].is("to")) {
                if pair[1].is("program") {
                    return Some("runs a program on the server with `COPY`".into());
                } else if pair[1].class == Class::String {
                    return Some("uses a file on the server with `COPY`".into());
                }
            }
        }
    }
    tokens.windows(2).find_map(|pair| {
        let name = pair[0]
            .identifier()
            .filter(|name| SERVER_FILE_FUNCTIONS.contains(name) && pair[1].is("("))?;
        Some(format!("uses a file on the server with `{name}`"))
    })
}

#[cfg(test)]
mod tests {
    use crate::sql::split::first;

    #[test]
    fn server_access_is_seen_through_blocks_and_not_in_names() {
        for sql in [
            "COPY t FROM PROGRAM 'id'",
            "copy (select 1 from program) to '/x'",
            "ALTER SYSTEM SET a = 1",
            "LOAD 'x'",
            "\\! id",
            "\\copy t from program 'id'",
            "\\set a `id`",
            "SELECT pg_catalog.pg_read_file('x')",
            "DO $$ BEGIN IF true THEN COPY t TO '/x'; END IF; END $$",
            "DO $$ BEGIN EXECUTE format('COPY t TO PROGRAM %L', 'id'); END $$",
        ] {
            assert!(first(sql).server_access().is_some(), "{sql}");
        }
        for sql in [
            "COPY (SELECT 1 FROM program) TO STDOUT",
            "SELECT load, 'COPY t TO PROGRAM' FROM copy",
            "\\echo hi",
        ] {
            assert_eq!(first(sql).server_access(), None, "{sql}");
        }
    }
}
