//! Fixes for `blocks-writes`. One is shown only after it has been rehearsed on a database of its own.

use std::collections::BTreeSet;

use anyhow::Result;

use super::assess::{Assessor, Seen};
use super::plan::Plan;
use super::rewrite::{self, wrapped};
use super::{Draft, Review, Reviewed, Route, Verdict};
use crate::card::{Card, diff};
use crate::change::Outcome;
use crate::ledger::check::Checked;
use crate::ledger::{Finding, Ids, Severity, Snippet, code};
use crate::project::files::{Files, InMemory, Merged};
use crate::project::history::Entry;
use crate::project::path::is_sql;
use crate::project::spell::Step;
use crate::rehearsal::Stage;
use crate::rules::{self, FileKind};
use crate::sql::Statement;

const RULE: &str = "blocks-writes";
const LOCK_TIMEOUT: &str = "SET lock_timeout = '5s'";

type Pair<'a> = (&'a Seen, &'a Reviewed);

fn is_ours(finding: &Finding) -> bool {
    finding.claim == RULE && finding.severity != Severity::Note
}

fn blocks(reviewed: &Reviewed) -> bool {
    reviewed.ledger.findings.iter().any(is_ours)
}

pub fn offer(assessor: &Assessor, plan: &Plan, seen: &[Seen], reviewed: &mut [Reviewed]) -> Result<()> {
    let site = assessor.site;
    let of_file = |entry: &Entry| -> Vec<Pair> {
        seen.iter().zip(reviewed.iter()).filter(|(seen, _)| *seen.statement.path == *entry.path).collect()
    };
    let proposals: Vec<_> =
        plan.steps.iter().map(|(entry, _)| propose(assessor, plan, entry, &of_file(entry))).collect();
    let Some(last) = proposals.iter().rposition(Option::is_some) else { return Ok(()) };

    let mut stage = site.build(site.request.base, &plan.history)?.stage;
    stage.seed(&site.settings)?;
    let mut proven = Vec::new();
    for ((entry, _), proposal) in plan.steps.iter().zip(proposals).take(last + 1) {
        let Some(files) = proposal else {
            site.database.load_up(site.request.head, entry).iter().for_each(|script| drop(stage.rehearse(script)));
            continue;
        };
        (site.request.progress)(&format!("Rehearsing a fix for {}", entry.path));
        match prove(assessor, &mut stage, &files, &of_file(entry)) {
            Some(true) => proven.push((entry, files)),
            Some(false) => {}
            // The next fix would be tried on the wrong schema.
            None => break,
        }
    }
    for (entry, files) in proven {
        let is_split = files.iter().filter(|(path, _)| is_sql(path)).count() > 1;
        let has_down = site
            .database
            .load(site.request.head, entry)
            .is_ok_and(|migration| migration.down.is_some_and(|down| !down.transactions.is_empty()));
        let down = if is_split && has_down { " Divide its down migration among them too." } else { "" };
        let mut first_place = None;
        for one in reviewed.iter_mut().filter(|one| one.path == entry.path && blocks(one)) {
            let mut ledger = one.ledger.clone().into_unchecked();
            for finding in ledger.findings.iter_mut().filter(|finding| is_ours(finding)) {
                let these = if files.len() > 1 { format!("these {} files", files.len()) } else { "this".into() };
                finding.fix = Some(match &first_place {
                    Some(place) => format!("The fix at {} covers this too.", code(place)),
                    None => format!(
                        "Replace the migration with {these}. In rehearsal that reaches the same schema, and blocks no writes during the long work.{down}"
                    ),
                });
                if first_place.is_none() {
                    first_place = Some(one.statement.place());
                    finding.snippets = files
                        .iter()
                        .map(|(path, text)| Snippet { path: Some(path.clone()), text: text.clone() })
                        .collect();
                }
            }
            one.ledger = Checked::new(ledger, rules::needs);
        }
    }
    Ok(())
}

fn with_comments(statement: &Statement) -> String {
    let kept = statement.comments.iter().filter(|comment| {
        comment.starts_with("sqlvouch:") && !comment.contains("no-transaction") && !comment.contains('\n')
    });
    kept.map(|comment| format!("-- {comment}\n")).chain([statement.text.clone()]).collect()
}

