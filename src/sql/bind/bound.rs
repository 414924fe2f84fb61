//! A bound statement, in the shape that rules read.

use std::collections::BTreeSet;

use super::term::{Call, ColumnRef, Term};
use crate::card::{Card, Column, Relation};

pub type BlockId = usize;
pub type SourceId = usize;

#[derive(Clone, Debug, Default)]
pub struct Bound {
    pub blocks: Vec<Block>,
    pub sources: Vec<Source>,
    pub root: BlockId,
    /// Every function that is called, without its schema.
    pub functions: BTreeSet<String>,
    /// Relations and columns that the card does not have.
    pub unresolved: BTreeSet<String>,
    /// It has `SELECT INTO`.
    pub creates_a_table: bool,
    /// The arms of each `OR` that the author wrote beside an `AND` with no parentheses to group them.
    pub ungrouped_alternatives: Vec<Vec<Term>>,
}

/// One `SELECT`, set operation or write, with its own names in scope.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub sources: Vec<SourceId>,
    /// The conjuncts of `WHERE`.
    pub filter: Vec<Term>,
    /// What else holds for the rows that count: `HAVING` without aggregates, and the enclosing query's conditions.
    pub implied: Vec<Term>,
    pub joins: Vec<Join>,
    pub outputs: Vec<(String, Term)>,
    /// Whether a `*` stood for columns that we cannot list.
    pub has_unknown_outputs: bool,
    pub group_by: Vec<Term>,
    /// What `DISTINCT` or `DISTINCT ON` makes unique.
    pub distinct: Option<Vec<Term>>,
    /// `HAVING`, `ORDER BY` and the rows of `VALUES`.
    pub other_terms: Vec<Term>,
    pub limit: Option<Term>,
    /// The first key of `ORDER BY`, if it has `DESC` and no `NULLS` clause.
    pub descending_key: Option<Term>,
    pub set_operator: Option<SetOperator>,
    /// The sides of a set operation, or the query that feeds an `INSERT`.
    pub arms: Vec<BlockId>,
    pub values_rows: Option<usize>,
    pub write: Option<Write>,
    /// It has `FOR UPDATE` or `FOR SHARE`.
    pub locks_rows: bool,
    /// Part of a view's definition, which the statement's author did not write.
    pub in_view: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug)]
pub struct Join {
    pub conditions: Vec<Term>,
    /// The sources that an outer join may fill with nulls. Empty for an inner join.
    pub optional: Vec<SourceId>,
    /// For an explicit `CROSS JOIN` or `ON true`, the sources that are crossed on purpose.
    pub crossed: Vec<SourceId>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub alias: String,
    pub origin: Origin,
    pub columns: Vec<String>,
    /// Whether it may have columns besides those.
    pub open: bool,
    /// The name of the function that it is a call of.
    pub function: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Table(String),
    /// A subquery, a CTE, or with its name a view.
    Block(BlockId, Option<String>),
    Function(Vec<Term>),
    Opaque(Opaque),
}

/// A source that we cannot see into.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opaque {
    /// A recursive CTE, seen from inside.
    Recursion,
    SystemCatalog,
    /// A temporary table, or anything else that is not on the card.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verb {
    Insert,
    Update,
    Delete,
    Merge,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub verb: Verb,
    pub target: SourceId,
    /// The columns that are given a value.
    pub assigned: Vec<(String, Term)>,
    /// It has `ON CONFLICT ... DO UPDATE`.
    pub updates_conflicts: bool,
}

impl Write {
    pub fn changes_existing_rows(&self) -> bool {
        self.verb != Verb::Insert || self.updates_conflicts
    }
}

