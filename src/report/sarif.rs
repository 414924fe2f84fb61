//! SARIF 2.1.0.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::escape::url_path;
use super::{findings, questions};
use crate::ledger::Severity;
use crate::review::{Effect, Review};
use crate::rules;

fn result(rule: &str, level: &str, text: &str, path: &str, (start, end): (usize, usize)) -> Value {
    let location =
        json!({ "artifactLocation": { "uri": url_path(path) }, "region": { "startLine": start, "endLine": end } });
    json!({ "ruleId": rule, "level": level, "message": { "text": text }, "locations": [{ "physicalLocation": location }] })
}

pub fn render(review: &Review) -> Value {
    let mut results = Vec::new();
    for (subject, finding) in findings(review) {
        let level = match finding.severity {
            Severity::Blocking => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        let mut one = result(finding.claim.0, level, &finding.message, subject.path, subject.lines(finding.span));
        one["properties"] = json!({ "id": finding.id, "depends_on": finding.depends_on });
        results.push(one);
    }
    for asked in questions(review).iter().filter(|asked| asked.question.deciding) {
        results.extend(
            asked
                .subjects
                .iter()
                .map(|subject| result("held", "error", &asked.question.text, subject.path, subject.lines(None))),
        );
    }
    for file in review.not_reviewed.iter().filter(|file| file.effect != Effect::None) {
        let level = if file.effect == Effect::Holds { "error" } else { "note" };
        results.push(result("not-reviewed", level, &format!("Not reviewed: {}.", file.reason), &file.path, (1, 1)));
    }
    let describe = |name: &str| {
        let page = rules::named(name)
            .map_or("sqlvouch cannot vouch for this. The result's message says why.", |rule| rule.page);
        json!({ "id": name, "help": { "text": page, "markdown": page } })
    };
    let used: BTreeSet<&str> = results.iter().filter_map(|result| result["ruleId"].as_str()).collect();
    let driver = json!({ "name": "sqlvouch", "version": env!("CARGO_PKG_VERSION"), "rules": used.into_iter().map(describe).collect::<Vec<_>>() });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "results": results, "properties": { "verdict": review.verdict } }],
    })
}
