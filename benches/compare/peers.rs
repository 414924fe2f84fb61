//! What sqlvouch and three peers say about the same migrations, each given the schema and no rows.

use std::collections::BTreeMap;
use std::process::{Command, Output};

use regex::regex;
use serde_json::{Value, json};

use crate::support::engine::tools;
use crate::support::postgres::{Postgres, rows};
use crate::support::{Repo, SCHEMA, json_lines, text};
use crate::{on, setting};

const CHANGE: &str = "migrations/0002_change.sql";
/// Rules about timeouts, style, and what a migration means for clients or data. The labels say nothing of those.
const BESIDE_THE_POINT: &str = "require-lock-timeout require-statement-timeout require-timeout-settings prefer-robust-stmts \
    prefer-bigint-over-int prefer-bigint-over-smallint prefer-identity prefer-text-field prefer-timestamp-tz ban-char-field \
    ban-drop-column ban-drop-table ban-drop-not-null renaming-column renaming-table E3 E9 E15 W12 W13 W14 \
    DS101 DS102 DS103 BC101 BC102";

/// Changes that lose data or break a running application.
const DESTRUCTIVE: [&str; 4] = [
    "ALTER TABLE customers DROP COLUMN bio;",
    "DROP TABLE imports;",
    "ALTER TABLE customers RENAME bio TO about;",
    "UPDATE orders SET note = NULL;",
];

/// The names of the rules that it drew, and `error` if the tool could not apply it.
fn rules_in(output: &Output, names: &regex::Regex) -> Vec<String> {
    let said = String::from_utf8_lossy(&output.stdout);
    let mut rules: Vec<String> = names
        .captures_iter(&said)
        .map(|found| found[1].to_owned())
        .collect();
    if rules.is_empty() && !output.status.success() {
        rules.push("error".into());
    }
    rules
}

fn judge(server: &Postgres, number: usize, case: &Value) -> [Vec<String>; 4] {
    let (sql, in_a_transaction) = (text(&case["sql"]), case["transaction"] == true);
    let header = if in_a_transaction {
        ""
    } else {
        "-- atlas:txmode none\n\n-- sqlvouch: no-transaction\n"
    };
    let repo = on("native", Repo::shop()).with(CHANGE, format!("{header}{sql}"));
    let run = |program: &str, arguments: &[&str]| {
        Command::new(program)
            .args(arguments)
            .current_dir(repo.path(""))
            .output()
            .unwrap()
    };
    let stopped = repo.run(&["review", CHANGE]).code != 0;

    let mode = if in_a_transaction {
        "--assume-in-transaction"
    } else {
        "--no-assume-in-transaction"
    };
    let squawk = run(
        &setting("SQUAWK"),
        &["--pg-version", "18", mode, "--reporter", "json", CHANGE],
    );

    let (database, port) = (format!("eugene{number}"), server.port.to_string());
    rows(&server.database(&database), SCHEMA);
    let mut trace = Command::new(setting("EUGENE"));
    trace.args([
        "trace",
        "--disable-temporary",
        "--host",
        "127.0.0.1",
        "--port",
        &port,
        "--database",
        &database,
    ]);
    let eugene = trace
        .args(["--format", "json", CHANGE])
        .env("PGPASS", "none")
        .current_dir(repo.path(""))
        .output()
        .unwrap();

    let atlas = tools().join("atlas/bin/atlas").display().to_string();
    let scratch = server.database(&format!("atlas{number}"));
    assert!(run(&atlas, &["migrate", "hash"]).status.success());
    let atlas = run(
        &atlas,
        &[
            "migrate",
            "lint",
            "--latest",
            "1",
            "--dev-url",
            &scratch,
            "--format",
            "{{ json .Files }}",
        ],
    );
    [
        Vec::from_iter(stopped.then(|| "stopped".to_owned())),
        rules_in(&squawk, regex!(r#""rule_name":"([^"]+)""#)),
        rules_in(&eugene, regex!(r#""id":\s*"([EW]\d+)""#)),
        rules_in(&atlas, regex!(r#""Code":"(\w+)""#)),
    ]
}

pub fn run() {
    let server = Postgres::start();
    let destructive = DESTRUCTIVE
        .map(|sql| json!({ "sql": sql, "transaction": true, "expected": "destructive" }));
    let cases = json_lines(include_str!("../../tests/hazards/cases.jsonl"));
    let mut flagged: BTreeMap<&str, [usize; 5]> = BTreeMap::new();
    for (number, case) in cases.iter().chain(&destructive).enumerate() {
        let is_about_timeouts =
            |rule: &str| rule.contains("timeout") || ["E9", "prefer-robust-stmts"].contains(&rule);
        let counts = |rule: &String| match text(&case["expected"]) {
            "destructive" => !is_about_timeouts(rule),
            _ => !BESIDE_THE_POINT.split_whitespace().any(|name| name == rule),
        };
        let row = flagged.entry(text(&case["expected"])).or_default();
        row[0] += 1;
        for (count, rules) in row[1..].iter_mut().zip(judge(&server, number, case)) {
            *count += usize::from(rules.iter().any(counts));
        }
    }
    println!(
        "Of each kind of migration: how many, and those that sqlvouch, squawk, eugene and Atlas flag: {flagged:?}"
    );
}
