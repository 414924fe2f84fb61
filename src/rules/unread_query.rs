use super::{Case, FileKind, Said, waiver};
use crate::change::Outcome;
use crate::ledger::{Ledger, Question, code};

pub fn check(case: &Case, _: &Ledger) -> Vec<Said> {
    let is_query = case.file == FileKind::Queries;
    let cause = match (case.statement.placeholder(), case.binding) {
        (Some(placeholder), _) if is_query => format!(
            "The placeholder {} is unfilled; give it a value under `placeholders` in `sqlvouch.toml`",
            code(placeholder)
        ),
        (None, Some(Err(cause))) if !matches!(case.seen.outcome, Outcome::Failed(_)) => {
            format!("The parser cannot read it ({})", code(cause))
        }
        _ => return Vec::new(),
    };
    vec![Said::Question(Question {
        name: "statement_meaning".into(),
        deciding: is_query,
        text: format!("What does it mean? The query rules did not run. {cause}."),
        line: is_query.then(|| waiver::line("unread-query")),
        ..Question::default()
    })]
}
