//! The App, from a signed webhook to the comment and the check run.

use rustix::process::Signal;
use serde_json::json;

use crate::support::app::{App, FAILING, HELD, Pull, SAFE, home};
use crate::support::github::{APP_ID, KEYS, SECRET, signed};
use crate::support::{HTTP, Repo, assert_has, assert_lacks, list, send, text};

const README: (&str, &str) = ("README.md", "words");

fn slow() -> (&'static str, &'static str) {
    (SAFE.0, "SELECT pg_sleep(1.5);")
}

#[test]
fn each_push_edits_the_one_comment_and_keeps_it_true() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[FAILING]);
    app.settle();
    assert_has(
        &pull.comment(),
        &[
            "## ❌ Do not merge yet",
            "statement-fails",
            "428C9",
            "Cites A",
        ],
    );
    assert_eq!(pull.conclusion(), "failure");
    let annotation = &pull.check()["annotations"][0];
    assert_eq!(
        (
            text(&annotation["path"]),
            &annotation["start_line"],
            text(&annotation["annotation_level"])
        ),
        (FAILING.0, &json!(1), "failure")
    );
    let id = pull.bot_comments()[0]["id"].clone();

    pull.push(&[HELD]);
    app.settle();
    assert_has(
        &pull.comment(),
        &[
            "## ⏸️ Held",
            "public.customers.email_selectivity",
            "/sqlvouch assume matched_rows q",
            "Ledger",
        ],
    );
    assert_lacks(&pull.comment(), &["428C9", "no-lock-risk"]);
    assert_eq!(pull.conclusion(), "action_required");

    let before = app.github.state().requests.len();
    pull.push(&[SAFE]);
    app.settle();
    assert_has(&pull.comment(), &["## ✅ Passes", "no-lock-risk"]);
    assert_eq!(pull.conclusion(), "success");
    assert!(app.github.state().requests.len() - before <= 15);
    assert_eq!(
        pull.comment(),
        Repo::shop().with(SAFE.0, SAFE.1).comment(&[SAFE.0])
    );

    pull.push(&[(SAFE.0, ""), README]);
    app.settle();
    assert_has(&pull.comment(), &["no longer changes any SQL"]);
    assert_eq!(
        (pull.conclusion().as_str(), &pull.bot_comments()[0]["id"]),
        ("success", &id)
    );

    let stored = app.home.json(&["log", "Acme/Shop", "1"]);
    assert_eq!(
        list(&stored)
            .iter()
            .map(|review| text(&review["verdict"]))
            .collect::<Vec<_>>(),
        ["fail", "held", "pass", "pass"]
    );
    assert_eq!(stored[0]["statements"][0]["run"]["sqlstate"], "428C9");
    assert_has(
        &app.home.run(&["log", "acme/shop", "1"]).out,
        &[
            "statement-fails",
            "unknown: public.customers.email_selectivity",
        ],
    );
    assert_has(
        &app.get("/metrics").1,
        &["sqlvouch_reviews_total{conclusion=\"success\"} 2"],
    );
    assert_lacks(&app.log(), &[SECRET, "ghs_", &KEYS.0[40..80]]);
}

#[test]
fn a_bad_signature_gets_401_and_stores_nothing() {
    let app = App::start(&[("SQLVOUCH_WORKERS", "0")]);
    let url = format!("{}/webhook", app.url);
    let body = json!({ "action": "opened", "number": 1, "installation": { "id": 7 }, "repository": { "id": 1, "full_name": "a/b" } }).to_string();
    let unsigned = || {
        HTTP.post(&url)
            .header("x-github-event", "pull_request")
            .body(body.clone())
    };
    let tampered = signed(&url, "pull_request", "1", body.clone()).body(body.replace("a/b", "a/c"));
    for request in [
        unsigned(),
        unsigned().header("x-hub-signature-256", "sha256=zz"),
        tampered,
    ] {
        assert_eq!(send(request).0, 401);
    }
    assert_has(&app.get("/metrics").1, &["sqlvouch_queued_jobs 0\n"]);

    let form = serde_urlencoded::to_string([("payload", &body)]).unwrap();
    assert_eq!(
        send(
            signed(&url, "pull_request", "2", form)
                .header("content-type", "application/x-www-form-urlencoded")
        )
        .0,
        202
    );
    assert_eq!(
        send(signed(
            &url,
            "pull_request",
            "3",
            body + &" ".repeat(20 << 20)
        ))
        .0,
        202
    );
    assert_has(&app.get("/metrics").1, &["sqlvouch_queued_jobs 1\n"]);
}

