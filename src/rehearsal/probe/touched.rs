//! What the migrations touch, and what depends on that.

use std::collections::BTreeSet;

use crate::card::keys::ConstraintKind;
use crate::card::{Card, Relation, name};
use crate::observation::{Change, Noun};
use crate::sql::{Clause, Statement, StatementKind};

/// Names without their schema. Many name no object, which does no harm.
#[derive(Clone, Default)]
pub struct Touched {
    /// Those whose definition or privileges may change, so that what depends on them is touched too.
    defined: BTreeSet<String>,
    /// Those whose rows may change.
    written: BTreeSet<String>,
    /// A statement is about all of a schema, a role or the database.
    is_everything: bool,
    /// Each as table and column.
    pub retyped: BTreeSet<(String, String)>,
    /// The names in statements that rename something.
    pub renamed: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Subjects {
    pub relations: BTreeSet<String>,
    pub functions: BTreeSet<String>,
}

impl Subjects {
    pub fn is_empty(&self) -> bool {
        self.relations.is_empty() && self.functions.is_empty()
    }

    pub fn contains(&self, subject: &str) -> bool {
        self.relations.contains(subject) || self.functions.contains(subject)
    }
}

impl Touched {
    pub fn by<'a>(statements: impl Iterator<Item = &'a Statement>) -> Self {
        let mut touched = Self::default();
        for statement in statements {
            let names = statement.subject_names();
            if statement.has(Clause::Rename) {
                touched.renamed.extend(names.iter().cloned());
            }
            if statement.kind.is_data() && !statement.calls("setval") {
                touched.written.extend(names);
            } else {
                touched.defined.extend(names);
            }
            touched.retyped.extend(
                statement
                    .retypings()
                    .into_iter()
                    .map(|one| (one.table, one.column)),
            );
            touched.is_everything |= statement.kind == StatementKind::Privileges
                && statement.is_about_no_single_object()
                || statement.publication_of_all_tables().is_some();
        }
        touched
    }

    /// Adds what was seen to change. Dynamic SQL and cascades change what no statement names.
    pub fn add_changes(&mut self, changes: &[Change], base: &Card, end: &Card) {
        for change in changes {
            let is_plain_index = change.noun == Noun::Index
                && base
                    .relation(&change.owner)
                    .is_some_and(|old| !old.materialized);
            let is_implied = matches!(change.noun, Noun::Table | Noun::View)
                && base.relation(&change.owner).is_some()
                && end.relation(&change.owner).is_some();
            if !is_plain_index && !is_implied && change.noun != Noun::Privilege {
                self.defined.insert(plain_name(&change.owner_after));
            }
        }
    }

    pub fn defines(&self, object: &str) -> bool {
        self.defined.contains(&plain_name(object))
    }

    pub fn subjects(&self, card: &Card) -> Subjects {
        let mut subjects = Subjects::default();
        let mut pending = BTreeSet::new();
        for (relation, definition) in card.relations() {
            let own = name::last_part(relation);
            // The sequence of an identity column is not on the card.
            let mut identities = definition
                .columns
                .iter()
                .filter(|column| column.identity == Some(true));
            let has_its_sequence = identities
                .any(|column| self.defined.contains(&format!("{own}_{}_seq", column.name)));
            if self.is_everything
                || has_its_sequence
                || self.defined.contains(&own)
                || self.written.contains(&own)
            {
                subjects.relations.insert(relation.clone());
            }
            if self.defined.contains(&own) {
                pending.insert(first_word(&own));
            }
        }
        subjects.functions.extend(
            card.functions
                .keys()
                .filter(|signature| self.defines(signature))
                .cloned(),
        );
        let others = subjects
            .functions
            .iter()
            .chain(card.types.keys())
            .chain(card.sequences.keys());
        pending.extend(
            others
                .filter(|object| self.defines(object))
                .map(|object| first_word(&plain_name(object))),
        );
        while !pending.is_empty() {
            pending = subjects.add_dependants(&pending, card);
        }
        subjects
    }
}

impl Subjects {
    /// Adds what has one of these words in its definition, and returns the names that others may depend on in turn.
    fn add_dependants(&mut self, words: &BTreeSet<String>, card: &Card) -> BTreeSet<String> {
        let has_one = |text: &str| {
            text.to_lowercase()
                .split(is_no_word_character)
                .any(|word| words.contains(word))
        };
        let mut next = BTreeSet::new();
        for (signature, function) in &card.functions {
            if !self.functions.contains(signature) && has_one(&function.definition) {
                self.functions.insert(signature.clone());
                next.insert(first_word(&plain_name(signature)));
            }
        }
        for (name, relation) in card.relations() {
            if !self.relations.contains(name) && definitions(relation).any(has_one) {
                self.relations.insert(name.clone());
                let has_such_a_type = relation
                    .columns
                    .iter()
                    .any(|column| column.data_type.contains('.') && has_one(&column.data_type));
                if relation.query.is_some() || has_such_a_type {
                    next.insert(first_word(&name::last_part(name)));
                }
            }
        }
        next
    }
}

/// The parts of a table or a view that name code, types or other relations.
pub fn definitions(relation: &Relation) -> impl Iterator<Item = &str> {
    let of_columns = relation.columns.iter().flat_map(|column| {
        let own_type = column.data_type.contains('.').then_some(&column.data_type);
        column
            .default
            .iter()
            .chain(&column.generation)
            .chain(own_type)
    });
    let checks = relation
        .constraints
        .values()
        .filter(|constraint| constraint.kind() == ConstraintKind::Check);
    let triggers = relation
        .triggers
        .values()
        .map(|trigger| &trigger.definition);
    let others = relation
        .policies
        .values()
        .chain(relation.rules.values())
        .chain(&relation.query);
    of_columns
        .chain(checks.map(|check| &check.definition))
        .chain(triggers)
        .chain(others)
        .map(String::as_str)
}

/// Without its schema, and for a function without its arguments.
pub fn plain_name(object: &str) -> String {
    name::last_part(crate::card::keys::parenthesised(object).map_or(object, |(name, ..)| name))
}

pub fn is_no_word_character(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

pub fn first_word(name: &str) -> String {
    name.to_lowercase()
        .split(is_no_word_character)
        .find(|word| !word.is_empty())
        .unwrap_or("?")
        .to_owned()
}
