use super::{Case, Claim, Said};
use crate::change::{Lock, LockMode, TableUse};
use crate::ledger::{Kind, Ledger, Severity, code, code_list};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let work: Vec<&TableUse> = case.seen.uses.iter().filter(|usage| usage.is_long_work()).collect();
    let blocking = || case.seen.locks.iter().filter(|lock| lock.mode.blocks_writes());
    let holds_table = blocking().any(|lock| lock.is_table);
    // A lock on a view blocks only those who use the view.
    let locks: Vec<&Lock> =
        blocking().filter(|lock| lock.is_table || !holds_table && lock.mode == LockMode::AccessExclusive).collect();
    let Some(strongest) =
        locks.iter().max_by_key(|lock| (lock.mode, lock.since.is_none())).filter(|_| !work.is_empty())
    else {
        return Vec::new();
    };

    let is_small = work.iter().all(|usage| case.is_small(&usage.table));
    let severity = match (is_small, holds_table) {
        (true, _) => Severity::Note,
        (false, true) => Severity::Blocking,
        (false, false) => Severity::Warning,
    };
    let (with_reads, without): (Vec<&Lock>, Vec<&Lock>) =
        locks.iter().partition(|lock| lock.mode == LockMode::AccessExclusive);
    let groups = [("reads and writes of", with_reads), ("writes to", without)];
    let blocked = groups
        .iter()
        .filter(|(_, locks)| !locks.is_empty())
        .map(|(what, locks)| format!("{what} {}", code_list(locks.iter().map(|lock| &lock.relation))));
    let since = strongest.since.as_ref().map_or(String::new(), |place| format!(", held since {}", code(place)));
    let reads = if strongest.mode == LockMode::AccessExclusive { "" } else { "; reads go on" };
    let doing: Vec<String> = work.iter().take(6).map(|usage| describe(case, usage)).collect();
    let message = format!(
        "It blocks {} ({} lock{since}{reads}) while it {}.",
        blocked.collect::<Vec<_>>().join(" and "),
        strongest.mode,
        doing.join(" and ")
    );

    let of_work = work
        .iter()
        .flat_map(|usage| [ledger.cite(Kind::TableWork, &usage.table), case.cite_size(ledger, &usage.table)].concat());
    let claim = Claim::new(severity, message)
        .citing(of_work)
        .citing(locks.iter().flat_map(|lock| ledger.cite(Kind::LockMode, &lock.relation)));
    std::iter::once(claim.said())
        .chain(work.iter().filter_map(|usage| case.ask_size(&usage.table)).map(Said::Question))
        .collect()
}

fn describe(case: &Case, usage: &TableUse) -> String {
    let size = case
        .table_fact(Kind::RowEstimate, &usage.table)
        .map_or("size unknown".into(), |fact| format!("about {} rows", fact.value));
    let table = format!("{} ({size})", code(&usage.table));
    match usage {
        TableUse { rewritten: true, .. } => format!("rewrites {table}"),
        TableUse { indexes_built, .. } if !indexes_built.is_empty() => {
            format!("builds {} on {table}", code_list(indexes_built))
        }
        _ => format!("reads all of {table}"),
    }
}
