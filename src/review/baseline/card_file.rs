//! Whether a committed card agrees with the database that was built.

use super::rebuilt::Rebuilt;
use crate::card::Card;
use crate::card::diff::{self, Difference, Properties};
use crate::engine::Extensions;
use crate::error::Result;
use crate::observation::{Gap, Stop, StopKind};
use crate::review::Machine;
use crate::review::plan::Schema;

/// Even a complete card that was written by hand need not state these.
const OPTIONAL_PROPERTIES: [&str; 4] = ["not_null", "generated", "identity", "generation"];

/// `gaps` are those that the configuration accepts.
pub fn compare(
    schema: &Schema,
    rebuilt: &Card,
    gaps: &[Gap],
    machine: Machine,
) -> Result<Option<Stop>> {
    let Some(card) = &schema.card_file else {
        return Ok(None);
    };
    let is_built_from_card = schema.source.card().is_some();
    let comparison = Comparison {
        written: diff::properties(card),
        actual: diff::properties(rebuilt),
        is_complete: card.complete,
        is_built_from_card,
    };
    let mut differences = comparison.differences(&comparison.written);
    // People write `int` where the server says `integer`, so the server must put the card in its own words too.
    if !differences.is_empty() && is_built_from_card {
        differences = comparison.differences(&comparison.actual);
    } else if !differences.is_empty() {
        let mut sandbox = Rebuilt::start(schema, machine, Extensions::All)?.sandbox;
        sandbox.build(card)?;
        differences = comparison.differences(&diff::properties(&*sandbox.read_card()?));
    }
    if !gaps.is_empty() {
        differences.retain(|difference| difference.right.is_some());
    }
    if differences.is_empty() {
        return Ok(None);
    }
    let text = format!(
        "The card file and the rebuilt database disagree: {}. Correct the card, or write it again with \
         `sqlvouch card export`. It is read from the base branch, so merge that first, by itself.",
        diff::describe(&differences, "on the card", "in the rebuilt database")
    );
    Ok(Some(Stop::new(StopKind::HashMismatch, text)))
}

struct Comparison {
    written: Properties,
    actual: Properties,
    is_complete: bool,
    is_built_from_card: bool,
}

impl Comparison {
    /// `normalised` is the card as a server states it.
    fn differences(&self, normalised: &Properties) -> Vec<Difference> {
        let mut stated = if self.is_complete {
            normalised.clone()
        } else {
            Properties::new()
        };
        for (key, written) in &self.written {
            // A flag has one spelling, so a server that gives another value disagrees.
            let value = if written.is_boolean() {
                written
            } else {
                normalised.get(key).unwrap_or(written)
            };
            stated.insert(key.clone(), value.clone());
        }
        let mut differences = diff::between(&stated, &self.actual);
        differences.retain(|difference| self.matters(difference));
        differences
    }

    fn matters(&self, difference: &Difference) -> bool {
        let Difference {
            object, property, ..
        } = difference;
        // A managed server has extensions that no migration made.
        if object.starts_with("extension ") && difference.right.is_none() {
            return false;
        }
        let is_written = self
            .written
            .contains_key(&(object.clone(), property.clone()));
        if self.is_complete {
            return is_written || !OPTIONAL_PROPERTIES.contains(&property.as_str());
        }
        // An excerpt may list some columns only, and refer to objects that it leaves out.
        let is_table_or_column = object.starts_with("table ") || object.starts_with("column ");
        is_written
            && property != diff::COLUMN_ORDER
            && (is_table_or_column || !self.is_built_from_card)
    }
}
