//! The query that counts the rows of a plain `UPDATE` or `DELETE`, made of its clauses as they were written.

use super::token::Token;
use super::{Statement, StatementKind};

/// The positions of the tokens that are in no parentheses or brackets.
fn outermost(tokens: &[Token]) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    (0..tokens.len()).filter(move |position| {
        let token = &tokens[*position];
        depth += i32::from(token.is_one_of(&["(", "["])) - i32::from(token.is_one_of(&[")", "]"]));
        depth == 0
    })
}

/// The tokens before the first outermost keyword, and those after it if it is there.
fn split_at<'t>(tokens: &'t [Token], keyword: &str) -> (&'t [Token], Option<&'t [Token]>) {
    let is_keyword = |at: &usize| {
        tokens[*at].is(keyword) && !tokens[..*at].last().is_some_and(|last| last.is("distinct"))
    };
    outermost(tokens)
        .find(is_keyword)
        .map_or((tokens, None), |at| {
            (&tokens[..at], Some(&tokens[at + 1..]))
        })
}

impl Statement {
    /// The query that counts the rows that it would write.
    pub fn count_of_written_rows(&self) -> Option<String> {
        let (head, filter) = split_at(split_at(&self.tokens, "returning").0, "where");
        let (target, other_tables) = match self.kind {
            StatementKind::Update if self.starts_with("update") => {
                let (own, other_tables) = split_at(&head[1..], "from");
                (split_at(own, "set").0, other_tables)
            }
            StatementKind::Delete if self.starts_with("delete from") => {
                split_at(&head[2..], "using")
            }
            _ => return None,
        };
        let others = other_tables.map_or(String::new(), |tables| {
            format!(", {}", self.text_of(tables))
        });
        Some(format!(
            "SELECT count(*) FROM {}{others} WHERE {};",
            self.text_of(target),
            self.text_of(filter?)
        ))
    }
}

#[cfg(test)]
mod tests {
    use crate::sql::split::first;

    #[test]
    fn keywords_in_parentheses_and_in_is_distinct_from_start_no_clause() {
        let update = first(
            "UPDATE s.t AS a SET x = y IS DISTINCT FROM z, (p, q) = (SELECT 1, 2 FROM u WHERE v) FROM w WHERE k RETURNING x",
        );
        assert_eq!(
            update.count_of_written_rows().unwrap(),
            "SELECT count(*) FROM s.t AS a, w WHERE k;"
        );
    }
}
