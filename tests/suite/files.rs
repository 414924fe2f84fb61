//! Files as people save them, and files that cannot be reviewed.

use crate::support::{Repo, assert_has, list};

fn saved(text: &str) -> [Vec<u8>; 4] {
    let (crlf, marked) = (
        text.replace('\n', "\r\n"),
        format!("\u{FEFF}{}", text.trim_end()),
    );
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{FEFF}{crlf}")
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    [
        crlf.clone().into_bytes(),
        marked.into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}

#[test]
fn every_kind_of_file_gives_the_clean_files_result() {
    let change = "données de base/2_größe ändern.SQL";
    let card = "format: 1\npostgres: 18\ncomplete: false\ntables:\n  größe:\n    columns: [{name: ä, type: integer}]\n";
    let files = [
        (
            "sqlvouch.toml",
            "[[database]]\nmigrations = \"données de base\"\ncard = \"card.yml\"\n",
        ),
        ("sqlvouch.facts", "# Größen\nrow_estimate größe 12\n"),
        ("card.yml", card),
        ("ledger.json", "{\n\"assumptions\": [], \"findings\": []}\n"),
        ("données de base/1_a.sql", "CREATE TABLE größe (ä int);\n"),
        (
            change,
            "-- Für später\n\nCREATE INDEX\n  ON größe (ä);\nSELECT 'é', ö\n",
        ),
    ];
    let clean = files
        .iter()
        .fold(Repo::empty(), |repo, (path, text)| repo.with(path, text))
        .review(&[change]);
    assert_eq!(
        clean
            .is("fail blocks-writes:note statement-fails")
            .statements()[1]["line"],
        5
    );
    for way in 0..4 {
        let repo = files.iter().fold(Repo::empty(), |repo, (path, text)| {
            repo.with(path, &saved(text)[way])
        });
        assert_eq!(repo.review(&[change]).without_id(), clean.without_id());
        assert_eq!(repo.run(&["check", "ledger.json"]).out, "LEDGER_OK\n");
    }
}

#[test]
fn a_file_of_comments_passes_and_is_listed() {
    let report = Repo::shop().migrate("-- Nothing yet.\n/* ; */");
    assert_eq!(
        (
            report.is("pass").statements().len(),
            list(&report.0["files"]).len()
        ),
        (0, 1)
    );
}

#[test]
fn what_cannot_be_read_or_split_is_listed_with_its_cause_and_is_not_green() {
    let many = "SELECT 1;".repeat(50_001);
    let dense = format!("SELECT {}1", "1,".repeat(600_000));
    let cases: [(&[u8], &str); 6] = [
        (dense.as_bytes(), "the limit is 1000000"),
        (b"SELECT 1;\nSELECT 'caf\xe9';", "line 2 is not valid UTF-8"),
        (b"S\0E\0L\0", "UTF-16 without"),
        (b"SELECT 1;\nSELECT 'open;", "line 2"),
        (b"SELECT (1;\nDROP TABLE orders;", "never closed"),
        (many.as_bytes(), "the limit is 50000"),
    ];
    let repo = Repo::shop();
    let paths: Vec<String> = (2..8)
        .map(|number| format!("migrations/000{number}_a.sql"))
        .collect();
    paths
        .iter()
        .zip(cases)
        .for_each(|(path, (content, _))| repo.write(path, content));
    let report = repo.review(&paths.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(report.is("held").unreviewed().lines().count(), 6);
    report
        .unreviewed()
        .lines()
        .zip(cases)
        .for_each(|(line, (_, cause))| assert_has(line, &["holds ", cause]));
}

#[test]
fn too_many_files_and_too_deep_a_query_are_held() {
    let repo = Repo::shop().configured("queries = [\"queries\"]");
    repo.write(
        "queries/deep.sql",
        format!(
            "SELECT {}1{};\nSELECT 1{};",
            "(".repeat(5000),
            ")".repeat(5000),
            "+1".repeat(200_000)
        ),
    );
    assert!(
        repo.review(&["queries"])
            .statements()
            .iter()
            .all(|one| one["verdict"] == "held")
    );
    (0..5000).for_each(|number| repo.write(&format!("queries/{number}.sql"), "SELECT 1"));
    assert_has(
        &repo.review(&["queries"]).is("held").unreviewed(),
        &["at most 5000"],
    );
}
