//! Rebuilds a schema on a throwaway server, and watches what statements do to it.

mod activity;
mod cache;
mod catalog;
mod diagnose;
mod down;
pub mod engine;
pub mod export;
mod maintenance;
mod observe;
mod query;
mod replay;
mod rows;
mod session;
mod transaction;
mod values;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::card::{Card, name};
use crate::change::{Gap, RunRecord, ServerError, Settings};
use crate::ledger::Kind;
use crate::ledger::facts::DATABASE;
use crate::sql::quote_literal;
use catalog::Catalog;
use engine::EngineKind;
use session::{Answer, Session};

pub use cache::Cache;

/// In UTC some casts need no rewrite, and we must not promise that for a server whose zone we do not know.
const UNKNOWN_TIME_ZONE: &str = "EST5EDT,M3.2.0,M11.1.0";

/// Marks an error that another attempt may not meet.
#[derive(Debug)]
pub struct EngineTrouble;

impl std::fmt::Display for EngineTrouble {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the rehearsal's engine failed")
    }
}

/// One throwaway database. Replay its history, call `settle`, then rehearse.
pub struct Stage {
    session: Session,
    catalog: Catalog,
    /// The schema before the pull request.
    pub base: Arc<Card>,
    pub base_hash: String,
    /// The name of each table and view of `base`, by id.
    existing: HashMap<i64, String>,
    pub server_version: String,
    pin: Option<u32>,
    session_settings: String,
    search_path: Vec<String>,
    /// Tables that a fact says are empty.
    left_empty: BTreeSet<String>,
    contents: Contents,
    /// Roles that the history needed and did not create.
    pub stubbed_roles: BTreeSet<String>,
    /// The first statement of the pull request that did not run, as `path:line`.
    skipped: Option<String>,
}

/// What is known of the rows, as the pull request's statements change them.
#[derive(Clone, Default)]
struct Contents {
    rows: BTreeMap<i64, i64>,
    /// A transaction id. Older rows are the history's own.
    seeded_since: Option<u32>,
    /// Whether invented values have reached a table that the pull request creates.
    has_spread: bool,
    /// Columns added to existing tables that nothing has written to, so that every row has the same value.
    uniform: BTreeSet<(i64, i64)>,
}

/// A cache that cannot be written only costs time.
fn keep(session: &mut Session, cache: &Cache, key: &str, notes: &str) {
    if let Some(path) = cache.path(&session.kind, key)
        && session.json("SELECT to_json(__sqlvouch.flush())").unwrap_or(false)
    {
        let _ = cache.keep(&path, &session.engine.directory, notes);
    }
}

impl Stage {
    pub fn start(kind: &EngineKind, settings: &Settings, pin: Option<u32>, cache: Option<&Cache>) -> Result<Self> {
        const BLANK: &str = "blank";
        if let Some(session) = cache.and_then(|cache| Session::resume(kind, cache.find(kind, BLANK)?).ok()) {
            return Self::on(session, settings, pin);
        }
        let mut session = Session::start(kind, &catalog::set_up()).context(EngineTrouble)?;
        if let Some(cache) = cache {
            keep(&mut session, cache, BLANK, "");
        }
        Self::on(session, settings, pin)
    }

    /// The database as it was when `keep` was given this key, and the gaps in it.
    pub fn resume(
        kind: &EngineKind,
        settings: &Settings,
        pin: Option<u32>,
        cache: &Cache,
        key: &str,
    ) -> Option<(Self, Vec<Gap>)> {
        let session = Session::resume(kind, cache.find(kind, key)?).ok()?;
        let notes = std::fs::read(session.engine.directory.join(cache::NOTES)).ok()?;
        let (stubbed_roles, gaps) = serde_json::from_slice(&notes).ok()?;
        Some((Self { stubbed_roles, ..Self::on(session, settings, pin).ok()? }, gaps))
    }

    pub fn keep(&mut self, cache: &Cache, key: &str, gaps: &[Gap]) {
        keep(&mut self.session, cache, key, &serde_json::json!([self.stubbed_roles, gaps]).to_string());
    }

