//! One self-contained HTML page for a review.

use askama::Template;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use super::summary::{Summary, in_order_of_ids};
use super::{assume_option, gist, icon, shortened, totals};
use crate::ledger::Severity;
use crate::review::{Conclusion, Effect, Review, Reviewed};

/// The one script of the page.
const COPYING: &str = include_str!("../../templates/copy.js");
const OUTDATED: &str = r#"<p class="notice">There is a newer review of this change. Open it from the check on GitHub.</p>"#;

/// What the App knows of a review, and the command line does not.
pub struct Served<'a> {
    /// Such as `acme/shop, pull request 7`.
    pub change: String,
    pub commit: &'a str,
    pub overridden: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "review.html")]
struct Page<'a> {
    summary: Summary<'a>,
    served: Option<Served<'a>>,
    download: String,
    timelines: Vec<Timeline<'a>>,
}

impl Page<'_> {
    /// The colour of the check.
    fn class(&self) -> &'static str {
        match self.summary.conclusion() {
            Conclusion::Failure => "fail",
            Conclusion::ActionRequired => "held",
            Conclusion::Neutral => "neutral",
            Conclusion::Success => "pass",
        }
    }

    /// What to do with an answer, and the text for it.
    fn way_to_answer(&self, fact: &str) -> (&'static str, String) {
        if self.served.is_some() {
            (
                "Then comment on the pull request, with your answer in it:",
                format!("/sqlvouch assume {fact}"),
            )
        } else {
            (
                "Then review again with this option, with your answer in it:",
                assume_option(fact),
            )
        }
    }
}

/// The locks that one file's statements hold: a row for each statement, a column for each relation.
struct Timeline<'a> {
    statements: &'a [Reviewed],
    relations: Vec<&'a str>,
}

impl Timeline<'_> {
    /// The mode, and a class that says whether it blocks writes and whether it is held over from before.
    fn cell(&self, statement: &Reviewed, relation: &str) -> (String, String) {
        let Some(lock) = statement
            .locks
            .iter()
            .find(|lock| *lock.relation == *relation)
        else {
            return Default::default();
        };
        let class = format!(
            "lock {} {}",
            if lock.mode.blocks_writes() {
                "blocks"
            } else {
                "weak"
            },
            if lock.since.is_some() {
                "kept"
            } else {
                "taken"
            }
        );
        (lock.mode.to_string(), class)
    }
}

/// For a header that lets the page's own script run, and no other.
pub fn script_hash() -> String {
    format!("sha256-{}", STANDARD.encode(Sha256::digest(COPYING)))
}

/// For a stored page, of this release or an earlier one.
pub fn marked_as_outdated(page: &str) -> String {
    page.replacen("<main>", &format!("<main>{OUTDATED}"), 1)
}

pub fn render(review: &Review, served: Option<Served>) -> String {
    let timeline = |statements| {
        let relations: std::collections::BTreeSet<&str> = <[Reviewed]>::iter(statements)
            .flat_map(|one| &one.locks)
            .map(|lock| &*lock.relation)
            .collect();
        (!relations.is_empty()).then(|| Timeline {
            statements,
            relations: relations.into_iter().collect(),
        })
    };
    let timelines = review
        .statements
        .chunk_by(|one, next| one.path == next.path)
        .filter_map(timeline)
        .collect();
    let summary = Summary::of(review, served.as_ref().and_then(|served| served.overridden));
    Page {
        summary,
        served,
        download: STANDARD.encode(serde_json::json!(review).to_string()),
        timelines,
    }
    .to_string()
}
