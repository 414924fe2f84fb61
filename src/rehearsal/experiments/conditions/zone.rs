//! The session has another time zone. A cast between `timestamp` and `timestamptz` then gives other values.

use std::collections::BTreeSet;

use chrono::DateTime;

use super::runs::Runs;
use crate::card::Card;
use crate::error::Result;
use crate::ledger::code;
use crate::observation::{Contrast, Hazard};
use crate::rehearsal::experiments::awkward::trial::{TrialStep, Variation};
use crate::sql::{Clause, StatementKind};

/// It lies east of rehearsal's own, so the invented midnights keep their dates.
const OTHER_ZONE: &str = "SET timezone = 'Asia/Kathmandu'";

fn may_convert_times(step: &TrialStep, base: &Card) -> bool {
    let statement = &step.statement;
    // Dynamic SQL may take its tables from the catalog, and name none.
    if statement.has(Clause::DynamicSql) && statement.names_a_type_with_a_zone() {
        return true;
    }
    let retyped = statement.retypings();
    let writes = statement.has_any(&[
        Clause::Insert,
        Clause::Update,
        Clause::Merge,
        Clause::FilledTable,
    ]) || statement.kind == StatementKind::Call;
    let mut columns = step
        .mentions
        .tables
        .iter()
        .flat_map(|table| &base.tables[table].columns);
    columns.any(|column| {
        let is_read = retyped.iter().any(|one| one.column == column.name)
            || writes && step.mentions.has_column(&column.name);
        is_read && base.type_of(&column.data_type).has_a_date()
    })
}

fn with_times_in_utc(values: &BTreeSet<&String>) -> BTreeSet<String> {
    let time = regex::regex!(r"\d{4}-\d\d-\d\dT[\d:.]+[+-]\d\d:\d\d");
    let in_utc = |found: &regex::Captures| match DateTime::parse_from_rfc3339(&found[0]) {
        Ok(instant) => instant.to_utc().to_rfc3339(),
        Err(_) => found[0].to_owned(),
    };
    values
        .iter()
        .map(|value| time.replace_all(value, in_utc).into_owned())
        .collect()
}

pub fn compare(runs: &mut Runs) -> Result<Option<(usize, Contrast)>> {
    let steps = &runs.trial.steps;
    let suspects: Vec<usize> = (0..steps.len())
        .filter(|index| may_convert_times(&steps[*index], runs.base))
        .collect();
    if suspects.is_empty() {
        return Ok(None);
    }
    let Some(usual) = runs.rows(Variation::default())? else {
        return Ok(None);
    };
    let Some(other) = runs.rows(Variation {
        settings: OTHER_ZONE,
        ..Variation::default()
    })?
    else {
        return Ok(None);
    };
    let mut shifted = Vec::new();
    for column in runs.steady_differences(Variation::default(), &usual, &other)? {
        let (table, own) = (column.relation(), column.column().unwrap_or_default());
        let (one, another) = (
            usual.values_beyond(&other, &table, &own),
            other.values_beyond(&usual, &table, &own),
        );
        // As in the JSON that an audit trigger makes of a row, where each time has its offset beside it.
        if with_times_in_utc(&one) == with_times_in_utc(&another) {
            continue;
        }
        // One value alone is a literal that names no zone, and no value that was stored.
        if let (Some(first), Some(second), true) = (one.first(), another.first(), one.len() > 1) {
            shifted.push((column, code(first), code(second)));
        }
    }
    let Some((column, one, another)) = shifted.first() else {
        return Ok(None);
    };
    let contrast = Contrast::new(
        Hazard::OtherTimeZone,
        shifted.iter().map(|(column, ..)| column),
        format!("in one zone a row gets {one}"),
        format!("in another it gets {another}"),
    );
    Ok(Some((
        runs.position_of_step_on(&column.relation(), &suspects),
        contrast,
    )))
}
