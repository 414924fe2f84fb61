//! `sqlvouch backtest`.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::{environment, print, print_json};
use crate::ledger::facts::Fact;
use crate::project::directory::Directory;
use crate::project::files::{Files, Merged};
use crate::project::git::log;
use crate::project::path::is_sql;
use crate::project::{Project, config};
use crate::report::backtest::{Backtest, Past};
use crate::review::{self, Machine, Request, Review, Scope};

/// Each takes a few hundred megabytes.
const MOST_ENGINES: usize = 4;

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

/// The reviews so far.
struct Run<'a> {
    arguments: &'a Arguments,
    assumed: Vec<Fact>,
    done: Vec<Past>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let assumed: Result<_, _> = arguments.assume.iter().map(|fact| Fact::parse(fact, "--assume", true)).collect();
    let mut run = Run { arguments, assumed: assumed.context("--assume")?, done: Vec::new() };
    let files = Directory::walk(&arguments.repo)?;
    let project = Project::read(&files, &files)?;
    if arguments.commits {
        run.commits(&project, &files)?
    } else {
        run.migrations(&project, &files)?
    }
    ensure!(
        !run.done.is_empty() || arguments.last == 0,
        "no migrations were found in {}; name their directory in sqlvouch.toml",
        arguments.repo.display()
    );
    let backtest = Backtest::new(run.done, if arguments.commits { "commit" } else { "migration" });
    match arguments.format {
        Format::Text => print(&backtest.ending()),
        Format::Json => print_json(&backtest),
        Format::Html => print(&backtest.to_string()),
    }
}

impl Run<'_> {
    fn migrations(&mut self, project: &Project, files: &Directory) -> Result<()> {
        let mut paths = Vec::new();
        for database in &project.databases {
            let mut own: Vec<String> = database.history(files)?.into_iter().map(|file| file.path).collect();
            own.dedup();
            paths.extend(own.split_off(own.len().saturating_sub(self.arguments.last)));
        }
        // The first one caches the history for the others, which then need not wait for one another.
        let (first, rest) = paths.split_at(paths.len().min(1));
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_ENGINES);
        for some in [first].into_iter().chain(rest.chunks(threads)) {
            let reviews = self.review_side_by_side(files, some, paths.len())?;
            for (path, review) in some.iter().zip(reviews) {
                self.add(Past { path: path.clone(), commit: None, subject: None, review })?;
            }
        }
        Ok(())
    }

    fn review_side_by_side(&self, files: &Directory, paths: &[String], total: usize) -> Result<Vec<Review>> {
        let review =
            |path: &String, total| self.review([files, files], &BTreeSet::from([path.clone()]), Scope::Backtest, total);
        let Some((own, others)) = paths.split_first() else { return Ok(Vec::new()) };
        std::thread::scope(|scope| {
            let spawn = |path| {
                std::thread::Builder::new()
                    .stack_size(review::STACK_SIZE)
                    .spawn_scoped(scope, move || review(path, None))
            };
            let threads = others.iter().map(spawn).collect::<Result<Vec<_>, _>>()?;
            let first = review(own, Some(total));
            let rest = threads.into_iter().map(|thread| thread.join().unwrap_or_else(|fault| resume_unwind(fault)));
            [first].into_iter().chain(rest).collect()
        })
    }

    fn commits(&mut self, project: &Project, files: &dyn Files) -> Result<()> {
        let roots = project.databases.iter().flat_map(|database| database.config.roots());
        let places: Vec<&str> = roots.map(|root| if root.is_empty() { "." } else { root }).collect();
        if places.is_empty() {
            return Ok(());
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
                    .cloned()
                    .chain([database.facts_file().to_owned()]),
            );
        }
        let commits = log::last_commits(&self.arguments.repo, &places, self.arguments.last)?;
        for commit in &commits {
            let change = commit.change(&self.arguments.repo)?;
            let [base, head] = [&change.before, &change.after].map(|then| Merged::new(then, files, &settings));
            let changed = &change.changed - &settings;
            let review = self.review([&base, &head], &changed, Scope::Branch, Some(commits.len()));
            let review = review.with_context(|| format!("cannot review the commit {}", commit.id))?;
            let path = changed.iter().find(|path| is_sql(path)).cloned().unwrap_or_default();
            self.add(Past { path, commit: Some(commit.id.clone()), subject: Some(commit.subject.clone()), review })?;
        }
        Ok(())
    }

    /// Its progress is shown only with the `total` number of reviews.
    fn review(
        &self,
        [base, head]: [&dyn Files; 2],
        changed: &BTreeSet<String>,
        scope: Scope,
        total: Option<usize>,
    ) -> Result<Review> {
        environment::on_this_machine(|machine| {
            let progress = &|step: &str| {
                if let Some(total) = total {
                    (machine.progress)(&format!("[{}/{total}] {step}", self.done.len() + 1));
                }
            };
            let plain = Request::of_paths(base, changed, Machine { progress, ..machine });
            Ok(review::run(&Request { head, scope, is_of_the_past: true, assumed: &self.assumed, ..plain })?)
        })
    }

    fn add(&mut self, past: Past) -> Result<()> {
        if self.arguments.format == Format::Text {
            print(&past.text())?;
        }
        self.done.push(past);
        Ok(())
    }
}
