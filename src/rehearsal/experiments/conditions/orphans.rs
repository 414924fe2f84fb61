//! A delete or a new key leaves rows whose parent is gone, since their foreign key was dropped for the time, or since a
//! trigger stopped its cascade.

use super::runs::Runs;
use crate::card::keys::ForeignKey;
use crate::card::{Card, name};
use crate::error::Result;
use crate::ledger::code;
use crate::observation::{Contrast, Hazard};
use crate::rehearsal::experiments::awkward::oddity::{self, Oddity};
use crate::rehearsal::experiments::awkward::trial::TrialStep;
use crate::sql::{Clause, counting};

/// Each takes two runs of the change.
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
        let matching = Oddity::passing_filter(&key.parent, &steps[index].mentions, base);
        let planting = oddity::planting(&Vec::from_iter(&matching));
        let query = counting::orphans(child, &key);
        // A later step may still delete them.
        let Some([_, at_the_end]) = runs.around(steps.len() - 1, &planting, &query)? else {
            continue;
        };
        if at_the_end != "0"
            && let Some([before, _]) = runs.around(index, &planting, &query)?
            && before == "0"
        {
            let usual = format!("each invented row had its parent in {}", code(&key.parent));
            let otherwise = format!("afterwards {at_the_end} had none");
            let contrast = Contrast::new(Hazard::Orphans, [child], usual, otherwise);
            found.push((steps[index].position, contrast));
        }
    }
    Ok(found)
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
