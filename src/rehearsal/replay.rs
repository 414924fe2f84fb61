//! Builds the schema: from a history, or from a card.

use super::Sandbox;
use super::scope::Tx;
use crate::card::{Card, build};
use crate::engine::EngineKind;
use crate::engine::session::{Answer, SessionError};
use crate::engine::stand_ins;
use crate::error::{Result, ResultExt};
use crate::observation::{Gap, ServerError, SqlState};
use crate::sql::parameters::placeholder_name;
use crate::sql::script::{Script, Transaction};
use crate::sql::split::split;
use crate::sql::{Clause, Command, Statement, StatementKind, may_make_a_setting};

/// The server will not do these inside a transaction. They ran once, so they were given one of their own.
pub const NEEDS_OWN_TRANSACTION: [SqlState; 4] = [
    SqlState::ACTIVE_SQL_TRANSACTION,
    SqlState::UNSAFE_NEW_ENUM_VALUE_USAGE,
    SqlState::OBJECT_IN_USE,
    SqlState::INVALID_TRANSACTION_TERMINATION,
];

/// Who owns an object and what holds for a whole database are not on the card, and differ from place to place.
fn is_about_the_installation(statement: &Statement, error: &ServerError) -> bool {
    match error.sqlstate {
        SqlState::INVALID_CATALOG_NAME => true,
        SqlState::INSUFFICIENT_PRIVILEGE => {
            let needs_an_owner = matches!(
                statement.command(),
                Command::AlterDefaultPrivileges | Command::AlterRole
            );
            needs_an_owner
                || statement.kind == StatementKind::Comment
                || statement.has(Clause::OwnerTo)
        }
        SqlState::DUPLICATE_OBJECT => statement.command() == Command::CreateRole,
        _ => statement.kind == StatementKind::Setting && error.is_unset_setting(),
    }
}

impl Sandbox {
    /// Applies one file of the history. What fails is left out and returned, so that the rest is still there.
    pub fn replay(&mut self, path: &str, script: &Script) -> Result<Vec<Gap>> {
        self.is_as_cached = false;
        self.has_replayed_a_setting |= script
            .statements()
            .any(|statement| may_make_a_setting(&statement.text));
        self.required(|sandbox| replay_script(sandbox, path, script))
            .during(format!("cannot replay {path}"))
    }

    /// Applies a migration that is not under review on top of ones that are, and takes the result for production's schema.
    pub fn adopt(&mut self, path: &str, script: &Script) -> Result<()> {
        let tables: Vec<String> = self.card().tables.keys().cloned().collect();
        self.required(|sandbox| sandbox.session.batch(&super::rows::delete_all(&tables)))?;
        if !self.replay(path, script)?.is_empty() {
            self.mark_skipped(path);
        }
        self.mark_as_base()
    }

    /// Runs a card's definitions, and retries the failures until none makes progress. What still fails shows as a
    /// difference between the card and the database.
    pub fn build(&mut self, card: &Card) -> Result<()> {
        let mut definitions = Vec::new();
        for ddl in build::statements(card) {
            if let Ok([statement]) = split(&ddl).as_deref()
                && statement.server_access().is_none()
            {
                definitions.push(statement.clone());
            }
        }
        self.required(|sandbox| define(sandbox, definitions))
            .during("cannot build the card")
    }
}

