//! Rehearses a proposal, and holds it against what the migration did as it was written.

use super::Original;
use super::propose::{Proposal, ProposedScript};
use crate::card::diff;
use crate::error::{Error, Result, require};
use crate::ledger::{Finding, Severity, code};
use crate::observation::Outcome;
use crate::project::files::decode;
use crate::review::observe::{Observed, ObservedStatement, Rehearsal};
use crate::review::plan::DatabasePlan;
use crate::review::{Reviewed, Verdict, assess};
use crate::sql::script::{Purpose, Source};

/// Fails with the reason why the proposal is no fix.
pub fn run(
    proposal: &Proposal,
    originals: &[Original],
    (plan, observed): (&DatabasePlan, &Observed),
    rehearsal: &mut Rehearsal,
) -> Result<()> {
    let mut trial = Observed {
        needed_indexes: observed.needed_indexes.clone(),
        ..Observed::nothing_on(&observed.schema)
    };
    for edit in &proposal.fix.edits {
        trial.record_sending(
            &Source::new(&edit.path, &decode(&edit.new)?),
            rehearsal.card(),
        );
    }
    let statements = proposal
        .scripts
        .iter()
        .flat_map(|proposed| proposed.script.statements());
    rehearsal.invent_rows(statements.chain(originals.iter().map(|original| original.statement)))?;
    for ProposedScript {
        script,
        is_repeatable,
    } in &proposal.scripts
    {
        trial
            .statements
            .extend(all_run(rehearsal.run(script, Purpose::Migration)?)?);
        if *is_repeatable {
            all_run(rehearsal.run(script, Purpose::Migration)?)?;
        }
    }
    trial.base = rehearsal.base();
    trial.end = rehearsal.card();
    let wanted = originals
        .last()
        .map_or(&trial.base, |last| &last.observation.after);
    let differences = diff::cards(wanted, &trial.end);
    require!(
        differences.is_empty(),
        "the steps would leave another schema: {}",
        diff::describe(&differences, "as written", "with the steps")
    );
    assess::of_trial_fix(plan, &trial)
        .iter()
        .try_for_each(|reviewed| is_no_worse(reviewed, originals))
}

fn all_run(statements: Vec<ObservedStatement>) -> Result<Vec<ObservedStatement>> {
    for ObservedStatement { observation, .. } in &statements {
        match &observation.outcome {
            Outcome::Ran => {}
            Outcome::Failed(error) => {
                return Err(Error::Input(format!(
                    "a step would fail with {}",
                    code(error)
                )));
            }
            Outcome::Stopped(stop) => {
                return Err(Error::Input(format!("a step would be held: {}", stop.text)));
            }
            Outcome::Withheld => return Err(Error::input("a step would touch the server")),
        }
    }
    Ok(statements)
}

fn is_no_worse(step: &Reviewed, originals: &[Original]) -> Result<()> {
    require!(
        !step.makes_others_wait,
        "it has long work that cannot be moved out of its transaction"
    );
    let old_ledgers = || originals.iter().map(|original| &original.reviewed.ledger);
    let was_there = |new: &Finding| {
        let mut old_findings = old_ledgers().flat_map(|ledger| &ledger.findings);
        old_findings.any(|old| {
            old.claim == new.claim && old.objects == new.objects && old.severity == new.severity
        })
    };
    for finding in step
        .ledger
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Blocking)
    {
        require!(was_there(finding), "a step would draw `{}`", finding.claim);
    }
    let mut old_questions = old_ledgers().flat_map(|ledger| ledger.questions());
    let was_held = old_questions.any(|question| question.deciding && !question.holds_for_a_count());
    require!(
        step.verdict != Verdict::Held || was_held,
        "a step would be held"
    );
    Ok(())
}
