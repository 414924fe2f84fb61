//! Owns one server and its directory, and outlives whoever asked for them just long enough to clean up.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{EngineKind, Origin, Part, cache, native, runtime};

const START_DEADLINE: Duration = Duration::from_secs(120);
/// A connection breaks a moment before its process is seen to have ended.
const TIME_TO_END: Duration = Duration::from_millis(500);
const LOG: &str = "server.log";
/// No statement makes a server raise one of these against itself.
const SENT_FROM_OUTSIDE: [Signal; 5] = [
    Signal::KILL,
    Signal::TERM,
    Signal::INT,
    Signal::QUIT,
    Signal::HUP,
];
/// The embedded engine copies its files through several large buffers as it starts. With these settings glibc uses the
/// same memory again, in large pages, and spares the kernel many thousands of page faults.
const ALLOCATOR_SETTINGS: &str = "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=134217728:glibc.malloc.hugetlb=1";
const POLL: Duration = Duration::from_millis(1);

struct Server {
    process: Child,
    is_embedded: bool,
    /// It is removed when the server has ended.
    directory: TempDir,
}

impl Server {
    fn was_killed(&mut self) -> bool {
        let is_from_outside =
            |signal: i32| SENT_FROM_OUTSIDE.iter().any(|sent| sent.as_raw() == signal);
        let began = Instant::now();
        while began.elapsed() < TIME_TO_END {
            // A native server outlives the process that served the connection, and logs how that one ended.
            let log = fs::read_to_string(self.directory.path().join(LOG)).unwrap_or_default();
            if let Some(found) =
                regex::regex!(r"LOG: .* was terminated by signal (\d+)").captures(&log)
            {
                return found[1].parse().is_ok_and(is_from_outside);
            }
            if let Ok(Some(status)) = self.process.try_wait() {
                // A native server ends well when it is asked to.
                return status.success() || status.signal().is_some_and(is_from_outside);
            }
            std::thread::sleep(POLL);
        }
        false
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.is_embedded {
            // The kernel takes as long to free its memory as we take to remove its files.
            let _ = self.process.kill();
            remove_files(self.directory.path());
        }
        // A native server's backends leave its process group, so it must end them itself.
        // Under a shell's `&` the signal is ignored until the server has set its own handler, so once may not do.
        while matches!(self.process.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.process), Signal::QUIT);
            std::thread::sleep(POLL);
        }
        if !self.is_embedded {
            remove_files(self.directory.path());
        }
    }
}

/// Two threads share the work, since a database has five files for each table. Each passes over what the other has removed.
fn remove_files(directory: &Path) {
    let remove = || drop(fs::remove_dir_all(directory));
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, remove);
        remove();
    });
}

pub fn run(kind: &EngineKind, under: &Path, origin: &Origin) -> Result<()> {
    // When our input ends, this carries whether the parent wrote to it, which asks how the server ended.
    let (sender, parent_gone) = mpsc::channel::<bool>();
    std::thread::spawn(move || {
        sender.send(io::copy(&mut io::stdin(), &mut io::sink()).is_ok_and(|bytes| bytes > 0))
    });
    let mut started = start(kind, under, origin, &parent_gone);
    let answer = started
        .as_ref()
        .map(|server| server.directory.path())
        .map_err(|error| format!("{error:#}"));
    writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    if let Ok(server) = &mut started
        && parent_gone.recv() == Ok(true)
    {
        writeln!(io::stdout(), "{}", server.was_killed())?;
    }
    Ok(())
}

fn start(
    kind: &EngineKind,
    under: &Path,
    origin: &Origin,
    parent_gone: &Receiver<bool>,
) -> Result<Server> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("sqlvouch-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let directory = builder
        .tempdir_in(under)
        .context("cannot make its directory")?;
    let is_embedded = *kind == EngineKind::Embedded;
    let mut copy = origin.copy.as_deref().map(open_copy).transpose()?;
    let entries = copy.as_mut().map(tar::Archive::entries).transpose()?;
    let mut entries = entries.into_iter().flatten();
    // The embedded engine opens no table before its first connection.
    unpack(
        &mut entries,
        directory.path(),
        is_embedded.then_some(cache::TABLES),
    )?;
    let mut server = Server {
        process: spawn(kind, directory.path(), origin)?,
        is_embedded,
        directory,
    };
    unpack(&mut entries, server.directory.path(), None)?;

    let began = Instant::now();
    while !is_ready(kind, server.directory.path()) {
        if let Some(status) = server.process.try_wait()? {
            bail!(
                "{status}: {}",
                fs::read_to_string(server.directory.path().join(LOG))
                    .unwrap_or_default()
                    .trim()
            );
        }
        ensure!(
            parent_gone.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout),
            "nobody is waiting for it"
        );
        ensure!(
            began.elapsed() < START_DEADLINE,
            "it was not ready after {START_DEADLINE:?}"
        );
    }
    Ok(server)
}

fn open_copy(path: &Path) -> io::Result<tar::Archive<BufReader<File>>> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 20, File::open(path)?));
    archive.set_preserve_ownerships(rustix::process::geteuid().is_root());
    archive.set_preserve_mtime(false);
    Ok(archive)
}

/// Goes on to the end, or stops after the entry with the name `last`.
fn unpack<'a>(
    entries: impl Iterator<Item = io::Result<tar::Entry<'a, BufReader<File>>>>,
    directory: &Path,
    last: Option<&str>,
) -> io::Result<()> {
    // We wrote the archive, with plain files under the data directory and each directory before its files. So the
    // check of each path for links, which would take a third of the time, can be left out.
    for entry in entries {
        let mut entry = entry?;
        let path = directory.join(entry.path()?);
        entry.unpack(&path)?;
        if last.is_some_and(|name| path.ends_with(name)) {
            break;
        }
    }
    Ok(())
}

fn spawn(kind: &EngineKind, directory: &Path, origin: &Origin) -> Result<Child> {
    if let EngineKind::Native { bin, .. } = kind {
        native::initialise(bin, directory)?;
    }
    let lent = origin
        .runtime
        .as_deref()
        .filter(|kept| *kind == EngineKind::Embedded && kept.is_dir());
    if let Some(kept) = lent {
        runtime::lend(kept, directory)
            .with_context(|| format!("cannot read {}", kept.display()))?;
    }
    let mut command = Part::Server {
        kind: kind.clone(),
        directory: directory.to_owned(),
        runtime: lent.map(Path::to_owned),
        extensions: origin.extensions,
    }
    .command()?;
    command
        .env("HOME", directory)
        .current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(directory.join(LOG))?);
    if *kind == EngineKind::Embedded {
        command.env("GLIBC_TUNABLES", ALLOCATOR_SETTINGS);
    }
    Ok(command.spawn()?)
}

fn is_ready(kind: &EngineKind, directory: &Path) -> bool {
    match kind {
        EngineKind::Embedded => directory.join("ready").exists(),
        EngineKind::Native { .. } => {
            fs::read_to_string(directory.join(super::DATA).join("postmaster.pid"))
                .is_ok_and(|status| status.contains("\nready"))
        }
    }
}
