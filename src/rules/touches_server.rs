use super::case::cite_shape;
use super::{Case, Claim, Said};
use crate::ledger::{Ledger, Severity};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let finding = |access| {
        Claim::new(Severity::Blocking, format!("It {access}, so it was not run.")).citing(cite_shape(ledger)).said()
    };
    case.statement.server_access().map(finding).into_iter().collect()
}
