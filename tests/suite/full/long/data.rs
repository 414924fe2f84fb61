//! The cases about real rows and about what breaks afterwards, on both engines.

use super::tool;
use crate::cases;
use crate::full::cases::{CONDITIONS, DATA, SIDE_EFFECTS, WARNINGS};
use crate::support::engine::EMBEDDED;
use crate::support::{Report, list, text};

const REPORTED_DATA: &str = include_str!("../../../cases/reported-data.jsonl");
const MORE_DATA: &str = include_str!("../../../cases/more-data.jsonl");
const REPORTED_CONDITIONS: &str = include_str!("../../../cases/reported-conditions.jsonl");
const MORE_CONDITIONS: &str = include_str!("../../../cases/more-conditions.jsonl");

fn both_engines_say_the_same(lines: &str, count: usize) {
    let native = cases::all_are_right(lines, count, &tool("pg18/bin"));
    let embedded = cases::all_are_right(lines, count, EMBEDDED);
    let different: Vec<_> = embedded
        .iter()
        .zip(&native)
        .filter(|(embedded, native)| embedded != native)
        .collect();
    assert!(different.is_empty(), "{different:#?}");
}

#[test]
fn what_breaks_on_real_rows_or_afterwards_is_seen_by_both_engines() {
    both_engines_say_the_same(DATA, 82);
}

#[test]
fn public_reports_are_told_from_their_harmless_twins_by_both_engines() {
    both_engines_say_the_same(REPORTED_DATA, 60);
}

#[test]
fn productions_conditions_and_needless_warnings_are_the_same_on_both_engines() {
    both_engines_say_the_same(CONDITIONS, 30);
    both_engines_say_the_same(WARNINGS, 11);
    both_engines_say_the_same(SIDE_EFFECTS, 54);
}

#[test]
fn public_reports_of_productions_conditions_are_told_from_their_harmless_twins() {
    both_engines_say_the_same(REPORTED_CONDITIONS, 78);
}

#[test]
fn variations_on_productions_conditions_are_right() {
    cases::all_are_right(MORE_CONDITIONS, 178, &tool("pg18/bin"));
}

#[test]
fn variations_on_one_schema_are_right() {
    cases::all_are_right(MORE_DATA, 68, &tool("pg18/bin"));
}

fn counting_queries(report: &Report) -> Vec<&str> {
    let findings = report
        .all("findings")
        .into_iter()
        .filter(|finding| finding["claim"] == "depends-on-data");
    let snippets = findings
        .filter_map(|finding| finding.get("snippets"))
        .flat_map(list);
    let questions = report
        .all("questions")
        .into_iter()
        .filter(|one| text(&one["name"]).ends_with("selectivity"));
    snippets
        .map(|snippet| text(&snippet["text"]))
        .chain(questions.filter_map(|one| one["query"].as_str()))
        .collect()
}

/// On 15, which lacks `pg_input_is_valid`.
#[test]
fn each_counting_query_runs_on_the_schema_from_before_the_change() {
    let (bin, mut count) = (tool("pg15/bin"), 0);
    for case in cases::parse(&format!("{DATA}{REPORTED_DATA}")) {
        let report = cases::review(&case, &bin);
        let queries = counting_queries(&report);
        if queries.is_empty() {
            continue;
        }
        let counted = cases::base(&case, &bin)
            .with("counts.sql", queries.join("\n"))
            .review(&["counts.sql"]);
        assert_eq!(
            counted.statements().len(),
            queries.len(),
            "{}: {}",
            case.id,
            counted.unreviewed()
        );
        for (statement, query) in counted.statements().iter().zip(&queries) {
            assert_eq!(
                statement["run"]["sqlstate"], "00000",
                "{}: {query} {}",
                case.id, statement["run"]
            );
        }
        count += queries.len();
    }
    assert!(count > 30, "{count}");
}
