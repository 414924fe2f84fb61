use crate::ledger::{Kind, RuleId, Severity};
use crate::observation::LockMode;
use crate::rules::{Check, Claim, Context, Rule, THE_STATEMENT};
use crate::sql::StatementKind;

pub const RULE: Rule = Rule {
    id: RuleId("write-statement"),
    page: include_str!("../../../docs/rules/write-statement.md"),
    needs: &[&[Kind::StatementShape]],
    checks: &[Check::EveryStatement(check)],
};

fn check(context: &Context) {
    if context.takes_only_reads() && writes(context) {
        let message = "It writes or locks, and this database takes read-only drafts.";
        context.report(Claim::new(Severity::Blocking, THE_STATEMENT, message));
    }
}

pub fn writes(context: &Context) -> bool {
    let statement = context.statement();
    let kind = statement
        .explained_and_run()
        .map_or(statement.kind, |inner| inner.kind);
    let is_written_to_write = match context.query() {
        Some(query) => !query.is_read_only() || context.calls_a_writer(),
        None => !matches!(
            kind,
            StatementKind::Query | StatementKind::Show | StatementKind::Explain
        ),
    };
    let write_locks = context.keep(context.locks(), |lock| {
        (lock.mode > LockMode::AccessShare).then_some(lock)
    });
    is_written_to_write || !write_locks.is_empty() || context.changes().next().is_some()
}

#[cfg(test)]
mod tests {
    use crate::observation::LockMode;
    use crate::rules::testing::Scenario;

    #[test]
    fn the_read_only_profile_denies_whatever_writes_or_locks() {
        Scenario::queries(
            "DELETE FROM refunds WHERE id = 1; -- => write-statement
             WITH gone AS (DELETE FROM refunds WHERE id = 1 RETURNING id) SELECT id FROM gone LIMIT 1; -- => write-statement
             SELECT id FROM orders LIMIT 1 FOR SHARE; -- => write-statement
             SELECT add_index('orders', 'note') LIMIT 1; -- => write-statement
             SELECT nextval('ids') LIMIT 1; -- => write-statement
             EXPLAIN ANALYZE DELETE FROM refunds WHERE id = $1; -- => write-statement
             TRUNCATE refunds; -- => write-statement
             EXPLAIN DELETE FROM refunds;
             SELECT next_token() LIMIT 1;
             SHOW search_path;",
        )
        .read_only()
        .check_marks();
    }

    #[test]
    fn a_lock_that_was_seen_counts_whatever_the_text_says() {
        let scenario = Scenario::queries("SELECT 1")
            .read_only()
            .locking("public.orders", LockMode::RowShare);
        assert_eq!(
            scenario.cited(&super::RULE),
            ["lock_mode public.orders", "statement_shape change.sql:1"]
        );
    }
}
