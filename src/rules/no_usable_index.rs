use super::{Case, Claim, FileKind, Said};
use crate::change::Outcome;
use crate::ledger::{Kind, Ledger, Severity, code, code_list};
use crate::sql::bind::{Block, Bound, Origin, Term, index};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let is_judged = case.file == FileKind::Queries && !matches!(case.seen.outcome, Outcome::Failed(_));
    let Some(bound) = case.bound().filter(|_| is_judged) else { return Vec::new() };
    let blocks = bound
        .blocks
        .iter()
        .filter(|block| !block.implied.is_empty() || !block.in_view && !is_narrowed_from_outside(bound, block));
    let unserved = blocks
        .flat_map(|block| index::accesses(bound, block, case.card()))
        .filter(|access| access.index.is_none() && !access.filtered.is_empty());
    let mut said = Vec::new();
    for access in unserved.filter(|access| !case.is_small(access.table) && !access.filtered.contains("ctid")) {
        let filter = format!("the filter on {} of {}", code_list(&access.filtered), code(access.table));
        if case.is_complete {
            let claim = Claim::new(Severity::Warning, format!("No index serves {filter}, so the whole table is read."));
            said.push(
                claim
                    .citing(ledger.cite(Kind::IndexList, access.table))
                    .citing(case.cite_size(ledger, access.table))
                    .said(),
            );
            said.extend(case.ask_size(access.table).map(Said::Question));
        } else {
            said.push(Said::Question(case.ask_indexes(access.table, &format!("Does an index serve {filter}?"))));
        }
    }
    said
}

/// The planner pushes more conditions down into a plain subquery than the binder does.
fn is_narrowed_from_outside(bound: &Bound, block: &Block) -> bool {
    let is_it = |source: usize| matches!(bound.sources[source].origin, Origin::Block(inner, _) if std::ptr::eq(&bound.blocks[inner], block));
    let is_alone = |outer: &Block, condition: &Term| {
        condition.columns().any(|column| is_it(column.source))
            && condition.columns().all(|column| is_it(column.source) || !outer.sources.contains(&column.source))
    };
    block.limit.is_none()
        && bound.blocks.iter().any(|outer| outer.filter.iter().any(|condition| is_alone(outer, condition)))
}