fn replay_script(sandbox: &mut Sandbox, path: &str, script: &Script) -> Answer<Vec<Gap>> {
    let mut gaps = Vec::new();
    if let Some(precondition) = script
        .precondition
        .as_ref()
        .filter(|block| block.server_access().is_none())
        && sandbox
            .committed(|tx| replay_statement(tx, precondition))?
            .is_some()
    {
        return Ok(gaps);
    }
    let mut committed = script
        .transactions
        .iter()
        .filter(|transaction| !transaction.rolls_back);
    let replayed = committed.try_for_each(|transaction| {
        if replay_at_once(sandbox, transaction)? {
            return Ok(());
        }
        sandbox.committed(|tx| replay_one_by_one(tx, transaction, &mut gaps))
    });
    match replayed {
        Ok(()) => {}
        // A deferred constraint fails at `COMMIT`.
        Err(SessionError::Refused(error)) => {
            gaps.push(Gap {
                may_pass: error.is_about_a_limit(),
                ..Gap::new(path, error.to_string())
            });
        }
        Err(lost) => return Err(lost),
    }
    if script
        .statements()
        .any(|statement| statement.mentions("search_path") || statement.kind.runs_code())
    {
        sandbox.adopt_stored_search_path()?;
    }
    sandbox.reset_session()?;
    if script
        .statements()
        .any(|statement| statement.sets("session_replication_role"))
    {
        sandbox
            .session
            .batch("SELECT __sqlvouch.fire_triggers(true)")?;
    }
    Ok(gaps)
}

/// Returns whether that worked.
fn replay_at_once(sandbox: &mut Sandbox, transaction: &Transaction) -> Answer<bool> {
    let is_plain = |statement: &Statement| {
        statement.psql_command().is_none()
            && statement.kind != StatementKind::Copy
            && statement.server_access().is_none()
            && statement.change_of_session_user().is_none()
    };
    if !transaction.statements.iter().all(is_plain) {
        return Ok(false);
    }
    let sql = transaction
        .statements
        .iter()
        .map(|statement| statement.text.as_str())
        .collect::<Vec<_>>()
        .join(";\n");
    match sandbox.session.batch(&if transaction.wrapped {
        format!("BEGIN; {sql}; COMMIT")
    } else {
        sql
    }) {
        Err(SessionError::Refused(_)) => sandbox.session.batch("ROLLBACK").map(|()| false),
        other => other.map(|()| true),
    }
}

fn replay_one_by_one(tx: &mut Tx, transaction: &Transaction, gaps: &mut Vec<Gap>) -> Answer<()> {
    for statement in transaction
        .statements
        .iter()
        .filter(|statement| !statement.is_inert_psql())
    {
        if statement.command() == Command::AlterDatabase {
            // Nothing else that holds for a whole database bears on the schema.
            if statement.mentions("search_path") {
                replay_statement(tx, statement)?;
            }
        } else if let Some(access) = statement.server_access() {
            gaps.push(Gap::new(
                &statement.place(),
                format!("it {access}, which is never run"),
            ));
        } else if let Some(command) = statement.psql_command() {
            gaps.push(Gap::new(
                &statement.place(),
                format!("psql's `\\{command}` is never run"),
            ));
        } else if let Some(error) = replay_statement(tx, statement)?
            && !is_about_the_installation(statement, &error)
            && !error.is_avoided_by_passing_over(statement)
        {
            gaps.push(gap(tx, statement, &error)?);
        }
    }
    Ok(())
}

fn gap(tx: &mut Tx, statement: &Statement, error: &ServerError) -> Answer<Gap> {
    if error.sqlstate == SqlState::SYNTAX_ERROR
        && let Some(name) = statement
            .placeholder()
            .or(statement.placeholder_in_body())
            .or(statement.psql_variable())
    {
        let gap = Gap::new(
            &statement.place(),
            format!("the placeholder `{name}` is unfilled"),
        );
        return Ok(Gap {
            placeholder: Some(placeholder_name(name).to_owned()),
            ..gap
        });
    }
    Ok(Gap {
        setup: suggest_setup(&tx.session.kind, error),
        is_certain: !error.is_about_the_engine() && !error.is_missing_object(),
        may_pass: error.is_about_a_limit(),
        ..Gap::new(&statement.place(), error.to_string())
    })
}

