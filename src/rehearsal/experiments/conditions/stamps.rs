//! A backfill of new columns sets off a trigger that stamps each row with the time, and so the rows' own times are lost.

use std::collections::BTreeSet;

use super::runs::Runs;
use crate::analysis::inner::inner_statements;
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Relation};
use crate::error::Result;
use crate::observation::{Contrast, Hazard};
use crate::rehearsal::experiments::awkward::trial::TrialStep;
use crate::sql::bind::{Bound, Verb, bind_statement};

/// Each is a run of the change.
const MOST_BACKFILLS: usize = 8;

pub fn compare(runs: &mut Runs) -> Result<Vec<(usize, Contrast)>> {
    let (steps, base, mut found) = (&runs.trial.steps, runs.base, Vec::new());
    let search_path = runs.sandbox.search_path.clone();
    let backfills = steps.iter().enumerate().filter_map(|(index, step)| {
        Some((
            index,
            step.position,
            backfilled_table(step, base, &search_path)?,
        ))
    });
    for (index, position, (name, table)) in backfills.take(MOST_BACKFILLS) {
        let mut times = Vec::from_iter(&table.columns);
        times.retain(|column| base.type_of(&column.data_type).has_a_date());
        let lists = times
            .iter()
            .map(|column| format!("json_agg({}::text)", name::sql(&column.name)));
        let query = format!(
            "SELECT json_build_array({}) FROM {}",
            Vec::from_iter(lists).join(", "),
            qualified_sql(name)
        );
        let Some(readings) = runs.around(index, "", &query)? else {
            continue;
        };
        let [before, after] = readings.map(|json| {
            serde_json::from_str::<Vec<BTreeSet<Option<String>>>>(&json).unwrap_or_default()
        });
        for ((column, had), has) in times.iter().zip(before).zip(after) {
            if had.len() > 1 && had.is_disjoint(&has) {
                let usual = format!("the invented rows had {} different times", had.len());
                let column = name::member(name, &column.name);
                let contrast = Contrast::new(
                    Hazard::StampedRows,
                    [column],
                    usual,
                    "afterwards none had its own",
                );
                found.push((position, contrast));
            }
        }
    }
    Ok(found)
}

/// That of the step's own update, or of one in its code.
fn backfilled_table<'a>(
    step: &TrialStep,
    base: &'a Card,
    search_path: &[String],
) -> Option<(&'a String, &'a Relation)> {
    if !step.statement.kind.is_data() && !step.statement.kind.runs_code() {
        return None;
    }
    let own = bind_statement(&step.statement, base, search_path).and_then(|bound| bound.ok());
    let inner = inner_statements(&step.statement, own.as_ref(), base, search_path).all;
    let mut all = own.iter().chain(inner.iter().map(|inner| &*inner.bound));
    all.find_map(|bound| table_that_may_be_stamped(bound, base))
}

/// That of an update which sets only new columns, if it has a trigger before each row's update.
fn table_that_may_be_stamped<'a>(
    bound: &Bound,
    base: &'a Card,
) -> Option<(&'a String, &'a Relation)> {
    let write = bound.blocks[bound.root]
        .write
        .as_ref()
        .filter(|write| write.verb == Verb::Update)?;
    let (name, table) = base.tables.get_key_value(bound.table_of(write.target)?)?;
    let sets_only_new_columns = write
        .assigned
        .iter()
        .all(|(column, _)| table.column(column).is_none());
    let mut triggers = table.triggers.values();
    let may_stamp =
        triggers.any(|trigger| trigger.comes_before_each_row() && trigger.fires_on("UPDATE"));
    (sets_only_new_columns && may_stamp).then_some((name, table))
}
