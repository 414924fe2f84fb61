//! Stage five: edits that make the same change without blocking writes. One is offered only after it has been rehearsed
//! on a sandbox of its own, has reached the same schema, and has drawn no new blocking finding.

mod propose;
mod rewrite;

use super::baseline::Baseline;
use super::observe::{Observed, ObservedStatement, Rehearsal};
use super::plan::{DatabasePlan, NewMigration, Pending};
use super::{Reviewed, Verdict, assess};
use crate::card::diff;
use crate::error::Result;
use crate::ledger::{Finding, Severity, Snippet, code};
use crate::project::tools::NewFile;
use crate::rules::BLOCKS_WRITES;
use crate::sql::script::Purpose;
use propose::{Proposal, propose};

pub struct Fix {
    /// The path of the migration that it replaces.
    pub replaces: String,
    /// Whole files. The first has that path.
    pub edits: Vec<NewFile>,
    /// It makes several migrations of one, and leaves the down migration for its author to divide.
    pub leaves_down_undivided: bool,
}

/// A statement as its author wrote it, with what was made of that.
struct Original<'a> {
    observed: &'a ObservedStatement,
    reviewed: &'a Reviewed,
}

enum Trial {
    Proven,
    DrawsFindings,
    ReachesAnotherSchema,
}

fn needs_a_fix(finding: &Finding) -> bool {
    finding.claim == BLOCKS_WRITES && finding.severity != Severity::Note
}

impl Original<'_> {
    fn blocks_writes(&self) -> bool {
        self.reviewed.ledger.findings.iter().any(needs_a_fix)
    }
}

/// `reviewed` has one item for each statement of `observed`.
pub fn find(
    plan: &DatabasePlan,
    baseline: &mut Baseline,
    observed: &Observed,
    reviewed: &[Reviewed],
) -> Result<Vec<Fix>> {
    let originals = |migration: &NewMigration| -> Vec<Original> {
        let all = observed.statements.iter().zip(reviewed).map(|(observed, reviewed)| Original { observed, reviewed });
        all.filter(|original| original.reviewed.path == migration.file.path).collect()
    };
    let mut proposals = Vec::new();
    for pending in &plan.pending {
        proposals.push(match pending {
            Pending::New(migration) => propose(plan, migration, &originals(migration))?,
            _ => None,
        });
    }
    let Some(last) = proposals.iter().rposition(Option::is_some) else { return Ok(Vec::new()) };

    let mut rehearsal = Rehearsal::on(baseline)?;
    let mut fixes = Vec::new();
    for (pending, proposal) in plan.pending.iter().zip(proposals).take(last + 1) {
        match (pending, proposal) {
            (Pending::Deployed { path, script }, _) => rehearsal.adopt(path, script)?,
            (Pending::Unread { path }, _) => rehearsal.mark_skipped(path),
            (Pending::New(migration), None) => {
                if !baseline.edit.stand_ins.contains(&migration.file.key) {
                    rehearsal.run(&migration.up.script, Purpose::Migration)?;
                }
            }
            (Pending::New(migration), Some(proposal)) => {
                (baseline.machine.progress)(&format!("Rehearsing a fix for {}", migration.file.path));
                match try_out(&proposal, &originals(migration), plan, observed, &mut rehearsal)? {
                    Trial::Proven => fixes.push(Fix::new(migration, proposal)),
                    Trial::DrawsFindings => {}
                    // The next fix would be tried on the wrong schema.
                    Trial::ReachesAnotherSchema => break,
                }
            }
        }
    }
    Ok(fixes)
}

fn try_out(
    proposal: &Proposal,
    originals: &[Original],
    plan: &DatabasePlan,
    observed: &Observed,
    rehearsal: &mut Rehearsal,
) -> Result<Trial> {
    let mut trial =
        Observed { needed_indexes: observed.needed_indexes.clone(), ..Observed::nothing_on(&observed.schema) };
    for script in &proposal.scripts {
        trial.statements.extend(rehearsal.run(script, Purpose::Migration)?);
    }
    trial.base = rehearsal.base();
    trial.end = rehearsal.card();
    if originals.last().is_none_or(|last| !diff::cards(&last.observed.observation.after, &trial.end).is_empty()) {
        return Ok(Trial::ReachesAnotherSchema);
    }

    let old_ledgers = || originals.iter().map(|original| &original.reviewed.ledger);
    let was_there = |finding: &Finding| {
        let mut old_findings = old_ledgers().flat_map(|ledger| &ledger.findings);
        old_findings
            .any(|old| old.claim == finding.claim && old.objects == finding.objects && old.severity == finding.severity)
    };
    let is_new_trouble =
        |finding: &Finding| needs_a_fix(finding) || finding.severity == Severity::Blocking && !was_there(finding);
    let was_held = old_ledgers().any(|ledger| ledger.questions().iter().any(|question| question.deciding));
    let is_worse = |reviewed: &Reviewed| {
        reviewed.ledger.findings.iter().any(is_new_trouble) || reviewed.verdict == Verdict::Held && !was_held
    };
    Ok(if assess::of_trial_fix(plan, &trial).iter().any(is_worse) { Trial::DrawsFindings } else { Trial::Proven })
}

impl Fix {
    fn new(migration: &NewMigration, proposal: Proposal) -> Self {
        let has_down = migration.down.as_ref().is_some_and(|down| !down.script.transactions.is_empty());
        let leaves_down_undivided = has_down && proposal.scripts.len() > 1;
        Self { replaces: migration.file.path.clone(), edits: proposal.files, leaves_down_undivided }
    }

    /// The first finding that it mends gets the files, and the others point there.
    pub fn attach_to(&self, statements: &mut [Reviewed]) {
        let mut first_place = None;
        for reviewed in statements.iter_mut().filter(|reviewed| reviewed.path == self.replaces) {
            let mended = reviewed.ledger.findings.iter().filter(|finding| needs_a_fix(finding));
            for id in mended.map(|finding| finding.id.clone()).collect::<Vec<_>>() {
                if let Some(place) = &first_place {
                    reviewed.ledger.set_fix(&id, format!("The fix at {} covers this too.", code(place)), Vec::new());
                } else {
                    let snippet = |edit: &NewFile| Snippet { path: Some(edit.path.clone()), text: edit.text.clone() };
                    reviewed.ledger.set_fix(&id, self.advice(), self.edits.iter().map(snippet).collect());
                    first_place = Some(reviewed.statement.place());
                }
            }
        }
    }

    fn advice(&self) -> String {
        let these = if self.edits.len() > 1 { format!("these {} files", self.edits.len()) } else { "this".into() };
        let down = if self.leaves_down_undivided { " Divide its down migration among them too." } else { "" };
        format!(
            "Replace the migration with {these}. In rehearsal that reaches the same schema, and blocks no writes during \
             the long work.{down}"
        )
    }
}
