//! A check is about the head, the base and the SQL as they are now, and so is an override.

use serde_json::json;

use crate::support::app::{App, FAILING, Pull, SAFE};
use crate::support::{assert_has, assert_lacks, list, text, wait_for};

const HEAT: &str = "ALTER TABLE orders ADD heat integer;";
const README: (&str, &str) = ("README.md", "words");
const OVERRIDE: &str = "/sqlvouch override agreed";

fn checks(pull: &Pull) -> usize {
    pull.remote.checks_at(&pull.head()).len()
}

#[test]
fn a_merge_turns_the_other_pull_request_red_also_without_the_push_event() {
    let app = App::start(&[]);
    let remote = app.shop(&[]);
    let [first, second] =
        ["migrations/0002_a.sql", "migrations/0003_b.sql"].map(|path| remote.open(&[(path, HEAT)]));
    app.settle();
    assert_eq!(
        [first.conclusion(), second.conclusion()],
        ["success", "success"]
    );
    first.merge();
    app.settle();
    assert_eq!(second.conclusion(), "failure");
    assert_has(&second.comment(), &["42701"]);
}

#[test]
fn a_push_reviews_again_only_what_it_can_change_and_after_new_pushes() {
    let mut app = App::start(&[]);
    let remote = app.shop(&[]);
    let (with_sql, without) = (remote.open(&[FAILING]), remote.open(&[README]));
    app.settle();
    remote.push("main", &[("src/main.c", "int main;")]);
    remote.push("change", &[("sqlvouch.toml", "mode = 'advisory'")]);
    app.settle();
    assert_eq!([checks(&with_sql), checks(&without)], [1, 1]);

    app.restart_with("SQLVOUCH_WORKERS", 0);
    for rows in 1..=5 {
        remote.push(
            "main",
            &[("sqlvouch.facts", &format!("row_estimate orders {rows}"))],
        );
    }
    remote.push("main", &[("sqlvouch.toml", "mode = 'advisory'")]);
    let fresh = remote.open(&[README]);
    app.restart_with("SQLVOUCH_WORKERS", 1);
    app.settle();
    assert_eq!(
        (
            with_sql.conclusion().as_str(),
            checks(&with_sql),
            checks(&without)
        ),
        ("neutral", 2, 1)
    );
    assert!(fresh.check()["id"].as_i64() < with_sql.check()["id"].as_i64());
}

#[test]
fn a_refused_command_does_not_keep_a_moved_base_from_being_seen() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[("migrations/0003_b.sql", HEAT)]);
    app.settle();
    pull.say("reader", OVERRIDE);
    pull.remote.push("main", &[("migrations/0002_a.sql", HEAT)]);
    app.settle();
    assert_eq!(pull.conclusion(), "failure");
}

#[test]
fn an_override_that_was_written_before_any_review_covers_none() {
    let app = App::start(&[]);
    let remote = app.shop(&[]);
    app.github.state().delayed = Some(Vec::new());
    let pull = remote.open(&[FAILING]);
    pull.say("writer", OVERRIDE);
    let delayed = app.github.state().delayed.take().unwrap();
    for (event, payload) in delayed {
        app.github.deliver(&event, &payload);
        app.settle();
    }
    assert_eq!(pull.conclusion(), "failure");
    assert_has(
        text(&pull.bot_comments()[1]["body"]),
        &["no review to override"],
    );
}

#[test]
fn an_override_does_not_cover_a_review_that_was_stored_and_not_shown() {
    let app = App::start(&[("SQLVOUCH_RETRY_MILLISECONDS", "200")]);
    let pull = app.shop(&[]).open(&[FAILING]);
    app.settle();
    app.github.state().broken_path = Some("/issues/comments/");
    pull.push(&[(FAILING.0, "DROP TABLE refunds;")]);
    wait_for("a stored review", || {
        (list(&app.home.json(&["log", "acme/shop", "1"])).len() > 1).then_some(())
    });
    pull.say("writer", OVERRIDE);
    app.github.state().broken_path = None;
    app.settle();
    assert_eq!(pull.conclusion(), "failure");
}

#[test]
fn an_override_lapses_when_a_moved_base_brings_a_finding_and_not_otherwise() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[(
        "migrations/0009_b.sql",
        &format!("DROP TABLE imports;\n{HEAT}"),
    )]);
    app.settle();
    pull.say("writer", OVERRIDE);
    for (file, conclusion) in [
        (SAFE, "neutral"),
        (("migrations/0003_a.sql", HEAT), "failure"),
    ] {
        pull.remote.push("main", &[file]);
        app.settle();
        assert_eq!(pull.conclusion(), conclusion);
    }
}

#[test]
fn an_override_lapses_when_a_journal_lets_more_run() {
    let journal = |tags: &[&str]| {
        let entries: Vec<_> = (1..)
            .zip(tags)
            .map(|(when, tag)| json!({ "tag": tag, "when": when }))
            .collect();
        json!({ "entries": entries }).to_string()
    };
    let path = "db/meta/_journal.json";
    let app = App::start(&[]);
    let history = [
        ("db/a.sql", "CREATE TABLE t (a int, b int);"),
        ("db/c.sql", "CREATE TABLE u ();"),
        (path, &journal(&["a"])),
    ];
    let pull = app.install("acme/shop", 7, &history).open(&[
        ("db/b.sql", "ALTER TABLE t DROP b;"),
        (path, &journal(&["a", "b"])),
    ]);
    app.settle();
    pull.say("writer", OVERRIDE);
    app.settle();
    assert_eq!(pull.conclusion(), "neutral");
    pull.push(&[(path, &journal(&["a", "b", "c"]))]);
    app.settle();
    assert_eq!(pull.conclusion(), "failure");
}

#[test]
fn a_green_check_never_opens_another_pull_request_of_the_same_commit() {
    let mut app = App::start(&[("SQLVOUCH_WORKERS", "0")]);
    let remote = app.shop(&[]);
    let head = remote.branch("stacked", &[FAILING]);
    let (green, blocked) = (
        remote.open_at(&head, "stacked"),
        remote.open_at(&head, "main"),
    );
    app.restart_with("SQLVOUCH_WORKERS", 1);
    app.settle();
    assert_lacks(&json!(remote.checks_at(&head)).to_string(), &["success"]);
    blocked.set("/state", "closed");
    blocked.event("closed");
    app.settle();
    assert_eq!(green.conclusion(), "success");
}

#[test]
fn a_blob_with_another_hash_is_neither_used_nor_kept() {
    let app = App::start(&[]);
    let remote = app.shop(&[]);
    remote.open(&[SAFE]);
    app.settle();
    app.github.state().empty_blobs = 1;
    let pull = remote.open(&[(SAFE.0, "DROP TABLE refunds;")]);
    app.settle();
    assert_eq!(
        (pull.conclusion().as_str(), app.github.state().empty_blobs),
        ("failure", 0)
    );

    for kept in std::fs::read_dir(app.home.path("sqlvouch-data/cache/7/100/blobs")).unwrap() {
        std::fs::write(kept.unwrap().path(), "").unwrap();
    }
    pull.say("writer", "/sqlvouch review");
    app.settle();
    assert_eq!((pull.conclusion().as_str(), checks(&pull)), ("failure", 2));
}
