//! What the accepted commands on a pull request add up to.

use super::command::{self, Command};
use crate::card::name;
use crate::ledger::facts::{DATABASE, Fact};
use crate::ledger::{Kind, code};
use crate::store::{CommandState, Said};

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

pub fn origin(said: &Said) -> String {
    format!(
        "{} at {}",
        said.author,
        chrono::DateTime::from_timestamp_millis(said.said_at).unwrap_or_default().format("%Y-%m-%d %H:%M UTC")
    )
}

pub fn is_about(fact: &Fact, kind: Kind, object: &str) -> bool {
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
