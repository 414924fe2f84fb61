//! The answer to `/sqlvouch explain`, from a stored report.

use serde_json::Value;

use crate::ledger::code;
use crate::rules;

pub struct Explanation {
    /// One for the finding or row, and one for each row that it cites.
    pub lines: Vec<String>,
    /// That of its rule.
    pub page: Option<&'static str>,
}

pub fn explain(report: &Value, id: &str) -> Explanation {
    let find = |list: &str, id: &str| {
        let ledgers = ["statements", "files"]
            .into_iter()
            .filter_map(|part| report[part].as_array())
            .flatten()
            .map(|subject| &subject["ledger"]);
        ledgers
            .filter_map(|ledger| ledger[list].as_array())
            .flatten()
            .find(|item| {
                item["id"]
                    .as_str()
                    .is_some_and(|own| own.eq_ignore_ascii_case(id))
            })
    };
    let text = |item: &Value, key: &str| item[key].as_str().unwrap_or_default().to_owned();
    let describe = |row: &Value| {
        let optional = |key, lead: &str| {
            row[key]
                .as_str()
                .map_or(String::new(), |value| format!("{lead}{}", code(value)))
        };
        let [id, kind, confidence, source] =
            ["id", "kind", "confidence", "source"].map(|key| text(row, key));
        format!(
            "{id}: {kind} of {}{} ({confidence}, source {source}{}).",
            code(text(row, "object")),
            optional("value", " is "),
            optional("origin", ", from ")
        )
    };
    let mut lines = Vec::from_iter(find("assumptions", id).map(describe));
    let finding = find("findings", id);
    if let Some(finding) = finding {
        lines.push(format!(
            "{}: {}",
            text(finding, "id"),
            text(finding, "message")
        ));
        let cited = finding["depends_on"]
            .as_array()
            .into_iter()
            .flatten()
            .take(20)
            .filter_map(|id| find("assumptions", id.as_str()?));
        lines.extend(cited.map(describe));
    }
    let rule = finding.map_or(id.to_owned(), |finding| text(finding, "claim"));
    Explanation {
        lines,
        page: rules::named(&rule).ok().map(|rule| rule.page),
    }
}
