//! Compares an edited history with the one on the base branch, by replaying it.

use std::collections::{BTreeSet, HashSet};

use super::EditReplay;
use super::rebuilt::Rebuilt;
use crate::card::diff;
use crate::engine::Extensions;
use crate::error::{Result, ResultExt};
use crate::ledger::code;
use crate::project::migration::MigrationFile;
use crate::review::Machine;
use crate::review::plan::{Edits, Schema, SchemaSource};
use crate::rules::EditOutcome;
use crate::sql::{Clause, Command, Statement, StatementKind};

pub struct Comparison<'a> {
    pub replay: EditReplay,
    pub repair: Option<Repair<'a>>,
}

/// An edited history that replays, where the old one did not.
pub struct Repair<'a> {
    pub schema: Schema<'a>,
    pub rebuilt: Rebuilt,
}

impl From<EditOutcome> for Comparison<'_> {
    fn from(outcome: EditOutcome) -> Self {
        Self {
            replay: EditReplay::without_replacements(outcome),
            repair: None,
        }
    }
}

/// The edited history is replayed up to the last old migration. Where some are removed, the new ones may be their squash,
/// so it goes on through those until the schemas meet.
pub fn compare<'a>(
    old: &Schema<'a>,
    original: &Rebuilt,
    edits: &Edits<'a>,
    machine: Machine,
) -> Result<Comparison<'a>> {
    let SchemaSource::History(old_history) = &old.source else {
        return Ok(EditOutcome::NotTried.into());
    };
    let old_keys: BTreeSet<&String> = old_history.iter().map(|file| &file.key).collect();
    let is_old = |file: &MigrationFile| old_keys.contains(&file.key);
    let has_removals = edits.edited.iter().any(|edited| edited.is_removed);
    let history: Vec<MigrationFile> = edits
        .merged
        .iter()
        .filter(|file| has_removals || is_old(file))
        .cloned()
        .collect();
    let mut end = history.iter().rposition(is_old).map_or(0, |last| last + 1);

    let new = Schema {
        files: edits.head,
        gap: None,
        ..old.clone()
    };
    let mut rebuilt = Rebuilt::start(&new, machine, Extensions::All)?;
    rebuilt.replay(&new, &history[..end], machine)?;
    let mut first_difference = None;
    loop {
        let replacements: Vec<&MigrationFile> =
            history[..end].iter().filter(|file| !is_old(file)).collect();
        let replay = |outcome| EditReplay {
            outcome,
            replacements: replacements.iter().map(|file| file.key.clone()).collect(),
        };
        let are_gaps_accepted = rebuilt
            .gaps
            .iter()
            .all(|gap| old.database.config.accept_gaps.covers(gap));
        // If the old list could not be read, a replay of the new one shows nothing about what production has run.
        if rebuilt.gaps.len() < original.gaps.len() && are_gaps_accepted && old.gap.is_none() {
            rebuilt.sandbox.mark_as_base()?;
            let schema = Schema {
                source: SchemaSource::History(history[..end].to_vec()),
                ..new
            };
            return Ok(Comparison {
                replay: replay(EditOutcome::Repaired),
                repair: Some(Repair { schema, rebuilt }),
            });
        }
        if let Some(gap) = rebuilt
            .gaps
            .iter()
            .find(|gap| original.gaps.iter().all(|old| old.cause != gap.cause))
        {
            let failure =
                EditOutcome::Fails(format!("{} gives {}", code(&gap.path), code(&gap.cause)));
            return Ok(first_difference.unwrap_or(failure).into());
        }
        let differences = diff::cards(&original.sandbox.base, &*rebuilt.sandbox.read_card()?);
        if differences
            .iter()
            .all(|difference| difference.property == diff::COLUMN_ORDER)
        {
            if let Some(place) = first_new_loss(old, old_history, &new, &replacements)? {
                let difference = format!(
                    "{} can change or remove rows, which no card shows",
                    code(place)
                );
                return Ok(EditOutcome::Differs(difference).into());
            }
            return Ok(Comparison {
                replay: replay(EditOutcome::SameSchema),
                repair: None,
            });
        }
        let described = diff::describe(&differences, "in the old history", "in the new one");
        let difference = first_difference.get_or_insert(EditOutcome::Differs(described));
        let Some(next) = history.get(end..=end) else {
            return Ok(difference.clone().into());
        };
        rebuilt.replay(&new, next, machine)?;
        end += 1;
    }
}

/// A squash is not rehearsed, so it may hold nothing that could lose data and that the old history lacked.
fn first_new_loss(
    old: &Schema,
    old_history: &[MigrationFile],
    new: &Schema,
    replacements: &[&MigrationFile],
) -> Result<Option<String>> {
    let risks = statements_that_may_lose_data(new, replacements.iter().copied())?;
    if risks.is_empty() {
        return Ok(None);
    }
    let old_risks = statements_that_may_lose_data(old, old_history.iter())?;
    let old_risks: HashSet<_> = old_risks.iter().map(Statement::fingerprint).collect();
    Ok(risks
        .iter()
        .find(|statement| !old_risks.contains(&statement.fingerprint()))
        .map(Statement::place))
}

fn statements_that_may_lose_data<'a>(
    schema: &Schema,
    files: impl Iterator<Item = &'a MigrationFile>,
) -> Result<Vec<Statement>> {
    let mut found = Vec::new();
    for file in files.filter(|file| !file.is_code) {
        // One that cannot be read has shown as a gap of its replay.
        if let Ok(script) = schema.load(file).readable()? {
            found.extend(
                script
                    .statements()
                    .filter(|statement| may_lose_data(statement))
                    .cloned(),
            );
        }
    }
    Ok(found)
}

fn may_lose_data(statement: &Statement) -> bool {
    use StatementKind::{Call, Comment, Create, Delete, Do, Merge, Privileges, Truncate, Update};
    match statement.kind {
        Truncate | Delete | Update | Merge | Do | Call => true,
        Create | Privileges | Comment => false,
        _ => statement.command() == Command::With || statement.has(Clause::Drop),
    }
}
