//! Reads the card from a server, and after a statement only the objects that it changed.

pub mod reach;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::card::query::{self, Relations, SETTINGS};
use crate::card::{Card, Id, Objects};
use crate::engine::session::{Answer, Session, SessionError};
use crate::observation::{Transition, changes};
use crate::sql::quote_literal;

/// What belongs to no object, such as the schemas.
const NO_OBJECT: Id = Id(0);
/// The name of the prepared statement whose parameters `parameter_types` reads.
pub const PREPARED: &str = "sqlvouch_query";

/// A hash of the catalog rows of each object that was looked at. One without a hash may be gone, and is read again.
pub type Fingerprints = HashMap<Id, Option<i64>>;

#[derive(Clone)]
pub struct Catalog {
    pub card: Arc<Card>,
    fingerprints: Arc<Fingerprints>,
    pub role: Option<String>,
    /// A card with its hash.
    hashed: Option<(Arc<Card>, String)>,
}

/// The server's own answers for a whole catalog, to be kept with a copy of its database.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    fingerprints: String,
    relations: String,
    others: String,
}

/// As a constant for an array.
pub fn id_list<'a>(ids: impl IntoIterator<Item = &'a Id>) -> String {
    format!(
        "'{{{}}}'",
        ids.into_iter()
            .map(|id| id.0.to_string())
            .collect::<Vec<_>>()
            .join(",")
    )
}

/// As functions, our queries keep their plans and their settings whatever a draft does to the session.
pub fn set_up() -> String {
    let settings = SETTINGS.map(|setting| format!("SET {setting}")).join(" ");
    let fingerprints = |scope, with_others| {
        include_str!("fingerprints.sql")
            .replace("IN_SCOPE", scope)
            .replace("WITH_OTHERS", with_others)
    };
    let activity = include_str!("activity.sql");
    let locked = "= ANY ((SELECT objects FROM with_indexes)::oid[])";
    // The catalogs have no statistics, and the planner would read all of one for a few objects.
    let by_index = "SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off";
    let parameter_types = format!(
        "SELECT to_json(parameter_types::text[]) FROM pg_prepared_statements WHERE name = '{PREPARED}'"
    );
    let queries = [
        ("relations(oid[], text, boolean)", "", query::RELATIONS),
        ("others(oid[], text, boolean)", "", query::OTHERS),
        (
            "fingerprints_of_all(oid[])",
            "",
            &fingerprints(">= 16384", "true"),
        ),
        (
            "fingerprints_of(oid[])",
            by_index,
            &fingerprints("= ANY ($1)", "true"),
        ),
        (
            "fingerprints_of_relations(oid[])",
            by_index,
            &fingerprints("= ANY ($1)", "false"),
        ),
        (
            "activity_of_all(name[], oid, oid, oid[], oid[])",
            "",
            &activity.replace("IN_SCOPE", ">= 16384"),
        ),
        (
            "activity_of_locked(name[], oid, oid, oid[], oid[])",
            by_index,
            &activity.replace("IN_SCOPE", locked),
        ),
        ("parameter_types()", "", &parameter_types),
    ];
    let functions = queries.map(|(signature, planning, query)| {
        format!(
            "CREATE FUNCTION __sqlvouch.{signature} RETURNS text LANGUAGE plpgsql SECURITY DEFINER {settings} {planning} \
             SET plan_cache_mode = force_generic_plan AS $body$ BEGIN RETURN (\n{query}); END $body$;"
        )
    });
    format!(
        "{}{}{}",
        include_str!("helpers.sql"),
        crate::engine::stand_ins::set_up(),
        functions.concat()
    )
}

impl Catalog {
    pub fn unread(major: u32, role: Option<&str>) -> Self {
        Self {
            card: Arc::new(Card::empty(major)),
            fingerprints: Arc::default(),
            role: role.map(str::to_owned),
            hashed: None,
        }
    }

    pub fn hash_ahead(&mut self) {
        self.hashed = Some((self.card.clone(), self.card.hash()));
    }

    pub fn hash_of(&self, card: &Arc<Card>) -> String {
        match &self.hashed {
            Some((hashed, hash)) if Arc::ptr_eq(hashed, card) => hash.clone(),
            _ => card.hash(),
        }
    }

    pub fn read_whole(&self, session: &mut Session) -> Answer<Reading> {
        Ok(Reading {
            fingerprints: session.text("SELECT __sqlvouch.fingerprints_of_all('{}')")?,
            relations: self.answer(session, "relations", None, true)?,
            others: self.answer(session, "others", None, true)?,
        })
    }

    /// The next `refresh` reads again only what has changed since.
    pub fn start_from(&mut self, reading: &Reading) -> serde_json::Result<()> {
        let relations: Relations = query::parse(&reading.relations)?;
        let card = relations.beside(query::parse(&reading.others)?);
        self.fingerprints = Arc::new(serde_json::from_str(&reading.fingerprints)?);
        self.card = Arc::new(card);
        Ok(())
    }

    pub fn refresh(&mut self, session: &mut Session) -> Answer<()> {
        let mut fingerprints: Fingerprints =
            session.json("SELECT __sqlvouch.fingerprints_of_all('{}')")?;
        // What the server no longer lists has been dropped.
        for id in self.fingerprints.keys() {
            fingerprints.entry(*id).or_default();
        }
        self.refresh_by(session, fingerprints)
    }

