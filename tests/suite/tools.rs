//! Each migration tool is found from its files, with its order, its transactions and its down sections.

use crate::support::{Repo, assert_has, list, text};

pub const MAKE: &str = "CREATE TABLE t (a int);";
pub const BUILD: &str = "CREATE INDEX CONCURRENTLY i ON t (a);";
const ATLAS_SUM: &str = "h1:EQFuUzjgaW40yXdXGPJKyrwZ1U2yxrvSFUHAWZnfX5Y=
1_a.sql h1:HbI86VkaHGcqskM6FoUJIvPgWUeKOclnS8FMjtfHM0U=
2_b.sql h1:y3q86PvHLjfClTO1iOPqGdnwwo1Pgi1Ft/MjAt2NeZk=";

fn repo(files: &[(&str, &str)]) -> Repo {
    files.iter().fold(Repo::empty(), |repo, (path, content)| {
        repo.with(path, content.replace("MAKE", MAKE).replace("BUILD", BUILD))
    })
}

/// The last file is the change. It passes only if it runs after the table is made, and outside a transaction.
/// With `wrapped` as its text instead, the tool would run it inside one.
#[track_caller]
fn check(tool: &str, files: &[(&str, &str)], wrapped: Option<(&str, &str)>) {
    let (repo, (path, _)) = (repo(files), files[files.len() - 1]);
    assert_eq!(repo.review(&[path]).is("pass").statements().len(), 1);
    if let Some((changed, content)) = wrapped {
        repo.write(changed, content.replace("BUILD", BUILD));
        assert_has(repo.review(&[path]).message("statement-fails"), &["25001"]);
    }
    repo.run(&["init"]);
    assert_has(
        &std::fs::read_to_string(repo.path("sqlvouch.toml")).unwrap(),
        &[&format!("tool = \"{tool}\"")],
    );
}

#[test]
fn sqlx_golang_migrate_and_atlas() {
    check(
        "sqlx",
        &[
            ("Cargo.toml", "sqlx"),
            ("m/2_a.sql", "MAKE SELECT FROM _sqlx_migrations;"),
            ("m/10_b.sql", "-- no-transaction\nBUILD"),
        ],
        Some(("m/10_b.sql", "BUILD")),
    );
    check(
        "golang-migrate",
        &[("m/2_make.up.sql", "MAKE"), ("m/10_alter.up.sql", "BUILD")],
        Some(("m/10_alter.up.sql", "SELECT 1; BUILD")),
    );
    check(
        "atlas",
        &[
            ("m/atlas.sum", ATLAS_SUM),
            ("m/1_a.sql", "MAKE"),
            ("m/2_b.sql", "-- atlas:txmode none\n\nBUILD"),
        ],
        Some(("m/2_b.sql", "BUILD")),
    );
}

#[test]
fn diesel_and_prisma() {
    let metadata = "m/2026-01-02-000000_b/metadata.toml";
    check(
        "diesel",
        &[
            ("m/20260101000000_a/up.sql", "MAKE"),
            (metadata, "run_in_transaction = false"),
            ("m/2026-01-02-000000_b/up.sql", "BUILD"),
        ],
        Some((metadata, "")),
    );
    let prisma = [
        ("m/migration_lock.toml", "provider = \"postgresql\""),
        ("m/1_a/migration.sql", "MAKE"),
        ("m/2_b/migration.sql", "BUILD"),
    ];
    check("prisma", &prisma, None);
    repo(&prisma)
        .with("m/2_b/migration.sql", format!("SELECT 1; {BUILD}"))
        .review(&["m/2_b"])
        .is("held");
}

#[test]
fn goose_and_dbmate() {
    let first = "-- +GOOSE UP\n-- +goose StatementBegin\nMAKE\n-- +goose StatementEnd\n-- +goose down\nDROP TABLE t;";
    let second =
        "-- +goose NO TRANSACTION\n-- +goose Up\nBUILD\n-- +goose Down\nDROP INDEX CONCURRENTLY i;";
    check(
        "goose",
        &[("m/1_a.sql", first), ("m/2_b.sql", second)],
        Some(("m/2_b.sql", "-- +goose Up\nBUILD")),
    );
    let second = "-- migrate:up transaction:false\nBUILD\n-- migrate:down\nDROP INDEX i;";
    let wrapped =
        "-- migrate:up\nBUILD\n-- migrate:down transaction:false\nDROP INDEX CONCURRENTLY i;";
    check(
        "dbmate",
        &[
            (
                "m/1_a.sql",
                "-- migrate:up\nMAKE\n-- migrate:down\nDROP TABLE t;",
            ),
            ("m/2_b.sql", second),
        ],
        Some(("m/2_b.sql", wrapped)),
    );
}

