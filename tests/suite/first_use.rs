//! What someone meets in the first hour: the wrong directory, a new repository, a slip in the configuration.

use serde_json::Value;

use crate::support::{Repo, Report, assert_has, list};

const TABLE: &str = "CREATE TABLE t (a int, b int);";
const DROP: &str = "ALTER TABLE t DROP b;";

fn review_from(repo: &Repo, directory: &str) -> Report {
    let output = repo.command(&["review", "--format", "json"]).current_dir(repo.path(directory)).output().unwrap();
    Report(serde_json::from_slice::<Value>(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}

#[test]
fn a_subdirectory_is_reviewed_as_part_of_its_project() {
    let repo = Repo::empty()
        .with("src/main.c", "")
        .with("a/migrations/1_t.sql", TABLE)
        .with("b/migrations/1_t.sql", TABLE)
        .branched()
        .with("a/migrations/2_drop.sql", DROP);
    let repo = repo.env("GIT_LITERAL_PATHSPECS", 1);
    review_from(&repo, "src").is("fail drops-data");
    assert_eq!(review_from(&repo, "a").is("fail drops-data").statements()[0]["path"], "migrations/2_drop.sql");
    for other in [review_from(&repo, "b"), repo.review(&["--repo", "b"])] {
        assert_has(&other.is("pass").unreviewed(), &["none ../a/migrations/2_drop.sql: it is outside"]);
    }

    let configured =
        Repo::empty().with("db/migrations/1_t.sql", TABLE).with("sqlvouch.toml", "rules.drops-data = \"warning\"");
    review_from(&configured.branched().with("db/migrations/2_drop.sql", DROP), "db").is("pass drops-data:warning");
    let with_facts =
        Repo::empty().with("db/migrations/1_t.sql", TABLE).with("sqlvouch.facts", "hot_table t true").branched();
    review_from(&with_facts.with("db/migrations/2_c.sql", "ALTER TABLE t ADD c int;"), "db").is("fail no-lock-timeout");
}

#[test]
fn having_nothing_to_compare_is_explained() {
    let repo = Repo::empty().with("migrations/1_t.sql", TABLE);
    assert_has(&repo.error(&["review", "--repo", "nowhere"]), &["nowhere is not a directory"]);
    repo.git("init -q -b main");
    assert_has(&repo.error(&["review"]), &["no commit", "name the changed files"]);
    assert_has(&repo.branched().run(&["review"]).err, &["nothing to review against main", "backtest"]);
}

#[test]
fn a_misspelt_directory_is_named() {
    let report =
        Repo::shop().with("sqlvouch.toml", "[[database]]\nmigrations = \"migration\"").migrate("CREATE TABLE t ()");
    assert_has(&report.0["notes"].to_string(), &["`migration`, where there is no file"]);
}

#[test]
fn backtest_does_not_meet_todays_dump_or_card() {
    let repo = Repo::empty().with("migrations/1_t.sql", TABLE).with("migrations/2_c.sql", "ALTER TABLE t ADD c int;");
    repo.write("card.yml", repo.run(&["card", "export"]).out);
    let mut repo = repo.with("dump.sql", "CREATE TABLE t (a int, b int, c int);");
    for snapshot in ["card = \"card.yml\"", "schema = \"dump.sql\""] {
        repo = repo.configured(snapshot);
        let result = repo.json(&["backtest"]);
        assert_eq!(
            list(&result["migrations"]).iter().map(|past| past["verdict"].clone()).collect::<Vec<_>>(),
            ["pass"; 2],
            "{result}"
        );
    }

    // Where the dump stands for migrations that were pruned, the rest are not to blame.
    repo.remove("migrations/1_t.sql");
    let shown = repo.with("migrations/3_d.sql", "ALTER TABLE t ADD d int;").run(&["backtest"]).out;
    assert_has(&shown, &["0 fail, 2 held"]);
    assert_eq!(shown.matches("cannot be judged on today's dump").count(), 2, "{shown}");
}

#[test]
fn a_change_that_leaves_the_card_behind_is_told_so() {
    let repo = Repo::empty().with("migrations/1_t.sql", TABLE);
    repo.write("card.yml", repo.run(&["card", "export"]).out);
    let repo = repo.configured("card = \"card.yml\"").branched();
    let is_told = || repo.review(&[]).is("pass").0["notes"].to_string().contains("and not the card `card.yml`");
    repo.write("migrations/2_c.sql", "INSERT INTO t VALUES (1);");
    assert!(!is_told());
    repo.write("migrations/2_c.sql", "ALTER TABLE t ADD c int;");
    assert!(is_told());
    assert!(repo.shell("sqlvouch card export > card.yml").status().unwrap().success());
    assert!(!is_told());
}
