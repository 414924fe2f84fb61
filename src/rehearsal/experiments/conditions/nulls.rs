//! An update that turns values into nulls, though it names no null: a `CASE` without `ELSE`, a subquery that finds no row,
//! an aggregate over an empty list, or a function of the old value and of another that is null.

use super::runs::Runs;
use crate::analysis::inner::inner_statements;
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Column, Relation};
use crate::error::Result;
use crate::observation::{Contrast, Hazard};
use crate::rehearsal::experiments::awkward::odd_values::empty_lists;
use crate::rehearsal::experiments::awkward::oddity::{self, Kind, Oddity};
use crate::rehearsal::experiments::awkward::trial::TrialStep;
use crate::sql::Statement;
use crate::sql::bind::{Bound, ColumnRef, SourceId, Term, Verb, bind_statement};
use crate::sql::mentions::Mentions;

/// Each is a run of the change.
const MOST_RUNS: usize = 24;

/// A column that an update gives a computed value, with the rows on which to try that. `None` stands for the ordinary ones.
struct Suspect {
    table: String,
    column: String,
    rows: Vec<Option<Oddity>>,
}

pub fn compare(runs: &mut Runs) -> Result<Vec<(usize, Contrast)>> {
    let (mut found, mut runs_left) = (Vec::new(), MOST_RUNS);
    for (index, step) in runs.trial.steps.iter().enumerate() {
        for Suspect {
            table,
            column,
            rows,
        } in suspects(step, runs.base, &runs.sandbox.search_path)
        {
            let query = format!(
                "SELECT count({}) FROM {}",
                name::sql(&column),
                qualified_sql(&table)
            );
            for oddity in rows.iter().take(runs_left) {
                runs_left -= 1;
                let planting = oddity::planting(&Vec::from_iter(oddity));
                let Some(counts) = runs.around(index, &planting, &query)? else {
                    continue;
                };
                let [had, has] = counts.map(|count| count.parse::<u64>().unwrap_or_default());
                if has < had {
                    let cause = oddity.as_ref().map_or(String::new(), |oddity| {
                        format!("with {}, ", oddity.cause(None))
                    });
                    let usual = format!("{cause}{had} of the invented rows had a value");
                    found.push((
                        step.position,
                        Contrast::new(
                            Hazard::NulledValues,
                            [name::member(&table, &column)],
                            usual,
                            format!("{has} kept one"),
                        ),
                    ));
                    break;
                }
            }
        }
    }
    Ok(found)
}

/// Of the statement itself, and of those that its block or its procedure runs.
fn suspects(step: &TrialStep, base: &Card, search_path: &[String]) -> Vec<Suspect> {
    let statement = &step.statement;
    if statement.kind.runs_code() {
        let inner = inner_statements(statement, None, base, search_path).all;
        let own = inner.iter().filter(|inner| !inner.setting.is_in_a_trigger);
        return own
            .flat_map(|inner| {
                suspects_in(
                    &statement.with_text(inner.sql.clone()),
                    &inner.bound,
                    &step.mentions,
                    base,
                )
            })
            .collect();
    }
    match bind_statement(statement, base, search_path) {
        Some(Ok(bound)) => suspects_in(statement, &bound, &step.mentions, base),
        _ => Vec::new(),
    }
}

fn suspects_in(
    statement: &Statement,
    bound: &Bound,
    mentions: &Mentions,
    base: &Card,
) -> Vec<Suspect> {
    if statement.computes_a_null_on_purpose() {
        return Vec::new();
    }
    let mut all = Vec::new();
    for (_, write) in bound
        .writes()
        .filter(|(_, write)| matches!(write.verb, Verb::Update | Verb::Merge))
    {
        let Some((name, table)) = bound
            .table_of(write.target)
            .and_then(|name| base.tables.get_key_value(name))
        else {
            continue;
        };
        for (column, value) in &write.assigned {
            if table
                .column(column)
                .is_some_and(|own| own.not_null == Some(false))
                && is_computed_from_the_row(bound, value, write.target)
            {
                let filtered = Oddity::passing_filter(name, mentions, base);
                let mut rows = vec![None];
                let mut odd = odd_rows(bound, (name, table), column, value, base);
                if let Some(own) = table.column(column) {
                    let lists = empty_lists(own, base, mentions).into_iter();
                    odd.extend(lists.map(|list| Oddity::new(name, vec![column.clone()], list)));
                }
                rows.extend(
                    odd.into_iter()
                        .map(|oddity| Some(oddity.beside(filtered.as_ref()))),
                );
                rows.extend(filtered.map(Some));
                all.push(Suspect {
                    table: name.clone(),
                    column: column.clone(),
                    rows,
                });
            }
        }
    }
    all
}

/// A plain copy keeps nulls on purpose, and a value that reads no column is the same in every row.
fn is_computed_from_the_row(bound: &Bound, value: &Term, target: SourceId) -> bool {
    value.without_casts().as_column().is_none()
        && bound
            .reads(value)
            .iter()
            .any(|column| column.source == target)
}

/// A null beside the old value, a row that none refers to, and a word that no lookup has.
fn odd_rows(
    bound: &Bound,
    (name, table): (&str, &Relation),
    column: &str,
    value: &Term,
    base: &Card,
) -> Vec<Oddity> {
    let mut all = Vec::new();
    let is_own = |read: &&ColumnRef| bound.table_of(read.source) == Some(name);
    let read: Vec<&String> = value
        .columns()
        .filter(is_own)
        .map(|read| &read.name)
        .collect();
    if read.iter().any(|own| *own == column) {
        let nullable = read.iter().filter(|other| {
            **other != column
                && table
                    .column(other)
                    .is_some_and(|own| own.not_null == Some(false))
        });
        all.extend(nullable.map(|other| Oddity::new(name, vec![(*other).clone()], Kind::Null)));
    }
    if value.subqueries().next().is_some() {
        for child in bound.tables().into_iter().filter(|child| *child != name) {
            let keys = base
                .relation(child)
                .into_iter()
                .flat_map(Relation::foreign_keys)
                .filter(|key| key.parent == name);
            all.extend(
                keys.map(|key| Oddity::new(child, key.columns.clone(), Kind::Childless(key))),
            );
        }
        let referring: Vec<String> = table
            .foreign_keys()
            .into_iter()
            .flat_map(|key| key.columns)
            .collect();
        let is_free_text = |own: &&Column| {
            base.type_of(&own.data_type).is_text() && !referring.contains(&own.name)
        };
        let looked_up = bound.reads(value).into_iter().filter(is_own);
        all.extend(
            looked_up
                .filter_map(|read| table.column(&read.name).filter(is_free_text))
                .map(|own| Oddity::new(name, vec![own.name.clone()], Kind::OddText { key: None })),
        );
    }
    all
}
