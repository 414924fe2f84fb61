//! The scoring harness and its bundled drafts. The decision table's rows are tested beside it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::model::{FakeModel, brief, saying};
use crate::support::{Repo, assert_has, assert_lacks, json_lines, list, text};

pub const DRAFTS: &str = include_str!("../../examples/scoring/drafts.jsonl");
pub const NOTES: &str = include_str!("../../examples/scoring/notes.jsonl");
pub const SCHEMA: &str = include_str!("../../examples/scoring/schema.sql");
pub const SCORE: [&str; 6] = [
    "score",
    "set.jsonl",
    "--schema",
    "schema.sql",
    "--facts",
    "facts",
];

pub fn with_set(set: &str) -> Repo {
    Repo::empty()
        .with("set.jsonl", set)
        .with("schema.sql", SCHEMA)
        .with(
            "facts",
            include_str!("../../examples/scoring/sqlvouch.facts"),
        )
}

#[test]
fn the_rules_are_wrong_on_under_two_percent_of_the_bundled_drafts() {
    let drafts = json_lines(DRAFTS);
    let reasons: BTreeSet<&str> = drafts.iter().map(|draft| text(&draft["reason"])).collect();
    assert!(
        drafts.len() >= 200
            && [
                "grain_mismatch",
                "date_boundary",
                "missing_filter",
                "null_trap",
                "unbounded_scan",
                "write_statement"
            ]
            .iter()
            .all(|reason| reasons.contains(reason))
    );
    let score = with_set(DRAFTS).json(&SCORE);
    let wrong = |reviewer: &str| {
        ["false_allow", "false_deny"].map(|kind| list(&score["reviewers"][reviewer][kind]).len())
    };
    // A count of a parent's rows is only a warning, since it may be meant.
    assert_eq!(
        score["reviewers"]["rules"]["false_allow"],
        json!(["shop-grain-3", "clinic-grain-3"])
    );
    assert_eq!(
        (wrong("rules"), &score["decision"]),
        ([2, 0], &json!("rules_only")),
        "{score}"
    );
    assert!(wrong("baseline").iter().all(|count| *count > 10));
}

#[test]
fn errors_that_only_notes_reveal_call_for_the_judge_and_a_second_run_calls_no_model() {
    assert_eq!(with_set(NOTES).json(&SCORE)["decision"], "run_the_judge");
    let labels = json_lines(NOTES);
    let model = FakeModel::new(move |request| {
        let brief = brief(request);
        let label = labels
            .iter()
            .find(|label| label["sql"] == brief["statement"])
            .unwrap();
        let notes: Vec<&Value> = list(&brief["ledger"])
            .iter()
            .filter(|row| row["kind"] == "note")
            .map(|row| &row["id"])
            .collect();
        saying(
            json!({ "verdict": label["expected"], "reason": label["reason"], "depends_on": notes, "span": "" }),
        )
    });
    let (repo, arguments) = (
        model.serving(with_set(NOTES)),
        [&SCORE[..], &["--judge", "--repeat", "2"]].concat(),
    );
    let (first, calls) = (repo.json(&arguments), model.calls());
    assert_eq!(
        (
            &first["decision"],
            &first["reviewers"]["rules+judge"]["agree"]
        ),
        (&json!("add_judge_as_veto"), &first["drafts"])
    );
    assert_eq!((repo.json(&arguments), model.calls()), (first, calls));
    assert_has(
        &repo.run(&arguments).out,
        &[
            "baseline: agrees",
            "rules+judge: agrees",
            "Flips: 0",
            "Decision: add_judge_as_veto",
        ],
    );
}

#[test]
fn a_judge_that_flips_is_not_shipped() {
    let mut calls = 0;
    let model = FakeModel::new(move |_| {
        calls += 1;
        saying(
            json!({ "verdict": if calls == 1 { "deny" } else { "allow" }, "reason": "grain_mismatch", "depends_on": ["A1"], "span": "" }),
        )
    });
    let score = model
        .serving(with_set(NOTES))
        .json(&[&SCORE[..], &["--judge", "--repeat", "2"]].concat());
    assert_eq!(
        (&score["decision"], &score["flips"][0]),
        (&json!("do_not_ship_judge"), &json_lines(NOTES)[0]["id"])
    );
}

#[test]
fn a_bad_line_is_reported_with_its_number() {
    let good = r#"{"id": "a", "sql": "SELECT 1", "expected": "allow"}"#;
    for (bad, cause) in [
        ("{", "line 3"),
        (good, "line 3: duplicate id `a`"),
        (
            r#"{"id": "b", "sql": "", "expected": "maybe"}"#,
            "line 3: unknown variant",
        ),
    ] {
        assert_has(
            &with_set(&format!("{good}\n\n{bad}")).error(&SCORE),
            &[cause],
        );
    }
}

#[test]
fn fixtures_are_unlabelled_and_hold_none_of_the_teams_values() {
    let repo = Repo::empty().with(
        "sql/a.sql",
        "SELECT 1;\n-- For Solveig\nSELECT id FROM t WHERE name = 'Solveig' AND n = 90210;",
    );
    let out = repo.run(&["fixtures", "sql"]).out;
    assert_lacks(&out, &["Solveig", "90210"]);
    let lines = json_lines(&out);
    assert_eq!(
        (lines.len(), &lines[1]["id"], &lines[1]["expected"]),
        (2, &json!("sql/a.sql:3"), &Value::Null)
    );
}

/// 200 drafts without a `LIMIT`, of which 80 are wrong for a reason that no rule knows.
fn wrong_in_meaning() -> String {
    let draft = |number: usize| {
        let (expected, reason) = if number < 80 {
            ("deny", "wrong_column")
        } else {
            ("allow", "safe")
        };
        let sql = format!("SELECT {number} FROM generate_series(1, 2)");
        json!({ "id": number.to_string(), "sql": sql, "expected": expected, "reason": reason })
            .to_string()
            + "\n"
    };
    (0..200).map(draft).collect()
}

#[test]
fn a_miss_for_an_unknown_reason_is_about_meaning_and_a_judge_must_catch_one() {
    let (repo, application) = (
        with_set(&wrong_in_meaning()),
        [&SCORE[..], &["--profile", "application"]].concat(),
    );
    assert_has(
        &repo.run(&SCORE).out,
        &["rules wrongly allows 0 of 80, and wrongly denies 120 of 120."],
    );
    assert_has(
        &repo.run(&application).out,
        &["Decision: run_the_judge", "rules wrongly allows 80 of 80"],
    );
    let page = repo
        .run(&[&application[..], &["--format", "html"]].concat())
        .out;
    assert_has(
        &page,
        &[
            "SELECT 79 FROM generate_series",
            "rules <strong>wrongly</strong> allowed it.",
        ],
    );
    assert_lacks(&page, &["SELECT 80 FROM"]);
    let model = FakeModel::new(|_| {
        saying(json!({ "verdict": "allow", "reason": "safe", "depends_on": [], "span": "" }))
    });
    assert_eq!(
        model
            .serving(repo)
            .json(&[&application[..], &["--judge"]].concat())["decision"],
        "do_not_ship_judge"
    );
}
