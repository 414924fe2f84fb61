//! One throwaway database, and what is known of its schema and its rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::catalog::Catalog;
use super::rows::contents::{Contents, Row, Untouched};
use crate::card::name::{self, QualifiedName};
use crate::card::{Card, Id};
use crate::engine::cache::Cache;
use crate::engine::session::{Answer, Session, SessionError};
use crate::engine::{Engine, EngineKind};
use crate::error::{Error, Result};
use crate::ledger::Kind;
use crate::ledger::facts::DATABASE;
use crate::observation::{Ending, RunRecord, ServerError, SqlState};
use crate::settings::Settings;
use crate::sql::{may_make_a_setting, quote_literal};

/// In UTC some casts need no rewrite, and we must not promise that for a server whose zone we do not know.
const UNKNOWN_TIME_ZONE: &str = "EST5EDT,M3.2.0,M11.1.0";

/// Gives a fresh sandbox in the same state, for when a trial or a probe has cost us the engine.
pub type Renew<'a> = &'a mut dyn FnMut() -> Result<Sandbox>;

/// What a sandbox is started with.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub engine: &'a EngineKind,
    pub settings: &'a Settings,
    pub pin: Option<u32>,
    pub cache: Option<&'a Cache>,
}

/// One throwaway database. Replay its history, call `mark_as_base`, then rehearse.
pub struct Sandbox {
    pub(super) session: Session,
    pub(super) catalog: Catalog,
    /// The schema before the pull request.
    pub base: Arc<Card>,
    /// The hash that the records of its runs name.
    pub base_hash: String,
    /// The name of each table and view of `base`.
    pub(super) existing: HashMap<Id, QualifiedName>,
    pub server_version: String,
    pub(super) pin: Option<u32>,
    pub(super) session_settings: String,
    pub search_path: Vec<String>,
    /// The configuration's goes before one that the history stores.
    is_search_path_configured: bool,
    /// Nothing has been replayed since it was resumed, so its card need not be read again.
    pub(super) is_as_cached: bool,
    pub(super) has_replayed_a_setting: bool,
    /// Tables that a fact says are empty.
    pub(super) left_empty: BTreeSet<QualifiedName>,
    pub(super) contents: Contents,
    /// Whether a statement has worked on a table that was thought out of its reach, and so had no rows.
    pub has_missed_rows: bool,
    /// Roles that the history needed and did not create.
    pub stubbed_roles: BTreeSet<String>,
    /// What the history made that only a superuser may, and that we left out.
    pub(super) left_out: BTreeSet<String>,
    pub(super) is_on_supabase: bool,
    /// The first statement of the pull request that did not run, as `path:line`.
    pub(super) skipped: Option<String>,
    /// How the rows and the sequences were before any row was invented, if that was noted.
    pub(super) untouched: Option<Untouched>,
    /// The rows of tables that a trial has not written to, by a text that changes when the table does.
    pub(super) unwritten_rows: HashMap<String, Arc<Vec<Row>>>,
    /// With the schema for which they were read.
    pub(super) stable_functions: Option<(Arc<Card>, Arc<BTreeSet<String>>)>,
}

fn setting_of(search_path: &[String]) -> String {
    let schemas: Vec<String> = search_path
        .iter()
        .map(|schema| name::quote(schema))
        .collect();
    format!("SET search_path = {};", schemas.join(", "))
}

