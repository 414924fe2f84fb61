//! One self-contained HTML page for a review.

use askama::Template;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{gist, headline, subjects, totals};
use crate::review::{Review, Reviewed, Verdict};

#[derive(Template)]
#[template(path = "review.html")]
struct Page<'a> {
    review: &'a Review,
    download: String,
    timelines: Vec<Timeline<'a>>,
}

/// The locks that one file's statements hold: a row for each statement, a column for each relation.
struct Timeline<'a> {
    statements: &'a [Reviewed],
    relations: Vec<&'a str>,
}

impl Timeline<'_> {
    /// The mode, and a class that says whether it blocks writes and whether it is held over from before.
    fn cell(&self, statement: &Reviewed, relation: &str) -> (String, String) {
        let Some(lock) = statement.locks.iter().find(|lock| *lock.relation == *relation) else {
            return Default::default();
        };
        let class = format!(
            "lock {} {}",
            if lock.mode.blocks_writes() { "blocks" } else { "weak" },
            if lock.since.is_some() { "kept" } else { "taken" }
        );
        (lock.mode.to_string(), class)
    }
}

/// A message in parts, of which every second is code.
pub(super) fn parts(message: &str) -> Vec<(bool, &str)> {
    message.split('`').enumerate().map(|(index, part)| (index % 2 == 1, part)).collect()
}

pub fn render(review: &Review) -> String {
    let timeline = |statements| {
        let relations: std::collections::BTreeSet<&str> =
            <[Reviewed]>::iter(statements).flat_map(|one| &one.locks).map(|lock| &*lock.relation).collect();
        (!relations.is_empty()).then(|| Timeline { statements, relations: relations.into_iter().collect() })
    };
    let timelines = review.statements.chunk_by(|one, next| one.path == next.path).filter_map(timeline).collect();
    Page { review, download: STANDARD.encode(serde_json::json!(review).to_string()), timelines }.to_string()
}
