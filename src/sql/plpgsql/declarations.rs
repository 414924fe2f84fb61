//! The variables of a block, and the clauses that give them values.

use std::ops::Range;

use super::{after, range_of, until};
use crate::sql::token::{self, Token};

pub struct Declaration<'t> {
    pub name: &'t str,
    /// Its first value, or the query of a cursor.
    pub value: Option<&'t [Token]>,
}

/// `tokens` are those between `DECLARE` and `BEGIN`.
pub fn declarations(tokens: &[Token]) -> impl Iterator<Item = Declaration<'_>> {
    tokens
        .split(|token| token.is(";"))
        .filter_map(|declaration| {
            let declaration = token::skipping(declaration, &["declare"]);
            let is_a_cursor = declaration.iter().take(4).any(|token| token.is("cursor"));
            let signs: &[&str] = if is_a_cursor {
                &["for", "is"]
            } else {
                &[":=", "=", "default"]
            };
            let value = signs
                .iter()
                .filter_map(|sign| after(declaration, sign))
                .max_by_key(|value| value.len());
            Some(Declaration {
                name: declaration.first()?.identifier()?,
                value,
            })
        })
}

/// The variables after `INTO`, and the range from the end of the word before that clause to its own end.
pub fn into_clause(tokens: &[Token]) -> Option<(Vec<&str>, Range<usize>)> {
    let mut start = until(tokens, "into").len();
    if tokens
        .get(start.checked_sub(1)?)?
        .is_one_of(&["insert", "merge"])
    {
        start += 1 + until(tokens.get(start + 1..)?, "into").len();
    }
    let targets = token::skipping(tokens.get(start + 1..)?, &["strict"]);
    let mut length = 1;
    while targets
        .get(length)
        .is_some_and(|next| next.is_one_of(&[",", "."]))
    {
        length += 2;
    }
    let targets = targets.get(..length)?;
    Some((
        names(targets),
        tokens[start - 1].span.end..range_of(targets).end,
    ))
}

/// The variables in a list of them, without their fields.
pub fn names(tokens: &[Token]) -> Vec<&str> {
    tokens
        .split(|token| token.is(","))
        .filter_map(|target| target.first()?.identifier())
        .collect()
}

/// The variable and the value in `name := value`, where the name may go on with a field or a subscript.
pub fn assignment(tokens: &[Token]) -> Option<(&str, &[Token])> {
    if !tokens.get(1)?.is_one_of(&[":=", "=", ".", "["]) {
        return None;
    }
    let sign = tokens
        .iter()
        .position(|token| token.is_one_of(&[":=", "="]))?;
    Some((tokens[0].identifier()?, &tokens[sign + 1..]))
}
