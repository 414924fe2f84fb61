use std::collections::BTreeSet;

use super::case::{cite_members, cite_shape};
use super::{Case, Claim, Said};
use crate::card::Card;
use crate::ledger::{Kind, Ledger, Question, Severity, code, code_list};
use crate::sql::bind::grain::Grain;
use crate::sql::bind::{Block, Bound, Call, ColumnRef, Literal, Origin, SourceId, Term};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some(bound) = case.bound() else { return Vec::new() };
    let grain = Grain::new(bound, case.card());
    let mut said = Vec::new();
    for block in bound.own_blocks() {
        for call in measures(block) {
            let read: Vec<&ColumnRef> = call.arguments.iter().flat_map(|argument| bound.reads(argument)).collect();
            // `FILTER (WHERE a = 1)` gives `a` one value, as a group's key has.
            let filters = call
                .clauses
                .iter()
                .flat_map(|clause| if let Term::And(all) = clause { all.iter().collect() } else { vec![clause] });
            let filtered = filters
                .flat_map(Term::comparisons)
                .filter(|(_, operator, value)| *operator == "=" && value.columns().next().is_none());
            let fixed =
                block.group_by.iter().chain(call.partition.iter().flatten()).chain(filtered.map(|(tested, ..)| tested));
            let repeaters = repeaters(bound, &grain, block, &read, fixed.collect(), false);
            let names: BTreeSet<String> = read.iter().map(|column| bound.column_name(column, case.card())).collect();
            let measure = format!("{} of {}", code(call.name.to_uppercase()), code_list(names));
            said.extend(verdict(case, ledger, bound, &repeaters, &measure));
        }
    }
    said
}

/// In a grouped block, a window adds up groups and not the rows of the join.
fn measures(block: &Block) -> impl Iterator<Item = &Call> {
    let is_grouped = !block.group_by.is_empty() || block.aggregates().next().is_some();
    let windows = block.outputs.iter().filter(move |_| !is_grouped).flat_map(|(_, term)| term.walk()).filter_map(
        |term| match term {
            Term::Call(call) if call.window => Some(call),
            _ => None,
        },
    );
    block
        .aggregates()
        .chain(windows)
        .filter(|call| ["sum", "avg", "count"].contains(&call.name.as_str()) && !call.distinct)
}

/// Whether an outer join keeps only the rows without a match, and so repeats nothing.
fn is_unmatched(bound: &Bound, card: &Card, block: &Block, source: SourceId) -> bool {
    let is_joined_on = |column: &ColumnRef| {
        block
            .joins
            .iter()
            .flat_map(|join| &join.conditions)
            .flat_map(Term::comparisons)
            .any(|(tested, ..)| tested.as_column() == Some(column))
    };
    let shows_no_match = |column: &ColumnRef| {
        column.source == source
            && (is_joined_on(column)
                || bound.trace(column, card).is_none_or(|(_, column)| column.not_null != Some(false)))
    };
    block.is_optional(source)
        && block
            .filter
            .iter()
            .any(|term| matches!(term, Term::IsNull(tested) if tested.as_column().is_some_and(shows_no_match)))
}

