//! Builds the schema: from a history, or from a card.

use std::sync::Arc;

use anyhow::Result;

use super::Stage;
use super::session::{Answer, Fault};
use crate::card::{Card, build};
use crate::change::{Gap, Script, ServerError, Transaction};
use crate::sql::split::split;
use crate::sql::{Statement, quote_literal};

/// The server will not do these inside a transaction. They ran once, so they were given one of their own.
const NEEDS_OWN_TRANSACTION: [&str; 4] = ["25001", "55P04", "55006", "2D000"];

fn gap(statement: &Statement, cause: &str) -> Gap {
    Gap::new(&statement.place(), cause)
}

/// Who owns an object and what holds for a whole database are not on the card, and differ from place to place.
fn is_about_the_site(statement: &Statement, error: &ServerError) -> bool {
    let names_owner = statement.contains("owner to")
        || statement.starts_with("comment on")
        || statement.starts_with("alter default privileges");
    error.sqlstate == "3D000"
        || error.sqlstate == "42501" && (names_owner || statement.starts_with("alter role"))
        || statement.is_setting() && error.message.starts_with(ServerError::UNSET_SETTING)
        || error.sqlstate == "42710" && (statement.starts_with("create role") || statement.starts_with("create user"))
}

impl Stage {
    /// Applies one file of the history. What fails is left out and returned, so that the rest is still there.
    pub fn replay(&mut self, path: &str, script: &Script) -> Vec<Gap> {
        let mut gaps = Vec::new();
        let replayed =
            script.transactions.iter().filter(|transaction| !transaction.rolls_back).try_for_each(|transaction| {
                if self.replay_at_once(transaction)? { Ok(()) } else { self.replay_with_care(transaction, &mut gaps) }
            });
        if let Err(fault) = replayed.and_then(|()| self.reset_session()) {
            gaps.push(Gap::new(path, fault.to_string()));
        }
        gaps
    }

    /// Applies a migration that is not under review on top of ones that are, and takes the result for production's schema.
    pub fn adopt(&mut self, path: &str, script: &Script) -> Result<()> {
        let tables: Vec<String> = self.card().tables.keys().cloned().collect();
        self.session.batch(&super::rows::delete_all(&tables))?;
        if !self.replay(path, script).is_empty() {
            self.mark_skipped(path);
        }
        let hash = std::mem::take(&mut self.base_hash);
        self.settle()?;
        self.base_hash = hash;
        Ok(())
    }

    fn replay_at_once(&mut self, transaction: &Transaction) -> Answer<bool> {
        let is_plain = |statement: &Statement| {
            statement.psql_command().is_none() && !statement.starts_with("copy") && statement.server_access().is_none()
        };
        if !transaction.statements.iter().all(is_plain) {
            return Ok(false);
        }
        let sql =
            transaction.statements.iter().map(|statement| statement.text.as_str()).collect::<Vec<_>>().join(";\n");
        match self.session.batch(&if transaction.wrapped { format!("BEGIN; {sql}; COMMIT") } else { sql }) {
            Err(Fault::Server(_)) => self.session.batch("ROLLBACK").map(|()| false),
            other => other.map(|()| true),
        }
    }

    fn replay_with_care(&mut self, transaction: &Transaction, gaps: &mut Vec<Gap>) -> Answer<()> {
        self.session.batch("BEGIN")?;
        for statement in transaction.statements.iter().filter(|statement| !statement.is_inert_psql()) {
            if let Some(access) = statement.server_access() {
                gaps.push(gap(statement, &format!("it {access}, which is never run")));
            } else if let Some(command) = statement.psql_command() {
                gaps.push(gap(statement, &format!("psql's `\\{command}` is never run")));
            } else if let Some(error) =
                self.replay_statement(statement)?.filter(|error| !is_about_the_site(statement, error))
            {
                let cause = match statement
                    .placeholder()
                    .or(statement.placeholder_in_body())
                    .or(statement.psql_variable())
                    .filter(|_| error.sqlstate == "42601")
                {
                    Some(placeholder) => format!("the placeholder `{placeholder}` is unfilled"),
                    None => Fault::Server(error.clone()).to_string(),
                };
                let is_certain =
                    !error.is_about_the_engine() && !error.is_missing_object() && !cause.starts_with("the placeholder");
                gaps.push(Gap { setup: self.suggest_setup(&error)?, is_certain, ..gap(statement, &cause) });
            }
        }
        self.session.batch("COMMIT")
    }

