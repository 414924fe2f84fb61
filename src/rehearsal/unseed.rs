//! Takes the invented rows out again, so that a sandbox is what replaying its migrations would have made.

use std::collections::BTreeMap;

use super::session::Answer;
use super::{Sandbox, rows};
use crate::card::Id;
use crate::card::name::qualified_sql;
use crate::error::Result;
use crate::sql::quote_literal;

pub struct Untouched {
    /// How many rows the history itself has left in each table that has any.
    rows: BTreeMap<Id, i64>,
    /// A JSON object with `[last_value, is_called]` for the id of each sequence.
    sequences: String,
}

impl Sandbox {
    /// Call it before any row is invented, or `unseed` will decline.
    pub fn note_untouched(&mut self) -> Result<()> {
        // The history may have hidden a table from us. Then its next migration gets a new sandbox.
        self.untouched = self.read_untouched().ok();
        self.session.check_machine()
    }

    /// Whether a table that got invented rows had rows of the history's, or may have had.
    pub fn has_mixed_rows(&self) -> bool {
        let is_mixed = |untouched: &Untouched| {
            untouched
                .rows
                .keys()
                .any(|table| self.contents.seeded.contains(table))
        };
        self.untouched.as_ref().is_none_or(is_mixed)
    }

    /// Returns whether each table and sequence is as it was, and each new one empty or unused. Then the schema as it is
    /// now is the base. If not, discard the sandbox.
    pub fn unseed(&mut self) -> Result<bool> {
        let Some(untouched) = self.untouched.take() else {
            return Ok(false);
        };
        let is_restored = self.is_whole() && self.restore(&untouched).unwrap_or(false);
        self.session.check_machine()?;
        if is_restored {
            self.untouched = Some(untouched);
            self.take_card_as_base();
        }
        Ok(is_restored)
    }

    fn read_untouched(&mut self) -> Answer<Untouched> {
        let sequences: Option<BTreeMap<u32, String>> = self.session.json(
            "SELECT json_object_agg(seqrelid, seqrelid::regclass) FROM pg_catalog.pg_sequence",
        )?;
        let position = |(id, name)| {
            format!("'{id}', (SELECT json_build_array(last_value, is_called)::text FROM {name})")
        };
        let positions: Vec<String> = sequences.into_iter().flatten().map(position).collect();
        let sequences = self.session.text(&format!(
            "SELECT json_object(ARRAY[{}]::text[])",
            positions.join(", ")
        ))?;
        Ok(Untouched {
            rows: self.count_all_rows()?,
            sequences,
        })
    }

    fn count_all_rows(&mut self) -> Answer<BTreeMap<Id, i64>> {
        let tables: Vec<String> = self.catalog.card.tables.keys().cloned().collect();
        rows::count_where_any(&mut self.session, &self.catalog.card, &tables)
    }

    fn restore(&mut self, untouched: &Untouched) -> Answer<bool> {
        let card = self.card();
        let seeded = card
            .tables
            .iter()
            .filter(|(_, table)| self.contents.seeded.contains(&table.id));
        let seeded: Vec<String> = seeded.map(|(name, _)| name.clone()).collect();
        self.reset_session()?;
        if let Some(since) = self.contents.seeded_since
            && !seeded.is_empty()
        {
            // A row of the history's that was written anew goes too, and is missed in the count.
            self.session.batch(&rows::delete_since(since, &seeded))?;
            // The planner goes by the size of a table's file.
            let names: Vec<String> = seeded.iter().map(|table| qualified_sql(table)).collect();
            self.session.batch(&format!(
                "VACUUM (PROCESS_TOAST false) {}",
                names.join(", ")
            ))?;
            self.session
                .batch("SELECT __sqlvouch.forget_statistics()")?;
            self.catalog
                .overlook_vacuum(&mut self.session, &self.contents.seeded)?;
        }
        self.session.batch(&format!(
            "SELECT setval(seqrelid, coalesce((was ->> 0)::bigint, seqstart), coalesce((was ->> 1)::boolean, false)) \
             FROM pg_catalog.pg_sequence, CAST({}::json ->> seqrelid::text AS json) was",
            quote_literal(&untouched.sequences)
        ))?;
        Ok(self.count_all_rows()? == untouched.rows)
    }
}
