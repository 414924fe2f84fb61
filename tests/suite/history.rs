//! A branch against its base: order, edits, squashes, other files, and the history cache.

use crate::support::engine::{EMBEDDED, POSTGRES_BIN};
use crate::support::{Repo, assert_has, list};

fn base() -> Repo {
    Repo::empty()
        .with("db/10_make.sql", "CREATE TABLE t (a int);")
        .with("db/20_add.sql", "ALTER TABLE t ADD b int;")
}

#[test]
fn several_migrations_are_reviewed_in_order_on_the_bases_current_history() {
    let repo = base().branched();
    repo.git("switch -q main");
    repo.write("db/30_later.sql", "ALTER TABLE t ADD c int;");
    ["add -A", "commit -q -m later", "switch -q change"]
        .iter()
        .for_each(|step| repo.git(step));
    repo.write("db/40_view.sql", "CREATE VIEW v AS SELECT c FROM t;");
    ["add -A", "commit -q -m view"]
        .iter()
        .for_each(|step| repo.git(step));
    repo.write("db/100_use.sql", "SELECT c FROM v;");
    assert_eq!(
        repo.review(&["--base", "main"])
            .is("pass")
            .statements()
            .len(),
        2
    );
    repo.write("db/25_early.sql", "SELECT 1;");
    repo.review(&[]).is("pass out-of-order:warning");
    repo.write("db/30_twin.sql", "SELECT 1;");
    repo.review(&[])
        .is("fail out-of-order out-of-order:warning");
    assert_has(
        &repo.error(&["review", "--base", "nowhere"]),
        &["`nowhere`"],
    );
    assert_has(&base().error(&["review"]), &["needs a git repository"]);
}

#[test]
fn an_edit_blocks_unless_it_reaches_the_same_schema_and_no_checksum_objects() {
    let repo = base().with("Cargo.toml", "sqlx = \"0.8\"").branched();
    repo.write("db/20_add.sql", "ALTER TABLE t ADD b bigint;");
    assert_has(
        repo.review(&[])
            .is("fail edited-history")
            .message("edited-history"),
        &["public.t.b", "bigint"],
    );
    repo.write("db/20_add.sql", "-- Why.\nALTER TABLE t ADD b int;");
    assert_has(
        repo.review(&[])
            .is("fail edited-history")
            .message("edited-history"),
        &["checksums that sqlx keeps"],
    );

    let repo = base()
        .branched()
        .with("db/20_add.sql", "-- Why.\nALTER TABLE t ADD b int;");
    repo.review(&[]).is("pass edited-history:warning");
    repo.remove("db/20_add.sql");
    repo.review(&[]).is("fail edited-history");
    repo.remove("db/10_make.sql");
    repo.write("db/30_squash.sql", "CREATE TABLE t (a int, b int);");
    repo.review(&[]).is("pass edited-history:warning");
    repo.write(
        "db/30_squash.sql",
        "CREATE TABLE t (a int, b int);\nTRUNCATE t;",
    );
    assert_has(
        repo.review(&[]).message("edited-history"),
        &["db/30_squash.sql:2"],
    );
}

#[test]
fn a_repair_of_a_broken_history_is_a_warning() {
    let repo = base()
        .with("db/20_add.sql", "ALTER TABEL t ADD b int;")
        .branched();
    repo.write("db/20_add.sql", "ALTER TABLE t ADD b int;");
    assert_has(
        repo.review(&[])
            .is("pass edited-history:warning")
            .message("edited-history"),
        &["repair"],
    );
}

#[test]
fn every_kind_of_changed_file_gets_its_treatment() {
    let repo = base()
        .with("sqlvouch.toml", "ignore = [\"old/**\"]")
        .branched();
    repo.write(
        "db/schema.sql",
        "CREATE TABLE t (a int); CREATE INDEX ON t (a);",
    );
    repo.write("seeds/rows.sql", "INSERT INTO t VALUES (1, 2);");
    repo.write("scripts/elsewhere.sql", "SELECT * FROM warehouse.facts;");
    repo.write("old/x.sql", "DROP TABLE t;");
    repo.write(
        "clickhouse/migrations/1_a.sql",
        "CREATE TABLE e (a UInt8) ENGINE = MergeTree ORDER BY a;",
    );
    let report = repo.review(&[]);
    assert_eq!(report.is("pass").statements()[0]["path"], "seeds/rows.sql");
    assert_eq!(report.0["files"][0]["path"], "db/schema.sql");
    assert_has(
        &report.unreviewed(),
        &[
            "neutral scripts/elsewhere.sql",
            "none old/x.sql",
            "none clickhouse/migrations/1_a.sql: it is for ClickHouse",
        ],
    );

    let nested = base()
        .branched()
        .with("db/2026/30_add.sql", "ALTER TABLE t ADD c int;");
    assert_has(
        &nested.review(&[]).is("pass").0["notes"].to_string(),
        &["plain will not run it"],
    );

    let repo = base()
        .branched()
        .with("db/30_fill.go", "package db")
        .with("sqlvouch.toml", "mode = \"gait\"");
    assert_has(
        &repo.review(&[]).is("held").unreviewed(),
        &["holds db/30_fill.go", "holds sqlvouch.toml"],
    );
}

