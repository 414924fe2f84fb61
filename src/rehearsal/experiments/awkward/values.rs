//! Compares a column's values before a change of its type and after.

use std::collections::BTreeMap;

use super::odd_values::longest_text;
use super::oddity::{Kind, ODD_TEXT, Oddity, planting};
use super::search::Search;
use super::trial::{End, Reading};
use crate::card::data_type::DataType;
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Column};
use crate::error::Result;
use crate::observation::ValueChange;
use crate::sql::quote_literal;

impl Search<'_, '_> {
    pub fn compare_values(&mut self) -> Result<()> {
        let base = self.sandbox.base.clone();
        for index in 0..self.trial.steps.len() {
            for retyping in self.trial.steps[index].statement.retypings() {
                // Several schemas may have such a table, and only the one that is meant shows a change.
                let mut tables = self.trial.steps[index].mentions.tables.clone();
                tables.retain(|table| name::last_part(table) == retyping.table);
                for table in &tables {
                    if let Some(column) = base.tables[table].column(&retyping.column) {
                        self.compare_column(index, table, column, &base)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn compare_column(
        &mut self,
        index: usize,
        table: &str,
        column: &Column,
        base: &Card,
    ) -> Result<()> {
        for values in close_values(column, base) {
            if let Some(change) = self.change_of(index, table, column, &values)? {
                self.results[self.trial.steps[index].position]
                    .value_changes
                    .push(change);
                break;
            }
        }
        Ok(())
    }

    fn change_of(
        &mut self,
        index: usize,
        table: &str,
        column: &Column,
        values: &[String],
    ) -> Result<Option<ValueChange>> {
        let oddity = |value: &String| {
            let kind = Kind::Value {
                value: quote_literal(value),
                words: String::new(),
                condition: String::new(),
            };
            Oddity::new(table, vec![column.name.clone()], kind)
        };
        let oddities: Vec<Oddity> = values.iter().map(oddity).collect();
        // A rewrite keeps the rows in their order.
        let query = format!(
            "SELECT json_agg({}::text ORDER BY tableoid, ctid) FROM {}",
            name::sql(&column.name),
            qualified_sql(table)
        );
        let run = self.run(
            &planting(&oddities.iter().collect::<Vec<_>>()),
            &Reading::Around(index, &query),
        )?;
        let readings: Vec<Vec<Option<String>>> = run
            .readings
            .iter()
            .filter_map(|json| serde_json::from_str(json).ok())
            .collect();
        let ([before, after], End::Passed | End::Failed(..)) = (&readings[..], run.end) else {
            return Ok(None);
        };

        // The history's own rows may hold random values, which a report must not show.
        let is_ours = |text: &str| values.iter().any(|value| text.starts_with(value.as_str()));
        let mut origins: BTreeMap<&Option<String>, Vec<String>> = BTreeMap::new();
        for (old, new) in before.iter().zip(after) {
            if let Some(old) = old.as_ref().filter(|old| is_ours(old)) {
                origins.entry(new).or_default().push(old.clone());
            }
        }
        for (after, mut before) in origins {
            before.sort();
            before.dedup();
            // A flag has two values on purpose.
            let is_a_flag = after
                .as_ref()
                .is_some_and(|after| after == "true" || after == "false");
            if after.is_none() || before.len() > 1 && !is_a_flag {
                before.truncate(if after.is_none() { 1 } else { 2 });
                return Ok(Some(ValueChange {
                    column: (&name::member(table, &column.name)).into(),
                    before,
                    after: after.clone(),
                }));
            }
        }
        Ok(None)
    }
}

/// Groups of values that differ as little as the column's type can tell, each as the server prints it.
fn close_values(column: &Column, card: &Card) -> Vec<Vec<String>> {
    if let Some(labels) = card
        .types
        .get(&column.data_type)
        .and_then(|own| own.labels.as_ref())
    {
        return labels
            .chunks(super::oddity::ROWS_FOR_ODDITIES)
            .map(<[String]>::to_vec)
            .collect();
    }
    let pair = |start: String| vec![format!("{start}1"), format!("{start}2")];
    let fraction = |whole: &str, digits: i64| {
        pair(format!(
            "{whole}.{}",
            "1".repeat(digits.clamp(1, 40) as usize - 1)
        ))
    };
    let DataType { family, sizes, .. } = card.type_of(&column.data_type);
    match (family, sizes) {
        ("text" | "character" | "citext", sizes) => {
            vec![
                vec![ODD_TEXT.to_owned()],
                pair("x".repeat(longest_text(&sizes).max(1) as usize - 1)),
            ]
        }
        ("numeric", sizes) if sizes.is_empty() => vec![fraction("0", 2), fraction("0", 12)],
        ("numeric", sizes) if sizes.get(1).is_some_and(|scale| *scale > 0) => {
            let longest_whole = "1".repeat((sizes[0] - sizes[1]).clamp(1, 40) as usize);
            vec![fraction("0", sizes[1]), fraction(&longest_whole, sizes[1])]
        }
        ("double", _) => vec![fraction("0", 2), fraction("0", 12)],
        ("real", _) => vec![fraction("0", 2), fraction("0", 5)],
        ("smallint" | "integer" | "bigint" | "numeric", _) => {
            vec![pair("10".into()), pair("200000000".into())]
        }
        (kind @ ("timestamp" | "time"), sizes) => {
            let second = if kind == "time" {
                "03:04:0"
            } else {
                "2020-01-02 03:04:0"
            };
            let digits = sizes.first().copied().unwrap_or(6);
            let mut groups = vec![pair(second.into())];
            if digits > 0 {
                groups.push(fraction(&format!("{second}1"), digits));
            }
            groups
        }
        _ => Vec::new(),
    }
}
