//! Carries out the commands on a pull request, and says what stands after them.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::Result;
use askama::Template;
use serde_json::Value;

use super::Service;
use super::command::{self, Command};
use crate::card::name;
use crate::github::Repository;
use crate::ledger::facts::{DATABASE, Fact};
use crate::ledger::{Kind, code};
use crate::rules;
use crate::store::{CommandState, Said, Target};

#[derive(Template)]
#[template(path = "reply.md")]
struct Reply {
    marker: String,
    lines: Vec<String>,
    page: Option<&'static str>,
    shows_help: bool,
}

/// What the accepted commands add up to.
#[derive(Default)]
pub struct Standing {
    pub facts: Vec<Fact>,
    /// The digest of the SQL that each is for, and who said it and why.
    overrides: Vec<(String, String)>,
    pub notes: Vec<String>,
}

impl Standing {
    pub fn override_of(&self, sql_digest: &str) -> Option<String> {
        self.overrides.iter().rfind(|(digest, _)| digest == sql_digest).map(|(_, by)| by.clone())
    }
}

fn origin(said: &Said) -> String {
    format!(
        "{} at {}",
        said.author,
        chrono::DateTime::from_timestamp_millis(said.said_at).unwrap_or_default().format("%Y-%m-%d %H:%M UTC")
    )
}

fn is_about(fact: &Fact, kind: Kind, object: &str) -> bool {
    let spelled = |object: &str| name::canonical(object, 1).trim_start_matches("public.").to_owned();
    fact.kind == kind && (fact.object == DATABASE || spelled(&fact.object) == spelled(object))
}

/// `ignored` is the author, where a second person must speak.
pub fn standing(commands: &[Said], ignored: Option<&str>) -> Standing {
    let mut standing = Standing::default();
    for said in commands.iter().filter(|said| said.state == CommandState::Accepted) {
        match command::parse(&said.line, &origin(said)) {
            Ok(Command::Assume(_) | Command::Forget(..)) if ignored == Some(&said.author) => {
                standing
                    .notes
                    .push(format!("`second_person` is on, so the author's own {} is ignored.", code(&said.line)));
            }
            Ok(Command::Assume(fact)) => {
                let adds = matches!(fact.kind, Kind::Note | Kind::RequiredFilter);
                standing.facts.retain(|old| !is_about(old, fact.kind, &fact.object) || adds && old.value != fact.value);
                standing.facts.push(fact);
            }
            Ok(Command::Forget(kind, object)) => standing.facts.retain(|fact| !is_about(fact, kind, &object)),
            Ok(Command::Override(reason)) => {
                standing.overrides.push((said.sql_digest.clone(), format!("{}: {}", code(origin(said)), code(reason))))
            }
            _ => {}
        }
    }
    standing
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
                && crate::github::Fault::status_of(&error).is_none_or(|status| status >= 500)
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
            explain(&report, &id, &mut reply);
            refusal = (reply.lines.is_empty() && reply.page.is_none())
                .then(|| format!("{} is no id in the last review, and no rule", code(&id)));
        }
    }
    said.state = if refusal.is_some() { CommandState::Refused } else { CommandState::Accepted };
    reply.lines.extend(refusal.map(|refusal| format!("That did nothing: {refusal}.")));
    Ok(reply)
}

fn explain(report: &Value, id: &str, reply: &mut Reply) {
    let find = |list: &str, id: &str| {
        let ledgers = ["statements", "files"]
            .into_iter()
            .filter_map(|part| report[part].as_array())
            .flatten()
            .map(|subject| &subject["ledger"]);
        ledgers
            .filter_map(|ledger| ledger[list].as_array())
            .flatten()
            .find(|item| item["id"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(id)))
    };
    let text = |item: &Value, key: &str| item[key].as_str().unwrap_or_default().to_owned();
    let describe = |row: &Value| {
        let optional =
            |key, lead: &str| row[key].as_str().map_or(String::new(), |value| format!("{lead}{}", code(value)));
        let [id, kind, confidence, source] = ["id", "kind", "confidence", "source"].map(|key| text(row, key));
        format!(
            "{id}: {kind} of {}{} ({confidence}, source {source}{}).",
            code(text(row, "object")),
            optional("value", " is "),
            optional("origin", ", from ")
        )
    };
    reply.lines.extend(find("assumptions", id).map(describe));
    let finding = find("findings", id);
    if let Some(finding) = finding {
        reply.lines.push(format!("{}: {}", text(finding, "id"), text(finding, "message")));
        let cited = finding["depends_on"]
            .as_array()
            .into_iter()
            .flatten()
            .take(20)
            .filter_map(|id| find("assumptions", id.as_str()?));
        reply.lines.extend(cited.map(describe));
    }
    reply.page =
        rules::named(&finding.map_or(id.to_owned(), |finding| text(finding, "claim"))).ok().map(|rule| rule.page);
}
