//! The pull request comment, in its two shapes.

use askama::Template;

use super::escape::{cell, fenced};
use super::{Asked, Subject, counted, findings, gist, headline, questions, shortened, subjects, totals};
use crate::ledger::{Finding, Row, Severity, Snippet, code, code_list};
use crate::observation::SqlState;
use crate::project::config::Mode;
use crate::project::path::is_sql;
use crate::review::{Effect, Review, Reviewed, Route, Unreviewed, Verdict};

/// Ours is the comment by the App that starts with this.
pub const MARKER: &str = "<!-- sqlvouch -->";
/// GitHub's limit is 65,536 characters. This leaves room for what the service adds.
const MOST_BYTES: usize = 56_000;
const MOST_ITEMS: usize = 128;
const LONGEST_SNIPPET: usize = 12_000;

/// A review with at most `limit` items in each list.
struct View<'a> {
    review: &'a Review,
    limit: usize,
    findings: &'a [(Subject<'a>, &'a Finding)],
    questions: &'a [Asked<'a>],
    overridden: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "findings.md")]
struct FindingsComment<'a> {
    view: &'a View<'a>,
}

#[derive(Template)]
#[template(path = "unknowns.md")]
struct UnknownsComment<'a> {
    view: &'a View<'a>,
}

/// `overridden` says who overrode the check, and why.
pub fn render(review: &Review, overridden: Option<&str>) -> String {
    let (findings, questions) = (findings(review), questions(review));
    let mut view = View { review, limit: MOST_ITEMS, findings: &findings, questions: &questions, overridden };
    loop {
        let text = if review.verdict == Verdict::Held {
            UnknownsComment { view: &view }.to_string()
        } else {
            FindingsComment { view: &view }.to_string()
        };
        if text.len() <= MOST_BYTES || view.limit == 0 {
            return text.trim_end().to_owned() + "\n";
        }
        view.limit = view.limit * 2 / 3;
    }
}

impl<'a> View<'a> {
    fn first<'b, T>(&self, items: &'b [T]) -> &'b [T] {
        &items[..items.len().min(self.limit)]
    }

    fn left_out(&self, count: usize, noun: &str) -> Option<String> {
        (count > self.limit).then(|| {
            format!(
                "{} of {count} left out for length. `sqlvouch review` shows all.",
                counted(count - self.limit, noun)
            )
        })
    }

    fn headline(&self) -> String {
        let word: Vec<&str> = self.review.on_the_word_of.iter().take(2).map(String::as_str).collect();
        let more = if self.review.on_the_word_of.len() > 2 { ", and others" } else { "" };
        let on_word = if word.is_empty() || self.review.verdict != Verdict::Pass {
            String::new()
        } else {
            format!(", on the word of {}{more}", shortened(&word.join(" and "), 400))
        };
        headline(self.review) + &on_word
    }

    fn is_advisory(&self) -> bool {
        self.review.mode == Mode::Advisory && self.review.verdict != Verdict::Pass
    }

    fn has_unread(&self) -> bool {
        self.review.not_reviewed.iter().any(|file| file.effect != Effect::None)
    }

    /// The one mention that is live. It comes from the base branch's configuration.
    fn owner(&self) -> Option<&str> {
        let is_handle = |owner: &&str| {
            owner
                .strip_prefix('@')
                .is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-/_".contains(c)))
        };
        let is_needed = |one: &Reviewed| {
            one.route == Route::Refused
                || one.verdict == Verdict::Fail
                    && one.run.as_ref().is_some_and(|run| run.sqlstate == Some(SqlState::INSUFFICIENT_PRIVILEGE))
        };
        if !self.review.statements.iter().any(is_needed) {
            return None;
        }
        self.review.owner.as_deref().filter(is_handle)
    }

    fn deciding(&self, deciding: bool) -> Vec<&Asked<'a>> {
        self.questions
            .iter()
            .filter(|asked| asked.question.deciding == deciding && !asked.is_about_all_sizes())
            .collect()
    }

    fn all_sizes(&self) -> Option<&Asked<'a>> {
        self.questions.iter().find(|asked| asked.is_about_all_sizes())
    }

    fn unreviewed(&self) -> &[Unreviewed] {
        &self.review.not_reviewed
    }

    fn notes(&self) -> Vec<String> {
        let word = self.review.on_the_word_of.iter().map(|word| format!("It rests on {word}."));
        self.review
            .notes
            .iter()
            .cloned()
            .chain(word)
            .take(self.limit.max(2))
            .map(|note| shortened(&note, 1500))
            .collect()
    }

    /// Rows that a shown finding cites come first, then those of the worst statements.
    fn rows(&self) -> (Vec<&Row>, usize) {
        let cited = self.first(self.findings).iter().flat_map(|(subject, finding)| {
            subject.ledger.assumptions.iter().filter(|row| finding.depends_on.contains(&row.id))
        });
        let mut worst_first: Vec<Subject> = subjects(self.review).collect();
        worst_first.sort_by_key(|subject| subject.verdict);
        let mut seen = std::collections::HashSet::new();
        let mut rows: Vec<&Row> = cited
            .chain(worst_first.into_iter().flat_map(|subject| &subject.ledger.assumptions))
            .filter(|row| seen.insert(&row.id))
            .collect();
        let total = rows.len();
        rows.truncate(self.limit * 3);
        rows.sort_by_key(|row| (row.id.len(), &row.id));
        (rows, total)
    }

    fn statements(&self, keep: fn(&Reviewed) -> bool) -> Vec<&Reviewed> {
        self.review.statements.iter().filter(|one| keep(one)).collect()
    }

    fn runs(&self) -> Vec<&Reviewed> {
        self.statements(|one| one.run.is_some())
    }

    fn passing(&self) -> Vec<&Reviewed> {
        self.statements(|one| one.verdict == Verdict::Pass)
    }
}

fn icon(severity: &Severity) -> &'static str {
    match severity {
        Severity::Blocking => "❌",
        Severity::Warning => "⚠️",
        Severity::Note => "ℹ️",
    }
}

fn place_of(subject: &Subject, finding: &Finding) -> String {
    code(
        subject
            .statement
            .map_or(subject.path.to_owned(), |_| format!("{}:{}", subject.path, subject.lines(finding.span).0)),
    )
}

fn places(asked: &Asked) -> String {
    code_list(asked.subjects.iter().map(Subject::place))
}

fn excerpt(subject: &Subject) -> Option<String> {
    let mut lines = subject.statement?.text.lines();
    let shown: Vec<String> = lines.by_ref().take(6).map(|line| shortened(line, 200)).collect();
    Some(fenced("sql", &(shown.join("\n") + if lines.next().is_some() { "\n…" } else { "" })))
}

fn block(language: &str, text: &str) -> String {
    fenced(language, &shortened(text, LONGEST_SNIPPET))
}

fn snippet_block(snippet: &Snippet) -> String {
    block(if snippet.path.as_ref().is_none_or(|path| is_sql(path)) { "sql" } else { "" }, &snippet.text)
}

fn assurances(reviewed: &Reviewed) -> String {
    let given = reviewed.ledger.findings.iter().filter(|finding| finding.claim.is_assurance());
    given.map(|finding| format!(" · {} ({})", finding.claim, finding.depends_on.join(", "))).collect()
}
