//! How `sqlvouch fix` writes: which bytes it changes, and which files it leaves alone.

use std::process::Stdio;

use crate::support::{Repo, assert_has, open_directory, wait_for};

const TABLE: &str = "CREATE TABLE t (id bigint PRIMARY KEY, a text);\n";
const INDEX: &str = "CREATE INDEX i ON t (a);\n";
const NEW: &str = "m/2_b.sql";

fn with_history() -> Repo {
    Repo::empty().with("m/1_a.sql", TABLE)
}

fn read(repo: &Repo, path: &str) -> Vec<u8> {
    std::fs::read(repo.path(path)).unwrap()
}

fn migrations(repo: &Repo) -> Vec<Vec<u8>> {
    let files = walkdir::WalkDir::new(repo.path("m"))
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    files
        .map(|file| std::fs::read(file.unwrap().path()).unwrap())
        .collect()
}

#[test]
fn no_byte_changes_that_need_not_and_the_patch_gives_the_same_files() {
    let rest = "-- Größe.\r\nCOMMENT ON TABLE t IS 'a\rb\r\nc\nd\u{1b}[0m';\r\n";
    let utf16 = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>()
    };
    type Encoding<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let encodings: [Encoding; 3] = [
        &|text| text.into(),
        &|text| format!("\u{FEFF}{text}").into(),
        &|text| utf16(&format!("\u{FEFF}{text}")),
    ];
    for encode in encodings {
        let original = encode(&format!("{rest}CREATE INDEX i ON t (a) WHERE a <> '\r';"));
        let repo = with_history().branched().with(NEW, &original);
        let patch = repo.command(&["fix", "--dry-run"]).output().unwrap();
        assert_eq!(
            (patch.status.code(), read(&repo, NEW)),
            (Some(0), original.clone()),
            "{patch:?}"
        );

        assert_eq!(repo.run(&["fix"]).code, 0);
        let fixed = migrations(&repo);
        assert_eq!(fixed[1], encode(rest));
        let build =
            encode("\r\nCREATE INDEX CONCURRENTLY IF NOT EXISTS i ON t (a) WHERE a <> '\r';\r\n");
        assert!(
            fixed[2]
                .windows(build.len() - 3)
                .any(|bytes| bytes == &build[3..])
        );

        repo.remove("m/3_b_2.sql");
        repo.write(NEW, &original);
        repo.write("fix.patch", patch.stdout);
        repo.git("apply fix.patch");
        assert_eq!(migrations(&repo), fixed);
    }
}

#[test]
fn sqitch_verifies_a_change_once_all_its_steps_have_run() {
    let verify = "SELECT 'i'::regclass;\n";
    let repo = Repo::empty()
        .with("sqitch.plan", "a\n")
        .with("deploy/a.sql", TABLE)
        .branched();
    let repo = repo
        .with("sqitch.plan", "a\nb\n")
        .with("verify/b.sql", verify);
    let repo = repo.with(
        "deploy/b.sql",
        format!("BEGIN;\nALTER TABLE t ADD b text;\n{INDEX}COMMIT;\n"),
    );
    assert_eq!(repo.run(&["fix"]).code, 0);
    assert_eq!(read(&repo, "verify/b_2.sql"), verify.as_bytes());
    assert_eq!(
        read(&repo, "verify/b.sql"),
        b"-- b_2.sql verifies this change and its later steps.\n"
    );
}

#[test]
fn the_text_that_is_rehearsed_is_the_files_own() {
    let sql = "DO $$ BEGIN ASSERT 'a\rb\r\nc' = E'a\\rb\\r\\nc'; END $$;\r\n";
    with_history().with(NEW, sql).review(&[NEW]).is("pass");
    let goose = |sql: &str| format!("-- +goose Up\r\n{sql}-- +goose Down\r\n");
    let repo = Repo::empty()
        .with("m/1_a.sql", goose(TABLE))
        .with(NEW, goose("SELECT 1 / (ascii('\r') - 10);\r\n"));
    assert_eq!(
        repo.review(&[NEW]).statements()[0]["run"]["sqlstate"],
        "00000"
    );
}

#[test]
fn a_save_that_is_made_while_it_runs_is_kept() {
    let engines = open_directory();
    // The sleep gives the test time to save, once the fix has been made and while it is rehearsed.
    let sql = format!("DO $$ BEGIN PERFORM pg_sleep(0.5); END $$;\n{INDEX}");
    let repo = with_history()
        .branched()
        .with(NEW, &sql)
        .env("TMPDIR", engines.path().display());
    let fix = repo
        .command(&["fix"])
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut seen = std::collections::BTreeSet::new();
    wait_for("the engine of the trial", || {
        seen.extend(
            std::fs::read_dir(&engines)
                .unwrap()
                .map(|engine| engine.unwrap().file_name()),
        );
        (seen.len() > 1).then_some(())
    });
    let saved = format!("{sql}-- A new thought.\n");
    repo.write(NEW, &saved);
    let output = fix.wait_with_output().unwrap();
    assert_has(
        &String::from_utf8_lossy(&output.stderr),
        &["no file was changed", "saved while `fix` ran"],
    );
    assert_eq!(
        (output.status.code(), migrations(&repo)),
        (Some(2), vec![TABLE.into(), saved.into_bytes()])
    );
}

