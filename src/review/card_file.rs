//! A committed card beside the database that was built: where they differ, and what the card leaves unsaid.

use std::sync::Arc;

use anyhow::Result;

use super::Scope;
use super::baseline::Site;
use crate::card::Card;
use crate::card::diff::{self, Difference};
use crate::ledger::code;

impl Site<'_> {
    /// Where the card file says something else than the rebuilt database.
    pub fn card_differences(&self, rebuilt: &Card) -> Result<Vec<Difference>> {
        let Some(card) = &self.card else { return Ok(Vec::new()) };
        let (written, actual) = (diff::properties(card), diff::properties(rebuilt));
        let compare = |respelled: &diff::Properties| {
            let mut stated = if card.complete { respelled.clone() } else { diff::Properties::new() };
            stated.extend(written.iter().map(|(key, value)| {
                (key.clone(), respelled.get(key).filter(|_| !value.is_boolean()).unwrap_or(value).clone())
            }));
            let mut differences = diff::between(&stated, &actual);
            let may_be_left_out = |property: &str| {
                !card.complete || ["not_null", "generated", "identity", "generation"].contains(&property)
            };
            differences.retain(|it| {
                written.contains_key(&(it.object.clone(), it.property.clone())) || !may_be_left_out(&it.property)
            });
            // An excerpt may list some columns only, and refer to objects that it leaves out.
            let is_core = |it: &Difference| it.object.starts_with("table ") || it.object.starts_with("column ");
            differences
                .retain(|it| card.complete || it.property != diff::COLUMN_ORDER && (is_core(it) || !self.is_card_only));
            differences
        };
        let differences = compare(&written);
        if differences.is_empty() || self.is_card_only {
            return Ok(if differences.is_empty() { differences } else { compare(&actual) });
        }
        // People write `int` where the server says `integer`, so the server must spell the card too.
        let (respelled, _) = self.start()?.stage.rebuild(card)?;
        Ok(compare(&diff::properties(&respelled)))
    }

    /// A card that a change leaves behind holds the next change, whose author did nothing wrong.
    pub fn outdated_card(&self, before: &Card, after: &Card) -> Option<String> {
        let path = self.database.config.card.as_ref().filter(|path| !self.request.changed.contains(*path))?;
        let is_beside_history = !self.is_card_only && self.database.config.schema.is_empty();
        let is_compared = self.request.scope == Scope::Branch && self.card.as_ref()?.complete && is_beside_history;
        (is_compared && before != after).then(|| format!("This changes the schema and not the card {}. Write it again with `sqlvouch card export`, or the next review is held.", code(path)))
    }

    /// A built database has flags where the card file has none, and the rules must not take them for facts.
    pub fn as_known(&self, card: &Arc<Card>) -> Arc<Card> {
        let Some(written) = self.card.as_ref().filter(|_| self.is_card_only) else { return card.clone() };
        let mut known = Card::clone(card);
        for (name, table) in &written.tables {
            for column in table.columns.iter().filter(|column| column.not_null.is_none()) {
                let built = known
                    .tables
                    .get_mut(name)
                    .map(Arc::make_mut)
                    .and_then(|table| table.columns.iter_mut().find(|built| built.name == column.name));
                if let Some(built) = built.filter(|built| built.not_null == Some(false)) {
                    built.not_null = None;
                }
            }
        }
        Arc::new(known)
    }
}
