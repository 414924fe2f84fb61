//! The rows that a plain write is about, in its own clauses as they were written.

use super::names::leading_name;
use super::token::{self, Token};
use super::{Statement, StatementKind};

/// The `WHERE` of a write that reads one table, and nothing else.
#[derive(Debug, PartialEq)]
pub struct LoneFilter<'a> {
    /// Without its schema.
    pub table: &'a str,
    pub alias: Option<&'a str>,
    pub condition: &'a str,
}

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

    /// For an `UPDATE`, a `DELETE` or an `INSERT ... SELECT` with no join and no subquery.
    pub fn lone_filter(&self) -> Option<LoneFilter<'_>> {
        const AFTER_A_FILTER: [&str; 7] = [
            "group",
            "order",
            "limit",
            "offset",
            "for",
            "on",
            "returning",
        ];
        let (head, rest) = split_at(&self.tokens, "where");
        let from = split_at(head, "from").1;
        let (source, own_selects) = match self.kind {
            StatementKind::Update if self.starts_with("update") && from.is_none() => {
                (split_at(&head[1..], "set").0, 0)
            }
            StatementKind::Delete if self.starts_with("delete from") => (&head[2..], 0),
            StatementKind::Insert if self.starts_with("insert") => (from?, 1),
            _ => return None,
        };
        let name = leading_name(source);
        let alias = match token::skipping(&source[name.len()..], &["as"]) {
            [] => None,
            [alias] => Some(alias.identifier()?),
            _ => return None,
        };
        let condition = AFTER_A_FILTER
            .iter()
            .fold(rest?, |tokens, keyword| split_at(tokens, keyword).0);
        let selects = self.tokens.iter().filter(|token| token.is("select"));
        (selects.count() == own_selects).then_some(LoneFilter {
            table: name.last()?.identifier()?,
            alias,
            condition: self.text_of(condition),
        })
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

    #[test]
    fn a_filter_is_alone_only_where_one_table_is_read() {
        for (sql, alias) in [
            (
                "UPDATE s.t AS a SET x = y IS DISTINCT FROM z WHERE k > 0 RETURNING x",
                Some("a"),
            ),
            ("DELETE FROM t WHERE k > 0", None),
            (
                "INSERT INTO u SELECT DISTINCT ON (x) x FROM t a WHERE k > 0 ORDER BY x",
                Some("a"),
            ),
            (
                "INSERT INTO u SELECT x FROM t WHERE k > 0 ON CONFLICT (x) WHERE y DO NOTHING",
                None,
            ),
        ] {
            let statement = first(sql);
            let filter = statement.lone_filter().unwrap();
            assert_eq!(
                (filter.table, filter.alias, filter.condition),
                ("t", alias, "k > 0")
            );
        }
        for sql in [
            "UPDATE t SET x = 1",
            "UPDATE t SET x = 1 FROM u WHERE k",
            "UPDATE t SET x = (SELECT max(x) FROM t) WHERE k",
            "DELETE FROM t USING u WHERE k",
            "INSERT INTO u SELECT x FROM t, v WHERE k",
            "INSERT INTO u SELECT x FROM t JOIN v USING (x) WHERE k",
            "INSERT INTO u SELECT x FROM t WHERE k UNION SELECT y FROM t",
            "INSERT INTO u SELECT x FROM t ON CONFLICT (x) WHERE y DO NOTHING",
        ] {
            assert_eq!(first(sql).lone_filter(), None, "{sql}");
        }
    }
}
