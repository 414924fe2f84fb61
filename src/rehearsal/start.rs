//! Starts a sandbox, from a cached copy where there is one, and keeps such copies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::thread::Builder;

use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Reading};
use super::sandbox::{Sandbox, Setup};
use crate::engine::cache::{self, Cache};
use crate::engine::session::Session;
use crate::engine::{EngineKind, Extensions, Origin};
use crate::error::{Error, Result};
use crate::observation::Gap;

/// The cache's key for an engine that is set up and holds nothing else. That copy spares `initdb` and our own set-up.
const BLANK: &str = "blank";

/// What a cached copy needs beside its data to be a sandbox again.
#[derive(Serialize, Deserialize)]
struct Notes {
    stubbed_roles: BTreeSet<String>,
    left_out: BTreeSet<String>,
    gaps: Vec<Gap>,
    reading: Reading,
}

/// With the catalog that they describe. It needs no engine, so it is done while one starts.
fn read_notes(copy: &Path, mut catalog: Catalog) -> Option<(Notes, Catalog)> {
    let notes: Notes = cache::read_notes(copy)?;
    catalog.start_from(&notes.reading).ok()?;
    catalog.hash_ahead();
    Some((notes, catalog))
}

fn keep(session: &mut Session, cache: &Cache, key: &str, notes: &str) -> Result<()> {
    let Some(path) = cache.path(&session.kind, key) else {
        return Ok(());
    };
    session.check_machine()?;
    // A cache that cannot be written only costs time.
    if let Ok(extensions) = session.text(include_str!("extensions_in_use.sql")) {
        let beside = [
            (cache::NOTES, notes),
            (cache::EXTENSIONS_IN_USE, &extensions),
        ];
        let _ = session.while_at_rest(|engine| drop(cache.keep(&path, &engine.directory, &beside)));
    }
    session.check_machine()
}

fn find_copy(setup: Setup, key: &str) -> Option<PathBuf> {
    setup.cache?.find(setup.engine, key)
}

/// A copy that does not start is passed over. If the machine is to blame, the fresh start that follows says so.
fn resume_session(setup: Setup, copy: &Path, extensions: Extensions) -> Option<Session> {
    let origin = Origin {
        copy: Some(copy.to_owned()),
        runtime: setup.cache?.runtime(),
        extensions,
    };
    Session::resume(setup.engine, origin).ok()
}

/// Starts an engine, sets it up and ends it.
pub fn try_engine(kind: &EngineKind) -> Result<()> {
    Session::start(kind, None, &super::catalog::set_up())
        .map(drop)
        .map_err(Error::machine)
}

impl Sandbox {
    pub fn start(setup: Setup, extensions: Extensions) -> Result<Self> {
        if let Some(copy) = find_copy(setup, BLANK)
            && let Some(session) = resume_session(setup, &copy, extensions)
        {
            return Self::on(session, setup);
        }
        let runtime = setup.cache.and_then(Cache::runtime);
        // For the embedded engine the copy saves less than it costs to make, and a cache that is new may be used only once.
        let is_worth_a_copy =
            setup.engine.runs_initdb() || runtime.as_ref().is_some_and(|kept| kept.exists());
        let mut session =
            Session::start(setup.engine, runtime.as_deref(), &super::catalog::set_up())
                .map_err(Error::machine)?;
        if let Some(cache) = setup.cache.filter(|_| is_worth_a_copy) {
            keep(&mut session, cache, BLANK, "")?;
        }
        Self::on(session, setup)
    }

    /// The database as it was when `keep` was given this key, and the gaps in it.
    pub fn resume(
        setup: Setup,
        key: &str,
        extensions: impl FnOnce() -> Extensions,
    ) -> Option<(Self, Vec<Gap>)> {
        let copy = find_copy(setup, key)?;
        let unread = Catalog::unread(setup.engine.major(), setup.settings.role.as_deref());
        let (session, notes) = std::thread::scope(|scope| {
            let reading = Builder::new()
                .spawn_scoped(scope, || read_notes(&copy, unread))
                .ok()?;
            Some((resume_session(setup, &copy, extensions()), reading.join()))
        })?;
        let (notes, catalog) = notes.ok()??;
        let mut sandbox = Self::on(session?, setup).ok()?;
        sandbox.stubbed_roles = notes.stubbed_roles;
        sandbox.left_out = notes.left_out;
        sandbox.catalog = catalog;
        sandbox.is_as_cached = true;
        sandbox.adopt_stored_search_path().ok()?;
        Some((sandbox, notes.gaps))
    }

    /// A gap that came from a limit may not be there on another day, so such a database is not kept.
    pub fn keep(&mut self, cache: &Cache, key: &str, gaps: &[Gap]) -> Result<()> {
        if gaps.iter().any(|gap| gap.may_pass) {
            return Ok(());
        }
        let reading = self.required(|sandbox| sandbox.catalog.read_whole(&mut sandbox.session))?;
        self.catalog.start_from(&reading).map_err(Error::input)?;
        let notes = serde_json::json!(Notes {
            stubbed_roles: self.stubbed_roles.clone(),
            left_out: self.left_out.clone(),
            gaps: gaps.to_vec(),
            reading,
        })
        .to_string();
        keep(&mut self.session, cache, key, &notes)?;
        self.required(Self::reset_session)
    }
}