fn propose(assessor: &Assessor, plan: &Plan, entry: &Entry, pairs: &[Pair]) -> Option<Vec<(String, String)>> {
    let (site, database) = (assessor.site, assessor.site.database);
    let has_run = |seen: &Seen| matches!(seen.observation.outcome, Outcome::Ran) && seen.statement.copy_data.is_none();
    if !pairs.iter().any(|(_, reviewed)| blocks(reviewed)) || !pairs.iter().all(|(seen, _)| has_run(seen)) {
        return None;
    }
    // Split over several transactions, a key that one statement drops would be gone until a later one is built.
    let keys =
        |card: &Card| card.tables.values().flat_map(|table| table.all_indexes()).filter(|index| index.unique).count();
    if pairs
        .iter()
        .any(|(seen, reviewed)| !blocks(reviewed) && keys(&seen.observation.after) < keys(&seen.observation.before))
    {
        return None;
    }
    let original = database.text_of(site.request.head, entry).ok()?;
    let script = database.load_up(site.request.head, entry).ok()?;
    // A fix must not bake in a placeholder's value, or commit what the file rolls back.
    if script.transactions.iter().any(|transaction| transaction.rolls_back)
        || script.statements().any(|statement| !original.contains(&statement.text))
    {
        return None;
    }
    let (mut steps, mut pairs) = (Vec::new(), pairs.iter());
    for transaction in &script.transactions {
        let mut open = Vec::new();
        for (seen, reviewed) in pairs.by_ref().take(transaction.statements.len()) {
            if blocks(reviewed) {
                let own = rewrite::rewrite(&seen.statement, &seen.observation)?;
                open.extend(own.first);
                steps.push(wrapped(std::mem::replace(&mut open, own.last)));
                steps.extend(own.long_work);
            } else if seen.statement.is_maintenance() && !transaction.wrapped {
                steps.push(Step { statements: vec![with_comments(&seen.statement)], is_unwrapped: true });
            } else {
                open.push(with_comments(&seen.statement));
            }
        }
        steps.push(wrapped(open));
    }
    // A setting lasts for one file, so each step repeats them all.
    let settings: Vec<String> =
        script.statements().filter(|statement| statement.is_setting()).map(with_comments).collect();
    steps.retain(|step| step.statements.iter().any(|statement| !settings.contains(statement)));
    for step in steps.iter_mut().filter(|step| !step.is_unwrapped) {
        let takes_strong_lock = step.statements.iter().any(|statement| !statement.contains("VALIDATE CONSTRAINT"));
        let timeout = (takes_strong_lock && !settings.iter().any(|setting| setting.contains("lock_timeout")))
            .then(|| LOCK_TIMEOUT.to_owned());
        let missing: Vec<String> =
            settings.iter().filter(|setting| !step.statements.contains(setting)).cloned().chain(timeout).collect();
        step.statements.splice(..0, missing);
    }
    let files = database.spell(entry, &original, &steps)?;
    let (fixed, paths) = (InMemory::from_iter(files.clone()), files.iter().map(|(path, _)| path.clone()).collect());
    let entries = database.history(&Merged::new(site.request.head, &fixed, &paths)).ok()?;
    // The new files must follow one another, and take no other migration's version.
    let own: Vec<usize> =
        entries.iter().enumerate().filter(|(_, entry)| paths.contains(&entry.path)).map(|(at, _)| at).collect();
    let is_free =
        |at: &usize| plan.merged.iter().all(|other| other.version != entries[*at].version || other.path == entry.path);
    (own.last()? - own[0] + 1 == own.len() && own.iter().all(is_free)).then_some(files)
}

/// Whether the fix draws no new blocking finding. `None` if it does not reach the same card.
fn prove(assessor: &Assessor, stage: &mut Stage, files: &[(String, String)], original: &[Pair]) -> Option<bool> {
    let site = assessor.site;
    let (fixed, paths): (InMemory, BTreeSet<String>) =
        (files.iter().cloned().collect(), files.iter().map(|(path, _)| path.clone()).collect());
    let merged: &dyn Files = &Merged::new(site.request.head, &fixed, &paths);
    let mut seen = Vec::new();
    for entry in site.database.history(merged).ok()?.iter().filter(|entry| paths.contains(&entry.path)) {
        let script = site.database.load_up(merged, entry).ok()?;
        seen.extend(
            script.statements().zip(stage.rehearse(&script)).map(|(statement, observation)| {
                Seen::new(statement, FileKind::Migration, Route::Rehearsal, observation)
            }),
        );
    }
    diff::cards(&original.last()?.0.observation.after, &stage.card()).is_empty().then_some(())?;

    let (base, end) = (stage.base.clone(), stage.card());
    let assessor = Assessor { base: &base, end: &end, ..*assessor };
    let mut scratch = Draft { ids: Ids::default(), review: Review::new(""), is_rehearsing_fix: true };
    let was_there = |finding: &Finding| {
        !is_ours(finding)
            && original
                .iter()
                .flat_map(|(_, reviewed)| &reviewed.ledger.findings)
                .any(|old| old.message == finding.message)
    };
    let was_held =
        original.iter().any(|(_, reviewed)| reviewed.ledger.questions().iter().any(|question| question.deciding));
    Some(seen.iter().map(|seen| assessor.assess(seen, &mut scratch)).all(|reviewed| {
        let mut serious = reviewed
            .ledger
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Blocking || is_ours(finding));
        serious.all(was_there) && (was_held || reviewed.verdict != Verdict::Held)
    }))
}