#[test]
fn an_applied_migration_is_not_edited_through_a_link_or_under_another_name() {
    let applied = INDEX.replace(" i ", " ");
    let repo = with_history().with(NEW, &applied).branched();
    std::os::unix::fs::symlink("2_b.sql", repo.path("m/3_c.sql")).unwrap();
    assert_has(
        &repo.run(&["fix"]).err,
        &["m/3_c.sql is left alone", "is a link"],
    );
    assert_eq!(read(&repo, NEW), applied.as_bytes());

    repo.remove("m/3_c.sql");
    repo.git("mv m/2_b.sql m/2_renamed.sql");
    assert_has(
        &repo.run(&["fix", "m/2_renamed.sql"]).err,
        &["is left alone: it is on the base branch"],
    );
    assert_eq!(read(&repo, "m/2_renamed.sql"), applied.as_bytes());

    repo.git("mv m/2_renamed.sql m/2_b.sql");
    repo.git("mv m moved");
    assert_has(
        &repo.run(&["fix", "moved/2_b.sql"]).err,
        &["is left alone: it is on the base branch"],
    );
    assert_eq!(read(&repo, "moved/2_b.sql"), applied.as_bytes());
}

#[test]
fn where_the_base_cannot_be_told_it_asks_and_a_main_line_counts_as_applied() {
    let repo = with_history().with(NEW, INDEX);
    ["init -q -b trunk", "add -A", "commit -q -m all"]
        .iter()
        .for_each(|step| repo.git(step));
    assert_has(
        &repo.error(&["fix", NEW]),
        &["may have been applied", "--base"],
    );
    assert_has(
        &repo.run(&["fix", NEW, "--base", "trunk"]).err,
        &["is left alone"],
    );

    // A `master` that was left behind does not make new what `trunk` has.
    [
        "switch -q --orphan master",
        "commit -q --allow-empty -m old",
        "switch -q trunk",
    ]
    .iter()
    .for_each(|step| repo.git(step));
    assert_has(
        &repo.run(&["fix", NEW]).err,
        &["is left alone: it is on the base branch, trunk"],
    );
    [
        "update-ref refs/remotes/upstream/main trunk",
        "branch -m trunk mine",
    ]
    .iter()
    .for_each(|step| repo.git(step));
    assert_has(
        &repo.run(&["fix", NEW]).err,
        &["is left alone: it is on the base branch, upstream/main"],
    );
    assert_eq!(read(&repo, NEW), INDEX.as_bytes());
}

#[test]
fn a_file_that_cannot_be_written_leaves_all_as_they_were() {
    let sql = format!(
        "-- {}\n\nALTER TABLE t ADD b text;\n{INDEX}",
        "long ".repeat(2000)
    );
    let repo = Repo::empty()
        .with("m/1_a.up.sql", TABLE)
        .branched()
        .with("m/2_b.up.sql", &sql);
    // As on a disk with room for the short new file only. The engines raise this soft limit for themselves.
    let repo = repo
        .on_embedded()
        .env("SQLVOUCH_DATA_DIR", "/dev/null/none");
    let output = repo
        .shell("trap '' XFSZ; ulimit -S -f 8; exec sqlvouch fix")
        .output()
        .unwrap();
    assert_has(
        &String::from_utf8_lossy(&output.stderr),
        &["no file was changed", "cannot write m/2_b.up.sql"],
    );
    assert_eq!(migrations(&repo), [TABLE.as_bytes(), sql.as_bytes()]);
}

#[test]
fn a_fix_keeps_the_guards_and_never_leaves_a_table_without_its_key() {
    let fix = |sql: &str| {
        let report = Repo::shop().migrate(sql);
        let files = report.finding("blocks-writes")["snippets"].as_array()?;
        files
            .iter()
            .map(|file| file["text"].as_str())
            .collect::<Option<String>>()
    };
    assert_has(
        &fix("CREATE INDEX IF NOT EXISTS i ON orders (note)").unwrap(),
        &["CONCURRENTLY IF NOT EXISTS i"],
    );
    assert_eq!(
        fix(
            "DO $$ BEGIN IF current_database() <> 'live' THEN CREATE INDEX ON orders (note); END IF; END $$"
        ),
        None
    );
    let swap =
        fix("DROP INDEX orders_code_idx; CREATE UNIQUE INDEX orders_code_idx ON orders (code, id)")
            .unwrap();
    assert!(
        swap.find("CONCURRENTLY").unwrap() < swap.find("DROP INDEX orders_code_idx;").unwrap(),
        "{swap}"
    );
    let swap =
        fix("ALTER TABLE refunds DROP CONSTRAINT refunds_pkey, ADD PRIMARY KEY (id, order_id)")
            .unwrap();
    assert!(
        swap.find("CONCURRENTLY").unwrap() < swap.find("DROP CONSTRAINT").unwrap(),
        "{swap}"
    );
}
