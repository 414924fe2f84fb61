//! Throwaway PostgreSQL servers.
//!
//! We start a supervisor, which starts the confined server. The supervisor holds no secret and runs no SQL. When our
//! end of its standard input closes, also because we were killed, it ends the server and removes its directory.

pub mod abandon;
pub mod cache;
mod choice;
mod confine;
#[cfg(feature = "embedded")]
mod embedded;
pub mod fetch;
mod native;
mod runtime;
pub mod session;
pub mod stand_ins;
mod supervisor;
#[cfg(all(
    feature = "embedded",
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static")
))]
mod unwind_tables;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

pub use cache::Cache;
pub use choice::{Engines, Needs, Shortfall};

/// The first argument with which this program runs as part of an engine.
pub const CHILD_COMMAND: &str = "__engine";
/// The superuser of a native server. It sets the server up and never runs repository SQL.
pub const ADMINISTRATOR: &str = "sqlvouch_admin";
/// The data directory, inside the engine's own.
pub const DATA: &str = "data";
pub const OLDEST_MAJOR: u32 = 14;
const EMBEDDED_MAJOR: u32 = 18;
/// With less free space than this, an error may have come from a failed write.
const LEAST_FREE_BYTES: u64 = 1 << 20;

/// Settings that keep plans and counters the same from run to run, and skip what only durability or a large
/// database needs.
const SERVER_SETTINGS: [(&str, &str); 12] = [
    ("autovacuum", "off"),
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("jit", "off"),
    ("max_locks_per_transaction", "1024"),
    ("max_connections", "20"),
    ("max_parallel_maintenance_workers", "0"),
    ("max_parallel_workers_per_gather", "0"),
    ("log_min_messages", "log"),
    ("shared_buffers", "32MB"),
    ("wal_init_zero", "off"),
    ("wal_recycle", "off"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EngineKind {
    Embedded,
    Native { bin: PathBuf, major: u32 },
}

pub struct Engine {
    supervisor: Child,
    answers: BufReader<ChildStdout>,
    /// It holds the socket too.
    pub directory: PathBuf,
}

/// What an engine can start from, in place of making it.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    /// A cached copy of a data directory.
    pub copy: Option<PathBuf>,
    /// Where the embedded engine's own files are kept, if they are.
    pub runtime: Option<PathBuf>,
    #[serde(default)]
    pub extensions: Extensions,
}

/// Which of its extensions the embedded engine loads. To load them all is a third of its start.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Extensions {
    #[default]
    All,
    /// Those that the cached copy uses.
    InUse,
}

#[derive(Serialize, Deserialize)]
enum Part {
    Supervisor {
        kind: EngineKind,
        under: PathBuf,
        origin: Origin,
    },
    Server {
        kind: EngineKind,
        directory: PathBuf,
        runtime: Option<PathBuf>,
        #[serde(default)]
        extensions: Extensions,
    },
}

impl EngineKind {
    pub fn major(&self) -> u32 {
        match self {
            Self::Embedded => EMBEDDED_MAJOR,
            Self::Native { major, .. } => *major,
        }
    }

    /// The embedded engine brings a database that is ready.
    pub fn runs_initdb(&self) -> bool {
        *self != Self::Embedded
    }

    pub fn has_extension(&self, name: &str) -> bool {
        match self {
            Self::Embedded => embedded::has_extension(name),
            Self::Native { bin, major } => native::has_extension(bin, *major, name),
        }
    }

    pub fn name(&self) -> &'static str {
        if *self == Self::Embedded {
            "embedded"
        } else {
            "native"
        }
    }
}

/// See `runtime::keep`. If another engine was quicker, or there is no room, later ones only take longer to start.
pub fn keep_runtime(engine_directory: &Path, place: &Path) {
    if !place.exists() {
        let _ = runtime::keep(engine_directory, place);
    }
}

/// On Linux a link that still works after an upgrade has replaced the file.
pub fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        std::env::current_exe()
    }
}

impl Part {
    /// Runs this program again, with an empty environment and outside our process group.
    fn command(&self) -> Result<Command> {
        let mut command = Command::new(own_program()?);
        command
            .arg0("sqlvouch")
            .arg(CHILD_COMMAND)
            .arg(serde_json::to_string(self)?)
            .env_clear()
            .process_group(0);
        Ok(command)
    }
}

impl Engine {
    pub fn start(kind: &EngineKind, origin: Origin) -> Result<Self> {
        let part = Part::Supervisor {
            kind: kind.clone(),
            under: std::path::absolute(std::env::temp_dir())?,
            origin,
        };
        // macOS makes a pipe and marks it close-on-exec in two steps. A supervisor that started between the two would hold
        // another's input open, and so keep that engine from stopping.
        static STARTING: Mutex<()> = Mutex::new(());
        let one_at_a_time = STARTING.lock();
        let mut supervisor = part
            .command()?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start an engine")?;
        drop(one_at_a_time);
        let answers = BufReader::new(
            supervisor
                .stdout
                .take()
                .context("the engine has no output")?,
        );
        let mut engine = Self {
            supervisor,
            answers,
            directory: PathBuf::new(),
        };
        let mut answer = String::new();
        engine.answers.read_line(&mut answer)?;
        match serde_json::from_str::<Result<PathBuf, String>>(&answer) {
            Ok(Ok(directory)) => engine.directory = directory,
            Ok(Err(cause)) => bail!("the {} engine did not start: {cause}", kind.name()),
            Err(_) => bail!("the {} engine ended before it was ready", kind.name()),
        }
        Ok(engine)
    }

    pub fn socket(&self) -> PathBuf {
        self.directory.join(".s.PGSQL.5432")
    }

    pub fn is_out_of_space(&self) -> bool {
        rustix::fs::statvfs(&self.directory)
            .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES)
    }

    /// Whether something outside has ended the server, such as an operator or a kernel that is short of memory. Ask it
    /// after the connection has broken: it stops the engine.
    pub fn was_killed(&mut self) -> bool {
        if let Some(mut questions) = self.supervisor.stdin.take() {
            // A supervisor that is gone gives no answer below.
            let _ = questions.write_all(b"?");
        }
        let mut answer = String::new();
        self.answers.read_line(&mut answer).is_err() || answer.trim() != "false"
    }

    pub fn begin_to_stop(&mut self) {
        drop(self.supervisor.stdin.take());
    }

    /// Returns when the server and its directory are gone.
    pub fn stop(&mut self) {
        self.begin_to_stop();
        let _ = self.supervisor.wait();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The entry point of the processes that `Engine::start` begins.
pub fn run_child(argument: &str) -> Result<()> {
    match serde_json::from_str(argument)? {
        Part::Supervisor {
            kind,
            under,
            origin,
        } => supervisor::run(&kind, &under, &origin),
        Part::Server {
            kind: EngineKind::Native { bin, major },
            directory,
            ..
        } => native::serve(&bin, major, &directory),
        #[cfg(feature = "embedded")]
        Part::Server {
            directory,
            runtime,
            extensions,
            ..
        } => embedded::serve(&directory, runtime.as_slice(), extensions),
        #[cfg(not(feature = "embedded"))]
        Part::Server { .. } => bail!("this build has no embedded engine"),
    }
}
