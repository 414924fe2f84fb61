//! Carries out the commands on a pull request.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::Result;
use askama::Template;

use super::Service;
use super::command::{self, Command};
use super::explain::explain;
use super::standing::{Standing, is_about, origin, standing};
use crate::github::{Fault, Repository};
use crate::ledger::code;
use crate::store::{CommandState, Said, Target};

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
    author: Option<&str>,
) -> Result<()> {
    let mut commands = service.store.commands(target).await?;
    let mut permissions = HashMap::<String, String>::new();

    for index in 0..commands.len() {
        if commands[index].state != CommandState::Pending {
            continue;
        }
        let mut said = commands[index].clone();
        let permission = match permissions.entry(said.author.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(repository.permission(&said.author).await?),
        };
        said.state = CommandState::Refused;
        if permission == "admin" || permission == "write" {
            let may_override = permission == "admin" || author != Some(&said.author);
            let reply =
                carry_out(service, target, &mut said, &standing(&commands[..index], None), may_override).await?;
            // The comment may have been deleted, and a missing reaction is no reason to stop.
            if let Err(error) = repository
                .react(said.comment_id, if said.state == CommandState::Accepted { "+1" } else { "confused" })
                .await
                && Fault::status_of(&error).is_none_or(|status| status >= 500)
            {
                return Err(error);
            }
            if reply.shows_help || reply.page.is_some() || !reply.lines.is_empty() {
                let existing = repository.own_comments(target.number, &reply.marker).await?;
                repository.set_comment(target.number, &existing, &reply.to_string()).await?;
            }
        }
        tracing::info!(job = target.key(), author = said.author, state = ?said.state, "command");
        service.store.settle_command(target, &said).await?;
        commands[index] = said;
    }
    Ok(())
}

async fn carry_out(
    service: &Service,
    target: &Target,
    said: &mut Said,
    so_far: &Standing,
    may_override: bool,
) -> Result<Reply> {
    let mut reply = Reply {
        marker: format!("<!-- reply to {}.{} -->", said.comment_id, said.position),
        lines: Vec::new(),
        page: None,
        shows_help: false,
    };
    // The review that its author had in front of them.
    let seen = service.store.last_review(target, said.said_at).await?;
    let mut refusal = None;
    match command::parse(&said.line, &origin(said)) {
        Err(error) => (refusal, reply.shows_help) = (Some(format!("{error:#}")), true),
        Ok(Command::Help) => reply.shows_help = true,
        Ok(Command::Review) => service.store.outdate_reviews(target).await?,
        Ok(Command::Assume(_)) => {}
        Ok(Command::Forget(kind, object)) if !so_far.facts.iter().any(|fact| is_about(fact, kind, &object)) => {
            // It still counts, in case the comment that assumes the fact is delivered later.
            reply.lines.push(format!(
                "No {} of {} is assumed on this pull request. A committed fact is changed in the facts file.",
                code(kind),
                code(object)
            ));
        }
        Ok(Command::Forget(..)) => {}
        Ok(Command::Override(_)) if !may_override => {
            refusal = Some("an override must come from a writer who is not the author, or from an admin".into())
        }
        Ok(Command::Override(_)) => match seen.or(service.store.last_review(target, i64::MAX).await?) {
            Some(review) => said.sql_digest = review.sql_digest,
            None => {
                refusal = Some("there is no review to override yet; say it again when the check has finished".into())
            }
        },
        Ok(Command::Explain(id)) => {
            let report =
                service.store.last_review(target, i64::MAX).await?.map(|review| review.report).unwrap_or_default();
            (reply.lines, reply.page) = explain(&report, &id);
            refusal = (reply.lines.is_empty() && reply.page.is_none())
                .then(|| format!("{} is no id in the last review, and no rule", code(&id)));
        }
    }
    said.state = if refusal.is_some() { CommandState::Refused } else { CommandState::Accepted };
    reply.lines.extend(refusal.map(|refusal| format!("That did nothing: {refusal}.")));
    Ok(reply)
}
