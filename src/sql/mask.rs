//! Takes a team's values out of its SQL, so that the SQL can be shared as fixtures.

use std::collections::HashMap;

use regex::{Captures, Regex, regex};

use super::token::Class;
use super::{Statement, quote_literal, sha256};

/// Words in strings that the server gives a meaning to, and that tell nothing about anyone.
const KEPT_WORDS: &str = "second seconds minute minutes hour hours day days week weeks month months quarter year years epoch dow \
    today yesterday tomorrow now utc true false t f null yyyy mm dd hh mi ss";

/// The parts of a value that are replaced one by one.
fn pieces() -> &'static Regex {
    regex!(
        r"(?x) (?<uuid>[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})
            | (?<year>\d{4})-(?<month>\d\d)-(?<day>\d\d)
            | (?<time>\d\d:\d\d(?::\d\d(?:\.\d+)?)?)
            | \d+ | \p{Alphabetic}+"
    )
}

/// Replaces values by others of the same shape. Equal values stay equal, and a replacement depends only on the order of first use.
#[derive(Default)]
pub struct Masker {
    replacements: HashMap<String, String>,
}

impl Masker {
    /// Comments are left out, since they can hold anything.
    pub fn mask(&mut self, statement: &Statement) -> String {
        let (mut sql, mut end, mut is_ordinal) = (String::new(), 0, false);
        for (at, token) in statement.tokens.iter().enumerate() {
            let text = &statement.text[token.span.clone()];
            let gap = &statement.text[end..token.span.start];
            sql += if gap.trim().is_empty() { gap } else { " " };
            // In `ORDER BY 2, 3` and `numeric(10, 2)` a number is no value.
            let opens_list = token.is("by")
                || token.is("(")
                    && at > 0
                    && ["numeric", "decimal", "varchar", "char", "timestamp"]
                        .iter()
                        .any(|name| statement.tokens[at - 1].is(name));
            is_ordinal = opens_list
                || is_ordinal
                    && !["limit", "offset", "fetch", "having", "union", ")"]
                        .iter()
                        .any(|word| token.is(word));
            let stands_alone = at > 0
                && ["by", ",", "("]
                    .iter()
                    .any(|word| statement.tokens[at - 1].is(word));
            sql += &match token.class {
                Class::String if !(at > 0 && statement.tokens[at - 1].is("zone")) => {
                    quote_literal(&self.mask_text(&token.value))
                }
                Class::Number if !(is_ordinal && stands_alone) => pieces()
                    .replace_all(text, |piece: &Captures| {
                        if piece[0].eq_ignore_ascii_case("e") {
                            piece[0].to_owned()
                        } else {
                            self.replacement(piece)
                        }
                    })
                    .into_owned(),
                _ => text.to_owned(),
            };
            end = token.span.end;
        }
        sql
    }

    fn mask_text(&mut self, text: &str) -> String {
        pieces()
            .replace_all(text, |piece: &Captures| self.replacement(piece))
            .into_owned()
    }

    fn replacement(&mut self, piece: &Captures) -> String {
        let original = &piece[0];
        let is_boundary = piece.name("time").is_some()
            && ["23:59", "00:00"]
                .iter()
                .any(|time| original.starts_with(time));
        if is_boundary
            || original == "0"
            || original == "1"
            || KEPT_WORDS
                .split_whitespace()
                .any(|word| word.eq_ignore_ascii_case(original))
        {
            return original.to_owned();
        }
        let count = self.replacements.len();
        let fresh = || {
            (0..)
                .map(|attempt| invent(piece, &sha256(&format!("{count} {attempt}"))))
                .find(|other| other != original)
                .unwrap_or_default()
        };
        self.replacements
            .entry(original.to_owned())
            .or_insert_with(fresh)
            .clone()
    }
}

fn invent(piece: &Captures, noise: &str) -> String {
    let mut numbers = noise
        .bytes()
        .zip(noise.bytes().skip(1))
        .map(|(one, other)| u32::from(one) * 31 + u32::from(other))
        .cycle();
    let mut next = |below: u32| numbers.next().unwrap_or_default() % below;
    if piece.name("year").is_some() {
        // The first and last days of a month are where boundaries are, so those stay in their month.
        let is_edge = !(2..28).contains(&piece["day"].parse().unwrap_or(0));
        let (month, day) = if is_edge {
            (piece["month"].to_owned(), piece["day"].to_owned())
        } else {
            (
                format!("{:02}", 1 + next(12)),
                format!("{:02}", 2 + next(26)),
            )
        };
        return format!("{}-{month}-{day}", 1992 + 4 * next(8));
    }
    let (is_uuid, is_time) = (piece.name("uuid").is_some(), piece.name("time").is_some());
    let other = |(at, character): (usize, char)| match character {
        '-' | ':' | '.' => character,
        _ if is_time => char::from(b'0' + next(2) as u8),
        _ if is_uuid => char::from_digit(next(16), 16).unwrap_or('0'),
        _ if character.is_numeric() => char::from(if at == 0 {
            b'1' + next(9) as u8
        } else {
            b'0' + next(10) as u8
        }),
        _ => char::from(if character.is_uppercase() { b'A' } else { b'a' } + next(26) as u8),
    };
    piece[0].chars().enumerate().map(other).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::split::split;

    #[test]
    fn values_go_and_their_shapes_stay() {
        let sql = "SELECT date_trunc('month', at), 4217.5 FROM t /* Ingrid */ WHERE email = 'Ingrid@fjord.no' AND note = $$fjord$$ \
            AND at <= '2026-01-31 23:59:59' AND id = $1 GROUP BY 1, 2 LIMIT 250";
        let masked = Masker::default().mask(&split(sql).unwrap()[0]);
        let shape = r"^SELECT date_trunc\('month', at\), \d{4}\.\d FROM t WHERE email = '[A-Z][a-z]{5}@([a-z]{5})\.[a-z]{2}' AND note = '([a-z]{5})' AND at <= '\d{4}-01-31 23:59:59' AND id = \$1 GROUP BY 1, 2 LIMIT \d{3}$";
        let found = Regex::new(shape)
            .unwrap()
            .captures(&masked)
            .unwrap_or_else(|| panic!("{masked}"));
        assert_eq!(found[1], found[2]);
        assert!(
            ["Ingrid", "fjord", "4217", "2026", "250"]
                .iter()
                .all(|secret| !masked.contains(secret)),
            "{masked}"
        );
    }
}
