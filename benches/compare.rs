//! Runs sqlvouch beside its peers and beside the floor, and prints ratios. `docs/benchmarks.md` says what it needs.
//! An argument runs only the groups whose names hold it.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

#[path = "compare/agents.rs"]
mod agents;
#[path = "compare/application.rs"]
mod application;
#[path = "compare/capture.rs"]
mod capture;
#[path = "compare/earlier.rs"]
mod earlier;
#[path = "compare/estimates.rs"]
mod estimates;
#[path = "compare/growth.rs"]
mod growth;
#[path = "compare/peers.rs"]
mod peers;
#[path = "compare/reviews.rs"]
mod reviews;
#[path = "compare/scale.rs"]
mod scale;
#[path = "compare/service.rs"]
mod service;
#[path = "compare/stalls.rs"]
mod stalls;

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use support::{Repo, list, text};

const ENGINES: [&str; 2] = ["embedded", "native"];
const NEW: &str = "drizzle/9999_new.sql";
const REVIEW_NEW: &[&str] = &["review", NEW];

fn setting(name: &str) -> String {
    std::env::var(format!("SQLVOUCH_BENCH_{name}"))
        .unwrap_or_else(|_| panic!("set SQLVOUCH_BENCH_{name}; see docs/benchmarks.md"))
}

fn on(engine: &str, repo: Repo) -> Repo {
    repo.env(
        "SQLVOUCH_POSTGRES_BIN",
        if engine == "native" {
            setting("POSTGRES_BIN")
        } else {
            String::new()
        },
    )
}

/// For each piece of work, the median in seconds of three runs, or of as many as fill five seconds for each. They take
/// turns, since a shared machine changes its pace from minute to minute.
fn seconds<const N: usize>(mut works: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut times = [const { Vec::new() }; N];
    let began = Instant::now();
    while times[0].len() < 3 || began.elapsed() < Duration::from_secs(5 * N as u64) {
        for (work, times) in works.iter_mut().zip(&mut times) {
            let began = Instant::now();
            work();
            times.push(began.elapsed());
        }
    }
    times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64()
    })
}

/// Runs the command once, and returns what runs it again: with the cache that this has left, or with an empty one each time.
fn warmed<'a>(repo: &'a Repo, arguments: &'a [&'a str], is_cached: bool) -> impl FnMut() + 'a {
    // Inside the repository, their files would be part of what is reviewed.
    let caches = support::open_directory();
    let run = move |cache: &str| {
        let output = repo
            .command(arguments)
            .env("SQLVOUCH_DATA_DIR", caches.path().join(cache))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    run("warm");
    move || {
        run(&if is_cached {
            "warm".into()
        } else {
            format!("cold-{}", uuid::Uuid::new_v4())
        })
    }
}

/// Gives another program the arguments, the directory and the environment of one of our commands.
fn in_place_of<'a>(ours: &Command, other: &'a mut Command) -> &'a mut Command {
    let variables = ours
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    other
        .args(ours.get_args())
        .current_dir(ours.get_current_dir().unwrap())
        .envs(variables)
}

/// A line of the kernel's status of a process, such as `VmRSS:`. `None` once the process has ended.
fn megabytes(process: u32, label: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kilobytes = status.lines().find_map(|line| {
        line.strip_prefix(label)?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    });
    Some(kilobytes? / 1024.0)
}

fn report(work: &str, ours: f64, other: f64, target: &str) {
    println!(
        "| {work} | {ours:.2} | {other:.2} | {:.3} | {target} |",
        ours / other
    );
}

/// A Drizzle history with one new migration, and all its files in order.
fn dokploy(new: &str) -> (Repo, Vec<String>) {
    let read =
        |name: &str| std::fs::read_to_string(format!("{}/{name}", setting("DRIZZLE"))).unwrap();
    let (repo, mut journal) = (
        Repo::empty(),
        serde_json::from_str::<serde_json::Value>(&read("meta/_journal.json")).unwrap(),
    );
    let names: Vec<String> = list(&journal["entries"])
        .iter()
        .map(|entry| format!("{}.sql", text(&entry["tag"])))
        .collect();
    names
        .iter()
        .for_each(|name| repo.write(&format!("drizzle/{name}"), read(name)));
    journal["entries"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "tag": "9999_new", "when": u64::MAX }));
    (
        repo.with("drizzle/meta/_journal.json", journal.to_string())
            .with(NEW, new),
        names
            .iter()
            .map(|name| read(name))
            .chain([new.into()])
            .collect(),
    )
}

fn columns(table: impl Fn(usize) -> String, count: usize) -> String {
    (0..count)
        .map(|number| {
            format!(
                "ALTER TABLE {} ADD COLUMN added{number} integer;\n",
                table(number)
            )
        })
        .collect()
}

fn new_columns(count: usize) -> String {
    columns(
        |number| ["project", "server", "member", "domain", "backup"][number % 5].into(),
        count,
    )
}

/// A chain of tables with a foreign key and an index each, in two files a table.
fn with_tables(repo: Repo, tables: usize) -> Repo {
    for number in 0..tables {
        let parent = number / 2;
        repo.write(
            &format!("m/{}_make.sql", number * 2),
            format!("CREATE TABLE t{number} (id bigint PRIMARY KEY, parent bigint REFERENCES t{parent}, name text);"),
        );
        repo.write(
            &format!("m/{}_index.sql", number * 2 + 1),
            format!("CREATE INDEX ON t{number} (parent);"),
        );
    }
    repo
}

fn main() {
    let wanted = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    println!("| Work | sqlvouch | Other | Ratio | Target |\n|---|---|---|---|---|");
    let groups: [(&str, fn()); 19] = [
        ("history", reviews::history),
        ("engines", scale::engines),
        ("backtest", scale::backtest),
        ("tenfold", scale::tenfold),
        ("untouched", scale::untouched),
        ("statements", reviews::statements),
        ("queries", reviews::queries),
        ("earlier", earlier::run),
        ("fixes", reviews::fixes),
        ("application", application::run),
        ("estimates", estimates::run),
        ("growth", growth::run),
        ("service", service::run),
        ("stalls", stalls::run),
        ("seed", stalls::large_seed),
        ("capture", capture::run),
        ("netbox", capture::netbox),
        ("agents", agents::run),
        ("peers", peers::run),
    ];
    for (_, group) in groups.iter().filter(|(name, _)| name.contains(&wanted)) {
        // Some groups write gigabytes, and the next must not wait for the disk to take them.
        rustix::fs::sync();
        group();
    }
}