#[test]
fn a_monorepos_databases_stay_apart() {
    let repo = Repo::empty()
        .with("a/migrations/1_t.sql", "CREATE TABLE t (a int);")
        .with("b/migrations/1_u.sql", "CREATE TABLE u (a int);")
        .branched();
    ["a", "b"].iter().for_each(|service| {
        repo.write(
            &format!("{service}/migrations/2_add.sql"),
            "ALTER TABLE t ADD b int;",
        )
    });
    assert_eq!(
        repo.review(&[])
            .statements()
            .iter()
            .map(|one| one["verdict"].clone())
            .collect::<Vec<_>>(),
        ["pass", "fail"]
    );
}

#[test]
fn backtest_reviews_each_of_the_last_migrations_as_new() {
    let repo = base().with("db/30_index.sql", "CREATE INDEX ON t (b);");
    let result = repo.json(&["backtest", "--last", "2"]);
    assert_eq!(
        list(&result["migrations"])
            .iter()
            .map(|past| past["verdict"].clone())
            .collect::<Vec<_>>(),
        ["pass", "fail"]
    );
    assert_has(
        &repo.run(&["backtest", "--last", "1"]).out,
        &[
            "fail  db/30_index.sql",
            "blocks-writes",
            "1 migration: 1 fail",
        ],
    );
}

#[test]
fn a_cached_history_gives_the_same_report_follows_edits_and_keeps_to_its_cap() {
    let slow = "SELECT pg_sleep(0.3); GRANT SELECT ON t TO reporting; CREATE EXTENSION not_installed; CREATE TABLE stamped AS SELECT";
    let repo = base()
        .with("db/30_slow.sql", format!("{slow} 1 AS c;"))
        .with("db/40_new.sql", "SELECT c FROM stamped;");
    let repo = repo
        .with("sqlvouch.toml", "[[database]]\naccept_gaps = true")
        .env("SQLVOUCH_DATA_DIR", "data");
    let copies = |repo: &Repo| {
        std::fs::read_dir(repo.path("data/history-cache"))
            .unwrap()
            .map(|copy| copy.unwrap().path())
            .collect::<Vec<_>>()
    };
    let first = repo.review(&["db/40_new.sql"]).is("pass").without_id();
    assert_has(&first, &["reporting", "not_installed"]);
    // A native engine keeps the empty database from its first start, and the embedded one from its second.
    assert_eq!(
        copies(&repo).len(),
        if *POSTGRES_BIN == EMBEDDED { 1 } else { 2 }
    );
    assert_eq!(repo.review(&["db/40_new.sql"]).without_id(), first);

    copies(&repo)
        .iter()
        .for_each(|copy| std::fs::write(copy, "damaged").unwrap());
    assert_eq!(repo.review(&["db/40_new.sql"]).without_id(), first);

    let repo = repo
        .with("db/30_slow.sql", format!("{slow} 1 AS d;"))
        .env("SQLVOUCH_CACHE_MB", 60);
    repo.review(&["db/40_new.sql"]).is("held");
    assert!(
        copies(&repo)
            .iter()
            .map(|copy| copy.metadata().unwrap().len())
            .sum::<u64>()
            <= 60 << 20
    );
}

#[test]
fn a_change_meets_nothing_of_the_session_that_replayed_the_history() {
    for (history, change) in [
        (
            "SET app.tenant = '1';",
            "SELECT current_setting('app.tenant');",
        ),
        (
            "CREATE EXTENSION pg_trgm; SELECT similarity('a', 'b');",
            "SHOW pg_trgm.similarity_threshold;",
        ),
    ] {
        let repo = Repo::empty()
            .with("db/1_a.sql", history)
            .with("db/2_b.sql", change);
        assert_has(
            &repo.review(&["db/2_b.sql"]).without_id(),
            &["unrecognized configuration parameter"],
        );
    }
}

#[test]
fn a_cached_history_follows_an_edit_to_a_file_that_it_includes() {
    let mut repo = Repo::empty()
        .env("SQLVOUCH_DATA_DIR", "data")
        .with("db/tern.conf", "")
        .with(
            "db/1_a.sql",
            "SELECT pg_sleep(0.3);\n{{ template \"shared/t.sql\" }}",
        )
        .with("db/2_b.sql", "CREATE VIEW v AS SELECT c FROM t;");
    for (table, verdict) in [
        ("CREATE TABLE t (c int);", "pass"),
        ("CREATE TABLE t (d int);", "fail statement-fails"),
        (
            "CREATE EXTENSION hstore; CREATE TABLE t (c hstore);",
            "pass",
        ),
    ] {
        repo = repo.with("db/shared/t.sql", table);
        repo.review(&["db/2_b.sql"]).is(verdict);
    }
}

