//! A bound expression.

use super::{BlockId, SourceId};

/// The operator `IS NOT DISTINCT FROM`.
pub const SAME: &str = "is not distinct from";
const AGGREGATES: &str = "array_agg avg bit_and bit_or bool_and bool_or corr count covar_pop covar_samp every json_agg \
    json_object_agg jsonb_agg jsonb_object_agg max min mode percentile_cont percentile_disc stddev stddev_pop stddev_samp \
    string_agg sum var_pop var_samp variance any_value bit_xor range_agg range_intersect_agg xmlagg json_arrayagg json_objectagg";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColumnRef {
    pub source: SourceId,
    pub name: String,
    /// Among the source's columns. `None` for the whole row, or a column that we cannot list.
    pub position: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: Vec<Term>,
    pub distinct: bool,
    pub window: bool,
    /// `FILTER`, `ORDER BY` and the window's terms.
    pub clauses: Vec<Term>,
    /// The `PARTITION BY` of a window.
    pub partition: Option<Vec<Term>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Column(ColumnRef),
    Literal(Literal),
    Parameter(String),
    And(Vec<Term>),
    Or(Vec<Term>),
    Not(Box<Term>),
    /// In lower case. `IN` and `= ANY` are `in`.
    Operator(String, Box<Term>, Box<Term>),
    IsNull(Box<Term>),
    Between(Box<Term>, Box<Term>, Box<Term>),
    List(Vec<Term>),
    Exists(BlockId),
    Subquery(BlockId),
    Cast(Box<Term>, String),
    Call(Call),
    /// The conditions and the results of a `CASE`. The last result is that of `ELSE`, which is null unless it is written.
    Case(Vec<Term>, Vec<Term>),
    Other(Vec<Term>),
}

impl Call {
    pub fn is_aggregate(&self) -> bool {
        !self.window
            && (self.name.starts_with("regr_")
                || AGGREGATES.split_whitespace().any(|name| name == self.name))
    }
}

impl Term {
    pub fn operator(operator: &str, left: Term, right: Term) -> Term {
        Term::Operator(operator.to_owned(), Box::new(left), Box::new(right))
    }

    pub fn children(&self) -> Vec<&Term> {
        match self {
            Term::And(terms) | Term::Or(terms) | Term::List(terms) | Term::Other(terms) => {
                terms.iter().collect()
            }
            Term::Not(term) | Term::IsNull(term) | Term::Cast(term, _) => vec![term],
            Term::Operator(_, left, right) => vec![left, right],
            Term::Between(term, low, high) => vec![term, low, high],
            Term::Call(call) => call.arguments.iter().chain(&call.clauses).collect(),
            Term::Case(conditions, results) => conditions.iter().chain(results).collect(),
            Term::Column(_)
            | Term::Literal(_)
            | Term::Parameter(_)
            | Term::Exists(_)
            | Term::Subquery(_) => Vec::new(),
        }
    }

    pub(super) fn children_mut(&mut self) -> Vec<&mut Term> {
        match self {
            Term::And(terms) | Term::Or(terms) | Term::List(terms) | Term::Other(terms) => {
                terms.iter_mut().collect()
            }
            Term::Not(term) | Term::IsNull(term) | Term::Cast(term, _) => vec![term],
            Term::Operator(_, left, right) => vec![left, right],
            Term::Between(term, low, high) => vec![term, low, high],
            Term::Call(call) => call.arguments.iter_mut().chain(&mut call.clauses).collect(),
            Term::Case(conditions, results) => conditions.iter_mut().chain(results).collect(),
            Term::Column(_)
            | Term::Literal(_)
            | Term::Parameter(_)
            | Term::Exists(_)
            | Term::Subquery(_) => Vec::new(),
        }
    }

    /// For the check of a domain, which calls the column `VALUE`.
    pub(super) fn rename_columns(&mut self, name: &str) {
        match self {
            Term::Column(column) => name.clone_into(&mut column.name),
            other => other
                .children_mut()
                .into_iter()
                .for_each(|child| child.rename_columns(name)),
        }
    }

    pub fn has_aggregate(&self) -> bool {
        self.walk()
            .any(|term| matches!(term, Term::Call(call) if call.is_aggregate()))
    }

    pub fn has_window(&self) -> bool {
        self.walk()
            .any(|term| matches!(term, Term::Call(call) if call.window))
    }

    /// Itself and everything in it, short of entering subqueries.
    pub fn walk(&self) -> impl Iterator<Item = &Term> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let term = pending.pop()?;
            pending.extend(term.children().into_iter().rev());
            Some(term)
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = &ColumnRef> {
        self.walk().filter_map(Term::as_column)
    }

    pub fn subqueries(&self) -> impl Iterator<Item = BlockId> {
        self.walk().filter_map(|term| match term {
            Term::Exists(block) | Term::Subquery(block) => Some(*block),
            _ => None,
        })
    }

    pub fn as_column(&self) -> Option<&ColumnRef> {
        match self {
            Term::Column(column) => Some(column),
            _ => None,
        }
    }

    pub fn as_call(&self) -> Option<&Call> {
        match self {
            Term::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn without_casts(&self) -> &Term {
        match self {
            Term::Cast(inner, _) => inner.without_casts(),
            other => other,
        }
    }

    /// A cast to text keeps values apart, and one to a date or an integer may not.
    pub fn without_lossless_cast(&self) -> &Term {
        match self {
            Term::Cast(inner, to) if ["text", "uuid", "bigint"].contains(&to.as_str()) => inner,
            other => other,
        }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.without_casts(), Term::Literal(_))
    }

    pub fn is_null(&self) -> bool {
        *self.without_casts() == Term::Literal(Literal::Null)
    }

    /// The parts that `AND` joins, however they nest.
    pub fn conjuncts(&self) -> Vec<&Term> {
        match self {
            Term::And(terms) => terms.iter().flat_map(Term::conjuncts).collect(),
            other => vec![other],
        }
    }

    /// The text of a number or a string, under any casts.
    pub fn constant(&self) -> Option<&str> {
        match self.without_casts() {
            Term::Literal(Literal::Number(text) | Literal::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// How many values a list or an array's literal has. Anything else is one value.
    pub fn items_written_out(&self) -> usize {
        match self.without_casts() {
            Term::List(items) => items.len(),
            Term::Literal(Literal::Text(array)) => array.split(',').count(),
            _ => 1,
        }
    }

    /// The sides of a comparison, both ways round, with the operator turned to match.
    pub fn comparisons(&self) -> Vec<(&Term, &str, &Term)> {
        let Term::Operator(operator, left, right) = self else {
            return Vec::new();
        };
        let turned = [
            ("=", "="),
            ("<>", "<>"),
            (SAME, SAME),
            ("<", ">"),
            (">", "<"),
            ("<=", ">="),
            (">=", "<="),
            ("@>", "<@"),
            ("<@", "@>"),
            ("&&", "&&"),
            ("@@", "@@"),
        ];
        let turned = turned
            .into_iter()
            .find(|(written, _)| written == operator)
            .map(|(_, turned)| (&**right, turned, &**left));
        std::iter::once((&**left, operator.as_str(), &**right))
            .chain(turned)
            .collect()
    }
}
