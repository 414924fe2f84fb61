//! What the bot vouches for. It never says `safe`: a clean rehearsal does not show that.

use std::collections::BTreeSet;

use super::case::cite_members;
use super::{Case, Claim, Said, selectivity};
use crate::change::{LockMode, Outcome};
use crate::ledger::{Kind, Ledger, Severity, code_list};
use crate::sql::bind::grain::Grain;
use crate::sql::bind::index::{self, Access};
use crate::sql::bind::{Block, Bound, Origin, Verb};

/// How each table is reached, when every one is reached through an index.
fn served<'a>(case: &'a Case) -> Option<(&'a Bound, Vec<(&'a Block, Access<'a>)>)> {
    let bound =
        case.bound().filter(|bound| matches!(case.seen.outcome, Outcome::Ran) && bound.unresolved.is_empty())?;
    let reads = bound.blocks.iter().filter(|block| block.write.as_ref().is_none_or(|write| write.verb != Verb::Insert));
    let accesses: Vec<_> = reads
        .flat_map(|block| index::accesses(bound, block, case.card()).into_iter().map(move |access| (block, access)))
        .collect();
    let sees_all = bound.sources.iter().all(|source| !matches!(source.origin, Origin::Opaque));
    let was_read_in_full = case.seen.uses.iter().any(|usage| usage.read_in_full);
    (sees_all && !was_read_in_full && !accesses.is_empty() && accesses.iter().all(|(_, access)| access.index.is_some()))
        .then_some((bound, accesses))
}

fn cite_indexes(ledger: &Ledger, accesses: &[(&Block, Access)]) -> Vec<String> {
    accesses
        .iter()
        .filter_map(|(_, access)| access.index.as_ref())
        .flat_map(|index| ledger.cite(Kind::IndexExists, index))
        .collect()
}

pub fn index_covered(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some((_, accesses)) = served(case) else { return Vec::new() };
    let indexes: BTreeSet<&String> = accesses.iter().filter_map(|(_, access)| access.index.as_ref()).collect();
    vec![
        Claim::new(Severity::Note, format!("An index serves each table's filter: {}.", code_list(indexes)))
            .citing(cite_indexes(ledger, &accesses))
            .said(),
    ]
}

pub fn low_cost(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some((bound, accesses)) = served(case) else { return Vec::new() };
    let grain = Grain::new(bound, case.card());
    let proof = |(block, access): &(&Block, Access)| {
        let few = selectivity::of_filter(case, access.table, block, access)
            .filter(|fact| fact.number() <= Some(case.settings.small_table_rows));
        let ids = if grain.pin(block, BTreeSet::new(), Vec::new()).sources.contains(&access.source) {
            cite_members(ledger, Kind::UniqueKey, access.table)
        } else if case.is_small(access.table) {
            case.cite_size(ledger, access.table)
        } else {
            ledger.cite(Kind::Selectivity, &few?.object)
        };
        (!ids.is_empty()).then_some(ids)
    };
    let Some(proofs) = accesses.iter().map(proof).collect::<Option<Vec<_>>>() else { return Vec::new() };
    vec![
        Claim::new(Severity::Note, "It reads few rows of each table.")
            .citing(cite_indexes(ledger, &accesses))
            .citing(proofs.concat())
            .said(),
    ]
}

pub fn no_lock_risk(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let seen = case.seen;
    // The two row modes mean that it locks or writes rows, even if no invented one matched.
    let is_harmless = |mode| mode == LockMode::AccessShare || mode == LockMode::ShareUpdateExclusive;
    let writes_existing = case.bound().is_some_and(|bound| {
        bound
            .writes()
            .any(|(_, write)| bound.table_of(write.target).is_none_or(|table| case.existing_name(table).is_some()))
    });
    // Code that branches on the rows may do more on the real ones.
    let may_branch = ["do", "call"].iter().any(|word| case.statement.starts_with(word))
        || super::write_statement::calls_a_writer(case);
    let is_clean = matches!(seen.outcome, Outcome::Ran)
        && seen.is_watched
        && seen.data_fault.is_none()
        && !(writes_existing || may_branch)
        && seen.locks.iter().all(|lock| is_harmless(lock.mode))
        && seen.uses.iter().all(|usage| usage.rows_written() == 0);
    let claim =
        Claim::new(Severity::Note, "It took no lock that blocks writes to an existing table, and wrote to none.");
    Vec::from_iter(is_clean.then(|| claim.citing(ledger.cite_all(Kind::LockMode)).said()))
}
