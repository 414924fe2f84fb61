//! `/sqlvouch` commands.

use serde_json::json;

use crate::support::app::{App, FAILING, HELD, Pull};
use crate::support::{assert_has, assert_lacks, text, wait_for};

const ANSWER: &str = "/sqlvouch assume selectivity public.customers.email 1";

fn reply(app: &App, pull: &Pull, login: &str, command: &str) -> String {
    let count = pull.bot_comments().len();
    pull.say(login, command);
    app.settle();
    assert_eq!(pull.bot_comments().len(), count + 1);
    text(&pull.bot_comments()[count]["body"]).to_owned()
}

#[test]
fn an_assumed_fact_counts_for_this_pull_request_and_its_merge_group_until_it_is_forgotten() {
    let app = App::start(&[]);
    let remote = app.shop(&[]);
    let pull = remote.open(&[HELD]);
    let id = pull.say("writer", &format!("Measured it.\r\n{ANSWER}"));
    app.settle();
    assert_eq!(pull.conclusion(), "success");
    assert_has(
        &pull.comment(),
        &[
            "Passes, on the word of",
            "writer at 20",
            "add `selectivity public.customers.email 1` to the facts file",
        ],
    );
    assert_eq!(
        remote.edit(|repository| repository.reactions.clone()),
        [(id, "+1".into())]
    );

    let other = remote.open(&[HELD]);
    let (head, base) = (
        remote.branch("queue", &[HELD]),
        remote.edit(|repository| repository.branches["main"].clone()),
    );
    let group = json!({ "head_sha": head, "base_sha": base, "head_ref": format!("refs/heads/gh-readonly-queue/main/pr-1-{base}") });
    remote.event(
        "merge_group",
        json!({ "action": "checks_requested", "merge_group": group }),
    );
    app.settle();
    assert_eq!(other.conclusion(), "action_required");
    assert_eq!(remote.checks_at(&head)[0]["conclusion"], "success");

    pull.say("writer", "/sqlvouch forget selectivity customers.email");
    app.settle();
    assert_eq!(pull.conclusion(), "action_required");
}

#[test]
fn readers_bots_quotes_and_code_trigger_nothing() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[HELD]);
    app.settle();
    pull.remote.branch("main", &[("README.md", "words")]);
    for login in ["reader", "stranger", "writer[bot]"] {
        pull.say(login, &format!("{ANSWER}\n/sqlvouch override trust me"));
    }
    pull.say(
        "writer",
        &format!("> {ANSWER}\n\n```\n{ANSWER}\n```\n`{ANSWER}`"),
    );
    app.settle();
    assert_eq!(
        (pull.conclusion().as_str(), pull.bot_comments().len()),
        ("action_required", 1)
    );
    assert_eq!(
        pull.remote
            .edit(|repository| (repository.checks.len(), repository.reactions.len())),
        (1, 0)
    );
}

#[test]
fn a_command_that_comes_while_another_is_refused_starts_no_review() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[HELD]);
    app.settle();
    pull.remote.branch("main", &[("README.md", "words")]);
    app.github.state().held_path = Some("/reader/permission");
    pull.say("reader", ANSWER);
    wait_for("the question who the reader is", || {
        let state = app.github.state();
        let mut paths = state.requests.iter().map(|(_, path, _)| path);
        paths
            .any(|path| path.ends_with("/reader/permission"))
            .then_some(())
    });
    pull.say("stranger", ANSWER);
    app.github.state().held_path = None;
    app.settle();
    assert_eq!(pull.remote.checks_at(&pull.head()).len(), 1);
}

#[test]
fn help_explain_review_and_mistakes_get_their_answers() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[FAILING]);
    app.settle();
    assert_has(
        &reply(&app, &pull, "writer", "/sqlvouch help"),
        &["/sqlvouch forget KIND OBJECT"],
    );
    assert_has(
        &reply(&app, &pull, "writer", "/sqlvouch explain f1"),
        &["428C9", "column_generated", "# statement-fails"],
    );
    assert_has(
        &reply(&app, &pull, "writer", "/sqlvouch asume x"),
        &["`asume` is not a command", "/sqlvouch assume KIND"],
    );
    assert_has(
        &reply(
            &app,
            &pull,
            "writer",
            "/sqlvouch assume row_estimate orders lots",
        ),
        &["whole number"],
    );
    assert_has(
        &reply(&app, &pull, "writer", "/sqlvouch explain @everyone"),
        &["`@everyone` is no id"],
    );
    assert_eq!(pull.remote.checks_at(&pull.head()).len(), 1);
    pull.say("author", "/sqlvouch review");
    app.settle();
    assert_eq!(pull.remote.checks_at(&pull.head()).len(), 2);
}

#[test]
fn an_override_needs_another_person_and_lapses_when_the_sql_changes() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[FAILING]);
    app.settle();
    assert_has(
        &reply(&app, &pull, "author", "/sqlvouch override it is fine"),
        &["not the author"],
    );
    assert_eq!(pull.conclusion(), "failure");
    pull.say("writer", "/sqlvouch override agreed in the incident");
    pull.push(&[("README.md", "words")]);
    app.settle();
    assert_eq!(pull.conclusion(), "neutral");
    assert_has(
        &pull.comment(),
        &["Overridden", "agreed in the incident", "428C9"],
    );
    assert_eq!(
        pull.check()["output"]["title"],
        "Overridden: 1 blocking finding"
    );
    assert_has(
        &app.home.run(&["log", "acme/shop", "1"]).out,
        &["overridden by `writer"],
    );
    pull.remote.branch("release", &[]);
    for (branch, conclusion) in [("release", "failure"), ("main", "neutral")] {
        pull.set("/base/ref", branch);
        pull.event("synchronize");
        app.settle();
        assert_eq!(pull.conclusion(), conclusion);
    }
    pull.push(&[(FAILING.0, "UPDATE refunds SET amount = 1;")]);
    app.settle();
    assert_eq!(pull.conclusion(), "failure");
    assert_lacks(&pull.comment(), &["Overridden"]);
}

#[test]
fn second_person_and_committed_facts_limit_what_can_be_assumed() {
    let app = App::start(&[]);
    let pull = app
        .shop(&[
            ("sqlvouch.toml", "second_person = true"),
            ("sqlvouch.facts", "row_estimate customers 900000"),
        ])
        .open(&[HELD]);
    pull.say("author", ANSWER);
    pull.say("writer", "/sqlvouch assume row_estimate public.customers 5");
    app.settle();
    assert_eq!(pull.conclusion(), "action_required");
    assert_has(
        &pull.comment(),
        &[
            "the author's own",
            "it contradicts `row_estimate public.customers 900000`",
        ],
    );
    pull.say("writer", ANSWER);
    app.settle();
    assert_eq!(pull.conclusion(), "success");
}
