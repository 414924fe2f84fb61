//! What kind of statement this is, as far as that must be known before it runs.
//! Nothing here says what DDL does: PostgreSQL decides that.

use super::Statement;
use super::split::split;
use super::token::{self, Class, Token};

const SERVER_FILE_FUNCTIONS: [&str; 7] =
    ["pg_read_file", "pg_read_binary_file", "pg_ls_dir", "pg_stat_file", "pg_file_write", "lo_import", "lo_export"];

/// psql commands that change nothing in the database.
const INERT_PSQL_COMMANDS: [&str; 9] =
    ["restrict", "unrestrict", "echo", "qecho", "warn", "timing", "pset", "set", "unset"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boundary {
    Begin,
    Commit,
    Rollback,
}

impl Statement {
    pub fn boundary(&self) -> Option<Boundary> {
        let second_is = |word| self.tokens.iter().skip(1).take(2).any(|token| token.is(word));
        if self.starts_with("begin") || self.starts_with("start transaction") {
            // Anything else after BEGIN is a mistake that the server should name.
            let modes = ["work", "transaction", "isolation", "read", "deferrable", "not"];
            self.tokens.get(1).is_none_or(|next| modes.iter().any(|mode| next.is(mode))).then_some(Boundary::Begin)
        } else if self.starts_with("commit") || self.starts_with("end") {
            self.ends_transaction().then_some(Boundary::Commit)
        } else if self.starts_with("rollback") || self.starts_with("abort") {
            (!second_is("to") && self.ends_transaction()).then_some(Boundary::Rollback)
        } else {
            None
        }
    }

    fn ends_transaction(&self) -> bool {
        self.tokens
            .iter()
            .skip(1)
            .all(|token| ["work", "transaction", "and", "no", "chain"].iter().any(|word| token.is(word)))
    }

    /// `SET` and `RESET`, which must run before any query of ours for `SET TRANSACTION` to work.
    pub fn is_setting(&self) -> bool {
        (self.starts_with("set") || self.starts_with("reset")) && !self.starts_with("set constraints")
    }

    /// The name of a psql command, without its backslash.
    pub fn psql_command(&self) -> Option<&str> {
        let rest = self.text.strip_prefix('\\')?;
        Some(if rest.starts_with('!') { "!" } else { rest.split_whitespace().next().unwrap_or_default() })
    }

    pub fn is_inert_psql(&self) -> bool {
        self.psql_command().is_some_and(|command| INERT_PSQL_COMMANDS.contains(&command)) && !self.text.contains('`')
    }

    pub fn is_data_statement(&self) -> bool {
        ["select", "with", "values", "table", "insert", "update", "delete", "merge", "("]
            .iter()
            .any(|word| self.starts_with(word))
    }

    /// The extension that `CREATE EXTENSION` names, and its schema.
    pub fn created_extension(&self) -> Option<(&str, Option<&str>)> {
        let position = if self.starts_with("create extension if not exists") { 5 } else { 2 };
        let extension = self.tokens.get(position).filter(|_| self.starts_with("create extension"))?.identifier()?;
        Some((
            extension,
            self.tokens.windows(2).find(|pair| pair[0].is("schema")).and_then(|pair| pair[1].identifier()),
        ))
    }

    /// Upkeep of tables and indexes that the server may refuse inside a transaction.
    pub fn is_maintenance(&self) -> bool {
        self.is_concurrent() || ["vacuum", "reindex", "cluster"].iter().any(|word| self.starts_with(word))
    }

    /// For a plain `UPDATE` or `DELETE`, the query that counts the rows that it would write.
    pub fn count_of_written_rows(&self) -> Option<String> {
        let mut depth = 0;
        let outermost = self.tokens.iter().filter(|token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0
        });
        let is_clause =
            |token: &&Token| ["update", "from", "set", "using", "where", "returning"].iter().any(|word| token.is(word));
        let marks: Vec<&Token> = outermost.filter(is_clause).collect();
        let ends = marks.iter().skip(1).map(|mark| mark.span.start).chain([self.text.len()]);
        let clauses: Vec<(&str, &str)> = marks
            .iter()
            .zip(ends)
            .map(|(mark, end)| (mark.value.as_str(), self.text[mark.span.end..end].trim()))
            .collect();
        let clause = |word| clauses.iter().find(|(mark, _)| *mark == word).map(|(_, text)| *text);
        let words = if self.starts_with("update") { ["update", "from"] } else { ["from", "using"] };
        let is_plain = (self.starts_with("update") || self.starts_with("delete")) && !self.contains("distinct from");
        let tables: Vec<&str> = words.into_iter().filter_map(clause).collect();
        Some(format!("SELECT count(*) FROM {} WHERE {};", tables.join(", "), clause("where").filter(|_| is_plain)?))
    }

    /// The same work in a form that can run in a transaction.
    pub fn without_concurrently(&self) -> Self {
        let mut plain = self.clone();
        if let Some(position) = self.tokens.iter().position(|token| token.is("concurrently")) {
            let span = plain.tokens.remove(position).span;
            plain.text.replace_range(span.clone(), &" ".repeat(span.len()));
        }
        plain
    }

    pub fn creates_temporary_table(&self) -> bool {
        self.starts_with("create temp") || self.starts_with("create temporary")
    }

    pub fn is_concurrent(&self) -> bool {
        let is_off = ["false", "off"].iter().any(|value| self.contains(&format!("concurrently {value}")));
        self.contains("concurrently") && !is_off && !self.starts_with("refresh")
    }

    /// What it would do to the server or its machine. Such a statement is never sent.
    pub fn server_access(&self) -> Option<String> {
        if let Some(command) = self.psql_command() {
            let runs_program = command == "!"
                || self.text.contains('`')
                || ["o", "out", "g", "w", "write"].contains(&command) && self.text.contains('|')
                || command == "copy"
                    && self.text.to_lowercase().split_whitespace().any(|word| word.starts_with("program"));
            return runs_program.then(|| "runs a shell command through psql".into());
        }
        // A function body does nothing until it is called, and then the engine's confinement stops it.
        let defines_routine = self.starts_with("create") && (self.contains("function") || self.contains("procedure"));
        if defines_routine || self.starts_with("grant") || self.starts_with("revoke") {
            return None;
        }
        server_access(&self.tokens).or_else(|| {
            let body =
                self.tokens.iter().find(|token| token.class == Class::String).filter(|_| self.starts_with("do"))?;
            split(&body.value).ok()?.iter().find_map(|inner| access_in_block(&inner.tokens))
        })
    }
}

