//! `capture` on real histories, and from the wheel.

use std::process::Command;

use crate::full::frameworks::{DJANGO, capture};
use crate::full::tool;
use crate::support::packages::{self, Package};
use crate::support::{Repo, assert_has, assert_lacks};

/// Returns the files that were not reviewed, with the reasons.
fn replays_whole_and_nothing_is_refused(package: &Package) -> String {
    let (repo, new) = package.with_last_ten_as_new();
    let report = capture(&repo, &[], package.command);
    assert_eq!(new.len(), 10);
    assert!(report.statements().len() >= 5, "{}", report.0);
    let gaps: Vec<_> = report
        .all("assumptions")
        .into_iter()
        .filter(|row| row["kind"] == "catalog_gap")
        .collect();
    assert!(gaps.is_empty(), "{gaps:?}");
    assert_lacks(&report.0["findings"].to_string(), &["statement-fails"]);
    println!("{}\n{}", report.summary(), report.notes());
    report.unreviewed()
}

fn is_reviewed_whole(package: &Package) {
    assert_eq!(replays_whole_and_nothing_is_refused(package), "");
}

#[test]
fn django_oauth_toolkit() {
    is_reviewed_whole(&packages::OAUTH_TOOLKIT);
}

#[test]
fn wagtail() {
    is_reviewed_whole(&packages::WAGTAIL);
}

#[test]
fn backstage() {
    is_reviewed_whole(&packages::BACKSTAGE);
}

/// One of its migrations parses a text column as JSON, which an invented row does not hold.
#[test]
fn mlflow_is_held_only_where_its_code_reads_rows() {
    let unreviewed = replays_whole_and_nothing_is_refused(&packages::MLFLOW);
    assert_has(&unreviewed, &["8b6ad64cb8f5_extend_issue_contract.py"]);
    for line in unreviewed.lines() {
        assert_has(line, &["holds ", "the command failed on the invented ones"]);
    }
}

#[test]
fn prefect() {
    is_reviewed_whole(&packages::PREFECT);
}

#[test]
fn optuna_only_stamps_and_is_held() {
    let (repo, _) = packages::OPTUNA.with_last_ten_as_new();
    // It keeps two transactions open.
    let repo = repo.env("SQLVOUCH_POSTGRES_BIN", tool("pg18/bin"));
    assert_has(
        &capture(&repo, &[], packages::OPTUNA.command)
            .is("held")
            .unreviewed(),
        &["only stamps", "--before"],
    );
}

/// The release workflow builds the same wheel with optimisation, which would take half an hour here.
#[test]
fn in_a_fresh_environment_the_wheel_follows_the_walk_through_and_captures_django() {
    // Before maturin touches the binary that the other tests run.
    std::sync::LazyLock::force(&crate::support::BINARY);
    let outside = Repo::empty();
    let mut maturin = Command::new(tool("long-python/bin/maturin"));
    maturin.current_dir(env!("CARGO_MANIFEST_DIR")).args([
        "build",
        "--profile",
        "dev",
        "--auditwheel",
        "skip",
        "--out",
    ]);
    let built = maturin.arg(outside.path("")).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    let install = "python3 -m venv fresh && fresh/bin/pip install --quiet sqlvouch-*.whl 'django==5.2.*' 'psycopg[binary]'";
    let installed = Command::new("sh")
        .current_dir(outside.path(""))
        .args(["-c", install])
        .output()
        .unwrap();
    assert!(installed.status.success(), "{installed:?}");

    let path = format!("{}:/usr/bin:/bin", outside.path("fresh/bin").display());
    crate::docs::follow_the_walk_through(Repo::empty().on_embedded().env("PATH", &path));

    let repo = DJANGO.project().with(DJANGO.path, DJANGO.plain_index);
    let mut command = repo.shell(&format!("sqlvouch capture -- {}", DJANGO.command));
    let output = command.env("PATH", path).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_has(
        &String::from_utf8_lossy(&output.stdout),
        &["blocks-writes", DJANGO.path],
    );
}
