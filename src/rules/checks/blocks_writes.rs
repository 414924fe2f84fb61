use crate::ledger::{Kind, RuleId, Severity, code, code_list};
use crate::observation::{Lock, LockMode, TableUse};
use crate::rules::{Check, Claim, Context, Rule};

pub const RULE: Rule = Rule {
    id: RuleId("blocks-writes"),
    page: include_str!("../../../docs/rules/blocks-writes.md"),
    needs: &[&[Kind::LockMode], &[Kind::TableWork]],
    checks: &[Check::EveryStatement(check)],
};

const MOST_TABLES_DESCRIBED: usize = 6;

fn check(context: &Context) {
    let work = context.keep(context.table_uses(), |usage| usage.is_long_work().then_some(usage));
    let mut locks = context.keep(context.locks(), |lock| (lock.is_table && lock.mode.blocks_writes()).then_some(lock));
    let holds_a_table = !locks.is_empty();
    if !holds_a_table {
        // A lock on a view blocks only those who use the view.
        locks = context.keep(context.locks(), |lock| (lock.mode == LockMode::AccessExclusive).then_some(lock));
    }
    let Some(strongest) = locks.iter().max_by_key(|lock| (lock.mode, lock.since.is_none())) else { return };
    if work.is_empty() {
        return;
    }

    let severity = if work.iter().all(|usage| context.is_small(&usage.table)) {
        Severity::Note
    } else if holds_a_table {
        Severity::Blocking
    } else {
        Severity::Warning
    };
    let since = strongest.since.as_ref().map_or(String::new(), |place| format!(", held since {}", code(place)));
    let reads = if strongest.mode == LockMode::AccessExclusive { "" } else { "; reads go on" };
    let doing: Vec<String> = work.iter().take(MOST_TABLES_DESCRIBED).map(|usage| describe(context, usage)).collect();
    let message = format!(
        "It blocks {} ({} lock{since}{reads}) while it {}.",
        blocked(&locks),
        strongest.mode,
        doing.join(" and ")
    );
    let objects = locks.iter().map(|lock| &lock.relation).chain(work.iter().map(|usage| &usage.table));
    context.report(Claim::new(severity, objects, message));
    for usage in work {
        context.ask_for_size_if_unknown(&usage.table);
    }
}

fn blocked(locks: &[&Lock]) -> String {
    let (with_reads, without): (Vec<&Lock>, Vec<&Lock>) =
        locks.iter().partition(|lock| lock.mode == LockMode::AccessExclusive);
    let mut parts = Vec::new();
    for (what, locks) in [("reads and writes of", with_reads), ("writes to", without)] {
        if !locks.is_empty() {
            parts.push(format!("{what} {}", code_list(locks.iter().map(|lock| &lock.relation))));
        }
    }
    parts.join(" and ")
}

fn describe(context: &Context, usage: &TableUse) -> String {
    let size = context.row_estimate(&usage.table).map_or("size unknown".into(), |rows| format!("about {rows} rows"));
    let table = format!("{} ({size})", code(&usage.table));
    if usage.rewritten {
        format!("rewrites {table}")
    } else if !usage.indexes_built.is_empty() {
        format!("builds {} on {table}", code_list(&usage.indexes_built))
    } else {
        format!("reads all of {table}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::Scenario;

    fn scan_under(mode: LockMode) -> Scenario {
        Scenario::migration("CALL tidy()")
            .facts("lock_timeout database 2s")
            .locking("public.orders", mode)
            .using("public.orders", |usage| usage.read_in_full = true)
    }

    #[test]
    fn long_work_under_a_blocking_lock_is_a_finding_though_the_size_is_unknown() {
        let scenario = scan_under(LockMode::Share);
        assert_eq!(
            scenario.finding(&RULE),
            "blocking: It blocks writes to `public.orders` (SHARE lock; reads go on) \
             while it reads all of `public.orders` (size unknown)."
        );
        assert!(scenario.questions().contains("How many rows does `public.orders` have?"));
    }

    #[test]
    fn it_takes_both_the_lock_and_the_work() {
        assert_eq!(scan_under(LockMode::ShareUpdateExclusive).marks(), "");
        assert_eq!(scan_under(LockMode::Share).observed(|observation| observation.uses.clear()).marks(), "");
    }

    #[test]
    fn a_small_table_gets_a_note_that_cites_its_size_unless_it_is_hot() {
        let small = scan_under(LockMode::Share).facts("row_estimate public.orders 9\nrow_estimate public.refunds 9");
        assert_eq!(small.marks(), "blocks-writes:note");
        assert_eq!(
            small.cited(&RULE),
            ["lock_mode public.orders", "row_estimate public.orders", "table_work public.orders"]
        );
        assert_eq!(small.facts("hot_table public.orders true").marks(), "blocks-writes");
    }
}
