use super::case::cite_change;
use super::{Case, Claim, Said};
use crate::card::{Card, Column};
use crate::change::{Change, Noun, Transition};
use crate::ledger::{Ledger, Severity, code, code_list};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let finding = |change: &Change| {
        let (severity, message) = breakage(case, change)?;
        Some(Claim::new(severity, message).citing(cite_change(ledger, change)).said())
    };
    case.seen.changes.iter().filter_map(finding).collect()
}

/// Whether a client that uses the name from before the change finds something under it.
fn answers(card: &Card, change: &Change, owner: &str) -> bool {
    match change.noun {
        Noun::Table | Noun::View => card.relation(owner).is_some(),
        Noun::Column => card.relation(owner).is_some_and(|relation| relation.column(change.member()).is_some()),
        Noun::Label => card
            .types
            .get(owner)
            .and_then(|own| own.labels.as_ref())
            .is_some_and(|labels| labels.iter().any(|label| label == change.member())),
        // Another signature may take the same calls.
        _ => card.functions.keys().any(|signature| signature.split('(').next() == owner.split('(').next()),
    }
}

fn breakage(case: &Case, change: &Change) -> Option<(Severity, String)> {
    let owner = case
        .base
        .relation_by_id(change.id.0)
        .filter(|_| change.noun == Noun::Column)
        .map_or(&change.owner, |(name, _)| name);
    let is_lost = || answers(case.base, change, owner) && !answers(case.end, change, owner);
    let is_trigger = || {
        case.card().functions.get(&change.owner).is_some_and(|function| function.definition.contains("RETURNS trigger"))
    };
    let missing = case.base.relation(owner).zip(case.end.relation(owner)).map_or(Vec::new(), |(old, new)| {
        old.columns.iter().map(|column| &column.name).filter(|name| new.column(name).is_none()).collect()
    });
    let subject = format!("{} {}", change.noun, code(change.object()));
    match (change.noun, &change.transition) {
        (Noun::Table | Noun::View | Noun::Column | Noun::Label, Transition::Renamed(new)) if is_lost() => Some((
            Severity::Blocking,
            format!("It renames the {subject} to {}, and code that still uses the old name fails.", code(new)),
        )),
        (Noun::View | Noun::Function, Transition::Dropped | Transition::Renamed(_)) if is_lost() && !is_trigger() => {
            Some((Severity::Warning, format!("It removes the {subject}, and code that still uses it fails.")))
        }
        (Noun::Table, Transition::Renamed(_)) | (Noun::View, Transition::Renamed(_) | Transition::Dropped)
            if !missing.is_empty() =>
        {
            let severity = if change.noun == Noun::Table { Severity::Blocking } else { Severity::Warning };
            Some((
                severity,
                format!(
                    "What replaces the {subject} lacks {}, and code that still uses that fails.",
                    code_list(missing)
                ),
            ))
        }
        (Noun::Column, Transition::Added | Transition::Altered) if becomes_required(case, change) => Some((
            Severity::Warning,
            format!("Inserts must now supply the {subject}, and code that leaves it out fails."),
        )),
        _ => None,
    }
}

fn becomes_required(case: &Case, change: &Change) -> bool {
    let is_required = |card: &Card| {
        let (_, table) = card.relation_by_id(change.id.0)?;
        Some(table.columns.iter().filter(|column| Some(column.id.0) == change.id.1).any(Column::is_required))
    };
    [case.base, &case.seen.before, &case.seen.after, case.end].map(is_required)
        == [Some(false), Some(false), Some(true), Some(true)]
}
