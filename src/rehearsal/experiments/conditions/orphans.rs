//! A delete or a new key leaves rows whose parent is gone, since their foreign key was dropped for the time, or since a
//! trigger stopped its cascade.

use super::runs::Runs;
use crate::card::keys::ForeignKey;
use crate::card::{Card, name};
use crate::error::Result;
use crate::ledger::code;
use crate::observation::{Contrast, Hazard};
use crate::rehearsal::experiments::awkward::oddity::{self, Kind, Oddity};
use crate::rehearsal::experiments::awkward::trial::TrialStep;
use crate::sql::{Clause, counting};

/// Each takes up to four runs of the change.
const MOST_KEYS: usize = 8;

/// A foreign key that may not follow what the step at an index does to its parent.
struct Suspect<'a> {
    index: usize,
    child: &'a str,
    key: ForeignKey,
}

pub fn compare(runs: &mut Runs) -> Result<Vec<(usize, Contrast)>> {
    let (steps, base, mut found) = (&runs.trial.steps, runs.base, Vec::new());
    for Suspect { index, child, key } in suspects(steps, base).into_iter().take(MOST_KEYS) {
        let (step, query) = (&steps[index], counting::orphans(child, &key));
        let matching = Oddity::passing_filter(&key.parent, &step.mentions, base);
        let mut plantings = vec![oddity::planting(&Vec::from_iter(&matching))];
        plantings.extend(twins(step, &key.parent, base).map(|twins| oddity::planting(&[&twins])));
        for planting in plantings {
            if let Some(count) = orphans_left(runs, index, &planting, &query)? {
                let usual = format!("each invented row had its parent in {}", code(&key.parent));
                let otherwise = format!("afterwards {count} had none");
                found.push((
                    step.position,
                    Contrast::new(Hazard::Orphans, [child], usual, otherwise),
                ));
                break;
            }
        }
    }
    Ok(found)
}

/// How many there are at the end, since a later step may still delete them, if there were none before the step at an index.
fn orphans_left(
    runs: &mut Runs,
    index: usize,
    planting: &str,
    query: &str,
) -> Result<Option<String>> {
    let last = runs.trial.steps.len() - 1;
    let Some([_, at_the_end]) = runs
        .around(last, planting, query)?
        .filter(|[_, count]| count != "0")
    else {
        return Ok(None);
    };
    let around = runs.around(index, planting, query)?;
    Ok(around
        .filter(|[before, _]| before == "0")
        .map(|_| at_the_end))
}

/// Two rows that a step which removes duplicates would take for such.
fn twins(step: &TrialStep, table: &str, base: &Card) -> Option<Oddity> {
    let relation = base.tables.get(table)?;
    let keys = relation.unique_keys();
    let mut columns = Vec::from_iter(relation.columns.iter().map(|column| column.name.clone()));
    columns.retain(|column| {
        step.mentions.has_column(column) && keys.iter().all(|(_, key)| !key.contains(column))
    });
    (!columns.is_empty()).then(|| Oddity::new(table, columns, Kind::Duplicate))
}

fn suspects<'a>(steps: &[TrialStep], base: &'a Card) -> Vec<Suspect<'a>> {
    let mut all = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let is_written = |table: &&String| step.statement.changes_rows_of(&name::last_part(table));
        let written = step.mentions.tables.iter().filter(is_written);
        for (child, key) in written.flat_map(|parent| base.foreign_keys_to(parent)) {
            let was_dropped = steps[..=index].iter().any(|earlier| {
                earlier.statement.has(Clause::Drop) && earlier.statement.mentions(&key.name)
            });
            if was_dropped || base.tables[child].has_a_trigger_before_deletes() {
                all.push(Suspect { index, child, key });
            }
        }
    }
    all
}
