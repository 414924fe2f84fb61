//! What the embedded engine takes from the machine that it runs on.

use serde_json::json;

use super::postgres::rows;
use super::tool;
use crate::support::{Repo, assert_has, open_directory, wait_for};

/// libgcc keeps unwind records in another way since version 13, and the machine's own may be older.
#[test]
fn the_embedded_engine_raises_errors_with_a_current_libgcc_too() {
    let directory = open_directory();
    let part =
        json!({ "Server": { "kind": "Embedded", "directory": directory.path() } }).to_string();
    let home = directory.path().display();
    let repo = Repo::empty()
        .env("LD_LIBRARY_PATH", tool("libgcc/lib"))
        .env("HOME", &home)
        .env("XDG_CACHE_HOME", &home);
    let mut server = repo.command(&["__engine", &part]).spawn().unwrap();
    wait_for("the engine", || {
        assert_eq!(server.try_wait().unwrap(), None);
        directory.path().join("ready").exists().then_some(())
    });
    assert_has(
        &std::fs::read_to_string(format!("/proc/{}/maps", server.id())).unwrap(),
        &["libgcc/lib/libgcc_s"],
    );
    let caught =
        "DO $$ BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN NULL; END $$; SELECT 7";
    let answer = rows(
        &format!("host={} user=postgres", directory.path().display()),
        caught,
    );
    server.kill().unwrap();
    server.wait().unwrap();
    assert_eq!(answer, ["7"]);
}

#[test]
fn the_files_that_engines_share_are_never_written_and_need_not_be_whole() {
    let repo = Repo::shop().on_embedded().env("SQLVOUCH_DATA_DIR", "data");
    let shared = || -> Vec<_> {
        let files = walkdir::WalkDir::new(repo.path("data/engine"))
            .sort_by_file_name()
            .into_iter()
            .map(Result::unwrap);
        files
            .map(|file| {
                (
                    file.metadata().unwrap().modified().unwrap(),
                    file.into_path(),
                )
            })
            .collect()
    };
    repo.migrate("CREATE TABLE t ()").is("pass");
    let before = shared();
    repo.migrate("CREATE EXTENSION hstore; CREATE TABLE t (a hstore)")
        .is("pass");
    assert_eq!(shared(), before);
    let code: Vec<_> = before
        .iter()
        .filter(|(_, path)| path.extension().is_some_and(|it| it == "bin"))
        .collect();
    assert!(code.len() > 2);
    code.iter()
        .for_each(|(_, path)| std::fs::write(path, "damaged").unwrap());
    repo.migrate("CREATE TABLE t ()").is("pass");
}

/// A recovery there takes time in the square of the number of files.
#[test]
fn a_cached_database_is_shut_down_and_needs_no_recovery() {
    const PLACE_OF_THE_STATE: usize = 16;
    const SHUT_DOWN: u8 = 1;
    let repo = Repo::shop()
        .on_embedded()
        .env("SQLVOUCH_DATA_DIR", "data")
        .with("migrations/0000_slow.sql", "SELECT pg_sleep(0.3);");
    repo.migrate("CREATE TABLE t ()").is("pass");
    let mut states = Vec::new();
    for file in walkdir::WalkDir::new(repo.path("data/history-cache")) {
        let path = file.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "tar") {
            let unpacked = open_directory();
            let mut archive = tar::Archive::new(std::fs::File::open(path).unwrap());
            archive.unpack(&unpacked).unwrap();
            let control =
                std::fs::read(unpacked.path().join("data/pgdata/global/pg_control")).unwrap();
            states.push(control[PLACE_OF_THE_STATE]);
        }
    }
    assert_eq!(states, [SHUT_DOWN]);
}

/// A cached start loads only the extensions that can be needed.
#[test]
fn a_cached_database_has_each_extension_that_it_or_the_change_uses() {
    let history = "SELECT pg_sleep(0.3);
        DO $$ BEGIN EXECUTE format('CREATE EXTENSION %I', 'pg' || '_trgm'); END $$;
        CREATE EXTENSION earthdistance CASCADE;
        CREATE EXTENSION vector;";
    let cached = |more: &str| {
        let repo = Repo::shop()
            .on_embedded()
            .env("SQLVOUCH_DATA_DIR", "data")
            .with("migrations/0000_slow.sql", format!("{history}{more}"));
        repo.migrate("CREATE TABLE t ()").is("pass");
        repo
    };
    let repo = cached("");
    for sql in [
        "CREATE TABLE t AS SELECT similarity('a', 'b'), ll_to_earth(1, 2), '[1]'::vector",
        "CREATE EXTENSION hstore; CREATE TABLE t AS SELECT 'a=>1'::hstore",
    ] {
        repo.migrate(sql).is("pass");
    }
    cached("CREATE PROCEDURE more() LANGUAGE sql AS 'CREATE EXTENSION IF NOT EXISTS ltree';")
        .migrate("CALL more(); CREATE TABLE t AS SELECT 'a.b'::ltree")
        .is("pass");
}

#[test]
fn the_copy_that_an_interrupted_first_start_has_left_is_removed() {
    let left = "data/engine/.tmpAbc123/runtime/engine.bin";
    let repo = Repo::shop()
        .on_embedded()
        .env("SQLVOUCH_DATA_DIR", "data")
        .with(left, "half of it");
    repo.migrate("CREATE TABLE t ()").is("pass");
    let kept: Vec<_> = std::fs::read_dir(repo.path("data/engine"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert_eq!(kept, [env!("CARGO_PKG_VERSION")]);
}
