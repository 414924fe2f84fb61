//! One attempt at a job: read the current state, review it, and publish. Any step may be cut off and repeated.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use askama::Template;

use super::reviewer::{self, Input, Output};
use super::{Service, obey};
use crate::github::{CheckRun, Completion, Repository};
use crate::ledger::code;
use crate::report::comment::{self, MARKER};
use crate::report::{self, check_run, page};
use crate::review::Conclusion;
use crate::sql::sha256;
use crate::store::{self, CommandState, Job, StoredReview, Target};

/// Another worker has the job now.
#[derive(Debug)]
pub struct LeaseLost;

#[derive(Template)]
#[template(path = "no_sql.md")]
struct NoSql;

#[derive(Template)]
#[template(path = "gave_up.md")]
struct GaveUp<'a> {
    reason: &'a str,
}

impl fmt::Display for LeaseLost {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the lease has passed to another worker")
    }
}

/// The commit that is to be judged, and what it is judged against.
struct State {
    head: String,
    /// A branch, or for a merge group a commit.
    base: String,
    author: Option<String>,
    is_open: bool,
}

pub(super) struct Attempt<'a> {
    service: &'a Arc<Service>,
    job: &'a Job,
    target: &'a Target,
    repository: Repository,
}

impl<'a> Attempt<'a> {
    pub fn new(service: &'a Arc<Service>, job: &'a Job) -> Result<Self> {
        Ok(Self {
            service,
            job,
            target: &job.target,
            repository: service.app.repository(job.target.installation, &job.target.repository)?,
        })
    }

    fn external_id(&self) -> String {
        if self.target.merge_group.is_some() { "merge-group".into() } else { self.target.number.to_string() }
    }

    async fn hold_lease(&self) -> Result<()> {
        ensure!(self.service.store.renew(self.job, self.service.settings.lease).await?, LeaseLost);
        Ok(())
    }

    async fn state(&self) -> Result<State> {
        let Some(group) = &self.target.merge_group else {
            let pull = self.repository.pull_request(self.target.number).await?;
            return Ok(State {
                head: pull.head.sha,
                base: pull.base.name,
                author: pull.user.map(|user| user.login),
                is_open: pull.state == "open",
            });
        };
        let author = if self.target.number > 0 {
            self.repository.pull_request(self.target.number).await.map(|pull| pull.user)
        } else {
            Ok(None)
        };
        let author =
            author.or_else(
                |error| if crate::github::Fault::status_of(&error) == Some(404) { Ok(None) } else { Err(error) },
            )?;
        Ok(State {
            head: group.head_sha.clone(),
            base: group.base_sha.clone(),
            author: author.map(|user| user.login),
            is_open: true,
        })
    }

    pub async fn run(&self) -> Result<()> {
        let (store, target) = (&self.service.store, self.target);
        let state = self.state().await?;
        let reason = if state.is_open {
            "A later commit replaced this one before its review ended."
        } else {
            "The pull request was closed before the review ended."
        };
        let cancelled = Completion {
            conclusion: "cancelled",
            title: "Superseded".into(),
            summary: reason.into(),
            ..Completion::default()
        };
        for head in store.open_checks(target).await?.iter().filter(|head| **head != state.head || !state.is_open) {
            self.close_checks(head, &cancelled).await?;
        }
        if target.merge_group.is_none() {
            obey::pending(self.service, &self.repository, target, state.author.as_deref()).await?;
        }
        if !state.is_open {
            return Ok(());
        }

        let base =
            if target.merge_group.is_some() { state.base.clone() } else { self.repository.tip(&state.base).await? };
        let mut commands = store.commands(target).await?;
        commands.retain(|said| {
            said.state == CommandState::Accepted
                && ["assume", "forget", "override"].iter().any(|verb| said.line.to_lowercase().starts_with(verb))
        });
        let inputs = sha256(&format!(
            "{} {base} {:?}",
            state.head,
            commands.iter().map(|said| (said.comment_id, said.position)).collect::<Vec<_>>()
        ));
        let mut checks = self.repository.own_checks(&state.head, &self.external_id()).await?;
        let last = store.last_review(target, i64::MAX).await?;
        let is_published = last.is_some_and(|last| {
            last.inputs == inputs
                && checks.last().is_some_and(|check| check.id == last.check_run && check.is_completed())
        });
        // A completed run cannot be opened again.
        let current = checks.pop_if(|check| !check.is_completed());
        for stray in checks.iter().filter(|check| !check.is_completed()) {
            self.repository.complete_check(stray, &cancelled, async || self.hold_lease().await).await?;
        }
        if is_published {
            return store.note_closed_check(target, &state.head).await;
        }
        store.note_open_check(target, &state.head).await?;
        self.hold_lease().await?;
        let check = match current {
            Some(check) => check,
            None => self.repository.start_check(&state.head, &self.external_id()).await?,
        };

        let began = Instant::now();
        let output = reviewer::review(self.service.clone(), self.input(&state, &base, commands).await?).await?;
        self.service.metrics.review_seconds.observe(began.elapsed().as_secs_f64());
        let now = if target.merge_group.is_some() { None } else { Some(self.state().await?) };
        if now.is_some_and(|now| now.head != state.head || now.base != state.base || !now.is_open) {
            return store.enqueue(target).await;
        }
        self.publish(&state, &check, inputs, &output).await?;
        store.note_closed_check(target, &state.head).await
    }

