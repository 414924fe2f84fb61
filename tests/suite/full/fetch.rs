//! A real fetch from conda-forge.

use std::process::Stdio;

use tempfile::TempDir;

use crate::engines::{HARMLESS, showing};
use crate::support::{Repo, assert_has, assert_lacks, open_directory, text};

pub const TOO_NEW_FOR_14: &str =
    "CREATE TABLE lids (id uuid DEFAULT uuidv7(), size integer, UNIQUE NULLS NOT DISTINCT (size));";

/// The tests' commands get none of our environment, and the way to the channel may be in it.
pub fn fetching(repo: Repo, data: &TempDir) -> Repo {
    let ways = [
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "HTTPS_PROXY",
        "https_proxy",
    ]
    .into_iter();
    let repo = ways
        .filter_map(|name| Some((name, std::env::var(name).ok()?)))
        .fold(repo, |repo, (name, value)| repo.env(name, value));
    repo.on_embedded()
        .env("SQLVOUCH_DOWNLOADS", "")
        .env("SQLVOUCH_DATA_DIR", data.path().display())
}

#[test]
fn a_server_is_fetched_once_after_a_cut_and_beside_another_command_and_then_needs_no_network() {
    let data = open_directory();
    let repo = fetching(showing("postgres:12"), &data);
    let install = || repo.command(&["engine", "install", "14", "vector"]);

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut cut_off = install()
        .env(
            "SQLVOUCH_DOWNLOADS",
            format!("http://{}", silent.local_addr().unwrap()),
        )
        .spawn()
        .unwrap();
    let _request = silent.accept().unwrap();
    let both = [(); 2].map(|()| install().stdout(Stdio::piped()).spawn().unwrap());
    // As a kill during the unpacking would leave it.
    std::fs::create_dir_all(data.path().join("servers/partial/bin")).unwrap();
    cut_off.kill().and_then(|()| cut_off.wait()).unwrap();
    let [first, second] = both.map(|command| command.wait_with_output().unwrap());
    assert!(
        first.status.success() && first == second,
        "{first:?} {second:?}"
    );
    assert_eq!(
        std::fs::read_dir(data.path().join("servers"))
            .unwrap()
            .count(),
        2,
        "the server and the lock"
    );

    let repo = repo.env("SQLVOUCH_DOWNLOADS", "never");
    assert_has(&repo.run(&["engine", "list"]).out, &["14       fetched"]);
    let report = repo.migrate(TOO_NEW_FOR_14);
    assert!(
        text(&report.is("fail statement-fails").statements()[0]["run"]["server_version"])
            .starts_with("14.")
    );
    assert_has(&report.notes(), &["shows 12, which is older than any"]);
    repo.migrate(&format!(
        "SET timezone = 'Europe/Oslo'; CREATE EXTENSION vector; {HARMLESS}"
    ))
    .is("pass");
    let report = repo.migrate("CREATE EXTENSION vector; CREATE TABLE texts (v vector(3)); CREATE INDEX ON texts USING hnsw (v vector_l2_ops);");
    assert_has(&report.is("held").questions(), &["pgvector may be older"]);
    crate::confinement::hostile_drafts_end_with_a_clear_result_and_leave_nothing(&place_in(
        &first.stdout,
    ));
}

#[test]
fn the_hashes_of_pgcrypto_get_a_real_server_and_are_never_blamed_without_one() {
    let change = "CREATE EXTENSION pgcrypto;
        CREATE TABLE keys AS SELECT digest('a', 'sha256');
        ALTER TABLE orders ALTER note SET NOT NULL;";
    let small = || Repo::shop().with("sqlvouch.facts", "row_estimate *.* 100");
    let report = small().on_embedded().migrate(change);
    assert_lacks(&report.summary(), &["fail"]);
    assert_lacks(&report.0.to_string(), &["No such hash algorithm"]);

    let data = open_directory();
    let report = fetching(small(), &data).migrate(change);
    report.is("pass blocks-writes:note breaks-clients:warning depends-on-data:warning");
    assert_eq!(report.statements()[1]["run"]["engine"], "native");
}

fn place_in(output: &[u8]) -> String {
    String::from_utf8_lossy(output)
        .trim()
        .trim_start_matches("PostgreSQL 14 is in ")
        .trim_end_matches('.')
        .to_owned()
}
