//! Valid PostgreSQL that the parser rejects, put in words that it takes and that mean the same to the rules.

use std::ops::Range;

use crate::card::name::quote;
use crate::sql::token::{Class, Token, scan, starts_with};

const SYNONYMS: [(&str, &str); 14] = [
    ("isnull", "IS NULL"),
    ("notnull", "IS NOT NULL"),
    ("for no key update", "FOR UPDATE"),
    ("for key share", "FOR SHARE"),
    ("overriding system value", ""),
    ("overriding user value", ""),
    ("between asymmetric", "BETWEEN"),
    ("from only", "FROM"),
    ("join only", "JOIN"),
    ("update only", "UPDATE"),
    ("group by distinct", "GROUP BY"),
    ("using <", "ASC"),
    ("using >", "DESC"),
    ("variadic", ""),
];

pub(super) fn in_plainer_words(sql: &str) -> String {
    let mut tokens = scan(sql).tokens;
    tokens.retain(|token| token.class != Class::Comment);
    let (mut text, mut copied, mut at) = (String::new(), 0, 0);
    while at < tokens.len() {
        let is_a_name = at > 0 && tokens[at - 1].is_one_of(&[".", "as"]);
        let Some((replaced, words)) = replacement(&tokens[at..]).filter(|_| !is_a_name) else {
            at += 1;
            continue;
        };
        text += &format!("{} {words} ", &sql[copied..tokens[at + replaced.start].span.start]);
        at += replaced.end;
        copied = tokens[at - 1].span.end;
    }
    text + &sql[copied..]
}

/// Which of the next tokens to replace, and with what.
fn replacement(tokens: &[Token]) -> Option<(Range<usize>, String)> {
    if let Some((words, plainer)) = SYNONYMS.iter().find(|(words, _)| starts_with(tokens, words)) {
        return Some((0..words.split(' ').count(), (*plainer).to_owned()));
    }
    let length_to = |word: &str| tokens.iter().position(|token| token.is(word));
    if let [open, row, rest @ ..] = tokens
        && open.is("(")
        && starts_with(rest, ") . *")
    {
        return Some((0..5, format!("{}.*", quote(row.identifier()?))));
    }
    if starts_with(tokens, ") search breadth") || starts_with(tokens, ") search depth") {
        // The columns that these clauses add are then unknown, and so the statement is rehearsed.
        return Some((1..end_of_cycle_clause(tokens, length_to("set")? + 2)?, String::new()));
    }
    if starts_with(tokens, ") cycle") {
        return Some((1..end_of_cycle_clause(tokens, 1)?, String::new()));
    }
    None
}

/// `start` is where a `CYCLE` clause may begin.
fn end_of_cycle_clause(tokens: &[Token], start: usize) -> Option<usize> {
    let mut end = start;
    if tokens.get(start)?.is("cycle") {
        end += tokens[start..].iter().position(|token| token.is("using"))? + 2;
    }
    (end <= tokens.len()).then_some(end)
}
