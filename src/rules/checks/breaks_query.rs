use crate::ledger::{Kind, RuleId, Severity, code, code_list};
use crate::observation::BrokenQuery;
use crate::rules::{Check, Claim, Context, FileContext, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("breaks-query"),
    page: include_str!("../../../docs/rules/breaks-query.md"),
    needs: &[&[Kind::QueryBroken, Kind::NameSearch, Kind::QueryResult]],
    checks: &[
        Check::EveryStatement(by_a_statement),
        Check::IfItRan(by_a_name),
        Check::IfItRan(by_a_result),
        Check::IfItRan(by_a_foreign_key),
        Check::File(by_a_file),
    ],
};
const CODE_FIRST: &str =
    "Merge and deploy the change to the code first, and make this change in a later pull request.";

/// What only the deployed code has is never sent again, if the application is stopped meanwhile.
fn report(context: &Context, claim: Claim) {
    let is_never_sent =
        claim.uses.iter().all(|used| used.is_replaced) && context.is_deployed_offline();
    context.report(if is_never_sent {
        Claim {
            severity: Severity::Note,
            ..claim
        }
    } else {
        claim
    });
}

fn by_a_statement(context: &Context) {
    context.each(context.broken_queries(), |queries| {
        report(context, claim(&queries))
    });
}

fn by_a_file(context: &FileContext) {
    context.each(context.broken_queries(), |queries| {
        context.report(claim(&queries))
    });
}

/// For queries that all get the same error.
fn claim(queries: &[&BrokenQuery]) -> Claim {
    let (first, uses) = (queries[0], queries.iter().map(|query| &query.used));
    let (places, cause) = (
        code_list(uses.clone()),
        format!("{} ({})", code(&first.error.message), first.error.sqlstate),
    );
    let claim = if first.is_new {
        Claim::new(Severity::Warning, THE_STATEMENT, format!("The new statement at {places} cannot run on the schema that this change leaves: {cause}."))
            .with_advice("Correct the name, or add the migration that makes the column or the key.")
    } else if first.used.is_replaced {
        let message = format!(
            "The deployed code's {places} can no longer run, and is sent until new code replaces it: {cause}."
        );
        Claim::new(Severity::Warning, THE_STATEMENT, message).with_advice(CODE_FIRST)
    } else {
        Claim::new(
            Severity::Blocking,
            THE_STATEMENT,
            format!("After this change, {places} can no longer run: {cause}."),
        )
    };
    claim.with_uses(uses)
}

fn by_a_name(context: &Context) {
    context.each(context.names_in_use(), |search| {
        let is_replaced = search.uses.iter().all(|used| used.is_replaced);
        let (whose, advice) = if is_replaced {
            ("The deployed code", CODE_FIRST)
        } else {
            (
                "Code",
                "Look at these places, and first deploy code that does without it.",
            )
        };
        let message = format!(
            "{whose} seems to use {}: its name stands at {}. No statement there could be tried.",
            code(&search.object),
            code_list(&search.uses)
        );
        report(
            context,
            Claim::new(Severity::Warning, [&search.object], message)
                .with_uses(&search.uses)
                .with_advice(advice),
        );
    });
}

fn by_a_foreign_key(context: &Context) {
    context.each(context.refused_deletes(), |refused| {
        let message = format!(
            "No foreign key refused the delete from {} at {}. Now {} does, once a row of {} refers to what it deletes.",
            code(&refused.table), code_list(&refused.uses), code(&refused.key), code(&refused.child)
        );
        let advice = "Give the key `ON DELETE CASCADE` or `ON DELETE SET NULL`, or make the code expect the refusal.";
        context.report(Claim::new(Severity::Warning, THE_STATEMENT, message).with_uses(&refused.uses).with_advice(advice));
    });
}

fn by_a_result(context: &Context) {
    let uses = context.queries_with_another_result();
    if !uses.is_empty() {
        let message = format!(
            "The `*` at {} now gives other columns. That fails where a driver keeps the statement prepared, or where code takes the columns by position.",
            code_list(uses)
        );
        context.report(Claim::new(Severity::Note, THE_STATEMENT, message).with_uses(uses));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Use;
    use crate::observation::{ServerError, SqlState};
    use crate::rules::testing::Scenario;

    #[test]
    fn queries_with_the_same_error_share_a_finding() {
        let mut scenario = Scenario::migration("CALL tidy()");
        for (line, message) in [(1, "no bio"), (2, "no city"), (3, "no bio")] {
            let used = Use {
                path: "q.sql".into(),
                line,
                is_replaced: false,
                calls: None,
            };
            scenario.impact.broken.push(BrokenQuery {
                used,
                error: ServerError::new(SqlState::UNDEFINED_COLUMN, message),
                is_new: false,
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
