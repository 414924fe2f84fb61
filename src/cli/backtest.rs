//! `sqlvouch backtest`: what the bot would have said about a team's own history.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::{TextOrJson, environment, print, print_json};
use crate::project::Project;
use crate::project::directory::Directory;
use crate::report::escape::one_line;
use crate::report::{self, counted};
use crate::review::{self, Machine, Request, Review, Scope, Verdict};

#[derive(Args)]
pub struct Arguments {
    /// The root of the repository, or of one project in it
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// How many of each database's migrations
    #[arg(long, value_name = "N", default_value_t = 20)]
    last: usize,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

#[derive(Serialize)]
struct Past {
    path: String,
    #[serde(flatten)]
    review: Review,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let files = Directory::walk(&arguments.repo)?;
    let mut paths = Vec::new();
    for database in Project::read(&files, &files)?.databases {
        let mut own: Vec<String> = database.history(&files)?.into_iter().map(|file| file.path).collect();
        own.dedup();
        paths.extend(own.split_off(own.len().saturating_sub(arguments.last)));
    }
    ensure!(
        !paths.is_empty() || arguments.last == 0,
        "no migrations were found in {}; name their directory in sqlvouch.toml",
        arguments.repo.display()
    );

    let mut all = Vec::new();
    for (number, path) in (1..).zip(&paths) {
        let review = environment::on_this_machine(|machine| {
            let changed = BTreeSet::from([path.clone()]);
            let progress = &|step: &str| (machine.progress)(&format!("[{number}/{}] {step}", paths.len()));
            let request = Request::of_paths(&files, &changed, Machine { progress, ..machine });
            Ok(review::run(&Request { scope: Scope::Backtest, ..request })?)
        })?;
        if arguments.format == TextOrJson::Text {
            print(&summary(path, &review))?;
        }
        all.push(Past { path: path.clone(), review });
    }
    let [fail, held, pass] = [Verdict::Fail, Verdict::Held, Verdict::Pass]
        .map(|verdict| all.iter().filter(|past| past.review.verdict == verdict).count());
    match arguments.format {
        TextOrJson::Text => {
            print(&format!("\n{}: {fail} fail, {held} held, {pass} pass.", counted(all.len(), "migration")))
        }
        TextOrJson::Json => {
            print_json(&serde_json::json!({ "format": 1, "fail": fail, "held": held, "pass": pass, "migrations": all }))
        }
    }
}

fn summary(path: &str, review: &Review) -> String {
    let findings = report::findings(review).into_iter().map(|(subject, finding)| {
        format!("line {}: {} {}: {}", subject.lines(finding.span).0, finding.severity, finding.claim, finding.message)
    });
    let open = report::questions(review).into_iter().filter(|asked| asked.question.deciding);
    let open = open.map(|asked| format!("line {}: held: {}", asked.subjects[0].lines(None).0, asked.question.text));
    let unread = review.not_reviewed.iter().map(|file| format!("not reviewed: {}", file.reason));
    findings.chain(open).chain(unread).fold(format!("{}  {}", review.verdict.name(), one_line(path)), |text, line| {
        format!("{text}\n      {}", one_line(&line))
    })
}
