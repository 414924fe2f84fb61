//! Which system calls are stopped, and what each of them asks for.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::listener::{Stopped, Watched};

const WRITES: &[libc::c_int] = &[libc::O_WRONLY, libc::O_RDWR, libc::O_TRUNC];

pub fn watched() -> Vec<Watched> {
    vec![
        (libc::SYS_connect, None),
        (libc::SYS_bind, None),
        (libc::SYS_openat, Some((2, WRITES))),
        (libc::SYS_truncate, None),
        (libc::SYS_unlinkat, None),
        (libc::SYS_renameat, None),
        (libc::SYS_renameat2, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, Some((1, WRITES))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_unlink, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_rename, None),
        // These would do the same unseen. Programs do without them, as on an older kernel.
        (libc::SYS_openat2, None),
        (libc::SYS_io_uring_setup, None),
        (libc::SYS_sendto, Some((3, &[libc::MSG_FASTOPEN]))),
        (libc::SYS_sendmsg, Some((2, &[libc::MSG_FASTOPEN]))),
    ]
}

/// Its paths lead where they do for the caller.
pub enum Request {
    Connect(Address),
    Bind(Address),
    /// To write. `in_place` is for reading and writing at any offset, which is how a database uses its file.
    Open {
        path: PathBuf,
        in_place: bool,
    },
    /// To remove, move or replace what has these names.
    Unlink(Vec<PathBuf>),
    Unsupported,
}

pub enum Address {
    Network {
        address: SocketAddr,
        is_udp: bool,
    },
    Path(PathBuf),
    /// A Unix socket that has a name and no file.
    Abstract(Vec<u8>),
    /// The kernel's own, as for listing the network's interfaces, or none at all.
    Kernel,
    Other,
}

pub fn read(call: &Stopped) -> io::Result<Request> {
    let [first, second, third, fourth, ..] = call.arguments;
    let caller = Caller(PathBuf::from(format!("/proc/{}", call.thread)));
    let here = libc::AT_FDCWD as u64;
    Ok(match call.number {
        libc::SYS_connect => Request::Connect(caller.address(first, second, third)?),
        libc::SYS_bind => Request::Bind(caller.address(first, second, third)?),
        libc::SYS_openat => open(caller.path(first, second)?, third),
        libc::SYS_truncate => open(caller.path(here, first)?, 0),
        libc::SYS_unlinkat => Request::Unlink(vec![caller.path(first, second)?]),
        libc::SYS_renameat | libc::SYS_renameat2 => Request::Unlink(vec![
            caller.path(first, second)?,
            caller.path(third, fourth)?,
        ]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => open(caller.path(here, first)?, second),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat => open(caller.path(here, first)?, 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_unlink => Request::Unlink(vec![caller.path(here, first)?]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => {
            Request::Unlink(vec![caller.path(here, first)?, caller.path(here, second)?])
        }
        _ => Request::Unsupported,
    })
}

fn open(path: PathBuf, flags: u64) -> Request {
    Request::Open {
        path,
        in_place: flags as libc::c_int & (libc::O_RDWR | libc::O_APPEND | libc::O_TRUNC)
            == libc::O_RDWR,
    }
}

/// Its directory under `/proc`.
struct Caller(PathBuf);

impl Caller {
    /// Fewer bytes come back where its memory ends.
    fn memory(&self, address: u64, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        let count = File::open(self.0.join("mem"))?.read_at(&mut bytes, address)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    fn path(&self, directory: u64, address: u64) -> io::Result<PathBuf> {
        Ok(self.resolve(
            directory as libc::c_int,
            &self.memory(address, libc::PATH_MAX as usize)?,
        ))
    }

    fn resolve(&self, directory: libc::c_int, terminated: &[u8]) -> PathBuf {
        let path = terminated
            .split(|byte| *byte == 0)
            .next()
            .unwrap_or_default();
        let start = match (path.first(), directory) {
            (Some(b'/'), _) => "root".to_owned(),
            (_, libc::AT_FDCWD) => "cwd".to_owned(),
            _ => format!("fd/{directory}"),
        };
        let slashes = path.iter().take_while(|byte| **byte == b'/').count();
        self.0.join(start).join(OsStr::from_bytes(&path[slashes..]))
    }

    /// `struct sockaddr` is a family in two bytes, and then a path, or a port and an address.
    fn address(&self, socket: u64, address: u64, length: u64) -> io::Result<Address> {
        let bytes = self.memory(
            address,
            (length as u32 as usize).min(size_of::<libc::sockaddr_storage>()),
        )?;
        let Some((family, rest)) = bytes.split_first_chunk() else {
            return Ok(Address::Other);
        };
        let host = match libc::c_int::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNSPEC | libc::AF_NETLINK => return Ok(Address::Kernel),
            libc::AF_UNIX if rest.first().is_some_and(|first| *first != 0) => {
                return Ok(Address::Path(self.resolve(libc::AT_FDCWD, rest)));
            }
            libc::AF_UNIX => return Ok(Address::Abstract(rest.to_vec())),
            libc::AF_INET => rest
                .get(2..)
                .and_then(<[u8]>::first_chunk::<4>)
                .copied()
                .map(IpAddr::from),
            libc::AF_INET6 => rest
                .get(6..)
                .and_then(<[u8]>::first_chunk::<16>)
                .copied()
                .map(IpAddr::from),
            _ => None,
        };
        let Some((host, port)) = host.zip(rest.first_chunk()) else {
            return Ok(Address::Other);
        };
        let mut protocol = [0; 32];
        let descriptor = self.0.join(format!("fd/{}", socket as libc::c_int));
        let is_udp = rustix::fs::getxattr(descriptor, "system.sockprotoname", &mut protocol)
            .is_ok()
            && protocol.starts_with(b"UDP");
        Ok(Address::Network {
            address: SocketAddr::new(host.to_canonical(), u16::from_be_bytes(*port)),
            is_udp,
        })
    }
}
