use super::{Case, Claim, Said};
use crate::change::ServerError;
use crate::ledger::{Kind, Ledger, Row, Severity, code};

const NAME_TOO_LONG: &str = "42622";

/// A schema or an extension that is already there cannot differ from the one that was asked for.
pub fn is_silent(notice: &ServerError) -> bool {
    let is_harmless = notice.message.starts_with("extension ") || notice.message.starts_with("schema ");
    notice.sqlstate == NAME_TOO_LONG
        || notice.sqlstate.starts_with("42") && notice.message.ends_with("already exists, skipping") && !is_harmless
}

pub fn check(_: &Case, ledger: &Ledger) -> Vec<Said> {
    let finding = |row: &Row| {
        let notice = row.entry.value.as_deref().unwrap_or_default();
        let effect = if notice.ends_with("skipping") {
            "It leaves an object as it is, whatever this definition says"
        } else {
            "A name is cut to 63 bytes"
        };
        Claim::new(Severity::Warning, format!("{effect}: {}.", code(notice))).citing([row.id.clone()]).said()
    };
    ledger.given(Kind::ServerNotice).map(finding).collect()
}
