//! How many rows a statement reaches. An index says how rows are found, not how many, so only keys, limits and facts count.
//! Whatever has no known size is no bound.

mod conditions;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use super::linear::{difference, number};
use crate::card::Card;
use crate::sql::bind::{Block, BlockId, Bound, Opaque, Origin, SourceId, Term, Verb};
use conditions::Scanned;

/// Built-in functions that give several rows.
const SET_RETURNING: [&str; 10] = [
    "generate_",
    "unnest",
    "json_array_elements",
    "jsonb_array_elements",
    "json_each",
    "jsonb_each",
    "jsonb_path_query",
    "regexp_split_to_table",
    "regexp_matches",
    "string_to_table",
];

/// Fewest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// A filter or a limit picks them. A parameter of unknown size counts as one.
    AtMost(u64),
    /// Up to all of a small table. The rows that refer to those may be any number.
    SmallTable(u64),
    Unbounded,
}

pub const ONE_ROW: Extent = Extent::AtMost(1);

impl Extent {
    pub fn is_few(self) -> bool {
        matches!(self, Self::AtMost(_))
    }

    pub fn rows(self) -> Option<u64> {
        match self {
            Self::AtMost(rows) | Self::SmallTable(rows) => Some(rows),
            Self::Unbounded => None,
        }
    }

    pub fn times(self, other: Self) -> Self {
        self.combined(other, u64::saturating_mul)
    }

    fn plus(self, other: Self) -> Self {
        self.combined(other, u64::saturating_add)
    }

    fn or_larger(self, other: Self) -> Self {
        self.combined(other, u64::max)
    }

    fn combined(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        match self
            .rows()
            .zip(other.rows())
            .map(|(own, others)| operation(own, others))
        {
            Some(rows) if self.is_few() && other.is_few() => Self::AtMost(rows),
            Some(rows) => Self::SmallTable(rows),
            None => Self::Unbounded,
        }
    }
}

/// What the card does not say.
pub trait Sizes {
    /// With no filter. `None` stands for what is not on the card, such as a temporary table.
    fn of_whole(&self, table: Option<&str>) -> Extent;
    /// How many rows a filter matches, if someone has said so.
    fn rows_matched(&self, block: &Block, source: SourceId) -> Option<u64>;
    /// How many rows of a table refer to one row of its parent.
    fn for_each_parent(&self, table: &str, parent: &str) -> Extent;
    fn null_rows(&self, table: &str, column: &str) -> Option<u64>;
    fn is_all_null(&self, table: &str, column: &str) -> bool;
    /// Whether a parameter is taken to ask for a batch, and not for a whole table.
    fn trusts_parameters(&self) -> bool;
    /// Whether a loop gives a parameter a new value from turn to turn.
    fn moves(&self, parameter: &str) -> bool;
    /// Up to this many count as few where a fact gives the number.
    fn small_table_rows(&self) -> u64;
    /// A limit or a range of this many rows is no bound.
    fn too_many(&self) -> u64;
}

pub struct Extents<'a> {
    bound: &'a Bound,
    card: &'a Card,
    sizes: &'a dyn Sizes,
    /// Without it, CTEs that each use the last one twice take exponential time.
    of_blocks: RefCell<HashMap<BlockId, Extent>>,
}

/// The extent of each source of a block, as far as it is known.
type Solution = BTreeMap<SourceId, Extent>;

impl<'a> Extents<'a> {
    pub fn new(bound: &'a Bound, card: &'a Card, sizes: &'a dyn Sizes) -> Self {
        Self {
            bound,
            card,
            sizes,
            of_blocks: RefCell::default(),
        }
    }

    /// The rows of one source that pass a block's conditions.
    pub fn of_source(&self, block: &Block, source: SourceId) -> Extent {
        self.solve(block)
            .get(&source)
            .copied()
            .unwrap_or(Extent::Unbounded)
    }

    /// The rows that a block gives or writes, for one row of any query around it.
    pub fn of_block(&self, id: BlockId) -> Extent {
        if let Some(known) = self.of_blocks.borrow().get(&id) {
            return *known;
        }
        let extent = self.of_result(&self.bound.blocks[id]);
        self.of_blocks.borrow_mut().insert(id, extent);
        extent
    }

    pub fn of_result(&self, block: &Block) -> Extent {
        // An array of all rows is one value, and as many again after `ANY`, whatever the limit.
        if block.aggregates().any(|call| call.name.ends_with("_agg")) && block.group_by.is_empty() {
            return self.capped(self.without_limit(block));
        }
        self.capped(self.of_limit(block).min(self.without_limit(block)))
    }

