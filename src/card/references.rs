//! What a write to one table sets off in others: triggers, and foreign keys with an action.

use std::collections::BTreeMap;

use super::keys::ForeignKey;
use super::keys::parenthesised;
use super::{Card, Relation, Trigger, name};

/// A foreign key whose action writes to its own table when the table that it refers to changes.
pub struct Cascade<'a> {
    pub table: &'a str,
    pub key: ForeignKey,
    deletes: bool,
}

impl Trigger {
    /// The name of the function that it calls, without its schema.
    pub fn function(&self) -> String {
        name::last_part(self.call().split('(').next().unwrap_or_default())
    }

    /// Its function, with the arguments.
    pub fn call(&self) -> &str {
        self.definition
            .rsplit_once(" EXECUTE FUNCTION ")
            .map_or("", |(_, call)| call)
    }

    /// A statement's trigger runs once, but one with a transition table gets all the rows.
    pub fn works_for_each_row(&self) -> bool {
        self.definition.contains(" FOR EACH ROW ") || self.definition.contains(" REFERENCING ")
    }

    pub fn comes_before_each_row(&self) -> bool {
        self.definition.contains(" BEFORE ") && self.definition.contains(" FOR EACH ROW ")
    }

    /// Whether an update that sets only these columns fires it.
    pub fn fires_on_update_of(&self, columns: &[String]) -> bool {
        let Some((_, rest)) = self.definition.split_once(" UPDATE OF ") else {
            return self.fires_on("UPDATE");
        };
        let words = name::split_outside(rest, ' ')
            .into_iter()
            .take_while(|word| !["ON", "OR"].contains(word));
        self.enabled
            && words
                .map(|word| name::last_part(word.trim_end_matches(',')))
                .any(|column| columns.contains(&column))
    }

    /// Whether its `WHEN` asks only that some columns differ from what they were, and none of them is among these.
    pub fn waits_for_a_change_beyond(&self, changed: &[String]) -> bool {
        let Some((_, condition, _)) = self
            .definition
            .split_once(" WHEN ")
            .and_then(|(_, rest)| parenthesised(rest))
        else {
            return false;
        };
        let comparison = regex::regex!(
            r#"\(*(?:old|new)\.(\w+|"[^"]+")\)*(?:::\w+)? (?:IS DISTINCT FROM|<>) \(*(?:old|new)\.(\w+|"[^"]+")\)*(?:::\w+)?"#
        );
        let is_unchanged = |found: regex::Captures| {
            found[1] == found[2] && !changed.contains(&name::last_part(&found[1]))
        };
        let rest = comparison
            .replace_all(condition, "")
            .replace(" OR ", "")
            .replace(" AND ", "");
        rest.chars().all(|sign| "()".contains(sign))
            && comparison.captures_iter(condition).all(is_unchanged)
    }

    pub fn is_conditional(&self) -> bool {
        self.definition.contains(" WHEN (") || self.definition.contains(" UPDATE OF ")
    }

    /// `verb` is `INSERT`, `UPDATE` or `DELETE`.
    pub fn fires_on(&self, verb: &str) -> bool {
        self.enabled
            && name::split_outside(&self.definition, ' ')
                .iter()
                .take_while(|word| **word != "ON")
                .any(|word| *word == verb)
    }
}

impl Relation {
    /// Such a trigger can keep a row that a cascade would delete, or first delete the rows that refer to it.
    pub fn has_a_trigger_before_deletes(&self) -> bool {
        self.triggers
            .values()
            .any(|trigger| trigger.comes_before_each_row() && trigger.fires_on("DELETE"))
    }
}

impl Card {
    /// The foreign keys that refer to a table, each after its own table.
    pub fn foreign_keys_to(&self, parent: &str) -> Vec<(&str, ForeignKey)> {
        let (last_part, mut found) = (name::last_part(parent), Vec::new());
        for (table, relation) in &self.tables {
            for (name, constraint) in &relation.constraints {
                if constraint.definition.contains(&last_part)
                    && let Some(key) = constraint.foreign_key(name)
                    && key.parent == parent
                {
                    found.push((table.as_str(), key));
                }
            }
        }
        found
    }

    /// Those that make a delete from a table fail while a row refers to it, or to one that the delete cascades to.
    pub fn keys_that_refuse_a_delete(&self, table: &str) -> Vec<(&str, ForeignKey)> {
        let cascades = self.cascades_of_delete(table);
        let deleting = cascades.iter().filter(|cascade| cascade.deletes);
        let reached = deleting.map(|cascade| cascade.table).chain([table]);
        let mut keys = Vec::from_iter(reached.flat_map(|parent| self.foreign_keys_to(parent)));
        // The rows of a table that the delete goes on to may be gone in time.
        keys.retain(|(child, key)| {
            cascades
                .iter()
                .all(|cascade| cascade.table != *child || !cascade.deletes && cascade.key != *key)
        });
        keys
    }

    /// Those that a delete from a table sets off, directly or in turn.
    pub fn cascades_of_delete(&self, table: &str) -> Vec<Cascade<'_>> {
        let mut by_parent = BTreeMap::<String, Vec<Cascade>>::new();
        for cascade in self.cascades("DELETE") {
            by_parent
                .entry(cascade.key.parent.clone())
                .or_default()
                .push(cascade);
        }
        let mut all = by_parent.remove(table).unwrap_or_default();
        let mut followed = 0;
        while let Some(next) = all.get(followed) {
            if next.deletes {
                all.extend(by_parent.remove(next.table).unwrap_or_default());
            }
            followed += 1;
        }
        all
    }

    /// `event` is `DELETE` or `UPDATE`.
    pub fn cascades_from(&self, parent: &str, event: &str) -> Vec<Cascade<'_>> {
        self.cascades(event)
            .into_iter()
            .filter(|cascade| cascade.key.parent == parent)
            .collect()
    }

    fn cascades(&self, event: &str) -> Vec<Cascade<'_>> {
        let [cascades, sets] = ["CASCADE", "SET "].map(|action| format!(" ON {event} {action}"));
        let mut found = Vec::new();
        for (table, relation) in &self.tables {
            for (name, constraint) in &relation.constraints {
                let deletes = constraint.definition.contains(&cascades);
                if (deletes || constraint.definition.contains(&sets))
                    && let Some(key) = constraint.foreign_key(name)
                {
                    found.push(Cascade {
                        table,
                        key,
                        deletes,
                    });
                }
            }
        }
        found
    }

    /// A table, and those that it is a partition or an heir of.
    pub fn with_ancestors<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a str> {
        let parent = |table: &&'a str| {
            let relation = self.relation(table)?;
            relation
                .partition_of
                .as_deref()
                .or(relation.inherits.first().map(String::as_str))
        };
        // A hand-written card could make a table its own parent.
        std::iter::successors(Some(table), parent).take(16)
    }
}
