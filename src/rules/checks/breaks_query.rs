use crate::ledger::{Kind, RuleId, Severity, code, code_list};
use crate::observation::BrokenQuery;
use crate::rules::{Check, Claim, Context, FileContext, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("breaks-query"),
    page: include_str!("../../../docs/rules/breaks-query.md"),
    needs: &[&[Kind::QueryBroken]],
    checks: &[
        Check::EveryStatement(by_a_statement),
        Check::File(by_a_file),
    ],
};

fn by_a_statement(context: &Context) {
    context.each(context.broken_queries(), |queries| {
        let claim = claim(&queries);
        let is_never_sent = queries[0].is_replaced && context.is_deployed_offline();
        context.report(if is_never_sent {
            Claim {
                severity: Severity::Note,
                ..claim
            }
        } else {
            claim
        });
    });
}

fn by_a_file(context: &FileContext) {
    context.each(context.broken_queries(), |queries| {
        context.report(claim(&queries))
    });
}

/// For queries that all get the same error.
fn claim(queries: &[&BrokenQuery]) -> Claim {
    let places = code_list(queries.iter().map(|query| &query.place));
    let error = &queries[0].error;
    let cause = format!("{} ({})", code(&error.message), error.sqlstate);
    if queries[0].is_replaced {
        let message = format!(
            "The base branch's {places} can no longer run, and is deployed until the new code is: {cause}."
        );
        return Claim::new(Severity::Warning, THE_STATEMENT, message).with_advice(
            "Deploy the new query first, and make this change in a later pull request.",
        );
    }
    let message = format!("After this change, {places} can no longer run: {cause}.");
    Claim::new(Severity::Blocking, THE_STATEMENT, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::{ServerError, SqlState};
    use crate::rules::testing::Scenario;

    #[test]
    fn queries_with_the_same_error_share_a_finding() {
        let mut scenario = Scenario::migration("CALL tidy()");
        for (place, message) in [
            ("q.sql:1", "no bio"),
            ("q.sql:2", "no city"),
            ("q.sql:3", "no bio"),
        ] {
            let error = ServerError::new(SqlState::UNDEFINED_COLUMN, message);
            scenario.broken_queries.push(BrokenQuery {
                place: place.into(),
                error,
                is_replaced: false,
            });
        }
        assert_eq!(
            scenario.finding(&RULE),
            "blocking: After this change, `q.sql:1`, `q.sql:3` can no longer run: `no bio` (42703).\n\
             blocking: After this change, `q.sql:2` can no longer run: `no city` (42703)."
        );
        assert_eq!(
            scenario.cited(&RULE),
            ["query_broken q.sql:1", "query_broken q.sql:3"]
        );
    }
}
