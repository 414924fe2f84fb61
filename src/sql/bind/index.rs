//! Whether an index can serve a filter, judged from the card.

use std::collections::BTreeSet;

use super::term::SAME;
use super::{Block, Bound, Literal, SourceId, Term};
use crate::card::keys::{IndexShape, key_column};
use crate::card::{Card, name};
use crate::sql::token::{self, Class};

const ORDERED: [&str; 6] = ["=", "in", "<", "<=", ">", ">="];
const PATTERNS: [&str; 4] = ["like", "ilike", "~", "~*"];

/// How one table of a block is reached.
pub struct Access<'a> {
    pub source: SourceId,
    pub table: &'a str,
    /// The table's columns in conditions on it alone. Join conditions are not a filter.
    pub filtered: BTreeSet<&'a str>,
    pub index: Option<String>,
}

/// A condition is served when it compares an index's first key with something known by then:
/// a constant, or a column of a table that has itself been narrowed down.
pub fn accesses<'a>(bound: &'a Bound, block: &'a Block, card: &Card) -> Vec<Access<'a>> {
    let mut found: Vec<Access> = Vec::new();
    for &source in &block.sources {
        let Some(table) = bound.table_of(source) else { continue };
        let is_alone = |condition: &&Term| {
            condition.columns().all(|column| column.source == source || !block.sources.contains(&column.source))
        };
        let columns = block.conditions_on(source).filter(is_alone).flat_map(Term::columns);
        let filtered = columns.filter(|column| column.source == source).map(|column| column.name.as_str()).collect();
        found.push(Access { source, table, filtered, index: None });
    }
    let mut narrowed: BTreeSet<SourceId> =
        block.sources.iter().copied().filter(|source| bound.table_of(*source).is_none()).collect();
    loop {
        let known = narrowed.len();
        for access in found.iter_mut().filter(|access| access.index.is_none()) {
            let is_known = |term: &Term| {
                bound
                    .reads(term)
                    .iter()
                    .all(|column| narrowed.contains(&column.source) || !block.sources.contains(&column.source))
            };
            let mut indexes = card.relation(access.table).map(|table| table.all_indexes()).unwrap_or_default();
            indexes.retain(|index| {
                index.valid && index.predicate.iter().all(|predicate| implies(block, access.source, predicate))
            });
            let is_filtered = |column: &String| access.filtered.contains(column.as_str());
            indexes.sort_by_key(|index| {
                (!index.columns().is_some_and(|columns| columns.iter().all(is_filtered)), !index.unique)
            });
            let usable =
                || block.conditions_on(access.source).filter(|condition| !widens_column(bound, card, condition));
            let among = |indexes| usable().find_map(|condition| serving(condition, access.source, indexes, &is_known));
            let by_key = indexes.chunks(1).chain([&indexes[..]]).find_map(among);
            // A partial index holds only the rows that its predicate admits, whatever its keys.
            if let Some(index) = by_key.or_else(|| indexes.iter().find(|index| index.predicate.is_some())) {
                access.index = Some(name::sibling(access.table, &index.name));
                narrowed.insert(access.source);
            }
        }
        if narrowed.len() == known {
            return found;
        }
    }
}

/// The server casts an integer column that meets a fraction, and then no index on it applies.
fn widens_column(bound: &Bound, card: &Card, condition: &Term) -> bool {
    let is_fraction = |value: &Term| match value {
        Term::Cast(_, to) => ["numeric", "decimal", "real", "double", "float"].iter().any(|name| to.starts_with(name)),
        other => matches!(other, Term::Literal(Literal::Number(number)) if number.contains('.')),
    };
    let is_integer = |key: &Term| {
        key.as_column()
            .and_then(|column| bound.trace(column, card))
            .is_some_and(|(_, column)| ["smallint", "integer", "bigint"].contains(&column.data_type.as_str()))
    };
    condition.comparisons().into_iter().any(|(key, _, value)| is_integer(key) && is_fraction(value))
}

fn serving<'i>(
    condition: &Term,
    source: SourceId,
    indexes: &'i [IndexShape],
    is_known: &dyn Fn(&Term) -> bool,
) -> Option<&'i IndexShape> {
    let with = |key: &Term, operator: &str, value: &Term| {
        indexes
            .iter()
            .find(|index| is_known(value) && starts_at(index, key, source) && supports(index, operator, value))
    };
    let nothing = Term::Literal(Literal::Null);
    match condition {
        Term::And(terms) => terms.iter().find_map(|term| serving(term, source, indexes, is_known)),
        // `$1 IS NULL OR a = $1` is served when it filters at all.
        Term::Or(terms) => {
            let arms = terms.iter().filter(|term| {
                term.columns().next().is_some() || !term.walk().any(|part| matches!(part, Term::Parameter(_)))
            });
            arms.map(|term| serving(term, source, indexes, is_known)).collect::<Option<Vec<_>>>()?.pop()
        }
        Term::Between(key, low, high) => with(key, "<", low).or_else(|| with(key, "<", high)),
        Term::IsNull(key) => with(key, "<", &nothing),
        Term::Column(_) => with(condition, "=", &nothing),
        Term::Not(inner) if matches!(**inner, Term::Column(_)) => with(inner, "=", &nothing),
        other => other.comparisons().into_iter().find_map(|(key, operator, value)| match key {
            Term::List(keys) => keys
                .iter()
                .take(if ["=", "in"].contains(&operator) { keys.len() } else { 1 })
                .find_map(|key| with(key, operator, value)),
            key => with(key, operator, value),
        }),
    }
}

