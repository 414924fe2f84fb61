use std::collections::BTreeSet;

use super::case::cite_shape;
use super::{Case, Claim, Said};
use crate::card::{Card, name};
use crate::ledger::{Kind, Ledger, Severity, code, code_list};
use crate::sql::bind::grain::Grain;
use crate::sql::bind::{Block, Bound, ColumnRef, Origin, SourceId, Term, Verb};

/// Columns of tables, as a source and a name.
type Columns<'a> = BTreeSet<(SourceId, &'a str)>;

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some(bound) = case.bound() else { return Vec::new() };
    let mut said = Vec::new();
    let grain = Grain::new(bound, case.card());
    let is_guarded = |source: &SourceId| {
        bound.table_of(*source).is_some_and(|table| !ledger.cite(Kind::RequiredFilter, table).is_empty())
    };
    let mut filters = Filters { bound, card: case.card(), known: Columns::new(), single: BTreeSet::new() };
    if ledger.given(Kind::RequiredFilter).next().is_some() {
        filters.single = bound
            .blocks
            .iter()
            .filter(|block| bound.outer_columns(block).is_empty())
            .flat_map(|block| grain.pin(block, BTreeSet::new(), Vec::new()).sources)
            .filter(|source| !is_guarded(source))
            .collect();
        filters.follow();
    }
    let is_inserted_into =
        |source: SourceId| bound.writes().any(|(_, write)| write.verb == Verb::Insert && write.target == source);
    for &source in bound.blocks.iter().flat_map(|block| &block.sources).filter(|source| !is_inserted_into(**source)) {
        let Some(table) = bound.table_of(source) else { continue };
        for row in ledger.given(Kind::RequiredFilter).filter(|row| row.entry.object == table) {
            let column = name::last_part(
                row.entry
                    .value
                    .as_deref()
                    .and_then(|value| name::split_outside(value, ' ').into_iter().next())
                    .unwrap_or_default(),
            );
            if !filters.known.contains(&(source, &column)) {
                let message =
                    format!("Every query of {} must filter on {}, and this one does not.", code(table), code(&column));
                said.push(
                    Claim::new(Severity::Blocking, message).citing(cite_shape(ledger)).citing([row.id.clone()]).said(),
                );
            }
        }
    }
    for apart in bound.own_blocks().map(|block| unjoined(bound, &grain, block)).filter(|apart| apart.len() > 1) {
        let names = apart.iter().map(|source| bound.table_of(*source).unwrap_or(&bound.sources[*source].alias));
        let message = format!(
            "No condition joins {}, so every row of one is paired with every row of the other.",
            code_list(names)
        );
        said.push(Claim::new(Severity::Blocking, message).citing(cite_shape(ledger)).said());
    }
    said
}

/// A column is constrained by a value, or by being equal to one that is.
struct Filters<'a> {
    bound: &'a Bound,
    card: &'a Card,
    known: Columns<'a>,
    /// Sources that give one row, whose columns are as good as values.
    single: BTreeSet<SourceId>,
}

impl<'a> Filters<'a> {
    fn follow(&mut self) {
        loop {
            let count = self.known.len();
            for block in &self.bound.blocks {
                for &source in &block.sources {
                    let columns = block.conditions_on(source).flat_map(|condition| self.constrains(condition));
                    let origins: Vec<_> = columns
                        .filter(|column| column.source == source)
                        .flat_map(|column| self.origins(column))
                        .collect();
                    self.known.extend(origins);
                }
            }
            if self.known.len() == count {
                return;
            }
        }
    }

