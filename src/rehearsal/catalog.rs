//! Reads the card from a server, and after a statement only the objects that it changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use regex::{Captures, regex};

use super::reach::Reach;
use super::session::{Answer, Session, SessionError};
use crate::card::{Card, Id, Objects};
use crate::observation::{Transition, changes};
use crate::sql::quote_literal;

pub const CARD_QUERY: &str = include_str!("queries/card.sql");

/// Everything that the text of a definition depends on.
pub const SETTINGS: [&str; 9] = [
    "search_path = pg_catalog, pg_temp",
    "timezone = 'UTC'",
    "datestyle = 'ISO, MDY'",
    "intervalstyle = 'postgres'",
    "extra_float_digits = 1",
    "bytea_output = 'hex'",
    "quote_all_identifiers = off",
    "standard_conforming_strings = on",
    "jit = off",
];

#[derive(Clone)]
pub struct Catalog {
    pub card: Arc<Card>,
    /// A hash of the catalog rows of each object. Id 0 stands for what belongs to no object, such as the schemas.
    fingerprints: HashMap<Id, i64>,
    pub role: Option<String>,
}

pub fn id_list<'a>(ids: impl IntoIterator<Item = &'a Id>) -> String {
    format!("'{{{}}}'", ids.into_iter().map(|id| id.0.to_string()).collect::<Vec<_>>().join(","))
}

/// As functions, our queries keep their plans and their settings whatever a draft does to the session.
pub fn set_up() -> String {
    let settings = SETTINGS.map(|setting| format!("SET {setting}")).join(" ");
    let (fingerprints, activity) = (include_str!("queries/fingerprints.sql"), include_str!("queries/activity.sql"));
    let with_indexes = "= ANY ($1 || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY ($1)))";
    let queries = [
        ("card(oid[], text, boolean)", CARD_QUERY),
        ("locked(oid, oid, oid[])", include_str!("queries/locked.sql")),
        ("fingerprints_of_all(oid[])", &fingerprints.replace("IN_SCOPE", ">= 16384")),
        ("fingerprints_of(oid[])", &fingerprints.replace("IN_SCOPE", "= ANY ($1)")),
        ("activity_of_all(oid[], name[])", &activity.replace("WITH_INDEXES", ">= 16384")),
        ("activity_of(oid[], name[])", &activity.replace("WITH_INDEXES", with_indexes)),
        (
            "parameter_types()",
            "SELECT to_json(parameter_types::text[]) FROM pg_prepared_statements WHERE name = 'sqlvouch_query'",
        ),
    ];
    let functions = queries.map(|(signature, query)| {
        format!(
            "CREATE FUNCTION __sqlvouch.{signature} RETURNS text LANGUAGE plpgsql SECURITY DEFINER {settings} \
             SET plan_cache_mode = force_generic_plan AS $body$ BEGIN RETURN (\n{query}); END $body$;"
        )
    });
    format!("{}{}{}", include_str!("queries/helpers.sql"), super::stand_ins::set_up(), functions.concat())
}

/// The server prints `IN` over `varchar` in one way, and in another after reading that back. We keep the second.
fn normalise_varchar_lists(json: &str) -> std::borrow::Cow<'_, str> {
    regex!(r"ARRAY\[((?:'(?:[^']|'')*'::character varying(?:, )?)+)\]::text\[\]")
        .replace_all(json, |list: &Captures| {
            format!("ARRAY[{}]", list[1].replace("'::character varying", "'::character varying::text"))
        })
}

pub fn parse_card(json: &str) -> serde_json::Result<Card> {
    let mut card: Card = serde_json::from_str(&normalise_varchar_lists(json))?;
    card.normalise_names();
    Ok(card)
}

impl Catalog {
    pub fn unread(major: u32, role: Option<&str>) -> Self {
        Self { card: Arc::new(Card::empty(major)), fingerprints: HashMap::new(), role: role.map(str::to_owned) }
    }

    fn objects(&self, session: &mut Session, ids: Option<&HashSet<Id>>, all_privileges: bool) -> Answer<Card> {
        let role = self.role.as_deref().map_or("NULL".into(), quote_literal);
        let json = session.text(&format!(
            "SELECT __sqlvouch.card({}, {role}, {all_privileges})",
            ids.map_or("NULL".into(), id_list)
        ))?;
        parse_card(&json).map_err(|error| SessionError::Lost(format!("the engine's catalog cannot be read: {error}")))
    }

    pub fn refresh(&mut self, session: &mut Session) -> Answer<()> {
        self.refresh_within(session, &Reach::All)
    }

    pub fn refresh_within(&mut self, session: &mut Session, reach: &Reach) -> Answer<()> {
        let mut fingerprints: HashMap<Id, Option<i64>> = session.json(&format!("{})", reach.call("fingerprints")))?;
        if *reach == Reach::All {
            // What the server no longer lists has been dropped.
            for id in self.fingerprints.keys() {
                fingerprints.entry(*id).or_default();
            }
        }
        fingerprints.retain(|id, fingerprint| self.fingerprints.get(id) != fingerprint.as_ref());
        let changed: HashSet<Id> = fingerprints.keys().copied().collect();
        for (id, fingerprint) in fingerprints {
            match fingerprint {
                Some(fingerprint) => self.fingerprints.insert(id, fingerprint),
                None => self.fingerprints.remove(&id),
            };
        }
        if changed.is_empty() {
            return Ok(());
        }
        if !changed.contains(&Id(0)) {
            // Most schemas have no privileges but those on the schemas, which are always read.
            let has_others = self.card.privileges.values().flatten().any(|entry| !entry.contains(" ON SCHEMA "));
            let mut card = self.objects(session, Some(&changed), has_others)?;
            keep_unchanged(&mut card.tables, &self.card.tables, &changed, |table| table.id);
            keep_unchanged(&mut card.views, &self.card.views, &changed, |view| view.id);
            keep_unchanged(&mut card.types, &self.card.types, &changed, |data_type| data_type.id);
            keep_unchanged(&mut card.functions, &self.card.functions, &changed, |function| function.id);
            keep_unchanged(&mut card.sequences, &self.card.sequences, &changed, |sequence| sequence.id);
            // A new name also shows in the definitions of other objects.
            let renames =
                changes(&self.card, &card).iter().any(|change| matches!(change.transition, Transition::Renamed(_)));
            if !renames {
                self.card = Arc::new(card);
                return Ok(());
            }
        }
        self.card = Arc::new(self.objects(session, None, true)?);
        Ok(())
    }
}

fn keep_unchanged<T>(fresh: &mut Objects<T>, old: &Objects<T>, changed: &HashSet<Id>, id: fn(&T) -> Id) {
    fresh.extend(
        old.iter()
            .filter(|(_, object)| !changed.contains(&id(object)))
            .map(|(name, object)| (name.clone(), object.clone())),
    );
}
