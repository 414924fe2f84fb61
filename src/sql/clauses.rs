//! The clauses of a plain `UPDATE` or `DELETE`, as they were written.

use super::token::Token;
use super::{Statement, StatementKind};

pub struct WriteClauses<'a> {
    /// The table, with its alias.
    pub target: &'a str,
    /// What the other clauses call that table.
    pub reference: &'a str,
    /// Each is the column, unless it is a list of them, and the value.
    pub assignments: Vec<(Option<&'a str>, &'a str)>,
    /// What follows `FROM` in an update, or `USING` in a delete.
    pub other_tables: Option<&'a str>,
    /// All that comes before the filter.
    pub head: &'a str,
    pub filter: Option<&'a str>,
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
    let is_keyword =
        |at: &usize| tokens[*at].is(keyword) && !tokens[..*at].last().is_some_and(|last| last.is("distinct"));
    outermost(tokens).find(is_keyword).map_or((tokens, None), |at| (&tokens[..at], Some(&tokens[at + 1..])))
}

impl Statement {
    pub fn write_clauses(&self) -> Option<WriteClauses<'_>> {
        let (head, filter) = split_at(split_at(&self.tokens, "returning").0, "where");
        let (target, mut list, other_tables) = match self.kind {
            StatementKind::Update if self.starts_with("update") => {
                let (own, other_tables) = split_at(&head[1..], "from");
                let (target, list) = split_at(own, "set");
                (target, list, other_tables)
            }
            StatementKind::Delete if self.starts_with("delete from") => {
                let (target, other_tables) = split_at(&head[2..], "using");
                (target, None, other_tables)
            }
            _ => return None,
        };
        let mut assignments = Vec::new();
        while let Some((assignment, rest)) = list.map(|list| split_at(list, ",")) {
            let (columns, value) = split_at(assignment, "=");
            let column = if let [column] = columns { column.identifier() } else { None };
            assignments.push((column, self.text_of(value?)));
            list = rest;
        }
        Some(WriteClauses {
            target: self.text_of(target),
            reference: self.text_of(target.last_chunk::<1>()?),
            assignments,
            other_tables: other_tables.map(|tokens| self.text_of(tokens)),
            head: self.text_of(head),
            filter: filter.map(|tokens| self.text_of(tokens)),
        })
    }

    /// The query that counts the rows that it would write.
    pub fn count_of_written_rows(&self) -> Option<String> {
        let WriteClauses { target, other_tables, filter, .. } = self.write_clauses()?;
        let others = other_tables.map_or(String::new(), |tables| format!(", {tables}"));
        Some(format!("SELECT count(*) FROM {target}{others} WHERE {};", filter?))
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
        let clauses = update.write_clauses().unwrap();
        assert_eq!(clauses.assignments, [(Some("x"), "y IS DISTINCT FROM z"), (None, "(SELECT 1, 2 FROM u WHERE v)")]);
        assert_eq!((clauses.reference, clauses.filter), ("a", Some("k")));
        assert_eq!(update.count_of_written_rows().unwrap(), "SELECT count(*) FROM s.t AS a, w WHERE k;");
    }
}
