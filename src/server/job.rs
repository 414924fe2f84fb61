//! One attempt at a job: read the current state, review it, and publish. Any step may be cut off and repeated.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::reviewer::{self, Input};
use super::{Service, obey};
use crate::github::{CheckRun, Completion, Fault, Repository};
use crate::sql::sha256;
use crate::store::{self, CommandState, Job, Target};

/// Another worker has the job now.
#[derive(Debug)]
pub struct LeaseLost;

impl fmt::Display for LeaseLost {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the lease has passed to another worker")
    }
}

/// The commit that is to be judged, and what it is judged against.
#[derive(Default)]
pub struct State {
    pub head: String,
    /// The name of the base branch.
    pub base: String,
    author: Option<String>,
    pub is_open: bool,
}

pub(super) struct Attempt<'a> {
    pub service: &'a Arc<Service>,
    pub job: &'a Job,
    pub target: &'a Target,
    pub repository: Repository,
}

fn bears_on_the_review(said: &store::Said) -> bool {
    said.state == CommandState::Accepted
        && ["assume", "forget", "override"].iter().any(|verb| said.line.to_lowercase().starts_with(verb))
}

/// For a check whose review will never end.
fn superseded(state: &State) -> Completion {
    let reason = if state.is_open {
        "A later commit replaced this one before its review ended."
    } else {
        "The pull request was closed before the review ended."
    };
    Completion { conclusion: "cancelled", title: "Superseded".into(), summary: reason.into(), ..Completion::default() }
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

    pub fn external_id(&self) -> String {
        if self.target.merge_group.is_some() { "merge-group".into() } else { self.target.number.to_string() }
    }

    pub async fn hold_lease(&self) -> Result<()> {
        ensure!(self.service.store.renew(self.job, self.service.settings.lease).await?, LeaseLost);
        Ok(())
    }

    pub async fn state(&self) -> Result<State> {
        let group = self.target.merge_group.as_ref();
        let mut state = match self.repository.pull_request(self.target.number).await {
            Ok(pull) => State {
                head: pull.head.sha,
                base: pull.base.name,
                author: pull.user.map(|user| user.login),
                is_open: pull.state == "open",
            },
            // A merge group's name need not lead to a pull request.
            Err(error) if group.is_some() && Fault::status_of(&error) == Some(404) => State::default(),
            Err(error) => return Err(error),
        };
        if let Some(group) = group {
            (state.head, state.is_open) = (group.head_sha.clone(), true);
        }
        Ok(state)
    }

    pub async fn run(&self) -> Result<()> {
        let (store, target) = (&self.service.store, self.target);
        let state = self.state().await?;
        let cancelled = superseded(&state);
        for head in store.open_checks(target).await?.iter().filter(|head| **head != state.head || !state.is_open) {
            self.close_checks(head, &cancelled).await?;
        }
        if target.merge_group.is_none() {
            obey::pending(self.service, &self.repository, target, state.author.as_deref()).await?;
        }
        if !state.is_open {
            return Ok(());
        }

        let base = match &target.merge_group {
            Some(group) => group.base_sha.clone(),
            None => self.repository.tip(&state.base).await?,
        };
        let (mut commands, last) = (store.commands(target).await?, store.last_review(target, i64::MAX).await?);
        let follows_refusal = commands.last().is_some_and(|said| {
            said.state == CommandState::Refused && last.as_ref().is_some_and(|last| last.created_at <= said.said_at)
        });
        commands.retain(bears_on_the_review);
        let said: Vec<_> = commands.iter().map(|said| (said.comment_id, said.position)).collect();
        let own_inputs = sha256(&format!("{} {} {said:?}", state.head, state.base));
        let inputs = format!("{own_inputs} {base}");
        // A refused command starts no review, even though the base branch has moved.
        let unchanged = if follows_refusal { &own_inputs } else { &inputs };

        let mut checks = self.repository.own_checks(&state.head, &self.external_id()).await?;

        let is_published = last.is_some_and(|last| {
            last.inputs.starts_with(unchanged)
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
        let check = self.open_check(&state.head, current).await?;

        let began = Instant::now();
        let output = reviewer::review(self.service.clone(), self.input(&state, &base, commands).await?).await?;
        self.service.metrics.review_seconds.observe(began.elapsed().as_secs_f64());
        let now = if target.merge_group.is_some() { None } else { Some(self.state().await?) };
        if now.is_some_and(|now| now.head != state.head || now.base != state.base || !now.is_open) {
            return store.enqueue(target).await;
        }
        self.publish(&state.head, &check, inputs, &output).await
    }

    /// The changed files come from the trees, since the lists that GitHub makes of them are cut short.
    async fn input(&self, state: &State, base: &str, commands: Vec<store::Said>) -> Result<Input> {
        let cache = self.service.cache(self.target);
        let fork = self.repository.merge_base(base, &state.head).await?;
        let (base_tree, head) =
            (Arc::new(self.repository.tree(base, &cache).await?), self.repository.tree(&state.head, &cache).await?);
        let fork = if fork == base { base_tree.clone() } else { Arc::new(self.repository.tree(&fork, &cache).await?) };
        let mut changed = head.changed_from(&fork);
        changed.retain(|path| head.blob_id(path) != base_tree.blob_id(path));
        Ok(Input {
            base: base_tree,
            fork,
            head,
            branch: state.base.clone(),
            changed,
            commands,
            author: state.author.clone(),
            cache,
        })
    }

    pub async fn open_check(&self, head: &str, in_progress: Option<CheckRun>) -> Result<CheckRun> {
        self.service.store.note_open_check(self.target, head).await?;
        self.hold_lease().await?;
        match in_progress {
            Some(check) => Ok(check),
            None => self.repository.start_check(head, &self.external_id()).await,
        }
    }

    pub async fn close_checks(&self, head: &str, completion: &Completion) -> Result<()> {
        let checks = match self.repository.own_checks(head, &self.external_id()).await {
            // A force push can take the commit away.
            Err(error) if matches!(Fault::status_of(&error), Some(404 | 422)) => Vec::new(),
            other => other?,
        };
        for check in checks.iter().filter(|check| !check.is_completed()) {
            // A review that was stored for this run must not count as published.
            self.service.store.outdate_reviews(self.target).await?;
            self.repository.complete_check(check, completion, async || self.hold_lease().await).await?;
        }
        self.service.store.note_closed_check(self.target, head).await
    }
}
