//! Findings about meaning, checked on real rows.

use serde_json::Value;

use super::postgres::{Postgres, rows};
use super::shared;
use crate::score::{DRAFTS, NOTES, SCHEMA};
use crate::support::{Repo, json_lines, list, text};

#[test]
fn each_grain_date_and_null_denial_gives_another_answer_than_its_corrected_form() {
    let server = Postgres::start();
    let url = server.database("drafts");
    rows(&url, &format!("{SCHEMA}{}", include_str!("../../../examples/scoring/rows.sql")));
    let mut same = Vec::new();
    for drafts in [DRAFTS, NOTES].map(json_lines) {
        let denials: Vec<&Value> = drafts
            .iter()
            .filter(|draft| ["grain_mismatch", "date_boundary", "null_trap"].contains(&text(&draft["reason"])))
            .collect();
        assert!(denials.len() > 30);
        for denial in denials {
            let twin = drafts.iter().find(|twin| twin["id"] == format!("{}-twin", text(&denial["id"]))).unwrap();
            same.extend(
                (rows(&url, text(&denial["sql"])) == rows(&url, text(&twin["sql"]))).then(|| denial.to_string()),
            );
        }
    }
    assert_eq!(same, [""; 0]);
}

#[test]
fn the_public_queries_bind_and_draw_only_findings_that_were_checked_on_rows() {
    let (mut total, mut unbound, mut drawn) = (0, Vec::new(), Vec::new());
    for file in std::fs::read_dir(shared("queries"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "jsonl"))
    {
        let repo = Repo::empty().with("schema.sql", std::fs::read(file.with_extension("schema.sql")).unwrap());
        let repo = repo
            .with("sqlvouch.toml", "[[database]]\nschema = \"schema.sql\"\nqueries = [\"q\"]")
            .env("SQLVOUCH_POSTGRES_BIN", super::tool("pg18/bin"));
        for query in json_lines(&std::fs::read_to_string(&file).unwrap()) {
            repo.write(&format!("q/{}.sql", text(&query["id"])), text(&query["sql"]));
        }
        for one in repo.review(&["q"]).statements() {
            total += 1;
            let id = &text(&one["path"])[2..].replace(".sql", "");
            unbound.extend((one["verdict"] == "held").then(|| format!("{id} {}", one["ledger"]["questions"])));
            let claims = list(&one["ledger"]["findings"])
                .iter()
                .filter(|finding| finding["severity"] != "note" && finding["claim"] != "no-usable-index");
            drawn.extend(claims.map(|finding| format!("{id} {}", text(&finding["claim"]))));
        }
    }
    drawn.sort();
    drawn.dedup();
    assert_eq!((total, unbound), (314, Vec::new()));
    assert_eq!(drawn, [""; 0]);
}