/// PL/pgSQL puts its own keywords, or `EXECUTE` and a string, in front of a statement.
fn access_in_block(tokens: &[Token]) -> Option<String> {
    (0..tokens.len()).find_map(|start| {
        let previous = start.checked_sub(1).map(|previous| &tokens[previous]);
        if previous.is_some_and(|token| token.is("execute")) {
            let text = tokens[start..].iter().find(|token| token.class == Class::String)?;
            return server_access(&token::scan(&text.value).tokens);
        }
        let starts_statement =
            previous.is_none_or(|token| ["begin", "then", "else", "loop"].iter().any(|word| token.is(word)));
        starts_statement.then(|| server_access(&tokens[start..])).flatten()
    })
}

fn server_access(tokens: &[Token]) -> Option<String> {
    if token::starts_with(tokens, "alter system") {
        return Some("changes the server's configuration with `ALTER SYSTEM`".into());
    }
    if token::starts_with(tokens, "load") && tokens.get(1).is_some_and(|token| token.class == Class::String) {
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
        let name = pair[0].identifier().filter(|name| SERVER_FILE_FUNCTIONS.contains(name) && pair[1].is("("))?;
        Some(format!("uses a file on the server with `{name}`"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(sql: &str) -> Statement {
        split(sql).unwrap().remove(0)
    }

    #[test]
    fn every_spelling_of_a_boundary_is_one() {
        for (sql, boundary) in [
            ("START TRANSACTION", Some(Boundary::Begin)),
            ("begin isolation level serializable", Some(Boundary::Begin)),
            ("END", Some(Boundary::Commit)),
            ("COMMIT AND CHAIN", Some(Boundary::Commit)),
            ("ABORT WORK", Some(Boundary::Rollback)),
            ("ROLLBACK WORK TO SAVEPOINT a", None),
            ("BEGIN DROP TABLE t", None),
            ("COMMIT DROP TABLE t", None),
        ] {
            assert_eq!(first(sql).boundary(), boundary, "{sql}");
        }
    }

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
        for sql in ["COPY (SELECT 1 FROM program) TO STDOUT", "SELECT load, 'COPY t TO PROGRAM' FROM copy", "\\echo hi"]
        {
            assert_eq!(first(sql).server_access(), None, "{sql}");
        }
    }
}
