//! One connection to one engine, with a wall clock on everything that is sent.

mod queries;
mod statements;

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use tokio::runtime::Runtime;
use tokio_postgres::error::{DbError, ErrorPosition};
use tokio_postgres::{AsyncMessage, Client, NoTls};

use super::{ADMINISTRATOR, Engine, EngineKind, Extensions, Origin, abandon, keep_runtime};
use crate::card::name;
use crate::error::Error;
use crate::observation::{ServerError, SqlState};

/// The role that repository SQL runs as.
const OWNER: &str = "postgres";
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(3);
/// The embedded engine ignores `statement_timeout`, and a draft can turn it off.
const DRAFT_DEADLINE: Duration = Duration::from_secs(5);
/// For a file of the history, and for our own queries.
const BATCH_DEADLINE: Duration = Duration::from_secs(60);
const LIFETIME: Duration = Duration::from_secs(15 * 60);
/// The embedded engine leaks stack with each error, and reports false ones after about 1,800.
const ERRORS_PER_CONNECTION: usize = 800;
const MOST_NOTICES: usize = 5000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SessionError {
    #[error("{0}")]
    Refused(Box<ServerError>),
    /// The engine is gone, for this reason.
    #[error("{0}")]
    Lost(String),
}

pub type Answer<T> = Result<T, SessionError>;

pub struct Session {
    client: Client,
    runtime: Runtime,
    pub engine: Engine,
    pub kind: EngineKind,
    notices: Arc<Mutex<Vec<ServerError>>>,
    /// On the embedded engine a guest is the superuser, and so must we be to work with what it has made.
    pub has_had_a_guest: bool,
    /// A statement of the repository's has run since the planner's statistics were last wiped.
    pub may_have_statistics: bool,
    /// A setting that was made and rolled back reads as an empty string, where a new session has null.
    pub has_leftover_settings: bool,
    errors: usize,
    started: Instant,
    lost: Option<String>,
    /// The first sign of trouble on the machine. Whatever was observed since then is void.
    trouble: Option<String>,
}

/// Errors that no statement brings about by its own fault.
fn is_machine_trouble(error: &ServerError) -> bool {
    error.is_one_of(&[
        SqlState::DISK_FULL,
        SqlState::ADMIN_SHUTDOWN,
        SqlState::DATA_CORRUPTED,
        SqlState::INDEX_CORRUPTED,
    ])
}

/// The embedded engine recovers from an error through `exit`, whose handlers close OpenSSL until the next connection.
fn is_of_a_closed_openssl(error: &ServerError) -> bool {
    let endings = [
        "No such hash algorithm",
        "Unsupported digest algorithm",
        "Unsupported cipher algorithm",
        "Cipher cannot be initialized",
        "crypt(3) returned NULL",
    ];
    endings.iter().any(|ending| error.message.ends_with(ending))
}

fn server_error(error: &DbError) -> ServerError {
    let qualify = |table| {
        name::member(
            &name::quote_unless_plain(error.schema().unwrap_or("public")),
            table,
        )
    };
    // A draft chooses the text of its own errors.
    let bounded = |text: &str| text.chars().take(1000).collect::<String>();
    let inner_query = match error.position() {
        Some(ErrorPosition::Internal { query, .. }) => query.chars().take(500).collect(),
        _ => String::new(),
    };
    ServerError {
        sqlstate: SqlState::new(error.code().code()),
        message: bounded(error.message()),
        detail: error.detail().map(bounded),
        hint: error.hint().map(bounded),
        position: match error.position() {
            Some(ErrorPosition::Original(position)) => Some(*position as usize),
            _ => None,
        },
        table: error.table().map(|table| (&qualify(table)).into()),
        column: error.column().map(str::to_owned),
        constraint: error.constraint().map(str::to_owned),
        context: bounded(&format!(
            "{inner_query}\n{}",
            error.where_().unwrap_or_default()
        )),
        is_raised: error
            .routine()
            .is_some_and(|routine| ["exec_stmt_raise", "exec_stmt_assert"].contains(&routine)),
    }
}

fn connect(
    runtime: &Runtime,
    engine: &Engine,
    user: &str,
    notices: &Arc<Mutex<Vec<ServerError>>>,
) -> Result<Client> {
    let mut config = tokio_postgres::Config::new();
    config
        .host_path(&engine.directory)
        .user(user)
        .dbname("postgres");
    let connecting = runtime
        .block_on(async { tokio::time::timeout(BATCH_DEADLINE, config.connect(NoTls)).await });
    let (client, mut connection) = connecting
        .context("the engine does not answer")?
        .context("cannot connect to the engine")?;
    let notices = notices.clone();
    runtime.spawn(async move {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(message)) = messages.next().await {
            if let (AsyncMessage::Notice(notice), Ok(mut notices)) = (message, notices.lock())
                && notices.len() < MOST_NOTICES
                && notices
                    .iter()
                    .all(|earlier| earlier.message != notice.message())
            {
                notices.push(server_error(&notice));
            }
        }
    });
    Ok(client)
}

