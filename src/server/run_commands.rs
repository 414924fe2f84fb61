//! Carries out the commands on a pull request.

use std::collections::hash_map::{Entry, HashMap};

use askama::Template;

use super::Service;
use super::command::{self, Command};
use super::declarations::{Declarations, declarations, is_about, origin};
use super::error::Result;
use super::explain::explain;
use crate::github::Repository;
use crate::github::ids::PullNumber;
use crate::ledger::code;
use crate::store::{CommandState, StoredCommand, Target};

#[derive(Template)]
#[template(path = "reply.md")]
struct Reply {
    marker: String,
    lines: Vec<String>,
    page: Option<&'static str>,
    shows_help: bool,
}

/// Every step can be repeated, and a command is settled only after its answer is there.
pub(super) async fn pending(
    service: &Service,
    repository: &Repository,
    target: &Target,
    number: PullNumber,
    author: Option<&str>,
) -> Result<()> {
    let mut commands = service.store.commands(target).await?;
    let mut permissions = HashMap::<String, String>::new();

    for index in 0..commands.len() {
        if commands[index].state != CommandState::Pending {
            continue;
        }
        let mut stored = commands[index].clone();
        let permission = match permissions.entry(stored.author.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(repository.permission(&stored.author).await?),
        };
        stored.state = CommandState::Refused;
        if permission == "admin" || permission == "write" {
            let may_override = permission == "admin" || author != Some(&stored.author);
            let reply = carry_out(
                service,
                target,
                &mut stored,
                &declarations(&commands[..index], None),
                may_override,
            )
            .await?;
            // The comment may have been deleted, and a missing reaction is no reason to stop.
            let reaction = if stored.state == CommandState::Accepted {
                "+1"
            } else {
                "confused"
            };
            if let Err(error) = repository.react(stored.comment_id, reaction).await
                && error.status().is_none_or(|status| status >= 500)
            {
                return Err(error.into());
            }
            if reply.shows_help || reply.page.is_some() || !reply.lines.is_empty() {
                let existing = repository.own_comments(number, &reply.marker).await?;
                repository
                    .set_comment(number, &existing, &reply.to_string())
                    .await?;
            }
        }
        tracing::info!(job = target.key(), author = stored.author, state = ?stored.state, "command");
        service.store.settle_command(target, &stored).await?;
        commands[index] = stored;
    }
    Ok(())
}

async fn carry_out(
    service: &Service,
    target: &Target,
    stored: &mut StoredCommand,
    so_far: &Declarations,
    may_override: bool,
) -> Result<Reply> {
    let mut reply = Reply {
        marker: format!(
            "<!-- reply to {}.{} -->",
            stored.comment_id, stored.position
        ),
        lines: Vec::new(),
        page: None,
        shows_help: false,
    };
    let mut refusal = None;
    match command::parse(&stored.line, &origin(stored)) {
        Err(error) => {
            refusal = Some(format!("{error:#}"));
            reply.shows_help = true;
        }
        Ok(Command::Help) => reply.shows_help = true,
        Ok(Command::Review) => service.store.outdate_reviews(target).await?,
        Ok(Command::Assume(_)) => {}
        Ok(Command::Forget(kind, object))
            if !so_far
                .facts
                .iter()
                .any(|fact| is_about(fact, kind, &object)) =>
        {
            // It still counts, in case the comment that assumes the fact is delivered later.
            reply.lines.push(format!(
                "No {} of {} is assumed on this pull request. A committed fact is changed in the facts file.",
                code(kind),
                code(object)
            ));
        }
        Ok(Command::Forget(..)) => {}
        Ok(Command::Override(_)) if !may_override => {
            refusal = Some(
                "an override must come from a writer who is not the author, or from an admin"
                    .into(),
            )
        }
        Ok(Command::Override(_)) => {
            match service.store.review_on_show(target, stored.said_at).await? {
                Some(review) => stored.sql_digest = review.sql_digest,
                None => refusal = Some(
                    "there was no review to override yet; say it again when the check has finished"
                        .into(),
                ),
            }
        }
        Ok(Command::Explain(id)) => {
            let report = service
                .store
                .last_review(target)
                .await?
                .map(|review| review.report)
                .unwrap_or_default();
            let explanation = explain(&report, &id);
            if explanation.lines.is_empty() && explanation.page.is_none() {
                refusal = Some(format!(
                    "{} is no id in the last review, and no rule",
                    code(&id)
                ));
            }
            reply.lines = explanation.lines;
            reply.page = explanation.page;
        }
    }
    stored.state = if refusal.is_some() {
        CommandState::Refused
    } else {
        CommandState::Accepted
    };
    reply
        .lines
        .extend(refusal.map(|refusal| format!("That did nothing: {refusal}.")));
    Ok(reply)
}
