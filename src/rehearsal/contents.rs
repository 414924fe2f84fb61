//! Gives a sandbox its invented rows, and keeps track of what statements do to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::activity::Work;
use super::session::Answer;
use super::{Sandbox, rows, within_reach};
use crate::card::Id;
use crate::card::name::{self, QualifiedName};
use crate::error::Result;
use crate::ledger::Kind;
use crate::observation::{Noun, Observation, TableUse, Transition};
use crate::settings::Settings;
use crate::sql::{Clause, Statement, StatementKind, token};

/// A new table with more rows than this is no short list that a write can go by.
const MOST_ROWS_OF_A_LIST: i64 = 10_000;

/// What is known of the rows, as the pull request's statements change them.
#[derive(Clone, Default)]
pub struct Contents {
    /// How many each table has.
    pub rows: BTreeMap<Id, i64>,
    /// Tables for which no row could be invented.
    pub unfilled: BTreeSet<Id>,
    /// Tables that have had their turn to get rows.
    pub seeded: BTreeSet<Id>,
    /// Those of them that had rows already, by their names in production.
    pub filled_by_history: Arc<BTreeSet<QualifiedName>>,
    /// A transaction id. Older rows are the history's own.
    pub seeded_since: Option<u32>,
    /// Whether invented values have reached a table that the pull request creates.
    pub has_spread: bool,
    /// Columns added to existing tables that nothing has written to, so that every row has the same value.
    pub uniform: BTreeSet<(Id, Id)>,
    /// Those that were added without a value.
    pub added_as_null: BTreeSet<(Id, Id)>,
    /// Whether a new table may hold rows of an existing one. Its filter may have matched none of the invented ones.
    pub may_have_copied: bool,
    /// Existing tables, each with one that was read in full to insert into it.
    pub copies: Vec<(QualifiedName, QualifiedName)>,
}

impl Sandbox {
    /// The existing tables that have had no rows yet, by their names in production. Without statements, all of them.
    pub fn tables_to_seed(&self, statements: Option<&[&Statement]>) -> BTreeSet<QualifiedName> {
        let card = self.card();
        let tables = match statements {
            Some(statements) => within_reach::tables(statements, &card),
            None => card.tables.keys().cloned().collect(),
        };
        let waiting = tables
            .iter()
            .map(|table| card.tables[table].id)
            .filter(|id| !self.contents.seeded.contains(id));
        waiting
            .filter_map(|id| self.existing.get(&id).cloned())
            .collect()
    }

    /// Gives these tables committed rows, unless a fact says that they have none.
    pub fn seed(&mut self, tables: &BTreeSet<QualifiedName>, settings: &Settings) -> Result<()> {
        let empty = settings
            .facts
            .iter()
            .filter(|fact| fact.kind == Kind::RowEstimate && fact.rows() == Some(0));
        self.left_empty = empty.map(|fact| fact.object.clone()).collect();
        let bookkeeping = settings
            .in_code
            .as_ref()
            .map_or(&[][..], |in_code| &in_code.bookkeeping);
        self.left_empty.extend(
            tables
                .iter()
                .filter(|table| bookkeeping.contains(&name::last_part(table)))
                .cloned(),
        );
        let mut seeded = self.seed_in_batches(tables);
        if settings.in_code.is_some() {
            seeded = seeded.and_then(|()| {
                self.session
                    .batch(include_str!("queries/advance_sequences.sql"))
            });
        }
        self.session.conclude(seeded)
    }

    fn seed_in_batches(&mut self, wanted: &BTreeSet<QualifiedName>) -> Answer<()> {
        let card = self.card();
        let mut tables = Vec::new();
        for (name, table) in &card.tables {
            if self
                .existing
                .get(&table.id)
                .is_some_and(|in_production| wanted.contains(in_production))
            {
                self.contents.seeded.insert(table.id);
                tables.push(name.clone());
            }
        }
        self.reset_session()?;
        if self.contents.seeded_since.is_none() {
            self.contents.seeded_since = self.session.json("SELECT pg_current_xact_id()::xid")?;
        }
        let filled = rows::count_where_any(&mut self.session, &card, &tables)?;
        let names = filled
            .keys()
            .filter_map(|table| self.existing.get(table).cloned());
        Arc::make_mut(&mut self.contents.filled_by_history).extend(names);
        for some in rows::parents_first(&card, &tables).chunks(rows::TABLES_PER_TRANSACTION) {
            self.reconnect_if_needed()?;
            // Each foreign key is a join, and to try their orders takes longer than any order does.
            self.session
                .batch("BEGIN; SET LOCAL join_collapse_limit = 1")?;
            self.refill(some)?;
            self.session.batch("COMMIT")?;
        }
        self.session.batch("SELECT __sqlvouch.forget_statistics()")
    }

