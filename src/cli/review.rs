//! `sqlvouch review`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::{environment, free_form, print, print_json};
use crate::ledger::code;
use crate::ledger::facts::Fact;
use crate::project::config::{self, Mode};
use crate::project::directory::Directory;
use crate::project::files::{Files, Merged};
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
    let mut assumed = Vec::new();
    for fact in &arguments.assume {
        assumed.push(Fact::parse(fact, "--assume", true).context("--assume")?);
    }
    let mut model = None;
    if let Some(endpoint) = environment::endpoint()?
        && !arguments.free_form
    {
        model = Some(environment::model(endpoint)?);
    }
    let run = |base: &dyn Files, head: &dyn Files, changed: &BTreeSet<String>, scope| {
        environment::on_this_machine(|machine| {
            let plain = Request::of_paths(base, changed, machine);
            Ok(review::run(&Request { head, scope, assumed: &assumed, model: model.as_ref(), ..plain })?)
        })
    };
    if arguments.paths.is_empty() {
        let root = arguments.repo.clone().map_or_else(enclosing_project, Ok)?;
        let checkout = git::checkout(&root, arguments.base.as_deref())?;
        let merged = Merged::new(&checkout.tip, &checkout.working_tree, &checkout.changed).since(&checkout.fork);
        return with_what_was_left_out(run(&checkout.tip, &merged, &checkout.changed, Scope::Branch)?, &checkout);
    }
    let files = Directory::walk(arguments.repo.as_deref().unwrap_or(Path::new(".")))?;
    let mut changed = BTreeSet::new();
    for path in &arguments.paths {
        changed.extend(files.resolve(path)?);
    }
    run(&files, &files, &changed, Scope::Paths)
}

/// The nearest directory with a configuration or facts, or else this one if it holds a database, or else the top.
fn enclosing_project() -> Result<PathBuf> {
    let mut way_up = git::way_up(Path::new("."))?;
    let is_configured =
        |directory: &PathBuf| [config::FILE, config::FACTS_FILE].iter().any(|name| directory.join(name).exists());
    if let Some(position) = way_up.iter().position(is_configured) {
        return Ok(way_up.swap_remove(position));
    }
    let top = way_up.len() - 1;
    if top > 0 {
        let files = Directory::walk(&way_up[0])?;
        if !Project::read(&files, &files)?.databases.is_empty() {
            return Ok(way_up.swap_remove(0));
        }
    }
    Ok(way_up.swap_remove(top))
}

fn with_what_was_left_out(mut review: Review, checkout: &git::Checkout) -> Result<Review> {
    let base = one_line(&checkout.base.name);
    if checkout.base.may_be_own_branch {
        let doubt = format!("The base is {}, which seems to be the branch under review", code(&base));
        ensure!(!review.is_empty(), "{doubt}, so no change shows. Name the base with --base.");
        review.notes.push(format!("{doubt}, so what that has pushed is not reviewed. Name the base with `--base`."));
    }
    for path in checkout.changed_elsewhere.iter().filter(|path| is_sql(path)) {
        let reason = "it is outside the directory that was reviewed; see --repo".into();
        review.not_reviewed.push(Unreviewed { path: path.clone(), reason, effect: Effect::None });
    }
    if review.is_empty() {
        eprintln!(
            "note: There is nothing to review against {base}. For what is already there, use --base or `sqlvouch backtest`."
        );
    }
    Ok(review.concluded())
}