    pub fn refresh_by(&mut self, session: &mut Session, fingerprints: Fingerprints) -> Answer<()> {
        let changed = self.note(fingerprints);
        self.read_again(session, &changed)?;
        for id in changed {
            if self.fingerprints[&id].is_none() && !self.card.has_object(id) {
                Arc::make_mut(&mut self.fingerprints).remove(&id);
            }
        }
        Ok(())
    }

    /// Statistics are in a table's catalog row, so `VACUUM` changes its fingerprint and nothing of the card.
    pub fn overlook_vacuum(
        &mut self,
        session: &mut Session,
        vacuumed: &BTreeSet<Id>,
    ) -> Answer<()> {
        self.note(session.json(&format!(
            "SELECT __sqlvouch.fingerprints_of_relations({})",
            id_list(vacuumed)
        ))?);
        Ok(())
    }

    /// Returns the objects whose fingerprints have changed.
    fn note(&mut self, mut fingerprints: Fingerprints) -> HashSet<Id> {
        fingerprints.retain(|id, fingerprint| match fingerprint {
            Some(_) => self.fingerprints.get(id) != Some(fingerprint),
            None => self.fingerprints.contains_key(id),
        });
        if !fingerprints.is_empty() {
            Arc::make_mut(&mut self.fingerprints).extend(&fingerprints);
        }
        fingerprints.into_keys().collect()
    }

    fn read_again(&mut self, session: &mut Session, changed: &HashSet<Id>) -> Answer<()> {
        if changed.is_empty() {
            return Ok(());
        }
        if !changed.contains(&NO_OBJECT) {
            let card = self.card_with_fresh(session, changed)?;
            // A new name also shows in the definitions of other objects.
            let renames = changes(&self.card, &card)
                .iter()
                .any(|change| matches!(change.transition, Transition::Renamed(_)));
            if !renames {
                self.card = Arc::new(card);
                return Ok(());
            }
        }
        let relations: Relations = self.read(session, "relations", None, true)?;
        self.card = Arc::new(relations.beside(self.read(session, "others", None, true)?));
        Ok(())
    }

    fn card_with_fresh(&self, session: &mut Session, changed: &HashSet<Id>) -> Answer<Card> {
        let old = &self.card;
        // Most schemas have no privileges but those on the schemas, which are always read.
        let had_grants = old
            .privileges
            .values()
            .flatten()
            .any(|entry| !entry.contains(" ON SCHEMA "));
        let relations: Relations = self.read(session, "relations", Some(changed), false)?;
        let are_all_relations = relations.ids().count() == changed.len();
        let others = if are_all_relations && !had_grants && !relations.have_grants {
            Card {
                schemas: old.schemas.clone(),
                extensions: old.extensions.clone(),
                others: old.others.clone(),
                privileges: old.privileges.clone(),
                ..Card::empty(old.postgres)
            }
        } else {
            self.read(session, "others", Some(changed), had_grants)?
        };
        let mut card = relations.beside(others);
        keep_unchanged(&mut card.tables, &old.tables, changed, |table| table.id);
        keep_unchanged(&mut card.views, &old.views, changed, |view| view.id);
        keep_unchanged(&mut card.types, &old.types, changed, |data_type| {
            data_type.id
        });
        keep_unchanged(&mut card.functions, &old.functions, changed, |function| {
            function.id
        });
        keep_unchanged(&mut card.sequences, &old.sequences, changed, |sequence| {
            sequence.id
        });
        Ok(card)
    }

    fn read<T: DeserializeOwned>(
        &self,
        session: &mut Session,
        function: &str,
        ids: Option<&HashSet<Id>>,
        all_privileges: bool,
    ) -> Answer<T> {
        let json = self.answer(session, function, ids, all_privileges)?;
        query::parse(&json).map_err(|error| {
            SessionError::Lost(format!("the engine's catalog cannot be read: {error}"))
        })
    }

    fn answer(
        &self,
        session: &mut Session,
        function: &str,
        ids: Option<&HashSet<Id>>,
        all_privileges: bool,
    ) -> Answer<String> {
        let role = self.role.as_deref().map_or("NULL".into(), quote_literal);
        let ids = ids.map_or("NULL".into(), id_list);
        session.text(&format!(
            "SELECT __sqlvouch.{function}({ids}, {role}, {all_privileges})"
        ))
    }
}

fn keep_unchanged<T>(
    fresh: &mut Objects<T>,
    old: &Objects<T>,
    changed: &HashSet<Id>,
    id: fn(&T) -> Id,
) {
    fresh.extend(
        old.iter()
            .filter(|(_, object)| !changed.contains(&id(object)))
            .map(|(name, object)| (name.clone(), object.clone())),
    );
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    fn catalogs_between<'a>(sql: &'a str, start: &str, end: &str) -> BTreeSet<&'a str> {
        let (part, _) = sql.split_once(start).unwrap().1.split_once(end).unwrap();
        regex::regex!(r"\bpg_\w+")
            .find_iter(part)
            .map(|name| name.as_str())
            .collect()
    }

    #[test]
    fn each_catalog_that_is_read_whole_is_watched_for_writes() {
        let read = catalogs_between(
            include_str!("fingerprints.sql"),
            "SELECT * FROM (",
            "WITH_OTHERS",
        );
        let watched = catalogs_between(include_str!("helpers.sql"), "FOREACH catalog IN", "LOOP");
        assert!(read.contains("pg_proc"));
        assert_eq!(read, watched);
    }
}
