//! Real migration tools on a real server: each must succeed exactly where our review finds no failure.

use std::process::Command;

use serde_json::json;

use super::postgres::{Postgres, rows};
use super::tool;
use crate::support::{Repo, block_on};
use crate::tools::{BUILD, MAKE};

pub const USE: &str = "TABLE t;";
/// The server refuses a new label until the transaction that added it has committed.
pub const LABEL: [&str; 3] = [
    "CREATE TYPE e AS ENUM ('a');",
    "ALTER TYPE e ADD VALUE 'b';",
    "SELECT 'b'::e;",
];

/// Each has a name and its SQL.
pub type Migrations<'a> = &'a [(&'a str, &'a str)];

/// A repository whose base branch has these migrations, which the tool has applied.
fn with_history(
    history: Migrations,
    url: &str,
    write: impl Fn(&Repo, Migrations),
    apply: impl Fn(&Repo, &str) -> Result<(), String>,
) -> Repo {
    let repo = Repo::empty()
        .env("SQLVOUCH_POSTGRES_BIN", tool("pg18/bin"))
        .with("README", "");
    if !history.is_empty() {
        write(&repo, history);
        apply(&repo, url).unwrap();
    }
    repo.branched()
}

/// Each case is a series of files, whose first is the history. `write` lays them out, and `apply` runs the tool.
pub fn agrees(
    cases: &[(Migrations, bool)],
    write: impl Fn(&Repo, Migrations),
    apply: impl Fn(&Repo, &str) -> Result<(), String>,
) {
    let server = Postgres::start();
    for (number, (files, succeeds)) in cases.iter().enumerate() {
        let url = server.database(&format!("case{number}"));
        // Files that test the order are all pending at once.
        let history = usize::from(!files.iter().any(|(_, sql)| sql.contains(USE)));
        let repo = with_history(&files[..history], &url, &write, &apply);
        write(&repo, files);
        let summary = repo.review(&[]).summary();
        let applied = apply(&repo, &url);
        assert_eq!(
            applied.is_ok(),
            *succeeds,
            "the tool on {files:?}: {applied:?}"
        );
        let fails = ["statement-fails", "tool-refuses", "out-of-order"]
            .iter()
            .any(|rule| summary.contains(rule));
        assert!(
            if *succeeds {
                summary.starts_with("pass")
            } else {
                fails
            },
            "{files:?}: {summary}"
        );
    }
}

/// The fix of a blocking index build and a blocking check has several transactions, and a statement outside any.
pub fn accepts_the_fix(
    names: [&str; 2],
    write: impl Fn(&Repo, Migrations),
    apply: impl Fn(&Repo, &str) -> Result<(), String>,
) {
    let server = Postgres::start();
    let url = server.database("fixed");
    let files = [
        (names[0], MAKE),
        (
            names[1],
            "CREATE INDEX i ON t (a);\nALTER TABLE t ADD CONSTRAINT c CHECK (a > 0);",
        ),
    ];
    let repo = with_history(&files[..1], &url, &write, &apply);
    write(&repo, &files);
    let fixed = repo.run(&["fix"]);
    assert_eq!(fixed.code, 0, "{}{}", fixed.out, fixed.err);
    apply(&repo, &url).unwrap();
    let made = "SELECT indisvalid FROM pg_index WHERE indexrelid = 'i'::regclass
        UNION ALL SELECT convalidated FROM pg_constraint WHERE conname = 'c'";
    assert_eq!(rows(&url, made), ["t", "t"]);
}

pub fn write_each(repo: &Repo, directory: &str, files: Migrations, head: impl Fn(&str) -> String) {
    for (name, sql) in files {
        repo.write(&format!("{directory}/{name}.sql"), head(sql));
    }
}

pub fn run(repo: &Repo, program: &str, arguments: &[&str]) -> Result<(), String> {
    // Several of these tools would otherwise report to their makers, or ask them for updates.
    let quiet = [
        "ATLAS_NO_UPDATE_NOTIFIER",
        "DO_NOT_TRACK",
        "SUPABASE_NO_UPDATE_NOTIFIER",
        "SUPABASE_TELEMETRY_DISABLED",
    ];
    let mut command = Command::new(program);
    let output = command
        .current_dir(repo.path(""))
        .args(arguments)
        .envs(quiet.map(|name| (name, "1")))
        .output()
        .unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("{output:?}"))
    }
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
            (
                &[("1_a", LABEL[0]), ("2_b", LABEL[1]), ("3_c", LABEL[2])],
                true,
            ),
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
            (
                &[("1_a", LABEL[0]), ("2_b", LABEL[1]), ("3_c", LABEL[2])],
                true,
            ),
        ],
        |repo, files| {
            write_each(repo, "db/migrations", files, |sql| {
                format!(
                    "-- migrate:up{}{sql}\n-- migrate:down\n",
                    if sql.starts_with("transaction") {
                        " "
                    } else {
                        "\n"
                    }
                )
            })
        },
        |repo, url| {
            run(
                repo,
                &tool("node/node_modules/.bin/dbmate"),
                &["--url", url, "--no-dump-schema", "migrate"],
            )
        },
    );
}

#[test]
fn drizzle() {
    agrees(
        &[
            (&[("9_a", MAKE), ("1_b", USE)], true),
            (&[("1_a", MAKE), ("2_b", BUILD)], false),
            (
                &[("1_a", LABEL[0]), ("2_b", LABEL[1]), ("3_c", LABEL[2])],
                false,
            ),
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
            run(
                repo,
                &tool("node/node_modules/.bin/drizzle-kit"),
                &["migrate"],
            )
        },
    );
}
