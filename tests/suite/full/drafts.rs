//! `review -`. The MCP server, which reviews drafts in the same way, is in `full::mcp`.

use crate::support::{Repo, Report, assert_has};

fn review(repo: &Repo, sql: &str, options: &str) -> (Option<i32>, String) {
    repo.write("input", sql);
    let output = repo
        .shell(&format!(
            "sqlvouch review - --format json {options} < input"
        ))
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn report(repo: &Repo, sql: &str, options: &str) -> Report {
    let (_, out) = review(repo, sql, options);
    Report(serde_json::from_str(&out).unwrap_or_else(|_| panic!("{out}")))
}

#[test]
fn a_draft_is_a_query_unless_it_holds_ddl() {
    let repo = Repo::shop();
    report(&repo, "\u{feff}SELECT id FROM orders\r\nWHERE id = $1", "").is("pass");
    assert_eq!(review(&repo, "SELECT nope FROM orders", "").0, Some(1));
    let index = report(&repo, "CREATE INDEX ON orders (note);", "");
    assert_has(
        &index
            .is("fail blocks-writes")
            .finding("blocks-writes")
            .to_string(),
        &["CONCURRENTLY", "0002_draft.sql"],
    );
    report(
        &repo,
        "CREATE INDEX ON orders (note);",
        "--assume 'row_estimate orders 9'",
    )
    .is("pass blocks-writes:note");
    assert_eq!(
        report(&repo, "UPDATE orders SET note = 'a';", "--as migration").0["findings"][0]["path"],
        "migrations/0002_draft.sql"
    );
    assert!(!repo.path("migrations/0002_draft.sql").exists());
}

#[test]
fn a_migration_runs_in_its_tools_transaction_and_can_break_a_query() {
    let repo = Repo::empty()
        .with(
            "migrations/001_a.sql",
            "-- +goose Up\nCREATE TABLE t (id int, old int);",
        )
        .with("q.sql", "SELECT old FROM t;")
        .configured("queries = \"q.sql\"");
    assert_has(
        report(&repo, "CREATE INDEX CONCURRENTLY ON t (id);", "").message("statement-fails"),
        &["25001"],
    );
    report(
        &repo,
        "-- +goose NO TRANSACTION\n-- +goose Up\nCREATE INDEX CONCURRENTLY ON t (id);",
        "",
    )
    .is("pass");
    report(&repo, "CREATE INDEX ON t (id);", "").is("fail blocks-writes");
    assert_has(
        report(&repo, "ALTER TABLE t DROP old;", "").message("breaks-query"),
        &["q.sql:1"],
    );
}

#[test]
fn what_is_wrong_with_a_draft_or_its_options_is_named() {
    let two = Repo::shop().with("other/migrations/1_a.sql", "CREATE TABLE t ();");
    for (repo, sql, options, cause) in [
        (&Repo::shop(), "-- nothing", "", "holds no statement"),
        (&Repo::shop(), "SELECT 'a", "", "line 1"),
        (&Repo::shop(), "SELECT 1", "q.sql", "takes no other path"),
        (
            &Repo::empty(),
            "SELECT 1",
            "",
            "no migrations, dump or card",
        ),
        (
            &two,
            "SELECT 1",
            "",
            "--database: migrations, other/migrations",
        ),
    ] {
        let (code, out) = review(repo, sql, options);
        assert_eq!(code, Some(2), "{out}");
        assert_has(&out, &[cause]);
    }
    report(&two, "SELECT FROM t", "--database other/migrations").is("pass");
}
