use super::case::cite_change;
use super::{Case, Claim, Said};
use crate::card::keys::IndexShape;
use crate::change::{Change, Noun, Transition};
use crate::ledger::{Kind, Ledger, Severity, code};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let finding = |change: &Change| {
        let at_end = case.at_end(change).filter(|table| table.partition_of.is_none())?.all_indexes();
        let so_far = case.seen.after.relation(&change.owner_after)?.all_indexes();
        let had = |name: &str| {
            case.seen
                .before
                .relation(&change.owner)
                .is_some_and(|table| table.all_indexes().iter().any(|index| index.name == name))
        };
        let new = at_end.iter().find(|index| index.name == change.member() && !had(&index.name))?;
        // Of two that one statement makes, only the second is reported.
        let comes_first = |other: &IndexShape| had(&other.name) || other.name < new.name && so_far.contains(other);
        let twin = at_end.iter().find(|other| {
            other.valid
                && (&other.method, &other.keys, &other.rest) == (&new.method, &new.keys, &new.rest)
                && comes_first(other)
        })?;
        let message = format!(
            "{} has the same keys as {}, so every write to {} pays for both.",
            code(&new.name),
            code(&twin.name),
            code(&change.owner_after)
        );
        Some(
            Claim::new(Severity::Warning, message)
                .citing(cite_change(ledger, change))
                .citing(ledger.cite(Kind::IndexList, &change.owner_after))
                .said(),
        )
    };
    let added = case.seen.changes.iter().filter(|change| {
        matches!(change.noun, Noun::Index | Noun::Constraint) && change.transition == Transition::Added
    });
    added.filter_map(finding).collect()
}
