//! The two model passes. A model supplies enum values, ids and identifiers, and never a fact or a sentence.

mod client;
mod judge;
mod propose;

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use serde::de::DeserializeOwned;

use crate::card::Card;
use crate::ledger::Ledger;
use crate::sql::Statement;
pub use client::{Endpoint, Model, Trouble};

/// A prompt that is cut in silence would give an answer about another statement.
const LONGEST_STATEMENT: usize = 20_000;

/// What a prompt is about: one statement, and the tables that it touches.
pub struct Brief<'a> {
    pub statement: &'a Statement,
    pub card: &'a Card,
    pub tables: &'a BTreeSet<String>,
}

#[derive(Template)]
#[template(path = "prompts/free_form.txt", escape = "none")]
struct FreeForm;

impl Brief<'_> {
    /// As JSON, so that nothing in the SQL can pass for part of the prompt.
    fn data(&self, ledger: &Ledger) -> Result<String, Trouble> {
        if self.statement.text.len() > LONGEST_STATEMENT {
            return Err(Trouble::TooLong);
        }
        let excerpt: BTreeMap<_, _> = self
            .tables
            .iter()
            .filter_map(|table| Some((table, self.card.relation(table)?)))
            .collect();
        // Numbered within the statement, and without places, so that a cached reply fits wherever the statement moves.
        let given = ledger
            .assumptions
            .iter()
            .filter(|row| !row.entry.is_guessed());
        let place = self.statement.place();
        let rows = (1..).zip(given).map(|(number, row)| {
            let object = if row.entry.object == place { "statement" } else { &row.entry.object };
            serde_json::json!({ "id": format!("A{number}"), "kind": row.entry.kind, "object": object, "value": row.entry.value })
        });
        Ok(serde_json::json!({ "statement": self.statement.text, "card": excerpt, "ledger": rows.collect::<Vec<_>>() })
            .to_string())
    }
}

impl Model {
    /// Unchecked prose, for the author's terminal alone.
    pub fn free_form(&self, brief: &Brief, ledger: &Ledger) -> Result<String, Trouble> {
        self.complete(
            &FreeForm.to_string(),
            &brief.data(ledger)?,
            None,
            0,
            |text| (!text.trim().is_empty()).then(|| text.to_owned()),
        )
    }
}

/// The first JSON object of the wanted shape, after any thinking and inside any fence.
fn parse_reply<T: DeserializeOwned>(reply: &str) -> Option<T> {
    let answer = reply.rsplit("</think>").next()?;
    let mut starts = answer.match_indices('{').take(20);
    starts.find_map(|(start, _)| {
        serde_json::Deserializer::from_str(&answer[start..])
            .into_iter()
            .next()?
            .ok()
    })
}
