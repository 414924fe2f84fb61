//! Compares an edited history with the one on the base branch, by replaying it.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::baseline::{Built, Site};
use super::plan::Plan;
use crate::card::diff;
use crate::change::Script;
use crate::ledger::code;
use crate::project::history::Entry;
use crate::rules::repository::Replay;
use crate::sql::Statement;

/// Also returns the keys of new migrations that only stand for old ones, as in a squash.
/// After a repair, `built` is the repaired history.
pub fn compare(site: &Site, plan: &Plan, built: &mut Built) -> Result<(Replay, BTreeSet<String>)> {
    if !site.database.config.schema.is_empty() || site.is_card_only {
        return Ok((Replay::NotTried, BTreeSet::new()));
    }
    let old_keys: BTreeSet<&String> = plan.history.iter().map(|entry| &entry.key).collect();
    let is_old = |entry: &Entry| old_keys.contains(&entry.key);
    let has_removals = plan.edited.iter().any(|(_, is_removed)| *is_removed);
    let entries: Vec<Entry> = plan.merged.iter().filter(|entry| has_removals || is_old(entry)).cloned().collect();
    let mut end = entries.iter().rposition(is_old).map_or(0, |last| last + 1);

    let mut new = site.start()?;
    site.replay(&mut new, site.request.head, &entries[..end]);
    let mut first_difference = None;
    loop {
        let card = new.stage.read_card()?;
        let differences = diff::cards(&built.stage.base, &card);
        let absorbed = entries[..end].iter().filter(|entry| !is_old(entry)).map(|entry| entry.key.clone()).collect();
        let is_repair = new.gaps.len() < built.gaps.len()
            && new.gaps.iter().all(|gap| site.database.config.accept_gaps.covers(gap));
        if is_repair {
            new.stage.settle()?;
            *built = new;
            return Ok((Replay::Repaired, absorbed));
        } else if let Some(gap) = new.gaps.iter().find(|gap| built.gaps.iter().all(|old| old.cause != gap.cause)) {
            return Ok((
                first_difference.unwrap_or(Replay::Fails(format!("{} gives {}", code(&gap.path), code(&gap.cause)))),
                BTreeSet::new(),
            ));
        } else if differences.iter().all(|difference| difference.property == diff::COLUMN_ORDER) {
            let stand_ins = entries[..end].iter().filter(|entry| !is_old(entry));
            return Ok(match new_loss(site, plan, stand_ins) {
                Some(place) => (
                    Replay::Differs(format!("{} can change or remove rows, which no card shows", code(place))),
                    BTreeSet::new(),
                ),
                None => (Replay::SameSchema, absorbed),
            });
        }
        let difference = first_difference.get_or_insert(Replay::Differs(diff::describe(
            &differences,
            "in the old history",
            "in the new one",
        )));
        let Some(next) = entries.get(end..=end) else { return Ok((difference.clone(), BTreeSet::new())) };
        site.replay(&mut new, site.request.head, next);
        end += 1;
    }
}

/// A squash is not rehearsed, so it may hold nothing that could lose data and that the old history lacked.
fn new_loss<'a>(site: &Site, plan: &'a Plan, stand_ins: impl Iterator<Item = &'a Entry>) -> Option<String> {
    let risky = |files, entry| {
        let defines = |statement: &Statement| {
            statement.starts_with("create") || statement.starts_with("grant") || statement.starts_with("comment")
        };
        let loses = |statement: &&Statement| {
            let runs = ["truncate", "delete", "update", "merge", "with", "do", "call"]
                .iter()
                .any(|word| statement.starts_with(word));
            runs || !defines(statement) && statement.contains("drop")
        };
        site.database
            .load_up(files, entry)
            .iter()
            .flat_map(Script::statements)
            .filter(loses)
            .cloned()
            .collect::<Vec<_>>()
    };
    let old: Vec<Statement> = plan.history.iter().flat_map(|entry| risky(site.request.base, entry)).collect();
    let old: HashSet<_> = old.iter().map(Statement::fingerprint).collect();
    stand_ins
        .flat_map(|entry| risky(site.request.head, entry))
        .find(|statement| !old.contains(&statement.fingerprint()))
        .map(|statement| statement.place())
}
