//! A changed schema dump is loaded to see that it loads, and is not linted.

use std::collections::BTreeMap;

use anyhow::Result;

use super::baseline::{Built, Site};
use super::plan::Plan;
use super::stops::gap_stop;
use super::{Draft, Effect};
use crate::project::config::List;
use crate::rules::repository::FileFact;

pub(super) fn load_changed(
    site: &Site,
    plan: &Plan,
    facts: &mut BTreeMap<String, Vec<FileFact>>,
    draft: &mut Draft,
) -> Result<Option<Built>> {
    let Some(first) = plan.dumps.first() else { return Ok(None) };
    if let Some(stop) = site.refusal() {
        plan.dumps.iter().for_each(|path| draft.skip(path, Effect::Holds, &stop.text));
        return Ok(None);
    }
    let mut database = site.database.clone();
    if !database.is_schema_file(first) {
        database.config.schema = List::Many(plan.dumps.clone());
    }
    let built = site.with_schema(&database).build(site.request.head, &[])?;
    let first_open = built.gaps.iter().find(|gap| !database.config.accept_gaps.covers(gap));
    for path in &plan.dumps {
        match (first_open, gap_stop(site.database, &built.gaps)) {
            (Some(gap), _) if gap.is_certain && gap.path.starts_with(path) => {
                facts.entry(path.clone()).or_default().push(FileFact::DoesNotLoad(gap.clone()))
            }
            (_, Some(stop)) => draft.skip(
                path,
                Effect::Holds,
                stop.text.replace("The history did not replay", "the schema did not load").trim_end_matches('.'),
            ),
            (_, None) => draft.pass_file(path),
        }
    }
    Ok(Some(built))
}
