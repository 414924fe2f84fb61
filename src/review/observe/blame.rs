//! Which statement most likely made a query or a probe go otherwise. Its findings go there, and so must a waiver.

use super::ObservedStatement;
use crate::card::Card;
use crate::observation::{Action, Noun, Probe, Sender, ServerError, Transition};
use crate::rehearsal::probe::touched::{definitions, names_in, plain_name};
use crate::sql::{StatementKind, token};

/// The last that changed what an error names.
fn by_error(error: &ServerError, statements: &[ObservedStatement]) -> Option<usize> {
    let changed = |of_members: bool| {
        statements.iter().rposition(|one| {
            let mut changes = one.observation.changes.iter().filter(|change| change.member.is_some() == of_members);
            changes.any(|change| {
                change.noun != Noun::Index
                    && !change.is(Noun::Table, &Transition::Altered)
                    && error.names(&change.member.clone().unwrap_or_else(|| plain_name(&change.owner)))
            })
        })
    };
    changed(true).or_else(|| changed(false))
}

fn last_to_change(statements: &[ObservedStatement]) -> Option<usize> {
    statements.iter().rposition(|one| !one.observation.changes.is_empty()).or(statements.len().checked_sub(1))
}

pub fn for_query(error: &ServerError, statements: &[ObservedStatement]) -> Option<usize> {
    let culprit = by_error(error, statements).or_else(|| last_to_change(statements))?;
    Some(still_under_review(culprit, statements))
}

pub fn for_probe(
    probe: &Probe,
    error: Option<&ServerError>,
    statements: &[ObservedStatement],
    base: &Card,
    end: &Card,
) -> usize {
    let own_name = plain_name(&probe.subject);
    let mut texts: Vec<&str> = Vec::new();
    for card in [base, end] {
        texts.extend(card.relation(&probe.subject).into_iter().flat_map(definitions));
        texts.extend(card.functions.get(&*probe.subject).map(|function| function.definition.as_str()));
    }
    let is_an_object = |name: &str| {
        end.functions_named(name).next().is_some() || end.sequences.keys().any(|key| plain_name(key) == name)
    };
    let is_about_it = |one: &ObservedStatement| {
        let is_a_part = |name: &String| texts.iter().any(|text| token::mentions(text, name)) && is_an_object(name);
        names_in(&one.statement).iter().any(|name| *name == own_name || is_a_part(name))
    };
    let is_about_rights = |one: &ObservedStatement| {
        one.statement.kind == StatementKind::Privileges
            || ["policy", "security", "owner"].iter().any(|word| one.statement.executes(word))
    };
    let is_of_a_role = probe.sender != Sender::Migrator;
    let by_rights = || statements.iter().rposition(|one| is_of_a_role && is_about_rights(one) && is_about_it(one));
    // Rows put a sequence behind its column. Any other probe more likely differs for a definition.
    let by_definition = || {
        let defines = |one: &ObservedStatement| match &probe.action {
            Action::DrawKey(_) | Action::CountRows | Action::CountValues(_) => false,
            Action::Filter(column) => one.observation.changes.iter().any(|change| change.member() == column),
            _ => one.observation.changes.iter().any(|change| change.noun != Noun::Index),
        };
        statements
            .iter()
            .rposition(|one| one.statement.kind != StatementKind::Privileges && defines(one) && is_about_it(one))
    };
    let by_name =
        || statements.iter().rposition(|one| one.statement.kind != StatementKind::Privileges && is_about_it(one));
    let by_wide_grant = || statements.iter().rposition(|one| is_of_a_role && is_about_rights(one));
    let by_error = || by_error(error?, statements);
    let culprit = by_rights()
        .or_else(by_error)
        .or_else(by_definition)
        .or_else(by_name)
        .or_else(by_wide_grant)
        .or_else(|| last_to_change(statements))
        .unwrap_or_default();
    still_under_review(culprit, statements)
}

/// A statement that was reviewed before gets no findings, so what seems its fault goes to the last new one.
fn still_under_review(culprit: usize, statements: &[ObservedStatement]) -> usize {
    if statements.get(culprit).is_none_or(|one| !one.was_reviewed_before) {
        return culprit;
    }
    statements.iter().rposition(|one| !one.was_reviewed_before).unwrap_or(culprit)
}
