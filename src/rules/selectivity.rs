//! Which `selectivity` fact speaks of a filter.

use super::Case;
use crate::card::name;
use crate::ledger::Kind;
use crate::ledger::facts::Fact;
use crate::sql::bind::index::Access;
use crate::sql::bind::{Block, Bound, ColumnRef, Term};

/// A committed fact about a column is about one of its values, and was not written with `<>` or `IS NULL` in mind. So
/// it excuses only a match by value. Of several answers the largest counts, since the filter may join them with `OR`.
pub fn of_filter<'a>(case: &'a Case, table: &str, block: &Block, access: &Access) -> Option<&'a Fact> {
    let bound = case.bound()?;
    let has_fact =
        |column: &ColumnRef| column.source == access.source && of_column(case, table, &column.name).next().is_some();
    let is_by_value = block.conditions_on(access.source).any(|condition| matches_by_value(bound, condition, &has_fact));
    let facts = access.filtered.iter().flat_map(|column| of_column(case, table, column));
    facts
        .filter(|fact| is_by_value || fact.assumed || fact.number() > Some(case.settings.small_table_rows))
        .max_by_key(|fact| fact.number())
        .or_else(|| of_table(case, table))
}

pub fn of_column<'a>(case: &'a Case, table: &str, column: &str) -> impl Iterator<Item = &'a Fact> + use<'a> {
    let object = name::member(table, column);
    case.settings.facts.iter().filter(move |fact| fact.kind == Kind::Selectivity && fact.object == object)
}

pub fn of_table<'a>(case: &'a Case, table: &str) -> Option<&'a Fact> {
    case.settings.fact(Kind::Selectivity, table)
}

fn matches_by_value(bound: &Bound, condition: &Term, is_wanted: &dyn Fn(&ColumnRef) -> bool) -> bool {
    match condition {
        Term::And(terms) => terms.iter().any(|term| matches_by_value(bound, term, is_wanted)),
        Term::Or(terms) => terms.iter().all(|term| matches_by_value(bound, term, is_wanted)),
        Term::Column(flag) => is_wanted(flag),
        Term::Not(inner) => inner.as_column().is_some_and(is_wanted),
        other => other.comparisons().into_iter().any(|(tested, operator, value)| {
            // A subquery or a function after `IN` can give any number of values.
            let is_written_out = || {
                matches!(value, Term::List(_))
                    || !value.walk().any(|term| matches!(term, Term::Subquery(_) | Term::Call(_)))
            };
            (operator == "=" || operator == "in" && is_written_out())
                && bound.reads(value).is_empty()
                && is_column(tested, is_wanted)
        }),
    }
}

/// Also under what leaves one value about one value, and in a row of several.
fn is_column(term: &Term, is_wanted: &dyn Fn(&ColumnRef) -> bool) -> bool {
    match term {
        Term::Cast(inner, to) if to == "text" => is_column(inner, is_wanted),
        Term::Call(call) if call.name == "lower" || call.name == "upper" => {
            call.arguments.iter().any(|term| is_column(term, is_wanted))
        }
        Term::List(row) => row.iter().any(|term| is_column(term, is_wanted)),
        other => other.as_column().is_some_and(is_wanted),
    }
}
