//! The documented hook, under the real pre-commit.

use super::tool;
use crate::docs::installing_example;
use crate::support::app::{FAILING, SAFE};
use crate::support::{Repo, assert_has};

#[test]
fn the_hook_stops_a_commit_that_fails_and_lets_its_repair_through() {
    let repo = Repo::shop()
        .with(
            ".pre-commit-config.yaml",
            installing_example("yaml", "hooks:"),
        )
        .branched();
    assert!(
        repo.shell(&format!("{} install", tool("python/bin/pre-commit")))
            .output()
            .unwrap()
            .status
            .success()
    );
    let commit = |(path, sql): (&str, &str)| {
        repo.write(path, sql);
        repo.shell("git add -A && git -c user.name=t -c user.email=t@example.com commit -m change")
            .output()
            .unwrap()
    };
    let refused = commit(FAILING);
    assert!(!refused.status.success());
    assert_has(
        &String::from_utf8_lossy(&refused.stderr),
        &["statement-fails", "428C9"],
    );
    let accepted = commit(SAFE);
    assert!(accepted.status.success(), "{accepted:?}");
    assert_has(&String::from_utf8_lossy(&accepted.stderr), &["Passed"]);
}
