//! Time and memory for ten times the history and the statements, with nothing cached.

use std::process::Command;

use crate::support::Repo;
use crate::{ENGINES, columns, in_place_of, on, report, with_tables};

pub fn run() {
    // Seconds, and the megabytes of the largest process.
    let measure = |engine: &str, tables: usize, statements: usize| {
        let repo = with_tables(on(engine, Repo::empty()), tables)
            .env("SQLVOUCH_CACHE_MB", 0)
            .with(
                "m/99999_new.sql",
                columns(|number| format!("t{}", number % 200), statements),
            );
        let ours = repo.command(&["review", "m/99999_new.sql"]);
        let mut timed = Command::new("/usr/bin/time");
        timed.args(["-f", "%e %M"]).arg(ours.get_program());
        let output = in_place_of(&ours, &mut timed).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let figures: Vec<f64> = String::from_utf8_lossy(&output.stderr)
            .split_whitespace()
            .map(|figure| figure.parse().unwrap())
            .collect();
        [figures[0], figures[1] / 1024.0]
    };
    for engine in ENGINES {
        let small = measure(engine, 200, 20);
        for (what, large) in [
            ("history", measure(engine, 2000, 20)),
            ("statements", measure(engine, 200, 200)),
            ("history and statements", measure(engine, 2000, 200)),
        ] {
            report(
                &format!("Ten times the {what}, {engine}: seconds"),
                large[0],
                small[0],
                "12",
            );
            report("The same: megabytes", large[1], small[1], "12");
        }
    }
}
