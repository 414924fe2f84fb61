//! Which engine a schema gets: one that is here, or else one that is fetched.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::Url;

use super::fetch::Shelf;
use super::fetch::lock::{self, SERVERS, Server};
use super::{EngineKind, native};
use crate::sql::{extensions_created_in, may_call_openssl};

/// A fetch that has failed is not tried again sooner, so that a backtest does not wait for it with each migration.
const FAILURE_LASTS: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub major: Option<u32>,
    /// Any names. Those that no fetched server has make no difference.
    pub extensions: BTreeSet<String>,
    /// The embedded engine will not do, as where a second session is needed.
    pub real_server: bool,
    /// Some SQL calls a function that has the name of one of pgcrypto's hashes or ciphers.
    pub calls_openssl: bool,
}

#[derive(Clone, Debug)]
pub struct Engines {
    /// The default comes first.
    installed: Vec<EngineKind>,
    /// There is none when the operator has named the servers, or has no home directory.
    shelf: Option<Shelf>,
    /// Where servers are fetched from, or why they are not.
    channel: Result<Url, &'static str>,
    /// What every choice must meet besides its own needs.
    pub always: Needs,
    last_failure: Arc<Mutex<Option<Failure>>>,
}

#[derive(Debug)]
struct Failure {
    at: Instant,
    major: u32,
    cause: String,
}

/// No engine meets the needs.
#[derive(Clone, Debug)]
pub struct Shortfall {
    pub cause: String,
    /// The arguments of `engine install` that would settle it, if any would.
    pub to_install: Option<String>,
    /// One that lacks only extensions.
    pub nearest: Option<EngineKind>,
}

impl Needs {
    /// Adds what it takes to run this SQL.
    pub fn add_those_of(&mut self, sql: &str) {
        self.extensions.extend(extensions_created_in(sql));
        self.calls_openssl |= may_call_openssl(sql);
    }

    fn is_met_by(&self, major: u32, has: impl Fn(&str) -> bool) -> bool {
        let mut wanted = self
            .extensions
            .iter()
            .filter_map(|name| lock::extension_that_brings(name));
        self.major.is_none_or(|needed| needed == major) && wanted.all(has)
    }
}

impl Engines {
    /// Only these are used, and nothing is fetched: whoever names them has chosen.
    pub fn named(bin_directories: &str) -> Result<Self> {
        let mut kinds = std::env::split_paths(bin_directories)
            .map(|bin| native::inspect(&bin))
            .collect::<Result<Vec<_>>>()?;
        kinds.sort_by_key(|kind| std::cmp::Reverse(kind.major()));
        Ok(Self::new(
            kinds,
            None,
            Err("SQLVOUCH_POSTGRES_BIN names the only servers that may be used"),
        ))
    }

    /// Without a channel, those that were fetched before are still used.
    pub fn of_this_machine(shelf: Option<Shelf>, channel: Option<Url>) -> Self {
        let embedded = cfg!(feature = "embedded").then_some(EngineKind::Embedded);
        let installed = embedded.into_iter().chain(native::installed()).collect();
        Self::new(
            installed,
            shelf,
            channel.ok_or("SQLVOUCH_DOWNLOADS forbids it"),
        )
    }

    fn new(
        installed: Vec<EngineKind>,
        shelf: Option<Shelf>,
        channel: Result<Url, &'static str>,
    ) -> Self {
        Self {
            installed,
            shelf,
            channel,
            always: Needs::default(),
            last_failure: Arc::default(),
        }
    }

    /// Those that need no download, the default first.
    pub fn at_hand(&self) -> Vec<EngineKind> {
        let mut fetched: Vec<EngineKind> = SERVERS
            .iter()
            .filter_map(|server| self.shelf.as_ref()?.find(server))
            .collect();
        fetched.sort_by_key(|kind| std::cmp::Reverse(kind.major()));
        [self.installed.clone(), fetched].concat()
    }

    pub fn shelf(&self) -> Option<&Shelf> {
        self.shelf.as_ref()
    }

    pub fn provide(&self, needs: &Needs) -> Result<EngineKind, Shortfall> {
        // The embedded engine loses those functions with its first error, so it is the second choice for them.
        if needs.calls_openssl && needs.extensions.contains("pgcrypto") {
            let of_a_real_server = Needs {
                real_server: true,
                calls_openssl: false,
                ..needs.clone()
            };
            if let Ok(kind) = self.provide(&of_a_real_server) {
                return Ok(kind);
            }
        }
        let needs = Needs {
            extensions: &needs.extensions | &self.always.extensions,
            real_server: needs.real_server || self.always.real_server,
            ..*needs
        };
        let mut at_hand = self.at_hand();
        at_hand.retain(|kind| !needs.real_server || *kind != EngineKind::Embedded);
        // With no version to go by, a server that another repository has had fetched must not decide it.
        let major = needs
            .major
            .or(self.installed.first().map(EngineKind::major))
            .or(SERVERS.last().map(|server| server.major));
        let needs = Needs { major, ..needs };
        if let Some(kind) = at_hand
            .iter()
            .find(|kind| needs.is_met_by(kind.major(), |name| kind.has_extension(name)))
        {
            return Ok(kind.clone());
        }
        let server = SERVERS
            .iter()
            .find(|server| needs.is_met_by(server.major, |name| server.extensions.contains(name)));
        self.fetch(server).map_err(|error| {
            let wanted: BTreeSet<&str> = needs
                .extensions
                .iter()
                .filter_map(|name| lock::extension_that_brings(name))
                .collect();
            let arguments = |server: &Server| {
                wanted.iter().fold(server.major.to_string(), |all, name| {
                    format!("{all} {name}")
                })
            };
            Shortfall {
                cause: format!("{error:#}"),
                to_install: server.filter(|_| self.shelf.is_some()).map(arguments),
                nearest: at_hand.into_iter().find(|kind| Some(kind.major()) == major),
            }
        })
    }

    fn fetch(&self, server: Option<&Server>) -> Result<EngineKind> {
        let channel = self.channel.as_ref().map_err(|reason| anyhow!(*reason))?;
        let shelf = self
            .shelf
            .as_ref()
            .context("there is no home directory to keep it in; set SQLVOUCH_DATA_DIR")?;
        let server =
            server.context("this build of sqlvouch knows of no such server for this system")?;
        let last_failure = || {
            self.last_failure
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(Failure { at, major, cause }) = &*last_failure()
            && *major == server.major
            && at.elapsed() < FAILURE_LASTS
        {
            bail!("{cause}");
        }
        shelf.fetch(server, channel).inspect_err(|error| {
            *last_failure() = Some(Failure {
                at: Instant::now(),
                major: server.major,
                cause: format!("{error:#}"),
            });
        })
    }
}