    fn on(mut session: Session, settings: &Settings, pin: Option<u32>) -> Result<Self> {
        let server_version = session.text("SELECT split_part(current_setting('server_version'), ' ', 1)")?;
        let search_path: Vec<String> = settings.search_path.iter().map(|schema| name::quote(schema)).collect();
        let zone = settings.fact(Kind::TimeZone, DATABASE).map_or(UNKNOWN_TIME_ZONE, |fact| &fact.value);
        let session_settings = format!(
            "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; DISCARD TEMP; DEALLOCATE ALL; SET client_min_messages = notice; \
             SET search_path = {}; SET timezone = {};",
            search_path.join(", "),
            quote_literal(zone)
        );
        if let Err(fault) = session.batch(&session_settings) {
            anyhow::bail!("the engine refuses the `search_path` or the `time_zone` fact: {fault}");
        }
        if let Some(role) = &settings.role {
            session.batch(&format!(
                "SELECT __sqlvouch.stub_role({0}) WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = {0})",
                quote_literal(role)
            ))?;
        }
        let catalog = Catalog::unread(session.kind.major(), settings.role.as_deref());
        Ok(Self {
            session,
            base: catalog.card.clone(),
            base_hash: String::new(),
            catalog,
            existing: HashMap::new(),
            server_version,
            pin,
            session_settings,
            search_path: settings.search_path.clone(),
            left_empty: BTreeSet::new(),
            contents: Contents::default(),
            stubbed_roles: BTreeSet::new(),
            skipped: None,
        })
    }

    /// The schema as it is now.
    pub fn card(&self) -> Arc<Card> {
        self.catalog.card.clone()
    }

    pub fn read_card(&mut self) -> Result<Arc<Card>> {
        self.catalog.refresh(&mut self.session)?;
        Ok(self.card())
    }

    /// Takes the schema as it is now for the one that production has.
    pub fn settle(&mut self) -> Result<()> {
        self.base = self.read_card()?;
        self.base_hash = self.base.hash();
        self.existing = self.base.relations().map(|(name, relation)| (relation.id.0, name.clone())).collect();
        self.contents = Contents::default();
        Ok(())
    }

    /// Gives every existing table committed rows, unless a fact says that it has none.
    pub fn seed(&mut self, settings: &Settings) -> Result<()> {
        let empty = settings.facts.iter().filter(|fact| fact.kind == Kind::RowEstimate && fact.number() == Some(0));
        self.left_empty = empty.map(|fact| fact.object.clone()).collect();
        let tables: Vec<String> = self.base.tables.keys().cloned().collect();
        self.reset_session()?;
        self.contents.seeded_since = self.session.json("SELECT pg_current_xact_id()::xid")?;
        for some in rows::parents_first(&self.base.clone(), &tables).chunks(rows::TABLES_PER_TRANSACTION) {
            self.renew_session()?;
            self.session.batch("BEGIN")?;
            self.refill(some)?;
            self.session.batch("COMMIT")?;
        }
        Ok(self.session.batch("SELECT __sqlvouch.forget_statistics()")?)
    }

    /// Seeds those of these tables that existed before the pull request, and returns the SQL that did it.
    fn refill(&mut self, tables: &[String]) -> Answer<String> {
        let card = self.card();
        let base_name = |table: &String| self.existing.get(&card.tables.get(table)?.id.0);
        let tables: Vec<String> = tables
            .iter()
            .filter(|table| base_name(table).is_some_and(|name| !self.left_empty.contains(name)))
            .cloned()
            .collect();
        let script = rows::seed(&mut self.session, &card, &tables)?;
        self.contents.rows.extend(rows::count(&mut self.session, &card, &tables)?);
        Ok(script)
    }

    /// After this, a statement that misses something is held, since that may be why.
    pub fn mark_skipped(&mut self, place: &str) {
        self.skipped.get_or_insert_with(|| place.to_owned());
    }

    /// The names under which no function is volatile.
    pub fn stable_functions(&mut self) -> BTreeSet<String> {
        let query = "SELECT json_agg(proname) FROM (SELECT proname FROM pg_catalog.pg_proc GROUP BY 1 HAVING bool_and(provolatile <> 'v')) names";
        self.session.json(query).unwrap_or_default()
    }

    /// Temporary tables and settings must not leak from one file to the next.
    fn reset_session(&mut self) -> Answer<()> {
        self.session.renew_if_worn()?;
        self.session.batch(&self.session_settings)
    }

    fn renew_session(&mut self) -> Answer<()> {
        if self.session.renew_if_worn()? { self.reset_session() } else { Ok(()) }
    }

    /// Makes the role that an error misses, and returns its name. Call it outside a transaction, or in one that commits.
    fn stub_role(&mut self, error: &ServerError) -> Option<String> {
        let role = error.missing_role()?;
        self.session.batch(&format!("SELECT __sqlvouch.stub_role({})", quote_literal(role))).ok()?;
        Some(role.to_owned())
    }

    fn run_record(&self, error: Option<&ServerError>, ended: &'static str) -> RunRecord {
        RunRecord {
            card_sha256: self.base_hash.clone(),
            server_version: self.server_version.clone(),
            pinned_version: self.pin,
            engine: self.session.kind.name(),
            sqlstate: Some(error.map_or("00000".into(), |error| error.sqlstate.clone())),
            message: error.map(|error| error.message.clone()),
            ended,
        }
    }
}
