use crate::ledger::{Kind, RuleId, Severity};
use crate::rules::{Check, Claim, Context, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("touches-server"),
    page: include_str!("../../../docs/rules/touches-server.md"),
    needs: &[&[Kind::StatementShape]],
    checks: &[Check::EveryStatement(check)],
};

fn check(context: &Context) {
    if let Some(access) = context.statement().server_access() {
        context.report(Claim::new(
            Severity::Blocking,
            THE_STATEMENT,
            format!("It {access}, so it was not run."),
        ));
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::Scenario;

    #[test]
    fn the_servers_files_and_settings_are_out_of_bounds() {
        Scenario::migration(
            "ALTER SYSTEM SET work_mem = '1GB'; -- => touches-server
             LOAD 'auto_explain'; -- => touches-server
             COPY orders TO PROGRAM 'cat'; -- => touches-server
             COMMENT ON TABLE orders IS 'ALTER SYSTEM';",
        )
        .check_marks();
    }
}
