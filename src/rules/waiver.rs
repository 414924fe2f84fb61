//! `-- sqlvouch: allow RULE REASON`.

use crate::change::Settings;
use crate::ledger::{Entry, Kind, Ledger, Question, Source, code};
use crate::sql::directive::Directive;

pub struct Waiver {
    pub rule: &'static str,
    pub reason: String,
    place: String,
}

impl Waiver {
    pub fn entry(&self) -> Entry {
        Entry::new(Source::Human, Kind::Waiver, self.rule).value(&self.reason).origin(&self.place)
    }
}

pub fn line(rule: &str) -> String {
    format!("-- sqlvouch: allow {rule} REASON")
}

/// A directive that has no effect leaves a question that says why.
pub fn read(
    directives: impl Iterator<Item = Directive>,
    place: &str,
    settings: &Settings,
    ledger: &mut Ledger,
) -> Vec<Waiver> {
    let mut waivers = Vec::new();
    for directive in directives {
        let (name, fault) = match directive {
            Directive::Allow { rule, reason } => match super::named(&rule) {
                Err(_) => (rule, "there is no such rule"),
                Ok(known) if !known.can_be_excused() => (rule, "that rule cannot be waived"),
                Ok(_) if reason == "REASON" => (rule, "a waiver needs a reason in place of `REASON`"),
                Ok(_) if reason.is_empty() => (rule, "a waiver needs a reason after the rule's name"),
                Ok(_) if settings.second_person => {
                    (rule, "`second_person` is on, so another person must override the check")
                }
                Ok(known) => {
                    waivers.push(Waiver { rule: known.name, reason, place: place.into() });
                    continue;
                }
            },
            Directive::Unknown(words) => (words, "the directives are `allow`, `card` and `no-transaction`"),
            Directive::NoTransaction | Directive::Card(_) => continue,
        };
        ledger.ask(Question {
            name: format!("directive_{name}"),
            text: format!("The comment about {} has no effect: {fault}.", code(&name)),
            ..Question::default()
        });
    }
    waivers
}