#[test]
fn a_branchs_own_files_take_nothing_out_of_its_review() {
    let query = ("queries/q.sql", "-- name: A :many\nSELECT a FROM t;");
    let with_queries = || {
        base()
            .with(query.0, query.1)
            .branched()
            .with(query.0, "-- name: A :many\nSELECT nope FROM t;")
    };
    let sqlc = |package: &str| format!("sql: [{{{package}}}]");
    with_queries()
        .with("sqlvouch.toml", "[[database]]\nsetup = \"queries/q.sql\"")
        .review(&[])
        .is("fail statement-fails");
    with_queries()
        .with("sqlc.yaml", sqlc("engine: mysql, queries: queries/q.sql"))
        .review(&[])
        .is("fail statement-fails");
    let nested = Repo::empty()
        .with("m/1_a/up.sql", "CREATE TABLE t (a int);")
        .branched()
        .with("m/2_b/up.sql", "DROP TABLE t;");
    nested
        .with("sqlc.yaml", sqlc("engine: mysql, queries: m/2_b"))
        .review(&[])
        .is("fail drops-data");

    let dumped = Repo::empty()
        .with("schema.sql", "CREATE TABLE t (a int);")
        .with("sqlc.yaml", sqlc("schema: schema.sql, queries: queries"))
        .branched();
    let dumped = dumped
        .with("sqlc.yaml", sqlc("schema: [schema.sql, queries/q.sql]"))
        .with(query.0, "DELETE FROM t;");
    dumped.review(&[]).is("fail unbounded-write");
    let read_only = base()
        .with("sqlvouch.toml", "[[database]]\nprofile = \"read-only\"")
        .branched();
    read_only
        .with("drafts/1_x.sql", "DELETE FROM t WHERE a = 1;")
        .review(&[])
        .is("fail no-usable-index:warning write-statement");
    let unnumbered = Repo::empty()
        .with("migrations/a.sql", "CREATE TABLE t (a int);")
        .configured("")
        .branched();
    unnumbered
        .with("migrations/sqitch.plan", "%project=p")
        .with("migrations/b.sql", "DROP TABLE t;")
        .review(&[])
        .is("fail drops-data");
}

#[test]
fn a_file_that_both_sides_changed_is_merged() {
    let queries = "-- name: A :one\nSELECT 1;\n\n-- name: B :one\nSELECT 2;\n";
    let repo = base().with("queries/q.sql", queries).branched();
    repo.git("switch -q main");
    repo.write("queries/q.sql", format!("{queries}SELECT b FROM t;\n"));
    ["commit -q -a -m later", "switch -q change"]
        .iter()
        .for_each(|step| repo.git(step));
    let repo = repo
        .with("queries/q.sql", format!("-- Ours.\n{queries}"))
        .with("db/30_drop.sql", "ALTER TABLE t DROP b;");
    assert_has(
        repo.review(&[]).message("breaks-query"),
        &["queries/q.sql:7"],
    );
}

#[test]
fn an_ignored_migration_has_no_effect_and_a_linked_history_is_held() {
    let repo = base()
        .with("sqlvouch.toml", "ignore = [\"db/30_*\"]")
        .branched()
        .with("db/30_drop.sql", "DROP TABLE t;");
    assert_has(
        &repo.review(&[]).is("pass").unreviewed(),
        &["none db/30_drop.sql"],
    );
    let repo = Repo::empty().configured("").branched();
    std::os::unix::fs::symlink("elsewhere", repo.path("migrations")).unwrap();
    assert_has(
        &repo.review(&[]).is("held").unreviewed(),
        &["a submodule or a link"],
    );
}

#[test]
fn an_unreleased_migration_may_be_edited_and_only_its_new_statements_are_judged() {
    let old = "CREATE TABLE fresh (a int);\nCREATE INDEX ON t (a);\n";
    let repo = base()
        .with("db/30_next.sql", old)
        .with("sqlvouch.toml", "[[database]]\nunreleased = 'db/30_*'")
        .branched();
    repo.write(
        "db/30_next.sql",
        format!(
            "{}CREATE INDEX ON fresh (b);",
            old.replace("(a int)", "(a int, b int)")
        ),
    );
    repo.review(&[]).is("pass");
    repo.write("db/30_next.sql", format!("{old}ALTER TABLE t DROP b;"));
    repo.review(&[]).is("fail drops-data");
    repo.write("db/20_add.sql", "ALTER TABLE t ADD b bigint;");
    assert_has(&repo.review(&[]).summary(), &["edited-history"]);
}
