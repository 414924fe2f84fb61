use std::collections::BTreeSet;

use super::{Case, Claim, Said};
use crate::ledger::facts::{DATABASE, milliseconds};
use crate::ledger::{Ids, Kind, Ledger, Severity, code_list};

const NAME: &str = "no-lock-timeout";

fn message(tables: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    format!(
        "It waits for a lock on {} with no `lock_timeout`, and other queries queue behind it meanwhile.",
        code_list(tables)
    )
}

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let from_runner = case.settings.fact(Kind::LockTimeout, DATABASE).and_then(|fact| milliseconds(&fact.value));
    let taken =
        case.seen.locks.iter().filter(|lock| lock.is_table && lock.mode.blocks_writes() && lock.since.is_none());
    let tables: Vec<&str> = taken.map(|lock| lock.relation.as_str()).collect();
    if tables.is_empty() || case.seen.lock_timeout > 0 || from_runner.is_some_and(|timeout| timeout > 0.0) {
        return Vec::new();
    }
    let hot: Vec<String> = tables
        .iter()
        .filter_map(|table| case.hot(table))
        .flat_map(|fact| ledger.cite(fact.kind, &fact.object))
        .collect();
    let severity = if hot.is_empty() { Severity::Warning } else { Severity::Blocking };
    let locks = tables.iter().flat_map(|table| ledger.cite(Kind::LockMode, table));
    vec![
        Claim::new(severity, message(&tables))
            .citing(locks)
            .citing(hot)
            .citing(ledger.cite_all(Kind::LockTimeout))
            .said(),
    ]
}

/// Leaves one warning in a review. It names, and cites, the locks of the others.
pub fn keep_once<'a>(ledgers: impl Iterator<Item = &'a mut Ledger>, ids: &mut Ids) {
    let position = |ledger: &Ledger| {
        ledger.findings.iter().position(|finding| finding.claim == NAME && finding.severity == Severity::Warning)
    };
    let mut warned = ledgers.filter_map(|ledger| Some((position(ledger)?, ledger)));
    let Some((kept, first)) = warned.next() else { return };
    for (index, ledger) in warned {
        let finding = ledger.findings.remove(index);
        for row in ledger.given(Kind::LockMode).filter(|row| finding.depends_on.contains(&row.id)) {
            if first
                .cite(Kind::LockMode, &row.entry.object)
                .iter()
                .all(|id| !first.findings[kept].depends_on.contains(id))
            {
                let id = first.record(
                    ids,
                    row.entry.clone().origin(
                        ledger.given(Kind::StatementShape).map(|row| row.entry.object.as_str()).collect::<String>(),
                    ),
                );
                first.findings[kept].depends_on.push(id);
            }
        }
    }
    let cited = first.given(Kind::LockMode).filter(|row| first.findings[kept].depends_on.contains(&row.id));
    let text = message(cited.map(|row| &row.entry.object).collect::<BTreeSet<_>>());
    first.findings[kept].message = text.replacen("It waits", "The change waits", 1);
}