    /// The columns of tables that a column is, through subqueries and each arm of a set operation.
    fn origins(&self, column: &'a ColumnRef) -> Columns<'a> {
        let (mut found, mut pending) = (Columns::new(), BTreeSet::from([column]));
        while let Some(column) = pending.pop_last() {
            match (&self.bound.sources[column.source].origin, column.position) {
                (Origin::Block(block, _), Some(position)) => pending.extend(
                    self.bound.outputs_at(*block, position).into_iter().filter_map(|(_, term)| term.as_column()),
                ),
                (Origin::Table(_), _) => drop(found.insert((column.source, column.name.as_str()))),
                _ => {}
            }
        }
        found
    }

    fn constrains(&self, condition: &'a Term) -> Vec<&'a ColumnRef> {
        let is_value = |term: &'a Term| {
            term.columns()
                .all(|column| self.single.contains(&column.source) || self.origins(column).is_subset(&self.known))
        };
        let can_be_null = |column: &&ColumnRef| {
            self.bound.trace(column, self.card).is_none_or(|(_, column)| column.not_null != Some(true))
        };
        match condition {
            Term::And(terms) => terms.iter().flat_map(|term| self.constrains(term)).collect(),
            Term::Exists(block) => {
                self.bound.blocks[*block].filter.iter().flat_map(|term| self.constrains(term)).collect()
            }
            Term::Or(terms) => {
                let arms = terms.iter().map(|term| self.constrains(term));
                arms.reduce(|all, arm| all.into_iter().filter(|column| arm.contains(column)).collect())
                    .unwrap_or_default()
            }
            Term::Operator(..) => condition
                .comparisons()
                .into_iter()
                .filter(|(_, _, value)| is_value(value))
                .flat_map(|(tested, ..)| tested.columns())
                .collect(),
            Term::Between(tested, ..) => tested.columns().collect(),
            Term::Not(inner) if matches!(**inner, Term::IsNull(_)) => inner.columns().filter(can_be_null).collect(),
            other => other.columns().collect(),
        }
    }
}

/// One source from each group that no condition ties to the others. A single row multiplies nothing.
fn unjoined<'a>(bound: &'a Bound, grain: &'a Grain<'a>, block: &'a Block) -> Vec<SourceId> {
    if block.sources.len() < 2 {
        return Vec::new();
    }
    let sources_of = |columns: Vec<&ColumnRef>| columns.iter().map(|column| column.source).collect::<BTreeSet<_>>();
    let mut ties: Vec<BTreeSet<SourceId>> =
        block.conditions().map(|condition| sources_of(bound.reads(condition))).collect();
    ties.extend(block.joins.iter().map(|join| join.crossed.iter().copied().collect()));
    for &source in &block.sources {
        let mut tie = sources_of(match &bound.sources[source].origin {
            Origin::Block(inner, None) => bound.outer_columns(&bound.blocks[*inner]),
            Origin::Function(arguments) => arguments.iter().flat_map(|argument| bound.reads(argument)).collect(),
            _ => Vec::new(),
        });
        tie.insert(source);
        ties.push(tie);
    }
    let mut groups: Vec<BTreeSet<SourceId>> = Vec::new();
    for mut tie in ties {
        tie.extend(groups.extract_if(.., |group| !group.is_disjoint(&tie)).flatten().collect::<Vec<_>>());
        groups.push(tie);
    }
    let one_row = grain.pin(block, BTreeSet::new(), Vec::new()).sources;
    let is_many = |source: &SourceId| {
        let is_stored = match bound.sources[*source].origin {
            Origin::Table(_) => true,
            Origin::Block(inner, _) => bound.blocks[inner]
                .sources
                .iter()
                .any(|source| !matches!(bound.sources[*source].origin, Origin::Function(_))),
            Origin::Function(_) | Origin::Opaque => false,
        };
        is_stored && block.sources.contains(source) && !one_row.contains(source)
    };
    // A group that is tied to the enclosing query is joined there.
    let unbound = groups.iter().filter(|group| group.iter().all(|source| block.sources.contains(source)));
    let correlated = groups.iter().find(|group| group.iter().any(|source| !block.sources.contains(source)));
    let mut apart: Vec<SourceId> =
        unbound.chain(correlated).filter_map(|group| group.iter().copied().find(is_many)).collect();
    apart.sort_unstable();
    apart
}
