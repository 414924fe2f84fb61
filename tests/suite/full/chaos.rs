//! Duplicated and reordered deliveries, a failing GitHub, and processes that are killed or paused.
//! `SQLVOUCH_TEST_PULLS=200` is the long form, with 20 kills.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::Signal;

use super::postgres::Postgres;
use crate::support::app::{App, FAILING, HELD, Pull, SAFE};
use crate::support::github::GitHub;
use crate::support::{Random, SCHEMA, assert_has, list, wait_for};

/// `disturb` is called after every tenth pull request, with the number of calls so far.
fn survives(apps: &mut [App], mut disturb: impl FnMut(&mut [App], usize)) {
    let count = std::env::var("SQLVOUCH_TEST_PULLS").map_or(30, |count| count.parse().unwrap());
    let (github, mut random) = (apps[0].github.clone(), Random(6));
    // Its annotations take three requests.
    let many = "ALTER SYSTEM SET fsync = off;\n".repeat(120);
    let kinds = [
        (SAFE, "success", "## ✅"),
        (FAILING, "failure", "428C9"),
        (HELD, "action_required", "## ⏸️"),
        ((SAFE.0, &many), "failure", "120 blocking"),
    ];
    let remotes = [1, 2, 3, 4].map(|number| {
        apps[0].install(
            &format!("team{number}/shop"),
            number,
            &[("migrations/0001_schema.sql", SCHEMA)],
        )
    });
    github.state().failing_percent = 10;

    let mut pulls: Vec<(Pull, usize)> = Vec::new();
    for number in 1..=count {
        github.state().hook_url = format!("{}/webhook", apps[random.below(apps.len())].url);
        let kind = random.below(kinds.len());
        pulls.push((random.pick(&remotes).open(&[kinds[kind].0]), kind));
        let recent = pulls.len() - 1 - random.below(pulls.len().min(8));
        let (pull, kind) = &mut pulls[recent];
        if random.below(2) == 0 {
            *kind = random.below(kinds.len());
            pull.push(&[kinds[*kind].0]);
        }
        while pull.event(random.pick(&["opened", "synchronize", "closed"])) != 202 {}
        std::thread::sleep(Duration::from_millis(random.below(700) as u64));
        if number % 10 == 0 {
            disturb(apps, number / 10);
        }
    }
    assert!(
        github
            .state()
            .deliveries
            .iter()
            .all(|(listed, ..)| listed["status_code"] == 202)
    );
    for (pull, _) in &pulls {
        wait_for("a completed check", || {
            pull.remote
                .checks_at(&pull.head())
                .iter()
                .any(|check| check["status"] == "completed")
                .then_some(())
        });
    }
    wait_for("the store", || {
        (apps[0].get("/readyz").0 == 200).then_some(())
    });
    apps[0].settle();

    for (pull, kind) in &pulls {
        let (_, conclusion, words) = kinds[*kind];
        assert_eq!(
            (pull.bot_comments().len(), pull.conclusion().as_str()),
            (1, conclusion)
        );
        assert_has(&pull.comment(), &[words]);
        assert!(*kind != 3 || list(&pull.check()["annotations"]).len() == 120);
    }
    for check in remotes
        .iter()
        .flat_map(|remote| remote.edit(|repository| repository.checks.clone()))
    {
        let annotations = list(&check["annotations"]);
        assert_eq!(
            (
                &check["status"],
                annotations.iter().collect::<HashSet<_>>().len()
            ),
            (&"completed".into(), annotations.len())
        );
    }
}

#[test]
fn one_process_on_sqlite_is_killed_again_and_again() {
    let app = App::start(&[
        ("SQLVOUCH_POSTGRES_BIN", &super::tool("pg18/bin")),
        ("SQLVOUCH_WORKERS", "4"),
    ]);
    survives(&mut [app], |apps, _| apps[0].restart());
}

#[test]
fn three_replicas_on_postgres_outlast_a_pause_and_a_restart_of_the_store() {
    let (github, server, bin) = (GitHub::start(), Postgres::start(), super::tool("pg18/bin"));
    let store = server.database("store");
    let settings = [
        ("SQLVOUCH_POSTGRES_BIN", bin.as_str()),
        ("SQLVOUCH_STORE", &store),
        ("SQLVOUCH_LEASE_SECONDS", "3"),
    ];
    survives(
        &mut [(); 3].map(|()| App::against(&github, &settings)),
        |apps, round| {
            if round == 1 {
                apps[2].signal(Signal::STOP);
                std::thread::sleep(Duration::from_secs(8));
                apps[2].signal(Signal::CONT);
            } else if round == 2 {
                server.restart("");
            }
            apps[round % 3].restart();
        },
    );
}
