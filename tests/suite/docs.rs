//! The examples in the documentation, run as they are written.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::support::app::{FAILING, HELD, SAFE};
use crate::support::{Repo, SCHEMA, assert_has, list, text};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn page(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

pub fn blocks(markdown: &str, label: &str) -> Vec<String> {
    let events: Vec<Event> = Parser::new(markdown).collect();
    let text = |pair: &[Event]| match pair {
        [
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(own))),
            Event::Text(text),
        ] if **own == *label => Some(text.to_string()),
        _ => None,
    };
    events.windows(2).filter_map(text).collect()
}

/// Runs a documented command at the project's root, with the built binary.
fn shell(line: &str) -> String {
    let output = Repo::empty()
        .shell(&line.replace("cargo run --", "sqlvouch"))
        .current_dir(path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_readmes_first_command_shows_each_verdict_and_exits_0() {
    let shown = shell(blocks(&page("README.md"), "sh")[0].lines().next().unwrap());
    assert_has(
        &shown,
        &[
            "`app/invoices.go:7` can no longer run",
            "428C9",
            "blocking[blocks-writes]",
            "CONCURRENTLY",
            "held: How many rows",
            "pass: migrations/0002_coupons.sql:1",
        ],
    );
}

#[test]
fn the_manuals_examples_work() {
    assert_has(
        &shell(&blocks(&page("docs/models.md"), "sh tested")[0]),
        &["Decision: rules_only"],
    );

    let first = |name: &str, label| blocks(&page(&format!("docs/{name}.md")), label).remove(0);
    let repo = Repo::shop()
        .with("sqlvouch.toml", first("configuration", "toml"))
        .with("sqlvouch.facts", first("configuration", "facts"));
    repo.migrate(&first("reviews", "sql"))
        .is("pass drops-data:note");
    assert_eq!(
        repo.with("l.json", first("formats", "ledger"))
            .run(&["check", "l.json"])
            .out,
        first("formats", "checked")
    );
    let excerpt = Repo::empty()
        .with("card.yml", first("formats", "card"))
        .configured("card = \"card.yml\"\nqueries = \"q.sql\"");
    excerpt.check_marked(
        "q.sql",
        "SELECT id FROM orders WHERE placed_at > $1; -- => index-covered",
    );
}

/// The example of that language in `docs/installing.md` that holds these words.
pub fn installing_example(label: &str, words: &str) -> String {
    blocks(&page("docs/installing.md"), label)
        .into_iter()
        .find(|block| block.contains(words))
        .unwrap()
}

#[test]
fn the_ci_step_gates_a_pull_request_as_actions_checks_it_out() {
    let workflow: serde_json::Value =
        serde_saphyr::from_str(&installing_example("yaml", "sqlvouch review --base")).unwrap();
    let step = text(&list(&workflow["jobs"]["sqlvouch"]["steps"]).last().unwrap()["run"]);
    for (sql, code) in [(SAFE, 0), (FAILING, 1), (HELD, 3)] {
        let repo = Repo::shop()
            .branched()
            .with(sql.0, sql.1)
            .env("GITHUB_BASE_REF", "release");
        // A detached merge commit, and no branch but the remote's.
        let steps = [
            "add -A",
            "commit -qm change",
            "update-ref refs/remotes/origin/release main",
            "switch -q --detach main",
            "merge -q --no-ff -m merge change",
            "branch -qD main change",
        ];
        steps.iter().for_each(|step| repo.git(step));
        let output = repo.shell(step).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
    }
}

#[test]
fn the_completions_install_in_a_new_home_and_complete() {
    let complete = ". ~/.local/share/bash-completion/completions/sqlvouch; COMP_WORDS=(sqlvouch back); COMP_CWORD=1
        _sqlvouch sqlvouch back sqlvouch; echo $COMPREPLY";
    let home = Repo::empty();
    let output = home
        .shell(&(installing_example("sh", "completions") + complete))
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "backtest\n",
        "{output:?}"
    );
}

#[test]
fn each_rule_has_its_page_and_its_example_draws_it() {
    let names = Repo::empty().run(&["explain"]).out;
    assert_eq!(
        names.lines().count(),
        std::fs::read_dir(path("docs/rules")).unwrap().count()
    );
    for name in names.lines() {
        let own = page(&format!("docs/rules/{name}.md"));
        assert_eq!(Repo::empty().run(&["explain", name]).out, own);
        let Some((_, example)) = own.split_once("## Example") else {
            continue;
        };
        let is_about_queries = blocks(example, "sql")[0].starts_with("SELECT");
        let profile = if own.contains("`read-only` profile") {
            "read-only"
        } else {
            "application"
        };
        let repo = Repo::empty()
            .with("migrations/1_a.sql", SCHEMA)
            .configured(&format!("queries = \"q.sql\"\nprofile = \"{profile}\""));
        let file = if is_about_queries {
            "q.sql"
        } else {
            "migrations/2_b.sql"
        };
        for (position, sql) in blocks(example, "sql").iter().enumerate() {
            repo.write(file, sql);
            let report = repo.review(&[file]);
            let is_drawn = report.all("findings").iter().any(|finding| {
                finding["claim"] == name && (position == 0 || finding["severity"] != "note")
            });
            assert_eq!(
                is_drawn || name == "unread-query" && report.0["verdict"] == "held",
                position == 0,
                "{name}: {sql}"
            );
            assert!(
                position == 0 || report.0["verdict"] == "pass",
                "{name}: {sql}"
            );
        }
    }
}

#[test]
fn every_link_leads_to_a_file() {
    let pages = walkdir::WalkDir::new(path("docs"))
        .into_iter()
        .map(|file| file.unwrap().into_path())
        .chain([path("README.md")]);
    for file in pages.filter(|file| file.extension().is_some_and(|extension| extension == "md")) {
        for event in Parser::new(&std::fs::read_to_string(&file).unwrap()) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !dest_url.starts_with("https:")
            {
                assert!(
                    file.with_file_name(dest_url.split('#').next().unwrap())
                        .exists(),
                    "{file:?}: {dest_url}"
                );
            }
        }
    }
}

#[test]
fn the_walk_through_works_in_an_empty_directory() {
    follow_the_walk_through(Repo::empty());
}

/// With the command that this directory's `PATH` leads to.
pub fn follow_the_walk_through(home: Repo) {
    let steps = blocks(&page("docs/walkthrough.md"), "sh")
        .concat()
        .replace("   # exits 1", " && exit 9; test $? = 1");
    let identity = "git config --global user.name t; git config --global user.email t@example.com";
    let output = home
        .shell(&format!("set -e; {identity}\n{steps}"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_has(
        &String::from_utf8_lossy(&output.stdout),
        &["blocking[blocks-writes]", "nothing has read it since May"],
    );
    assert_has(
        &std::fs::read_to_string(home.path("shop/migrations/0002_email.sql")).unwrap(),
        &["CONCURRENTLY"],
    );
}
