//! Trouble on our machine is an error to retry. It is never a verdict, never a gap, and never cached.

use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::app::{App, FAILING};
use crate::support::engine::{EMBEDDED, POSTGRES_BIN};
use crate::support::{Repo, assert_has, assert_lacks, open_directory, wait_for};

pub const TRY_AGAIN: &str = "says nothing of the change; try again";
/// The server's log is how the test learns that this is running.
const SLOW: &str = "DO $$ BEGIN RAISE LOG 'sleeping now'; PERFORM pg_sleep(1.5); END $$;";

fn is_sleeping(engine: &Path) -> bool {
    std::fs::read_to_string(engine.join("server.log")).is_ok_and(|log| log.contains("sleeping now"))
}

/// The embedded engine keeps no such log, so it is killed once it has listened for a while.
fn is_listening(engine: &Path) -> bool {
    let since = engine
        .join(".s.PGSQL.5432")
        .metadata()
        .and_then(|socket| socket.modified());
    since.is_ok_and(|since| since.elapsed().is_ok_and(|age| age.as_millis() > 700))
}

fn moment(postgres_bin: &str) -> fn(&Path) -> bool {
    if postgres_bin == EMBEDDED {
        is_listening
    } else {
        is_sleeping
    }
}

/// Waits until an engine in this directory is ready, and kills its processes as a kernel that is short of memory would.
fn kill_engine_in(directory: &Path, is_ready: fn(&Path) -> bool) {
    let engines = || std::fs::read_dir(directory).unwrap().flatten();
    let engine = wait_for("an engine to kill", || {
        engines().find(|engine| is_ready(&engine.path()))
    });
    let mut killed = 0;
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        if process
            .path()
            .join("cwd")
            .read_link()
            .is_ok_and(|path| path.starts_with(engine.path()))
            && let Ok(id) = process.file_name().to_string_lossy().parse()
        {
            killed += usize::from(kill_process(Pid::from_raw(id).unwrap(), Signal::KILL).is_ok());
        }
    }
    assert!(killed > 0);
}

fn a_kill_is_an_error_and_the_next_attempt_is_right(
    history: &str,
    change: &str,
    postgres_bin: &str,
) {
    let engines = open_directory();
    let repo = Repo::empty()
        .with("m/1_a.sql", format!("{history} CREATE TABLE t (a int);"))
        .with("m/2_b.sql", format!("{change} DROP TABLE IF EXISTS t;"))
        .with(
            "sqlvouch.toml",
            "[[database]]\nmigrations = \"m\"\naccept_gaps = true",
        )
        .env("SQLVOUCH_DATA_DIR", "data")
        .env("SQLVOUCH_POSTGRES_BIN", postgres_bin)
        .env("TMPDIR", engines.path().display());
    let review = repo
        .command(&["review", "m/2_b.sql"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    kill_engine_in(engines.path(), moment(postgres_bin));
    let output = review.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), output.stdout.len()),
        (Some(2), 0),
        "{output:?}"
    );
    assert_has(&String::from_utf8_lossy(&output.stderr), &[TRY_AGAIN]);
    repo.review(&["m/2_b.sql"]).is("fail drops-data");
}

#[test]
fn an_engine_that_is_killed_in_the_history() {
    a_kill_is_an_error_and_the_next_attempt_is_right(SLOW, "", &POSTGRES_BIN);
}

#[test]
fn an_engine_that_is_killed_in_the_change() {
    a_kill_is_an_error_and_the_next_attempt_is_right("", SLOW, &POSTGRES_BIN);
    a_kill_is_an_error_and_the_next_attempt_is_right("", SLOW, EMBEDDED);
}

#[test]
fn the_app_tries_again_and_publishes_only_the_whole_review() {
    let engines = open_directory();
    let app = App::start(&[("TMPDIR", engines.path().to_str().unwrap())]);
    let pull = app.shop(&[]).open(&[(FAILING.0, SLOW)]);
    kill_engine_in(engines.path(), moment(&POSTGRES_BIN));
    app.settle();
    assert_eq!(pull.conclusion(), "success");
    assert_has(&app.log(), &["attempt failed", TRY_AGAIN]);
    assert_lacks(&pull.comment(), &["killed"]);
}

#[test]
fn the_servers_word_that_the_disk_is_full_is_no_gap_even_where_gaps_are_accepted() {
    let full = "DO $$ BEGIN RAISE 'No space left on device' USING errcode = 'disk_full'; END $$;";
    let repo = Repo::shop()
        .configured("accept_gaps = true")
        .with("migrations/0000_a.sql", full);
    let error = repo
        .with(FAILING.0, FAILING.1)
        .error(&["review", FAILING.0]);
    assert_has(&error, &["No space left", TRY_AGAIN]);
}

#[test]
fn a_damaged_copy_of_a_history_is_made_again() {
    let repo = Repo::empty().with(
        "m/1_a.sql",
        "SELECT pg_sleep(0.3); CREATE TABLE precious (a int);",
    );
    let repo = repo
        .with("m/2_b.sql", "DROP TABLE IF EXISTS precious;")
        .env("SQLVOUCH_DATA_DIR", "data");
    let first = repo
        .review(&["m/2_b.sql"])
        .is("fail drops-data")
        .without_id();
    // It is still a whole archive, and a server would start from it.
    let name = regex::bytes::Regex::new("precious").unwrap();
    let mut damaged = 0;
    for copy in std::fs::read_dir(repo.path("data/history-cache"))
        .unwrap()
        .flatten()
    {
        let bytes = std::fs::read(copy.path()).unwrap();
        let renamed = name.replace_all(&bytes, &b"precioux"[..]);
        damaged += usize::from(*renamed != *bytes);
        std::fs::write(copy.path(), renamed).unwrap();
    }
    assert_eq!(damaged, 1);
    assert_eq!(repo.review(&["m/2_b.sql"]).without_id(), first);
}

#[test]
fn a_kept_file_that_was_cut_short_is_read_from_github_again() {
    let app = App::start(&[]);
    let pull = app.shop(&[]).open(&[FAILING]);
    app.settle();
    let mut cut = 0;
    for kept in std::fs::read_dir(app.home.path("sqlvouch-data/cache/7/100/blobs"))
        .unwrap()
        .flatten()
    {
        let bytes = std::fs::read(kept.path()).unwrap();
        if let Some(rest) = bytes.strip_suffix(FAILING.1.as_bytes()) {
            std::fs::write(kept.path(), rest).unwrap();
            cut += 1;
        }
    }
    assert_eq!(cut, 1);
    pull.say("writer", "/sqlvouch review");
    app.settle();
    assert_eq!(pull.remote.checks_at(&pull.head()).len(), 2);
    assert_eq!(pull.conclusion(), "failure");
}
