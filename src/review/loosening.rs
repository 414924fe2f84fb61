//! A pull request's own changes to the configuration, the facts and the card. They are validated, and apply after the merge.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Draft, Effect, Request, Scope};
use crate::card::Card;
use crate::ledger::{code, code_list, facts};
use crate::project::Project;
use crate::project::config::{self, Config};
use crate::project::files::Files;
use crate::project::path::normalise;
use crate::sql::split::split;

const LATER: &str = "It applies after the merge, not to this review.";

pub fn check(request: &Request, project: &Project, unclaimed: &mut BTreeSet<String>, draft: &mut Draft) {
    if request.scope != Scope::Branch {
        return;
    }
    if unclaimed.remove(config::FILE) {
        check_configuration(request, draft);
    }
    let proposed = Config::read(request.head).unwrap_or_default();
    let databases = || project.config.databases.iter().chain(&proposed.databases);
    for path in databases().filter_map(|database| database.facts.as_deref()).chain([config::FACTS_FILE]) {
        if unclaimed.remove(path) {
            report(path, loosened_facts(request, path), draft);
        }
    }
    for path in databases().filter_map(|database| database.card.as_deref()) {
        if unclaimed.remove(path) && request.head.has(path) {
            report(path, request.head.text(path).and_then(|text| Card::parse(&text)).map(|_| Vec::new()), draft);
        }
    }
    // Not those of the proposed configuration, which could take any SQL file out of the review.
    for path in project.config.databases.iter().flat_map(|database| database.setup.iter()).map(|item| normalise(item)) {
        if unclaimed.remove(&path) && request.head.has(&path) {
            report(&path, request.head.text(&path).and_then(|text| split(&text)).map(|_| Vec::new()), draft);
        }
    }
}

pub fn check_configuration(request: &Request, draft: &mut Draft) {
    let loosened = Config::read(request.head).map(|_| {
        let (old, new) = (settings(request.base), settings(request.head));
        let added = new
            .iter()
            .filter(|(key, value)| old.get(*key) != Some(value) && loosens(key, value))
            .map(|(key, value)| format!("{key} = {value}"));
        let removed = old
            .iter()
            .filter(|(key, value)| !new.contains_key(*key) && tightens(key, value))
            .map(|(key, value)| format!("no more {key} = {value}"));
        added.chain(removed).collect()
    });
    report(config::FILE, loosened, draft);
}

fn report(path: &str, loosened: Result<Vec<String>>, draft: &mut Draft) {
    match loosened {
        Ok(loosened) if loosened.is_empty() => draft.note(format!("{} is changed, and is valid. {LATER}", code(path))),
        Ok(loosened) => {
            draft.note(format!("{} is changed, and loosens the review: {}. {LATER}", code(path), code_list(loosened)))
        }
        Err(error) => draft.skip(path, Effect::Holds, format!("it is not valid: {}", code(format!("{error:#}")))),
    }
}

/// Every key, by its dotted path.
fn settings(files: &dyn Files) -> BTreeMap<String, String> {
    let table: toml::Table = files.text(config::FILE).ok().and_then(|text| text.parse().ok()).unwrap_or_default();
    let (mut flat, mut pending) = (BTreeMap::new(), Vec::from_iter(table));
    while let Some((key, value)) = pending.pop() {
        match value {
            toml::Value::Table(inner) => {
                pending.extend(inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)))
            }
            toml::Value::Array(databases) if key == "database" => {
                pending.extend((1..).zip(databases).map(|(number, value)| (format!("database[{number}]"), value)))
            }
            value => drop(flat.insert(key, value.to_string())),
        }
    }
    flat
}

fn last_part(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}

fn is_safeguard(key: &str) -> bool {
    ["second_person", "require_card_hash", "require_version_pin", "judge"].contains(&last_part(key))
}

fn loosens(key: &str, value: &str) -> bool {
    match last_part(key) {
        "mode" => value.contains("advisory"),
        "profile" => value.contains("application"),
        "ignore" | "accept_gaps" | "small_table_rows" | "setup" => value != "false",
        _ if key.contains("rules.") => !value.contains("blocking"),
        _ => is_safeguard(key) && value == "false",
    }
}

fn tightens(key: &str, value: &str) -> bool {
    is_safeguard(key) && value == "true"
        || value.contains("read-only")
        || value.contains("blocking")
        || ["queries", "role", "card", "facts", "postgres"].contains(&last_part(key))
}

/// A new size or timeout can excuse a statement, and a lost hot table or required filter can too.
fn loosened_facts(request: &Request, path: &str) -> Result<Vec<String>> {
    use crate::ledger::Kind::{HotTable, LockTimeout, RequiredFilter, RowEstimate, Selectivity};
    let read =
        |files: &dyn Files| if files.has(path) { facts::parse_file(path, &files.text(path)?) } else { Ok(Vec::new()) };
    let (old, new) = (read(request.base).unwrap_or_default(), read(request.head)?);
    let is_in = |facts: &[facts::Fact], fact: &facts::Fact| {
        facts.iter().any(|other| (other.kind, &other.object, &other.value) == (fact.kind, &fact.object, &fact.value))
    };
    let grows = |fact: &facts::Fact| old.iter().any(|was| was.contradicts(fact) && was.number() < fact.number());
    let added = new.iter().filter(|fact| {
        matches!(fact.kind, RowEstimate | Selectivity | LockTimeout) && !is_in(&old, fact) && !grows(fact)
    });
    let removed = old
        .iter()
        .filter(|fact| matches!(fact.kind, HotTable | RequiredFilter) && fact.value != "false" && !is_in(&new, fact));
    Ok(added.map(ToString::to_string).chain(removed.map(|fact| format!("no more {fact}"))).collect())
}
