//! All that the rules may know of one statement.

use std::collections::BTreeMap;

use crate::card::{Card, Relation, name};
use crate::change::{BrokenQuery, Change, Noun, Observation, Profile, Settings};
use crate::ledger::facts::Fact;
use crate::ledger::{Kind, Ledger, Question, code};
use crate::sql::bind::Bound;
use crate::sql::{Statement, quote_literal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Migration,
    Queries,
    /// A seed, a script or a template.
    Script,
}

pub struct Case<'a> {
    pub statement: &'a Statement,
    pub file: FileKind,
    pub seen: &'a Observation,
    /// For a query or a data statement: its shape, or why the parser cannot read it.
    pub binding: Option<&'a Result<Bound, String>>,
    /// The schema before and after the whole pull request.
    pub base: &'a Card,
    pub end: &'a Card,
    /// False for an excerpt or a history with gaps, where what is missing may well exist.
    pub is_complete: bool,
    pub is_excerpt: bool,
    pub settings: &'a Settings,
    pub broken_queries: &'a [BrokenQuery],
    /// Indexes without which a query file's filter has none, each with the place of such a query.
    pub needed_indexes: &'a BTreeMap<String, String>,
}

impl Case<'_> {
    pub fn bound(&self) -> Option<&Bound> {
        self.binding?.as_ref().ok()
    }

    /// The schema that the statement meets.
    pub fn card(&self) -> &Card {
        &self.seen.before
    }

    pub fn is_read_only_profile(&self) -> bool {
        self.settings.profile == Profile::ReadOnly && self.file != FileKind::Migration
    }

    /// What a table was called before the pull request, if it was there.
    pub fn existing_name<'b>(&'b self, table: &'b str) -> Option<&'b str> {
        let id = self.card().relation(table)?.id.0;
        // A card that no server has seen has no ids.
        if self.base.relation(table).is_some_and(|same| same.id.0 == id) {
            Some(table)
        } else {
            Some(self.base.relation_by_id(id)?.0)
        }
    }

    /// The changes to a relation, or to a column, that was there before the pull request, each with that relation.
    pub fn changes_to_existing(&self) -> impl Iterator<Item = (&Change, &Relation)> {
        self.seen.changes.iter().filter_map(|change| {
            let (_, old) = self.base.relation_by_id(change.id.0).filter(|_| change.noun != Noun::Privilege)?;
            change
                .id
                .1
                .is_none_or(|number| old.columns.iter().any(|column| column.id.0 == number))
                .then_some((change, old))
        })
    }

    /// The changed relation as the whole pull request leaves it. The ids of new objects do not last.
    pub fn at_end(&self, change: &Change) -> Option<&Relation> {
        self.end
            .relation_by_id(change.id.0)
            .map(|(_, relation)| relation)
            .or_else(|| self.end.relation(&change.owner_after))
    }

    /// A partition without a fact of its own has its parent's.
    pub fn table_fact(&self, kind: Kind, table: &str) -> Option<&Fact> {
        let first = self.existing_name(table).filter(|_| !self.base.tables.contains_key(table)).unwrap_or(table);
        let family = std::iter::successors(Some(first), |table| self.base.relation(table)?.partition_of.as_deref());
        family.take(16).find_map(|table| self.settings.fact(kind, table))
    }

    pub fn hot(&self, table: &str) -> Option<&Fact> {
        self.table_fact(Kind::HotTable, table).filter(|fact| fact.value == "true")
    }

    pub fn is_small(&self, table: &str) -> bool {
        let rows = self.table_fact(Kind::RowEstimate, table).and_then(Fact::number);
        rows.is_some_and(|rows| rows <= self.settings.small_table_rows) && self.hot(table).is_none()
    }

    pub fn cite_size(&self, ledger: &Ledger, table: &str) -> Vec<String> {
        let facts = [Kind::RowEstimate, Kind::HotTable].into_iter().filter_map(|kind| self.table_fact(kind, table));
        facts.flat_map(|fact| ledger.cite(fact.kind, &fact.object)).collect()
    }

    /// Never deciding: a proven hazard stays a finding while only its size is unknown.
    pub fn ask_size(&self, table: &str) -> Option<Question> {
        self.table_fact(Kind::RowEstimate, table).is_none().then(|| Question {
            name: format!("{table}_row_estimate"),
            text: format!(
                "How many rows does {} have? Up to {} count as small.",
                code(table),
                self.settings.small_table_rows
            ),
            query: Some(size_query(table)),
            assume: Some(format!("row_estimate {table} ROWS")),
            ..Question::default()
        })
    }

    /// For what an excerpt leaves out.
    pub fn ask_card(&self, object: &str, kind: Kind, what: &str, query: String) -> Question {
        Question {
            name: format!("{object}_{kind}"),
            deciding: self.is_excerpt,
            text: format!(
                "{what} The card is not complete and does not say. Add it to the card, or commit the output of `sqlvouch card export`."
            ),
            query: Some(query),
            ..Question::default()
        }
    }

    pub fn ask_indexes(&self, table: &str, what: &str) -> Question {
        let query = format!(
            "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = {}::regclass;",
            quote_literal(&name::qualified_sql(table))
        );
        self.ask_card(table, Kind::IndexExists, what, query)
    }
}

/// The planner's estimate, which costs production nothing to give.
pub fn size_query(table: &str) -> String {
    format!(
        "SELECT reltuples::bigint FROM pg_class WHERE oid = {}::regclass;",
        quote_literal(&name::qualified_sql(table))
    )
}

pub fn cite_change(ledger: &Ledger, change: &Change) -> Vec<String> {
    ledger.cite(Kind::SchemaChange, &change.object())
}

pub fn cite_shape(ledger: &Ledger) -> Vec<String> {
    ledger.cite_all(Kind::StatementShape)
}

/// The rows of a kind about a table's members, such as its keys.
pub fn cite_members(ledger: &Ledger, kind: Kind, table: &str) -> Vec<String> {
    let prefix = format!("{table}.");
    ledger.given(kind).filter(|row| row.entry.object.starts_with(&prefix)).map(|row| row.id.clone()).collect()
}
