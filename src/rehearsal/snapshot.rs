//! What the card does not show of the tables that have rows: their values, and what is attached to their columns.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Sandbox;
use super::session::Answer;
use crate::card::name::{self, qualified_sql};
use crate::error::Result;
use crate::sql::quote_literal;

/// By the tables' names.
pub type Snapshot = BTreeMap<String, TableSnapshot>;

#[derive(Deserialize)]
pub struct TableSnapshot {
    /// The condition that the rows of a partition meet.
    pub partition_check: Option<String>,
    pub columns: BTreeMap<String, ColumnSnapshot>,
}

#[derive(Deserialize, PartialEq)]
pub struct ColumnSnapshot {
    /// Of its values, in any order.
    pub checksum: Option<i64>,
    /// How many rows, values and distinct values it has.
    pub counts: [i64; 3],
    pub comment: Option<String>,
    pub grants: Option<String>,
}

impl Sandbox {
    /// `None` if the server cannot give one.
    pub fn snapshot(&mut self) -> Result<Option<Snapshot>> {
        let snapshot = self.read_snapshot();
        self.session.check_machine()?;
        Ok(snapshot.ok())
    }

    fn read_snapshot(&mut self) -> Answer<Snapshot> {
        self.reset_session()?;
        let mut snapshot = Snapshot::new();
        for (name, table) in &self.card().tables {
            if !self.contents.rows.contains_key(&table.id) && self.existing.contains_key(&table.id) {
                continue;
            }
            let oid = format!("{}::regclass", quote_literal(&qualified_sql(name)));
            let of_column = |column: &crate::card::Column| {
                let value = format!("{}::text", name::quote(&column.name));
                let attribute =
                    format!("FROM pg_attribute WHERE attrelid = {oid} AND attname = {}", quote_literal(&column.name));
                format!(
                    "jsonb_build_object({}, (SELECT jsonb_build_object('checksum', sum(hashtext({value} COLLATE \"C\")), \
                     'counts', ARRAY[count(*), count({value}), count(DISTINCT {value} COLLATE \"C\")]) FROM ONLY {}) || \
                     (SELECT jsonb_build_object('comment', col_description(attrelid, attnum), 'grants', attacl::text) {attribute}))",
                    quote_literal(&column.name),
                    qualified_sql(name)
                )
            };
            let columns: String = table.columns.iter().map(|column| format!(" || {}", of_column(column))).collect();
            let query = format!(
                "SELECT jsonb_build_object('partition_check', pg_get_partition_constraintdef({oid}), 'columns', '{{}}'::jsonb{columns})"
            );
            snapshot.insert(name.clone(), self.session.json(&query)?);
        }
        Ok(snapshot)
    }
}
