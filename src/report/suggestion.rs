//! A fix as a suggested change, which GitHub commits with one click.

use askama::Template;

use super::escape::fenced;
use crate::review::Fix;

pub const MARKER: &str = "<!-- sqlvouch fix -->";
/// GitHub's limit is 65,536 characters, and a suggestion cannot be cut.
const MOST_BYTES: usize = 56_000;

#[derive(Template)]
#[template(path = "suggestion.md")]
struct Suggestion<'a> {
    fix: &'a Fix,
    block: String,
}

/// `None` unless the fix stays within one file.
pub fn render(fix: &Fix) -> Option<String> {
    let [edit] = &fix.edits[..] else { return None };
    let body = Suggestion { fix, block: fenced("suggestion", &edit.text) }.to_string();
    (body.len() <= MOST_BYTES).then_some(body)
}
