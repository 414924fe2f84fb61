//! `sqlvouch review`.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::change::Change;
use super::{environment, free_form, print, print_json};
use crate::project::config::Mode;
use crate::project::files::InMemory;
use crate::report;
use crate::review::{Review, Verdict};

#[derive(Args)]
#[command(mut_arg("base", |base| base.conflicts_with("paths")))]
pub struct Arguments {
    #[command(flatten)]
    change: Change,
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
    let mut model = None;
    if let Some(endpoint) = environment::endpoint()?
        && !arguments.free_form
    {
        model = Some(environment::model(endpoint)?);
    }
    let review = arguments.change.review(&InMemory::default(), model.as_ref())?;
    match arguments.format {
        _ if arguments.free_form => return free_form::run(&review).map(|()| ExitCode::SUCCESS),
        Format::Text => print(&report::text::render(&review)),
        Format::Markdown => print(&report::comment::render(&review, None)),
        Format::Json => print_json(&review),
        Format::Sarif => print_json(&report::sarif::render(&review)),
        Format::Html => print(&report::page::render(&review)),
    }?;
    Ok(exit_code(&review))
}

pub fn exit_code(review: &Review) -> ExitCode {
    ExitCode::from(match (review.mode, review.verdict) {
        (Mode::Advisory, _) | (_, Verdict::Pass) => 0,
        (_, Verdict::Fail) => 1,
        (_, Verdict::Held) => 3,
    })
}