    fn replay_statement(&mut self, statement: &Statement) -> Answer<Option<Box<ServerError>>> {
        loop {
            self.session.batch("SAVEPOINT sqlvouch_replay")?;
            let error = match self.session.run(statement) {
                // The history's own savepoints would go with ours.
                Ok(())
                    if statement.contains("savepoint")
                        || statement.starts_with("release")
                        || statement.starts_with("rollback") =>
                {
                    return Ok(None);
                }
                Ok(()) => return self.session.batch("RELEASE sqlvouch_replay").map(|()| None),
                Err(Fault::Server(error)) => error,
                Err(lost) => return Err(lost),
            };
            self.session.batch("ROLLBACK TO sqlvouch_replay; RELEASE sqlvouch_replay")?;
            if NEEDS_OWN_TRANSACTION.contains(&error.sqlstate.as_str()) {
                self.session.batch("COMMIT")?;
                let alone = self.session.run(statement);
                self.session.batch("BEGIN")?;
                return Ok(if let Err(Fault::Server(error)) = alone { Some(error) } else { None });
            }
            match self.stub_role(&error) {
                Some(role) => self.stubbed_roles.insert(role),
                None => return Ok(Some(error)),
            };
        }
    }

    /// The statement that would supply what an error misses, where that is plain.
    fn suggest_setup(&mut self, error: &ServerError) -> Answer<Option<String>> {
        const PROVIDERS: [(&str, &[&str]); 7] = [
            ("uuid-ossp", &["uuid_generate_"]),
            ("pgcrypto", &["gen_random_bytes", "digest(", "crypt(", "gen_salt"]),
            ("citext", &["\"citext\""]),
            ("hstore", &["\"hstore\""]),
            ("ltree", &["\"ltree\""]),
            ("pg_trgm", &["_trgm_ops"]),
            ("vector", &["\"vector\""]),
        ];
        if let Some(schema) =
            error.message.strip_prefix("schema ").and_then(|rest| rest.strip_suffix(" does not exist"))
        {
            return Ok(Some(format!("CREATE SCHEMA {schema}")));
        }
        let provider = PROVIDERS
            .iter()
            .find(|(_, signs)| error.is_missing_object() && signs.iter().any(|sign| error.message.contains(sign)));
        let Some((extension, _)) = provider else { return Ok(None) };
        let is_available = self.session.json(&format!(
            "SELECT to_json(count(*) > 0) FROM pg_available_extensions WHERE name = {}",
            quote_literal(extension)
        ))?;
        Ok(bool::then(is_available, || format!("CREATE EXTENSION \"{extension}\"")))
    }

    /// Runs a card's definitions, and retries the failures until none makes progress. Returns why the rest failed.
    pub fn build(&mut self, card: &Card) -> Result<Vec<String>> {
        let mut pending: Vec<Statement> = Vec::new();
        let mut faults = Vec::new();
        for ddl in build::statements(card) {
            match split(&ddl).as_deref() {
                Ok([statement]) if statement.server_access().is_none() => pending.push(statement.clone()),
                _ => faults.push(format!("`{}` is not one definition", ddl.chars().take(80).collect::<String>())),
            }
        }
        let prepare = "BEGIN; SET LOCAL check_function_bodies = off";
        loop {
            let (count, mut errors) = (pending.len(), Vec::new());
            // Small transactions hold few locks, and let a worn session be renewed between them.
            for some in std::mem::take(&mut pending).chunks(200) {
                self.renew_session()?;
                self.session.batch(prepare)?;
                for statement in some {
                    if let Some(error) = self.replay_statement(statement)? {
                        errors.push(Fault::Server(error).to_string());
                        pending.push(statement.clone());
                    }
                }
                self.session.batch("COMMIT")?;
            }
            if pending.is_empty() || pending.len() == count {
                faults.extend(errors);
                return Ok(faults);
            }
        }
    }

    /// Builds a card and reads it back in the server's own spelling.
    pub fn rebuild(&mut self, card: &Card) -> Result<(Arc<Card>, Vec<String>)> {
        let faults = self.build(card)?;
        Ok((self.read_card()?, faults))
    }
}
