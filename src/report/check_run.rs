//! The output of a check run.

use askama::Template;
use serde::Serialize;

use super::escape::one_line;
use super::summary::Summary;
use super::{questions, shortened, totals};
use crate::ledger::Severity;
use crate::review::{Effect, Review};

/// Each fifty cost a request.
const MOST_ANNOTATIONS: usize = 200;

#[derive(Clone, Debug, Serialize)]
pub struct Annotation {
    path: String,
    start_line: usize,
    end_line: usize,
    annotation_level: String,
    title: String,
    message: String,
}

#[derive(Template)]
#[template(path = "check_summary.md")]
struct Text<'a> {
    title: &'a str,
    review: &'a Review,
    overridden: Option<&'a str>,
}

pub fn title(review: &Review, overridden: Option<&str>) -> String {
    if review.is_empty() && overridden.is_none() {
        return "No SQL in this change".into();
    }
    Summary::of(review, overridden).title()
}

pub fn summary(title: &str, review: &Review, overridden: Option<&str>) -> String {
    Text {
        title,
        review,
        overridden,
    }
    .to_string()
}

/// GitHub shows these as plain text.
pub fn annotations(review: &Review) -> Vec<Annotation> {
    let annotation =
        |path: &str, (start_line, end_line), level: &str, title: &str, message: String| {
            Annotation {
                path: path.to_owned(),
                start_line,
                end_line,
                annotation_level: level.to_owned(),
                title: title.to_owned(),
                message: shortened(&one_line(&message), 4000),
            }
        };
    let mut all = Vec::new();
    for (subject, finding) in Summary::of(review, None).findings {
        let level = match finding.severity {
            Severity::Blocking => "failure",
            Severity::Warning => "warning",
            Severity::Note => "notice",
        };
        let message = format!(
            "{} ({} cites {})",
            finding.message,
            finding.id,
            finding.depends_on.join(", ")
        );
        all.push(annotation(
            subject.path,
            subject.lines(finding.span),
            level,
            finding.claim.0,
            message,
        ));
    }
    for asked in questions(review)
        .iter()
        .filter(|asked| asked.question.deciding)
    {
        all.extend(asked.subjects.iter().map(|subject| {
            annotation(
                subject.path,
                subject.lines(None),
                "warning",
                "held",
                asked.question.text.clone(),
            )
        }));
    }
    all.truncate(MOST_ANNOTATIONS);
    all
}
