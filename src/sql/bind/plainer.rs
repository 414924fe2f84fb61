//! Valid PostgreSQL that the parser rejects, put in words that it takes and that mean the same to the rules.

use std::ops::Range;

use crate::card::name::quote;
use crate::sql::token::{Token, scan_code, starts_with};

const SYNONYMS: &[(&str, &str)] = &[
    ("isnull", "IS NULL"),
    ("notnull", "IS NOT NULL"),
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
    // Either end may be the lower one, so that end must not pass for a constant.
    ("between symmetric", "BETWEEN either_end() +"),
    ("rows from (", "rows_from("),
    (") . *", ")"),
    ("exclude current row", ""),
    ("exclude no others", ""),
    ("exclude group", ""),
    ("exclude ties", ""),
];

const LOCKS: [&str; 4] = [
    "for update",
    "for share",
    "for no key update",
    "for key share",
];

pub(super) fn in_plainer_words(sql: &str) -> String {
    let tokens = scan_code(sql).tokens;
    let (mut text, mut copied, mut at) = (String::new(), 0, 0);
    while at < tokens.len() {
        let is_a_name = at > 0 && tokens[at - 1].is_one_of(&[".", "as"]);
        let found = if is_a_name {
            None
        } else {
            replacement(&tokens[..at], &tokens[at..])
        };
        let Some((replaced, words)) = found else {
            at += 1;
            continue;
        };
        text += &format!(
            "{} {words} ",
            &sql[copied..tokens[at + replaced.start].span.start]
        );
        at += replaced.end;
        copied = tokens[at - 1].span.end;
    }
    text + &sql[copied..]
}

/// Which of the next tokens to replace, and with what.
fn replacement(before: &[Token], tokens: &[Token]) -> Option<(Range<usize>, String)> {
    if let Some((words, plainer)) = SYNONYMS
        .iter()
        .find(|(words, _)| starts_with(tokens, words))
    {
        return Some((0..words.split(' ').count(), (*plainer).to_owned()));
    }
    if let Some(lock) = LOCKS.iter().find(|lock| starts_with(tokens, lock)) {
        let mut end = lock.split(' ').count();
        while tokens
            .get(end)
            .is_some_and(|next| next.is_one_of(&["of", ","]))
        {
            end += 2;
        }
        return Some((0..end.min(tokens.len()), "FOR UPDATE".into()));
    }
    if before.is_empty() && starts_with(tokens, "table") {
        return Some((0..1, "SELECT * FROM".into()));
    }
    // After a list of outputs, the parser takes `ON` for an alias.
    if starts_with(tokens, "on conflict") && last_clause(before) == Some("select") {
        return Some((0..1, "WHERE true ON".into()));
    }
    let length_to = |word: &str| tokens.iter().position(|token| token.is(word));
    if let [open, row, rest @ ..] = tokens
        && open.is("(")
        && starts_with(rest, ") . *")
    {
        return Some((0..5, format!("{}.*", quote(row.identifier()?))));
    }
    // `SET tags[1] = ...` writes to `tags`.
    if let [.., start, _] = before
        && start.is_one_of(&["set", ","])
        && starts_with(tokens, "[")
        && last_clause(before) == Some("set")
        && starts_with(&tokens[length_to("]")?..], "] =")
    {
        return Some((0..length_to("]")? + 1, String::new()));
    }
    if starts_with(tokens, ") search breadth") || starts_with(tokens, ") search depth") {
        // The columns that these clauses add are then unknown, and so the statement is rehearsed.
        return Some((
            1..end_of_cycle_clause(tokens, length_to("set")? + 2)?,
            String::new(),
        ));
    }
    if starts_with(tokens, ") cycle") {
        return Some((1..end_of_cycle_clause(tokens, 1)?, String::new()));
    }
    None
}

/// The keyword of the clause in which these tokens end.
fn last_clause(tokens: &[Token]) -> Option<&str> {
    let mut depth = 0;
    for token in tokens.iter().rev() {
        depth += i32::from(token.is(")")) - i32::from(token.is("("));
        if depth == 0
            && token.is_one_of(&[
                "select",
                "from",
                "where",
                "values",
                "set",
                "group",
                "order",
                "limit",
                "returning",
            ])
        {
            return Some(&token.value);
        }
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
