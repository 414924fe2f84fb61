//! What a review comes to. The comment, the page and the check are all made from this, so that they cannot disagree.

use std::collections::HashSet;

use super::{Asked, Subject, findings, headline, questions, shortened, subjects, with_counts};
use crate::ledger::{Finding, Row};
use crate::project::config::Mode;
use crate::review::{Conclusion, Review, Reviewed, Verdict};

pub struct Summary<'a> {
    pub review: &'a Review,
    /// Worst first. A held review shows none.
    pub findings: Vec<(Subject<'a>, &'a Finding)>,
    questions: Vec<Asked<'a>>,
    /// Who overrode the check, and why.
    pub overridden: Option<&'a str>,
}

impl<'a> Summary<'a> {
    pub fn of(review: &'a Review, overridden: Option<&'a str>) -> Self {
        let findings = if review.verdict == Verdict::Held {
            Vec::new()
        } else {
            findings(review)
        };
        Self {
            review,
            findings,
            questions: questions(review),
            overridden,
        }
    }

    /// That of the check.
    pub fn conclusion(&self) -> Conclusion {
        if self.overridden.is_some() {
            Conclusion::Neutral
        } else {
            self.review.conclusion()
        }
    }

    /// It holds no text of a user's.
    pub fn title(&self) -> String {
        if self.overridden.is_some() {
            with_counts("Overridden", self.review)
        } else {
            headline(self.review)
        }
    }

    pub fn headline(&self) -> String {
        let headline = self.title();
        let words: Vec<&str> = self
            .review
            .on_the_word_of
            .iter()
            .take(2)
            .map(String::as_str)
            .collect();
        if words.is_empty() || self.overridden.is_some() || self.review.verdict != Verdict::Pass {
            return headline;
        }
        let more = if self.review.on_the_word_of.len() > 2 {
            ", and others"
        } else {
            ""
        };
        format!(
            "{headline}, on the word of {}{more}",
            shortened(&words.join(" and "), 400)
        )
    }

    /// Whether the change can merge, and what to do next.
    pub fn next_step(&self) -> String {
        if self.overridden.is_some() {
            return "The check does not block the merge. What follows still holds.".into();
        }
        let has_questions = !self.questions(true).is_empty();
        let step = match self.review.verdict {
            Verdict::Fail if has_questions => {
                "Fix what is marked ❌ and push again. Then answer the open questions."
            }
            Verdict::Fail => "Fix what is marked ❌ and push again.",
            Verdict::Held if has_questions => {
                "sqlvouch cannot vouch for this change yet. Settle the open questions below, and it reviews again."
            }
            Verdict::Held => {
                "sqlvouch cannot vouch for this change yet. Mend the files below, or have someone review them and \
                 override the check."
            }
            Verdict::Pass if self.conclusion() == Conclusion::Neutral => {
                "Nothing here blocks the merge. Look at the files that were not reviewed yourself."
            }
            Verdict::Pass => "Nothing here blocks the merge.",
        };
        if self.review.mode == Mode::Advisory && self.review.verdict != Verdict::Pass {
            return format!(
                "{step} This repository is in advisory mode, so the check does not block the merge."
            );
        }
        step.into()
    }

    /// Those that hold a statement, or the others.
    pub fn questions(&self, deciding: bool) -> Vec<&Asked<'a>> {
        let is_wanted =
            |asked: &&Asked| asked.question.deciding == deciding && !asked.is_about_all_sizes();
        self.questions.iter().filter(is_wanted).collect()
    }

    pub fn all_sizes(&self) -> Option<&Asked<'a>> {
        self.questions
            .iter()
            .find(|asked| asked.is_about_all_sizes())
    }

    pub fn notes(&self) -> Vec<String> {
        let words = self
            .review
            .on_the_word_of
            .iter()
            .map(|word| format!("It rests on {word}."));
        self.review.notes.iter().cloned().chain(words).collect()
    }

    /// Each row once: those that the first findings cite, and then those of the worst statements.
    pub fn rows(&self, findings: usize) -> Vec<&'a Row> {
        let cited = self
            .findings
            .iter()
            .take(findings)
            .flat_map(|(subject, finding)| {
                subject
                    .ledger
                    .assumptions
                    .iter()
                    .filter(|row| finding.depends_on.contains(&row.id))
            });
        let mut worst_first: Vec<Subject> = subjects(self.review).collect();
        worst_first.sort_by_key(|subject| subject.verdict);
        let mut seen = HashSet::new();
        let all = cited.chain(
            worst_first
                .into_iter()
                .flat_map(|subject| &subject.ledger.assumptions),
        );
        all.filter(|row| seen.insert(&row.id)).collect()
    }

    pub fn runs(&self) -> Vec<&'a Reviewed> {
        self.review
            .statements
            .iter()
            .filter(|one| one.run.is_some())
            .collect()
    }

    /// A held review vouches for none.
    pub fn passing(&self) -> Vec<&'a Reviewed> {
        let is_shown =
            |one: &&Reviewed| one.verdict == Verdict::Pass && self.review.verdict != Verdict::Held;
        self.review.statements.iter().filter(is_shown).collect()
    }
}

pub fn in_order_of_ids(mut rows: Vec<&Row>) -> Vec<&Row> {
    rows.sort_by_key(|row| (row.id.len(), &row.id));
    rows
}
