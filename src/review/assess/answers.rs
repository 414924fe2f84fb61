//! An assumed `selectivity` names a column and no question, so it answers only where there is one question that it can mean.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::judge_statements;
use crate::ledger::facts::Fact;
use crate::ledger::{Kind, code};
use crate::review::observe::Observed;
use crate::review::plan::DatabasePlan;
use crate::settings::Settings;

fn is_an_answer(fact: &Fact) -> bool {
    fact.assumed && fact.kind == Kind::Selectivity
}

/// The settings without the facts that could mean several questions, and a note on each of those.
pub fn without_ambiguous_ones<'a>(
    plan: &DatabasePlan,
    observed: &'a Observed,
) -> (Cow<'a, Settings>, Vec<String>) {
    let all = &observed.schema.settings;
    if !all.facts.iter().any(is_an_answer) {
        return (Cow::Borrowed(all), Vec::new());
    }
    let mut settings = all.clone();
    let answers: Vec<Fact> = settings
        .facts
        .extract_if(.., |fact| is_an_answer(fact))
        .collect();
    let unanswered = judge_statements(plan, observed, &settings);
    let mut notes = Vec::new();
    for answer in answers {
        let questions = unanswered
            .iter()
            .flat_map(|judged| &judged.judgement.questions);
        let about_it = questions.filter(|question| {
            question
                .filtered
                .iter()
                .any(|object| *object == *answer.object)
        });
        let ids: BTreeSet<_> = about_it.map(|question| &question.id).collect();
        if ids.len() > 1 {
            notes.push(format!(
                "The assumed {} is ignored, since it could answer {} questions. Answer each with its own `matched_rows`.",
                code(&answer),
                ids.len()
            ));
        } else {
            settings.facts.push(answer);
        }
    }
    (Cow::Owned(settings), notes)
}
