//! A finding before it has an id.

use std::ops::Range;

use crate::card::name::QualifiedName;
use crate::ledger::{Entry, Severity, Snippet, Use};
use crate::rules::wait::Wait;

/// For a finding that is about the statement or the file as such, and about no object of the schema.
pub const THE_STATEMENT: [&str; 0] = [];

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub severity: Severity,
    /// What it is about. The checker refuses it unless it cites a row about each.
    pub objects: Vec<QualifiedName>,
    pub message: String,
    /// What to do, where the rule's page does not fit this statement.
    pub advice: Option<String>,
    pub wait: Option<Wait>,
    pub snippets: Vec<Snippet>,
    pub span: Option<Range<usize>>,
    pub uses: Vec<Use>,
}

/// A claim, and the rows that its rule had read when it made it.
#[derive(Clone, Debug)]
pub struct CitedClaim {
    pub claim: Claim,
    rows: Vec<Entry>,
}

impl Claim {
    pub fn new(
        severity: Severity,
        objects: impl IntoIterator<Item = impl AsRef<str>>,
        message: impl Into<String>,
    ) -> Self {
        let mut objects: Vec<QualifiedName> = objects
            .into_iter()
            .map(|object| object.as_ref().into())
            .collect();
        objects.sort();
        objects.dedup();
        Self {
            severity,
            objects,
            message: message.into(),
            advice: None,
            wait: None,
            snippets: Vec::new(),
            span: None,
            uses: Vec::new(),
        }
    }

    pub fn of_wait(
        severity: Severity,
        objects: impl IntoIterator<Item = impl AsRef<str>>,
        wait: Wait,
    ) -> Self {
        let message = wait.sentence("it");
        Self {
            wait: Some(wait),
            ..Self::new(severity, objects, message)
        }
    }

    pub fn with_advice(self, advice: impl Into<String>) -> Self {
        Self {
            advice: Some(advice.into()),
            ..self
        }
    }

    pub fn with_uses<'a>(self, uses: impl IntoIterator<Item = &'a Use>) -> Self {
        Self {
            uses: uses.into_iter().cloned().collect(),
            ..self
        }
    }

    /// Adds text to paste, such as a query or a waiver.
    pub fn with_snippet(mut self, text: String) -> Self {
        self.snippets.push(Snippet { path: None, text });
        self
    }
}

impl CitedClaim {
    pub(super) fn new(claim: Claim, rows: &[Entry]) -> Self {
        Self {
            claim,
            rows: rows.to_vec(),
        }
    }

    pub fn rows(&self) -> &[Entry] {
        &self.rows
    }

    pub fn cite(&mut self, row: Entry) {
        self.rows.push(row);
    }

    /// Takes over the objects of another claim, and all that it cites and shows.
    pub fn join(&mut self, other: Self) {
        self.claim.uses.extend(other.claim.uses);
        for snippet in other.claim.snippets {
            if !self.claim.snippets.contains(&snippet) {
                self.claim.snippets.push(snippet);
            }
        }
        self.rows.extend(other.rows);
        self.claim.objects.extend(other.claim.objects);
        self.claim.objects.sort();
        self.claim.objects.dedup();
    }

    /// Takes over the objects of a claim that was made at another place, with the rows about them.
    pub fn absorb(&mut self, other: Self, place: &str) {
        for object in other.claim.objects {
            if !self.claim.objects.contains(&object) {
                let about_it = other.rows.iter().filter(|row| row.object == *object);
                self.rows.extend(about_it.map(|row| Entry {
                    origin: row.origin.clone().or(Some(place.into())),
                    ..row.clone()
                }));
                self.claim.objects.push(object);
            }
        }
        self.claim.objects.sort();
    }
}
