//! goose and sql-migrate cut a file after each line that ends in a semicolon, but for the lines between two markers.
//! This follows `internal/sqlparser/parser.go` of pressly/goose and `sqlparse/sqlparse.go` of rubenv/sql-migrate.

use regex::regex;

use super::write::Step;
use crate::sql::split::split;
use crate::sql::token::{self, Class};

fn begins_one(line: &str) -> bool {
    regex!(r"(?i)^\s*--\s*\+(goose|migrate)\s+StatementBegin\b").is_match(line)
}

fn ends_one(line: &str) -> bool {
    regex!(r"(?i)^[;\s]*--\s*\+(goose|migrate)\s+StatementEnd\b").is_match(line)
}

/// A block's end also ends its last statement.
pub fn terminated(text: &str) -> String {
    text.lines().map(|line| if ends_one(line) { format!("; {line}\n") } else { format!("{line}\n") }).collect()
}

pub fn piece_ends(text: &str) -> Vec<usize> {
    let mut is_in_a_block = false;
    let mut ends = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        is_in_a_block = begins_one(line) || is_in_a_block && !ends_one(line);
        let last_word = line.split_whitespace().take_while(|word| !word.starts_with("--")).last();
        if ends_one(line) || !is_in_a_block && last_word.is_some_and(|word| word.ends_with(';')) {
            ends.push(number);
        }
    }
    ends
}

/// For an up section.
pub fn refusal(up: &str) -> Option<&'static str> {
    if up.lines().rfind(|line| begins_one(line) || ends_one(line)).is_some_and(begins_one) {
        return Some("a `StatementBegin` has no `StatementEnd`");
    }
    let rest: Vec<&str> = up.lines().skip(piece_ends(up).pop().unwrap_or(0)).collect();
    let has_sql = token::scan(&rest.join("\n")).tokens.iter().any(|token| token.class != Class::Comment);
    has_sql.then_some("the last line of its last statement does not end in a semicolon")
}

/// For a file without a transaction. A block is one string, and so one transaction on one connection.
pub fn each_step_as_one(steps: &[Step], marker: &str) -> String {
    let piece = |step: &Step| {
        let text = step.text();
        let is_plain = split(&text).is_ok_and(|all| matches!(&all[..], [only] if !only.text.contains(';')));
        if is_plain { text } else { format!("-- {marker} StatementBegin\n{text}-- {marker} StatementEnd\n") }
    };
    steps.iter().map(piece).collect::<Vec<_>>().join("\n")
}
