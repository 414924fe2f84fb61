//! What several writes of one transaction come to together.

use std::collections::{BTreeMap, BTreeSet};

use super::{Rows, judge, of_unknown_filter, parsed};
use crate::rules::wait::Slice;
use crate::rules::{Context, long_work};
use crate::sql::bind::Term;
use crate::sql::script::Purpose;

/// The most rows of each existing table that the statement's bounded writes reach.
pub fn bounded_rows<'a>(context: &Context<'a>) -> BTreeMap<&'a str, u64> {
    let mut all = BTreeMap::<&str, u64>::new();
    for executed in context
        .executed()
        .filter(|_| context.purpose() != Purpose::Queries)
    {
        for write in executed
            .bound
            .own_blocks()
            .filter_map(|block| parsed(context, executed, block))
        {
            let rows = match write.rows {
                Rows::Few(rows) => rows,
                Rows::About(rows) if rows <= context.small_table_rows() => rows,
                Rows::About(_) | Rows::All | Rows::Unknown(_) => continue,
            };
            let total = all.entry(write.table).or_default();
            *total = total.saturating_add(rows);
        }
    }
    all
}

pub fn writes_that_add_up(context: &Context) {
    let mut all = bounded_rows(context);
    for (table, rows) in context.rows_written_earlier() {
        let total = all.entry(table).or_default();
        *total = total.saturating_add(rows);
    }
    for (table, rows) in &mut all {
        *rows = context
            .row_estimate(table)
            .map_or(*rows, |size| size.min(*rows));
    }
    if all.values().copied().fold(0, u64::saturating_add) < context.too_many_rows() {
        return;
    }
    context.each(all, |(table, rows)| {
        context.existing_name(table);
        judge(context, &of_unknown_filter(table, Rows::About(rows)));
    });
}

/// For a write that is taken to reach every row, though its filter picks some values of a column.
pub fn slice(context: &Context) -> Option<Slice> {
    let bound = context.query()?;
    let [(block, write)] = bound.writes().collect::<Vec<_>>()[..] else {
        return None;
    };
    let own = parsed(context, context.executed().next()?, block)?;
    let is_the_whole =
        matches!(own.rows, Rows::Unknown(_)) && context.most_rows_matched(own.filter?).is_none();
    let mut comparisons = block
        .filter
        .iter()
        .flat_map(Term::comparisons)
        .filter(|_| is_the_whole);
    let (column, matched) = comparisons.find_map(|(tested, operator, values)| {
        let column = tested
            .as_column()
            .filter(|column| column.source == write.target)?;
        let listed = match (operator, values) {
            ("in", Term::List(items)) => items.iter().collect(),
            ("=", value) => vec![value],
            _ => return None,
        };
        Some((column, constants(listed)?))
    })?;
    let assigned = write
        .assigned
        .iter()
        .filter(|(name, _)| *name == column.name)
        .map(|(_, value)| value);
    Some(Slice {
        column: (own.table.to_owned(), column.name.clone()),
        matched,
        assigned: constants(assigned)?,
        of_reads: long_work::estimate_of_reads(context)?,
    })
}

fn constants<'t>(terms: impl IntoIterator<Item = &'t Term>) -> Option<BTreeSet<String>> {
    terms
        .into_iter()
        .map(|term| term.constant().map(str::to_lowercase))
        .collect()
}
