//! `sqlvouch review`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use super::{environment, free_form, print, print_json};
use crate::ledger::facts::Fact;
use crate::project::config::Mode;
use crate::project::files::{Directory, Files, Merged};
use crate::project::git;
use crate::report;
use crate::review::{self, Request, Review, Scope, Verdict};

#[derive(Args)]
pub struct Arguments {
    /// The changed files, relative to the repository. Without any, git says what changed
    paths: Vec<PathBuf>,
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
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
        let checkout = git::checkout(&arguments.repo, arguments.base.as_deref())?;
        return run(
            &checkout.base,
            &Merged::new(&checkout.base, &checkout.working_tree, &checkout.changed).since(&checkout.fork),
            &checkout.changed,
            Scope::Branch,
        );
    }
    let files = Directory::walk(&arguments.repo)?;
    let changed = arguments.paths.iter().map(|path| files.resolve(path)).collect::<Result<Vec<_>>>()?;
    run(&files, &files, &changed.into_iter().flatten().collect(), Scope::Paths)
}
