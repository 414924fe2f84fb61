//! The conditions that follow from those that are written, as the planner derives them.

use super::{Block, BlockId, Bound, Origin, SourceId, Term};

/// Each level can double a term's size.
const LARGEST_TERM: usize = 200;

/// What every arm of an `OR` demands holds for all rows.
pub(super) fn lift_from_alternatives(bound: &mut Bound) {
    let is_same = |one: &Term, other: &Term| {
        one == other
            || one
                .comparisons()
                .first()
                .is_some_and(|sides| other.comparisons().contains(sides))
    };
    for block in &mut bound.blocks {
        let mut common = Vec::new();
        for condition in block.strict_conditions() {
            let Term::Or(arms) = condition else { continue };
            let is_in_all = |part: &&Term| {
                arms.iter()
                    .all(|arm| arm.conjuncts().into_iter().any(|own| is_same(part, own)))
            };
            common.extend(arms[0].conjuncts().into_iter().filter(is_in_all).cloned());
        }
        block.implied.extend(common);
    }
}

/// Carries a query's conditions into the subqueries, CTEs and views that it reads.
pub(super) fn push_down(bound: &mut Bound) {
    // A block comes after those that it reads.
    for outer in (0..bound.blocks.len()).rev() {
        for source in bound.blocks[outer].sources.clone() {
            let Origin::Block(inner, _) = bound.sources[source].origin else {
                continue;
            };
            let is_its_own = |term: &&Term| {
                term.subqueries().next().is_none()
                    && term.columns().next().is_some()
                    && term.columns().all(|column| column.source == source)
            };
            let conditions: Vec<Term> = bound.blocks[outer]
                .conditions_on(source)
                .filter(is_its_own)
                .cloned()
                .collect();
            let reads_it = |other: &&super::Source| matches!(other.origin, Origin::Block(block, _) if block == inner);
            if !conditions.is_empty() && bound.sources.iter().filter(reads_it).count() == 1 {
                push_into(bound, inner, source, &conditions);
            }
        }
    }
}

fn push_into(bound: &mut Bound, id: BlockId, source: SourceId, conditions: &[Term]) {
    let block = &mut bound.blocks[id];
    let has_window = block.terms().any(Term::has_window);
    // These choose among the rows before the condition sees them.
    if block.limit.is_some() || block.write.is_some() || block.values_rows.is_some() || has_window {
        return;
    } else if block.arms.is_empty() {
        let inside: Vec<Term> = conditions
            .iter()
            .filter_map(|condition| in_terms_of(block, source, condition))
            .collect();
        block.implied.extend(inside);
    }
    for arm in block.arms.clone() {
        push_into(bound, arm, source, conditions);
    }
}

fn in_terms_of(block: &Block, source: SourceId, condition: &Term) -> Option<Term> {
    let mut copy = condition.clone();
    let mut pending = vec![&mut copy];
    while let Some(term) = pending.pop() {
        match term {
            Term::Column(column) if column.source == source => {
                let (_, output) = block.outputs.get(column.position?)?;
                let is_kept = block
                    .distinct
                    .as_ref()
                    .is_none_or(|keys| keys.contains(output));
                *term = (is_kept && !output.has_aggregate()).then(|| output.clone())?;
            }
            other => pending.extend(other.children_mut()),
        }
    }
    let is_small = copy.walk().count() <= LARGEST_TERM;
    is_small.then_some(copy)
}
