//! The columns whose type a statement changes, and what it makes their new values of.

use super::Statement;
use super::token::{self, Token};

pub struct Retyping {
    /// Without its schema.
    pub table: String,
    pub column: String,
    /// The names in its `USING` expression, if it has one.
    pub computed_from: Option<Vec<String>>,
    /// That expression only casts the column to text, and from there to the new type.
    pub goes_through_text: bool,
}

/// `new_type` is as the statement writes it.
fn is_a_cast_through_text(expression: &[Token], column: &Token, new_type: &[Token]) -> bool {
    let is_a_bracket = |token: &&Token| token.is_sign("(") || token.is_sign(")");
    let words = Vec::from_iter(
        expression
            .iter()
            .filter(|token| !is_a_bracket(token))
            .map(|token| &token.value),
    );
    let through = ["::", "text", "::"];
    let expected = std::iter::once(column.value.as_str())
        .chain(through)
        .chain(new_type.iter().map(|token| token.value.as_str()));
    words.into_iter().eq(expected)
}

impl Statement {
    pub fn retypings(&self) -> Vec<Retyping> {
        let tokens = self.executed_tokens();
        let mut table = "";
        let mut found = Vec::new();
        for start in (0..tokens.len()).filter(|start| tokens[*start].is("alter")) {
            let rest = &tokens[start + 1..];
            if token::starts_with(rest, "table") {
                let name = token::without_qualifier(token::skipping(
                    rest,
                    &["table", "if", "exists", "only"],
                ))
                .first();
                table = name.and_then(Token::identifier).unwrap_or_default();
            } else if let Some((column, action)) = token::skipping(rest, &["column"]).split_first()
                && token::starts_with(token::skipping(action, &["set", "data"]), "type")
            {
                let clause = token::until_next_action(action);
                let expression = clause
                    .iter()
                    .position(|token| token.is("using"))
                    .map(|using| &clause[using + 1..]);
                let names = |expression: &[Token]| {
                    expression
                        .iter()
                        .filter_map(Token::identifier)
                        .map(str::to_owned)
                        .collect()
                };
                found.push(Retyping {
                    table: table.to_owned(),
                    column: column.value.clone(),
                    computed_from: expression.map(names),
                    goes_through_text: expression.is_some_and(|expression| {
                        let before_using = &clause[..clause.len() - expression.len() - 1];
                        let new_type = token::skipping(before_using, &["set", "data", "type"]);
                        is_a_cast_through_text(expression, column, new_type)
                    }),
                });
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use crate::sql::split::first;

    #[test]
    fn each_action_has_its_own_expression() {
        let sql = "ALTER TABLE ONLY s.t ALTER a TYPE numeric(4, 2), ALTER COLUMN \"B\" SET DATA TYPE int USING f(c, 1), ALTER d SET NOT NULL";
        let found: Vec<_> = first(sql)
            .retypings()
            .into_iter()
            .map(|one| (one.table, one.column, one.computed_from))
            .collect();
        let names = Some(vec!["f".to_owned(), "c".to_owned()]);
        assert_eq!(
            found,
            [
                ("t".into(), "a".into(), None),
                ("t".into(), "B".into(), names)
            ]
        );
    }
}
