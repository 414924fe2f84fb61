//! How much of the catalog to read again after a statement, so that its cost does not grow with the schema.

use std::collections::HashSet;

use crate::card::{Card, Id, name};
use crate::sql::bind::effects::first_writer;
use crate::sql::{Statement, StatementKind};

const LONGEST_NAME: usize = 63;

pub enum Reach {
    All,
    /// What the open transaction has locked.
    Locked {
        except: Bystanders,
    },
}

/// What a statement leaves alone though the transaction has locked it: the objects with ids up to `last`, but for those
/// that are `involved`. From `first` on they are new, so their locks and their use do not matter either. The default
/// stands for none.
#[derive(Default)]
pub struct Bystanders {
    pub first: Id,
    pub last: Id,
    pub involved: Vec<Id>,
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
}

impl Bystanders {
    /// A transaction keeps all its locks, though a new table, index, column or constraint changes only the tables that it
    /// names and their heirs. Ids rise, so all between the first new table and the last is new too.
    fn of(statement: &Statement, base: &Card, card: &Card) -> Option<Self> {
        let makes_a_table = statement.starts_with("create table") && !runs_a_query(statement);
        let makes_an_index = statement.starts_with("create index") || statement.starts_with("create unique index");
        if !(makes_a_table || makes_an_index || statement.only_adds_to_a_table()) {
            return None;
        }
        let names: HashSet<&str> = statement.tokens.iter().filter_map(|token| token.identifier()).collect();
        // The server cuts a long name short, and decodes one that is written as `U&"..."`.
        let may_hide_a_name = names.iter().any(|name| name.len() > LONGEST_NAME) || statement.contains("u &");
        if may_hide_a_name || calls_own_function(statement, card) {
            return None;
        }
        let mut involved = Vec::new();
        for (name, table) in &card.tables {
            let is_an_heir = table.partition_of.is_some() || !table.inherits.is_empty();
            if is_an_heir && !makes_a_table || names.contains(name::last_part(name).as_str()) {
                involved.push(table.id);
            }
        }
        // A materialized view can have indexes too.
        involved.extend(card.views.values().filter(|view| view.materialized).map(|view| view.id));
        let last_existing = base.tables.values().map(|table| table.id).max();
        let ids = card.tables.values().map(|table| table.id);
        let last = ids.clone().max()?;
        let first = ids.filter(|id| Some(*id) > last_existing).min().unwrap_or(Id(last.0 + 1));
        Some(Self { first, last, involved })
    }
}

/// Whether a statement is a `SELECT` that makes no table, and calls no function of the schema's and none with effects.
pub fn is_plain_read(statement: &Statement, card: &Card) -> bool {
    statement.starts_with("select")
        && !statement.contains("into")
        && !calls_own_function(statement, card)
        && first_writer(calls(statement), card).is_none()
}

fn calls(statement: &Statement) -> impl Iterator<Item = &String> {
    statement.tokens.windows(2).filter(|pair| pair[1].is("(")).map(|pair| &pair[0].value)
}

fn calls_own_function(statement: &Statement, card: &Card) -> bool {
    calls(statement).any(|name| card.functions_named(name).next().is_some())
}

/// `CREATE TABLE ... AS` runs one, and `GENERATED ... AS` does not.
fn runs_a_query(statement: &Statement) -> bool {
    statement.tokens.iter().skip(2).any(|token| token.is_one_of(&["select", "execute", "table", "values"]))
}