impl Sandbox {
    pub(super) fn on(mut session: Session, Setup { settings, pin, .. }: Setup) -> Result<Self> {
        let server_version =
            session.text("SELECT split_part(current_setting('server_version'), ' ', 1)");
        let server_version = server_version.map_err(Error::machine)?;
        let zone = settings
            .fact(Kind::TimeZone, DATABASE)
            .map(|fact| fact.value.to_string());
        let of_tool: String = settings
            .session
            .iter()
            .map(|assignment| format!("SET {assignment};"))
            .collect();
        let session_settings = format!(
            "RESET ROLE; RESET ALL; DEALLOCATE ALL; SET client_min_messages = notice; {} SET timezone = {}; {of_tool}",
            setting_of(&settings.search_path),
            quote_literal(zone.as_deref().unwrap_or(UNKNOWN_TIME_ZONE))
        );
        if let Err(error) = session.batch(&session_settings) {
            session.check_machine()?;
            return Err(Error::Input(format!(
                "the engine refuses the `search_path` or the `time_zone` fact: {error}"
            )));
        }
        if let Some(role) = &settings.role {
            let role = quote_literal(role);
            let stubbed = session.batch(&format!(
                "SELECT __sqlvouch.stub_role({role}) WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = {role})"
            ));
            session.conclude(stubbed)?;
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
            is_search_path_configured: settings.is_search_path_configured,
            is_as_cached: false,
            has_replayed_a_setting: false,
            left_empty: BTreeSet::new(),
            contents: Contents::default(),
            has_missed_rows: false,
            stubbed_roles: BTreeSet::new(),
            left_out: BTreeSet::new(),
            is_on_supabase: settings.platform.is_some(),
            skipped: None,
            untouched: None,
            stable_functions: None,
            unwritten_rows: HashMap::new(),
        })
    }

    /// Each new session of production starts with what `ALTER DATABASE` or `ALTER ROLE` has stored.
    pub(super) fn adopt_stored_search_path(&mut self) -> Answer<()> {
        if self.is_search_path_configured {
            return Ok(());
        }
        let stored: Option<String> = self.session.json(
            "SELECT to_json((SELECT substr(setting, 13) FROM pg_catalog.pg_db_role_setting, unnest(setconfig) setting \
             WHERE setting LIKE 'search_path=%' AND setrole IN (0, to_regrole('postgres')) ORDER BY setrole DESC, setdatabase DESC LIMIT 1))",
        )?;
        let Some(schemas) = stored
            .map(|stored| name::schemas_of_search_path(&stored))
            .filter(|schemas| !schemas.is_empty())
        else {
            return Ok(());
        };
        self.session_settings = self.session_settings.replacen(
            &setting_of(&self.search_path),
            &setting_of(&schemas),
            1,
        );
        self.search_path = schemas;
        self.session.batch(&setting_of(&self.search_path))
    }

    /// The schema as it was last read.
    pub fn card(&self) -> Arc<Card> {
        self.catalog.card.clone()
    }

    /// As `card.hash()`, which may have been worked out already.
    pub fn hash_of(&self, card: &Arc<Card>) -> String {
        self.catalog.hash_of(card)
    }

    pub fn read_card(&mut self) -> Result<Arc<Card>> {
        self.required(Self::refresh_card)?;
        Ok(self.card())
    }

    pub(super) fn refresh_card(&mut self) -> Answer<()> {
        self.catalog.refresh(&mut self.session)
    }

    /// Takes the schema as it is now for the one that production has.
    pub fn mark_as_base(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_as_cached) {
            self.read_card()?;
            self.required(Self::leave_the_historys_session)?;
        }
        self.take_card_as_base();
        Ok(())
    }

    /// Production runs the change in a new session. That has no setting such as `app.tenant` which the history made, and has
    /// not loaded an extension's library, which brings settings too. A new connection costs time, so it is made only then.
    fn leave_the_historys_session(&mut self) -> Answer<()> {
        let card = self.card();
        let mut functions = card.functions.values();
        self.session.has_leftover_settings |= std::mem::take(&mut self.has_replayed_a_setting)
            || !card.extensions.is_empty()
            || functions.any(|function| may_make_a_setting(&function.definition));
        self.reconnect_if_needed()?;
        self.session.batch("DISCARD SEQUENCES")
    }

    pub(super) fn take_card_as_base(&mut self) {
        self.base = self.card();
        self.existing = self
            .base
            .relations()
            .map(|(name, relation)| (relation.id, name.into()))
            .collect();
        self.contents = Contents::default();
    }

    /// After this, a statement that misses something is held, since that may be why.
    pub fn mark_skipped(&mut self, place: &str) {
        self.skipped.get_or_insert_with(|| place.to_owned());
    }

    /// The names under which no function is volatile. There are none once a statement has cost us the engine.
    pub fn stable_functions(&mut self) -> Result<Arc<BTreeSet<String>>> {
        if let Some((card, names)) = &self.stable_functions
            && Arc::ptr_eq(card, &self.catalog.card)
            && !self.session.is_lost()
        {
            return Ok(names.clone());
        }
        let names = self.session.json(
            "SELECT json_agg(proname) \
             FROM (SELECT proname FROM pg_catalog.pg_proc GROUP BY 1 HAVING bool_and(provolatile <> 'v')) names",
        );
        self.session.check_machine()?;
        let names: Arc<BTreeSet<String>> = Arc::new(names.unwrap_or_default());
        self.stable_functions = Some((self.card(), names.clone()));
        Ok(names)
    }

    /// What stands in for something that production has, such as `extension pg_cron`.
    pub fn stand_ins(&mut self) -> Result<BTreeSet<String>> {
        let extensions: Answer<Option<BTreeSet<String>>> = self.session.json(
            "SELECT json_agg('extension ' || extname) FROM pg_catalog.pg_extension WHERE extversion LIKE '%stand-in'",
        );
        Ok(&self.session.conclude(extensions)?.unwrap_or_default() | &self.left_out)
    }

    /// Version 0.7 is the last that added types and functions.
    pub fn has_early_pgvector(&mut self) -> Result<bool> {
        let is_early = self.session.json(
            r"SELECT to_json(count(*) > 0) FROM pg_catalog.pg_available_extensions WHERE name = 'vector' AND default_version ~ '^0\.[0-6]\.'",
        );
        self.session.conclude(is_early)
    }

    /// Whether every statement so far has run, so that the schema is what the pull request would make it.
    pub fn is_whole(&self) -> bool {
        self.skipped.is_none() && !self.session.is_lost()
    }

    /// Its engine ends while other work goes on. To drop that waits for the end.
    pub fn dismiss(mut self) -> Engine {
        self.session.engine.begin_to_stop();
        self.session.engine
    }

    /// Whether it has waited or served for so long that it should not start on more work.
    pub fn is_near_its_time_limit(&self) -> bool {
        self.session.is_near_its_time_limit()
    }

    /// Call it after anything of ours that ran the repository's code and was rolled back.
    pub(super) fn recover(&mut self, renew: Renew) -> Result<()> {
        self.session.check_machine()?;
        if self.session.is_lost() {
            *self = renew()?;
        }
        Ok(())
    }

    /// Temporary tables and settings must not leak from one file to the next.
    pub(super) fn reset_session(&mut self) -> Answer<()> {
        if self.session.needs_new_connection() {
            self.session.reconnect()?;
        }
        self.session.batch(&self.resetting())
    }

    pub(super) fn resetting(&self) -> String {
        format!(
            "{} {} DISCARD TEMP;",
            self.session.becoming_the_owner(),
            self.session_settings
        )
    }

    /// Call it outside a transaction.
    pub(super) fn reconnect_if_needed(&mut self) -> Answer<()> {
        if self.session.needs_new_connection() {
            self.reset_session()
        } else {
            Ok(())
        }
    }

    /// Makes the role that an error misses, and returns its name. Call it outside a transaction, or in one that commits.
    pub(super) fn stub_role(&mut self, error: &ServerError) -> Answer<Option<String>> {
        let Some(role) = error.missing_role() else {
            return Ok(None);
        };
        match self.session.batch(&format!(
            "SELECT __sqlvouch.stub_role({})",
            quote_literal(role)
        )) {
            Ok(()) => Ok(Some(role.to_owned())),
            Err(SessionError::Refused(_)) => Ok(None),
            Err(lost) => Err(lost),
        }
    }

    pub(super) fn run_record(&self, error: Option<&ServerError>, ended: Ending) -> RunRecord {
        RunRecord {
            card_sha256: self.base_hash.clone(),
            server_version: self.server_version.clone(),
            pinned_version: self.pin,
            engine: self.session.kind.name(),
            sqlstate: Some(error.map_or(SqlState::SUCCESSFUL_COMPLETION, |error| error.sqlstate)),
            message: error.map(|error| error.message.clone()),
            ended,
        }
    }
}
