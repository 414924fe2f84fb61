//! Rehearsal runs once, alone, as a mighty user, in one time zone. These experiments run the change again with one thing
//! different, and compare. Each sends nothing unless the statements give it a reason to.

mod functions;
mod nulls;
mod orphans;
mod race;
mod retry;
mod row_security;
mod runs;
mod stamps;
mod zone;

use super::awkward::trial::Trial;
use crate::error::Result;
use crate::ledger::Kind;
use crate::ledger::facts::DATABASE;
use crate::observation::Contrast;
use crate::rehearsal::{Renew, Sandbox};
use crate::settings::Settings;
use crate::sql::mentions::checks_rows;
use crate::sql::script::Script;
use runs::Runs;

impl Sandbox {
    /// Each contrast has the position of its statement among all those of the scripts. Call it before they are rehearsed.
    pub fn try_other_conditions(
        &mut self,
        scripts: &[&Script],
        settings: &Settings,
        renew: Renew,
    ) -> Result<Vec<(usize, Contrast)>> {
        let mut found = retry::try_second_runs(self, scripts, settings);
        self.recover(renew)?;
        let mut statements = scripts.iter().flat_map(|script| script.statements());
        if !statements
            .any(|statement| checks_rows(statement) || statement.created_function().is_some())
        {
            return Ok(found);
        }
        let base = self.base.clone();
        let trial = Trial::whole(scripts, &base, &self.search_path);
        let mut runs = Runs::new(self, renew, &trial, &base);
        if settings.fact(Kind::TimeZone, DATABASE).is_none() {
            found.extend(zone::compare(&mut runs)?);
        }
        // A platform runs migrations as a role that no policy holds back.
        if settings.platform.is_none() {
            found.extend(row_security::compare(&mut runs)?);
        }
        found.extend(race::compare(&mut runs)?);
        found.extend(nulls::compare(&mut runs)?);
        found.extend(stamps::compare(&mut runs)?);
        found.extend(orphans::compare(&mut runs)?);
        found.extend(functions::compare(&mut runs)?);
        Ok(found)
    }
}
