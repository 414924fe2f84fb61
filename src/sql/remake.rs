//! The SQL that drops what `IF NOT EXISTS` has found, and makes it as the statement defines it.

use super::names::leading_name;
use super::shape::{ActionKind, Shape};

use super::{Statement, token};
use crate::card::name;

pub struct Remaking {
    /// The object's own name, as the server's notice has it.
    pub name: String,
    pub drop: String,
    pub make: String,
}

impl Statement {
    /// One for each table, index or column that it makes unless that exists.
    pub fn remakings(&self) -> Vec<Remaking> {
        // The options of an identity are on no card.
        if self.contains("identity (") {
            return Vec::new();
        }
        match self.shape() {
            Shape::CreateIndex(index) => {
                let schema = &index.table.parts[..index.table.parts.len().saturating_sub(1)];
                let of_index = index.name.map(|name| Remaking {
                    name: name.last().to_owned(),
                    drop: format!("DROP INDEX {}", spelled(&[schema, &name.parts].concat())),
                    make: self.text.clone(),
                });
                Vec::from_iter(of_index)
            }
            Shape::AlterTable(alter) => {
                let head = &self.text[alter.head];
                let of_columns = alter.actions.into_iter().filter_map(|action| {
                    let ActionKind::AddColumn { column, .. } = action.kind else {
                        return None;
                    };
                    Some(Remaking {
                        name: column.last().to_owned(),
                        drop: format!("{head} DROP COLUMN {} CASCADE", spelled(&column.parts)),
                        make: format!("{head} {}", &self.text[action.range]),
                    })
                });
                of_columns.collect()
            }
            _ => Vec::from_iter(self.remaking_of_table()),
        }
    }

    /// A skipped `CREATE TABLE AS` also skips its rows, which no card shows.
    fn remaking_of_table(&self) -> Option<Remaking> {
        if !self.starts_with("create table if not exists") || self.filled_table().is_some() {
            return None;
        }
        let name = leading_name(&self.tokens[5..]);
        let parts = Vec::from_iter(
            name.iter()
                .filter_map(token::Token::identifier)
                .map(str::to_owned),
        );
        Some(Remaking {
            name: parts.last()?.clone(),
            drop: format!("DROP TABLE {} CASCADE", spelled(&parts)),
            make: self.text.clone(),
        })
    }
}

fn spelled(parts: &[String]) -> String {
    Vec::from_iter(parts.iter().map(|part| name::quote(part))).join(".")
}
