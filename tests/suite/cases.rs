//! The cases in `tests/cases`. Each is a branch of a small repository, with what its review must come to.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::support::{Repo, Report, list, text};

pub const DATA: &str = include_str!("../cases/data.jsonl");

#[derive(Deserialize)]
struct Case {
    id: String,
    expect: Expected,
    why: String,
    base: BTreeMap<String, String>,
    change: BTreeMap<String, String>,
    /// Rules that it must draw, that it must not, and that it may.
    #[serde(default)]
    rules: BTreeSet<String>,
    #[serde(default)]
    never: BTreeSet<String>,
    #[serde(default)]
    besides: BTreeSet<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Expected {
    Pass,
    /// It passes without a warning.
    Quiet,
    Warn,
    Stop,
    /// It is stopped, or its check is neutral.
    NotGreen,
}

fn review(case: &Case) -> Report {
    let write = |repo: Repo, (path, text): (&String, &String)| repo.with(path, text);
    let base = case.base.iter().fold(Repo::empty(), write).branched();
    case.change.iter().fold(base, write).review(&[])
}

fn is_right(case: &Case, report: &Report) -> bool {
    let raised = report.all("findings").into_iter().filter(|finding| finding["severity"] != "note");
    let mut rules: BTreeSet<String> = raised.map(|finding| text(&finding["claim"]).to_owned()).collect();
    rules.retain(|rule| rule != "no-lock-timeout" && !case.besides.contains(rule));
    let passes = report.0["verdict"] == "pass";
    let is_as_expected = match case.expect {
        Expected::Pass => passes,
        Expected::Quiet => passes && rules.is_empty(),
        Expected::Warn => !rules.is_empty(),
        Expected::Stop => !passes,
        Expected::NotGreen => !passes || list(&report.0["not_reviewed"]).iter().any(|file| file["effect"] != "none"),
    };
    is_as_expected && rules.is_superset(&case.rules) && rules.is_disjoint(&case.never)
}

fn all_are_right(lines: &str, count: usize) {
    let cases: Vec<Case> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), count);
    let mut wrong = Vec::new();
    for case in &cases {
        let report = review(case);
        if !is_right(case, &report) {
            wrong.push(format!("{}: expected {:?}, got {}. {}", case.id, case.expect, report.summary(), case.why));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn what_was_not_understood_is_never_harmless() {
    all_are_right(include_str!("../cases/fail-closed.jsonl"), 17);
}

#[test]
fn what_breaks_on_real_rows_or_afterwards_is_seen() {
    all_are_right(DATA, 82);
}
