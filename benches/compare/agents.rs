//! A warm `review_sql` beside a cached `review`, and the server's memory over many calls.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use serde_json::{Value, json};

use crate::{ENGINES, dokploy, megabytes, on, report, seconds, warmed};

const CALLS: usize = 5000;

fn query(number: usize) -> String {
    if number.is_multiple_of(2) {
        format!(r#"SELECT name, {number} FROM project WHERE "projectId" = $1"#)
    } else {
        format!(
            r#"SELECT p.name, e.name, {number} FROM project p JOIN environment e USING ("projectId") LIMIT 9"#
        )
    }
}

/// Of a process and all that it has started.
fn megabytes_with_engines(process: u32) -> f64 {
    let tasks = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let lists: String = tasks
        .map(|task| std::fs::read_to_string(task.unwrap().path().join("children")).unwrap())
        .collect();
    let children = lists
        .split_whitespace()
        .map(|child| megabytes_with_engines(child.parse().unwrap()));
    megabytes(process, "VmRSS:").unwrap_or_default() + children.sum::<f64>()
}

pub fn run() {
    for engine in ENGINES {
        let repo = on(engine, dokploy("SELECT 1;").0)
            .with(
                "sqlvouch.toml",
                "[[database]]\nmigrations = \"drizzle\"\nqueries = \"q.sql\"",
            )
            .with("q.sql", query(0));
        let [cached] = seconds([&mut warmed(&repo, &["review", "q.sql"], true)]);
        let mut command = repo.command(&["mcp"]);
        command
            .env("SQLVOUCH_DATA_DIR", "warm")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let (mut input, mut output) = (
            server.stdin.take().unwrap(),
            BufReader::new(server.stdout.take().unwrap()).lines(),
        );
        let mut ask = |id: usize, method: &str, params: Value| {
            let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
            input.write_all(format!("{request}\n").as_bytes()).unwrap();
            output.next().unwrap().unwrap()
        };
        let client = json!({ "name": "benchmark", "version": "1" });
        ask(
            0,
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
        );
        let (mut times, mut sizes) = ([Vec::new(), Vec::new()], Vec::new());
        for number in 1..=CALLS {
            let began = Instant::now();
            let answer = ask(
                number,
                "tools/call",
                json!({ "name": "review_sql", "arguments": { "sql": query(number) } }),
            );
            times[number % 2].push(began.elapsed().as_secs_f64() * 1000.0);
            assert!(answer.contains(r#""verdict":"pass""#), "{answer}");
            if number.is_multiple_of(CALLS / 5) {
                sizes.push(megabytes_with_engines(server.id()));
            }
        }
        for (what, mut times) in ["a lookup", "a join"].into_iter().zip(times) {
            times.sort_by(f64::total_cmp);
            let work = format!(
                "Milliseconds for a warm `review_sql` of {what}, {engine}, against a cached `review`"
            );
            report(&work, times[times.len() / 2], cached * 1000.0, "0.05");
        }
        println!(
            "Megabytes of the server and its engine, {engine}, after each 1,000 calls: {sizes:.0?}"
        );
        drop(input);
        assert!(server.wait().unwrap().success());
    }
}
