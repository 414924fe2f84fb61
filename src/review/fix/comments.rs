//! The comments of a migration that is being replaced. Each goes with its statement, and none is lost.

use regex::regex;

use crate::sql::token::{self, Class};
use crate::sql::{Statement, StatementKind};

pub struct Comments {
    /// Those that have not been placed yet, each with its line and as it was written.
    unplaced: Vec<(usize, String)>,
}

/// A line that tells a tool how to send the file. The tool writes those that the new files need.
fn is_a_marker(comment: &str) -> bool {
    regex!(r"(?i)^--\s*(\+(goose|migrate)\s+(up.*|no transaction|statementbegin|statementend)|-- tern: disable-tx ----|migrate:up.*|atlas:txmode.*|(sqlvouch\s*:\s*)?no-transaction)\s*$")
        .is_match(comment)
}

fn comments_in(text: &str) -> Vec<(usize, String)> {
    let (mut line, mut counted) = (1, 0);
    let mut found = Vec::new();
    for token in token::scan(text).tokens.iter().filter(|token| token.class == Class::Comment) {
        line += text[counted..token.span.start].matches('\n').count();
        counted = token.span.start;
        found.push((line, text[token.span.clone()].trim_end().to_owned()));
    }
    found
}

fn as_lines(comments: impl Iterator<Item = (usize, String)>) -> String {
    comments.map(|(_, text)| text + "\n").collect()
}

impl Comments {
    pub fn of(up: &str) -> Self {
        let mut unplaced = comments_in(up);
        unplaced.retain(|(_, text)| !is_a_marker(text));
        Self { unplaced }
    }

    /// The lines to put above a statement that stays as it is.
    pub fn above(&mut self, statement: &Statement) -> String {
        for (line, text) in comments_in(&statement.text) {
            self.unplaced.retain(|other| *other != (statement.line + line - 1, text.clone()));
        }
        self.take(statement)
    }

    /// The lines to put above what replaces a statement, with those from inside it.
    pub fn in_place_of(&mut self, statement: &Statement) -> String {
        let mut lines = self.take(statement);
        if statement.kind == StatementKind::Do {
            for body in statement.tokens.iter().filter(|token| token.class == Class::String) {
                lines += &as_lines(comments_in(&body.value).into_iter());
            }
        }
        lines
    }

    fn take(&mut self, statement: &Statement) -> String {
        let last_line = statement.comments.iter().map(|comment| comment.line).max().unwrap_or(0);
        as_lines(self.unplaced.extract_if(.., |(line, _)| *line <= last_line))
    }

    /// Those after the last statement.
    pub fn rest(self) -> String {
        as_lines(self.unplaced.into_iter())
    }
}