#[test]
fn a_pull_request_without_sql_gets_a_successful_check_and_no_comment() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[README]);
    app.settle();
    assert_eq!(
        (pull.conclusion().as_str(), pull.bot_comments().len()),
        ("success", 0)
    );

    // An event that changes nothing reviews nothing, and either button reviews again.
    pull.event("ready_for_review");
    app.settle();
    let check = json!({ "head_sha": pull.head(), "app": { "id": APP_ID }, "pull_requests": [] });
    for (count, event) in [(2, "check_suite"), (3, "check_run")] {
        pull.remote
            .event(event, json!({ "action": "rerequested", event: check }));
        app.settle();
        assert_eq!(pull.remote.checks_at(&pull.head()).len(), count);
    }
}

#[test]
fn the_last_of_350_files_is_reviewed_in_a_truncated_tree_behind_a_forged_marker() {
    let app = App::start(&[("SQLVOUCH_WORKERS", "1")]);
    app.github.state().longest_listing = Some(1);
    let remote = app.shop(&[]);
    let forged = json!({ "id": 0, "number": 1, "user": { "login": "reader" }, "body": "<!-- sqlvouch -->\n## ✅ Passes" });
    remote.edit(|repository| repository.comments.extend(vec![forged.clone(); 130]));
    let names: Vec<String> = (0..349).map(|number| format!("a/{number}.txt")).collect();
    let pull = remote.open(
        &names
            .iter()
            .map(|name| (name.as_str(), "text"))
            .chain([FAILING])
            .collect::<Vec<_>>(),
    );
    app.settle();
    pull.push(&[README]);
    app.settle();
    assert_has(&pull.comment(), &["428C9"]);
    assert!(remote.edit(|repository| {
        repository.comments[..130]
            .iter()
            .all(|comment| *comment == forged)
    }));
}

#[test]
fn a_pull_request_cannot_loosen_its_own_review() {
    let app = App::start(&[]);
    let loosened = [
        (
            "sqlvouch.toml",
            "mode = \"advisory\"\nignore = [\"migrations\"]\n",
        ),
        ("sqlvouch.facts", "row_estimate customers 5\n"),
    ];
    let pull = app.shop(&[]).open(&[loosened[0], loosened[1], HELD]);
    app.settle();
    assert_eq!(pull.conclusion(), "action_required");
    assert_has(
        &pull.comment(),
        &[
            "loosens the review",
            "advisory",
            "row_estimate customers 5",
            "after the merge",
        ],
    );
}

#[test]
fn it_is_judged_against_the_base_branch_as_it_is_now() {
    let app = App::start(&[]);
    let remote = app.shop(&[]);
    let pull = remote.open(&[(
        "migrations/0003_fill.sql",
        "UPDATE orders SET rush = true WHERE id = 1;",
    )]);
    app.settle();
    assert_eq!(pull.conclusion(), "failure");
    remote.branch(
        "release/2",
        &[(
            "migrations/0002_rush.sql",
            "ALTER TABLE orders ADD rush boolean;",
        )],
    );
    pull.set("/base/ref", "release/2");
    remote.event(
        "pull_request",
        json!({ "action": "edited", "number": 1, "changes": { "base": {} } }),
    );
    app.settle();
    assert_eq!(pull.conclusion(), "success");
}

#[test]
fn a_force_push_or_a_close_during_a_review_leaves_no_check_spinning() {
    let app = App::start(&[]);
    let remote = app.shop(&[]);
    let (pushed, closed) = (remote.open(&[slow()]), remote.open(&[slow()]));
    [&pushed, &closed]
        .into_iter()
        .for_each(Pull::wait_for_check);
    let old = pushed.head();
    pushed.set("/head/sha", &remote.branch("change", &[FAILING]));
    pushed.event("synchronize");
    closed.set("/state", "closed");
    closed.event("closed");
    app.settle();
    assert_eq!(remote.checks_at(&old)[0]["conclusion"], "cancelled");
    assert_eq!(pushed.conclusion(), "failure");
    assert_eq!(
        (closed.conclusion().as_str(), closed.bot_comments().len()),
        ("cancelled", 0)
    );
}

#[test]
fn a_job_that_fails_for_good_completes_its_check_with_the_reason() {
    let app = App::start(&[]);
    app.github.state().broken_path = Some("/compare/");
    let pull = app.shop(&[]).open(&[README]);
    app.settle();
    assert_eq!(pull.conclusion(), "action_required");
    assert_has(
        text(&pull.check()["output"]["summary"]),
        &["could not be made", "500"],
    );
    pull.say("owner", "/sqlvouch override reviewed by hand");
    app.settle();
    assert_eq!(pull.conclusion(), "neutral");
    app.github.state().broken_path = None;
    pull.event("ready_for_review");
    app.settle();
    assert_eq!(pull.conclusion(), "success");
}

#[test]
fn a_killed_service_finishes_its_job_and_asks_for_what_it_missed() {
    let mut app = App::start(&[]);
    let remote = app.shop(&[]);
    let interrupted = remote.open(&[slow()]);
    interrupted.wait_for_check();
    app.kill();
    let missed = remote.open(&[FAILING]);
    app.restart();
    missed.wait_for_check();
    app.settle();
    assert_eq!(
        [interrupted.conclusion(), missed.conclusion()],
        ["success", "failure"]
    );
    assert_eq!(remote.checks_at(&interrupted.head()).len(), 1);
}

