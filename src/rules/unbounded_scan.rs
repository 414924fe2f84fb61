use super::case::cite_shape;
use super::{Case, Claim, Said};
use crate::ledger::{Ledger, Severity};
use crate::sql::bind::grain::Grain;
use crate::sql::bind::{BlockId, Bound};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some(bound) = case.bound().filter(|bound| case.is_read_only_profile() && bound.is_read_only()) else {
        return Vec::new();
    };
    if is_bounded(bound, &Grain::new(bound, case.card()), bound.root) {
        return Vec::new();
    }
    vec![
        Claim::new(Severity::Blocking, "It has no `LIMIT`, and no key shows that it gives one row.")
            .citing(cite_shape(ledger))
            .said(),
    ]
}

fn is_bounded<'a>(bound: &Bound, grain: &'a Grain<'a>, id: BlockId) -> bool {
    let block = &bound.blocks[id];
    let has_bounded_arms = !block.arms.is_empty() && block.arms.iter().all(|arm| is_bounded(bound, grain, *arm));
    block.limit.is_some() || block.values_rows.is_some() || has_bounded_arms || grain.is_one_row(id, Vec::new())
}
