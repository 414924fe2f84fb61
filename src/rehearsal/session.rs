//! One connection to one engine, with a wall clock on everything that is sent.

use std::fmt;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio_postgres::error::{DbError, ErrorPosition};
use tokio_postgres::{AsyncMessage, Client, NoTls, SimpleQueryMessage};

use super::engine::{ADMINISTRATOR, Engine, EngineKind};
use crate::card::name;
use crate::change::ServerError;
use crate::sql::{Statement, quote_literal};

pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(3);
/// The embedded engine ignores `statement_timeout`, and a draft can turn it off.
const DRAFT_DEADLINE: Duration = Duration::from_secs(5);
/// For a file of the history, and for our own queries.
const BATCH_DEADLINE: Duration = Duration::from_secs(60);
const LIFETIME: Duration = Duration::from_secs(15 * 60);
/// The embedded engine leaks stack with each error, and reports false ones after about 1,800.
const ERRORS_PER_CONNECTION: usize = 800;
const MOST_NOTICES: usize = 50;

#[derive(Clone, Debug)]
pub enum Fault {
    Server(Box<ServerError>),
    /// The engine is gone, for this reason.
    Lost(String),
}

pub type Answer<T> = Result<T, Fault>;

pub struct Session {
    client: Client,
    runtime: Runtime,
    pub engine: Engine,
    pub kind: EngineKind,
    notices: Arc<Mutex<Vec<ServerError>>>,
    errors: usize,
    started: Instant,
    lost: Option<String>,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Server(error) => write!(formatter, "{} ({})", error.message, error.sqlstate),
            Self::Lost(reason) => formatter.write_str(reason),
        }
    }
}

impl std::error::Error for Fault {}

fn server_error(error: &DbError) -> ServerError {
    let qualify = |table| name::member(&name::spell(error.schema().unwrap_or("public")), table);
    // A draft chooses the text of its own errors.
    let bounded = |text: &str| text.chars().take(1000).collect::<String>();
    ServerError {
        sqlstate: error.code().code().to_owned(),
        message: bounded(error.message()),
        detail: error.detail().map(bounded),
        hint: error.hint().map(bounded),
        position: match error.position() {
            Some(ErrorPosition::Original(position)) => Some(*position as usize),
            _ => None,
        },
        table: error.table().map(qualify),
        column: error.column().map(str::to_owned),
        constraint: error.constraint().map(str::to_owned),
    }
}

fn connect(runtime: &Runtime, engine: &Engine, user: &str, notices: &Arc<Mutex<Vec<ServerError>>>) -> Result<Client> {
    let mut config = tokio_postgres::Config::new();
    config.host_path(&engine.directory).user(user).dbname("postgres");
    let connecting = runtime.block_on(async { tokio::time::timeout(BATCH_DEADLINE, config.connect(NoTls)).await });
    let (client, mut connection) =
        connecting.context("the engine does not answer")?.context("cannot connect to the engine")?;
    let notices = notices.clone();
    runtime.spawn(async move {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(message)) = messages.next().await {
            if let (AsyncMessage::Notice(notice), Ok(mut notices)) = (message, notices.lock())
                && notices.len() < MOST_NOTICES
            {
                notices.push(server_error(&notice));
            }
        }
    });
    Ok(client)
}

impl Session {
    /// `set_up` runs as a superuser. On a native engine nothing else does.
    pub fn start(kind: &EngineKind, set_up: &str) -> Result<Self> {
        let is_native = *kind != EngineKind::Embedded;
        let mut session = Self::open(kind, None, if is_native { ADMINISTRATOR } else { "postgres" })?;
        if is_native {
            session.batch(include_str!("queries/owner.sql"))?;
        }
        session.batch(set_up).context("cannot set the engine up")?;
        // They would be two thirds of each cached copy.
        session.batch("UPDATE pg_database SET datistemplate = false")?;
        session.batch("DROP DATABASE template0")?;
        session.batch("DROP DATABASE template1")?;
        if is_native {
            session.reconnect()?;
        }
        Ok(session)
    }

    /// On a copy of an engine that `start` has set up.
    pub fn resume(kind: &EngineKind, copy: PathBuf) -> Result<Self> {
        Self::open(kind, Some(copy), "postgres")
    }

    fn open(kind: &EngineKind, copy: Option<PathBuf>, user: &str) -> Result<Self> {
        let engine = Engine::start(kind, copy)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let notices = Arc::default();
        let client = connect(&runtime, &engine, user, &notices)?;
        Ok(Self {
            client,
            runtime,
            engine,
            kind: kind.clone(),
            notices,
            errors: 0,
            started: Instant::now(),
            lost: None,
        })
    }

    fn reconnect(&mut self) -> Answer<()> {
        // The embedded engine takes one connection at a time, and a new runtime closes the old one.
        let fresh = tokio::runtime::Builder::new_current_thread().enable_all().build();
        self.runtime = fresh.map_err(|error| self.lose(error.to_string()))?;
        self.client = connect(&self.runtime, &self.engine, "postgres", &self.notices)
            .map_err(|error| self.lose(format!("{error:#}")))?;
        self.errors = 0;
        Ok(())
    }

