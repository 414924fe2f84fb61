//! Reviews on a real history, beside a peer, the floor, or a smaller review.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::engine::on_embedded;
use crate::support::{self, Repo, SCHEMA};
use crate::{ENGINES, REVIEW_NEW, dokploy, new_columns, on, report, seconds, setting, warmed};

/// Starts the embedded engine, and sends it this over one connection.
fn floor(batches: &[String]) {
    on_embedded(None, async |client| {
        for batch in batches {
            client.batch_execute(batch).await.unwrap();
        }
    })
}

pub fn history() {
    let (_, files) = dokploy(&new_columns(1));
    let copy = support::open_directory();
    files.iter().enumerate().for_each(|(number, sql)| {
        std::fs::write(copy.path().join(format!("{number:04}_m.sql")), sql).unwrap()
    });
    let mut trace = || {
        let mut trace = Command::new(setting("EUGENE"));
        if rustix::process::geteuid().is_root() {
            trace.uid(65534).gid(65534);
        }
        let output = trace
            .args(["trace", "--accept-failures", "."])
            .current_dir(&copy)
            .env("PATH", setting("POSTGRES_BIN") + ":/usr/bin:/bin")
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    };
    let [embedded, native] = ENGINES.map(|engine| on(engine, dokploy(&new_columns(1)).0));
    let [eugene, cold, floor, cached] = seconds([
        &mut trace,
        &mut warmed(&embedded, REVIEW_NEW, false),
        &mut || floor(&files),
        &mut warmed(&native, REVIEW_NEW, true),
    ]);
    report(
        "One migration, nothing cached, embedded, against `eugene trace`",
        cold,
        eugene,
        "0.3",
    );
    report("The same against the floor", cold, floor, "2");
    report(
        "One migration, cached, native, against `eugene trace`",
        cached,
        eugene,
        "0.05",
    );
}

pub fn statements() {
    for (engine, is_cached) in ENGINES
        .into_iter()
        .flat_map(|engine| [(engine, false), (engine, true)])
    {
        let [long, short] = [200, 1].map(|count| on(engine, dokploy(&new_columns(count)).0));
        let [many, one] = seconds([
            &mut warmed(&long, REVIEW_NEW, is_cached),
            &mut warmed(&short, REVIEW_NEW, is_cached),
        ]);
        report(
            &format!(
                "200 statements against one, {engine}, {}",
                if is_cached {
                    "cached"
                } else {
                    "nothing cached"
                }
            ),
            many,
            one,
            "4",
        );
    }
}

/// A waiver leaves the same review with no plan to make.
pub fn fixes() {
    let kinds = [
        ("An index", "CREATE INDEX ON project (name);"),
        (
            "Add, fill and require",
            "ALTER TABLE project ADD slug text; UPDATE project SET slug = lower(name); ALTER TABLE project ALTER slug SET NOT NULL;",
        ),
        (
            "A change of type",
            "ALTER TABLE project ALTER name TYPE varchar(200);",
        ),
    ];
    for (engine, (kind, sql)) in ENGINES
        .into_iter()
        .flat_map(|engine| kinds.map(|kind| (engine, kind)))
    {
        let waivers = "-- sqlvouch: allow-file blocks-writes small\n-- sqlvouch: allow-file unbounded-write small\n";
        let [planned, waived] = ["", waivers].map(|head| {
            let (_, mut files) = dokploy(&format!("{head}{sql}"));
            let repo = Repo::empty()
                .with("sqlvouch.toml", "mode = 'advisory'")
                .with("migrations/9000_new.sql", files.pop().unwrap());
            files.iter().enumerate().for_each(|(number, sql)| {
                repo.write(&format!("migrations/{number:04}_m.sql"), sql)
            });
            on(engine, repo)
        });
        let review = &["review", "migrations/9000_new.sql"];
        assert!(
            planned.run(review).out.contains("In a trial"),
            "{kind} gets no fix"
        );
        let [with, without] = seconds([
            &mut warmed(&planned, review, true),
            &mut warmed(&waived, review, true),
        ]);
        report(
            &format!("{kind} with its plan, cached, {engine}, against no plan"),
            with,
            without,
            "3",
        );
    }
}

pub fn queries() {
    let queries: Vec<String> = (0..5000)
        .map(|number| format!("SELECT note, total + {number} FROM orders WHERE id = $1;\n"))
        .collect();
    let repo = on("embedded", Repo::shop())
        .configured("queries = [\"q.sql\"]")
        .with("q.sql", queries.concat());
    let prepared = queries
        .iter()
        .enumerate()
        .map(|(number, query)| format!("PREPARE p{number} AS {query}"));
    let batches: Vec<String> = [SCHEMA.to_owned()].into_iter().chain(prepared).collect();
    let [ours, floor, squawk] = seconds([
        &mut warmed(&repo, &["review", "q.sql"], false),
        &mut || floor(&batches),
        &mut || {
            assert!(
                Command::new(setting("SQUAWK"))
                    .arg(repo.path("q.sql"))
                    .output()
                    .unwrap()
                    .status
                    .success()
            )
        },
    ]);
    report(
        "5,000 queries, nothing cached, embedded, against the floor",
        ours,
        floor,
        "1.5",
    );
    report(
        "The same against squawk, which starts no server",
        ours,
        squawk,
        "none",
    );
}
