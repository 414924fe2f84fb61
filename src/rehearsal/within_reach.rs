//! The tables whose rows some statements may meet. Only those get invented rows, so that a large schema costs little.
//!
//! It may err either way. A table too many costs time, and one too few is seen when a statement touches it.

use std::collections::{BTreeMap, BTreeSet};

use super::probe::touched::{Touched, definitions, first_word, is_no_word_character, plain_name};
use super::rows;
use crate::card::{Card, name};
use crate::sql::plpgsql::Body;
use crate::sql::{Clause, Statement, StatementKind};

pub fn tables(statements: &[&Statement], card: &Card) -> Vec<String> {
    let Some(mut reached) = named(statements, card) else {
        return card.tables.keys().cloned().collect();
    };
    let may_check_referrers = |statement: &&Statement| {
        statement.kind.is_data()
            || statement.kind.runs_code()
            || statement.kind == StatementKind::Truncate
            || !statement.retypings().is_empty()
    };
    if statements.iter().any(may_check_referrers) {
        add_referrers(&mut reached, card);
    }
    rows::with_all_that_they_need(card, &Vec::from_iter(reached))
}

fn words(text: &str) -> BTreeSet<String> {
    text.to_lowercase()
        .split(is_no_word_character)
        .map(str::to_owned)
        .collect()
}

/// What they name and what their probes use, and whatever the code of those names in turn. `None` stands for dynamic SQL.
fn named(statements: &[&Statement], card: &Card) -> Option<BTreeSet<String>> {
    if statements
        .iter()
        .any(|statement| statement.kind.runs_code() && statement.has(Clause::DynamicSql))
    {
        return None;
    }
    let subjects = Touched::by(statements.iter().copied()).subjects(card);
    let mut pending: BTreeSet<String> = statements
        .iter()
        .flat_map(|statement| words(&statement.text))
        .collect();
    pending.extend(
        subjects
            .relations
            .iter()
            .chain(&subjects.functions)
            .map(|subject| first_word(&plain_name(subject))),
    );
    let (mut followed, mut reached) = (BTreeSet::new(), BTreeSet::new());
    while !pending.is_empty() {
        let mut next = BTreeSet::new();
        for (relation, definition) in card.relations() {
            if pending.contains(&first_word(&name::last_part(relation))) {
                reached.insert(relation.clone());
                next.extend(definitions(definition).flat_map(words));
            }
        }
        for (signature, function) in &card.functions {
            if pending.contains(&first_word(&plain_name(signature))) {
                if Body::of_function(&function.definition).has_dynamic_sql() {
                    return None;
                }
                next.extend(words(&function.definition));
            }
        }
        followed.append(&mut pending);
        pending = &next - &followed;
    }
    Some(reached)
}

/// A write goes on to the tables that refer to its own, and to its heirs.
fn add_referrers(reached: &mut BTreeSet<String>, card: &Card) {
    let mut referrers = BTreeMap::<String, Vec<&String>>::new();
    for (table, definition) in &card.tables {
        for parent in definition
            .foreign_keys()
            .into_iter()
            .map(|key| key.parent)
            .chain(definition.inherits.clone())
        {
            referrers.entry(parent).or_default().push(table);
        }
    }
    let mut pending = Vec::from_iter(reached.clone());
    while let Some(table) = pending.pop() {
        for referrer in referrers.remove(&table).unwrap_or_default() {
            reached.insert(referrer.clone());
            pending.push(referrer.clone());
        }
    }
}