    /// Call it outside a transaction. Returns whether the session's settings are gone.
    pub fn renew_if_worn(&mut self) -> Answer<bool> {
        let is_worn = self.errors > ERRORS_PER_CONNECTION && self.lost.is_none();
        if is_worn {
            self.reconnect()?;
        }
        Ok(is_worn)
    }

    fn lose(&mut self, reason: String) -> Fault {
        self.engine.stop();
        Fault::Lost(self.lost.get_or_insert(reason).clone())
    }

    fn send<T>(
        &mut self,
        deadline: Duration,
        request: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Answer<T> {
        if let Some(reason) = &self.lost {
            return Err(Fault::Lost(format!("the engine was stopped earlier, because {reason}")));
        } else if self.started.elapsed() > LIFETIME {
            return Err(self.lose(format!("the review ran for more than {} minutes", LIFETIME.as_secs() / 60)));
        }
        match self.runtime.block_on(async { tokio::time::timeout(deadline, request(&self.client)).await }) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => match error.as_db_error() {
                Some(error) if error.severity() == "ERROR" => {
                    self.errors += 1;
                    Err(Fault::Server(Box::new(server_error(error))))
                }
                Some(error) => Err(self.lose(format!("the server ended the session: {}", server_error(error).message))),
                None => Err(self.lose("the engine crashed, or ran out of memory or stack".into())),
            },
            Err(_) => Err(self.lose(format!("it was still running after {} s", deadline.as_secs()))),
        }
    }

    pub fn batch(&mut self, sql: &str) -> Answer<()> {
        self.send(BATCH_DEADLINE, async |client| client.batch_execute(sql).await)
    }

    /// The first column of the last row, which holds JSON.
    pub fn json<T: DeserializeOwned>(&mut self, sql: &str) -> Answer<T> {
        let text = self.text(sql)?;
        serde_json::from_str(&text).map_err(|error| self.lose(format!("the engine's catalog cannot be read: {error}")))
    }

    pub fn text(&mut self, sql: &str) -> Answer<String> {
        let messages = self.send(BATCH_DEADLINE, async |client| client.simple_query(sql).await)?;
        let last_row = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten(),
            _ => None,
        });
        Ok(last_row.unwrap_or("null").to_owned())
    }

    /// The extended protocol takes one statement only, so nothing can hide behind a semicolon that we misread.
    pub fn execute(&mut self, sql: &str) -> Answer<()> {
        self.send(DRAFT_DEADLINE, async |client| client.execute_typed(sql, &[]).await.map(drop))
    }

    /// Has the server analyse a statement that `PREPARE` does not take.
    pub fn parse(&mut self, sql: &str) -> Answer<()> {
        self.send(DRAFT_DEADLINE, async |client| client.prepare(sql).await.map(drop))
    }

    pub fn run(&mut self, statement: &Statement) -> Answer<()> {
        let sql = statement.text.as_str();
        if let Some(data) = statement.copy_data.clone() {
            self.send(DRAFT_DEADLINE, async |client| {
                let mut sink = pin!(client.copy_in(sql).await?);
                sink.send(std::io::Cursor::new(data)).await?;
                sink.finish().await.map(drop)
            })
        } else if statement.starts_with("copy") && statement.contains("to stdout") {
            self.send(DRAFT_DEADLINE, async |client| client.copy_out(sql).await?.try_for_each(async |_| Ok(())).await)
        } else if let Some((extension, schema)) =
            statement.created_extension().filter(|_| self.kind != EngineKind::Embedded)
        {
            let name = quote_literal(extension);
            let is_untrusted = format!(
                "SELECT to_json(bool_and(superuser AND NOT trusted AND NOT installed)) FROM pg_available_extension_versions WHERE name = {name}"
            );
            if self.json::<Option<bool>>(&is_untrusted)? != Some(true) {
                return self.execute(sql);
            }
            self.batch(&format!(
                "SELECT __sqlvouch.create_extension({name}, {})",
                schema.map_or("current_schema".into(), quote_literal)
            ))
        } else {
            self.execute(sql)
        }
    }

    /// Runs one of our own batches inside a transaction, which survives its failure.
    pub fn attempt(&mut self, sql: &str) -> Answer<Result<String, Box<ServerError>>> {
        match self.text(&format!("SAVEPOINT sqlvouch_attempt; {sql}\n; RELEASE sqlvouch_attempt")) {
            Err(Fault::Server(error)) => {
                self.batch("ROLLBACK TO sqlvouch_attempt; RELEASE sqlvouch_attempt").map(|()| Err(error))
            }
            other => other.map(Ok),
        }
    }

    pub fn take_notices(&mut self) -> Vec<ServerError> {
        self.notices.lock().map(|mut notices| std::mem::take(&mut *notices)).unwrap_or_default()
    }
}
