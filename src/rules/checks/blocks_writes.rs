use crate::ledger::{Kind, RuleId, Severity, code, code_list};
use crate::observation::{Lock, LockMode, TableUse};
use crate::rules::{Check, Claim, Context, Executed, Rule, its_filter};
use crate::sql::bind::extent::Extent;
use crate::sql::bind::{Block, Bound, SourceId, Term};

pub const RULE: Rule = Rule {
    id: RuleId("blocks-writes"),
    page: include_str!("../../../docs/rules/blocks-writes.md"),
    needs: &[&[Kind::LockMode], &[Kind::TableWork]],
    checks: &[Check::EveryStatement(check), Check::IfItRan(work_through_an_index)],
};

const MOST_TABLES_DESCRIBED: usize = 6;

fn check(context: &Context) {
    let work = context.keep(context.table_uses(), |usage| {
        (usage.is_long_work() && !reads_only_a_batch(context, usage)).then_some(usage)
    });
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

/// A batch of a hundred rows is all of the invented ones. It is no long work if an index finds its rows in their order.
fn reads_only_a_batch(context: &Context, usage: &TableUse) -> bool {
    if usage.rewritten || !usage.indexes_built.is_empty() || !context.has_only_readable_steps() {
        return false;
    }
    let reads = context.keep(context.executed(), |executed| {
        let mut are_batches = Vec::new();
        for block in &executed.bound.blocks {
            let is_a_plain_insert = block.write.as_ref().is_some_and(|write| !write.changes_existing_rows());
            for access in context
                .accesses(executed.bound, block)
                .filter(|access| *access.table == *usage.table && !is_a_plain_insert)
            {
                let is_few = context.extent(executed, |extents| {
                    let has_no_order = block.other_terms.is_empty()
                        && block.group_by.is_empty()
                        && block.aggregates().next().is_none();
                    if has_no_order && extents.is_limited(block) {
                        Extent::Few
                    } else {
                        extents.of_source(block, access.source)
                    }
                }) == Extent::Few;
                are_batches.push((
                    is_few && access.index.is_some() && !context.repeats_without_bound(executed),
                    block.limit.is_some(),
                ));
            }
        }
        Some(are_batches)
    });
    let reads = reads.concat();
    reads.iter().all(|(is_a_batch, _)| *is_a_batch) && reads.iter().any(|(_, has_a_limit)| *has_a_limit)
}

/// An index finds a few of the invented rows, and may find nearly all of the real ones.
fn work_through_an_index(context: &Context) {
    let locks = context.keep(context.locks(), |lock| (lock.is_table && lock.mode.blocks_writes()).then_some(lock));
    if locks.is_empty() {
        return;
    }
    context.each(context.executed(), |executed| {
        for block in executed.bound.blocks.iter().filter(|block| !stops_early(executed.bound, block)) {
            context.each(&block.sources, |source| judge_filter(context, executed, block, *source, &locks));
        }
    });
}

fn stops_early(bound: &Bound, block: &Block) -> bool {
    let mut terms = bound.blocks.iter().flat_map(Block::terms).flat_map(Term::walk);
    block.limit.is_some()
        || terms.any(|term| matches!(term, Term::Exists(tested) if std::ptr::eq(&bound.blocks[*tested], block)))
}

fn judge_filter(context: &Context, executed: Executed, block: &Block, source: SourceId, locks: &[&Lock]) {
    let columns = Vec::from_iter(block.filtered_columns(source));
    let Some(table) = executed.bound.table_of(source).and_then(|table| context.existing_name(table)) else { return };
    let is_reported = !context
        .keep(context.table_uses(), |usage| (*usage.table == *table && usage.is_long_work()).then_some(()))
        .is_empty();
    if columns.is_empty() || is_reported || !context.has_used(table) || context.is_small(table) {
        return;
    }
    match context.rows_matched(executed.bound, block, source) {
        Some(rows) if rows > context.small_table_rows() => {
            let message =
                format!("It blocks {} while it goes through about {rows} rows of {}.", blocked(locks), code(table));
            let objects = locks.iter().map(|lock| &*lock.relation).chain([table]);
            context.report(Claim::new(Severity::Blocking, objects, message));
        }
        None if context.extent(executed, |extents| extents.of_source(block, source)) == Extent::Unbounded => {
            let text = format!(
                "How many rows of {} does it go through while it blocks {}? No key, limit or fact bounds {}.",
                code(table),
                blocked(locks),
                its_filter(&columns)
            );
            let mut question = context.question_of_selectivity(table, &columns, text, RULE.id);
            if block.write.as_ref().is_some_and(|write| write.target == source) {
                question.query = context.count_of_written_rows(executed).or(question.query);
            }
            context.ask(question);
        }
        _ => {}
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
    fn a_read_through_an_index_is_long_work_unless_something_bounds_it() {
        let read = |filter: &str| {
            Scenario::migration(&format!("CREATE TABLE old AS SELECT id FROM orders WHERE {filter}"))
                .facts("lock_timeout database 2s\nselectivity public.orders.status 900000")
                .locking("public.customers", LockMode::Share)
                .using("public.orders", |_| {})
                .marks()
        };
        assert_eq!(read("placed_at < now()"), "held");
        assert_eq!(read("status = 'new'"), "blocks-writes");
        assert_eq!(read("id = 7"), "");
        assert_eq!(read("placed_at < now() LIMIT 5"), "");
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