/// The embedded engine turns to a connection only when it is done with the last, and closes one that says nothing.
fn wait_until_unused(engine: &Engine) -> io::Result<()> {
    let mut connection = UnixStream::connect(engine.socket())?;
    connection.set_read_timeout(Some(BATCH_DEADLINE))?;
    connection.shutdown(std::net::Shutdown::Write)?;
    connection.read_to_end(&mut Vec::new()).map(drop)
}

impl Session {
    /// `set_up` runs as a superuser, and nothing else does.
    pub fn start(kind: &EngineKind, runtime: Option<&Path>, set_up: &str) -> Result<Self> {
        let origin = Origin {
            copy: None,
            runtime: runtime.map(Path::to_owned),
            extensions: Extensions::All,
        };
        let is_embedded = *kind == EngineKind::Embedded;
        let mut session = Self::open(
            kind,
            origin,
            if is_embedded { OWNER } else { ADMINISTRATOR },
        )?;
        let directory = session.engine.directory.clone();
        // The copy is complete before any SQL of the repository's is sent.
        std::thread::scope(|scope| {
            if let Some(place) = runtime.filter(|_| is_embedded) {
                scope.spawn(|| keep_runtime(&directory, place));
            }
            session.set_up(set_up)
        })?;
        if !is_embedded {
            session.reconnect()?;
        }
        session.take_the_owners_role()?;
        Ok(session)
    }

    /// The embedded engine starts each session as its superuser, whoever connects.
    pub fn becoming_the_owner(&self) -> String {
        if self.kind == EngineKind::Embedded && !self.has_had_a_guest {
            format!("SET SESSION AUTHORIZATION {OWNER};")
        } else {
            "RESET SESSION AUTHORIZATION;".into()
        }
    }

    fn take_the_owners_role(&mut self) -> Answer<()> {
        self.batch(&self.becoming_the_owner())
    }

    fn set_up(&mut self, sql: &str) -> Result<()> {
        // The embedded engine's superuser comes with the owner's name.
        self.batch(&format!(
            "UPDATE pg_authid SET rolname = '{ADMINISTRATOR}' WHERE rolname = '{OWNER}'"
        ))?;
        self.batch(include_str!("owner.sql"))?;
        self.batch(sql).context("cannot set the engine up")?;
        // They would be two thirds of each cached copy.
        self.batch("UPDATE pg_database SET datistemplate = false")?;
        self.batch("DROP DATABASE template0")?;
        Ok(self.batch("DROP DATABASE template1")?)
    }

    /// On a copy of an engine that `start` has set up.
    pub fn resume(kind: &EngineKind, origin: Origin) -> Result<Self> {
        let mut session = Self::open(kind, origin, OWNER)?;
        session.take_the_owners_role()?;
        Ok(session)
    }

    fn open(kind: &EngineKind, origin: Origin, user: &str) -> Result<Self> {
        abandon::interest().end_work_if_lost();
        let engine = Engine::start(kind, origin)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let notices = Arc::default();
        let client = connect(&runtime, &engine, user, &notices)?;
        Ok(Self {
            client,
            runtime,
            engine,
            kind: kind.clone(),
            notices,
            has_had_a_guest: false,
            may_have_statistics: false,
            has_leftover_settings: false,
            errors: 0,
            started: Instant::now(),
            lost: None,
            trouble: None,
        })
    }

    /// The embedded engine takes one connection at a time, and a new runtime closes the old one.
    pub fn hang_up(&mut self) -> Answer<()> {
        if self.kind == EngineKind::Embedded && self.lost.is_none() {
            self.shut_the_database_down();
        }
        let fresh = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        self.runtime = fresh.map_err(|error| self.lose_to_the_machine(error.to_string()))?;
        Ok(())
    }

    /// When a connection merely ends, the embedded engine leaves its database as after a crash. The next one then starts with
    /// a recovery, which there takes time in the square of the number of files. After a fatal error it shuts down properly.
    fn shut_the_database_down(&mut self) {
        let failing = self
            .client
            .batch_execute("ROLLBACK; SET exit_on_error = on; SELECT 1 / 0");
        let _ = self
            .runtime
            .block_on(async { tokio::time::timeout(BATCH_DEADLINE, failing).await });
    }

    /// The time that a guest has taken does not count against the review.
    pub fn restart_the_clock(&mut self) {
        self.started = Instant::now();
    }

