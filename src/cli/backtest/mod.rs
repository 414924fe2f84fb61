//! `sqlvouch backtest`.

mod in_code;
mod stretches;
mod threads;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::migrate_command::Limits;
use super::{print, print_json};
use crate::ledger::facts::Fact;
use crate::project::directory::Directory;
use crate::project::files::{InMemory, Merged, Remembered};
use crate::project::git::log;
use crate::project::path::is_sql;
use crate::project::{Project, config};
use crate::report::backtest::{Backtest, Past};
use crate::review::{self, Machine, Request, Review, Scope};

#[derive(Args)]
pub struct Arguments {
    /// The root of the repository, or of one project in it
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// How many of each database's migrations, or how many commits
    #[arg(long, value_name = "N", default_value_t = 20)]
    last: usize,
    /// Review each commit that touched the migrations as the pull request that it was
    #[arg(long)]
    commits: bool,
    /// A fact for all the reviews, such as 'row_estimate *.* 100000'
    #[arg(long, value_name = "KIND OBJECT VALUE")]
    assume: Vec<String>,
    #[command(flatten)]
    limits: Limits,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Html,
}

struct Run<'a> {
    arguments: &'a Arguments,
    assumed: Vec<Fact>,
    files: Remembered<Directory>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let assumed: Result<_, _> = arguments
        .assume
        .iter()
        .map(|fact| Fact::parse(fact, "--assume", true))
        .collect();
    let run = Run {
        arguments,
        assumed: assumed.context("--assume")?,
        files: Remembered::new(Directory::walk(&arguments.repo)?, |_| true),
    };
    let project = Project::read(&run.files, &run.files)?;
    let done = if arguments.commits {
        run.commits(&project)?
    } else {
        run.migrations(&project)?
    };
    ensure!(
        !done.is_empty() || arguments.last == 0,
        "no migrations were found in {}; name their directory in sqlvouch.toml",
        arguments.repo.display()
    );
    let backtest = Backtest::new(
        done,
        if arguments.commits {
            "commit"
        } else {
            "migration"
        },
    );
    match arguments.format {
        Format::Text => print(&backtest.ending()),
        Format::Json => print_json(&backtest),
        Format::Html => print(&backtest.to_string()),
    }
}

impl Run<'_> {
    fn migrations(&self, project: &Project) -> Result<Vec<Past>> {
        let mut paths = Vec::new();
        for database in &project.databases {
            let mut own: Vec<String> = database
                .history(&self.files)?
                .into_iter()
                .filter(|file| !file.is_code || project.config.capture.is_none())
                .map(|file| file.path)
                .collect();
            own.dedup();
            paths.extend(own.split_off(own.len().saturating_sub(self.arguments.last)));
        }
        let mut recorded = Vec::new();
        if let Some(config) = project
            .config
            .capture
            .as_ref()
            .filter(|_| self.arguments.last > 0)
        {
            recorded = in_code::record_last(
                self.arguments.last,
                config,
                (&self.arguments.repo, &self.files),
                &self.arguments.limits,
            )?;
        }
        paths.retain(|path| recorded.iter().all(|(own, _)| own != path));
        let in_code = self.review_each(&recorded, |(path, recording), machine| {
            let (changed, nothing) = (BTreeSet::from([path.clone()]), InMemory::default());
            let base = Merged::new(&self.files, &nothing, &changed);
            let plain = Request::of_paths(&base, &changed, machine);
            let request = Request {
                head: &self.files,
                scope: Scope::Branch,
                recording: Some(recording),
                ..plain
            };
            Ok(Past {
                path: path.clone(),
                commit: None,
                subject: None,
                review: self.review(request)?,
            })
        })?;
        let in_sql = self.review_each(&paths, |path, machine| {
            let changed = BTreeSet::from([path.clone()]);
            let request = Request {
                scope: Scope::Backtest,
                ..Request::of_paths(&self.files, &changed, machine)
            };
            Ok(Past {
                path: path.clone(),
                commit: None,
                subject: None,
                review: self.review(request)?,
            })
        })?;
        Ok(in_code.into_iter().chain(in_sql).collect())
    }

    fn commits(&self, project: &Project) -> Result<Vec<Past>> {
        let roots = project
            .databases
            .iter()
            .flat_map(|database| database.config.roots());
        let places: Vec<&str> = roots
            .map(|root| if root.is_empty() { "." } else { root })
            .collect();
        if places.is_empty() {
            return Ok(Vec::new());
        }
        // The question is what today's configuration would have said.
        let mut settings = BTreeSet::from([config::FILE.to_owned()]);
        for database in &project.databases {
            settings.extend(
                database
                    .config
                    .setup
                    .iter()
                    .filter(|item| is_sql(item))
                    .cloned(),
            );
            settings.insert(database.facts_file().to_owned());
        }
        let commits = log::last_commits(&self.arguments.repo, &places, self.arguments.last)?;
        self.review_each(&commits, |commit, machine| {
            let change = commit.change(&self.arguments.repo)?;
            let [base, head] = [&change.before, &change.after]
                .map(|then| Merged::new(then, &self.files, &settings));
            let changed = &change.changed - &settings;
            let request = Request {
                head: &head,
                scope: Scope::Branch,
                ..Request::of_paths(&base, &changed, machine)
            };
            let review = self
                .review(request)
                .with_context(|| format!("cannot review the commit {}", commit.id))?;
            let path = changed
                .iter()
                .find(|path| is_sql(path))
                .cloned()
                .unwrap_or_default();
            Ok(Past {
                path,
                commit: Some(commit.id.clone()),
                subject: Some(commit.subject.clone()),
                review,
            })
        })
    }

    fn review(&self, request: Request) -> Result<Review> {
        Ok(review::run(&Request {
            is_of_the_past: true,
            assumed: &self.assumed,
            ..request
        })?)
    }

    fn review_each<T: Sync>(
        &self,
        all: &[T],
        review: impl Fn(&T, Machine) -> Result<Past> + Sync,
    ) -> Result<Vec<Past>> {
        let show = |past: &Past| {
            if self.arguments.format == Format::Text {
                print(&past.text())
            } else {
                Ok(())
            }
        };
        threads::review_each(all, review, show)
    }
}
