//! Ties the facts that people gave to the objects on the card.

use anyhow::{Result, bail};

use super::baseline::Site;
use crate::card::{Card, name};
use crate::ledger::facts::{DATABASE, Fact};
use crate::ledger::{Kind, code};

impl Site<'_> {
    /// Puts the facts' objects in the card's spelling. Returns a note for each assumed one that has no effect.
    pub fn resolve_facts(&mut self, card: &Card) -> Result<Vec<String>> {
        let mut resolved: Vec<Fact> = Vec::new();
        let mut set_aside = Vec::new();
        for mut fact in std::mem::take(&mut self.settings.facts) {
            if !resolve(&mut fact, card, &self.settings.search_path) && fact.assumed {
                set_aside.push(format!(
                    "The assumed {} names no table that {} has before this change.",
                    code(&fact),
                    code(self.database.name())
                ));
            }
            match resolved.iter().position(|known| known.contradicts(&fact)) {
                Some(at) if resolved[at].assumed => resolved[at] = fact,
                Some(at) if fact.assumed => set_aside.push(format!(
                    "The assumed {} is ignored: it contradicts {} at {}.",
                    code(&fact),
                    code(&resolved[at]),
                    code(&resolved[at].origin)
                )),
                Some(at) => {
                    bail!("{}: `{fact}` contradicts `{}` at {}", fact.origin, resolved[at], resolved[at].origin)
                }
                None => resolved.push(fact),
            }
        }
        self.settings.facts = resolved;
        Ok(set_aside)
    }
}

/// Returns whether the card has its object.
fn resolve(fact: &mut Fact, card: &Card, search_path: &[String]) -> bool {
    if fact.object == DATABASE {
        return true;
    }
    let written = name::canonical(&fact.object, 1);
    let mut candidates = vec![written.clone()];
    candidates.extend(search_path.iter().map(|schema| format!("{}.{written}", name::spell(schema))));
    let table_of =
        |object: &str| name::split_outside(object, '.').iter().take(2).copied().collect::<Vec<_>>().join(".");
    fact.object = candidates
        .iter()
        .find(|object| card.relation(&table_of(object)).is_some())
        .cloned()
        .unwrap_or_else(|| name::canonical(&written, 2));
    // `required_filter orders.tenant_id true` is `required_filter orders tenant_id`.
    if let (Kind::RequiredFilter, [_, _, column]) = (fact.kind, &name::parts(&fact.object)[..]) {
        (fact.value, fact.object) = (name::spell(column), table_of(&fact.object));
    }
    card.relation(&table_of(&fact.object)).is_some()
}