fn starts_at(index: &IndexShape, term: &Term, source: SourceId) -> bool {
    // Only a B-tree must be entered by its first key.
    let usable = if index.method == "btree" { 1 } else { index.keys.len() };
    index.keys.iter().take(usable).any(|key| match key_column(key) {
        Some(name) => term.as_column().is_some_and(|column| column.source == source && column.name == name),
        None => is_expression(term, source, key),
    })
}

fn supports(index: &IndexShape, operator: &str, value: &Term) -> bool {
    let has_class = |class: &str| index.keys.iter().any(|key| key.contains(class));
    match index.method.as_str() {
        "btree" if operator == "like" => {
            has_class("pattern_ops")
                && !matches!(value.without_casts(), Term::Literal(Literal::Text(pattern)) if pattern.starts_with(['%', '_']))
        }
        "btree" | "brin" => ORDERED.contains(&operator),
        "hash" => operator == "=" || operator == "in",
        _ if PATTERNS.contains(&operator) => has_class("trgm_ops"),
        "gin" if has_class("jsonb_path_ops") => ["@>", "@?", "@@"].contains(&operator),
        "gin" => !["<>", "<", "<=", ">", ">=", "is not", SAME].contains(&operator),
        _ => !["<>", "is not", SAME].contains(&operator),
    }
}

/// The names, operators and strings of the server's spelling of an expression, without the casts that it adds.
fn words_of_text(text: &str) -> BTreeSet<String> {
    let tokens = token::scan(text).tokens;
    let mut words = BTreeSet::new();
    let mut in_cast = false;
    for token in &tokens {
        let is_type_word =
            token.class == Class::Word && !["and", "or", "is", "not", "in", "any"].contains(&token.value.as_str());
        in_cast = token.is("::") || in_cast && (is_type_word || token.is(".") || token.class == Class::QuotedName);
        let is_noise = ["(", ")", "[", "]", ",", ".", "and", "is", "asc", "desc", "array", "public", "true"]
            .iter()
            .any(|word| token.is(word));
        if !in_cast && !is_noise && !token.value.ends_with("_ops") {
            words.insert(if token.is("any") { "=".into() } else { token.value.clone() });
        }
    }
    words
}

fn words_of_term(term: &Term) -> BTreeSet<String> {
    let words = term.walk().filter_map(|term| match term {
        Term::Column(column) => Some(column.name.as_str()),
        Term::Call(call) => Some(call.name.as_str()),
        Term::Operator(operator, ..) if operator == "in" => Some("="),
        Term::Operator(operator, ..) => Some(operator),
        Term::Literal(Literal::Text(text) | Literal::Number(text)) => Some(text),
        Term::Literal(Literal::Bool(false)) => Some("false"),
        Term::Parameter(name) => Some(name),
        Term::IsNull(_) => Some("null"),
        Term::Not(_) => Some("not"),
        Term::Or(_) => Some("or"),
        _ => None,
    });
    words.map(str::to_owned).collect()
}

/// Whether a term is the expression that an index key spells.
pub(super) fn is_expression(term: &Term, source: SourceId, key: &str) -> bool {
    term.as_column().is_none()
        && term.columns().all(|column| column.source == source)
        && words_of_term(term) == words_of_text(key)
}

/// Whether the conditions on a source repeat every part of a partial index's predicate.
pub(super) fn implies(block: &Block, source: SourceId, predicate: &str) -> bool {
    let own =
        || block.conditions_on(source).filter(|condition| condition.columns().any(|column| column.source == source));
    predicate.split(" AND ").map(|part| plain_boolean(words_of_text(part))).all(|wanted| {
        own().any(|condition| {
            // Any comparison with a column says that it is not null.
            let not_null = |(key, _, _): (&Term, &str, &Term)| {
                words_of_term(&Term::Not(Box::new(Term::IsNull(Box::new(key.clone()))))) == wanted
            };
            plain_boolean(words_of_term(condition)) == wanted || condition.comparisons().into_iter().any(not_null)
        })
    })
}

/// `a = true` is `a`, and `a = false` is `NOT a`.
fn plain_boolean(mut words: BTreeSet<String>) -> BTreeSet<String> {
    let is_false = words.len() <= 3 && !words.contains("not") && words.remove("false");
    if words.len() == 2 {
        words.remove("=");
    }
    words.extend(is_false.then(|| "not".to_owned()));
    words
}
