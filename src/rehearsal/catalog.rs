//! Reads the card from a server, and after a statement only the objects that it changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use regex::{Captures, regex};

use super::session::{Answer, Fault, Session};
use crate::card::{Card, Id, Objects};
use crate::change::{Transition, changes};
use crate::sql::{Statement, quote_literal};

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
    stamps: HashMap<i64, i64>,
    pub role: Option<String>,
}

/// How much to read again after a statement, so that its cost does not grow with the schema.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    All,
    /// What the open transaction has locked.
    Locked,
}

impl Reach {
    /// A `GRANT` locks nothing, and a block of code can give its locks back.
    pub fn of(statement: &Statement) -> Self {
        let keeps_its_locks = ["alter", "create", "drop", "comment", "insert", "update", "delete"]
            .iter()
            .any(|word| statement.starts_with(word));
        if keeps_its_locks { Self::Locked } else { Self::All }
    }

    /// The start of a call to one of our paired functions.
    pub fn call(self, function: &str) -> String {
        match self {
            Self::All => format!("SELECT __sqlvouch.{function}_of_all('{{}}'"),
            Self::Locked => format!("SELECT __sqlvouch.{function}_of(__sqlvouch.locked()::pg_catalog.oid[]"),
        }
    }
}

/// As functions, our queries keep their plans and their settings whatever a draft does to the session.
pub fn set_up() -> String {
    let settings = SETTINGS.map(|setting| format!("SET {setting}")).join(" ");
    let (stamps, activity) = (include_str!("queries/stamps.sql"), include_str!("queries/activity.sql"));
    let with_indexes = "= ANY ($1 || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY ($1)))";
    let queries = [
        ("card(oid[], text, boolean)", CARD_QUERY),
        ("locked()", include_str!("queries/locked.sql")),
        ("stamps_of_all(oid[])", &stamps.replace("IN_SCOPE", ">= 16384")),
        ("stamps_of(oid[])", &stamps.replace("IN_SCOPE", "= ANY ($1)")),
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
    format!("{}{}", include_str!("queries/helpers.sql"), functions.concat())
}

/// The server prints `IN` over `varchar` in one way, and in another after reading that back. We keep the second.
fn settle_spelling(json: &str) -> std::borrow::Cow<'_, str> {
    regex!(r"ARRAY\[((?:'(?:[^']|'')*'::character varying(?:, )?)+)\]::text\[\]")
        .replace_all(json, |list: &Captures| {
            format!("ARRAY[{}]", list[1].replace("'::character varying", "'::character varying::text"))
        })
}

pub fn parse_card(json: &str) -> serde_json::Result<Card> {
    let mut card: Card = serde_json::from_str(&settle_spelling(json))?;
    card.respell();
    Ok(card)
}

impl Catalog {
    pub fn unread(major: u32, role: Option<&str>) -> Self {
        Self { card: Arc::new(Card::empty(major)), stamps: HashMap::new(), role: role.map(str::to_owned) }
    }

    fn objects(&self, session: &mut Session, ids: Option<&HashSet<i64>>, all_privileges: bool) -> Answer<Card> {
        let list =
            |ids: &HashSet<i64>| format!("'{{{}}}'", ids.iter().map(i64::to_string).collect::<Vec<_>>().join(","));
        let role = self.role.as_deref().map_or("NULL".into(), quote_literal);
        let json = session
            .text(&format!("SELECT __sqlvouch.card({}, {role}, {all_privileges})", ids.map_or("NULL".into(), list)))?;
        parse_card(&json).map_err(|error| Fault::Lost(format!("the engine's catalog cannot be read: {error}")))
    }

    pub fn refresh(&mut self, session: &mut Session) -> Answer<()> {
        self.refresh_within(session, Reach::All)
    }

    pub fn refresh_within(&mut self, session: &mut Session, reach: Reach) -> Answer<()> {
        let mut stamps: HashMap<i64, Option<i64>> = session.json(&format!("{})", reach.call("stamps")))?;
        for id in self.stamps.keys().filter(|_| reach == Reach::All) {
            stamps.entry(*id).or_default();
        }
        stamps.retain(|id, stamp| self.stamps.get(id) != stamp.as_ref());
        let changed: HashSet<i64> = stamps.keys().copied().collect();
        for (id, stamp) in stamps {
            match stamp {
                Some(stamp) => self.stamps.insert(id, stamp),
                None => self.stamps.remove(&id),
            };
        }
        if changed.is_empty() {
            return Ok(());
        }
        if !changed.contains(&0) {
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

fn keep_unchanged<T>(fresh: &mut Objects<T>, old: &Objects<T>, changed: &HashSet<i64>, id: fn(&T) -> Id) {
    fresh.extend(
        old.iter()
            .filter(|(_, object)| !changed.contains(&id(object).0))
            .map(|(name, object)| (name.clone(), object.clone())),
    );
}