/// The transaction survives the error that it returns.
fn replay_statement(tx: &mut Tx, statement: &Statement) -> Answer<Option<Box<ServerError>>> {
    loop {
        tx.session.batch("SAVEPOINT sqlvouch_replay")?;
        let error = match tx.session.replay(statement) {
            // The history's own savepoints would go with ours.
            Ok(()) if statement.kind == StatementKind::Savepoint => return Ok(None),
            Ok(()) => return tx.session.batch("RELEASE sqlvouch_replay").map(|()| None),
            Err(SessionError::Refused(error)) => error,
            Err(lost) => return Err(lost),
        };
        tx.session
            .batch("ROLLBACK TO sqlvouch_replay; RELEASE sqlvouch_replay")?;
        if error.is_one_of(&NEEDS_OWN_TRANSACTION) {
            return match tx.after_a_commit(|sandbox| sandbox.session.replay(statement))? {
                Err(SessionError::Refused(error)) => Ok(Some(error)),
                other => other.map(|()| None),
            };
        }
        if error.sqlstate == SqlState::INSUFFICIENT_PRIVILEGE
            && let Some(sql) = tx.session.as_the_superuser(statement)
        {
            return Ok(tx.session.attempt(&sql)?.err());
        }
        if let Some((sql, left_out)) = stand_ins::without_a_superuser(statement, &error) {
            tx.left_out.extend(left_out);
            return Ok(tx.session.attempt(&sql)?.err());
        }
        if let Some(role) = tx.stub_role(&error)? {
            tx.stubbed_roles.insert(role);
        } else if !supply_part_of_supabase(tx, &error)? {
            return Ok(Some(error));
        }
    }
}

/// Returns whether there was one to supply. The second try to install one fails on its name.
fn supply_part_of_supabase(tx: &mut Tx, error: &ServerError) -> Answer<bool> {
    match stand_ins::of_supabase(error) {
        Some(part) if tx.is_on_supabase => Ok(tx
            .session
            .attempt(&stand_ins::installation(part, "'extensions'"))?
            .is_ok()),
        _ => Ok(false),
    }
}

/// The statement that would supply what an error misses, where that is plain.
fn suggest_setup(engine: &EngineKind, error: &ServerError) -> Option<String> {
    const PROVIDERS: [(&str, &[&str]); 7] = [
        ("uuid-ossp", &["uuid_generate_"]),
        (
            "pgcrypto",
            &[
                "gen_random_bytes",
                ".gen_random_uuid",
                "digest(",
                "crypt(",
                "gen_salt",
            ],
        ),
        ("citext", &["\"citext\"", ".citext\""]),
        ("hstore", &["\"hstore\"", ".hstore\""]),
        ("ltree", &["\"ltree\"", ".ltree\""]),
        ("pg_trgm", &["_trgm_ops"]),
        ("vector", &["\"vector\"", ".vector\""]),
    ];
    if let Some(schema) = error
        .message
        .strip_prefix("schema ")
        .and_then(|rest| rest.strip_suffix(" does not exist"))
    {
        return Some(format!("CREATE SCHEMA {schema}"));
    }
    let (extension, _) = PROVIDERS.iter().find(|(_, signs)| {
        error.is_missing_object() && signs.iter().any(|sign| error.message.contains(sign))
    })?;
    let named =
        regex::regex!(r#"^(?:function|type|operator class) "?(\w+)\."#).captures(&error.message);
    let schema = named.map_or(String::new(), |found| format!(" SCHEMA {}", &found[1]));
    engine
        .has_extension(extension)
        .then(|| format!("CREATE EXTENSION \"{extension}\"{schema}"))
}

fn define(sandbox: &mut Sandbox, mut pending: Vec<Statement>) -> Answer<()> {
    loop {
        let count = pending.len();
        // Small transactions hold few locks, and let the session reconnect between them.
        for some in std::mem::take(&mut pending).chunks(200) {
            sandbox.reconnect_if_needed()?;
            sandbox.committed(|tx| {
                tx.session.batch("SET LOCAL check_function_bodies = off")?;
                for statement in some {
                    if replay_statement(tx, statement)?.is_some() {
                        pending.push(statement.clone());
                    }
                }
                Ok(())
            })?;
        }
        if pending.is_empty() || pending.len() == count {
            return Ok(());
        }
    }
}
