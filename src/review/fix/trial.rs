//! Rehearses a proposal, and holds it against what the migration did as it was written.

use super::Original;
use super::propose::Proposal;
use crate::card::diff::{self, COLUMN_ORDER};
use crate::error::Result;
use crate::ledger::{Finding, Severity};
use crate::observation::{Noun, TableUse, Transition};
use crate::rehearsal::snapshot::{ColumnSnapshot, Snapshot};
use crate::review::observe::{Observed, Rehearsal};
use crate::review::plan::DatabasePlan;
use crate::review::{Reviewed, Verdict, assess};
use crate::sql::script::{Purpose, Source};

#[derive(PartialEq)]
pub enum Trial {
    Proven,
    DrawsFindings,
    /// The schema or the rows are not what the original leaves.
    HasAnotherResult,
}

/// The rows before a migration and after it.
pub struct Snapshots {
    pub before: Snapshot,
    pub after: Snapshot,
}

pub fn run(
    proposal: &Proposal,
    originals: &[Original],
    of_original: Option<&Snapshots>,
    (plan, observed): (&DatabasePlan, &Observed),
    rehearsal: &mut Rehearsal,
) -> Result<Trial> {
    let mut trial =
        Observed { needed_indexes: observed.needed_indexes.clone(), ..Observed::nothing_on(&observed.schema) };
    for file in &proposal.files {
        trial.record_sending(&Source::new(&file.path, &file.text), rehearsal.card());
    }
    let statements = proposal.scripts.iter().flat_map(|script| script.statements());
    rehearsal.invent_rows(statements.chain(originals.iter().map(|original| &original.observed.statement)))?;
    let before = if of_original.is_some() { rehearsal.snapshot()? } else { None };
    for script in &proposal.scripts {
        trial.statements.extend(rehearsal.run(script, Purpose::Migration)?);
    }
    trial.base = rehearsal.base();
    trial.end = rehearsal.card();
    let has_same_schema = originals.last().is_some_and(|last| {
        diff::cards(&last.observed.observation.after, &trial.end)
            .iter()
            .all(|difference| difference.property == COLUMN_ORDER)
    });
    if !has_same_schema {
        return Ok(Trial::HasAnotherResult);
    }
    if let Some(of_original) = of_original {
        let of_fix = before.zip(rehearsal.snapshot()?).map(|(before, after)| Snapshots { before, after });
        let may_vary = originals.iter().any(may_write_by_chance);
        if !of_fix.is_some_and(|of_fix| have_same_values(of_original, &of_fix, may_vary)) {
            return Ok(Trial::HasAnotherResult);
        }
    }

    let old_ledgers = || originals.iter().map(|original| &original.reviewed.ledger);
    let was_there = |finding: &Finding| {
        let mut old_findings = old_ledgers().flat_map(|ledger| &ledger.findings);
        old_findings
            .any(|old| old.claim == finding.claim && old.objects == finding.objects && old.severity == finding.severity)
    };
    let was_held = old_ledgers()
        .flat_map(|ledger| ledger.questions())
        .any(|question| question.deciding && !question.holds_for_a_count());
    let is_worse = |reviewed: &Reviewed| {
        reviewed.makes_others_wait
            || reviewed
                .ledger
                .findings
                .iter()
                .any(|finding| finding.severity == Severity::Blocking && !was_there(finding))
            || reviewed.verdict == Verdict::Held && !was_held
    };
    Ok(if assess::of_trial_fix(plan, &trial).iter().any(is_worse) { Trial::DrawsFindings } else { Trial::Proven })
}

fn column<'a>(snapshot: &'a Snapshot, table: &str, name: &str) -> Option<&'a ColumnSnapshot> {
    snapshot.get(table)?.columns.get(name)
}

/// Random values and the time differ from run to run. They can come from a call, a default or a trigger.
fn may_write_by_chance(original: &Original) -> bool {
    let (statement, observation) = (&original.observed.statement, &original.observed.observation);
    let has_triggers =
        |usage: &TableUse| observation.before.relation(&usage.table).is_some_and(|table| !table.triggers.is_empty());
    let has_a_call_or_a_default =
        statement.tokens.iter().any(|token| token.is_one_of(&["(", "default"]) || token.value.starts_with("current_"));
    let adds_a_column = observation.changes.iter().any(|change| change.is(Noun::Column, &Transition::Added));
    observation.uses.iter().any(|usage| usage.rewritten && adds_a_column)
        || statement.kind.is_data() && (has_a_call_or_a_default || observation.uses.iter().any(has_triggers))
        || adds_a_column && statement.contains("default")
}

/// A column that the original leaves alone must be left alone, and any other must get the same values. Where those
/// `may_vary`, it is enough that as many rows have one, and that as many are distinct.
fn have_same_values(original: &Snapshots, fix: &Snapshots, may_vary: bool) -> bool {
    let mut columns =
        original.after.iter().flat_map(|(table, own)| own.columns.iter().map(move |column| (table, column)));
    columns.all(|(table, (name, wanted))| {
        let Some(got) = column(&fix.after, table, name) else { return false };
        if column(&original.before, table, name) == Some(wanted) {
            return column(&fix.before, table, name) == Some(got);
        }
        (got.counts, &got.comment, &got.grants) == (wanted.counts, &wanted.comment, &wanted.grants)
            && (got.checksum == wanted.checksum || may_vary)
    })
}
