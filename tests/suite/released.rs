//! What users have stored with a release must open in every later one. The files in `tests/released` never change.
//! `store` opens the released stores, and `full::recordings` the released recording.

use crate::cards::{MORE, hash};
use crate::support::{Repo, assert_has, list};

const CARD_1: &str = include_str!("../released/card-1.yml");
const CARD_1_HASH: &str = include_str!("../released/card-1.sha256");
const FACTS_1: &str = include_str!("../released/facts-1.facts");
const FACTS_2: &str = include_str!("../released/facts-2.facts");
const REPORT_1: &str = include_str!("../released/report-1.json");

#[test]
fn a_released_card_keeps_its_hash_and_its_history_still_gives_that_card() {
    let repo = Repo::shop()
        .on_embedded()
        .with("migrations/0002_more.sql", MORE);
    assert_eq!(hash(&repo, CARD_1), CARD_1_HASH);
    assert_eq!(repo.run(&["card", "export"]).out, CARD_1);
}

#[test]
fn a_released_card_and_released_facts_serve_a_review() {
    let repo = Repo::empty()
        .on_embedded()
        .configured("card = \"card.yml\"")
        .with("card.yml", CARD_1)
        .with("sqlvouch.facts", FACTS_1);
    let report = repo.migrate("LOCK orders, customers, imports, visits, \"Odd one\".\"select\"");
    assert_eq!(report.statements()[0]["card_sha256"], CARD_1_HASH.trim());
    let facts: Vec<String> = report
        .all("assumptions")
        .iter()
        .filter(|row| row["source"] == "human")
        .map(|row| {
            format!(
                "{} {} {} {}",
                row["origin"], row["kind"], row["object"], row["value"]
            )
        })
        .collect();
    insta::assert_snapshot!("facts_1", facts.join("\n"));
}

#[test]
fn each_line_of_the_later_facts_is_cited() {
    let repo = Repo::shop().with("sqlvouch.facts", FACTS_2);
    let report = repo.migrate("LOCK imports; ALTER TABLE orders ALTER note SET NOT NULL;");
    let origins: Vec<String> = report
        .all("assumptions")
        .iter()
        .map(|row| row["origin"].to_string())
        .collect();
    for line in 2..=FACTS_2.lines().count() {
        assert_has(&origins.concat(), &[&format!("sqlvouch.facts:{line}")]);
    }
}

#[test]
fn the_ledgers_of_a_released_report_pass_the_strict_checker() {
    let report: serde_json::Value = serde_json::from_str(REPORT_1).unwrap();
    for statement in list(&report["statements"]) {
        let repo = Repo::empty().with("ledger.json", statement["ledger"].to_string());
        assert_has(
            &repo.run(&["check", "--strict", "ledger.json"]).out,
            &["LEDGER_OK"],
        );
    }
}