    fn without_limit(&self, block: &Block) -> Extent {
        let mut solution = self.solve(block);
        let calls = block
            .outputs
            .iter()
            .flat_map(|(_, output)| output.walk())
            .filter_map(|term| match term {
                Term::Call(call) if self.gives_several_rows(&call.name) => {
                    Some(self.of_call(&call.name, &call.arguments))
                }
                _ => None,
            });
        let for_each_row = calls.fold(ONE_ROW, Extent::or_larger);
        let mut aggregates = block.aggregates().peekable();
        if block.group_by.is_empty()
            && aggregates.peek().is_some()
            && aggregates.all(|it| !it.name.ends_with("_agg"))
        {
            return for_each_row;
        }
        match &block.write {
            Some(write) if write.verb == Verb::Insert => {
                solution.retain(|source, _| *source != write.target)
            }
            Some(write) => solution.retain(|source, _| *source == write.target),
            None => solution.retain(|source, _| block.sources.contains(source)),
        }
        let (joined, crossed): (Vec<_>, Vec<_>) = solution
            .into_iter()
            .partition(|(one, _)| self.is_joined(block, *one));
        let of_joins = joined
            .into_iter()
            .map(|(_, extent)| extent)
            .fold(ONE_ROW, Extent::or_larger);
        let of_arms = block
            .arms
            .iter()
            .map(|arm| self.of_block(*arm))
            .reduce(Extent::plus);
        let of_values = block.values_rows.map(|rows| Extent::AtMost(rows as u64));
        let factors = crossed
            .into_iter()
            .map(|(_, extent)| extent)
            .chain(of_arms)
            .chain(of_values);
        factors.fold(of_joins.times(for_each_row), Extent::times)
    }

    /// Whether a condition or a lateral reference ties a source to another. Otherwise each of its rows meets all the others.
    fn is_joined(&self, block: &Block, source: SourceId) -> bool {
        let ties = |read: Vec<SourceId>| {
            read.contains(&source) && read.iter().any(|other| *other != source)
        };
        let mut by_conditions = block
            .conditions()
            .map(|condition| condition.columns().map(|one| one.source).collect());
        let mut lateral = block
            .sources
            .iter()
            .map(|other| [vec![*other], self.sources_read_by(*other)].concat());
        by_conditions.any(ties) || lateral.any(ties)
    }

    fn sources_read_by(&self, source: SourceId) -> Vec<SourceId> {
        let columns = match &self.bound.sources[source].origin {
            Origin::Block(inner, _) => self.bound.outer_columns(&self.bound.blocks[*inner]),
            Origin::Function(arguments) => arguments
                .iter()
                .flat_map(|argument| self.bound.reads(argument))
                .collect(),
            Origin::Table(_) | Origin::Opaque(_) => Vec::new(),
        };
        columns.into_iter().map(|column| column.source).collect()
    }

    pub fn of_limit(&self, block: &Block) -> Extent {
        let Some(limit) = &block.limit else {
            return Extent::Unbounded;
        };
        self.of_number(number(limit), [limit])
    }

    /// `terms` are what the number was to be folded from.
    fn of_number<const N: usize>(&self, rows: Option<f64>, terms: [&Term; N]) -> Extent {
        if let Some(rows) = rows {
            return self.capped(Extent::AtMost(rows.ceil() as u64));
        }
        let mut parts = terms.iter().flat_map(|term| term.walk());
        let reads_rows = terms
            .iter()
            .any(|term| term.columns().next().is_some() || term.subqueries().next().is_some());
        let has_a_parameter = parts.any(|part| matches!(part, Term::Parameter(_)));
        if has_a_parameter && !reads_rows && self.sizes.trusts_parameters() {
            ONE_ROW
        } else {
            Extent::Unbounded
        }
    }

    fn of_range(&self, low: &Term, high: &Term) -> Extent {
        // In `id BETWEEN lo AND last`, where only `lo` goes on, the first turn takes all.
        if let (Term::Parameter(low), Term::Parameter(high)) = (low, high)
            && self.sizes.moves(low) != self.sizes.moves(high)
        {
            return Extent::Unbounded;
        }
        self.of_number(difference(high, low).map(|width| width + 1.0), [low, high])
    }

    fn capped(&self, extent: Extent) -> Extent {
        let is_too_many = extent
            .rows()
            .is_some_and(|rows| rows >= self.sizes.too_many().max(2));
        if is_too_many {
            Extent::Unbounded
        } else {
            extent
        }
    }

