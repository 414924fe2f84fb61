use super::case::cite_change;
use super::{Case, Claim, Said};
use crate::change::{Change, Noun, Transition};
use crate::ledger::{Kind, Ledger, Severity, code, code_list};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let finding = |change: &Change| {
        let table = case.at_end(change)?;
        let key = table.constraints.get(change.member())?.foreign_key(change.member())?;
        let is_old = case
            .base
            .relation_by_id(change.id.0)
            .is_some_and(|(_, old)| old.foreign_keys().iter().any(|old| old.columns == key.columns));
        if is_old || table.all_indexes().iter().any(|index| index.leads_with_one_of(&key.columns)) {
            return None;
        }
        let message = format!(
            "No index on {} leads with {}, so each delete from {} reads that whole table.",
            code(&change.owner_after),
            code_list(&key.columns),
            code(&key.parent)
        );
        Some(
            Claim::new(Severity::Warning, message)
                .citing(cite_change(ledger, change))
                .citing(ledger.cite(Kind::IndexList, &change.owner_after))
                .said(),
        )
    };
    case.seen
        .changes
        .iter()
        .filter(|change| case.is_complete && change.is(Noun::Constraint, &Transition::Added))
        .filter_map(finding)
        .collect()
}