/// The outer columns that one row of a lateral subquery or a function gives one value each, or else the outer rows.
fn correlation(bound: &Bound, source: SourceId) -> (Vec<&Term>, Vec<SourceId>) {
    let (conditions, outer): (Vec<&Term>, Vec<&ColumnRef>) = match &bound.sources[source].origin {
        Origin::Block(inner, None) => {
            (bound.blocks[*inner].conditions().collect(), bound.outer_columns(&bound.blocks[*inner]))
        }
        Origin::Function(arguments) => (Vec::new(), arguments.iter().flat_map(Term::columns).collect()),
        _ => Default::default(),
    };
    let equalities = conditions.into_iter().flat_map(Term::comparisons).filter(|(_, operator, _)| *operator == "=");
    let equated: Vec<&Term> = equalities
        .map(|(term, ..)| term)
        .filter(|term| term.as_column().is_some_and(|column| outer.contains(&column)))
        .collect();
    let rows = outer
        .iter()
        .filter(|column| equated.iter().all(|term| term.as_column() != Some(column)))
        .map(|column| column.source)
        .collect();
    (equated, rows)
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
    let unmatched = block.sources.iter().copied().filter(|source| is_unmatched(bound, grain.card, block, *source));
    let (equated, outer_rows): (Vec<_>, Vec<_>) = own.iter().map(|source| correlation(bound, *source)).unzip();
    let pinned = grain.pin(
        block,
        own.iter().copied().chain(unmatched).chain(outer_rows.concat()).collect(),
        [fixed, equated.concat()].concat(),
    );
    let keys = block.distinct.as_ref().or(Some(&block.group_by).filter(|keys| !keys.is_empty()));
    if is_inner && keys.is_some_and(|keys| keys.iter().all(|key| pinned.has(key))) {
        return Vec::new();
    }
    let loose: Vec<SourceId> =
        block.sources.iter().copied().filter(|source| !pinned.sources.contains(source)).collect();
    // The join may be inside a subquery or a view, whose columns then give all else that is read one value.
    let is_determining = |source: &&SourceId| {
        let columns = block
            .terms()
            .flat_map(Term::walk)
            .filter(|term| term.as_column().is_some_and(|column| column.source == **source));
        own.len() == 1 || {
            let pinned = grain.pin(block, BTreeSet::new(), columns.collect()).sources;
            own.iter().all(|other| other == *source || pinned.contains(other))
        }
    };
    let Some(&source) = own.iter().find(is_determining).filter(|_| loose.is_empty()) else { return loose };
    let Origin::Block(inner, _) = bound.sources[source].origin else { return Vec::new() };
    let is_window = |column: &ColumnRef| {
        bound
            .behind(column)
            .is_some_and(|(_, term)| term.walk().any(|term| matches!(term, Term::Call(call) if call.window)))
    };
    let is_few = |limit: &Term| matches!(limit, Term::Literal(Literal::Number(rows)) if rows.parse::<u64>().is_ok_and(|rows| rows > 2));
    // A condition on a window function may pick one row of each.
    let picks_one = |condition: &Term| {
        condition.columns().any(is_window)
            && !condition.comparisons().iter().any(|(_, operator, limit)| operator.starts_with('<') && is_few(limit))
    };
    let is_deduplicated = !bound.blocks[inner].arms.is_empty() && bound.blocks[inner].distinct.is_some();
    if is_deduplicated
        || read.iter().any(|column| is_window(column))
        || block.terms().flat_map(Term::walk).filter(|term| term.comparisons().len() > 1).any(picks_one)
        || is_inner && block.terms().flat_map(Term::columns).any(is_window)
    {
        return Vec::new();
    }
    let without_source =
        grain.pin(block, BTreeSet::new(), if is_inner { Vec::new() } else { block.group_by.iter().collect() });
    let constant =
        block.terms().flat_map(Term::walk).filter(|term| without_source.has(term)).filter_map(Term::as_column);
    let behind = |columns: Vec<&'a ColumnRef>| -> Vec<(&'a Block, &'a Term)> {
        columns
            .into_iter()
            .filter(|column| column.source == source)
            .filter_map(|column| column.position)
            .flat_map(|position| bound.outputs_at(inner, position))
            .collect()
    };
    let (terms, fixed) = (behind(read.to_vec()), behind(constant.collect()));
    let within = |(arm, _): (&'a Block, &Term)| {
        let of_arm = |all: &[(&'a Block, &'a Term)]| -> Vec<&'a Term> {
            all.iter().filter(|(block, _)| std::ptr::eq(*block, arm)).map(|(_, term)| *term).collect()
        };
        // An aggregate has a grain of its own.
        let read: Vec<&ColumnRef> = of_arm(&terms).into_iter().flat_map(|term| bound.reads(term)).collect();
        if of_arm(&terms).iter().any(|term| term.has_aggregate()) {
            Vec::new()
        } else {
            repeaters(bound, grain, arm, &read, of_arm(&fixed), true)
        }
    };
    bound.outputs_at(inner, 0).into_iter().flat_map(within).collect()
}

/// The tables behind a source, or `None` if we cannot see them all.
fn tables_behind(bound: &Bound, source: SourceId) -> Option<BTreeSet<&str>> {
    let (mut tables, mut seen, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![source]);
    while let Some(source) = pending.pop() {
        match &bound.sources[source].origin {
            Origin::Table(table) => drop(tables.insert(table.as_str())),
            Origin::Block(block, _) => {
                for (arm, _) in Some(bound.outputs_at(*block, 0))
                    .filter(|arms| arms.iter().any(|(arm, _)| !arm.sources.is_empty()))?
                {
                    pending.extend(arm.sources.iter().filter(|source| seen.insert(**source)));
                }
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
