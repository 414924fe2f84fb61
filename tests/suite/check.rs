//! `sqlvouch check`.

use serde_json::{Value, json};

use crate::support::{Repo, assert_has};

fn ledger() -> Value {
    json!({
        "review_id": "r", "statement_sha256": "s", "unknowns": ["public.invoices.payer_id_selectivity"],
        "assumptions": [
            { "id": "A1", "kind": "table_exists", "object": "public.invoices", "confidence": "given", "source": "catalog" },
            { "id": "A2", "kind": "index_exists", "object": "public.invoices_payer_idx", "confidence": "guess", "source": "model" }],
        "findings": [{ "id": "F1", "severity": "blocking", "claim": "index-covered", "depends_on": ["A2"] }],
    })
}

#[test]
fn an_assurance_on_a_guessed_index_names_the_finding_and_the_row() {
    let run = Repo::empty()
        .with("l.json", ledger().to_string())
        .run(&["check", "l.json"]);
    assert_eq!(
        (run.code, run.out.as_str()),
        (
            1,
            "LEDGER_FAIL\nF1 (index-covered) cites A2, a guessed index_exists row\n"
        )
    );
}

#[test]
fn each_level_has_its_own_violations() {
    let given = [
        ("/assumptions/1/confidence", json!("given")),
        ("/assumptions/1/source", json!("catalog")),
    ];
    let other_claim = ("/findings/0/claim", json!("their-own-rule"));
    let cases: [(&[_], _); 11] = [
        (&[("/findings", json!([]))], [0, 0]),
        (&[("/assumptions/1/kind", json!("naming_style"))], [0, 1]),
        (&given, [0, 0]),
        (&given[..1], [1, 1]),
        (&given[1..], [1, 1]),
        (
            &[
                ("/findings/0/claim", json!("SAFE")),
                ("/findings/0/depends_on", json!([])),
            ],
            [1, 1],
        ),
        (
            &[other_claim.clone(), ("/findings/0/depends_on", json!([]))],
            [0, 1],
        ),
        (
            &[
                other_claim.clone(),
                ("/findings/0/depends_on", json!(["A9"])),
            ],
            [1, 1],
        ),
        (&[other_claim], [0, 1]),
        (&[("/findings/0/depends_on", json!(["A1"]))], [0, 1]),
        (
            &[("/findings", json!([])), ("/assumptions/1/id", json!("A1"))],
            [0, 1],
        ),
    ];
    for (edits, expected) in cases {
        let mut ledger = ledger();
        edits
            .iter()
            .for_each(|(pointer, value)| *ledger.pointer_mut(pointer).unwrap() = value.clone());
        let repo = Repo::empty().with("l.json", ledger.to_string());
        let runs = [
            repo.run(&["check", "l.json"]),
            repo.run(&["check", "--strict", "l.json"]),
        ];
        assert!(
            runs.iter()
                .all(|run| (run.out == "LEDGER_OK\n") == (run.code == 0))
        );
        assert_eq!(runs.map(|run| run.code), expected, "{edits:?}");
    }
}

#[test]
fn bad_input_exits_2_with_its_cause() {
    for (content, cause) in [
        ("{\"assumptions\": [", "not valid JSON"),
        ("{\"assumptions\": []}", "`findings`"),
        ("{\"findings\": []}", "`assumptions`"),
        ("[[], []]", "is a list"),
        ("", "not valid JSON"),
    ] {
        assert_has(
            &Repo::empty()
                .with("l.json", content)
                .error(&["check", "l.json"]),
            &[cause],
        );
    }
    assert_has(
        &Repo::empty().error(&["check", "gone.json"]),
        &["cannot read gone.json"],
    );
}
