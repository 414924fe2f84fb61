//! How much of the catalog to read again after a statement, so that its cost does not grow with the schema.

use std::collections::HashSet;

use super::catalog::id_list;
use crate::card::{Card, Id, name};
use crate::sql::bind::effects::first_writer;
use crate::sql::{Statement, StatementKind};

#[derive(Clone, PartialEq)]
pub enum Reach {
    All,
    /// What the open transaction has locked.
    Locked {
        except: Bystanders,
    },
}

/// The objects with ids from `first` to `last`, but for those that are `involved`. The default stands for none.
#[derive(Clone, Default, PartialEq)]
pub struct Bystanders {
    first: Id,
    last: Id,
    involved: Vec<Id>,
}

impl Reach {
    /// `base` is the schema before the pull request, and `card` the one that the statement meets.
    pub fn of(statement: &Statement, base: &Card, card: &Card) -> Self {
        use StatementKind::{Alter, Comment, Create, Delete, Drop, Insert, Update};
        // A `GRANT` locks nothing, and a block of code can give its locks back.
        let keeps_its_locks = matches!(statement.kind, Alter | Create | Drop | Comment | Insert | Update | Delete);
        if !keeps_its_locks && !is_plain_read(statement, card) {
            return Self::All;
        }
        Self::Locked { except: Bystanders::of(statement, base, card).unwrap_or_default() }
    }

    /// The start of a call to one of our paired functions.
    pub fn call(&self, function: &str) -> String {
        match self {
            Self::All => format!("SELECT __sqlvouch.{function}_of_all('{{}}'"),
            Self::Locked { except: Bystanders { first, last, involved } } => format!(
                "SELECT __sqlvouch.{function}_of(__sqlvouch.locked('{}', '{}', {})::pg_catalog.oid[]",
                first.0,
                last.0,
                id_list(involved)
            ),
        }
    }
}

impl Bystanders {
    /// A transaction keeps its lock on all that it has made, though a new table, index or foreign key changes only the
    /// tables that it names and their partitions. Ids rise, so all between the first new table and the last is new too.
    fn of(statement: &Statement, base: &Card, card: &Card) -> Option<Self> {
        let makes_a_table = statement.starts_with("create table") && !runs_a_query(statement);
        let makes_an_index = statement.starts_with("create index") || statement.starts_with("create unique index");
        if !(makes_a_table || makes_an_index || statement.only_adds_a_foreign_key()) {
            return None;
        }
        let last_existing = base.tables.values().map(|table| table.id).max();
        let new_tables = card.tables.iter().filter(|(_, table)| Some(table.id) > last_existing);
        let ids = new_tables.clone().map(|(_, table)| table.id);
        let names: HashSet<&str> = statement.tokens.iter().filter_map(|token| token.identifier()).collect();
        let mut involved = Vec::new();
        for (name, table) in new_tables {
            if names.contains(name::last_part(name).as_str()) || !makes_a_table && table.partition_of.is_some() {
                involved.push(table.id);
            }
        }
        // A materialized view can have indexes too.
        involved.extend(card.views.values().filter(|view| view.materialized).map(|view| view.id));
        Some(Self { first: ids.clone().min()?, last: ids.max()?, involved })
    }
}

/// Whether a statement is a `SELECT` that makes no table, and calls no function of the schema's and none with effects.
pub fn is_plain_read(statement: &Statement, card: &Card) -> bool {
    let calls = statement.tokens.windows(2).filter(|pair| pair[1].is("(")).map(|pair| &pair[0].value);
    statement.starts_with("select")
        && !statement.contains("into")
        && calls.clone().all(|name| card.functions_named(name).next().is_none())
        && first_writer(calls, card).is_none()
}

/// `CREATE TABLE ... AS` runs one, and `GENERATED ... AS` does not.
fn runs_a_query(statement: &Statement) -> bool {
    statement.tokens.iter().skip(2).any(|token| token.is_one_of(&["select", "execute", "table", "values"]))
}
