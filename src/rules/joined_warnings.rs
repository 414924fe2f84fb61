//! A migration that leaves five foreign keys without an index has one thing wrong with it, so that becomes one warning.

use super::checks::{
    breaks_clients, depends_on_data, duplicate_index, narrow_key, removes_guarantee, silent_skip,
    unindexed_foreign_key, weakens_access,
};
use super::judgement::{Judgement, Ruling};
use crate::ledger::{RuleId, Severity};

/// Their warnings are a sentence or two each, and call for the same decision.
const JOINED: [RuleId; 8] = [
    depends_on_data::RULE.id,
    silent_skip::RULE.id,
    duplicate_index::RULE.id,
    unindexed_foreign_key::RULE.id,
    removes_guarantee::RULE.id,
    breaks_clients::RULE.id,
    narrow_key::RULE.id,
    weakens_access::RULE.id,
];
/// The rest start a finding of their own, so that none is cut short where it is shown.
const LONGEST_MESSAGE: usize = 2000;

/// For the statements of one file. The first such warning takes over the others, with their lines and all that they cite.
pub fn join_warnings(judgements: &mut [&mut Judgement]) {
    let mut homes: Vec<(usize, Ruling)> = Vec::new();
    for (position, judgement) in judgements.iter_mut().enumerate() {
        let line = judgement.place.line.unwrap_or_default();
        let is_joined = |ruling: &mut Ruling| {
            JOINED.contains(&ruling.rule) && ruling.severity() == Severity::Warning
        };
        for ruling in judgement.rulings.extract_if(.., is_joined) {
            let is_its_home = |(_, home): &&mut (usize, Ruling)| {
                let (own, other) = (&home.cited.claim, &ruling.cited.claim);
                home.rule == ruling.rule
                    && own.advice == other.advice
                    && own.message.len() < LONGEST_MESSAGE
            };
            let Some((first, home)) = homes.iter_mut().find(is_its_home) else {
                homes.push((position, ruling));
                continue;
            };
            let place = if *first == position {
                String::new()
            } else {
                format!(" Line {line}:")
            };
            home.cited.claim.message += &format!("{place} {}", ruling.cited.claim.message);
            home.cited.join(ruling.cited);
        }
    }
    for (position, ruling) in homes {
        let rulings = &mut judgements[position].rulings;
        rulings.insert(
            rulings.partition_point(|other| !other.rule.is_assurance()),
            ruling,
        );
    }
}
