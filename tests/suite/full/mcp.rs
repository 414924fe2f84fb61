//! `sqlvouch mcp`, started as the manual says and driven by the reference client.

use serde_json::{Value, json};

use super::tool;
use crate::docs::{blocks, page};
use crate::support::{Repo, assert_has, json_lines, text};

/// The result of each step that is a call.
fn drive(repo: &Repo, steps: &Value) -> Vec<Value> {
    let manual: Value = serde_json::from_str(&blocks(&page("docs/agents.md"), "json")[0]).unwrap();
    let scratch = Repo::empty()
        .with("steps.json", steps.to_string())
        .with("client.py", include_str!("mcp_client.py"));
    let [client, steps] =
        ["client.py", "steps.json"].map(|name| scratch.path(name).display().to_string());
    let line = format!(
        "{} {client} '{}' {steps}",
        tool("python/bin/python"),
        manual["mcpServers"]["sqlvouch"]
    );
    let output = repo.shell(&line).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut results = json_lines(&String::from_utf8(output.stdout).unwrap());
    assert_eq!(
        results.remove(0),
        json!(["schema_card", "review_sql", "review_changes", "explain"])
    );
    results
}

fn answers(repo: &Repo, steps: &Value) -> Vec<Value> {
    let answer = |result: Value| {
        assert_ne!(result["isError"], true, "{result}");
        result["structuredContent"].clone()
    };
    drive(repo, steps).into_iter().map(answer).collect()
}

fn sql(draft: &str) -> Value {
    json!(["review_sql", { "sql": draft }])
}

#[test]
fn each_tool_answers_and_a_claim_is_only_a_guess() {
    let repo = Repo::shop().branched().with(
        "migrations/0002_drop.sql",
        "ALTER TABLE customers DROP bio;",
    );
    let steps = json!([
        ["schema_card", {}],
        ["schema_card", { "tables": ["orders"] }],
        sql("SELECT bio FROM customers"),
        ["review_sql", { "sql": "CREATE INDEX ON orders (note)", "claims": ["row_estimate public.orders 5"] }],
        ["review_changes", {}],
        ["explain", { "rule": "wrong_join" }],
    ]);
    let [brief, full, query, index, changes, rule] = answers(&repo, &steps).try_into().unwrap();
    assert_has(
        text(&brief["tables"]["public.refunds"]),
        &["order_id bigint", "REFERENCES public.orders(id)"],
    );
    assert_has(&full.to_string(), &["orders_code_idx", "shipped"]);
    assert_eq!(
        (&query["verdict"], &query["sqlstate"]),
        (&json!("fail"), &json!("42703"))
    );
    assert_eq!(
        (&index["verdict"], &index["guesses"][0]["confidence"]),
        (&json!("fail"), &json!("guess"))
    );
    assert_has(
        &index.to_string(),
        &[
            "blocks-writes",
            "CREATE INDEX CONCURRENTLY",
            "How large are your tables?",
        ],
    );
    assert_eq!(changes["findings"][0]["rule"], "drops-data");
    assert_has(text(&rule["page"]), &["# wrong-join"]);
}

#[test]
fn no_call_changes_what_the_next_one_sees_and_a_changed_file_does() {
    let read =
        sql("SELECT sum(o.total), max(o.note) FROM orders o JOIN refunds r ON r.order_id = o.id");
    let migration =
        |text: &str| json!(["write", { "path": "migrations/0002_more.sql", "text": text }]);
    let steps = json!([
        read,
        sql("ALTER TABLE orders DROP note"),
        read,
        sql(
            "DELETE FROM refunds; CREATE TEMP TABLE orders (); SELECT set_config('search_path', '', false)"
        ),
        read,
        sql("SELECT pg_sleep(60)"),
        read,
        migration("ALTER TABLE orders RENAME note TO memo;"),
        read,
        migration("SELECT 1;"),
        read,
    ]);
    let results = answers(&Repo::shop(), &steps);
    assert_eq!(results[0]["findings"][0]["rule"], "grain-mismatch");
    for again in [2, 4, 6, 8] {
        assert_eq!(results[again], results[0], "call {again}");
    }
    assert_eq!(
        (&results[5]["verdict"], &results[7]["sqlstate"]),
        (&json!("held"), &json!("42703"))
    );
}

#[test]
fn a_bad_call_is_told_its_cause_and_the_next_one_works() {
    let bad = [
        (json!(["review_sql", {}]), "missing field `sql`"),
        (json!(["review_sql", { "sql": 5 }]), "expected a string"),
        (
            json!(["review_sql", { "sql": "SELECT 1", "assume": [] }]),
            "unknown field `assume`",
        ),
        (
            json!(["review_sql", { "sql": "SELECT 1", "as": "view" }]),
            "`query` or `migration`",
        ),
        (
            json!(["review_sql", { "sql": "SELECT 1", "claims": ["small"] }]),
            "KIND OBJECT VALUE",
        ),
        (sql(" "), "holds no statement"),
        (
            json!(["schema_card", { "tables": ["order"] }]),
            "the nearest is `public.orders`",
        ),
        (json!(["review_changes", {}]), "needs a git repository"),
        (json!(["explain", { "rule": "nope" }]), "is not a rule"),
        (json!(["nope", {}]), "there is no tool"),
    ];
    let steps = bad
        .iter()
        .map(|(step, _)| step.clone())
        .chain([sql("SELECT 1")])
        .collect();
    let results = drive(&Repo::shop(), &steps);
    for ((_, cause), result) in bad.iter().zip(&results) {
        assert!(
            result["isError"] == true || result["refused"].is_string(),
            "{result}"
        );
        assert_has(&result.to_string(), &[cause]);
    }
    assert_eq!(results[bad.len()]["structuredContent"]["verdict"], "pass");
}
