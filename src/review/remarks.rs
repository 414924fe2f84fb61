//! What a stage has to say that belongs in no ledger.

use super::{Effect, Unreviewed};
use crate::ledger::code;

#[derive(Clone, Default)]
pub struct Remarks {
    pub not_reviewed: Vec<Unreviewed>,
    /// Files that were read, and in which there is nothing to judge.
    pub passed: Vec<String>,
    pub notes: Vec<String>,
}

impl Remarks {
    pub fn not_reviewed(&mut self, path: &str, effect: Effect, reason: impl Into<String>) {
        self.not_reviewed.push(Unreviewed {
            path: path.to_owned(),
            reason: reason.into(),
            effect,
        });
    }

    pub fn cannot_read(&mut self, path: &str, effect: Effect, cause: &str) {
        self.not_reviewed(path, effect, format!("it cannot be read: {}", code(cause)));
    }

    pub fn pass(&mut self, path: &str) {
        if !self.passed.iter().any(|passed| passed == path) {
            self.passed.push(path.to_owned());
        }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.not_reviewed.extend(other.not_reviewed.iter().cloned());
        for path in &other.passed {
            self.pass(path);
        }
        for note in &other.notes {
            self.note(note);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.not_reviewed.is_empty() && self.passed.is_empty() && self.notes.is_empty()
    }
}
