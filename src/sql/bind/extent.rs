//! How many rows a statement reaches. An index says how rows are found, not how many, so only keys, limits and facts count.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use super::definition::{implies, is_expression};
use super::term::SAME;
use super::{Block, BlockId, Bound, Literal, Origin, SourceId, Term, Verb};
use crate::card::keys::key_column;
use crate::card::{Card, INTEGER_TYPES, Relation};

/// Fewest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// A filter or a limit picks them.
    Few,
    /// Up to all of a small table. The rows that refer to those may be any number.
    SmallTable,
    Unbounded,
}

/// What the card does not say.
pub trait Sizes {
    /// With no filter. `None` stands for what is not on the card, such as a temporary table.
    fn of_whole(&self, table: Option<&str>) -> Extent;
    /// Whether someone has said that this filter matches few rows.
    fn is_selective(&self, bound: &Bound, block: &Block, source: SourceId) -> bool;
    fn has_few_nulls(&self, table: &str, column: &str) -> bool;
    fn is_all_null(&self, table: &str, column: &str) -> bool;
    /// A limit or a range of this many rows is no bound.
    fn too_many(&self) -> f64;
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

/// One table of a block, while its conditions are being weighed.
struct Scanned<'a> {
    source: SourceId,
    name: &'a str,
    table: &'a Relation,
    block: &'a Block,
}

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
        // An array of all rows is one value, and as many again after `ANY`.
        let is_one_total = block.group_by.is_empty()
            && block.aggregates().next().is_some()
            && block.aggregates().all(|call| !call.name.ends_with("_agg"));
        if is_one_total || self.is_limited(block) {
            return Extent::Few;
        }
        let mut solution = self.solve(block);
        match &block.write {
            Some(write) if write.verb == Verb::Insert => {
                solution.retain(|source, _| *source != write.target)
            }
            Some(write) => solution.retain(|source, _| *source == write.target),
            None => solution.retain(|source, _| block.sources.contains(source)),
        }
        let arms = block.arms.iter().map(|arm| self.of_block(*arm));
        solution
            .into_values()
            .chain(arms)
            .max()
            .unwrap_or(Extent::Few)
    }

    pub fn is_limited(&self, block: &Block) -> bool {
        block
            .limit
            .as_ref()
            .is_some_and(|limit| number(limit).is_none_or(|rows| rows < self.sizes.too_many()))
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
                let extent = self.of_one_source(owner, source, &conditions, &solution);
                solution.insert(source, extent);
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
        match &self.bound.sources[source].origin {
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
                if by_filter == Extent::Few || self.sizes.is_selective(self.bound, block, source) {
                    return Extent::Few;
                }
                by_filter.min(self.sizes.of_whole(Some(name)))
            }
            Origin::Block(inner, _) => {
                let correlated = self.bound.outer_columns(&self.bound.blocks[*inner]);
                let around = correlated
                    .iter()
                    .filter_map(|column| solution.get(&column.source).copied());
                around.fold(self.of_block(*inner), Extent::max)
            }
            Origin::Function(_) if self.calls_a_source_of_many_rows() => Extent::Unbounded,
            Origin::Function(arguments) => arguments
                .iter()
                .map(|argument| self.of_list(argument, solution))
                .max()
                .unwrap_or(Extent::Few),
            Origin::Opaque => self.sizes.of_whole(None),
        }
    }

    /// Any other function in `FROM` takes its arguments apart, as `unnest` does.
    fn calls_a_source_of_many_rows(&self) -> bool {
        let mut names = self.bound.functions.iter();
        names.any(|name| {
            name == "generate_series" || self.card.functions_named(name).next().is_some()
        })
    }

    /// How many values an expression takes.
    fn of_value(&self, value: &Term, solution: &Solution) -> Extent {
        let read = self.bound.reads(value);
        read.iter()
            .filter_map(|column| solution.get(&column.source).copied())
            .max()
            .unwrap_or(Extent::Few)
    }

    /// The same for what follows `IN` or `ANY`, where one subquery or function can give any number.
    fn of_list(&self, list: &Term, solution: &Solution) -> Extent {
        let around = self.of_value(list, solution);
        match list.without_casts() {
            Term::List(_) => around,
            Term::Call(call) if call.name != "array" => Extent::Unbounded,
            other => other
                .subqueries()
                .map(|block| self.of_block(block))
                .fold(around, Extent::max),
        }
    }

    fn by_conditions(
        &self,
        scanned: &Scanned,
        conditions: &[&Term],
        solution: &Solution,
    ) -> Extent {
        let (alternatives, plain): (Vec<&Term>, Vec<&Term>) = conditions
            .iter()
            .partition(|condition| matches!(condition, Term::Or(_)));
        if plain
            .iter()
            .any(|condition| self.matches_few_by_nulls(scanned, condition))
            || self.is_closed_range(scanned, &plain)
        {
            return Extent::Few;
        }
        let of_arm = |arm: &Term| {
            self.by_conditions(
                scanned,
                &[arm.conjuncts(), plain.clone()].concat(),
                solution,
            )
        };
        let by_alternatives = alternatives
            .iter()
            .filter_map(|either| either.children().into_iter().map(of_arm).max());
        by_alternatives.fold(self.by_keys(scanned, &plain, solution), Extent::min)
    }

    /// Each expression that a condition sets equal to something, and how many values that has.
    fn matched<'t>(&self, conditions: &[&'t Term], solution: &Solution) -> Vec<(&'t Term, Extent)> {
        let mut matched = Vec::new();
        for (tested, operator, value) in conditions
            .iter()
            .flat_map(|condition| condition.comparisons())
        {
            let extent = match operator {
                "=" | SAME => self.of_value(value, solution),
                "in" => self.of_list(value, solution),
                _ => continue,
            };
            match tested {
                Term::List(row) => matched.extend(row.iter().map(|part| (part, extent))),
                single => matched.push((single.without_lossless_cast(), extent)),
            }
        }
        matched
    }

    fn by_keys(&self, scanned: &Scanned, conditions: &[&Term], solution: &Solution) -> Extent {
        let matched = self.matched(conditions, solution);
        let least = |is_wanted: &dyn Fn(&Term) -> bool| {
            let own = matched.iter().filter(|(term, _)| is_wanted(term));
            own.map(|(_, extent)| *extent)
                .min()
                .unwrap_or(Extent::Unbounded)
        };
        let of_column = |name: &str| least(&|term| scanned.column(term) == Some(name));
        let of_key = |key: &String| match key_column(key) {
            Some(name) => of_column(&name),
            None => least(&|term| is_expression(term, scanned.source, key)),
        };
        let mut foreign_keys = scanned.table.foreign_keys().into_iter();
        if foreign_keys.any(|key| {
            key.columns
                .iter()
                .all(|column| of_column(column) == Extent::Few)
        }) {
            return Extent::Few;
        }
        let mut extent = of_column("ctid");
        for index in scanned
            .table
            .all_indexes()
            .iter()
            .filter(|index| index.unique && index.valid)
        {
            if index
                .predicate
                .iter()
                .all(|predicate| implies(scanned.block, scanned.source, predicate))
            {
                extent = extent.min(
                    index
                        .keys
                        .iter()
                        .map(of_key)
                        .max()
                        .unwrap_or(Extent::Unbounded),
                );
            }
        }
        extent
    }

    fn matches_few_by_nulls(&self, scanned: &Scanned, condition: &Term) -> bool {
        let is_all_null = |term| {
            scanned
                .column(term)
                .is_some_and(|column| self.sizes.is_all_null(scanned.name, column))
        };
        match condition {
            Term::IsNull(tested) => scanned
                .column(tested)
                .is_some_and(|column| self.sizes.has_few_nulls(scanned.name, column)),
            Term::Not(inner) => matches!(&**inner, Term::IsNull(tested) if is_all_null(tested)),
            other => {
                let mut comparisons = other.comparisons().into_iter();
                comparisons.any(|(tested, operator, _)| {
                    ["=", "in", "<>", "<", ">"].contains(&operator) && is_all_null(tested)
                })
            }
        }
    }

    /// As in `id BETWEEN 1 AND 1000` or `id > $1 AND id <= $2`, on a column that is an integer key by itself.
    fn is_closed_range(&self, scanned: &Scanned, conditions: &[&Term]) -> bool {
        let mut ends: Vec<(&Term, &str, &Term)> = Vec::new();
        for condition in conditions {
            match condition {
                Term::Between(tested, low, high) => {
                    ends.extend([(&**tested, ">=", &**low), (&**tested, "<=", &**high)])
                }
                other => ends.extend(other.comparisons()),
            }
        }
        ends.retain(|(_, _, end)| {
            end.columns().next().is_none() && end.subqueries().next().is_none()
        });
        let is_closed = |key: &str| {
            let end = |side: [&str; 2]| {
                ends.iter().find(|(tested, operator, _)| {
                    scanned.column(tested) == Some(key) && side.contains(operator)
                })
            };
            let (Some((.., low)), Some((.., high))) = (end([">", ">="]), end(["<", "<="])) else {
                return false;
            };
            number(low)
                .zip(number(high))
                .is_none_or(|(low, high)| high - low + 1.0 < self.sizes.too_many())
        };
        let is_integer = |key: &str| {
            let column = scanned.table.column(key);
            column.is_some_and(|column| {
                INTEGER_TYPES.contains(&self.card.base_type(&column.data_type))
            })
        };
        !ends.is_empty()
            && scanned.table.unique_keys().iter().any(
                |(_, columns)| matches!(&columns[..], [key] if is_integer(key) && is_closed(key)),
            )
    }
}

impl Scanned<'_> {
    fn column<'t>(&self, term: &'t Term) -> Option<&'t str> {
        term.as_column()
            .filter(|column| column.source == self.source)
            .map(|column| column.name.as_str())
    }
}

fn number(term: &Term) -> Option<f64> {
    match term.without_casts() {
        Term::Literal(Literal::Number(number)) => number.parse().ok(),
        _ => None,
    }
}
