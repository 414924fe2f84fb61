//! What the migrations do to the application. Its statements are prepared before them, and only those that prepare are
//! judged, so that a fragment or prose can give no finding.

mod additions;
mod breaks;
mod deadlocks;
mod deletes;
mod list;
mod names;
mod plans;

use std::collections::BTreeSet;

use super::{Observed, Rehearsal};
use crate::analysis::footprint::Footprint;
use crate::analysis::graph::Graph;
use crate::error::Result;
use crate::observation::changes;
use crate::rehearsal::probe::Subjects;
use crate::review::baseline::Baseline;
use crate::review::plan::{DatabasePlan, Pending};
use crate::sql::Statement;
pub use additions::keep_additions_that_fail_everywhere;
use list::{Group, untried};

/// What was seen on production's schema.
#[derive(Default)]
pub struct Earlier<'a> {
    working: Vec<Group<'a>>,
    /// The positions of the statements from source that have been tried.
    tried: BTreeSet<usize>,
    subjects: Subjects,
}

fn new_statements<'a>(plan: &'a DatabasePlan) -> Vec<&'a Statement> {
    plan.pending
        .iter()
        .filter_map(Pending::as_new)
        .flat_map(|migration| migration.up.script.statements())
        .collect()
}

fn objects_of(subjects: &Subjects) -> impl Iterator<Item = &String> {
    subjects
        .relations
        .iter()
        .chain(&subjects.functions)
        .chain(&subjects.defined)
}

pub fn before<'a>(
    plan: &'a DatabasePlan,
    baseline: &Baseline,
    rehearsal: &mut Rehearsal,
) -> Result<Earlier<'a>> {
    let mut earlier = Earlier::default();
    if !plan.changes_schema {
        return Ok(earlier);
    }
    if plan
        .application
        .as_ref()
        .is_some_and(|application| !application.statements.is_empty())
    {
        let (statements, card) = (new_statements(plan), rehearsal.card());
        let graph = Graph::new(&card);
        earlier.subjects = Subjects::before(&statements, &card);
        let tables = Footprint::of(&statements, &graph)
            .tables()
            .filter(|_| plan.changed_dump.is_none() && !baseline.fills_every_table);
        let reach = tables.map(|tables| {
            objects_of(&earlier.subjects)
                .chain(tables.lockable)
                .collect()
        });
        earlier.tried = untried(plan, reach, &earlier.tried);
    }
    let mut groups = list::of_query_files(&plan.queries);
    groups.push(list::of_source(plan, &earlier.tried));
    earlier.working = list::that_prepare(rehearsal, groups)?;
    Ok(earlier)
}

pub fn after<'a>(
    mut earlier: Earlier<'a>,
    plan: &'a DatabasePlan,
    baseline: &mut Baseline,
    rehearsal: &mut Rehearsal,
    observed: &mut Observed,
) -> Result<()> {
    if plan.changes_schema {
        try_what_was_missed(&mut earlier, plan, baseline, rehearsal, observed)?;
        count(&earlier, plan, observed);
        let still_working = breaks::find(earlier.working, plan, rehearsal, observed)?;
        if rehearsal.is_whole() {
            breaks::note_other_results(&still_working, observed);
            deletes::find_refused(&still_working, plan, observed);
            deadlocks::find(&still_working, observed);
            plans::compare(&still_working, baseline, rehearsal, observed)?;
        }
        names::search(plan, observed)?;
    }
    additions::check(plan, rehearsal, observed)
}

/// A cascade changes what no statement names. That takes a database of its own.
fn try_what_was_missed<'a>(
    earlier: &mut Earlier<'a>,
    plan: &'a DatabasePlan,
    baseline: &mut Baseline,
    rehearsal: &Rehearsal,
    observed: &Observed,
) -> Result<()> {
    if plan
        .application
        .as_ref()
        .is_none_or(|application| application.statements.len() == earlier.tried.len())
    {
        return Ok(());
    }
    let subjects = earlier
        .subjects
        .after(&new_statements(plan), &observed.base, &observed.end);
    let changed: Vec<String> = changes(&observed.base, &observed.end)
        .into_iter()
        .map(|change| change.owner)
        .collect();
    let was_there = |object: &&String| {
        observed.base.relation(object).is_some()
            || observed.base.functions.contains_key(*object)
            || observed.base.types.contains_key(*object)
    };
    let missed = untried(
        plan,
        Some(
            objects_of(&subjects)
                .chain(&changed)
                .filter(was_there)
                .collect(),
        ),
        &earlier.tried,
    );
    if !missed.is_empty() {
        let mut production = Rehearsal::on(baseline, rehearsal.recipe.before_migrations())?;
        earlier.working.extend(list::that_prepare(
            &mut production,
            vec![list::of_source(plan, &missed)],
        )?);
        earlier.tried.extend(missed);
    }
    Ok(())
}

fn count(earlier: &Earlier, plan: &DatabasePlan, observed: &mut Observed) {
    let found = plan
        .application
        .as_ref()
        .map_or(0, |application| application.statements.len());
    let judged: BTreeSet<usize> = earlier
        .working
        .iter()
        .flat_map(|group| &group.queries)
        .filter_map(|query| query.position)
        .collect();
    if found > 0 {
        observed.remarks.note(format!(
            "The application's statements: {found} found, {} within reach of this change, and {} of those prepare on the base schema and were judged.",
            earlier.tried.len(),
            judged.len()
        ));
    }
}
