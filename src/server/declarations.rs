//! What the accepted commands on a pull request add up to: its assumed facts.

use super::command::{self, Command};
use crate::card::name;
use crate::ledger::facts::Fact;
use crate::ledger::{Kind, code};
use crate::store::{CommandState, StoredCommand};

#[derive(Default)]
pub struct Declarations {
    pub facts: Vec<Fact>,
    pub notes: Vec<String>,
}

pub fn origin(stored: &StoredCommand) -> String {
    format!(
        "{} at {}",
        stored.author,
        chrono::DateTime::from_timestamp_millis(stored.said_at)
            .unwrap_or_default()
            .format("%Y-%m-%d %H:%M UTC")
    )
}

pub fn is_about(fact: &Fact, kind: Kind, object: &str) -> bool {
    let normalised = |object: &str| {
        name::canonical(object, 1)
            .trim_start_matches("public.")
            .to_owned()
    };
    fact.kind == kind
        && (fact.is_about_the_database() || normalised(&fact.object) == normalised(object))
}

/// `ignored` is the author, where a second person must speak.
pub fn declarations(commands: &[StoredCommand], ignored: Option<&str>) -> Declarations {
    let mut declared = Declarations::default();
    for stored in commands
        .iter()
        .filter(|stored| stored.state == CommandState::Accepted)
    {
        match command::parse(&stored.line, &origin(stored)) {
            Ok(Command::Assume(_) | Command::Forget(..)) if ignored == Some(&stored.author) => {
                declared.notes.push(format!(
                    "`second_person` is on, so the author's own {} is ignored.",
                    code(&stored.line)
                ));
            }
            Ok(Command::Assume(fact)) => {
                let adds = matches!(fact.kind, Kind::Note | Kind::RequiredFilter);
                declared.facts.retain(|old| {
                    !is_about(old, fact.kind, &fact.object) || adds && old.value != fact.value
                });
                declared.facts.push(fact);
            }
            Ok(Command::Forget(kind, object)) => {
                declared.facts.retain(|fact| !is_about(fact, kind, &object))
            }
            _ => {}
        }
    }
    declared
}
