//! What the server did with the statement, and the objects that it changed.

use super::{Context, rows};
use crate::card::keys::{ForeignKey, IndexShape};
use crate::card::{Card, Column, Function, Id, Relation, Type, name};
use crate::ledger::Kind;
use crate::observation::{Change, Lock, Outcome, ServerError, TableUse};
use crate::rules::input::Completeness;

/// One object at the four moments of a review. It is `None` where it does not exist.
pub struct Versions<'a, T> {
    /// Before the pull request.
    pub base: Option<&'a T>,
    /// Just before the statement.
    pub before: Option<&'a T>,
    /// Just after it.
    pub after: Option<&'a T>,
    /// After the whole pull request.
    pub end: Option<&'a T>,
}

impl<'a, T> Versions<'a, T> {
    /// In the order of time, if it exists throughout.
    pub fn all(&self) -> Option<[&'a T; 4]> {
        Some([self.base?, self.before?, self.after?, self.end?])
    }
}

pub struct IndexList {
    pub indexes: Vec<IndexShape>,
    /// False where the card may lack some.
    pub is_complete: bool,
}

impl<'a> Context<'a> {
    /// Why the server refused the statement.
    pub fn failure(&self) -> Option<&'a ServerError> {
        let Outcome::Failed(error) = &self.input.observation.outcome else {
            return None;
        };
        self.note(rows::failure(&self.input.statement.place(), error));
        Some(error)
    }

    /// An error that the invented rows caused, and that the real ones may or may not.
    pub fn data_fault(&self) -> Option<&'a ServerError> {
        let error = self.input.observation.data_fault.as_ref()?;
        self.note(rows::data_fault(&self.input.statement.place(), error));
        Some(error)
    }

    pub fn notices(&self) -> impl Iterator<Item = &'a ServerError> {
        let notices = self.input.observation.notices.iter();
        notices.inspect(|notice| self.note(rows::notice(&self.input.statement.place(), notice)))
    }

    /// Whether the object that a notice tells of is already as the statement defines it.
    pub fn is_a_harmless_skip(&self, notice: &ServerError) -> bool {
        let mut harmless = self.input.observation.harmless_skips.iter();
        harmless.any(|skip| skip.message == notice.message)
    }

    /// The locks that the transaction is known to hold on existing tables and views.
    pub fn locks(&self) -> impl Iterator<Item = &'a Lock> {
        self.input
            .observation
            .locks
            .iter()
            .inspect(|lock| self.note(rows::lock(lock)))
    }

    /// The same, but `None` unless they were read from the server, so that there can be no others.
    pub fn all_locks(&self) -> Option<impl Iterator<Item = &'a Lock>> {
        if !self.input.observation.is_watched {
            return None;
        }
        if self.input.observation.locks.is_empty() {
            self.note(rows::no_locks());
        }
        Some(self.locks())
    }

    /// Whether the session, or by a fact the migration runner, limits the wait for a lock.
    pub fn has_lock_timeout(&self) -> bool {
        self.note(rows::lock_timeout(self.input));
        self.input.observation.lock_timeout > 0 || self.input.settings.has_lock_timeout()
    }

    /// What the statement did to each existing table that it read or wrote.
    pub fn table_uses(&self) -> impl Iterator<Item = &'a TableUse> {
        self.input.observation.uses.iter().inspect(|usage| {
            self.note(rows::table_work(usage));
            rows::table_rows(usage)
                .into_iter()
                .for_each(|row| self.note(row));
        })
    }

    /// A table that a statement uses is an existing one, and goes by the name that it had then.
    pub fn name_before_pull_request(&self, usage: &'a TableUse) -> &'a str {
        self.note(rows::table_exists(self.input, &usage.table));
        &usage.table
    }

    pub fn changes(&self) -> impl Iterator<Item = &'a Change> {
        self.input
            .observation
            .changes
            .iter()
            .inspect(|change| self.note(rows::change(change)))
    }

    /// Whether a change is to a table, or to a column of one, that was there before the pull request.
    pub fn is_of_existing_table(&self, change: &Change) -> bool {
        let Some((name, table)) = self.input.base.relation_by_id(change.owner_id) else {
            return false;
        };
        self.note(rows::table_exists(self.input, name));
        table.query.is_none()
            && change
                .column_id
                .is_none_or(|column| table.column_by_id(column).is_some())
    }

    fn versions<T>(
        &self,
        object: &str,
        find: impl Fn(&'a Card) -> Option<&'a T>,
    ) -> Versions<'a, T> {
        self.note(rows::definition(object));
        let observation = self.input.observation;
        Versions {
            base: find(self.input.base),
            before: find(&observation.before),
            after: find(&observation.after),
            end: find(self.input.end),
        }
    }

    /// The table or view that a change is to, followed through renames.
    pub fn changed_relation(&self, change: &Change) -> Versions<'a, Relation> {
        let mut versions = self.relation_with_id(&change.owner, change.owner_id);
        // A new object gets another id when its transaction is run again for good.
        versions.end = versions
            .end
            .or_else(|| self.input.end.relation(&change.owner_after));
        versions
    }

    /// The table that had this name before the pull request, followed through renames.
    pub fn existing_table(&self, table: &str) -> Option<Versions<'a, Relation>> {
        Some(self.relation_with_id(table, self.input.base.relation(table)?.id))
    }

    fn relation_with_id(&self, name: &str, id: Id) -> Versions<'a, Relation> {
        self.versions(name, |card| {
            card.relation_by_id(id).map(|(_, relation)| relation)
        })
    }

    /// Whichever table or view has this name at each moment, as a client would find it.
    pub fn relation_named(&self, name: &str) -> Versions<'a, Relation> {
        self.versions(name, |card| card.relation(name))
    }

    pub fn type_named(&self, name: &str) -> Versions<'a, Type> {
        self.versions(name, |card| card.types.get(name).map(|found| &**found))
    }

    pub fn function(&self, signature: &str) -> Versions<'a, Function> {
        self.versions(signature, |card| {
            card.functions.get(signature).map(|found| &**found)
        })
    }

    /// The largest value of a sequence after the whole pull request.
    pub fn sequence_limit(&self, name: &str) -> Option<i64> {
        self.note(rows::definition(name));
        self.input
            .end
            .sequences
            .get(name)?
            .options
            .split_once("MAXVALUE ")?
            .1
            .split(' ')
            .next()?
            .parse()
            .ok()
    }

    /// The foreign keys that refer to a table after the whole pull request, each with its own table.
    pub fn references_at_end(
        &self,
        parent: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Relation, ForeignKey)> {
        let mut found = Vec::new();
        for (name, table) in &self.input.end.tables {
            let keys = table
                .foreign_keys()
                .into_iter()
                .filter(|key| key.parent == parent);
            found.extend(keys.map(|key| (name.as_str(), &**table, key)));
        }
        found
            .into_iter()
            .inspect(|(name, ..)| self.note(rows::definition(name)))
    }

    /// The columns of existing tables that have a type, or arrays of it.
    pub fn existing_columns_of_type(&self, data_type: &str) -> Vec<String> {
        let mut found = Vec::new();
        for (name, table) in &self.input.base.tables {
            for column in table
                .columns
                .iter()
                .filter(|column| column.data_type.trim_end_matches("[]") == data_type)
            {
                let object = name::member(name, &column.name);
                self.note(rows::from_card(
                    Kind::ColumnType,
                    &object,
                    &column.data_type,
                ));
                found.push(object);
            }
        }
        found
    }

    /// Some function with this one's name, whatever its arguments.
    pub fn any_overload(&self, signature: &str) -> Versions<'a, Function> {
        let has_name = |other: &str| other.split('(').next() == signature.split('(').next();
        self.versions(signature, |card| {
            card.functions
                .iter()
                .find(|(other, _)| has_name(other))
                .map(|(_, found)| &**found)
        })
    }

    /// What the owner of a changed column was called before the pull request.
    pub fn first_name_of_owner(&self, change: &'a Change) -> &'a str {
        let Some((name, _)) = self.input.base.relation_by_id(change.owner_id) else {
            return &change.owner;
        };
        self.note(rows::table_exists(self.input, name));
        name
    }

    /// The indexes of a changed table as the whole pull request leaves it.
    pub fn indexes_at_end(&self, change: &Change) -> Option<IndexList> {
        let end = self.input.end;
        let by_id = end.relation_by_id(change.owner_id).map(|(_, table)| table);
        let indexes = by_id
            .or_else(|| end.relation(&change.owner_after))?
            .all_indexes();
        self.note(rows::index_list(&change.owner_after, &indexes));
        Some(IndexList {
            indexes,
            is_complete: self.input.completeness == Completeness::Complete,
        })
    }

    /// Whether the pull request has added a column and not written to it, so that every row has its default.
    pub fn is_unwritten(&self, table_name: &str, table: &Relation, column: &Column) -> bool {
        let is_unwritten = self
            .input
            .observation
            .uniform_columns
            .contains(&(table.id, column.id));
        if is_unwritten {
            let object = name::member(table_name, &column.name);
            self.note(rows::observed(
                Kind::SchemaChange,
                object,
                "column added, and not written to since",
            ));
        }
        is_unwritten
    }
}
