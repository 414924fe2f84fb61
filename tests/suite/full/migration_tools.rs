//! Real migration tools on a real server: each must succeed exactly where our review finds no failure.

use std::process::Command;

use serde_json::json;

use super::postgres::Postgres;
use super::tool;
use crate::support::{Repo, block_on};
use crate::tools::{BUILD, MAKE};

const USE: &str = "TABLE t;";
/// The server refuses a new label until the transaction that added it has committed.
const LABEL: [&str; 3] = ["CREATE TYPE e AS ENUM ('a');", "ALTER TYPE e ADD VALUE 'b';", "SELECT 'b'::e;"];

/// Each case is a series of files, whose first is the history. `write` lays them out, and `apply` runs the tool.
fn agrees(
    cases: &[(&[(&str, &str)], bool)],
    write: impl Fn(&Repo, &[(&str, &str)]) -> Vec<String>,
    apply: impl Fn(&Repo, &str) -> Result<(), String>,
) {
    let server = Postgres::start();
    for (number, (files, succeeds)) in cases.iter().enumerate() {
        let (repo, url) =
            (Repo::empty().env("SQLVOUCH_POSTGRES_BIN", tool("pg18/bin")), server.database(&format!("case{number}")));
        // Files that test the order are all pending at once.
        let history = usize::from(!files.iter().any(|(_, sql)| sql.contains(USE)));
        if history > 0 {
            write(&repo, &files[..history]);
            apply(&repo, &url).unwrap();
        }
        let paths = write(&repo, files);
        let applied = apply(&repo, &url);
        let report = repo.review(&paths[history..].iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(applied.is_ok(), *succeeds, "the tool on {files:?}: {applied:?}");
        let summary = report.summary();
        assert!(
            if *succeeds { summary.starts_with("pass") } else { summary.contains("statement-fails") },
            "{files:?}: {summary}"
        );
    }
}

fn write_each(repo: &Repo, directory: &str, files: &[(&str, &str)], head: impl Fn(&str) -> String) -> Vec<String> {
    let write = |(name, sql): &(&str, &str)| {
        let path = format!("{directory}/{name}.sql");
        repo.write(&path, head(sql));
        path
    };
    files.iter().map(write).collect()
}

fn run(repo: &Repo, program: &str, arguments: &[&str]) -> Result<(), String> {
    let output = Command::new(program).current_dir(repo.path("")).args(arguments).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(format!("{output:?}")) }
}

#[test]
fn sqlx() {
    let [alone, twice] = ["", "SELECT 1;"].map(|more| format!("-- no-transaction\n{more}{BUILD}"));
    agrees(
        &[
            (&[("2_a", MAKE), ("10_b", USE)], true),
            (&[("1_a", MAKE), ("2_b", BUILD)], false),
            (&[("1_a", MAKE), ("2_b", &alone)], true),
            (&[("1_a", MAKE), ("2_b", &twice)], false),
            (&[("1_a", LABEL[0]), ("2_b", LABEL[1]), ("3_c", LABEL[2])], true),
        ],
        |repo, files| {
            repo.write("Cargo.toml", "sqlx");
            write_each(repo, "migrations", files, str::to_owned)
        },
        // `sqlx migrate run` is this call.
        |repo, url| {
            block_on(async {
                sqlx::migrate::Migrator::new(repo.path("migrations"))
                    .await?
                    .run(&sqlx::PgPool::connect(url).await?)
                    .await
            })
            .map_err(|error| error.to_string())
        },
    );
}

#[test]
fn dbmate() {
    let [alone, twice] = ["", "SELECT 1;"].map(|more| format!("transaction:false\n{more}{BUILD}"));
    agrees(
        &[
            (&[("2_a", MAKE), ("10_b", USE)], false),
            (&[("10_a", MAKE), ("2_b", USE)], true),
            (&[("1_a", MAKE), ("2_b", BUILD)], false),
            (&[("1_a", MAKE), ("2_b", &alone)], true),
            (&[("1_a", MAKE), ("2_b", &twice)], false),
            (&[("1_a", LABEL[0]), ("2_b", LABEL[1]), ("3_c", LABEL[2])], true),
        ],
        |repo, files| {
            write_each(repo, "db/migrations", files, |sql| {
                format!(
                    "-- migrate:up{}{sql}\n-- migrate:down\n",
                    if sql.starts_with("transaction") { " " } else { "\n" }
                )
            })
        },
        |repo, url| run(repo, &tool("node/node_modules/.bin/dbmate"), &["--url", url, "--no-dump-schema", "migrate"]),
    );
}

#[test]
fn drizzle() {
    agrees(
        &[
            (&[("9_a", MAKE), ("1_b", USE)], true),
            (&[("1_a", MAKE), ("2_b", BUILD)], false),
            (&[("1_a", LABEL[0]), ("2_b", LABEL[1]), ("3_c", LABEL[2])], false),
        ],
        |repo, files| {
            let entries: Vec<_> = (1..)
                .zip(files)
                .map(|(when, (tag, _))| json!({ "idx": when - 1, "when": when, "tag": tag, "breakpoints": true }))
                .collect();
            repo.write(
                "drizzle/meta/_journal.json",
                json!({ "version": "7", "dialect": "postgresql", "entries": entries }).to_string(),
            );
            write_each(repo, "drizzle", files, str::to_owned)
        },
        |repo, url| {
            repo.write(
                "drizzle.config.json",
                json!({ "dialect": "postgresql", "out": "drizzle", "dbCredentials": { "url": url } }).to_string(),
            );
            run(repo, &tool("node/node_modules/.bin/drizzle-kit"), &["migrate"])
        },
    );
}
