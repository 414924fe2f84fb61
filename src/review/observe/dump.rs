//! A changed schema dump is loaded to see that it loads.

use super::Observed;
use crate::error::Result;
use crate::review::Effect;
use crate::review::baseline::{self, Baseline, describe_gaps};
use crate::review::plan::DatabasePlan;
use crate::rules::FileEvent;

/// Returns the database that it gives.
pub fn load<'a>(
    plan: &DatabasePlan<'a>,
    production: &Baseline<'a>,
    observed: &mut Observed,
) -> Result<Option<Baseline<'a>>> {
    let Some(dump) = &plan.changed_dump else {
        return Ok(None);
    };
    if let Some(stop) = &production.known.refusal {
        for source in &dump.sources {
            observed
                .remarks
                .not_reviewed(&source.path, Effect::Holds, &stop.text);
        }
        return Ok(None);
    }
    let loaded = baseline::build(&dump.schema, None, production.machine)?;
    let gaps = &loaded.known.open_gaps;
    for source in &dump.sources {
        match gaps.first() {
            Some(gap) if gap.is_certain && gap.path.starts_with(&*source.path) => {
                observed
                    .file(source)
                    .events
                    .push(FileEvent::DoesNotLoad(gap.clone()));
            }
            Some(_) => {
                let reason = format!(
                    "the schema did not load whole: {}",
                    describe_gaps(&dump.schema.source, gaps)
                );
                observed
                    .remarks
                    .not_reviewed(&source.path, Effect::Holds, reason);
            }
            None => observed.remarks.pass(&source.path),
        }
    }
    Ok(Some(loaded))
}
