use crate::ledger::{Kind, Question, RuleId, code};
use crate::rules::{Check, Context, Rule, waiver};
use crate::sql::script::Purpose;

pub const RULE: Rule = Rule {
    id: RuleId("unread-query"),
    page: include_str!("../../../docs/rules/unread-query.md"),
    needs: &[&[Kind::StatementShape]],
    checks: &[Check::EveryStatement(check)],
};

fn check(context: &Context) {
    let is_in_query_file = context.purpose() == Purpose::Queries;
    let cause = match (context.statement().placeholder(), context.parser_error()) {
        (Some(placeholder), _) if is_in_query_file => format!(
            "The placeholder {} is unfilled; give it a value under `placeholders` in `sqlvouch.toml`",
            code(placeholder)
        ),
        (None, Some(cause)) if context.failure().is_none() => {
            format!("The parser cannot read it ({})", code(cause))
        }
        _ => return,
    };
    context.ask(Question {
        name: "statement_meaning".into(),
        deciding: is_in_query_file,
        text: format!("What does it mean? The query rules did not run. {cause}."),
        line: is_in_query_file.then(|| waiver::line(RULE.id)),
        ..Question::default()
    });
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::Scenario;

    #[test]
    fn a_query_that_cannot_be_read_is_held_until_it_is_waived() {
        Scenario::queries(
            "SELECT id FROM ${table}; -- => held
             SELECT id FROM orders WHERE note IS NFC NORMALIZED OR note IS DOCUMENT; -- => held
             SELECT (o).* FROM orders o WHERE id = 1 AND note ISNULL FOR NO KEY UPDATE;
             -- sqlvouch: allow unread-query the name comes from a fixed list
             SELECT id FROM {{table}};",
        )
        .check_marks();
    }
}
