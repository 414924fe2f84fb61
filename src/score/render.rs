//! A score as text, and as one page with charts.

use askama::Template;

use super::Score;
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

impl Score {
    fn in_order(&self) -> Vec<(&'static str, &Tally)> {
        ORDER.into_iter().filter_map(|name| Some((name, self.reviewers.get(name)?))).collect()
    }

    fn charts(&self) -> [(&'static str, Vec<(&'static str, Share)>); 2] {
        let bars =
            |pick: fn(&Tally) -> Share| self.in_order().into_iter().map(|(name, tally)| (name, pick(tally))).collect();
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
            .map(|tally| tally.false_allow_of_all.high.max(tally.false_deny_of_all.high))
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