    /// Seeds those of these tables that existed before the pull request, and returns the SQL that did it.
    pub(super) fn refill(&mut self, tables: &[String]) -> Answer<String> {
        let card = self.card();
        let base_name = |table: &String| self.existing.get(&card.tables.get(table)?.id);
        let wants_rows =
            |table: &&String| base_name(table).is_some_and(|name| !self.left_empty.contains(name));
        let tables: Vec<String> = tables.iter().filter(wants_rows).cloned().collect();
        let script = rows::seed(&mut self.session, &card, &tables)?;
        let counts = rows::count(&mut self.session, &card, &tables)?;
        // A partitioned table has no rows of its own.
        for table in tables
            .iter()
            .map(|name| &card.tables[name])
            .filter(|table| table.partition_by.is_none())
        {
            if counts.get(&table.id) == Some(&0) {
                self.contents.unfilled.insert(table.id);
            } else {
                self.contents.unfilled.remove(&table.id);
            }
        }
        self.contents.rows.extend(counts);
        Ok(script)
    }

    pub(super) fn meets_invented_rows(&self, work: &BTreeMap<Id, Work>) -> bool {
        work.iter().any(|(table, work)| {
            work.scanned && (self.contents.has_spread || self.existing.contains_key(table))
        })
    }

    pub(super) fn track_contents(
        &mut self,
        statement: &Statement,
        work: &BTreeMap<Id, Work>,
        seen: &Observation,
    ) {
        let was_passed_over = |table: &Id| {
            let is_a_table = self
                .existing
                .get(table)
                .is_some_and(|name| self.base.tables.contains_key(&**name));
            is_a_table && !self.contents.seeded.contains(table)
        };
        self.has_missed_rows |= work.keys().any(was_passed_over);
        let named = |has_part: fn(&TableUse) -> bool| {
            work.iter()
                .filter(move |(_, work)| has_part(&work.usage))
                .filter_map(|(table, _)| self.existing.get(table).cloned())
        };
        let sources: Vec<QualifiedName> =
            named(|usage| usage.read_in_full && usage.inserted == 0).collect();
        let targets: Vec<QualifiedName> =
            named(|usage| usage.inserted > 1 && !usage.rewritten).collect();
        for target in targets {
            self.contents.copies.extend(
                sources
                    .iter()
                    .map(|source| (target.clone(), source.clone())),
            );
        }
        let fills_new_table = work.iter().any(|(table, work)| {
            !self.existing.contains_key(table) && work.usage.rows_written() > 0
        });
        self.contents.has_spread |= fills_new_table && self.meets_invented_rows(work);
        let may_fill_a_table =
            statement.has_any(&[Clause::Insert, Clause::SelectInto, Clause::FilledTable]);
        self.contents.may_have_copied |=
            self.contents.has_spread || may_fill_a_table && self.meets_invented_rows(work);
        let is_large_and_new = |(table, work): (&Id, &Work)| {
            !self.existing.contains_key(table)
                && work.usage.rows + work.usage.inserted > MOST_ROWS_OF_A_LIST
        };
        self.contents.may_have_copied |= work.iter().any(is_large_and_new);
        for (table, Work { usage, .. }) in work {
            let kept = if usage.truncated {
                0
            } else {
                usage.rows - usage.deleted
            };
            self.contents
                .rows
                .insert(*table, (kept + usage.inserted).max(0));
            if usage.truncated || usage.inserted > 0 {
                self.contents.unfilled.remove(table);
            }
        }
        let only_defines = statement.kind.defines() && !statement.has(Clause::Select);
        if !only_defines
            && statement.kind != StatementKind::Comment
            && !self.contents.uniform.is_empty()
        {
            // An update that matches no invented row may still fill the column on the real ones.
            let words = token::open_strings(&statement.executed_tokens());
            let is_named = |table: Id| {
                let Some((name, _)) = seen.after.relation_by_id(table) else {
                    return false;
                };
                let name = name::last_part(name);
                words
                    .iter()
                    .any(|word| word.value.eq_ignore_ascii_case(&name))
            };
            self.contents
                .uniform
                .retain(|(table, _)| !work.contains_key(table) && !is_named(*table));
        }
        for change in seen
            .changes
            .iter()
            .filter(|change| change.noun == Noun::Column)
        {
            let column = (change.owner_id, change.column_id.unwrap_or_default());
            if change.transition == Transition::Added {
                self.contents.uniform.insert(column);
                let added = seen
                    .after
                    .relation(&change.owner_after)
                    .and_then(|table| table.column_by_id(column.1));
                if added.is_some_and(|added| added.default.is_none() && added.generation.is_none())
                {
                    self.contents.added_as_null.insert(column);
                }
            } else if statement.has(Clause::Using) {
                self.contents.uniform.remove(&column);
            }
        }
    }
}
