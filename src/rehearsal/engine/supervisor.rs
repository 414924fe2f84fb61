//! Owns one server and its directory, and outlives whoever asked for them just long enough to clean up.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{EngineKind, Part, native};

const START_DEADLINE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(3);

struct Server {
    process: Child,
    stop_signal: Signal,
}

impl Drop for Server {
    fn drop(&mut self) {
        // Under a shell's `&` the signal is ignored until the server has set its own handler, so once may not do.
        while matches!(self.process.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.process), self.stop_signal);
            std::thread::sleep(POLL);
        }
    }
}

pub fn run(kind: &EngineKind, under: &Path, copy: Option<&Path>) -> Result<()> {
    let (sender, parent_gone) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(sender);
    });
    let mut builder = tempfile::Builder::new();
    builder.prefix("sqlvouch-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let started = builder.tempdir_in(under).context("cannot make its directory").and_then(|directory| {
        // Listed first, so that the server ends before its directory is removed.
        Ok((start(kind, directory.path(), copy, &parent_gone)?, directory))
    });
    let answer = started.as_ref().map(|(_, directory)| directory.path()).map_err(|error| format!("{error:#}"));
    writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    if started.is_ok() {
        let _ = parent_gone.recv();
    }
    Ok(())
}

fn start(kind: &EngineKind, directory: &Path, copy: Option<&Path>, parent_gone: &Receiver<()>) -> Result<Server> {
    if let Some(copy) = copy {
        let mut archive = tar::Archive::new(io::BufReader::with_capacity(1 << 20, File::open(copy)?));
        archive.set_preserve_ownerships(rustix::process::geteuid().is_root());
        archive.set_preserve_mtime(false);
        archive.unpack(directory)?;
    }
    if let EngineKind::Native { bin, .. } = kind {
        native::initialise(bin, directory)?;
    }
    let log = directory.join("server.log");
    let mut command = Part::Server { kind: kind.clone(), directory: directory.to_owned() }.command()?;
    command
        .env("HOME", directory)
        .current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log)?);
    // A native server's backends leave its process group, so it must end them itself.
    let stop_signal = if *kind == EngineKind::Embedded { Signal::KILL } else { Signal::QUIT };
    let mut server = Server { process: command.spawn()?, stop_signal };

    let began = Instant::now();
    while !is_ready(kind, directory) {
        if let Some(status) = server.process.try_wait()? {
            bail!("{status}: {}", fs::read_to_string(&log).unwrap_or_default().trim());
        }
        ensure!(parent_gone.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout), "nobody is waiting for it");
        ensure!(began.elapsed() < START_DEADLINE, "it was not ready after {START_DEADLINE:?}");
    }
    Ok(server)
}

fn is_ready(kind: &EngineKind, directory: &Path) -> bool {
    match kind {
        EngineKind::Embedded => directory.join("ready").exists(),
        EngineKind::Native { .. } => fs::read_to_string(directory.join(super::DATA).join("postmaster.pid"))
            .is_ok_and(|status| status.contains("\nready")),
    }
}
