use std::collections::BTreeSet;

use regex::regex;

use super::case::cite_shape;
use super::{Case, Claim, Said};
use crate::card::Volatility;
use crate::change::LockMode;
use crate::ledger::{Kind, Ledger, Severity};

/// Built-in functions whose effects show in no table.
const WITH_EFFECTS: [&str; 10] = [
    "nextval",
    "setval",
    "set_config",
    "pg_advisory_",
    "pg_try_advisory_",
    "pg_notify",
    "pg_terminate_backend",
    "pg_cancel_backend",
    "lo_",
    "dblink",
];

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let claim = Claim::new(Severity::Blocking, "It writes or locks, and this database takes read-only drafts.")
        .citing(cite_shape(ledger));
    Vec::from_iter(
        (case.is_read_only_profile() && writes(case)).then(|| claim.citing(ledger.cite_all(Kind::RowsWritten)).said()),
    )
}

pub fn writes(case: &Case) -> bool {
    let (statement, seen) = (case.statement, case.seen);
    let was_seen_to_write = !seen.changes.is_empty() || seen.locks.iter().any(|lock| lock.mode > LockMode::AccessShare);
    let writes = match case.binding {
        Some(Ok(bound)) => !bound.is_read_only() || calls_a_writer(case),
        Some(Err(_)) => ["insert", "update", "delete", "merge"].iter().any(|verb| statement.starts_with(verb)),
        None => !statement.is_data_statement() && !statement.starts_with("show") && !statement.starts_with("explain"),
    };
    writes || was_seen_to_write
}

/// A function's body is read, since no invented row may reach the call.
pub fn calls_a_writer(case: &Case) -> bool {
    let writing_verb = regex!(
        r"(?ix) \b( (insert|merge)\s+into | delete\s+from | update\s+(only\s+)?\S+(\s+(as\s+)?\w+)?\s+set
            | for\s+(update|share) | truncate | execute | lock\s+table | (create|alter|drop)\s+(table|index) )\b"
    );
    let call = regex!(r#"(\w+)"?\s*\("#);
    let mut pending: Vec<&str> = case.bound().iter().flat_map(|bound| &bound.functions).map(String::as_str).collect();
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        // The server lets no other kind of function write.
        let volatile = case.card().functions_named(name).filter(|function| function.volatility == Volatility::Volatile);
        let bodies: Vec<&str> = volatile.map(|function| function.definition.as_str()).collect();
        if WITH_EFFECTS.iter().any(|start| name.starts_with(start))
            || bodies.iter().any(|body| writing_verb.is_match(body))
        {
            return true;
        }
        let called = bodies
            .into_iter()
            .flat_map(|body| call.captures_iter(body))
            .filter_map(|found| Some(found.get(1)?.as_str()));
        pending.extend(called.filter(|name| seen.insert(*name)));
    }
    false
}
