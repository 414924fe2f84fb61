//! One attempt at a job: read the current state, review it, and publish. Any step may be cut off and repeated.

use std::sync::Arc;
use std::time::Instant;

use super::error::{JobError, Result};
use super::reviewer::{self, Input};
use super::{Service, run_commands};
use crate::github::{CheckRun, Completion, Repository};
use crate::sql::sha256;
use crate::store::{CommandState, Job, StoredCommand, Subject, Target};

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

fn bears_on_the_review(command: &StoredCommand) -> bool {
    command.state == CommandState::Accepted
        && ["assume", "forget", "override"].iter().any(|verb| command.line.to_lowercase().starts_with(verb))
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
        match self.target.subject {
            Subject::PullRequest(number) => number.to_string(),
            Subject::MergeGroup(..) => "merge-group".into(),
        }
    }

    pub async fn hold_lease(&self) -> Result<()> {
        let is_ours = self.service.store.renew(self.job, self.service.settings.lease).await?;
        if is_ours { Ok(()) } else { Err(JobError::LeaseLost) }
    }

    pub async fn state(&self) -> Result<State> {
        let group = self.target.merge_group();
        let mut state = State::default();
        if let Some(number) = self.target.pull_request() {
            match self.repository.pull_request(number).await {
                Ok(pull) => {
                    let author = pull.user.map(|user| user.login);
                    state = State { head: pull.head.sha, base: pull.base.name, author, is_open: pull.state == "open" };
                }
                // A merge group's name need not lead to a pull request.
                Err(error) if group.is_some() && error.status() == Some(404) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(group) = group {
            state.head.clone_from(&group.head_sha);
            state.is_open = true;
        }
        Ok(state)
    }

    pub async fn run(&self) -> Result<()> {
        let store = &self.service.store;
        let target = self.target;
        let state = self.state().await?;
        let cancelled = superseded(&state);
        for head in store.open_checks(target).await?.iter().filter(|head| **head != state.head || !state.is_open) {
            self.close_checks(head, &cancelled).await?;
        }
        if let Subject::PullRequest(number) = target.subject {
            run_commands::pending(self.service, &self.repository, target, number, state.author.as_deref()).await?;
        }
        if !state.is_open {
            return Ok(());
        }

        let base = match target.merge_group() {
            Some(group) => group.base_sha.clone(),
            None => self.repository.tip(&state.base).await?,
        };
        let mut commands = store.commands(target).await?;
        let last = store.last_review(target, i64::MAX).await?;
        let follows_refusal = commands.last().is_some_and(|command| {
            command.state == CommandState::Refused
                && last.as_ref().is_some_and(|last| last.created_at <= command.said_at)
        });
        commands.retain(bears_on_the_review);
        let places: Vec<_> = commands.iter().map(|command| (command.comment_id.0, command.position)).collect();
        let own_inputs = sha256(&format!("{} {} {places:?}", state.head, state.base));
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
            return Ok(store.note_closed_check(target, &state.head).await?);
        }
        let check = self.open_check(&state.head, current).await?;

        let began = Instant::now();
        let output = reviewer::review(self.service.clone(), self.input(&state, &base, commands).await?).await?;
        self.service.metrics.review_seconds.observe(began.elapsed().as_secs_f64());
        if target.merge_group().is_none() {
            let now = self.state().await?;
            if now.head != state.head || now.base != state.base || !now.is_open {
                return Ok(store.enqueue(target).await?);
            }
        }
        self.publish(&state.head, &check, inputs, &output).await
    }

    /// The changed files come from the trees, since the lists that GitHub makes of them are cut short.
    async fn input(&self, state: &State, base: &str, commands: Vec<StoredCommand>) -> Result<Input> {
        let cache = self.service.cache(self.target);
        let fork = self.repository.merge_base(base, &state.head).await?;
        let base_tree = Arc::new(self.repository.tree(base, &cache).await?);
        let head = self.repository.tree(&state.head, &cache).await?;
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
            None => Ok(self.repository.start_check(head, &self.external_id()).await?),
        }
    }

    pub async fn close_checks(&self, head: &str, completion: &Completion) -> Result<()> {
        let checks = match self.repository.own_checks(head, &self.external_id()).await {
            // A force push can take the commit away.
            Err(error) if matches!(error.status(), Some(404 | 422)) => Vec::new(),
            other => other?,
        };
        for check in checks.iter().filter(|check| !check.is_completed()) {
            // A review that was stored for this run must not count as published.
            self.service.store.outdate_reviews(self.target).await?;
            self.repository.complete_check(check, completion, async || self.hold_lease().await).await?;
        }
        Ok(self.service.store.note_closed_check(self.target, head).await?)
    }
}
