//! Runs the migrations on rows that the schema allows and nobody hopes for.
//!
//! A trial changes some of the invented rows, sends all the migrations in one transaction, and rolls back. So a row that an
//! early statement puts right does not count against a later one, and each cause is in terms of production's schema.

mod count;
mod explain;
pub(super) mod odd_values;
pub(super) mod oddity;
mod propose;
mod search;
mod seeds;
pub(super) mod trial;
mod values;

use crate::engine::session::Answer;
use crate::error::Result;
use crate::observation::RowTrials;
use crate::rehearsal::{Renew, Sandbox};
use crate::sql::script::Script;
use oddity::Oddity;
use search::Search;
use trial::Trial;

impl Sandbox {
    /// One item for each statement of the scripts. Call it before they are rehearsed.
    pub fn try_awkward_rows(
        &mut self,
        scripts: &[&Script],
        renew: Renew,
    ) -> Result<Vec<RowTrials>> {
        let count = scripts
            .iter()
            .flat_map(|script| script.statements())
            .count();
        let mut results = vec![RowTrials::default(); count];
        let base = self.base.clone();
        let trial = Trial::new(scripts, &base, &self.search_path);
        let proposal = propose::oddities(&trial, &base, &self.search_path);
        if proposal.oddities.is_empty() {
            // No statement names a column that production has, so no row of production's can matter.
            for (index, step) in trial.steps.iter().enumerate() {
                results[step.position].tidied_tables = trial.tables_tidied_before(index);
                results[step.position].are_complete = true;
            }
            return Ok(results);
        }
        let mut search = Search::new(self, renew, trial, &mut results);
        search.find_failures(&proposal)?;
        search.compare_values()?;
        search.note_limit(&proposal);
        Ok(results)
    }
}

/// Awkward rows that the schema allows together.
pub struct Planting(Vec<Oddity>);

impl Planting {
    pub fn sql(&self) -> String {
        oddity::planting(&self.0.iter().collect::<Vec<_>>())
    }

    /// None for a single kind of row.
    pub fn halves(mut self) -> Vec<Self> {
        let second = self.0.split_off(self.0.len() / 2);
        if self.0.is_empty() {
            Vec::new()
        } else {
            vec![self, Self(second)]
        }
    }
}

/// For the columns that a script names, on the schema as it is now. The plainest come last.
pub fn plantings(sandbox: &mut Sandbox, script: &Script) -> Answer<Vec<Planting>> {
    let card = sandbox.card();
    let proposal = propose::oddities(
        &Trial::new(&[script], &card, &sandbox.search_path),
        &card,
        &sandbox.search_path,
    );
    let packs = search::packs(&search::allowed(sandbox, &proposal.oddities)?);
    Ok(packs
        .into_iter()
        .rev()
        .map(|pack| Planting(pack.into_iter().cloned().collect()))
        .collect())
}
