//! Stage five: edits that make the same change while the application goes on. One is offered only after it has been
//! rehearsed on a sandbox of its own, has left the same schema and the same values, and has drawn no new blocking finding.

mod backfill;
mod batches;
mod comments;
mod phases;
mod propose;
mod retype;
mod rewrite;
mod steps;
mod trial;

use super::Reviewed;
use super::baseline::Baseline;
use super::observe::{Observed, ObservedStatement, Rehearsal};
use super::plan::{DatabasePlan, NewMigration, Novelty, Pending};
use crate::error::Result;
use crate::ledger::{Finding, Severity, Snippet, code};
use crate::project::files::{Files, InMemory, Merged};
use crate::project::tools::NewFile;
use crate::rules::{BLOCKS_WRITES, UNBOUNDED_WRITE};
use crate::sql::script::Purpose;
use propose::{Proposal, propose};
use trial::{Snapshots, Trial};

pub struct Fix {
    /// The path of the migration that it replaces.
    pub replaces: String,
    pub lines_replaced: usize,
    /// Whole files. The first has that path.
    pub edits: Vec<NewFile>,
    /// Sentences for whoever runs it, such as where a deploy must come between two steps.
    pub cautions: Vec<String>,
    has_compared_values: bool,
}

/// A statement as its author wrote it, with what was made of that.
struct Original<'a> {
    observed: &'a ObservedStatement,
    reviewed: &'a Reviewed,
}

fn needs_snapshots(originals: &[Original]) -> bool {
    let mut mended = originals.iter().filter(|original| original.reviewed.makes_others_wait);
    mended.any(|original| rewrite::needs_snapshots(&original.observed.statement, &original.observed.observation))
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
    let mut candidates = Vec::new();
    for (position, pending) in plan.pending.iter().enumerate() {
        if let Pending::New(migration) = pending
            && migration.novelty == Novelty::Whole
        {
            let originals = originals(migration);
            if originals.iter().any(|original| original.reviewed.makes_others_wait) {
                candidates.push((position, migration, originals));
            }
        }
    }

    let (mut as_written, mut as_fixed) = (Replay::default(), Replay::default());
    let mut fixes = Vec::new();
    for (position, migration, originals) in candidates {
        (baseline.machine.progress)(&format!("Rehearsing a fix for {}", migration.file.path));
        let mut snapshots = None;
        if needs_snapshots(&originals) {
            // A sandbox costs an engine, so none is started for a tool or a file that can have no fix.
            if propose(plan, migration, &originals, None)?.is_none() && !is_about_partitions(&originals) {
                continue;
            }
            snapshots = run_with_snapshots(migration, as_written.up_to(position, plan, baseline)?)?;
            if snapshots.is_none() {
                continue;
            }
        }
        let after = snapshots.as_ref().map(|snapshots| &snapshots.after);
        let Some(proposal) = propose(plan, migration, &originals, after)? else { continue };
        let rehearsal = as_fixed.up_to(position, plan, baseline)?;
        match trial::run(&proposal, &originals, snapshots.as_ref(), (plan, observed), rehearsal)? {
            Trial::Proven => fixes.push(Fix::new(migration, proposal, snapshots.is_some())),
            Trial::DrawsFindings => {}
            // The next fix must not be tried on what this one has left.
            Trial::HasAnotherResult => as_fixed = Replay::default(),
        }
    }
    seal(plan, &mut fixes)?;
    Ok(fixes)
}

/// The last fix also brings the tool's file of checksums, as it must be once all are applied.
fn seal(plan: &DatabasePlan, fixes: &mut [Fix]) -> Result<()> {
    let edits: InMemory =
        fixes.iter().flat_map(|fix| &fix.edits).map(|edit| (edit.path.clone(), edit.text.clone())).collect();
    let database = &plan.schema.database;
    if let Some((last, directory)) = fixes.last_mut().zip(database.config.migrations.as_ref()) {
        let seal = (database.tool.seal)(&Merged::new(plan.head, &edits, edits.paths()), directory)?;
        last.edits.extend(seal.filter(|seal| plan.head.has(&seal.path)));
    }
    Ok(())
}

fn is_about_partitions(originals: &[Original]) -> bool {
    originals.iter().any(|original| original.observed.statement.contains("partition"))
}

fn run_with_snapshots(migration: &NewMigration, rehearsal: &mut Rehearsal) -> Result<Option<Snapshots>> {
    rehearsal.invent_rows(migration.up.script.statements())?;
    let before = rehearsal.snapshot()?;
    rehearsal.run(&migration.up.script, Purpose::Migration)?;
    Ok(before.zip(rehearsal.snapshot()?).map(|(before, after)| Snapshots { before, after }))
}

/// A rehearsal that starts when it is first needed, and goes through the pending migrations.
#[derive(Default)]
struct Replay<'a> {
    rehearsal: Option<Rehearsal<'a>>,
    done: usize,
}

impl<'a> Replay<'a> {
    /// Runs those before this position. The caller runs the one at it.
    fn up_to(
        &mut self,
        position: usize,
        plan: &DatabasePlan,
        baseline: &mut Baseline<'a>,
    ) -> Result<&mut Rehearsal<'a>> {
        let started = self.rehearsal.take().map_or_else(|| Rehearsal::on(baseline), Ok)?;
        let rehearsal = self.rehearsal.insert(started);
        for pending in &plan.pending[self.done..position] {
            match pending {
                Pending::Deployed { path, script } => rehearsal.adopt(path, script)?,
                Pending::Unread { path } => rehearsal.mark_skipped(path),
                Pending::New(migration) if baseline.edit.stand_ins.contains(&migration.file.key) => {}
                Pending::New(migration) => drop(rehearsal.run(&migration.up.script, Purpose::Migration)?),
            }
        }
        self.done = position + 1;
        Ok(rehearsal)
    }
}

impl Fix {
    fn new(migration: &NewMigration, proposal: Proposal, has_compared_values: bool) -> Self {
        let Proposal { files, cautions, lines_replaced, .. } = proposal;
        Self { replaces: migration.file.path.clone(), lines_replaced, edits: files, cautions, has_compared_values }
    }

    /// The first finding that it mends gets the files, and the others point there. Where there are only questions, it
    /// returns a note.
    pub fn attach_to(&self, statements: &mut [Reviewed]) -> Option<String> {
        let is_mended = |finding: &&Finding| {
            [BLOCKS_WRITES, UNBOUNDED_WRITE].contains(&finding.claim) && finding.severity != Severity::Note
        };
        let mut first_place = None;
        for reviewed in
            statements.iter_mut().filter(|reviewed| reviewed.path == self.replaces && reviewed.makes_others_wait)
        {
            let mended = reviewed.ledger.findings.iter().filter(is_mended);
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
        let path = code(&self.replaces);
        first_place
            .is_none()
            .then(|| format!("`sqlvouch fix` makes {path} write in batches, and then no count of its rows is needed."))
    }

    pub fn what_was_proven(&self) -> String {
        let values = if self.has_compared_values { " and the same values" } else { "" };
        let cautions: String = self.cautions.iter().map(|caution| format!(" {caution}")).collect();
        format!(
            "In rehearsal that reaches the same schema{values}, and blocks no writes during the long work.{cautions}"
        )
    }

    fn advice(&self) -> String {
        let these = if self.edits.len() > 1 { format!("these {} files", self.edits.len()) } else { "this".into() };
        format!("Replace the migration with {these}, which `sqlvouch fix` does for you. {}", self.what_was_proven())
    }
}
