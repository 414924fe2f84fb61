//! `sqlvouch score` and `sqlvouch fixtures`.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;

use super::{environment, print, print_json};
use crate::card::Card;
use crate::ledger::facts;
use crate::model::Endpoint;
use crate::project::directory::read_text;
use crate::project::path::is_sql;
use crate::score::{self, Options, fixtures};
use crate::sql::mask::Masker;
use crate::sql::split::split;

#[derive(Args)]
pub struct Arguments {
    /// JSON Lines of {"id", "sql", "expected": "allow" or "deny", "reason"}
    fixtures: PathBuf,
    /// A .sql dump, or a card
    #[arg(long, value_name = "FILE")]
    schema: PathBuf,
    #[arg(long, value_name = "FILE")]
    facts: Option<PathBuf>,
    /// Under `application`, a write and a read without a LIMIT can pass
    #[arg(long, default_value = "read-only", value_parser = ["read-only", "application"])]
    profile: String,
    /// Score the model at SQLVOUCH_MODEL_URL too
    #[arg(long)]
    judge: bool,
    /// Ask the judge this many times about each draft, to see whether it flips
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    repeat: u8,
    /// The drafts come from a typed ORM
    #[arg(long)]
    typed_orm: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Html,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let fixtures = fixtures::parse(
        &arguments.fixtures.to_string_lossy(),
        &read_text(&arguments.fixtures)?,
    )?;
    let (schema_name, schema) = (
        arguments.schema.to_string_lossy(),
        read_text(&arguments.schema)?,
    );
    if !is_sql(&schema_name) {
        Card::parse(&schema)
            .with_context(|| format!("{schema_name} is neither a .sql file nor a card"))?;
    }
    let read_facts = |path: &PathBuf| {
        read_text(path)
            .and_then(|text| facts::parse_file(&path.to_string_lossy(), &text).map(|_| text))
    };
    let facts = arguments.facts.as_ref().map(read_facts).transpose()?;
    let mut judge = None;
    if arguments.judge {
        let endpoint = environment::endpoint()?
            .context("--judge needs SQLVOUCH_MODEL_URL and SQLVOUCH_MODEL_NAME")?;
        judge = Some(
            environment::model(Endpoint {
                most_calls: usize::MAX,
                ..endpoint
            })?
            .caching_every_reply(),
        );
    }
    let score = environment::on_this_machine(|machine| {
        let options = Options {
            schema: (&schema_name, &schema),
            facts: facts.as_deref(),
            profile: &arguments.profile,
            judge: judge.as_ref(),
            repeat: arguments.repeat.into(),
            is_typed_orm: arguments.typed_orm,
            machine,
        };
        score::run(&fixtures, &options)
    })?;
    match arguments.format {
        Format::Text => print(&score.to_text()),
        Format::Json => print_json(&score),
        Format::Html => print(&score.to_html()),
    }
}

pub fn make_fixtures(paths: &[PathBuf]) -> Result<()> {
    let (mut masker, mut ids, mut lines) = (Masker::default(), HashSet::new(), Vec::new());
    for entry in paths
        .iter()
        .flat_map(|path| walkdir::WalkDir::new(path).sort_by_file_name())
    {
        let entry = entry?;
        let name = entry.path().to_string_lossy();
        if entry.path().is_dir() || entry.depth() > 0 && !is_sql(&name) {
            continue;
        }
        let statements =
            split(&read_text(entry.path())?).with_context(|| format!("cannot split {name}"))?;
        for statement in statements
            .iter()
            .filter(|statement| statement.psql_command().is_none() && !statement.kind.is_boundary())
        {
            let place = format!("{name}:{}", statement.line);
            let id = (1..)
                .map(|count| {
                    if count == 1 {
                        place.clone()
                    } else {
                        format!("{place}#{count}")
                    }
                })
                .find(|id| ids.insert(id.clone()));
            lines
                .push(json!({ "id": id, "sql": masker.mask(statement), "expected": null, "reason": null }).to_string());
        }
    }
    ensure!(!lines.is_empty(), "these paths hold no SQL statement");
    print(&lines.join("\n"))
}
