use std::collections::BTreeSet;

use super::case::{cite_members, cite_shape};
use super::{Case, Claim, Said};
use crate::card::Card;
use crate::ledger::{Kind, Ledger, Question, Severity, code, code_list};
use crate::sql::bind::grain::Grain;
use crate::sql::bind::{Block, Bound, ColumnRef, Origin, SourceId, Term};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some(bound) = case.bound() else { return Vec::new() };
    let grain = Grain::new(bound, case.card());
    let mut said = Vec::new();
    for block in bound.own_blocks() {
        for call in
            block.aggregates().filter(|call| ["sum", "avg", "count"].contains(&call.name.as_str()) && !call.distinct)
        {
            let read: Vec<&ColumnRef> = call.arguments.iter().flat_map(|argument| bound.reads(argument)).collect();
            let repeaters = repeaters(bound, &grain, block, &read, block.group_by.iter().collect(), false);
            let names: BTreeSet<String> = read.iter().map(|column| bound.column_name(column, case.card())).collect();
            let measure = format!("{} of {}", code(call.name.to_uppercase()), code_list(names));
            said.extend(verdict(case, ledger, bound, &repeaters, &measure));
        }
    }
    said
}

/// The sources that can give several rows for one row of what is read and one value of `fixed`.
fn repeaters<'a>(
    bound: &'a Bound,
    grain: &'a Grain<'a>,
    block: &'a Block,
    read: &[&'a ColumnRef],
    fixed: Vec<&'a Term>,
    is_inner: bool,
) -> Vec<SourceId> {
    let own: BTreeSet<SourceId> =
        read.iter().map(|column| column.source).filter(|source| block.sources.contains(source)).collect();
    if own.is_empty() {
        return Vec::new();
    }
    // An outer join that keeps only the rows without a match repeats nothing.
    let is_unmatched = |source: &SourceId| {
        let is_null = |term: &Term| matches!(term, Term::IsNull(tested) if tested.as_column().is_some_and(|column| column.source == *source));
        block.is_optional(*source) && block.filter.iter().any(is_null)
    };
    let pinned = grain.pin(
        block,
        own.iter().copied().chain(block.sources.iter().copied().filter(is_unmatched)).collect(),
        fixed,
    );
    let keys = block.distinct.as_ref().or(Some(&block.group_by).filter(|keys| !keys.is_empty()));
    if is_inner && keys.is_some_and(|keys| keys.iter().all(|key| pinned.has(key))) {
        return Vec::new();
    }
    let loose: Vec<SourceId> =
        block.sources.iter().copied().filter(|source| !pinned.sources.contains(source)).collect();
    let Some(&source) = own.first().filter(|_| loose.is_empty() && own.len() == 1) else { return loose };

    // The join may be inside a subquery or a view.
    let Origin::Block(inner, _) = bound.sources[source].origin else { return Vec::new() };
    let inner = &bound.blocks[inner];
    let terms: Vec<&Term> = read.iter().filter_map(|column| Some(bound.behind(column)?.1)).collect();
    let is_call = |term: &Term, test: fn(&crate::sql::bind::Call) -> bool| {
        term.walk().any(|term| matches!(term, Term::Call(call) if test(call)))
    };
    // An aggregate has a grain of its own, and a window function may pick one row of each.
    if terms.iter().any(|term| is_call(term, |call| call.is_aggregate()))
        || inner.outputs.iter().any(|(_, term)| is_call(term, |call| call.window))
    {
        return Vec::new();
    }
    let without_source =
        grain.pin(block, BTreeSet::new(), if is_inner { Vec::new() } else { block.group_by.iter().collect() });
    let candidates = block
        .terms()
        .flat_map(Term::walk)
        .filter(|term| term.as_column().is_some_and(|column| column.source == source) && without_source.has(term));
    let fixed = candidates.filter_map(|term| Some(bound.behind(term.as_column()?)?.1)).collect();
    repeaters(bound, grain, inner, &terms.iter().flat_map(|term| bound.reads(term)).collect::<Vec<_>>(), fixed, true)
}

/// The tables behind a source, or `None` if we cannot see them all.
fn tables_behind(bound: &Bound, source: SourceId) -> Option<BTreeSet<&str>> {
    let (mut tables, mut seen, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![source]);
    while let Some(source) = pending.pop() {
        match &bound.sources[source].origin {
            Origin::Table(table) => drop(tables.insert(table.as_str())),
            Origin::Block(block, _) if bound.blocks[*block].sources.is_empty() => return None,
            Origin::Block(block, _) => {
                pending.extend(bound.blocks[*block].sources.iter().filter(|source| seen.insert(**source)))
            }
            Origin::Function(_) | Origin::Opaque => return None,
        }
    }
    Some(tables)
}

fn has_keys(card: &Card, table: &str) -> bool {
    card.relation(table).is_some_and(|table| !table.unique_keys().is_empty())
}

fn verdict(case: &Case, ledger: &Ledger, bound: &Bound, repeaters: &[SourceId], measure: &str) -> Option<Said> {
    let sides: Vec<BTreeSet<&str>> = repeaters.iter().filter_map(|source| tables_behind(bound, *source)).collect();
    let is_shown = |tables: &&BTreeSet<&str>| tables.iter().all(|table| has_keys(case.card(), table));
    // A table without keys on the way there may be what pins the others.
    let Some(tables) =
        sides.iter().find(is_shown).filter(|_| case.is_complete && sides.iter().all(|side| is_shown(&side)))
    else {
        let table = sides.iter().flatten().find(|table| !has_keys(case.card(), table)).or(sides.first()?.first())?;
        let text = format!(
            "Can the join to {} match more than one row? If so, the {measure} counts rows more than once.",
            code(table)
        );
        return Some(Said::Question(match case.is_complete {
            true => Question {
                name: format!("{table}_unique_key"),
                text: format!("{text} The table has no key to tell."),
                ..Question::default()
            },
            false => Question { name: format!("{table}_unique_key"), ..case.ask_indexes(table, &text) },
        }));
    };
    let message = format!(
        "The {measure} counts a row once for each match in {}, and no key there limits the join to one.",
        code_list(tables)
    );
    let keys = tables
        .iter()
        .flat_map(|table| [Kind::UniqueKey, Kind::ForeignKey].map(|kind| cite_members(ledger, kind, table)))
        .flatten();
    Some(Claim::new(Severity::Blocking, message).citing(cite_shape(ledger)).citing(keys).said())
}
