//! Runs the team's command under a process of ours, which confines it and outlives us just long enough to end it.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::rehearsal::engine::own_program;

/// The first argument with which this program runs as the keeper.
pub const CHILD_COMMAND: &str = "__keeper";
/// The keeper's exit code when the command could not be started, as a shell's is.
const NOT_STARTED: u8 = 127;
const URL_VARIABLES: [&str; 2] = ["DATABASE_URL", "DB_URL"];

/// Dropping it ends the command and all that it started.
pub struct Keeper(Child);

impl Keeper {
    /// The command's output goes to our standard error, since standard output is for the report.
    pub fn start(command: &[OsString], directory: &Path, port: u16, password: &str) -> Result<Self> {
        let mut keeper = Command::new(own_program()?);
        keeper.arg0("sqlvouch").arg(CHILD_COMMAND).arg(port.to_string()).args(command).current_dir(directory);
        for (name, _) in std::env::vars_os() {
            if ["PG", "SQLVOUCH_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                keeper.env_remove(name);
            }
        }
        let url = format!("postgresql://postgres:{password}@127.0.0.1:{port}/postgres");
        keeper.envs(URL_VARIABLES.map(|name| (name, &url))).env("PGPORT", port.to_string());
        keeper.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGUSER", "postgres"),
            ("PGDATABASE", "postgres"),
            ("PGPASSWORD", password),
        ]);
        keeper.process_group(0).stdin(Stdio::piped()).stdout(io::stderr());
        Ok(Self(keeper.spawn().with_context(|| format!("cannot run a command in {}", directory.display()))?))
    }

    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_wait()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // This closes its standard input first.
        let _ = self.0.wait();
    }
}

/// The entry point of the keeper. Its standard input ends when we have, also by Ctrl-C or a kill.
pub fn run_child(port: &str, program: &OsString, arguments: &[OsString]) -> Result<ExitCode> {
    if !confine(port.parse()?)? {
        eprintln!(
            "warning: This system cannot keep the command from reaching another database. That takes Linux 6.7 with Landlock."
        );
    }
    let mut command = match Command::new(program).args(arguments).stdin(Stdio::null()).process_group(0).spawn() {
        Ok(command) => command,
        Err(error) => {
            eprintln!("cannot run {program:?}: {error}");
            return Ok(ExitCode::from(NOT_STARTED));
        }
    };
    let group = Pid::from_child(&command);
    let (ended, first_to_end) = mpsc::channel();
    let parent_ended = ended.clone();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        parent_ended.send(None)
    });
    std::thread::spawn(move || ended.send(command.wait().ok().and_then(|status| status.code())));
    let code = first_to_end.recv()?;
    let _ = kill_process_group(group, Signal::KILL);
    end_orphans();
    Ok(ExitCode::from(code.map_or(1, |code| code as u8)))
}

/// A process that has left the command's group becomes our child when its parent ends. Other systems list none.
fn end_orphans() {
    loop {
        let lists = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let listed: String =
            lists.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
        let children: Vec<Pid> =
            listed.split_whitespace().filter_map(|number| Pid::from_raw(number.parse().ok()?)).collect();
        if children.is_empty() {
            return;
        }
        for child in children {
            let _ = kill_process(child, Signal::KILL);
            let _ = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
        }
    }
}

/// Returns whether the kernel now refuses a TCP connection to any other port.
#[cfg(target_os = "linux")]
fn confine(port: u16) -> Result<bool> {
    use landlock::{AccessNet, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus};

    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let ruleset = Ruleset::default().handle_access(AccessNet::ConnectTcp)?.create()?;
    Ok(ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?.restrict_self()?.ruleset
        == RulesetStatus::FullyEnforced)
}

#[cfg(not(target_os = "linux"))]
fn confine(_: u16) -> Result<bool> {
    Ok(false)
}
