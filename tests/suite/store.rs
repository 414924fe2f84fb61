//! What both stores must do. `full::native` runs the same on PostgreSQL.

use futures_util::future::try_join_all;
use serde_json::json;

use crate::support::app::{App, FAILING, HELD};
use crate::support::github::signed;
use crate::support::{Repo, assert_has, block_on, list, text, wait_for};

const VERSION_1: &str = include_str!("../released/store-1.sql");
/// With an override, a queued job and a pending command.
const VERSION_1_AT_WORK: &str = include_str!("../released/store-1-at-work.sql");

/// With an override of a failure, and one of a question.
const VERSION_2: &str = include_str!("../released/store-2.sql");

fn url(home: &Repo, postgres: Option<&str>) -> String {
    postgres.map_or(
        format!(
            "sqlite://{}?mode=rwc",
            home.path("sqlvouch-data/sqlvouch.db").display()
        ),
        str::to_owned,
    )
}

fn execute(url: &str, sql: &str) -> u64 {
    sqlx::any::install_default_drivers();
    block_on(async {
        let pool = sqlx::AnyPool::connect(url).await.unwrap();
        let done = sqlx::raw_sql(sqlx::AssertSqlSafe(sql))
            .execute(&pool)
            .await
            .unwrap();
        pool.close().await;
        done.rows_affected()
    })
}

pub fn conforms(postgres: Option<&str>) {
    let mut app = App::start(&[
        ("SQLVOUCH_STORE", postgres.unwrap_or("sqlite")),
        ("SQLVOUCH_WORKERS", "0"),
    ]);
    let stored =
        |app: &App, name: &str, number: &str| list(&app.home.json(&["log", name, number])).len();

    // A burst is one job, the queue outlives the process, and installations take turns.
    let (busy, quiet) = (app.shop(&[]), app.install("other/notes", 8, &[("a", "a")]));
    let pulls: Vec<_> = (0..4).map(|_| busy.open(&[("b", "b")])).collect();
    (0..5).for_each(|_| assert_eq!(pulls[0].event("synchronize"), 202));
    let last = quiet.open(&[("b", "b")]);
    assert_has(&app.get("/metrics").1, &["sqlvouch_queued_jobs 5\n"]);
    app.restart_with("SQLVOUCH_WORKERS", 1);
    app.settle();
    assert_eq!(
        pulls
            .iter()
            .filter(|pull| pull.check()["id"].as_i64() > last.check()["id"].as_i64())
            .count(),
        3
    );
    assert_eq!(stored(&app, "acme/shop", "1"), 1);

    pulls[1].push(&[FAILING]);
    app.settle();
    pulls[1].say("owner", "/sqlvouch override it's \"fine\"; -- ø");
    app.settle();
    let reviews = app.home.json(&["log", "acme/shop", "2"]);
    assert_eq!(
        reviews[1]["statements"][0]["ledger"]["findings"][0]["claim"],
        "statement-fails"
    );
    assert_has(text(&reviews[2]["overridden"]), &["it's \"fine\"; -- ø"]);

    // Reviews expire.
    app.kill();
    execute(
        &url(&app.home, postgres),
        "UPDATE reviews SET created_at = created_at - 91 * CAST(86400000 AS BIGINT) WHERE number = 3",
    );
    app.restart();
    wait_for("the expiry", || {
        (stored(&app, "acme/shop", "3") == 0).then_some(())
    });
    assert_eq!(stored(&app, "acme/shop", "4"), 1);

    // Uninstalling deletes that installation's data and no other's.
    assert!(app.home.path("sqlvouch-data/cache/7").exists());
    busy.event("installation", json!({ "action": "deleted" }));
    assert_eq!(
        [
            stored(&app, "acme/shop", "2"),
            stored(&app, "other/notes", "1")
        ],
        [0, 1]
    );
    assert!(!app.home.path("sqlvouch-data/cache/7").exists());
    app.kill();
    assert_eq!(
        execute(&url(&app.home, postgres), "DELETE FROM commands"),
        0
    );
}

