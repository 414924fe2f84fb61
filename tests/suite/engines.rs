//! Which PostgreSQL a change is rehearsed on, and what happens when that cannot be fetched. Nothing here leaves loopback.

use axum::Router;
use axum::http::StatusCode;

use crate::support::postgres::free_port;
use crate::support::{Repo, assert_has, assert_lacks, open_directory, serve};

pub const TABLE: &str = "CREATE TABLE crates (id bigint PRIMARY KEY);";
pub const HARMLESS: &str = "CREATE TABLE lids (id bigint PRIMARY KEY);";
/// A server with it is fetched even on a machine that has PostgreSQL 14 installed.
const WITH_POSTGIS: &str = "CREATE EXTENSION postgis; CREATE TABLE places (spot geometry);";

pub fn showing(image: &str) -> Repo {
    let compose = format!("services:\n  db:\n    image: {image}\n");
    Repo::empty()
        .on_embedded()
        .with("compose.yaml", compose)
        .with("migrations/0001_start.sql", TABLE)
}

#[test]
fn a_version_that_cannot_be_had_holds_the_change_and_no_other_passes_it() {
    let report = showing("postgres:29").migrate(HARMLESS);
    assert_has(
        &report.is("held").questions(),
        &[
            "`compose.yaml` shows PostgreSQL 29",
            "SQLVOUCH_POSTGRES_BIN",
        ],
    );
}

#[test]
fn the_pin_goes_before_the_dump_and_the_dump_before_the_compose_file() {
    showing("postgres:29")
        .configured("postgres = 18")
        .migrate(HARMLESS)
        .is("pass");
    let dumped = |version| format!("-- Dumped from database version {version}\n{TABLE}");
    let repo = |image| showing(image).configured("schema = 'structure.sql'");
    let report = repo("postgres:29")
        .with("structure.sql", dumped("18.1"))
        .migrate(HARMLESS);
    assert_has(&report.is("pass").notes(), &["`structure.sql` shows 18"]);
    repo("postgres:18")
        .with("structure.sql", dumped("29.0"))
        .migrate(HARMLESS)
        .is("held");
}

#[test]
fn of_several_versions_the_lowest_counts_unless_it_is_another_databases() {
    let repo = showing("postgres:29").with(
        ".github/workflows/ci.yml",
        "        image: postgres:18-alpine\n",
    );
    let repo = repo
        .with("billing/migrations/1_a.sql", TABLE)
        .with("billing/compose.yaml", "    image: postgres:12\n");
    assert_has(
        &repo.migrate(HARMLESS).is("pass").notes(),
        &["`.github/workflows/ci.yml` shows 18"],
    );
}

#[test]
fn a_later_version_than_any_that_is_known_is_accepted() {
    let repo = Repo::empty().with(
        "bin/postgres",
        "#!/bin/sh\necho 'postgres (PostgreSQL) 19.1'",
    );
    assert!(
        repo.shell("chmod +x bin/postgres")
            .status()
            .unwrap()
            .success()
    );
    let bin = repo.path("bin");
    assert_has(
        &repo
            .env("SQLVOUCH_POSTGRES_BIN", bin.display())
            .run(&["engine", "list"])
            .out,
        &["19       installed"],
    );
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_fetch_that_fails_holds_the_change_with_its_cause_and_the_command_that_settles_it() {
    let mirrors = [
        ("never".to_owned(), "SQLVOUCH_DOWNLOADS forbids it"),
        (
            format!("http://user:secret@127.0.0.1:{}", free_port()),
            "cannot download",
        ),
        (
            serve(Router::new().fallback(async || StatusCode::NOT_FOUND)),
            "404",
        ),
        (
            serve(Router::new().fallback(async || "another file")),
            "and the lock says",
        ),
    ];
    for (mirror, cause) in mirrors {
        let data = open_directory();
        let repo = showing("postgis/postgis:14-3.3")
            .env("SQLVOUCH_DOWNLOADS", &mirror)
            .env("SQLVOUCH_DATA_DIR", data.path().display());
        let questions = repo.migrate(WITH_POSTGIS).is("held").questions();
        assert_has(&questions, &[cause, "sqlvouch engine install 14 postgis"]);
        assert_lacks(&questions, &["secret"]);
        assert_lacks(&repo.run(&["engine", "list"]).out, &[" fetched "]);
        if mirror != "never" {
            assert_has(
                &repo.error(&["engine", "install", "14", "postgis"]),
                &["cannot fetch PostgreSQL 14", cause],
            );
        }
    }
}

#[test]
fn an_extension_in_a_file_that_the_history_includes_decides_the_engine() {
    let repo = Repo::empty()
        .on_embedded()
        .env("SQLVOUCH_DOWNLOADS", "never")
        .with("migrations/tern.conf", "[database]\n")
        .with(
            "migrations/001_start.sql",
            "{{ template \"shared/places.sql\" . }}\n---- create above / drop below ----\n",
        )
        .with("migrations/shared/places.sql", WITH_POSTGIS)
        .with(
            "migrations/002_name.sql",
            "ALTER TABLE places ADD name text;",
        );
    let questions = repo
        .review(&["migrations/002_name.sql"])
        .is("held")
        .questions();
    assert_has(&questions, &["sqlvouch engine install", "postgis"]);
}

#[test]
fn what_cannot_be_installed_is_an_error_that_says_why() {
    let repo = Repo::empty().on_embedded().env(
        "SQLVOUCH_DOWNLOADS",
        format!("http://127.0.0.1:{}", free_port()),
    );
    assert_has(
        &repo.error(&["engine", "install", "13"]),
        &["oldest version", "14"],
    );
    assert_has(
        &repo.error(&["engine", "install", "29"]),
        &["no such server"],
    );
    assert_has(
        &repo.error(&["engine", "install", "16", "timescaledb"]),
        &["`timescaledb` cannot be fetched"],
    );
    assert_has(
        &repo
            .env("SQLVOUCH_DOWNLOADS", "no")
            .error(&["engine", "list"]),
        &["must be `never`, or"],
    );
}
