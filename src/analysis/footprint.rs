//! What some statements can reach. Only those tables get invented rows and only those objects are probed, so that a large
//! schema costs little.

use std::collections::BTreeSet;

use super::graph::{Graph, closure};
use super::inner::inner_statements;
use crate::card::name;
use crate::sql::bind::bind_statement;
use crate::sql::mentions::Mentions;
use crate::sql::plpgsql::Body;
use crate::sql::{Clause, Statement, StatementKind};

pub struct Footprint<'a> {
    graph: &'a Graph<'a>,
    statements: &'a [&'a Statement],
    /// The objects whose definition or privileges may change.
    pub defined: BTreeSet<String>,
    /// Those whose rows may change.
    written: BTreeSet<String>,
}

/// The tables of a footprint that is complete.
pub struct Tables<'a> {
    /// Those whose rows may be read or written.
    pub with_rows_in_reach: BTreeSet<&'a String>,
    /// Those, and any other that may be locked.
    pub lockable: BTreeSet<&'a String>,
}

impl<'a> Footprint<'a> {
    pub fn of(statements: &'a [&'a Statement], graph: &'a Graph) -> Self {
        let (mut defined, mut written) = (BTreeSet::new(), BTreeSet::new());
        let mut sequences = BTreeSet::new();
        for statement in statements {
            let names = statement.subject_names();
            let objects = names
                .iter()
                .flat_map(|written| graph.objects_called(written))
                .cloned();
            if statement.kind.is_data() && !statement.calls("setval") {
                written.extend(objects);
            } else {
                defined.extend(objects);
                sequences.extend(
                    names
                        .into_iter()
                        .map(|name| name.own)
                        .filter(|name| name.ends_with("_seq")),
                );
            }
            let is_a_wide_grant = statement.kind == StatementKind::Privileges
                && statement.is_about_no_single_object();
            if is_a_wide_grant || statement.publication_of_all_tables().is_some() {
                written.extend(graph.card.relations().map(|(name, _)| name.clone()));
            }
        }
        // The sequence of an identity column is not on the card.
        for (table, definition) in graph.card.tables.iter().filter(|_| !sequences.is_empty()) {
            let mut identities = definition
                .columns
                .iter()
                .filter(|column| column.identity == Some(true));
            if identities.any(|column| {
                sequences.contains(&format!("{}_{}_seq", name::last_part(table), column.name))
            }) {
                written.insert(table.clone());
            }
        }
        Self {
            graph,
            statements,
            defined,
            written,
        }
    }

    /// What is defined or written to, and all that depends on what is defined.
    pub fn affected(&self) -> BTreeSet<String> {
        &self.graph.dependants(&self.defined) | &(&self.defined | &self.written)
    }

    /// `None` if the footprint is incomplete: dynamic SQL can reach any table.
    pub fn tables(&self) -> Option<Tables<'a>> {
        let (graph, card) = (self.graph, self.graph.card);
        if self
            .statements
            .iter()
            .any(|statement| statement.kind.runs_code() && statement.has(Clause::DynamicSql))
        {
            return None;
        }
        let mut named: BTreeSet<&String> = self
            .statements
            .iter()
            .flat_map(|one| graph.objects_in(&one.text))
            .collect();
        named.extend(
            self.affected()
                .iter()
                .filter_map(|object| graph.objects_in(object).take(object)),
        );
        let (referrers, heirs) = (graph.referrers(), graph.heirs());
        let follows_references = self
            .statements
            .iter()
            .any(|statement| may_check_referrers(statement));
        // A write goes on to the tables that refer to its own, and sets off their triggers too.
        let used = closure(named, |object| {
            let mut next = graph.used_by(object);
            next.extend(heirs.get(object).into_iter().flatten());
            next.extend(
                referrers
                    .get(object)
                    .into_iter()
                    .flatten()
                    .filter(|_| follows_references),
            );
            next
        });
        let mut functions = used.iter().filter_map(|object| card.functions.get(*object));
        if functions.any(|function| Body::of_function(&function.definition).has_dynamic_sql()) {
            return None;
        }
        let with_rows_in_reach: BTreeSet<&String> = used
            .into_iter()
            .filter(|object| card.tables.contains_key(*object))
            .collect();

        let mut touched = with_rows_in_reach.clone();
        touched.extend(self.owners_of_named_parts());
        // To attach or drop a partition locks its parent and the default partition, and to drop a key locks its referrers.
        let family = |table: &'a String| {
            let parents = card.tables[table]
                .partition_of
                .iter()
                .chain(&card.tables[table].inherits);
            parents
                .filter(|parent| card.tables.contains_key(*parent))
                .chain(heirs.get(table).into_iter().flatten().copied())
        };
        let mut lockable = closure(touched, family);
        for table in lockable.clone() {
            lockable.extend(referrers.get(table).into_iter().flatten());
            let parents = card.tables[table].foreign_keys().into_iter();
            lockable
                .extend(parents.filter_map(|key| Some(card.tables.get_key_value(&key.parent)?.0)));
        }
        Some(Tables {
            with_rows_in_reach,
            lockable: closure(lockable, family),
        })
    }

    /// The tables of the indexes and the sequences that are named, and all tables for a statement about a whole schema.
    fn owners_of_named_parts(&self) -> impl Iterator<Item = &'a String> {
        let words: BTreeSet<String> = self
            .statements
            .iter()
            .flat_map(|one| one.executed_tokens().to_vec())
            .map(|token| token.value)
            .collect();
        let is_about_all = self
            .statements
            .iter()
            .any(|statement| statement.is_about_many_tables());
        let owners = self.graph.card.tables.iter().filter(move |(_, table)| {
            is_about_all
                || table
                    .indexes
                    .keys()
                    .chain(table.constraints.keys())
                    .any(|part| words.contains(part))
        });
        owners.map(|(name, _)| name)
    }
}

fn may_check_referrers(statement: &Statement) -> bool {
    let kind = statement.kind;
    kind.is_data()
        || kind.runs_code()
        || matches!(kind, StatementKind::Truncate | StatementKind::Copy)
        || !statement.retypings().is_empty()
}

/// The words of one statement, and of the code and the checks that it sets off, with the tables among them.
pub fn mentions(statement: &Statement, graph: &Graph, search_path: &[String]) -> Mentions {
    if !Mentions::matter_for(statement) {
        return Mentions::default();
    }
    all_mentions(statement, graph, search_path)
}

/// Also for a statement that by itself reads no row, such as one that defines a function.
pub fn all_mentions(statement: &Statement, graph: &Graph, search_path: &[String]) -> Mentions {
    let card = graph.card;
    let bound = bind_statement(statement, card, search_path).and_then(Result::ok);
    let inner = inner_statements(statement, bound.as_ref(), card, search_path).all;
    let mut mentions = Mentions::of(statement, inner.iter().map(|inner| inner.sql.as_str()));
    let mut objects: BTreeSet<&str> = mentions
        .written_names()
        .flat_map(|name| graph.objects_called(&name))
        .map(String::as_str)
        .collect();
    // A write to a view ends in a table that it does not name.
    objects.extend(bound.iter().flat_map(|bound| {
        bound
            .writes()
            .filter_map(|(block, _)| bound.written_table(block))
    }));
    for table in objects
        .into_iter()
        .filter(|object| card.tables.contains_key(*object))
    {
        mentions.add_table(table, &card.tables[table]);
    }
    mentions
}