pub fn keeps_every_delivery_that_it_answered(postgres: Option<&str>) {
    let mut app = App::start(&[
        ("SQLVOUCH_STORE", postgres.unwrap_or("sqlite")),
        ("SQLVOUCH_WORKERS", "0"),
    ]);
    let deliver = |number: usize| {
        let payload = json!({
            "action": "created",
            "issue": { "number": number, "pull_request": {} },
            "comment": { "id": number, "user": { "login": "owner" }, "body": "/sqlvouch review\n/sqlvouch help" },
            "installation": { "id": 7 },
            "repository": { "id": 100, "full_name": "acme/shop" },
        });
        signed(
            &format!("{}/webhook", app.url),
            "issue_comment",
            &number.to_string(),
            payload.to_string(),
        )
        .send()
    };
    // All at once, and each of them twice.
    let answers = block_on(async {
        try_join_all((1..=150).flat_map(|number| [deliver(number), deliver(number)])).await
    });
    assert!(answers.unwrap().iter().all(|answer| answer.status() == 202));
    app.kill();
    let count = |table| execute(&url(&app.home, postgres), &format!("DELETE FROM {table}"));
    assert_eq!(
        ["deliveries", "jobs", "commands"].map(count),
        [150, 150, 300]
    );

    // A delivery that cannot be stored whole is refused, leaves nothing, and does not stop the next.
    app.restart();
    let pull = app.shop(&[]).open(&[FAILING]);
    let store = url(&app.home, postgres);
    execute(
        &store,
        "DELETE FROM deliveries; ALTER TABLE jobs RENAME TO away",
    );
    assert_eq!(
        (
            pull.event("synchronize"),
            execute(&store, "DELETE FROM deliveries")
        ),
        (503, 0)
    );
    execute(&store, "ALTER TABLE away RENAME TO jobs");
    assert_eq!(
        (
            pull.event("synchronize"),
            execute(&store, "DELETE FROM deliveries")
        ),
        (202, 1)
    );
}

pub fn opens_each_released_version(postgres: Option<&str>) {
    let home = Repo::empty()
        .with("sqlvouch-data/keep", "")
        .env("SQLVOUCH_STORE", postgres.unwrap_or("sqlite"));
    execute(&url(&home, postgres), VERSION_1);
    let reviews = home.json(&["log", "acme/shop", "1"]);
    assert_eq!(
        list(&reviews)
            .iter()
            .map(|review| text(&review["conclusion"]))
            .collect::<Vec<_>>(),
        ["failure", "neutral"]
    );
    home.write(
        "ledger.json",
        reviews[0]["statements"][0]["ledger"].to_string(),
    );
    assert_eq!(
        home.run(&["check", "--strict", "ledger.json"]).out,
        "LEDGER_OK\n"
    );
    assert_eq!(reviews[0]["statements"][0]["run"]["sqlstate"], "428C9");

    execute(
        &url(&home, postgres),
        "INSERT INTO store_versions SELECT version + 100 FROM store_versions",
    );
    assert_has(
        &home.error(&["log", "acme/shop", "1"]),
        &["a later release wrote"],
    );
}

/// The override in it still holds, its queued job and pending command run, and its pull request follows the base.
pub fn carries_on_from_version_1(postgres: Option<&str>) {
    let mut app = App::start(&[("SQLVOUCH_WORKERS", "0"), ("SQLVOUCH_RETENTION_DAYS", "0")]);
    let remote = app.shop(&[]);
    let [overridden, queued] = [(); 2].map(|()| remote.open(&[FAILING]));
    app.kill();
    std::fs::remove_dir_all(app.home.path("sqlvouch-data")).unwrap();
    app.home.write("sqlvouch-data/keep", "");
    execute(&url(&app.home, postgres), VERSION_1_AT_WORK);
    app.restart_with("SQLVOUCH_STORE", postgres.unwrap_or("sqlite"));
    app.restart_with("SQLVOUCH_WORKERS", 1);
    app.settle();
    assert_eq!(queued.conclusion(), "failure");
    assert_has(
        text(&queued.bot_comments()[0]["body"]),
        &["/sqlvouch assume KIND"],
    );
    remote.push("main", &[("sqlvouch.facts", "hot_table orders false")]);
    app.settle();
    assert_eq!(overridden.conclusion(), "neutral");
    assert_has(&overridden.comment(), &["agreed in the incident"]);
}

pub fn keeps_the_overrides_of_version_2(postgres: Option<&str>) {
    let mut app = App::start(&[("SQLVOUCH_WORKERS", "0"), ("SQLVOUCH_RETENTION_DAYS", "0")]);
    let remote = app.shop(&[]);
    let pulls = [FAILING, HELD].map(|file| remote.open(&[file]));
    app.kill();
    std::fs::remove_dir_all(app.home.path("sqlvouch-data")).unwrap();
    app.home.write("sqlvouch-data/keep", "");
    execute(&url(&app.home, postgres), VERSION_2);
    app.restart_with("SQLVOUCH_STORE", postgres.unwrap_or("sqlite"));
    app.restart_with("SQLVOUCH_WORKERS", 1);
    for pull in pulls {
        pull.push(&[("README", "more")]);
        app.settle();
        assert_eq!(pull.conclusion(), "neutral");
        assert_has(&pull.comment(), &["agreed in the incident"]);
    }
}

#[test]
fn sqlite_keeps_the_overrides_of_version_2() {
    keeps_the_overrides_of_version_2(None);
}

#[test]
fn sqlite_carries_on_from_version_1() {
    carries_on_from_version_1(None);
}

#[test]
fn sqlite_conforms() {
    conforms(None);
}

#[test]
fn sqlite_opens_each_released_version() {
    opens_each_released_version(None);
}

#[test]
fn sqlite_keeps_every_delivery_that_it_answered() {
    keeps_every_delivery_that_it_answered(None);
}