    /// One source can narrow another down, so this goes on until nothing changes. The tables of an `EXISTS` take part as
    /// those of a join do.
    fn solve(&self, block: &Block) -> Solution {
        let mut blocks = vec![block];
        let mut required: Vec<&Term> = Vec::new();
        let mut pending: Vec<&Term> = block.filter.iter().collect();
        while let Some(condition) = pending.pop() {
            if let Term::Exists(inner) = condition {
                let inner = &self.bound.blocks[*inner];
                blocks.push(inner);
                pending.extend(&inner.filter);
                required.extend(&inner.filter);
            }
        }
        let sources = || {
            blocks
                .iter()
                .flat_map(|block| block.sources.iter().map(move |source| (*block, *source)))
        };
        let mut solution: Solution = sources()
            .map(|(_, source)| (source, Extent::Unbounded))
            .collect();
        loop {
            let known = solution.clone();
            for (owner, source) in sources() {
                let conditions: Vec<&Term> = owner
                    .conditions_on(source)
                    .chain(required.iter().copied())
                    .collect();
                let extent = self.capped(self.of_one_source(owner, source, &conditions, &solution));
                solution.insert(source, extent.min(known[&source]));
            }
            if solution == known {
                return solution;
            }
        }
    }

    fn of_one_source(
        &self,
        block: &Block,
        source: SourceId,
        conditions: &[&Term],
        solution: &Solution,
    ) -> Extent {
        let own = &self.bound.sources[source];
        let around = self
            .sources_read_by(source)
            .into_iter()
            .filter_map(|other| solution.get(&other).copied());
        let around = around.fold(ONE_ROW, Extent::or_larger);
        match &own.origin {
            Origin::Table(name) => {
                let Some(table) = self.card.relation(name) else {
                    return Extent::Unbounded;
                };
                let by_filter = self.by_conditions(
                    &Scanned {
                        source,
                        name,
                        table,
                        block,
                    },
                    conditions,
                    solution,
                );
                if by_filter.is_few() {
                    return by_filter;
                }
                let by_fact = self.of_fact(self.sizes.rows_matched(block, source));
                if by_fact.is_few() {
                    by_fact
                } else {
                    by_filter.min(self.sizes.of_whole(Some(name)))
                }
            }
            Origin::Block(inner, _) => around.times(self.of_block(*inner)),
            Origin::Function(arguments) => {
                around.times(self.of_call(own.function.as_deref().unwrap_or_default(), arguments))
            }
            Origin::Opaque(Opaque::Recursion) => Extent::Unbounded,
            // The catalogs do not grow with the data.
            Origin::Opaque(Opaque::SystemCatalog) => Extent::SmallTable(1),
            Origin::Opaque(Opaque::Unknown) => self.sizes.of_whole(None),
        }
    }

    fn of_fact(&self, rows: Option<u64>) -> Extent {
        rows.filter(|rows| *rows <= self.sizes.small_table_rows())
            .map_or(Extent::Unbounded, Extent::AtMost)
    }

    fn gives_several_rows(&self, function: &str) -> bool {
        let mut own = self
            .card
            .functions_named(function)
            .map(|(_, own)| &own.definition);
        SET_RETURNING
            .iter()
            .any(|start| function.starts_with(start))
            || own.any(|definition| {
                definition.contains(" RETURNS SETOF ") || definition.contains(" RETURNS TABLE(")
            })
    }

    /// The rows of one call. Any built-in function but `generate_series` takes its arguments apart, as `unnest` does.
    fn of_call(&self, function: &str, arguments: &[Term]) -> Extent {
        match (function, arguments) {
            ("generate_series", [low, high, step @ ..]) => {
                let step = step
                    .first()
                    .map_or(Some(1.0), number)
                    .filter(|step| *step != 0.0);
                let rows = difference(high, low)
                    .zip(step)
                    .map(|(width, step)| (width / step).floor() + 1.0);
                self.of_number(rows, [low, high])
            }
            _ if self.card.functions_named(function).next().is_some() => {
                if self.gives_several_rows(function) {
                    Extent::Unbounded
                } else {
                    ONE_ROW
                }
            }
            _ => arguments
                .iter()
                .map(|argument| self.of_list(argument))
                .fold(ONE_ROW, Extent::or_larger),
        }
    }

    /// How many values follow `IN` or `ANY`, for one row of the query around them.
    fn of_list(&self, list: &Term) -> Extent {
        match list.without_casts() {
            Term::List(_) | Term::Literal(_) | Term::Column(_) => {
                Extent::AtMost(list.items_written_out() as u64)
            }
            Term::Subquery(block) => self.of_block(*block),
            Term::Call(call) if call.name == "array" => call
                .arguments
                .first()
                .map_or(Extent::Unbounded, |query| self.of_list(query)),
            other => self.of_number(None, [other]),
        }
    }
}
