//! The end of an attempt: store the review, write the comment, and complete the check.

use askama::Template;

use super::declarations::declarations;
use super::error::Result;
use super::job::Attempt;
use super::reviewer::Output;
use crate::github::ids::PullNumber;
use crate::github::{CheckRun, Completion, FileComment};
use crate::ledger::code;
use crate::project::config::Mode;
use crate::report::comment::{self, MARKER};
use crate::report::{self, check_run, page, suggestion};
use crate::review::{Conclusion, Effect, Fix, Review, Unreviewed};
use crate::store::{self, StoredReview, Subject};

/// Each is a notification to everyone who follows the pull request.
const MOST_SUGGESTIONS: usize = 5;

#[derive(Template)]
#[template(path = "no_sql.md")]
struct NoSql;

#[derive(Template)]
#[template(path = "gave_up.md")]
struct GaveUp<'a> {
    reason: &'a str,
    overridden: Option<&'a str>,
}

#[derive(PartialEq)]
enum Commenting {
    Always,
    /// To keep a comment that is there true.
    OnlyToUpdate,
}

impl Attempt<'_> {
    /// The check is completed last, so a completed one means that all is done.
    pub(super) async fn publish(&self, head: &str, check: &CheckRun, inputs: String, output: &Output) -> Result<()> {
        let review = &output.review;
        let overridden = output.overridden.as_deref();
        let mut completion = self.store(head, check, inputs, output).await?;
        if review.is_empty() {
            self.comment(&NoSql.to_string(), Commenting::OnlyToUpdate).await?;
        } else {
            self.comment(&comment::render(review, overridden), Commenting::Always).await?;
            self.suggest(head, &review.fixes).await?;
        }

        let title = if review.is_empty() { "No SQL in this change".into() } else { report::headline(review) };
        completion.title = if overridden.is_some() { format!("Overridden. {title}") } else { title };
        completion.summary = check_run::summary(review, overridden);
        completion.annotations = check_run::annotations(review);
        self.complete(head, check, completion).await?;
        tracing::info!(
            job = self.target.key(),
            review = review.review_id,
            head,
            verdict = review.verdict.name(),
            "published"
        );
        Ok(())
    }

    /// No check is left spinning, and no comment goes on speaking for an older commit.
    pub async fn give_up(&self) -> Result<()> {
        let reason =
            code(if self.job.last_error.is_empty() { "the worker died each time" } else { &self.job.last_error });
        let title = "The review could not be made";
        // Reading the pull request may be the very thing that fails.
        if let Some(state) = self.state().await.ok().filter(|state| state.is_open) {
            let mut checks = self.repository.own_checks(&state.head, &self.external_id()).await?;
            let check = self.open_check(&state.head, checks.pop_if(|check| !check.is_completed())).await?;
            // It is stored as a review of this one commit, so that it can be overridden.
            let mut review = Review::new(&uuid::Uuid::new_v4().to_string(), Mode::Gate, None);
            let sql_digest = format!("{} {}", state.head, state.base);
            review.not_reviewed.push(Unreviewed {
                path: "the whole change".into(),
                reason: reason.clone(),
                effect: Effect::Holds,
            });
            let overridden =
                declarations(&self.service.store.commands(self.target).await?, None).override_of(&sql_digest);
            let summary = GaveUp { reason: &reason, overridden: overridden.as_deref() }.to_string();
            let output =
                Output { review: review.concluded(), exchanges: serde_json::json!([]), sql_digest, overridden };
            let completion = self.store(&state.head, &check, String::new(), &output).await?;
            let _ = self.comment(&format!("{MARKER}\n{summary}"), Commenting::OnlyToUpdate).await;
            self.complete(&state.head, &check, Completion { title: title.into(), summary, ..completion }).await?;
        }
        let summary = GaveUp { reason: &reason, overridden: None }.to_string();
        let completion = Completion {
            conclusion: Conclusion::ActionRequired.name(),
            title: title.into(),
            summary,
            ..Completion::default()
        };
        for head in self.service.store.open_checks(self.target).await? {
            self.close_checks(&head, &completion).await?;
        }
        Ok(())
    }

    /// Returns the conclusion, and the link to the page.
    async fn store(&self, head: &str, check: &CheckRun, inputs: String, output: &Output) -> Result<Completion> {
        let review = &output.review;
        let conclusion = if output.overridden.is_some() { Conclusion::Neutral } else { review.conclusion() }.name();
        let stored = StoredReview {
            id: review.review_id.clone(),
            target: self.target.clone(),
            head_sha: head.to_owned(),
            inputs,
            sql_digest: output.sql_digest.clone(),
            check_run: check.id,
            conclusion: conclusion.into(),
            overridden: output.overridden.clone().unwrap_or_default(),
            created_at: store::now(),
            report: serde_json::json!(review),
            exchanges: output.exchanges.clone(),
            page_token: [uuid::Uuid::new_v4(), uuid::Uuid::new_v4()].map(|half| half.simple().to_string()).concat(),
        };
        self.hold_lease().await?;
        self.service.store.add_review(&stored, &page::render(review)).await?;
        let details_url =
            self.service.settings.public_url.as_ref().map(|url| format!("{url}/reviews/{}", stored.page_token));
        Ok(Completion { conclusion, details_url, ..Completion::default() })
    }

    async fn complete(&self, head: &str, check: &CheckRun, mut completion: Completion) -> Result<()> {
        let conclusion = completion.conclusion;
        if !blocks(conclusion)
            && let Some(number) = self.blocked_twin(head).await?
        {
            completion.conclusion = Conclusion::ActionRequired.name();
            completion.title = format!(
                "Held: pull request {number} has this commit too and is blocked. Settle or close it, then re-run"
            );
        }
        self.repository.complete_check(check, &completion, async || self.hold_lease().await).await?;
        self.service.metrics.reviews.get_or_create(&[("conclusion", conclusion)]).inc();
        Ok(self.service.store.note_closed_check(self.target, head).await?)
    }

    /// GitHub goes by a commit's latest check, so our green would also open another pull request of this commit.
    async fn blocked_twin(&self, head: &str) -> Result<Option<PullNumber>> {
        let store = &self.service.store;
        for other in store.targets_at(self.target.installation, self.target.repository_id, head).await? {
            if let Some(number) = other.pull_request()
                && self.target.pull_request() != Some(number)
                && let Some(last) = store.last_review(&other, i64::MAX).await?
                && last.head_sha == head
                && blocks(&last.conclusion)
            {
                let pull = self.repository.pull_request(number).await?;
                if pull.state == "open" && pull.head.sha == head {
                    return Ok(Some(number));
                }
            }
        }
        Ok(None)
    }

    /// A suggested change can only replace lines of one file.
    async fn suggest(&self, head: &str, fixes: &[Fix]) -> Result<()> {
        let Subject::PullRequest(number) = self.target.subject else { return Ok(()) };
        for (fix, body) in fixes.iter().filter_map(|fix| Some((fix, suggestion::render(fix)?))).take(MOST_SUGGESTIONS) {
            self.hold_lease().await?;
            let comment = FileComment { commit: head, path: &fix.replaces, lines: fix.lines_replaced, body: &body };
            match self.repository.set_file_comment(number, suggestion::MARKER, &comment).await {
                // GitHub refuses lines that its diff does not show, and the comment has the fix anyway.
                Err(error) if matches!(error.status(), Some(403 | 404 | 422)) => {
                    tracing::warn!(error = format!("{error:#}"), "cannot suggest a change")
                }
                other => other?,
            }
        }
        Ok(())
    }

    async fn comment(&self, body: &str, commenting: Commenting) -> Result<()> {
        let Subject::PullRequest(number) = self.target.subject else { return Ok(()) };
        let existing = self.repository.own_comments(number, MARKER).await?;
        self.hold_lease().await?;
        if existing.is_empty() && commenting == Commenting::OnlyToUpdate {
            return Ok(());
        }
        match self.repository.set_comment(number, &existing, body).await {
            // A locked conversation takes no comment, and the check must still have its verdict.
            Err(error) if error.status() == Some(403) => {
                tracing::warn!(error = format!("{error:#}"), "cannot comment")
            }
            other => other?,
        }
        Ok(())
    }
}

fn blocks(conclusion: &str) -> bool {
    [Conclusion::Failure, Conclusion::ActionRequired].map(Conclusion::name).contains(&conclusion)
}
