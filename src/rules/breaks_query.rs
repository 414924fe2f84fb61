use super::{Case, Claim, Said};
use crate::change::BrokenQuery;
use crate::ledger::{Kind, Ledger, Severity, code, code_list};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    claims(case.broken_queries, ledger)
}

/// One finding for each error, with all the queries that get it.
pub fn claims(broken: &[BrokenQuery], ledger: &Ledger) -> Vec<Said> {
    let finding = |query: &BrokenQuery| {
        let places: Vec<&String> = broken
            .iter()
            .filter(|other| other.error.message == query.error.message)
            .map(|other| &other.place)
            .collect();
        let message = format!(
            "After this change, {} can no longer run: {} ({}).",
            code_list(&places),
            code(&query.error.message),
            query.error.sqlstate
        );
        Claim::new(Severity::Blocking, message)
            .citing(places.iter().flat_map(|place| ledger.cite(Kind::QueryBroken, place)))
            .said()
    };
    broken.iter().map(finding).collect()
}
