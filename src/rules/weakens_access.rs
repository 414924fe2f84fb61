use super::case::cite_change;
use super::{Case, Claim, Said};
use crate::card::Relation;
use crate::change::{Change, Noun, Transition};
use crate::ledger::{Ledger, Severity, code};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let finding = |change: &Change| {
        Some(Claim::new(Severity::Warning, weakness(case, change)?).citing(cite_change(ledger, change)).said())
    };
    case.seen.changes.iter().filter_map(finding).collect()
}

/// Only what is still so at the end of the pull request.
fn weakness(case: &Case, change: &Change) -> Option<String> {
    let object = code(change.object());
    match (change.noun, &change.transition) {
        (Noun::Table, Transition::Altered) => {
            let tables = [
                case.seen.before.relation(&change.owner)?,
                case.seen.after.relation(&change.owner_after)?,
                case.at_end(change)?,
            ];
            let is_turned_off = |flag: fn(&Relation) -> bool| tables.map(flag) == [true, false, false];
            let for_whom = if is_turned_off(|table| table.row_security) {
                Some("")
            } else {
                is_turned_off(|table| table.force_row_security).then_some(" for its owner")
            };
            Some(format!("It turns off row security on {object}{}.", for_whom?))
        }
        (Noun::Policy, Transition::Added | Transition::Altered) => {
            let policy = case.at_end(change)?.policies.get(change.member())?;
            let clause = if policy.contains("USING (") { "USING" } else { "WITH CHECK" };
            let is_open = policy.contains(" TO PUBLIC")
                && ["true", "1 = 1"].iter().any(|all| policy.replace("((", "(").contains(&format!("{clause} ({all})")));
            (is_open && !policy.starts_with("AS RESTRICTIVE"))
                .then(|| format!("The policy {object} admits everyone: {}.", code(policy)))
        }
        (Noun::Privilege, _) if change.owner == "PUBLIC" => {
            Some(format!("It grants {} to `PUBLIC`, which is every role.", code(change.member())))
        }
        (Noun::Function, Transition::Added | Transition::Altered) => {
            let function = case.end.functions.get(&change.owner_after)?;
            let message = format!(
                "{object} runs with its owner's rights and has no fixed `search_path`, so a caller can make it run other code."
            );
            (function.security_definer && !function.fixed_search_path).then_some(message)
        }
        _ => None,
    }
}
