//! Hands a statement to the parser, in a form and of a size that it can take.

use sqlparser::ast;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::plainer::in_plainer_words;
use crate::sql::token::{Class, scan, starts_with};

/// The parser builds `a + b + c ...` as a tree of that depth, and every walk of it recurses.
const MOST_OPERATORS: usize = 10_000;
/// Its tree takes about 500 bytes for each byte of a long `VALUES` list.
const LONGEST_STATEMENT: usize = 256 << 10;

pub(super) fn parse(sql: &str) -> Result<ast::Statement, String> {
    if sql.len() > LONGEST_STATEMENT
        || sql.len() > MOST_OPERATORS && longest_chain(sql) > MOST_OPERATORS
    {
        return Err("it is too long".into());
    }
    let plain = without_conflict_targets(sql);
    let parse = |text: &str| Parser::parse_sql(&PostgreSqlDialect {}, text);
    // If that fails too, its error is about what the author wrote.
    let parsed = parse(&in_plainer_words(&plain)).or_else(|_| parse(&plain));
    let mut statements = parsed.map_err(|error| error.to_string())?;
    if statements.len() != 1 {
        return Err("it is not one statement".into());
    }
    Ok(statements.remove(0))
}

/// The parser reads only the simplest of these, and no rule needs one. `DO NOTHING` goes with its target.
fn without_conflict_targets(sql: &str) -> String {
    let mut text = sql.to_owned();
    let tokens = if sql.to_ascii_lowercase().contains("conflict") {
        scan(sql).tokens
    } else {
        Vec::new()
    };
    for start in (0..tokens.len())
        .rev()
        .filter(|at| starts_with(&tokens[*at..], "on conflict"))
    {
        let Some([action, verb]) = tokens[start..].windows(2).find(|pair| pair[0].is("do")) else {
            continue;
        };
        let target = if verb.is("nothing") {
            tokens[start].span.start..verb.span.end
        } else {
            tokens[start + 1].span.end..action.span.start
        };
        text.replace_range(target.clone(), &" ".repeat(target.len()));
    }
    text
}

/// An upper bound on the depth of the parser's tree. Commas, literals and parentheses add none.
fn longest_chain(sql: &str) -> usize {
    let flat = ["(", ")", ",", "null", "true", "false", "default"];
    let tokens = scan(sql).tokens;
    tokens
        .iter()
        .filter(|token| {
            matches!(token.class, Class::Symbol | Class::Word)
                && !flat.iter().any(|word| token.is(word))
        })
        .count()
}
