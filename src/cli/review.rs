//! `sqlvouch review`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use super::{environment, free_form, print, print_json};
use crate::ledger::facts::Fact;
use crate::project::config::{self, Mode};
use crate::project::files::{Directory, Files, Merged};
use crate::project::path::is_sql;
use crate::project::{Project, git};
use crate::report;
use crate::report::escape::one_line;
use crate::review::{self, Effect, Request, Review, Scope, Unreviewed, Verdict};

#[derive(Args)]
pub struct Arguments {
    /// The changed files, relative to --repo. A directory means that all its files are new. Without any, git says what changed
    paths: Vec<PathBuf>,
    /// The repository, or one project in it [default: this directory or, without paths, the project that it is part of]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    /// The base branch [default: origin/HEAD, else main or master]
    #[arg(long, value_name = "REV", conflicts_with = "paths")]
    base: Option<String>,
    /// A fact for this review, such as 'row_estimate public.orders 4200000'
    #[arg(long, value_name = "KIND OBJECT VALUE")]
    assume: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print a model's unchecked comments instead of a review
    #[arg(long, conflicts_with = "format")]
    free_form: bool,
    /// For --free-form: you ran EXPLAIN on the target, and the database is a disposable fixture
    #[arg(long, requires = "free_form")]
    explained: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    /// The pull request comment
    Markdown,
    Json,
    Sarif,
    Html,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.free_form {
        free_form::check_setting(arguments.explained)?;
    }
    let review = make(arguments)?;
    match arguments.format {
        _ if arguments.free_form => return free_form::run(&review).map(|()| ExitCode::SUCCESS),
        Format::Text => print(&report::text::render(&review)),
        Format::Markdown => print(&report::comment::render(&review, None)),
        Format::Json => print_json(&review),
        Format::Sarif => print_json(&report::sarif::render(&review)),
        Format::Html => print(&report::page::render(&review)),
    }?;
    Ok(ExitCode::from(match (review.mode, review.verdict) {
        (Mode::Advisory, _) | (_, Verdict::Pass) => 0,
        (_, Verdict::Fail) => 1,
        (_, Verdict::Held) => 3,
    }))
}

fn make(arguments: &Arguments) -> Result<Review> {
    let assumed: Vec<Fact> = arguments
        .assume
        .iter()
        .map(|fact| Fact::parse(fact, "--assume", true))
        .collect::<Result<_>>()
        .context("--assume")?;
    let (engines, cache) = (environment::engines()?, environment::cache()?);
    let model = environment::endpoint()?.filter(|_| !arguments.free_form).map(environment::model).transpose()?;
    let run = |base: &dyn Files, head: &dyn Files, changed: &BTreeSet<String>, scope| {
        environment::with_progress(|progress| {
            let plain = Request::of_paths(base, changed, &engines, cache.as_ref(), progress);
            review::run(&Request { head, scope, assumed: &assumed, model: model.as_ref(), ..plain })
        })
    };
    if arguments.paths.is_empty() {
        let root = arguments.repo.clone().unwrap_or_else(enclosing_project);
        let checkout = git::checkout(&root, arguments.base.as_deref())?;
        let merged = Merged::new(&checkout.base, &checkout.working_tree, &checkout.changed).since(&checkout.fork);
        return Ok(with_what_was_left_out(run(&checkout.base, &merged, &checkout.changed, Scope::Branch)?, &checkout));
    }
    let files = Directory::walk(arguments.repo.as_deref().unwrap_or(Path::new(".")))?;
    let changed = arguments.paths.iter().map(|path| files.resolve(path)).collect::<Result<Vec<_>>>()?;
    run(&files, &files, &changed.into_iter().flatten().collect(), Scope::Paths)
}

/// The nearest directory with a configuration or facts, or else this one if it holds a database, or else the top.
fn enclosing_project() -> PathBuf {
    let mut way_up = git::way_up(Path::new("."));
    let holds_database = |directory: &Path| {
        Directory::walk(directory)
            .and_then(|files| Project::read(&files, &files))
            .is_ok_and(|project| !project.databases.is_empty())
    };
    let configured = way_up
        .iter()
        .position(|directory| [config::FILE, config::FACTS_FILE].iter().any(|name| directory.join(name).exists()));
    let top = way_up.len() - 1;
    let position = configured.unwrap_or_else(|| if top > 0 && holds_database(&way_up[0]) { 0 } else { top });
    way_up.swap_remove(position)
}

fn with_what_was_left_out(mut review: Review, checkout: &git::Checkout) -> Review {
    review.not_reviewed.extend(checkout.changed_elsewhere.iter().filter(|path| is_sql(path)).map(|path| Unreviewed {
        path: path.clone(),
        reason: "it is outside the directory that was reviewed; see --repo".into(),
        effect: Effect::None,
    }));
    if review.is_empty() {
        eprintln!(
            "note: There is nothing to review against {}. For what is already there, use --base or `sqlvouch backtest`.",
            one_line(&checkout.base_name)
        );
    }
    review.concluded()
}
