use super::case::cite_shape;
use super::{Case, Claim, Said};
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
        Some(Ok(bound)) => {
            !bound.is_read_only()
                || bound.functions.iter().any(|function| WITH_EFFECTS.iter().any(|start| function.starts_with(start)))
        }
        Some(Err(_)) => ["insert", "update", "delete", "merge"].iter().any(|verb| statement.starts_with(verb)),
        None => !statement.is_data_statement() && !statement.starts_with("show") && !statement.starts_with("explain"),
    };
    writes || was_seen_to_write
}
