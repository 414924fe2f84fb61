//! A score as text, and as one page with charts.

use askama::Template;

use super::Score;
use super::fixtures::Fixture;
use super::tally::{Share, Tally};
use crate::report::escape::one_line;

const ORDER: [&str; 4] = ["baseline", "rules", "judge", "rules+judge"];
/// The width of a chart's bars at its full scale.
const CHART_WIDTH: f64 = 300.0;

#[derive(Template)]
#[template(path = "score.txt", escape = "none")]
struct Text<'a> {
    score: &'a Score,
}

#[derive(Template)]
#[template(path = "score.html")]
struct Page<'a> {
    score: &'a Score,
}

/// A draft on which a reviewer was wrong.
struct Mistake<'a> {
    fixture: &'a Fixture,
    /// Each reviewer, and whether it was wrong.
    reviewers: Vec<(&'static str, bool)>,
    /// What the rules found or asked.
    messages: &'a [String],
}

fn description(reviewer: &str) -> &'static str {
    match reviewer {
        "baseline" => {
            "A check that needs no schema: it denies what does not parse, writes, or has no LIMIT."
        }
        "rules" => "sqlvouch with no model.",
        "judge" => "The model alone.",
        _ => "sqlvouch with the judge on: a draft passes only if both allow it.",
    }
}

impl Score {
    /// The baseline is only there to compare with, so its mistakes alone do not list a draft.
    fn mistakes(&self) -> Vec<Mistake<'_>> {
        let mut mistakes = Vec::new();
        for (fixture, messages) in &self.labelled {
            let is_wrong = |tally: &Tally| {
                tally.false_allow.contains(&fixture.id) || tally.false_deny.contains(&fixture.id)
            };
            let reviewers: Vec<_> = self
                .in_order()
                .into_iter()
                .map(|(name, tally)| (name, is_wrong(tally)))
                .collect();
            if reviewers
                .iter()
                .any(|(name, is_wrong)| *is_wrong && *name != "baseline")
            {
                mistakes.push(Mistake {
                    fixture,
                    reviewers,
                    messages,
                });
            }
        }
        mistakes
    }

    fn in_order(&self) -> Vec<(&'static str, &Tally)> {
        ORDER
            .into_iter()
            .filter_map(|name| Some((name, self.reviewers.get(name)?)))
            .collect()
    }

    fn charts(&self) -> [(&'static str, Vec<(&'static str, Share)>); 2] {
        let bars = |pick: fn(&Tally) -> Share| {
            self.in_order()
                .into_iter()
                .map(|(name, tally)| (name, pick(tally)))
                .collect()
        };
        [
            ("False allows", bars(|tally| tally.false_allow_of_all)),
            ("False denies", bars(|tally| tally.false_deny_of_all)),
        ]
    }

    /// Both charts have one scale.
    fn width(&self, share: &f64) -> String {
        let widest = self
            .reviewers
            .values()
            .map(|tally| {
                tally
                    .false_allow_of_all
                    .high
                    .max(tally.false_deny_of_all.high)
            })
            .fold(0.01, f64::max);
        format!("{:.1}", share / widest * CHART_WIDTH)
    }

    pub fn to_text(&self) -> String {
        Text { score: self }.to_string()
    }

    pub fn to_html(&self) -> String {
        Page { score: self }.to_string()
    }
}
