//! Writes judgements into ledgers, with the model's two passes around them and the checker after each.

use super::statement::JudgedStatement;
use crate::ledger::check::Checked;
use crate::ledger::facts::Fact;
use crate::ledger::{Entry, Ids, Kind, Ledger, Question, Source};
use crate::model::{Brief, Model};
use crate::observation::Stop;
use crate::review::outcome::FreeFormConditions;
use crate::review::plan::ModelUse;
use crate::review::remarks::Remarks;
use crate::review::{FileReview, Reviewed, Verdict};
use crate::rules::{self, Completeness, Judgement};
use crate::sql::{script, sha256_of_lines};

const GAPS_IN_A_LEDGER: usize = 3;

/// Makes the ledgers of one review, in which ids are unique.
pub struct Ledgers<'a> {
    review_id: &'a str,
    ids: Ids,
    pub model: Option<&'a Model>,
    pub claimed: &'a [Fact],
    progress: &'a dyn Fn(&str),
}

impl<'a> Ledgers<'a> {
    pub fn new(review_id: &'a str, model: Option<&'a Model>, progress: &'a dyn Fn(&str)) -> Self {
        Self {
            review_id,
            ids: Ids::default(),
            model,
            claimed: &[],
            progress,
        }
    }

    pub fn of_statement(
        &mut self,
        judged: &JudgedStatement,
        model_use: ModelUse,
        remarks: &mut Remarks,
    ) -> Reviewed {
        let JudgedStatement {
            schema,
            trusted,
            tables,
            ..
        } = judged;
        let statement = &judged.observed.statement;
        let brief = Brief {
            statement,
            card: &trusted.before,
            tables,
        };
        let is_complete = schema.completeness() == Completeness::Complete;
        let model = if model_use == ModelUse::Never {
            None
        } else {
            self.model
        };

        // Pass one: what is given, and a model's unknowns and guesses.
        let mut ledger = self.given_rows_and_stops(judged);
        for claim in self.claimed {
            let guess =
                Entry::new(Source::Model, claim.kind, &claim.object).value(claim.value.to_string());
            ledger.record(&mut self.ids, guess.origin(&claim.origin));
        }
        if let Some(model) = model
            && !tables.is_empty()
        {
            (self.progress)(&format!("Asking the model about {}", statement.place()));
            if let Err(error) = model.propose(&brief, is_complete, &mut ledger, &mut self.ids) {
                remarks.note(format!(
                    "The model's first pass did not run, and no verdict depends on it: {error}."
                ));
            }
            ledger = Checked::new(ledger, rules::needs).into_unchecked();
        }

        // Pass two: the rules, and the judge for what they would let pass.
        judged.judgement.write_to(&mut ledger, &mut self.ids);
        let mut ledger = check(ledger);
        if let Some(model) = model
            && model_use == ModelUse::ProposesAndJudges
            && Verdict::of(&ledger) == Verdict::Pass
            && judged.fails_with().is_none()
        {
            ledger = second_opinion(model, &brief, ledger.into_unchecked(), &mut self.ids, 0);
        }
        let mut verdict = Verdict::of(&ledger);
        if judged.fails_with().is_some() {
            verdict = Verdict::Fail;
            ledger.drop_assurances();
        }
        Reviewed {
            path: statement.path.to_string(),
            line: statement.line,
            verdict,
            fails_with: judged.fails_with().cloned(),
            makes_others_wait: judged.judgement.makes_others_wait(),
            route: judged.observed.route,
            card_sha256: schema.hash.clone(),
            ledger,
            run: trusted.run.clone(),
            statement: statement.clone(),
            locks: trusted.locks.clone(),
            card: trusted.before.clone(),
            tables: tables.clone(),
            free_form: FreeFormConditions {
                is_read_only: judged.is_read_only,
                has_complete_card: is_complete,
                may_reach_a_model: model_use != ModelUse::Never,
            },
        }
    }

    fn given_rows_and_stops(&mut self, judged: &JudgedStatement) -> Ledger {
        let mut ledger = Ledger::new(
            self.review_id,
            sha256_of_lines(&judged.observed.statement.text),
        );
        for row in &judged.judgement.overview {
            ledger.record(&mut self.ids, row.clone());
        }
        for gap in judged.schema.gaps.iter().take(GAPS_IN_A_LEDGER) {
            ledger.record(
                &mut self.ids,
                Entry::new(Source::Rehearsal, Kind::CatalogGap, &gap.path).value(&gap.cause),
            );
        }
        for stand_in in &judged.schema.stand_ins {
            ledger.record(
                &mut self.ids,
                Entry::new(Source::Rehearsal, Kind::StandIn, stand_in)
                    .value("its names, without its behaviour"),
            );
        }
        for stop in &judged.stops {
            ledger.ask(question_for(stop));
        }
        ledger
    }

    pub fn of_file(&mut self, source: &script::Source, judgement: &Judgement) -> FileReview {
        let mut ledger = Ledger::new(self.review_id, source.sha256.clone());
        judgement.write_to(&mut ledger, &mut self.ids);
        let ledger = check(ledger);
        FileReview {
            path: source.path.to_string(),
            verdict: Verdict::of(&ledger),
            ledger,
        }
    }

    pub fn of_passed_file(&self, path: &str) -> FileReview {
        FileReview {
            path: path.to_owned(),
            verdict: Verdict::Pass,
            ledger: check(Ledger::new(self.review_id, sha256_of_lines(path))),
        }
    }
}

/// The judge can add a blocking finding or a deciding question to a ledger, and nothing else. Each `repeat` is a call of its own.
pub fn second_opinion(
    model: &Model,
    brief: &Brief,
    mut ledger: Ledger,
    ids: &mut Ids,
    repeat: usize,
) -> Checked {
    match model.judge(brief, &ledger, ids, repeat) {
        Ok(denial) => ledger.findings.extend(denial),
        Err(error) => ledger.ask(Question {
            name: "judge".into(),
            deciding: true,
            text: format!(
                "The judge gave no usable answer: {error}. Review again, or turn `judge` off."
            ),
            ..Question::default()
        }),
    }
    check(ledger)
}

/// Only what passes keeps its assurances.
fn check(ledger: Ledger) -> Checked {
    let mut ledger = Checked::new(ledger, rules::needs);
    if Verdict::of(&ledger) != Verdict::Pass {
        ledger.drop_assurances();
    }
    ledger
}

fn question_for(stop: &Stop) -> Question {
    Question {
        name: stop.kind.to_string().replace(' ', "_"),
        deciding: true,
        text: format!("Stop, {}: {}", stop.kind, stop.text),
        line: stop.line.clone(),
        ..Question::default()
    }
}
