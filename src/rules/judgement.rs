//! Runs the rules, and lets waivers and the configuration have their say.

use std::collections::BTreeSet;

use super::checks::no_lock_timeout;
use super::context::{CitedClaim, Conclusion, Context, FileContext, overview};
use super::input::{FileInput, StatementInput};
use super::waiver::{self, Waiver};
use super::{ALL, Check, Rule};
use crate::ledger::{Entry, Finding, Ids, Ledger, Question, RuleId, Severity, code};
use crate::observation::Outcome;
use crate::settings::{RuleSetting, Settings};

/// What the rules make of one statement or file, before anything has an id.
#[derive(Default)]
pub struct Judgement {
    /// Of the statement or file.
    pub place: String,
    /// The rows that its ledger opens with.
    pub overview: Vec<Entry>,
    pub rulings: Vec<Ruling>,
    pub questions: Vec<Question>,
    /// What was read on the way to the questions.
    rows_behind_questions: Vec<Entry>,
    /// The lines of the directives that had an effect, or that have been answered.
    pub heeded_lines: BTreeSet<usize>,
}

/// A claim with the severity that it ends up with.
pub struct Ruling {
    pub rule: RuleId,
    pub severity: Severity,
    cited: CitedClaim,
    advice: Option<String>,
    waiver: Option<Waiver>,
}

pub fn judge_statement(input: &StatementInput) -> Judgement {
    let mut judgement = Judgement { place: input.statement.place(), overview: overview(input), ..Judgement::default() };
    let mut waivers = Vec::new();
    for directive in input.statement.directives() {
        match waiver::read(&directive, input.settings) {
            Some(Ok(waiver)) => waivers.push(waiver),
            Some(Err(void)) => {
                judgement.heeded_lines.insert(directive.line);
                judgement.questions.push(Question {
                    name: format!("directive_{}", void.subject),
                    text: void.sentence(&format!("{}:{}", input.statement.path, directive.line)),
                    ..Question::default()
                });
            }
            None => {}
        }
    }
    let outcome = &input.observation.outcome;
    for rule in ALL {
        for check in rule.checks {
            let context = Context::new(input);
            match check {
                Check::EveryStatement(check) => check(&context),
                Check::UnlessRefused(check) if !matches!(outcome, Outcome::Failed(_)) => check(&context),
                Check::IfItRan(check) if matches!(outcome, Outcome::Ran) => check(&context),
                _ => {}
            }
            judgement.enter(rule, context.into_conclusions(), &waivers, input.settings);
        }
    }
    judgement
}

/// A waiver anywhere in a file covers what is found about the file as a whole.
pub fn judge_file(input: &FileInput) -> Judgement {
    let mut judgement = Judgement { place: input.source.path.to_string(), ..Judgement::default() };
    let directives = input.source.directives.iter();
    let waivers: Vec<Waiver> =
        directives.filter_map(|directive| waiver::read(directive, input.settings)?.ok()).collect();
    for rule in ALL {
        for check in rule.checks {
            if let Check::File(check) = check {
                let context = FileContext::new(input);
                check(&context);
                judgement.enter(rule, context.into_conclusions(), &waivers, input.settings);
            }
        }
    }
    judgement
}

/// Leaves one `no-lock-timeout` warning in a review, in the first of these judgements that has one. It names the tables
/// of the others too, and cites their locks.
pub fn keep_one_lock_warning<'a>(judgements: impl IntoIterator<Item = &'a mut Judgement>) {
    let is_the_warning =
        |ruling: &Ruling| ruling.rule == no_lock_timeout::RULE.id && ruling.severity == Severity::Warning;
    let mut kept: Option<&mut CitedClaim> = None;
    for judgement in judgements {
        let Some(position) = judgement.rulings.iter().position(is_the_warning) else { continue };
        match &mut kept {
            Some(kept) => kept.absorb(judgement.rulings.remove(position).cited, &judgement.place),
            None => kept = Some(&mut judgement.rulings[position].cited),
        }
    }
    if let Some(CitedClaim { claim, .. }) = kept {
        claim.message = no_lock_timeout::sentence("The change", &claim.objects);
    }
}

impl Judgement {
    fn enter(&mut self, rule: &Rule, conclusions: Vec<Conclusion>, waivers: &[Waiver], settings: &Settings) {
        let waiver = waivers.iter().find(|waiver| waiver.rule == rule.id);
        let setting = settings.rules.get(&rule.id).copied();
        if setting == Some(RuleSetting::Off) {
            return;
        }
        for conclusion in conclusions {
            match conclusion {
                Conclusion::Claim(cited) => self.enter_claim(rule, cited, waiver, setting),
                Conclusion::Question(mut question, rows) => {
                    self.rows_behind_questions.extend(rows);
                    if let Some(waiver) = waiver
                        && question.deciding
                    {
                        self.rows_behind_questions.push(waiver.entry(&self.place));
                        self.heeded_lines.insert(waiver.line);
                    }
                    let is_softened =
                        waiver.is_some() || setting.is_some_and(|setting| setting != RuleSetting::Blocking);
                    question.deciding &= !is_softened;
                    self.questions.push(question);
                }
            }
        }
    }

    fn enter_claim(&mut self, rule: &Rule, cited: CitedClaim, waiver: Option<&Waiver>, setting: Option<RuleSetting>) {
        if self.rulings.iter().any(|earlier| earlier.rule == rule.id && earlier.cited.claim == cited.claim) {
            return;
        }
        let mut ruling = Ruling { rule: rule.id, severity: cited.claim.severity, cited, advice: None, waiver: None };
        // On a small table a waiver has nothing to excuse, yet it is about the right thing.
        self.heeded_lines.extend(waiver.map(|waiver| waiver.line));
        if ruling.severity != Severity::Note {
            if let Some(waiver) = waiver {
                ruling.severity = Severity::Note;
                ruling.waiver = Some(waiver.clone());
            } else {
                ruling.severity = setting.and_then(RuleSetting::severity).unwrap_or(ruling.severity);
                ruling.advice = rule.advice();
            }
        }
        self.rulings.push(ruling);
    }

    /// Adds the findings, the questions, and the rows that they rest on.
    pub fn write_to(&self, ledger: &mut Ledger, ids: &mut Ids) {
        for ruling in &self.rulings {
            let finding = ruling.finding(&self.place, ledger, ids);
            ledger.findings.push(finding);
        }
        for row in &self.rows_behind_questions {
            ledger.record(ids, row.clone());
        }
        for question in &self.questions {
            ledger.ask(question.clone());
        }
    }
}

impl Ruling {
    fn finding(&self, place: &str, ledger: &mut Ledger, ids: &mut Ids) -> Finding {
        let claim = self.cited.claim.clone();
        let rows = self.cited.rows().iter().cloned().chain(self.waiver.iter().map(|waiver| waiver.entry(place)));
        let mut depends_on: Vec<String> = rows.map(|row| ledger.record(ids, row)).collect();
        depends_on.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
        depends_on.dedup();
        let mut finding = Finding {
            id: ids.next_finding(),
            severity: self.severity,
            claim: self.rule,
            objects: claim.objects,
            depends_on,
            message: claim.message,
            fix: self.advice.clone(),
            snippets: claim.snippets,
            span: claim.span.map(|span| (span.start, span.end)),
        };
        if let Some(waiver) = &self.waiver {
            finding.message = format!("Waived ({}). {}", code(&waiver.reason), finding.message);
            finding.snippets.clear();
        }
        finding
    }
}