#[test]
fn flyway_and_supabase() {
    check(
        "flyway",
        &[
            ("m/V1.2__a.sql", "MAKE"),
            ("m/R__view.sql", "CREATE VIEW v AS TABLE t;"),
            ("m/V1.10__b.sql", "BUILD"),
        ],
        Some(("m/V1.10__b.sql", "SELECT 1; BUILD")),
    );
    let filled = repo(&[("m/V1__a.sql", "CREATE SCHEMA ${schema};")]);
    assert_has(
        &filled.review(&["m"]).is("held").questions(),
        &["${schema}", "placeholders"],
    );
    filled
        .with(
            "sqlvouch.toml",
            "[[database]]\nplaceholders = { schema = \"app\" }",
        )
        .review(&["m"])
        .is("pass");

    let first = "MAKE CREATE TABLE p (id uuid PRIMARY KEY REFERENCES auth.users); CREATE POLICY own ON p TO authenticated USING (id = auth.uid());";
    check(
        "supabase",
        &[
            ("supabase/tests/1_a.sql", "SELECT plan(1);"),
            ("supabase/migrations/1_a.sql", first),
            ("supabase/migrations/2_b.sql", "BUILD"),
        ],
        None,
    );
}

#[test]
fn sqitch_and_liquibase() {
    let plan = "%project=p\nz 2026-01-01T00:00:00Z x\n@v1 2026-01-01T00:00:00Z x\nz [z@v1] 2026-01-01T00:00:00Z x\na 2026-01-01T00:00:00Z x";
    let files = [
        ("s/sqitch.plan", plan),
        (
            "s/deploy/z@v1.sql",
            "\\set ON_ERROR_STOP on\nBEGIN; MAKE COMMIT;",
        ),
        ("s/deploy/z.sql", "TABLE t;"),
        ("s/deploy/a.sql", "BUILD"),
    ];
    check(
        "sqitch",
        &files,
        Some(("s/deploy/a.sql", "BEGIN; BUILD COMMIT;")),
    );

    let master =
        "<databaseChangeLog><include file=\"z.sql\"/><include file=\"a.sql\"/></databaseChangeLog>";
    let second = "-- liquibase formatted sql\n-- changeset x:2 runInTransaction:false\nBUILD\n-- rollback DROP INDEX i;";
    let files = [
        ("l/changelog.xml", master),
        (
            "l/z.sql",
            "-- liquibase formatted sql\n-- changeset x:1\nMAKE",
        ),
        ("l/a.sql", second),
    ];
    check(
        "liquibase",
        &files,
        Some((
            "l/a.sql",
            "-- liquibase formatted sql\n-- changeset x:2\nBUILD",
        )),
    );
}

#[test]
fn drizzle_follows_its_journal_and_runs_pending_files_in_one_transaction() {
    let journal = r#"{"dialect": "postgresql", "entries": [{"tag": "9_a", "when": 1}, {"tag": "1_b", "when": 2}, {"tag": "2_c", "when": 3}]}"#;
    let repo = repo(&[
        ("d/meta/_journal.json", journal),
        ("d/9_a.sql", "MAKE"),
        (
            "d/1_b.sql",
            "ALTER TABLE t ADD b int;--> statement-breakpoint\nSELECT 1;",
        ),
        ("d/2_c.sql", "SELECT count(*) FROM t;"),
    ]);
    assert_has(
        repo.review(&["d/1_b.sql", "d/2_c.sql"])
            .message("blocks-writes"),
        &["held since `d/1_b.sql:1`"],
    );
}

#[test]
fn a_fix_is_spelled_for_its_tool_and_passes() {
    let key = "ALTER TABLE t ADD UNIQUE (a);";
    for files in [
        [("m/1_a/up.sql", MAKE), ("m/2_b/up.sql", key)],
        [
            ("m/1_a.sql", "-- migrate:up\nMAKE"),
            (
                "m/2_b.sql",
                "-- migrate:up\nALTER TABLE t ADD UNIQUE (a);\n-- migrate:down",
            ),
        ],
    ] {
        let repo = repo(&files);
        let report = repo.review(&[files[1].0]);
        let fix = list(&report.finding("blocks-writes")["snippets"]);
        assert!(fix.len() > 1, "{fix:?}");
        fix.iter()
            .for_each(|file| repo.write(text(&file["path"]), text(&file["text"])));
        let again = repo.review(
            &fix.iter()
                .map(|file| text(&file["path"]))
                .collect::<Vec<_>>(),
        );
        assert_eq!(again.0["verdict"], "pass");
        assert_has(&again.0.to_string(), &["t_a_key"]);
    }
}

#[test]
fn init_writes_what_was_found_with_the_pin_and_overwrites_nothing() {
    let repo = Repo::shop().with(
        "docker-compose.yml",
        "services:\n  db:\n    image: postgres:18-alpine\n",
    );
    assert_eq!(repo.run(&["init"]).code, 0);
    assert_has(
        &std::fs::read_to_string(repo.path("sqlvouch.toml")).unwrap(),
        &["migrations = \"migrations\"", "\npostgres = 18", "# "],
    );
    assert_eq!(
        repo.migrate("SELECT 1").statements()[0]["run"]["pinned_version"],
        18
    );
    assert_has(&repo.error(&["init"]), &["already there"]);
    for (lines, cause) in [
        (
            "postgress = 18",
            "sqlvouch.toml:3: unknown field `postgress`",
        ),
        ("\ntool = \"make\"", "sqlvouch.toml:4: `make` is not a tool"),
        ("postgres = \"18", "sqlvouch.toml:3"),
    ] {
        assert_has(
            &Repo::shop()
                .configured(lines)
                .error(&["review", "migrations"]),
            &[cause],
        );
    }
}
