//! One attempt at a job: read the current state, review it, and publish. Any step may be cut off and repeated.

use std::time::{Duration, Instant};

use super::attempt::{Attempt, State};
use super::error::{JobError, Result};
use super::recordings::Upload;
use super::reviewer::{self, Input, Output};
use super::trees::Trees;
use super::{moved_base, run_commands};
use crate::github::{CheckRun, Completion, Objects};
use crate::review::Conclusion;
use crate::sql::sha256;
use crate::store::{CommandState, OpenPull, StoredCommand, StoredReview, Subject};

/// How often a running review looks whether it is still wanted.
const WATCH_INTERVAL: Duration = Duration::from_millis(150);

fn bears_on_the_review(command: &StoredCommand) -> bool {
    command.state == CommandState::Accepted
        && ["assume", "forget", "override"]
            .iter()
            .any(|verb| command.line.to_lowercase().starts_with(verb))
}

/// For a check whose review will never end.
fn superseded(state: &State) -> Completion {
    let reason = if state.is_open {
        "A later commit replaced this one before its review ended."
    } else {
        "The pull request was closed before the review ended."
    };
    Completion {
        conclusion: "cancelled",
        title: "Superseded".into(),
        summary: reason.into(),
        ..Completion::default()
    }
}

impl Attempt<'_> {
    pub async fn run(&self) -> Result<()> {
        let state = self.state().await?;
        self.leave_old_commits(&state).await?;
        if let Subject::PullRequest(number) = self.target.subject {
            run_commands::pending(
                self.service,
                &self.repository,
                self.target,
                number,
                state.author.as_deref(),
            )
            .await?;
        }
        if state.is_open {
            self.review_unless_published(&state).await?;
        }
        self.wake_twins_that_disagree().await
    }

    /// Ends the checks of commits that are no longer the head, and notes where the pull request is now.
    pub async fn leave_old_commits(&self, state: &State) -> Result<()> {
        let store = &self.service.store;
        for head in store
            .open_checks(self.target)
            .await?
            .iter()
            .filter(|head| **head != state.head || !state.is_open)
        {
            self.close_checks(head, &superseded(state)).await?;
            // A move of the base may have started that check after this pull request had left the commit.
            let pulls = store.open_pulls(self.target).await?;
            self.wake(pulls.iter().filter(|twin| twin.head_sha == *head))
                .await?;
        }
        if self.target.merge_group().is_some() {
            return Ok(());
        }
        if state.is_open {
            self.wake_twins_left_behind(Some(&state.head)).await?;
            return Ok(store
                .note_open_pull(self.target, &state.head, &state.base)
                .await?);
        }
        self.wake_twins_left_behind(None).await?;
        // It may have been merged, and an App that was registered without the `push` event hears of that only here.
        self.service
            .queue(moved_base::work(self.service, self.target, &state.base))
            .await?;
        Ok(store.note_closed_pull(self.target).await?)
    }

    async fn review_unless_published(&self, state: &State) -> Result<()> {
        let store = &self.service.store;
        let target = self.target;
        let base = match target.merge_group() {
            Some(group) => group.base_sha.clone(),
            None => {
                self.tip_or(&state.base, &self.known_base().await?)
                    .await?
                    .commit
            }
        };
        let mut commands = store.commands(target).await?;
        // One that has come since `run_commands` looked makes the job run again, and is judged then.
        let last_refusal = commands
            .iter()
            .rfind(|command| command.state != CommandState::Pending)
            .filter(|command| command.state == CommandState::Refused)
            .map(|command| command.said_at);
        commands.retain(bears_on_the_review);
        let places: Vec<_> = commands
            .iter()
            .map(|command| (command.comment_id.0, command.position))
            .collect();
        let upload = self.upload_for(&state.recorded_head).await?;
        let own_inputs = sha256(&format!(
            "{} {} {places:?}{}",
            state.head,
            state.base,
            upload.as_input()
        ));
        let inputs = format!("{own_inputs} {base}");

        let mut checks = self.repository.checks_on(&state.head).await?;
        let mut published = None;
        if let Some(last) = store.last_review(target).await? {
            // A refused command starts no review. If the base has moved, the job that follows it decides.
            let follows_refusal = last_refusal.is_some_and(|said_at| last.created_at <= said_at)
                && !self.job.is_background();
            let is_current =
                last.inputs == inputs || follows_refusal && last.inputs.starts_with(&own_inputs);
            if is_current && self.is_on_show(&last, &checks).await? {
                published = Some(last);
            }
        }
        checks.retain(|check| check.is_for(&self.external_id()));
        // A completed run cannot be opened again.
        let current = checks.pop_if(|check| !check.is_completed());
        for stray in checks.iter().filter(|check| !check.is_completed()) {
            self.repository
                .complete_check(stray, &superseded(state), async || self.hold_lease().await)
                .await?;
        }
        if let Some(last) = published {
            if last.inputs != inputs {
                self.service
                    .queue(moved_base::work(self.service, target, &state.base))
                    .await?;
            }
            store.note_shown(&last.id).await?;
            store.note_conclusion(target, last.conclusion).await?;
            return Ok(store.note_closed_check(target, &state.head).await?);
        }
        let check = self.open_check(&state.head, current).await?;
        match self.review(state, &base, commands, upload).await? {
            Some(output) => self.publish(&state.head, &check, inputs, &output).await,
            None => Ok(store.enqueue(target).await?),
        }
    }

    async fn known_base(&self) -> Result<String> {
        let pulls = self.service.store.open_pulls(self.target).await?;
        Ok(pulls
            .into_iter()
            .find(|pull| self.is_about(pull))
            .map(|pull| pull.base_sha)
            .unwrap_or_default())
    }

    /// Whether the commit's checks show this review, held for the twin that it must be held for and no other.
    async fn is_on_show(&self, review: &StoredReview, checks: &[CheckRun]) -> Result<bool> {
        let own = checks
            .iter()
            .rfind(|check| check.is_for(&self.external_id()));
        if !own.is_some_and(|check| check.id == review.check_run && check.is_completed()) {
            return Ok(false);
        }
        let twin = self
            .twin_to_hold_for(&review.head_sha, review.conclusion)
            .await?;
        let pulls = self.service.store.open_pulls(self.target).await?;
        let held_for = pulls
            .iter()
            .find(|pull| self.is_about(pull))
            .and_then(OpenPull::held_for);
        // GitHub goes by the commit's last check, which may be that of a twin.
        let may_merge = review.conclusion.lets_it_merge() && twin.is_none();
        let last = checks.last().and_then(|check| check.conclusion.clone());
        Ok(twin == held_for
            && last
                .is_none_or(|conclusion| Conclusion::from(conclusion).lets_it_merge() == may_merge))
    }

    /// `None` if the pull request has become another meanwhile.
    async fn review(
        &self,
        state: &State,
        base: &str,
        commands: Vec<StoredCommand>,
        upload: Upload,
    ) -> Result<Option<Output>> {
        let store = &self.service.store;
        let began = Instant::now();
        let cache = self.service.cache(self.target);
        // From here on, a move of the base branch is compared with what is being reviewed.
        store.note_base(self.target, base).await?;
        let fork = self.repository.merge_base(base, &state.head).await?;
        let trees = Trees::read(
            &Objects::new(&self.repository, &cache),
            [base, &fork, &state.head],
        )
        .await?;
        let has_sql = trees.has_sql;
        let from_ci = self.fetch(upload, &state.recorded_head).await?;
        let input = Input {
            trees,
            branch: state.base.clone(),
            commands,
            from_ci,
            author: state.author.clone(),
            cache,
        };
        let output = tokio::select! {
            output = reviewer::review(self.service.clone(), input) => output?,
            ended = self.until_superseded(state, base) => return ended.map(|()| None),
        };
        self.service
            .metrics
            .review_seconds
            .observe(began.elapsed().as_secs_f64());
        if self.is_superseded(state, base).await? {
            return Ok(None);
        }
        if !has_sql && output.review.is_empty() {
            store.note_no_sql(self.target, base).await?;
        }
        Ok(Some(output))
    }

    async fn is_superseded(&self, state: &State, base: &str) -> Result<bool> {
        if self.target.merge_group().is_some() {
            return Ok(false);
        }
        // A move of the base branch that makes no difference brings no event for this job.
        let has_event = self.service.store.generation(self.job).await? != Some(self.job.generation);
        if has_event && self.known_base().await? != base {
            return Ok(true);
        }
        let now = self.state().await?;
        Ok(now.head != state.head || now.base != state.base || !now.is_open)
    }

    /// Asks GitHub after each new event for this job. It fails when the worker is needed for another installation.
    async fn until_superseded(&self, state: &State, base: &str) -> Result<()> {
        let store = &self.service.store;
        let mut seen = Some(self.job.generation);
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if store.must_make_way(self.job).await? {
                return Err(JobError::MadeWay);
            }
            let generation = store.generation(self.job).await?;
            if generation != seen && self.is_superseded(state, base).await? {
                return Ok(());
            }
            seen = generation;
        }
    }

    pub async fn open_check(&self, head: &str, in_progress: Option<CheckRun>) -> Result<CheckRun> {
        self.service
            .store
            .note_open_check(self.target, head)
            .await?;
        self.hold_lease().await?;
        match in_progress {
            Some(check) => Ok(check),
            None => Ok(self
                .repository
                .start_check(head, &self.external_id())
                .await?),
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
            self.repository
                .complete_check(check, completion, async || self.hold_lease().await)
                .await?;
        }
        Ok(self
            .service
            .store
            .note_closed_check(self.target, head)
            .await?)
    }
}
