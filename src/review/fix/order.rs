//! Whether long work can be done before the author's transaction or after it, with the same result and no moment in which
//! the application is worse off. Whatever is not known to be harmless forbids the move.

use super::Original;
use crate::card::{Column, Id, name};
use crate::error::{Error, Result};
use crate::ledger::code;
use crate::observation::{Change, Noun, Transition};
use crate::sql::{Statement, StatementKind, token};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Before,
    After,
}

/// What the application meets of a piece of long work.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// An index that only makes queries quicker.
    Speeds,
    /// A unique index, which refuses nothing until it is built.
    KeepsUnique,
    /// A constraint, which refuses new rows from the moment that it is added.
    Constrains,
}

pub struct Move<'a> {
    /// All the statements of the migration, and the place among them of the one whose work it is.
    pub originals: &'a [Original<'a>],
    pub position: usize,
    pub table: Id,
    pub effect: Effect,
    /// The text that names what the work reads.
    pub sql: &'a str,
    /// That of the index or the constraint.
    pub name: &'a str,
}

impl Move<'_> {
    /// The first of these sides that is open to it.
    pub fn choose(&self, sides: &[Side]) -> Result<Side> {
        let mut obstacles = Vec::new();
        for side in sides {
            let (word, obstacle) = match side {
                Side::Before => ("before", self.obstacle_to_going_first()),
                Side::After => ("after", self.obstacle_to_going_last()),
            };
            let Some(obstacle) = obstacle else {
                return Ok(*side);
            };
            obstacles.push(format!("{word} the rest, where {obstacle}"));
        }
        let line = self.originals[self.position].statement.line;
        Err(Error::Input(format!(
            "the work of line {line} cannot be done {}",
            obstacles.join(", nor ")
        )))
    }

    fn changes(&self) -> impl Iterator<Item = (&Original<'_>, &Change)> {
        self.originals.iter().flat_map(|original| {
            original
                .observation
                .changes
                .iter()
                .map(move |change| (original, change))
        })
    }

    fn obstacle_to_going_first(&self) -> Option<String> {
        let (start, own) = (
            &self.originals[0].observation.before,
            &self.originals[self.position].observation.before,
        );
        if (&start.schemas, &start.extensions, &start.others)
            != (&own.schemas, &own.extensions, &own.others)
        {
            return Some(
                "an earlier statement changes a schema, an extension or a collation".into(),
            );
        }
        // The rows may meet a constraint only after such a statement.
        if self.effect != Effect::Speeds
            && let Some(writer) = self.originals[..self.position]
                .iter()
                .find(|original| may_write(original))
        {
            return Some(format!("line {} may write rows", writer.statement.line));
        }
        self.changes()
            .find(|(original, change)| self.bears_on_it(original, change))
            .map(describe)
    }

    /// Whether a change alters what the work reads, or what the application's writes put there.
    fn bears_on_it(&self, original: &Original, change: &Change) -> bool {
        let is_own_table = change.owner_id == self.table;
        let is_named = token::mentions(
            self.sql,
            &name::last_part(change.owner.split('(').next().unwrap_or_default()),
        );
        let [before, after] =
            [&original.observation.before, &original.observation.after].map(|card| {
                card.relation_by_id(change.owner_id)
                    .map(|(_, relation)| relation)
            });
        match (change.noun, &change.transition) {
            // An index or a check may call it through another function.
            (
                Noun::Function,
                Transition::Altered | Transition::Dropped | Transition::Renamed(_),
            ) => true,
            (Noun::Column, transition) if is_own_table => {
                let is_read = token::mentions(self.sql, change.member())
                    || matches!(transition, Transition::Renamed(new) if token::mentions(self.sql, new));
                let [old, new] = [before, after].map(|table| {
                    let column = table?.column_by_id(change.column_id?)?;
                    Some(Column {
                        not_null: None,
                        ..column.clone()
                    })
                });
                is_read && old != new
            }
            (Noun::Table, Transition::Altered) if is_own_table => {
                before.map(|table| &table.rules) != after.map(|table| &table.rules)
            }
            (Noun::Index | Noun::Constraint, _) if is_own_table => false,
            (Noun::Table | Noun::View, Transition::Altered) => false,
            _ => is_own_table || is_named,
        }
    }

    fn obstacle_to_going_last(&self) -> Option<String> {
        for later in &self.originals[self.position + 1..] {
            let statement = later.statement;
            // The original would not have reached a write that its constraint was meant to guard.
            let only_inserts = statement.kind == StatementKind::Insert
                && later
                    .observation
                    .uses
                    .iter()
                    .all(|usage| usage.updated + usage.deleted == 0);
            if may_write(later) && (self.effect == Effect::KeepsUnique || !only_inserts) {
                return Some(format!("line {} may write rows", statement.line));
            }
            let needs_the_index =
                self.effect != Effect::Constrains && statement.mentions(self.name);
            if needs_the_index && statement.kind != StatementKind::Comment {
                return Some(format!("line {} names {}", statement.line, code(self.name)));
            }
        }
        let later_changes = self
            .changes()
            .filter(|(original, _)| original.statement.start > self.statement().start);
        let mut of_functions = later_changes.filter(|(_, change)| change.noun == Noun::Function);
        // The work would then meet another function than the original did.
        let replaced = of_functions.find(|(_, change)| change.transition != Transition::Added);
        replaced
            .or_else(|| {
                self.changes()
                    .find(|(_, change)| self.must_not_come_first(change))
            })
            .map(describe)
    }

    fn statement(&self) -> &Statement {
        self.originals[self.position].statement
    }

    /// Code that writes to the table may name the new key in `ON CONFLICT`, and fails until that key is there.
    fn has_code_that_may_need_it(&self) -> bool {
        let end = &self.originals[self.originals.len() - 1].observation.after;
        let table = end
            .relation_by_id(self.table)
            .map(|(table, _)| name::last_part(table))
            .unwrap_or_default();
        end.functions.values().any(|function| {
            function
                .definition
                .to_lowercase()
                .contains(&table.to_lowercase())
        })
    }

    /// Whether a change would leave the application without something while the work goes on, or for good if that fails.
    fn must_not_come_first(&self, change: &Change) -> bool {
        let is_gone = matches!(
            change.transition,
            Transition::Dropped | Transition::Renamed(_)
        );
        match (change.noun, self.effect) {
            (Noun::Function | Noun::Trigger, Effect::KeepsUnique)
                if self.has_code_that_may_need_it() =>
            {
                true
            }
            (Noun::Table | Noun::Column, _) => is_gone,
            (_, Effect::KeepsUnique) => is_gone,
            (Noun::Index | Noun::Constraint, Effect::Speeds) => {
                is_gone && change.owner_id == self.table
            }
            (_, Effect::Speeds | Effect::Constrains) => false,
        }
    }
}

pub fn may_write(original: &Original) -> bool {
    use StatementKind::{Alter, Comment, Create, Drop, Privileges, Setting};

    let is_a_definition = matches!(
        original.statement.kind,
        Alter | Comment | Create | Drop | Privileges | Setting
    );
    !is_a_definition
        || original
            .observation
            .uses
            .iter()
            .any(|usage| usage.rewritten || usage.rows_written() > 0)
}

fn describe((original, change): (&Original, &Change)) -> String {
    format!(
        "{} is {} on line {}",
        code(change.object()),
        change.transition,
        original.statement.line
    )
}