impl Bound {
    /// The blocks that the author wrote.
    pub fn own_blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| !block.in_view)
    }

    pub fn writes(&self) -> impl Iterator<Item = (&Block, &Write)> {
        self.blocks
            .iter()
            .filter_map(|block| Some((block, block.write.as_ref()?)))
    }

    pub fn is_read_only(&self) -> bool {
        !self.creates_a_table
            && self
                .blocks
                .iter()
                .all(|block| !block.locks_rows && block.write.is_none())
    }

    pub fn table_of(&self, source: SourceId) -> Option<&str> {
        match &self.sources[source].origin {
            Origin::Table(table) => Some(table),
            _ => None,
        }
    }

    /// The blocks through which a write goes, each with its target. A write to a simple view goes on to what that reads.
    pub fn write_levels<'a>(
        &'a self,
        block: &'a Block,
        target: SourceId,
    ) -> Vec<(&'a Block, SourceId)> {
        let under_view = |(_, source): &(&Block, SourceId)| match self.sources[*source].origin {
            Origin::Block(inner, Some(_)) => {
                Some((&self.blocks[inner], *self.blocks[inner].sources.first()?))
            }
            _ => None,
        };
        std::iter::successors(Some((block, target)), under_view).collect()
    }

    /// The sources that are tables, in a source and in all that it reads. `None` if we cannot see them all.
    pub fn table_sources(&self, source: SourceId) -> Option<BTreeSet<SourceId>> {
        let (mut tables, mut seen, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![source]);
        while let Some(source) = pending.pop() {
            match &self.sources[source].origin {
                Origin::Table(_) => {
                    tables.insert(source);
                }
                Origin::Block(block, _) => {
                    let arms = self.outputs_at(*block, 0);
                    let inner: Vec<SourceId> = arms
                        .iter()
                        .flat_map(|(arm, _)| arm.sources.clone())
                        .collect();
                    if inner.is_empty() {
                        return None;
                    }
                    pending.extend(inner.into_iter().filter(|source| seen.insert(*source)));
                }
                Origin::Function(_) | Origin::Opaque(_) => return None,
            }
        }
        Some(tables)
    }

    /// The names of those tables.
    pub fn tables_in(&self, source: SourceId) -> Option<BTreeSet<&str>> {
        self.table_sources(source)?
            .into_iter()
            .map(|table| self.table_of(table))
            .collect()
    }

    /// The columns that a term equates: `a = b`, `a IN (SELECT b ...)` and `a = (SELECT b ...)`.
    pub fn equated_columns<'a>(&'a self, term: &'a Term) -> Option<[&'a ColumnRef; 2]> {
        let column = |side: &'a Term| match side.without_casts() {
            Term::Subquery(block) => self.blocks[*block].outputs.first()?.1.as_column(),
            other => other.as_column(),
        };
        match term {
            Term::Operator(operator, left, right) if operator == "=" => {
                Some([column(left)?, column(right)?])
            }
            Term::Operator(operator, left, right)
                if operator == "in" && matches!(**right, Term::Subquery(_)) =>
            {
                Some([column(left)?, column(right)?])
            }
            _ => None,
        }
    }

    /// Every term that the author wrote, and every part of one.
    pub fn own_terms(&self) -> impl Iterator<Item = &Term> {
        self.own_blocks()
            .flat_map(Block::terms)
            .flat_map(Term::walk)
    }

    /// The table that a write ends up in.
    pub fn written_table<'a>(&'a self, block: &'a Block) -> Option<&'a str> {
        self.table_of(
            self.write_levels(block, block.write.as_ref()?.target)
                .last()?
                .1,
        )
    }

    /// Every table, also those behind views.
    pub fn tables(&self) -> BTreeSet<&str> {
        (0..self.sources.len())
            .filter_map(|source| self.table_of(source))
            .collect()
    }

    /// The term that a column of a subquery, CTE or view stands for, and the block that it is in.
    pub fn defining_term(&self, column: &ColumnRef) -> Option<(&Block, &Term)> {
        let Origin::Block(block, _) = self.sources[column.source].origin else {
            return None;
        };
        let block = &self.blocks[block];
        Some((block, &block.outputs.get(column.position?)?.1))
    }

    /// The terms that a block's output stands for: its own, or one for each arm of a set operation.
    pub fn outputs_at(&self, block: BlockId, position: usize) -> Vec<(&Block, &Term)> {
        let block = &self.blocks[block];
        if block.arms.is_empty() || block.write.is_some() {
            return Vec::from_iter(block.outputs.get(position).map(|(_, term)| (block, term)));
        }
        block
            .arms
            .iter()
            .flat_map(|arm| self.outputs_at(*arm, position))
            .collect()
    }

    /// The table and column that a reference comes from, unchanged, through any subqueries and views.
    pub fn trace<'a>(
        &'a self,
        column: &ColumnRef,
        card: &'a Card,
    ) -> Option<(&'a str, &'a Column)> {
        let origin = self.origin_of(column)?;
        let table = self.table_of(origin.source)?;
        Some((table, card.relation(table)?.columns.get(origin.position?)?))
    }

    /// The reference to a table that a reference comes from.
    pub fn origin_of<'a>(&'a self, column: &'a ColumnRef) -> Option<&'a ColumnRef> {
        match self.defining_term(column) {
            Some((_, Term::Column(inner))) => self.origin_of(inner),
            Some(_) => None,
            None => Some(column),
        }
    }

    pub fn relation_of<'a>(&self, source: SourceId, card: &'a Card) -> Option<&'a Relation> {
        card.relation(self.table_of(source)?)
    }

    /// The table columns that the statement names, as `(table, column)`.
    pub fn named_columns<'a>(&'a self, card: &'a Card) -> Vec<(&'a str, &'a Column)> {
        let references = self
            .blocks
            .iter()
            .flat_map(Block::terms)
            .flat_map(Term::columns);
        let mut columns: Vec<_> = references
            .filter_map(|column| self.trace(column, card))
            .collect();
        columns.sort_by_key(|(table, column)| (*table, &column.name));
        columns.dedup_by_key(|(table, column)| (*table, &column.name));
        columns
    }

    /// The columns of a block's enclosing queries that it, or anything in it, reads.
    pub fn outer_columns<'a>(&'a self, block: &'a Block) -> Vec<&'a ColumnRef> {
        // Each block is visited once, however often a CTE is used.
        let (mut pending, mut seen) = (vec![block], BTreeSet::new());
        let (mut columns, mut inside) = (Vec::new(), BTreeSet::new());
        while let Some(block) = pending.pop() {
            inside.extend(block.sources.iter().copied());
            let mut terms: Vec<&Term> = block.terms().collect();
            let mut nested = block.arms.clone();
            for source in &block.sources {
                match &self.sources[*source].origin {
                    Origin::Block(inner, None) => nested.push(*inner),
                    Origin::Function(arguments) => terms.extend(arguments),
                    _ => {}
                }
            }
            columns.extend(terms.iter().flat_map(|term| term.columns()));
            nested.extend(terms.iter().flat_map(|term| term.subqueries()));
            pending.extend(
                nested
                    .into_iter()
                    .filter(|inner| seen.insert(*inner))
                    .map(|inner| &self.blocks[inner]),
            );
        }
        columns.retain(|column| !inside.contains(&column.source));
        columns
    }

    /// Every column that a term depends on, its subqueries' correlations included.
    pub fn reads<'a>(&'a self, term: &'a Term) -> Vec<&'a ColumnRef> {
        let correlated = term
            .subqueries()
            .flat_map(|block| self.outer_columns(&self.blocks[block]));
        term.columns().chain(correlated).collect()
    }
}