#[test]
fn a_signal_to_stop_lets_the_running_review_end() {
    let mut app = App::start(&[]);
    assert_eq!([app.get("/healthz").0, app.get("/readyz").0], [200, 200]);
    let pull = app.shop(&[]).open(&[slow()]);
    pull.wait_for_check();
    app.signal(Signal::TERM);
    assert!(app.process.wait().unwrap().success());
    assert!(
        pull.conclusion() == "success"
            || app.log().contains("stopping") && pull.check()["status"] == "in_progress"
    );
    app.restart();
    app.settle();
    assert_eq!(pull.conclusion(), "success");
}

#[test]
fn repositories_share_no_facts_cache_or_pages() {
    let app = App::start(&[("SQLVOUCH_PUBLIC_URL", "http://127.0.0.1")]);
    let history = ("migrations/0001_schema.sql", crate::support::SCHEMA);
    let pulls = [app.shop(&[]), app.install("acme/other", 7, &[history])]
        .map(|remote| remote.open(&[HELD]));
    pulls[0].say("writer", "/sqlvouch assume row_estimate public.customers 5");
    app.settle();
    assert_eq!(
        [pulls[0].conclusion(), pulls[1].conclusion()],
        ["success", "action_required"]
    );
    let blob_reads = |name: &str| {
        app.github
            .state()
            .requests
            .iter()
            .filter(|(_, path, _)| path.starts_with(&format!("/repos/{name}/git/blobs")))
            .count()
    };
    assert_eq!([blob_reads("acme/shop"), blob_reads("acme/other")], [2, 2]);

    let paths =
        pulls.map(|pull| text(&pull.check()["details_url"]).replace("http://127.0.0.1", ""));
    assert_has(&app.get(&paths[0]).1, &["Passes", "row_estimate"]);
    assert_has(&app.get(&paths[1]).1, &["Held"]);
    assert_eq!(paths[0].len(), "/reviews/".len() + 64);
    assert_eq!(app.get(&format!("/reviews/{}", "0".repeat(64))).0, 404);
}

#[test]
fn the_start_up_check_names_every_bad_setting() {
    assert_has(
        &Repo::empty().error(&["serve"]),
        &[
            "SQLVOUCH_APP_ID",
            "SQLVOUCH_PRIVATE_KEY_FILE",
            "SQLVOUCH_WEBHOOK_SECRET",
        ],
    );
    let bad = home("ftp://127.0.0.1")
        .with("key.pem", "words")
        .env("SQLVOUCH_WORKERS", "many")
        .env("SQLVOUCH_STORE", "mysql://u:hunter2@127.0.0.1");
    let message = bad.error(&["serve"]);
    assert_has(
        &message,
        &[
            "SQLVOUCH_GITHUB_URL",
            "not an RSA private key",
            "SQLVOUCH_WORKERS",
            "SQLVOUCH_STORE",
        ],
    );
    assert_lacks(&message, &["hunter2"]);
}

#[test]
fn a_broken_configuration_on_the_base_branch_holds_every_migration_and_lets_its_repair_through() {
    let app = App::start(&[]);
    let remote = app.shop(&[("sqlvouch.toml", "mood = 1")]);
    let (code, repair) = (
        remote.open(&[("migrations/0002_fill.go", "package m")]),
        remote.open(&[("sqlvouch.toml", "mode = \"gate\"")]),
    );
    app.settle();
    assert_eq!(
        [code.conclusion(), repair.conclusion()],
        ["action_required", "success"]
    );
    assert_has(&code.comment(), &["sqlvouch.toml:1"]);
}

#[test]
fn a_fix_within_one_file_is_suggested_once_and_passes_when_it_is_committed() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[(
        SAFE.0,
        "-- For the search.\nCREATE INDEX by_note ON orders (note);\n",
    )]);
    app.settle();
    pull.push(&[README]);
    app.settle();
    let suggestions = || {
        pull.remote
            .edit(|repository| repository.file_comments.clone())
    };
    assert_eq!(suggestions().len(), 1);

    pull.push(&[(SAFE.0, "CREATE INDEX by_code ON orders (note, code);")]);
    app.settle();
    let [suggestion] = &suggestions()[..] else {
        panic!("{:?}", suggestions())
    };
    assert_eq!(
        (&suggestion["line"], text(&suggestion["commit_id"])),
        (&json!(1), &*pull.head())
    );
    let (_, block) = text(&suggestion["body"])
        .split_once("```suggestion\n")
        .unwrap();
    pull.push(&[(SAFE.0, block.split_once("```").unwrap().0)]);
    app.settle();
    assert_eq!(pull.conclusion(), "success");
}
