//! Facts whose table is a pattern, as in `row_estimate *.* 100000`. Each table takes the most specific one that fits it.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobMatcher};

use crate::card::Card;
use crate::card::name::{self, QualifiedName, split_outside};
use crate::ledger::Kind;
use crate::ledger::facts::{Fact, Value};

pub struct Pattern<'a> {
    pub fact: &'a Fact,
    schema: GlobMatcher,
    table: GlobMatcher,
    column: Option<String>,
    /// How many characters it spells out, of the table's name and of the schema's.
    specificity: (usize, usize),
}

/// In quotes a star is part of a name.
fn has_a_star(part: &str) -> bool {
    !part.starts_with('"') && part.contains('*')
}

fn matcher(part: &str) -> Option<GlobMatcher> {
    let pieces: Vec<String> = if has_a_star(part) {
        part.split('*').map(globset::escape).collect()
    } else {
        vec![globset::escape(&name::last_part(part))]
    };
    let glob = GlobBuilder::new(&pieces.join("*"))
        .case_insensitive(!part.starts_with('"'))
        .build();
    Some(glob.ok()?.compile_matcher())
}

impl<'a> Pattern<'a> {
    /// `None` for a fact that names one object.
    pub fn of(fact: &'a Fact) -> Option<Self> {
        let (schema, table, column) = match split_outside(&fact.object, '.')[..] {
            [table] => ("*", table, None),
            [schema, table] => (schema, table, None),
            [schema, table, column] => (schema, table, Some(name::last_part(column))),
            _ => return None,
        };
        if !split_outside(&fact.object, '.')
            .into_iter()
            .take(2)
            .any(has_a_star)
        {
            return None;
        }
        let spelled = |part: &str| {
            part.chars()
                .filter(|character| !"*\"".contains(*character))
                .count()
        };
        let specificity = (spelled(table), spelled(schema));
        Some(Self {
            fact,
            schema: matcher(schema)?,
            table: matcher(table)?,
            column,
            specificity,
        })
    }

    pub fn fits(&self, table: &str, card: &Card) -> bool {
        let has_column = |column: &String| {
            card.relation(table)
                .is_some_and(|table| table.column(column).is_some())
        };
        let has_its_columns = self
            .column
            .iter()
            .chain(&self.fact.required_column())
            .all(has_column);
        matches!(&name::parts(table)[..], [schema, own] if self.schema.is_match(schema) && self.table.is_match(own))
            && has_its_columns
    }

    /// Of two that are as specific, the more cautious wins.
    fn rank(&self) -> impl Ord + use<> {
        (
            self.specificity,
            self.fact.rows(),
            self.fact.value == Value::Flag(true),
        )
    }

    fn object(&self, table: &str) -> QualifiedName {
        (&self
            .column
            .as_ref()
            .map_or(table.to_owned(), |column| name::member(table, column)))
            .into()
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let can_be_many = matches!(self.fact.kind, Kind::Note | Kind::RequiredFilter);
        self.fact.kind == other.fact.kind && self.column == other.column && !can_be_many
    }
}

/// One fact for each table that a pattern wins. `named` has the facts that name their object. Those that are too old
/// count among them and among the patterns: a table that was large is not small because nobody has measured it since.
pub fn expand(
    patterns: &[Pattern],
    named: &[Fact],
    card: &Card,
    is_stale: impl Fn(&Fact) -> bool,
) -> Vec<Fact> {
    let named: BTreeSet<(Kind, &QualifiedName)> =
        named.iter().map(|fact| (fact.kind, &fact.object)).collect();
    let mut facts = Vec::new();
    for (table, _) in card.relations() {
        for pattern in patterns
            .iter()
            .filter(|pattern| pattern.fits(table, card) && !is_stale(pattern.fact))
        {
            // A partition has its parent's facts, unless its own are more specific.
            let is_beaten_at = |relative: &str| {
                let is_named = named.contains(&(pattern.fact.kind, &pattern.object(relative)));
                let mut rivals = patterns
                    .iter()
                    .filter(|other| other.conflicts_with(pattern) && other.fits(relative, card));
                is_named && pattern.conflicts_with(pattern)
                    || rivals.any(|other| {
                        other.rank() > pattern.rank()
                            || relative != table && other.rank() == pattern.rank()
                    })
            };
            let parent = |table: &&str| card.relation(table)?.partition_of.as_deref();
            let is_inherited = matches!(
                pattern.fact.kind,
                Kind::RowEstimate | Kind::TableBytes | Kind::HotTable
            );
            let mut family = std::iter::successors(Some(table.as_str()), parent)
                .take(if is_inherited { 16 } else { 1 });
            if !family.any(is_beaten_at) {
                let origin = format!("{}, as {}", pattern.fact.origin, pattern.fact.object);
                facts.push(Fact {
                    object: pattern.object(table),
                    origin,
                    ..pattern.fact.clone()
                });
            }
        }
    }
    facts
}