impl Block {
    pub fn conditions(&self) -> impl Iterator<Item = &Term> {
        self.written_conditions().chain(&self.implied)
    }

    /// The conjuncts of `WHERE` and of every `ON`.
    fn written_conditions(&self) -> impl Iterator<Item = &Term> {
        self.filter
            .iter()
            .chain(self.joins.iter().flat_map(|join| &join.conditions))
    }

    /// The conjuncts of `WHERE` and of the inner joins, which every row of the result has passed.
    pub fn strict_conditions(&self) -> impl Iterator<Item = &Term> {
        let inner_joins = self.joins.iter().filter(|join| join.optional.is_empty());
        self.filter
            .iter()
            .chain(inner_joins.flat_map(|join| &join.conditions))
    }

    /// The conjuncts that every row of a source in the result has passed.
    pub fn conditions_on(&self, source: SourceId) -> impl Iterator<Item = &Term> {
        let restricts =
            move |join: &&Join| join.optional.is_empty() || join.optional.contains(&source);
        self.filter.iter().chain(&self.implied).chain(
            self.joins
                .iter()
                .filter(restricts)
                .flat_map(|join| &join.conditions),
        )
    }

    /// A source's columns in conditions on it alone. Join conditions are not a filter.
    pub fn filtered_columns(&self, source: SourceId) -> BTreeSet<&str> {
        let is_alone = |condition: &&Term| {
            condition
                .columns()
                .all(|column| column.source == source || !self.sources.contains(&column.source))
        };
        let columns = self
            .conditions_on(source)
            .filter(is_alone)
            .flat_map(Term::columns);
        columns
            .filter(|column| column.source == source)
            .map(|column| column.name.as_str())
            .collect()
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let assigned = self.write.iter().flat_map(|write| &write.assigned);
        let named = self.outputs.iter().chain(assigned).map(|(_, term)| term);
        self.written_conditions()
            .chain(named)
            .chain(&self.group_by)
            .chain(&self.other_terms)
    }

    pub fn is_optional(&self, source: SourceId) -> bool {
        self.joins
            .iter()
            .any(|join| join.optional.contains(&source))
    }

    pub fn aggregates(&self) -> impl Iterator<Item = &Call> {
        let terms = self
            .outputs
            .iter()
            .map(|(_, term)| term)
            .chain(&self.other_terms);
        terms.flat_map(Term::walk).filter_map(|term| match term {
            Term::Call(call) if call.is_aggregate() => Some(call),
            _ => None,
        })
    }
}
