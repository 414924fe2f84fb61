//! Guesses which value of a column makes a condition true.

use chrono::{NaiveDate, TimeDelta};
use regex::regex;

use crate::sql::bind::{ColumnRef, Literal, Term};

pub enum Wish {
    Null,
    /// A constant, and how far above or below it.
    Near(String, i64),
}

impl Wish {
    /// As text that the type may take, the likeliest first. `None` stands for null.
    pub fn values(&self, data_type: &str) -> Vec<Option<String>> {
        let Self::Near(text, step) = self else { return vec![None] };
        let is_a_time = data_type == "date" || data_type.starts_with("timestamp");
        let mut values = Vec::new();
        if is_a_time && let Some(parts) = regex!(r"^(\d{4})(?:-?(\d\d))?-?$").captures(text) {
            // The condition is on the year or the month of it.
            let year = parts[1].parse::<i64>().unwrap_or_default() + step;
            values.push(format!("{year}-{}-15", parts.get(2).map_or("06", |month| month.as_str())));
        } else if *step != 0
            && let Some(day) = text.get(..10).and_then(|day| day.parse::<NaiveDate>().ok())
        {
            values.push((day + TimeDelta::days(*step)).to_string());
        } else if *step != 0
            && let Ok(number) = text.parse::<f64>()
        {
            values.push((number + *step as f64).to_string());
            values.push((number + *step as f64 / 100.0).to_string());
        } else {
            values.push(text.clone());
        }
        values.into_iter().map(Some).collect()
    }
}

/// Of a condition's own comparisons, and of those in its `AND` and `OR`.
pub fn wishes<'a>(condition: &'a Term, parameters: &[Option<String>]) -> Vec<(&'a ColumnRef, Wish)> {
    let near = |tested: &'a Term, operand: &Term, step| {
        Some((only_column(tested)?, Wish::Near(constant(operand, parameters)?, step)))
    };
    match condition {
        Term::And(parts) | Term::Or(parts) => parts.iter().flat_map(|part| wishes(part, parameters)).collect(),
        Term::IsNull(tested) => Vec::from_iter(tested.as_column().map(|column| (column, Wish::Null))),
        Term::Between(tested, low, high) => [low, high].into_iter().filter_map(|end| near(tested, end, 0)).collect(),
        Term::Operator(operator, tested, pattern) if operator == "like" || operator == "ilike" => {
            let sample = constant(pattern, parameters).map(|pattern| pattern.replace('%', ""));
            Vec::from_iter(only_column(tested).zip(sample).map(|(column, sample)| (column, Wish::Near(sample, 0))))
        }
        other => {
            let wish = |(tested, operator, operand)| match operator {
                "=" | "in" | "<=" | ">=" => near(tested, operand, 0),
                "<" => near(tested, operand, -1),
                ">" => near(tested, operand, 1),
                _ => None,
            };
            other.comparisons().into_iter().filter_map(wish).collect()
        }
    }
}

/// The value of `lower(name)` or of a date's year is a good guess for the column itself.
fn only_column(term: &Term) -> Option<&ColumnRef> {
    let mut columns = term.columns();
    columns.next().filter(|_| columns.next().is_none() && !term.has_aggregate())
}

/// Of a list, the first.
fn constant(term: &Term, parameters: &[Option<String>]) -> Option<String> {
    match term.without_casts() {
        Term::List(items) => constant(items.first()?, parameters),
        Term::Literal(Literal::Bool(value)) => Some(value.to_string()),
        Term::Parameter(name) => {
            let value = parameters.get(name.get(1..)?.parse::<usize>().ok()?.checked_sub(1)?)?.as_deref()?;
            Some(value.trim_matches(['{', '}']).to_owned())
        }
        other => other.constant().map(str::to_owned),
    }
}
