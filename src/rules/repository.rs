//! The rules about a whole file: `edited-history`, `out-of-order`, `down-does-not-restore`, and what a changed dump breaks.

use super::waiver::Waiver;
use super::{ALL, Claim, breaks_query, enter};
use crate::change::{BrokenQuery, Gap, Settings};
use crate::ledger::{Entry, Ids, Kind, Ledger, Severity, Source, code};

pub enum FileFact {
    /// A migration that the base branch has is changed, renamed or removed.
    Edited {
        removed: bool,
        replay: Replay,
        checksummed_by: Option<&'static str>,
    },
    SortsBefore(String),
    SameVersionAs(String),
    DownFault(String),
    DoesNotLoad(Gap),
    Breaks(Vec<BrokenQuery>),
}

/// How the edited history compares with the old one.
#[derive(Clone)]
pub enum Replay {
    SameSchema,
    Repaired,
    Differs(String),
    Fails(String),
    NotTried,
}

pub fn apply(path: &str, fact: &FileFact, waivers: &[Waiver], settings: &Settings, ledger: &mut Ledger, ids: &mut Ids) {
    let mut cite = |source, kind, value: String| [ledger.record(ids, Entry::new(source, kind, path).value(value))];
    let (name, said) = match fact {
        FileFact::Edited { removed, replay, checksummed_by } => {
            let verb = if *removed { "renamed or removed" } else { "changed" };
            let row = cite(Source::Catalog, Kind::History, format!("on the base branch, and {verb}"));
            ("edited-history", vec![edited(verb, replay, *checksummed_by).citing(row).said()])
        }
        FileFact::SortsBefore(other) => {
            let row = cite(Source::Catalog, Kind::History, format!("sorts before {other}"));
            let message = format!(
                "It sorts before {}, which is already on the base branch, so it may be skipped or run in another order.",
                code(other)
            );
            ("out-of-order", vec![Claim::new(Severity::Warning, message).citing(row).said()])
        }
        FileFact::SameVersionAs(other) => {
            let row = cite(Source::Catalog, Kind::History, format!("has the version of {other}"));
            let message =
                format!("It has the same version as {}, so one of the two will be refused or skipped.", code(other));
            ("out-of-order", vec![Claim::new(Severity::Blocking, message).citing(row).said()])
        }
        FileFact::DownFault(fault) => {
            let row = cite(Source::Rehearsal, Kind::DownResult, fault.replace('`', ""));
            let message = format!("The down migration {fault}.");
            ("down-does-not-restore", vec![Claim::new(Severity::Warning, message).citing(row).said()])
        }
        FileFact::DoesNotLoad(gap) => {
            let row = cite(Source::Rehearsal, Kind::Sqlstate, gap.cause.clone());
            let message =
                format!("The schema does not load: PostgreSQL refuses {} with {}.", code(&gap.path), code(&gap.cause));
            ("statement-fails", vec![Claim::new(Severity::Blocking, message).citing(row).said()])
        }
        FileFact::Breaks(queries) => {
            for query in queries {
                ledger.record(ids, query.entry());
            }
            ("breaks-query", breaks_query::claims(queries, ledger))
        }
    };
    if let Some(rule) = ALL.iter().find(|rule| rule.name == name) {
        enter(rule, said, waivers, settings, ledger, ids);
    }
}

fn edited(verb: &str, replay: &Replay, checksummed_by: Option<&str>) -> Claim {
    let effect = match replay {
        Replay::SameSchema => "The new history reaches the same schema.".to_owned(),
        Replay::Repaired => "The old history did not replay and the new one does, so this is a repair.".to_owned(),
        Replay::Differs(difference) => {
            format!("A database that has run it will never get the difference: {difference}.")
        }
        Replay::Fails(cause) => format!("The new history does not replay: {cause}."),
        Replay::NotTried => "A database that has run it will not run it again.".to_owned(),
    };
    let checksum = checksummed_by.map_or(String::new(), |tool| {
        format!(" The checksums that {tool} keeps will object where it has been applied.")
    });
    let is_harmless = matches!(replay, Replay::SameSchema | Replay::Repaired);
    Claim::new(
        if is_harmless { Severity::Warning } else { Severity::Blocking },
        format!("This migration is already on the base branch, and is {verb}. {effect}{checksum}"),
    )
}
