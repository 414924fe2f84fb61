//! What the statement does to the application's own statements.

use super::{Context, FileContext, Reader, rows};
use crate::ledger::facts::Fact;
use crate::ledger::{Kind, Use};
use crate::observation::{BrokenQuery, Change, Deadlock, NameSearch, RefusedDelete, Slowdown};

impl<'a, Input> Reader<'a, Input> {
    fn grouped_by_error(
        &self,
        queries: &'a [BrokenQuery],
    ) -> impl Iterator<Item = Vec<&'a BrokenQuery>> {
        let mut groups: Vec<Vec<&BrokenQuery>> = Vec::new();
        for query in queries {
            let is_alike = |other: &BrokenQuery| {
                other.error.message == query.error.message
                    && other.used.is_replaced == query.used.is_replaced
            };
            match groups.iter_mut().find(|group| is_alike(group[0])) {
                Some(group) => group.push(query),
                None => groups.push(vec![query]),
            }
        }
        groups.into_iter().inspect(|group| {
            group
                .iter()
                .for_each(|query| self.note(rows::broken_query(query)))
        })
    }
}

impl<'a> FileContext<'a> {
    /// The statements that fail because of this file, in groups that get the same error.
    pub fn broken_queries(&self) -> impl Iterator<Item = Vec<&'a BrokenQuery>> {
        self.grouped_by_error(&self.input.impact.broken)
    }
}

impl<'a> Context<'a> {
    /// The statements that no longer work because of this one, in groups that get the same error.
    pub fn broken_queries(&self) -> impl Iterator<Item = Vec<&'a BrokenQuery>> {
        self.grouped_by_error(&self.input.impact.broken)
    }

    pub fn refused_deletes(&self) -> impl Iterator<Item = &'a RefusedDelete> {
        self.input.impact.refused_deletes.iter().inspect(|refused| {
            for used in &refused.uses {
                let text = format!(
                    "deletes from {}, which {} now refuses",
                    refused.table, refused.key
                );
                self.note(rows::from_card(Kind::QueryBroken, used.to_string(), text));
            }
        })
    }

    pub fn queries_with_another_result(&self) -> &'a [Use] {
        for used in &self.input.impact.reshaped {
            self.note(rows::from_card(
                Kind::QueryResult,
                used.to_string(),
                "has other columns after the change",
            ));
        }
        &self.input.impact.reshaped
    }

    /// One for each name that the statement takes away, and that no broken statement shows in use.
    pub fn names_in_use(&self) -> impl Iterator<Item = &'a NameSearch> {
        self.input
            .impact
            .names
            .iter()
            .filter(|search| !search.uses.is_empty())
            .inspect(|search| {
                for used in &search.uses {
                    self.note(rows::from_card(
                        Kind::NameSearch,
                        &search.object,
                        format!("named at {used}"),
                    ));
                }
            })
    }

    /// The sentence to add to a finding, if no file of the repository names any of these objects.
    pub fn absence_of(&self, objects: &[impl AsRef<str>]) -> Option<String> {
        let absence = |object: &str| {
            self.input
                .impact
                .names
                .iter()
                .find(|search| *search.object == *object)?
                .absent_from
        };
        let counts: Vec<usize> = objects
            .iter()
            .map(|object| absence(object.as_ref()))
            .collect::<Option<_>>()?;
        let files = counts.first()?;
        for object in objects {
            self.note(rows::from_card(
                Kind::NameSearch,
                object,
                format!("in no file but the schema's own, of {files} searched"),
            ));
        }
        Some(" No use was found: outside the schema's own files, no file of the repository has the name.".into())
    }

    pub fn slowdowns(&self) -> impl Iterator<Item = &'a Slowdown> {
        self.input.impact.slowed.iter().inspect(|slowdown| {
            let after = slowdown
                .function
                .as_ref()
                .map_or("read in full".into(), |function| {
                    format!("{function} is called for each row")
                });
            let before = if slowdown.indexes.is_empty() {
                "not so".into()
            } else {
                Vec::from_iter(slowdown.indexes.iter().cloned()).join(", ")
            };
            let who = slowdown
                .role
                .as_ref()
                .map(|role| format!(" as {role}"))
                .unwrap_or_default();
            let readers: Vec<String> = if slowdown.uses.is_empty() {
                vec!["any read".into()]
            } else {
                slowdown.uses.iter().map(Use::to_string).collect()
            };
            for reader in readers {
                self.note(rows::observed(
                    Kind::QueryPlan,
                    &slowdown.table,
                    format!("for {reader}{who}; before, {before}; after, {after}"),
                ));
            }
        })
    }

    /// Whether a slowdown of a statement names this index already.
    pub fn has_slowdown_for(&self, change: &Change) -> bool {
        self.input
            .impact
            .slowed
            .iter()
            .any(|slowdown| slowdown.indexes.contains(change.member()))
    }

    pub fn index_scans(&self, index: &str) -> Option<u64> {
        self.noted(self.input.settings.fact(Kind::IndexScans, index))
            .and_then(Fact::rows)
    }

    pub fn deadlocks(&self) -> impl Iterator<Item = &'a Deadlock> {
        self.input.impact.deadlocks.iter().inspect(|deadlock| {
            self.note(rows::lock(&deadlock.held));
            self.note(rows::lock(&deadlock.wanted));
            for used in &deadlock.uses {
                let order = format!(
                    "{}, then {}",
                    deadlock.wanted.relation, deadlock.held.relation
                );
                self.note(rows::from_card(Kind::LockOrder, used.to_string(), order));
            }
        })
    }

    /// The first work between a deadlock's two locks that is on a table which is not small.
    pub fn long_work_within(&self, deadlock: &'a Deadlock) -> Option<&'a str> {
        let (table, place) = deadlock
            .work_between
            .iter()
            .find(|(table, _)| !self.is_small(table))?;
        self.note(
            rows::observed(Kind::TableWork, table, "rewritten, indexed or read in full")
                .origin(place),
        );
        Some(place)
    }
}
