//! A backfill of new columns sets off a trigger that stamps each row with the time, and so the rows' own times are lost.

use super::runs::Runs;
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Relation};
use crate::error::Result;
use crate::observation::{Contrast, Hazard};
use crate::rehearsal::experiments::awkward::trial::TrialStep;
use crate::sql::StatementKind;
use crate::sql::bind::bind_statement;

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
        let counts = times
            .iter()
            .map(|column| format!("count(DISTINCT {})", name::sql(&column.name)));
        let query = format!(
            "SELECT json_build_array({}) FROM {}",
            Vec::from_iter(counts).join(", "),
            qualified_sql(name)
        );
        let Some(readings) = runs.around(index, "", &query)? else {
            continue;
        };
        let [before, after] =
            readings.map(|json| serde_json::from_str::<Vec<u64>>(&json).unwrap_or_default());
        for ((column, had), has) in times.iter().zip(before).zip(after) {
            if had > 1 && has == 1 {
                let usual = format!("the invented rows had {had} different times");
                let column = name::member(name, &column.name);
                let contrast = Contrast::new(
                    Hazard::StampedRows,
                    [column],
                    usual,
                    "afterwards all had the same",
                );
                found.push((position, contrast));
            }
        }
    }
    Ok(found)
}

/// That of an update which sets only new columns, if it has a trigger before each row's update.
fn backfilled_table<'a>(
    step: &TrialStep,
    base: &'a Card,
    search_path: &[String],
) -> Option<(&'a String, &'a Relation)> {
    if step.statement.kind != StatementKind::Update {
        return None;
    }
    let bound = bind_statement(&step.statement, base, search_path)?.ok()?;
    let write = bound.blocks[bound.root].write.as_ref()?;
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
