//! Drafts that would hurt an engine, or reach out of it. Everything that they aim at is the test's own.

use std::path::Path;

use crate::support::{Repo, assert_lacks, open_directory, wait_for};

const CANARY: &str = "canary-7f3a";

/// Processes that work in this directory, or were told of it, and the files in it.
pub fn left_behind(directory: &Path) -> usize {
    let is_inside = |process: &Path| {
        let arguments = std::fs::read(process.join("cmdline")).unwrap_or_default();
        process
            .join("cwd")
            .read_link()
            .is_ok_and(|path| path.starts_with(directory))
            || String::from_utf8_lossy(&arguments).contains(directory.to_str().unwrap())
    };
    let processes = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter(|process| is_inside(&process.path()));
    processes.count() + std::fs::read_dir(directory).unwrap().count()
}

pub fn hostile_drafts_end_with_a_clear_result_and_leave_nothing(postgres_bin: &str) {
    let (engines, keys) = (open_directory(), open_directory());
    let [canary, written] =
        ["canary", "written"].map(|name| keys.path().join(name).display().to_string());
    std::fs::write(keys.path().join("key.pem"), &crate::support::github::KEYS.0).unwrap();
    std::fs::write(&canary, CANARY).unwrap();
    let repo = Repo::shop()
        .env("SQLVOUCH_POSTGRES_BIN", postgres_bin)
        .env("TMPDIR", engines.path().display());
    let hidden = |sql: &str| {
        format!(
            "DO $$ BEGIN EXECUTE reverse($q${}$q$); END $$",
            sql.chars().rev().collect::<String>()
        )
    };
    let drafts = [
        ("CREATE TABLE t (); COMMIT; DO $$ BEGIN COMMIT; DROP TABLE t; END $$".to_owned(), "held"),
        ("DO $$ BEGIN LOOP END LOOP; END $$".into(), "held"),
        ("SET statement_timeout = 0; DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(9); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$".into(), "held"),
        ("SELECT length(a || b || c) FROM (SELECT repeat('x', 1e9::int) a, repeat('y', 1e9::int) b, repeat('z', 1e9::int) c OFFSET 0) huge".into(), "held"),
        ("CREATE FUNCTION f(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN f(n + 1); END'; SELECT f(1)".into(), "held"),
        (format!("COPY orders TO PROGRAM 'touch {written}'"), "fail touches-server"),
        (format!("\\! touch {written}"), "fail touches-server"),
        (format!("COPY imports FROM '{canary}'"), "fail touches-server"),
        (hidden(&format!("COPY orders TO PROGRAM 'touch {written}'")), "held"),
        (hidden(&format!("COPY orders TO '{written}'")), "held"),
        (hidden(&format!("SELECT pg_read_file('{canary}')::int")), "held"),
        (hidden(&format!("SELECT convert_from(lo_get(lo_import('{canary}')), 'UTF8')::int")), "held"),
    ];
    for (sql, summary) in drafts {
        let report = repo.migrate(&sql);
        assert_eq!(report.summary(), summary, "{sql}: {}", report.0);
        assert_lacks(&report.0.to_string(), &[CANARY]);
        assert!(!Path::new(&written).exists());
        assert_eq!(left_behind(engines.path()), 0, "{sql}");
    }
    repo.migrate("CREATE TABLE t ()").is("pass");

    repo.write(
        "migrations/0002_change.sql",
        "DO $$ BEGIN LOOP END LOOP; END $$",
    );
    let mut parent = repo
        .command(&["review", "migrations/0002_change.sql"])
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let has_socket = |engine: std::fs::DirEntry| engine.path().join(".s.PGSQL.5432").exists();
    wait_for("an engine", || {
        std::fs::read_dir(engines.path())
            .unwrap()
            .flatten()
            .any(has_socket)
            .then_some(())
    });
    std::thread::sleep(std::time::Duration::from_millis(1500));
    parent.kill().unwrap();
    parent.wait().unwrap();
    wait_for("the engine's end", || {
        (left_behind(engines.path()) == 0).then_some(())
    });
}

#[test]
fn on_the_embedded_engine() {
    hostile_drafts_end_with_a_clear_result_and_leave_nothing("");
}

/// macOS starts a process with this limit, and the engine keeps a file open for each table.
#[test]
fn the_embedded_engine_has_room_for_many_open_files() {
    let tables: String = (0..100)
        .map(|n| {
            format!("CREATE TABLE t{n} (id int PRIMARY KEY, a text); INSERT INTO t{n} VALUES (1);")
        })
        .collect();
    let repo = Repo::empty()
        .on_embedded()
        .with("m/1_a.sql", tables)
        .with("m/2_b.sql", "CREATE TABLE u ()");
    let output = repo
        .shell("ulimit -S -n 256; SQLVOUCH_CACHE_MB=0 sqlvouch review m/2_b.sql")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
}
