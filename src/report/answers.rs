//! One read-only script whose output answers the open questions. The user runs it, and we never do.

use super::escape::one_line;
use super::subjects;
use crate::ledger::Question;
use crate::review::Review;
use crate::sql::quote_literal;

const START: &str = "\
-- Run this on production, as in `psql -XqAt -f FILE`. Each row of its result is a fact for `--assume` or `/sqlvouch assume`.
-- It holds conditions from the change under review, so read it first.
BEGIN READ ONLY;
SET LOCAL statement_timeout = '60s';
SET LOCAL lock_timeout = '5s';
";

pub fn render(review: &Review) -> String {
    let (mut answers, mut others) = (Vec::new(), Vec::new());
    for subject in subjects(review) {
        for question in subject.ledger.questions() {
            match answer(question) {
                Some(query) if !answers.contains(&query) => answers.push(query),
                None if question.deciding => {
                    others.push(format!(
                        "-- No query answers {}: {}\n",
                        one_line(&subject.place()),
                        one_line(&question.text)
                    ));
                }
                _ => {}
            }
        }
    }
    if answers.is_empty() {
        return others.concat() + "-- No open question is answered by a query.";
    }
    format!(
        "{}{START}{};\nROLLBACK;",
        others.concat(),
        answers.join("\nUNION ALL\n")
    )
}

/// The planner's estimate is -1 for a table that was never analysed, and that is no answer.
fn answer(question: &Question) -> Option<String> {
    let query = question
        .query
        .as_ref()
        .filter(|_| question.is_answered_by_its_query)?
        .trim_end_matches(';');
    let fact = quote_literal(question.assume.as_ref()?.strip_suffix("ROWS")?);
    Some(format!(
        "SELECT {fact} || counted AS answer FROM (\n  {query}\n) AS question (counted) WHERE counted >= 0"
    ))
}
