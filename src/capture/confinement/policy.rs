//! What a confined command may do: all but connect to a server other than ours, and change a database in a file.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::calls::{Address, Request};

/// The system's log, and its lookups of users and hosts.
const SYSTEM_SOCKETS: [&str; 6] = [
    "/dev/log",
    "/run/systemd/journal",
    "/run/systemd/userdb",
    "/run/systemd/resolve",
    "/run/nscd",
    "/var/lib/sss/pipes",
];
const CACHE_DIRECTORIES: [&str; 3] = [".cache", "cache", "caches"];
const SQLITE_HEADER: &[u8] = b"SQLite format 3\0";
/// The files beside a SQLite database that may hold its latest transactions.
const SQLITE_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];
const BYTES_LOOKED_AT: u64 = 8192;

pub struct Policy {
    our_database: SocketAddr,
    /// A file that was made since then is the command's own.
    start: SystemTime,
    own_sockets: BTreeSet<PathBuf>,
}

pub struct Refusal {
    pub error_number: i32,
    /// It completes "was kept from". There is none where the call would have failed anyway.
    pub action: Option<String>,
}

fn refuse(action: String) -> Result<(), Refusal> {
    Err(Refusal {
        error_number: libc::EACCES,
        action: Some(action),
    })
}

impl Policy {
    pub fn new(port: u16, start: SystemTime) -> Self {
        Self {
            our_database: (Ipv4Addr::LOCALHOST, port).into(),
            start,
            own_sockets: BTreeSet::new(),
        }
    }

    pub fn judge(&mut self, request: io::Result<Request>) -> Result<(), Refusal> {
        match request {
            Ok(Request::Connect(address)) => self.judge_connection(&address),
            Ok(Request::Bind(address)) => {
                // A path that is taken belongs to another server, and the call will fail.
                if let Address::Path(path) = address
                    && !path.exists()
                {
                    self.own_sockets.insert(in_real_directory(&path));
                }
                Ok(())
            }
            Ok(Request::Open { path, in_place }) => match path.canonicalize() {
                Ok(real) => self.judge_change(&real, in_place),
                Err(_) => Ok(()),
            },
            Ok(Request::Unlink(paths)) => paths
                .iter()
                .try_for_each(|path| self.judge_change(&in_real_directory(path), false)),
            Ok(Request::Unsupported) => Err(Refusal {
                error_number: libc::ENOSYS,
                action: None,
            }),
            Err(error) => refuse(format!("a call that could not be looked at ({error})")),
        }
    }

    fn judge_connection(&self, address: &Address) -> Result<(), Refusal> {
        match address {
            // Hosts are looked up over UDP, and no database is reached by it.
            Address::Kernel | Address::Network { is_udp: true, .. } => Ok(()),
            Address::Network { address, .. } if *address == self.our_database => Ok(()),
            Address::Network { address, .. } => refuse(format!("connecting to {address}")),
            Address::Path(path) => match path.canonicalize() {
                Ok(real) if self.own_sockets.contains(&real) => Ok(()),
                Ok(real) if SYSTEM_SOCKETS.iter().any(|place| real.starts_with(place)) => Ok(()),
                Ok(real) => refuse(format!("connecting to {real:?}")),
                Err(error) => Err(Refusal {
                    error_number: error.raw_os_error().unwrap_or(libc::ENOENT),
                    action: None,
                }),
            },
            Address::Abstract(name) => refuse(format!(
                "connecting to the socket {:?}",
                String::from_utf8_lossy(name)
            )),
            Address::Other => refuse("connecting to an address of an unknown kind".into()),
        }
    }

    fn judge_change(&self, path: &Path, in_place: bool) -> Result<(), Refusal> {
        let is_in_a_cache = path.iter().any(|part| {
            CACHE_DIRECTORIES
                .iter()
                .any(|name| part.eq_ignore_ascii_case(name))
        });
        // Other embedded databases, and encrypted ones, show by how they are opened.
        let is_another_kind = |start: &[u8]| in_place && !is_in_a_cache && !is_text(start);
        let name = path.to_string_lossy();
        let beside = SQLITE_SUFFIXES
            .iter()
            .filter_map(|suffix| name.strip_suffix(suffix))
            .map(Path::new);
        for file in beside.chain([path]) {
            match self.start_of_older_file(file) {
                Ok(Some(start)) if start.starts_with(SQLITE_HEADER) => {
                    return refuse(format!("changing the database {file:?}"));
                }
                Ok(Some(start)) if is_another_kind(&start) => {
                    return refuse(format!("changing {file:?}, which may be a database"));
                }
                Ok(_) => {}
                Err(error) => {
                    return refuse(format!("changing {file:?}, which cannot be read ({error})"));
                }
            }
        }
        Ok(())
    }

    /// `None` unless it is a regular file that was there before the command.
    fn start_of_older_file(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let Ok(file) = fs::symlink_metadata(path) else {
            return Ok(None);
        };
        if !file.is_file()
            || file.len() == 0
            || file.created().is_ok_and(|created| created > self.start)
        {
            return Ok(None);
        }
        let mut start = Vec::new();
        File::open(path)?
            .take(BYTES_LOOKED_AT)
            .read_to_end(&mut start)?;
        Ok(Some(start))
    }
}

/// The last character may be cut off.
fn is_text(start: &[u8]) -> bool {
    !start.contains(&0)
        && str::from_utf8(start)
            .err()
            .is_none_or(|error| error.error_len().is_none())
}

/// Follows every link on the way, but not one that the path itself names.
fn in_real_directory(path: &Path) -> PathBuf {
    let real = path
        .parent()
        .and_then(|directory| directory.canonicalize().ok())
        .zip(path.file_name());
    real.map_or(path.to_owned(), |(directory, name)| directory.join(name))
}
