use std::collections::BTreeSet;

use super::case::{cite_members, cite_shape};
use super::{Case, Claim, Said};
use crate::card::Card;
use crate::ledger::{Kind, Ledger, Question, Severity, code, code_list};
use crate::sql::bind::grain::Grain;
use crate::sql::bind::repeats::repeaters;
use crate::sql::bind::{Block, Bound, Call, ColumnRef, Origin, SourceId, Term};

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
            let repeaters = repeaters(&grain, block, &read, fixed.collect());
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
