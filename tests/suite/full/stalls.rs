//! No tenant, repository or client can stall the service.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::app::{App, FAILING, Pull, SAFE};
use crate::support::github::GitHub;
use crate::support::{Repo, SCHEMA, assert_has, wait_for};

/// A history that takes most of a minute, so that a review which ends sooner was ended by the service.
const SLOW_HISTORY: (&str, &str) = ("migrations/0001_slow.sql", "SELECT pg_sleep(50);");

fn is_running(pull: &Pull) -> bool {
    pull.remote
        .checks_at(&pull.head())
        .iter()
        .any(|check| check["status"] == "in_progress")
}

fn wait_for_end(pull: &Pull) {
    pull.wait_for_check();
    wait_for("a completed check", || (!is_running(pull)).then_some(()));
}

#[test]
fn a_large_repository_is_listed_only_where_it_differs_or_may_hold_sql() {
    let app = App::start(&[]);
    app.github.state().longest_listing = Some(100);
    let names: Vec<String> = (0..600)
        .map(|number| format!("packages/p{}/{number}.c", number / 2))
        .collect();
    let mut files: Vec<(&str, &str)> = names
        .iter()
        .map(|name| (name.as_str(), name.as_str()))
        .collect();
    let query = "-- name: One :one\nSELECT note FROM orders WHERE id = $1;";
    files.extend([
        ("packages/p7/migrations/0001_schema.sql", SCHEMA),
        ("queries/q.sql", query),
    ]);
    let remote = app.install("acme/large", 7, &files);
    remote.commit_on("main", &[("packages/p1/2.c", "moved on")]);
    let requests = || {
        app.settle();
        std::mem::take(&mut app.github.state().requests).len()
    };
    let pull = remote.open(&[("packages/p9/18.c", "edited")]);
    assert!(requests() <= 40);
    assert_eq!(pull.conclusion(), "success");
    pull.push(&[(
        "packages/p7/migrations/0002_a.sql",
        "ALTER TABLE orders RENAME note TO remark;",
    )]);
    assert!(requests() <= 40);
    assert_has(
        &pull.comment(),
        &["breaks-query", "were not searched for SQL"],
    );
}

#[test]
fn a_tenant_with_every_worker_gives_one_up_to_another() {
    let app = App::start(&[]);
    let busy = app.install("busy/shop", 1, &[SLOW_HISTORY]);
    let slow = [busy.open(&[SAFE]), busy.open(&[SAFE])];
    slow.iter().for_each(Pull::wait_for_check);
    let other = app.shop(&[]).open(&[FAILING]);
    wait_for_end(&other);
    assert_eq!(other.conclusion(), "failure");
    assert!(slow.iter().all(is_running));
}

#[test]
fn a_review_ends_when_its_commit_is_superseded() {
    let app = App::start(&[("SQLVOUCH_WORKERS", "1")]);
    let pull = app.install("acme/shop", 7, &[SLOW_HISTORY]).open(&[SAFE]);
    wait_for("the replay", || {
        app.github
            .state()
            .requests
            .iter()
            .any(|(_, path, _)| path.contains("blobs"))
            .then_some(())
    });
    pull.push(&[(SAFE.0, ""), ("README.md", "words")]);
    app.settle();
    assert_eq!(pull.conclusion(), "success");
    assert_has(
        &app.get("/metrics").1,
        &["sqlvouch_review_seconds_count 1\n"],
    );
}

#[test]
fn unsigned_slow_and_large_requests_are_ended_and_keep_no_delivery_out() {
    let app = App::start(&[("SQLVOUCH_WORKERS", "0")]);
    let begin = |text: &str| {
        let mut stream = TcpStream::connect(&app.url["http://".len()..]).unwrap();
        stream
            .write_all(
                format!("POST /webhook HTTP/1.1\r\nhost: a\r\ncontent-length: 25000000\r\n{text}")
                    .as_bytes(),
            )
            .unwrap();
        stream
    };
    let answer = |mut stream: TcpStream| {
        let mut bytes = Vec::new();
        // The service may reset a connection whose body it has not read.
        let _ = stream.read_to_end(&mut bytes);
        String::from_utf8(bytes).unwrap()
    };
    let forged = format!("x-hub-signature-256: sha256={}\r\n\r\n", "0".repeat(64));
    assert_has(&answer(begin("\r\n")), &["401"]);
    let unfinished_headers = begin("");
    let large = [(); 4].map(|()| begin(&format!("{forged}{}", " ".repeat(20 << 20))));
    assert_eq!(app.shop(&[]).open(&[SAFE]).event("synchronize"), 202);
    let answers = large.map(answer);
    assert_has(&answers[3], &["408"]);
    assert!(!answer(unfinished_headers).contains("202"));
    assert_has(
        &app.get("/metrics").1,
        &["result=\"no room\"", "result=\"too slow\""],
    );
}

#[test]
fn a_locked_conversation_is_still_reviewed() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[SAFE]);
    app.settle();
    pull.remote.edit(|repository| repository.is_locked = true);
    pull.say("writer", "/sqlvouch help");
    pull.push(&[FAILING]);
    app.settle();
    assert_eq!(pull.conclusion(), "failure");
}

#[test]
fn recovery_asks_only_for_the_deliveries_that_mean_something() {
    let mut app = App::start(&[]);
    let remote = app.shop(&[]);
    app.kill();
    remote.event("check_run", json!({ "action": "completed" }));
    remote.event("pull_request", json!({ "action": "labeled" }));
    let missed = remote.open(&[("README.md", "words")]);
    app.restart();
    missed.wait_for_check();
    assert_eq!(
        app.github
            .state()
            .requests
            .iter()
            .filter(|(_, path, _)| path.ends_with("/attempts"))
            .count(),
        1
    );
}

#[test]
fn it_is_not_ready_without_an_engine_or_a_store_that_takes_a_write() {
    let without_an_engine = App::against(&GitHub::start(), &[("TMPDIR", "/nowhere")]);
    assert_eq!(
        without_an_engine.get("/readyz"),
        (503, "no engine can start\n".into())
    );

    let app = App::start(&[]);
    assert_eq!(app.get("/readyz").0, 200);
    sqlx::any::install_default_drivers();
    let url = format!(
        "sqlite://{}",
        app.home.path("sqlvouch-data/sqlvouch.db").display()
    );
    let _writer = crate::support::block_on(async {
        let mut connection = <sqlx::AnyConnection as sqlx::Connection>::connect(&url)
            .await
            .unwrap();
        sqlx::raw_sql("BEGIN IMMEDIATE")
            .execute(&mut connection)
            .await
            .unwrap();
        connection
    });
    assert_eq!(
        app.get("/readyz"),
        (503, "the store cannot be written\n".into())
    );
}

#[test]
fn an_escape_sequence_in_a_fact_or_a_path_does_not_reach_the_terminal() {
    let repo = Repo::shop()
        .with("sqlvouch.facts", "row_estimate orders \u{1b}]0;title\u{7}")
        .with(SAFE.0, SAFE.1);
    for path in [SAFE.0, "\u{1b}[2Jtitle.sql"] {
        let message = repo.error(&["review", path]);
        assert!(
            message.contains("title") && !message.contains(['\u{1b}', '\u{7}']),
            "{message:?}"
        );
    }
}

#[test]
fn the_release_and_the_image_use_nothing_that_is_gone_or_asks_a_question() {
    assert!(!include_str!("../../../.github/workflows/release.yml").contains("macos-14"));
    assert!(!include_str!("../../../deploy/Dockerfile").contains("createcluster.conf"));
}