    /// The changed files come from the trees, since the lists that GitHub makes of them are cut short.
    async fn input(&self, state: &State, base: &str, commands: Vec<store::Said>) -> Result<Input> {
        let cache = self.service.cache(self.target);
        let fork = self.repository.merge_base(base, &state.head).await?;
        let (base_tree, head) =
            (Arc::new(self.repository.tree(base, &cache).await?), self.repository.tree(&state.head, &cache).await?);
        let mut changed = if fork == base {
            head.changed_from(&base_tree)
        } else {
            head.changed_from(&self.repository.tree(&fork, &cache).await?)
        };
        changed.retain(|path| head.blob_id(path) != base_tree.blob_id(path));
        Ok(Input { base: base_tree, head, changed, commands, author: state.author.clone(), cache })
    }

    /// The check is completed last, so a completed one means that all is done.
    async fn publish(&self, state: &State, check: &CheckRun, inputs: String, output: &Output) -> Result<()> {
        let review = &output.review;
        let overridden = output.overridden.as_deref().filter(|_| review.conclusion() != Conclusion::Success);
        let conclusion = if overridden.is_some() { Conclusion::Neutral } else { review.conclusion() }.name();
        let stored = StoredReview {
            id: review.review_id.clone(),
            target: self.target.clone(),
            head_sha: state.head.clone(),
            inputs,
            sql_digest: output.sql_digest.clone(),
            check_run: check.id,
            conclusion: conclusion.into(),
            overridden: overridden.unwrap_or_default().into(),
            created_at: store::now(),
            report: serde_json::json!(review),
            exchanges: output.exchanges.clone(),
            page_token: [uuid::Uuid::new_v4(), uuid::Uuid::new_v4()].map(|half| half.simple().to_string()).concat(),
        };
        self.hold_lease().await?;
        self.service.store.add_review(&stored, &page::render(review)).await?;
        self.comment(
            &if review.is_empty() { NoSql.to_string() } else { comment::render(review, overridden) },
            !review.is_empty(),
        )
        .await?;

        let title = if review.is_empty() { "No SQL in this change".into() } else { report::headline(review) };
        let completion = Completion {
            conclusion,
            title: if overridden.is_some() { format!("Overridden. {title}") } else { title },
            summary: check_run::summary(review, overridden),
            annotations: check_run::annotations(review),
            details_url: self
                .service
                .settings
                .public_url
                .as_ref()
                .map(|url| format!("{url}/reviews/{}", stored.page_token)),
        };
        self.repository.complete_check(check, &completion, async || self.hold_lease().await).await?;
        self.service.metrics.reviews.get_or_create(&[("conclusion", conclusion)]).inc();
        tracing::info!(job = self.target.key(), review = review.review_id, head = state.head, conclusion, "published");
        Ok(())
    }

    /// Without `may_create`, it only keeps a comment that is there true.
    async fn comment(&self, body: &str, may_create: bool) -> Result<()> {
        if self.target.merge_group.is_some() {
            return Ok(());
        }
        let existing = self.repository.own_comments(self.target.number, MARKER).await?;
        self.hold_lease().await?;
        if may_create || !existing.is_empty() {
            self.repository.set_comment(self.target.number, &existing, body).await
        } else {
            Ok(())
        }
    }

    async fn close_checks(&self, head: &str, completion: &Completion) -> Result<()> {
        let checks = match self.repository.own_checks(head, &self.external_id()).await {
            // A force push can take the commit away.
            Err(error) if matches!(crate::github::Fault::status_of(&error), Some(404 | 422)) => Vec::new(),
            other => other?,
        };
        for check in checks.iter().filter(|check| !check.is_completed()) {
            self.repository.complete_check(check, completion, async || self.hold_lease().await).await?;
        }
        self.service.store.note_closed_check(self.target, head).await
    }

    /// No check is left spinning, and no comment goes on speaking for an older commit.
    pub async fn give_up(&self) -> Result<()> {
        let reason =
            code(if self.job.last_error.is_empty() { "the worker died each time" } else { &self.job.last_error });
        let text = GaveUp { reason: &reason }.to_string();
        let completion = Completion {
            conclusion: "action_required",
            title: "The review could not be made".into(),
            summary: text.clone(),
            ..Completion::default()
        };
        let mut heads = self.service.store.open_checks(self.target).await?;
        if let Some(state) = self.state().await.ok().filter(|state| state.is_open) {
            if self.repository.own_checks(&state.head, &self.external_id()).await?.iter().all(CheckRun::is_completed) {
                self.service.store.note_open_check(self.target, &state.head).await?;
                self.repository.start_check(&state.head, &self.external_id()).await?;
            }
            heads.push(state.head);
        }
        // The comment may be the very thing that fails.
        let _ = self.comment(&format!("{MARKER}\n{text}"), false).await;
        for head in heads {
            self.close_checks(&head, &completion).await?;
        }
        Ok(())
    }
}