    /// Lends the engine's files while nothing changes them. The session's settings may be gone after this.
    pub fn while_at_rest(&mut self, read_files: impl FnOnce(&Engine)) -> Answer<()> {
        if !self.json("SELECT to_json(__sqlvouch.flush())")? {
            return Ok(());
        }
        if self.kind != EngineKind::Embedded {
            read_files(&self.engine);
            return Ok(());
        }
        // A copy of a database that is shut down starts without a recovery.
        self.hang_up()?;
        wait_until_unused(&self.engine)
            .map_err(|error| self.lose_to_the_machine(error.to_string()))?;
        read_files(&self.engine);
        self.reconnect()
    }

    /// The session's settings are gone after this.
    pub fn reconnect(&mut self) -> Answer<()> {
        self.hang_up()?;
        let client = connect(&self.runtime, &self.engine, OWNER, &self.notices);
        self.client = client.map_err(|error| self.lose_to_the_machine(format!("{error:#}")))?;
        (self.errors, self.has_leftover_settings) = (0, false);
        self.take_the_owners_role()
    }

    pub fn needs_new_connection(&self) -> bool {
        (self.errors > ERRORS_PER_CONNECTION || self.has_leftover_settings) && self.lost.is_none()
    }

    /// Whether a long transaction that expects errors should start on a new connection.
    pub fn has_met_many_errors(&self) -> bool {
        self.errors > ERRORS_PER_CONNECTION / 2 && self.lost.is_none()
    }

    pub fn is_near_its_time_limit(&self) -> bool {
        self.started.elapsed() > LIFETIME / 2
    }

    /// Whether the engine is gone.
    pub fn is_lost(&self) -> bool {
        self.lost.is_some()
    }

    pub fn check_machine(&self) -> Result<(), Error> {
        self.trouble
            .as_ref()
            .map_or(Ok(()), |trouble| Err(Error::machine(trouble)))
    }

    /// For work without which there is no review. If the machine is well, the repository's SQL has made it fail.
    pub fn conclude<T>(&self, answer: Answer<T>) -> Result<T, Error> {
        self.check_machine()?;
        answer.map_err(Error::input)
    }

    fn lose(&mut self, reason: String) -> SessionError {
        self.engine.stop();
        SessionError::Lost(self.lost.get_or_insert(reason).clone())
    }

    fn lose_to_the_machine(&mut self, reason: String) -> SessionError {
        self.trouble.get_or_insert(reason.clone());
        self.lose(reason)
    }

    fn send<T>(
        &mut self,
        deadline: Duration,
        request: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Answer<T> {
        if let Some(reason) = &self.lost {
            return Err(SessionError::Lost(format!(
                "the engine was stopped earlier, because {reason}"
            )));
        } else if self.started.elapsed() > LIFETIME {
            return Err(self.lose(format!(
                "the review ran for more than {} minutes",
                LIFETIME.as_secs() / 60
            )));
        }
        let answer = self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = abandon::interest().until_lost() => None,
                answer = tokio::time::timeout(deadline, request(&self.client)) => Some(answer),
            }
        });
        let Some(answer) = answer else {
            let error = self.lose_to_the_machine(abandon::REASON.into());
            abandon::interest().end_work_if_lost();
            return Err(error);
        };
        match answer {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(self.sort_out(error.as_db_error())),
            Err(_) if deadline == DRAFT_DEADLINE => Err(self.lose(format!(
                "it was still running after {} s",
                deadline.as_secs()
            ))),
            Err(_) => Err(self.lose_to_the_machine(format!(
                "the engine gave no answer in {} s",
                deadline.as_secs()
            ))),
        }
    }

    /// Tells a refused statement from a crash that it caused, and both from trouble on the machine.
    fn sort_out(&mut self, reported: Option<&DbError>) -> SessionError {
        let error = reported.map(server_error);
        // The embedded engine does not always give a full disk its own code.
        if self.engine.is_out_of_space() {
            return self.lose_to_the_machine(format!(
                "the disk that holds {} is full",
                self.engine.directory.display()
            ));
        }
        match error {
            Some(error) if is_machine_trouble(&error) => {
                self.lose_to_the_machine(format!("the engine says: {error}"))
            }
            Some(error) if self.kind == EngineKind::Embedded && self.errors > 0 && is_of_a_closed_openssl(&error) => {
                self.lose("the embedded engine cannot use pgcrypto's hashes and ciphers after an error, and no other server was at hand".into())
            }
            Some(error) if reported.is_some_and(|reported| reported.severity() == "ERROR") => {
                self.errors += 1;
                SessionError::Refused(Box::new(error))
            }
            _ if self.engine.was_killed() => {
                self.lose_to_the_machine("the engine was killed".into())
            }
            Some(error) => self.lose(format!("the server ended the session: {}", error.message)),
            None => self.lose("the engine crashed, or ran out of memory or stack".into()),
        }
    }

    pub fn take_notices(&mut self) -> Vec<ServerError> {
        self.notices
            .lock()
            .map(|mut notices| std::mem::take(&mut *notices))
            .unwrap_or_default()
    }
}
