//! Runs the pipeline on a pull request's trees, on a thread of its own.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Service;
use super::standing::standing;
use crate::github::Tree;
use crate::ledger::{Kind, code};
use crate::model::Model;
use crate::project;
use crate::project::config::{self, Config, Mode};
use crate::project::files::Merged;
use crate::project::path::{is_sql, is_under};
use crate::rehearsal::{Cache, EngineTrouble};
use crate::review::{self, Conclusion, Effect, Request, Review, Scope, Unreviewed};
use crate::sql::sha256;
use crate::store::Said;

pub struct Input {
    pub base: Arc<Tree>,
    pub fork: Arc<Tree>,
    pub head: Tree,
    /// The name of the base branch.
    pub branch: String,
    pub changed: BTreeSet<String>,
    pub commands: Vec<Said>,
    pub author: Option<String>,
    pub cache: PathBuf,
}

pub struct Output {
    pub review: Review,
    pub exchanges: Value,
    /// Changes when the SQL or the base branch's name does, and with it an override lapses.
    pub sql_digest: String,
    pub overridden: Option<String>,
}

/// A panic fails this job and no other.
pub(super) async fn review(service: Arc<Service>, input: Input) -> Result<Output> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .stack_size(review::STACK_SIZE)
        .spawn(move || sender.send(run(&service, &input)).is_ok())?;
    receiver.await.context("the review ended in a fault of sqlvouch's own")?
}

fn run(service: &Service, input: &Input) -> Result<Output> {
    let Input { base, fork, head, changed, .. } = input;
    let config = Config::read(&**base).unwrap_or_default();
    let standing = standing(&input.commands, input.author.as_deref().filter(|_| config.second_person));
    let model = service
        .settings
        .endpoint
        .clone()
        .map(|endpoint| Model::new(endpoint, Some(input.cache.join("model"))))
        .transpose()?;

    let cache = Cache { directory: input.cache.join("histories"), most_bytes: service.settings.cache_bytes };
    let request = Request {
        head: &Merged::new(&**base, head, changed).since(&**fork),
        scope: Scope::Branch,
        assumed: &standing.facts,
        model: model.as_ref(),
        ..Request::of_paths(&**base, changed, &service.settings.engines, Some(&cache), &|_| {})
    };
    let result = review::run(&request);
    base.check_reads().and(fork.check_reads()).and(head.check_reads())?;
    let mut review = match result {
        Ok(review) => review,
        Err(error) if error.is::<EngineTrouble>() => return Err(error),
        // The base branch's own files are at fault, and another attempt would not help.
        Err(error) => unusable_base(&request, config.mode, &error),
    };
    // Looking for what a broken configuration affects reads more.
    base.check_reads()?;
    if !review.is_empty() {
        review.notes.extend(standing.notes.clone());
        let kept = standing.facts.iter().map(|fact| {
            let limit = if fact.kind == Kind::Selectivity {
                " A committed selectivity of a column answers only a filter by `=` or `IN`."
            } else {
                ""
            };
            format!("To keep an assumed fact for later pull requests, add {} to the facts file.{limit}", code(fact))
        });
        review.notes.extend(kept);
    }
    let sql_digest = sql_digest(input, &review);
    let overridden = standing.override_of(&sql_digest).filter(|_| review.conclusion() != Conclusion::Success);
    Ok(Output {
        review,
        exchanges: model.map_or(json!([]), |model| json!(model.exchanges.take())),
        sql_digest,
        overridden,
    })
}

/// Holds every changed file that may be SQL or a migration.
fn unusable_base(request: &Request, mode: Mode, error: &anyhow::Error) -> Review {
    let mut review = Review::new(&request.id);
    let reason =
        format!("the base branch's configuration, facts or card cannot be used: {}", code(format!("{error:#}")));
    let histories = project::evident_histories(request.base);

    let is_history = |path: &str| histories.iter().any(|directory| is_under(path, directory));
    let affected = request.changed.iter().filter(|path| is_sql(path) || is_history(path) || *path == config::FILE);
    review.not_reviewed.extend(affected.map(|path| Unreviewed {
        path: path.clone(),
        reason: reason.clone(),
        effect: Effect::Holds,
    }));
    review.mode = mode;
    review.concluded()
}

fn sql_digest(input: &Input, review: &Review) -> String {
    let is_about_sql = |path: &&String| {
        is_sql(path)
            || path.ends_with("metadata.toml")
            || path.ends_with(".sql.conf")
            || review.not_reviewed.iter().any(|file| file.path == **path)
    };
    let blobs: Vec<_> =
        input.changed.iter().filter(is_about_sql).map(|path| (path, input.head.blob_id(path))).collect();
    sha256(&json!([input.branch, blobs]).to_string())
}
