//! Runs the migrations on rows that the schema allows and nobody hopes for.
//!
//! A trial changes some of the invented rows, sends all the migrations in one transaction, and rolls back. So a row that an
//! early statement puts right does not count against a later one, and each cause is in terms of production's schema.

mod course;
mod explain;
mod oddity;
mod propose;
mod search;
mod values;

use super::{Renew, Sandbox};
use crate::error::Result;
use crate::observation::RowTrials;
use crate::sql::script::Script;
use course::Course;
use search::Search;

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
        let course = Course::new(scripts, &base, &self.search_path);
        let proposal = propose::oddities(&course, &base);
        if proposal.oddities.is_empty() {
            // No statement names a column that production has, so no row of production's can matter.
            for (index, leg) in course.legs.iter().enumerate() {
                results[leg.position].tidied_tables = course.tables_tidied_before(index);
                results[leg.position].are_complete = true;
            }
            return Ok(results);
        }
        let mut search = Search::new(self, renew, course, &mut results);
        search.find_failures(&proposal)?;
        search.compare_values()?;
        search.note_limit(&proposal);
        let forgotten = self.session.batch("SELECT __sqlvouch.forget_statistics()");
        self.session.conclude(forgotten)?;
        Ok(results)
    }
}
