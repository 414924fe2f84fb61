//! Cached reviews of typical migrations, by this build and by another.

use std::ffi::OsStr;
use std::process::Command;

use crate::support::{self, Repo};
use crate::{ENGINES, REVIEW_NEW, dokploy, in_place_of, on, report, seconds, setting};

/// As `warmed`, for any build of the program.
fn warmed_with(program: &OsStr, repo: &Repo) -> impl FnMut() + use<> {
    let (ours, cache) = (repo.command(REVIEW_NEW), support::open_directory());
    let mut command = Command::new(program);
    in_place_of(&ours, &mut command);
    let mut run = move || {
        let output = command
            .env("SQLVOUCH_DATA_DIR", cache.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    run();
    run
}

pub fn run() {
    let typical = [
        ("A new column", "ALTER TABLE project ADD COLUMN color text;"),
        (
            "A new table with a foreign key",
            r#"CREATE TABLE pin (id text PRIMARY KEY, project text NOT NULL, label text);
               ALTER TABLE pin ADD FOREIGN KEY (project) REFERENCES project ("projectId") ON DELETE CASCADE;
               CREATE INDEX ON pin (project);"#,
        ),
        (
            "Add, fill and require",
            "ALTER TABLE project ADD COLUMN slug text;
             UPDATE project SET slug = lower(name);
             ALTER TABLE project ALTER slug SET NOT NULL;",
        ),
    ];
    for engine in ENGINES {
        for (what, sql) in typical {
            // On a small table no fix is rehearsed, which is other work.
            let repo =
                || on(engine, dokploy(sql).0).with("sqlvouch.facts", "row_estimate project 100");
            // The other build may not know this setting.
            let (ours, others) = (
                repo().with("sqlvouch.toml", "[[database]]\ncode = false"),
                repo(),
            );
            let [now, earlier] = seconds([
                &mut warmed_with(ours.command(REVIEW_NEW).get_program(), &ours),
                &mut warmed_with(setting("EARLIER").as_ref(), &others),
            ]);
            report(
                &format!("{what}, cached, {engine}, against the earlier build"),
                now,
                earlier,
                "1.2",
            );
        }
    }
}
