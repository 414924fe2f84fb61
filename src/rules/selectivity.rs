//! Which `selectivity` fact speaks of a filter.

use super::Case;
use crate::card::name;
use crate::ledger::Kind;
use crate::ledger::facts::Fact;
use crate::sql::bind::index::Access;
use crate::sql::bind::{Block, ColumnRef, Term};

/// Functions under which one value is still about one value.
const RESPELLING: [&str; 2] = ["lower", "upper"];

/// A committed fact about a column is about one of its values, and was not written with `<>` or `IS NULL` in mind. So
/// it excuses only a match by value. Of several answers the largest counts, since the filter may join them with `OR`.
pub fn of_filter<'a>(case: &'a Case, table: &str, block: &Block, access: &Access) -> Option<&'a Fact> {
    let has_fact =
        |column: &ColumnRef| column.source == access.source && of_column(case, table, &column.name).is_some();
    let is_by_value = block.conditions_on(access.source).any(|condition| matches_by_value(condition, &has_fact));
    let facts = access.filtered.iter().filter_map(|column| of_column(case, table, column));
    facts
        .filter(|fact| is_by_value || fact.assumed || fact.number() > Some(case.settings.small_table_rows))
        .max_by_key(|fact| fact.number())
        .or_else(|| of_table(case, table))
}

pub fn of_column<'a>(case: &'a Case, table: &str, column: &str) -> Option<&'a Fact> {
    case.settings.fact(Kind::Selectivity, &name::member(table, column))
}

pub fn of_table<'a>(case: &'a Case, table: &str) -> Option<&'a Fact> {
    case.settings.fact(Kind::Selectivity, table)
}

fn matches_by_value(condition: &Term, is_wanted: &dyn Fn(&ColumnRef) -> bool) -> bool {
    match condition {
        Term::And(terms) => terms.iter().any(|term| matches_by_value(term, is_wanted)),
        Term::Or(terms) => terms.iter().all(|term| matches_by_value(term, is_wanted)),
        other => other.comparisons().into_iter().any(|(tested, operator, value)| {
            let is_constant = value.columns().next().is_none() && value.subqueries().next().is_none();
            ["=", "in"].contains(&operator) && is_constant && respelled_column(tested).is_some_and(is_wanted)
        }),
    }
}

fn respelled_column(term: &Term) -> Option<&ColumnRef> {
    match term {
        Term::Cast(inner, to) if to == "text" => respelled_column(inner),
        Term::Call(call) if RESPELLING.contains(&call.name.as_str()) => respelled_column(call.arguments.first()?),
        other => other.as_column(),
    }
}
