//! The native engine, a user's own database, and the store on PostgreSQL.

use std::process::Command;

use serde_json::json;

use super::postgres::{Postgres, rows};
use super::tool;
use crate::cards::{MORE, hash};
use crate::support::{Repo, SCHEMA, assert_has, open_directory, wait_for};
use crate::{confinement, store};

#[test]
fn confinement_on_each_version() {
    for bin in ["pg14/bin", "pg15/bin", "pg16/bin", "pg17/bin", "pg18/bin"] {
        confinement::hostile_drafts_end_with_a_clear_result_and_leave_nothing(&tool(bin));
    }
}

#[test]
fn a_server_that_is_stopped_while_it_still_ignores_the_signal_ends_too() {
    let engines = open_directory();
    let kind = json!({ "Native": { "bin": tool("pg18/bin"), "major": 18 } });
    let part = json!({ "Supervisor": { "kind": kind, "under": engines.path(), "origin": {} } })
        .to_string();
    // As under a shell's `&`. With no input, the supervisor stops the server as soon as it has started it.
    let script = [
        "-c",
        "trap '' QUIT; exec \"$0\" __engine \"$1\" </dev/null >/dev/null",
        crate::support::BINARY.as_str(),
        &part,
    ];
    let mut supervisor = Command::new("sh").args(script).spawn().unwrap();
    assert!(wait_for("the supervisor's end", || supervisor.try_wait().unwrap()).success());
    assert_eq!(confinement::left_behind(engines.path()), 0);
}

#[test]
fn the_pin_chooses_the_engine_and_repository_sql_is_no_superuser() {
    let bins = ["pg14", "pg15", "pg16", "pg17", "pg18"]
        .map(|version| tool(&format!("{version}/bin")))
        .join(":");
    for major in 14..=18 {
        let repo = Repo::shop()
            .with("migrations/0000_a.sql", "CREATE EXTENSION bloom;")
            .configured(&format!("postgres = {major}"));
        let report = repo.env("SQLVOUCH_POSTGRES_BIN", &bins).check_marked(
            "migrations/0002_change.sql",
            "SET lock_timeout = 500;
             CREATE INDEX ON orders (note); -- => blocks-writes
             ALTER ROLE postgres SUPERUSER; -- => held",
        );
        assert!(
            crate::support::text(&report.statements()[1]["run"]["server_version"])
                .starts_with(&format!("{major}."))
        );
    }
}

#[test]
fn a_role_that_can_read_no_table_exports_the_card_and_the_facts_over_tls() {
    let server = Postgres::start();
    let setup = "CREATE ROLE outsider LOGIN; INSERT INTO imports SELECT generate_series(1, 321); ANALYZE imports;";
    rows(&server.database("shop"), &format!("{SCHEMA}{MORE}{setup}"));
    let certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout data/server.key -out data/server.crt";
    assert!(
        Command::new("openssl")
            .current_dir(&server.directory)
            .args(certify.split(' '))
            .output()
            .unwrap()
            .status
            .success()
    );
    let data = server.directory.path().join("data");
    let owner = std::os::unix::fs::MetadataExt::uid(&data.metadata().unwrap());
    std::os::unix::fs::chown(data.join("server.key"), Some(owner), None).unwrap();
    server.restart("-c ssl=on");

    let url = server
        .url_as("outsider", "shop")
        .replace("disable", "require");
    let repo = Repo::shop().with("migrations/0002_more.sql", MORE);
    assert_has(
        &repo.error(&["card", "export", "--url", &url]),
        &["certificate"],
    );
    let repo = repo.env("SSL_CERT_FILE", data.join("server.crt").display());
    assert_eq!(
        hash(&repo, &repo.run(&["card", "export", "--url", &url]).out),
        hash(&repo, &repo.run(&["card", "export"]).out)
    );
    let facts = repo.run(&["facts", "export", "--url", &url]).out;
    assert_has(
        &facts,
        &[
            "time_zone database UTC\n",
            "row_estimate public.imports 321 as_of 20",
        ],
    );
    repo.remove("migrations/0002_more.sql");
    repo.with("sqlvouch.facts", facts)
        .migrate("CREATE INDEX ON imports (during)")
        .is("pass blocks-writes:note");
}

#[test]
fn the_postgres_store_conforms_and_opens_each_released_version() {
    let server = Postgres::start();
    store::conforms(Some(&server.database("fresh")));
    store::keeps_every_delivery_that_it_answered(Some(&server.database("burst")));
    store::opens_each_released_version(Some(&server.database("released")));
    store::carries_on_from_version_1(Some(&server.database("upgraded")));
    store::keeps_the_overrides_of_version_2(Some(&server.database("second")));
    super::histories::hold(20..40, &server.database("histories"));
}
