use crate::ledger::{Kind, RuleId, Severity};
use crate::observation::LockMode;
use crate::rules::{Check, Claim, Context, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("no-lock-risk"),
    page: include_str!("../../../docs/rules/no-lock-risk.md"),
    needs: &[&[Kind::LockMode]],
    checks: &[Check::IfItRan(check)],
};

fn check(context: &Context) {
    let Some(mut locks) = context.all_locks() else {
        return;
    };
    // The two row modes mean that it locks or writes rows, even if no invented one matched.
    if !locks.all(|lock| {
        matches!(
            lock.mode,
            LockMode::AccessShare | LockMode::ShareUpdateExclusive
        )
    }) {
        return;
    }
    // Code that branches on the rows may do more on the real ones.
    let may_branch = context.statement().kind.runs_code() || context.calls_a_writer();
    if !may_branch && context.data_fault().is_none() && !writes_to_an_existing_table(context) {
        let message = "It took no lock that blocks writes to an existing table, and wrote to none.";
        context.report(Claim::new(Severity::Note, THE_STATEMENT, message));
    }
}

fn writes_to_an_existing_table(context: &Context) -> bool {
    let names_one = context.query().is_some_and(|query| {
        let mut targets = query
            .writes()
            .map(|(_, write)| query.table_of(write.target));
        // A target that is no table is a view, which may be of an existing one.
        targets.any(|target| target.is_none_or(|table| context.existing_name(table).is_some()))
    });
    let written = context.keep(context.table_uses(), |usage| {
        (usage.rows_written() > 0).then_some(usage)
    });
    names_one || !written.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::Scenario;

    #[test]
    fn it_vouches_only_for_what_was_watched_and_cannot_branch() {
        let watched =
            |sql| Scenario::migration(sql).observed(|observation| observation.is_watched = true);
        assert!(watched("CREATE TABLE notes (id int)").draws(&RULE));
        assert!(!Scenario::migration("CREATE TABLE notes (id int)").draws(&RULE));
        assert!(
            !watched("LOCK orders IN ROW SHARE MODE")
                .locking("public.orders", LockMode::RowShare)
                .draws(&RULE)
        );
        for sql in [
            "DO $$ BEGIN END $$",
            "SELECT add_index('orders', 'note')",
            "INSERT INTO imports (ref) VALUES (1)",
        ] {
            assert!(!watched(sql).draws(&RULE), "{sql}");
        }
    }
}
