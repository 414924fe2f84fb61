use super::case::cite_change;
use super::{Case, Claim, Said, waiver};
use crate::change::{Noun, Transition};
use crate::ledger::{Kind, Ledger, Severity, code_list};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let stored = case.changes_to_existing().filter(|(_, relation)| relation.query.is_none()).map(|(change, _)| change);
    let dropped: Vec<_> = stored
        .filter(|change| matches!(change.noun, Noun::Table | Noun::Column) && change.transition == Transition::Dropped)
        .collect();
    let truncated: Vec<&String> =
        case.seen.uses.iter().filter(|usage| usage.truncated).map(|usage| &usage.table).collect();
    let of_kind = |noun| {
        dropped.iter().filter(move |change| change.noun == noun).map(|change| change.object()).collect::<Vec<_>>()
    };
    let losses = [
        ("drops the table", of_kind(Noun::Table)),
        ("drops the column", of_kind(Noun::Column)),
        ("empties the table", truncated.iter().map(|table| table.to_string()).collect()),
    ];
    let plural = |objects: &[String]| if objects.len() > 1 { "s" } else { "" };
    let parts: Vec<String> = losses
        .iter()
        .filter(|(_, objects)| !objects.is_empty())
        .map(|(what, objects)| format!("{what}{} {}", plural(objects), code_list(objects)))
        .collect();
    if parts.is_empty() {
        return Vec::new();
    }
    let claim = Claim::new(Severity::Blocking, format!("It {}, and the data is gone for good.", parts.join(" and ")))
        .citing(dropped.iter().flat_map(|change| cite_change(ledger, change)))
        .citing(truncated.iter().flat_map(|table| ledger.cite(Kind::TableWork, table)));
    vec![if case.settings.second_person { claim } else { claim.with_snippet(waiver::line("drops-data")) }.said()]
}
