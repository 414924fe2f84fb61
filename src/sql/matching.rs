//! Values that make the comparisons in a piece of SQL true, so that its filters match and its branches are taken.

use super::quote_literal;
use super::token::{self, Class, Token};
use crate::card::{Relation, name};

/// A value that passes `lower(name) = 'ann'` is the literal itself, and so with each of these.
const KEEPING_A_PLAIN_WORD: [&str; 4] = ["lower", "upper", "trim", "btrim"];

/// A value that makes a comparison true.
#[derive(Clone, PartialEq)]
pub struct Match {
    pub column: String,
    pub value: String,
    /// The comparison, as SQL.
    pub condition: String,
    /// It follows a `WHERE`, so only rows that match it meet the rest of the statement.
    pub is_filter: bool,
}

pub fn matches(tokens: &[Token], table: &Relation) -> Vec<Match> {
    let mut found = Vec::new();
    let (mut is_filter, mut is_assignment) = (false, false);
    for (position, token) in tokens.iter().enumerate() {
        if token.is_one_of(&["where", "set", ";", "when", "if", "check", "select"]) {
            is_filter = token.is("where");
            is_assignment = token.is("set");
        }
        if let Some(column) = token.identifier().and_then(|name| table.column(name))
            && !is_assignment
        {
            let (before, after) = (
                before_qualifier(&tokens[..position]),
                &tokens[position + 1..],
            );
            let mut spelled = name::sql(&column.name);
            let values = match (before, after) {
                ([.., function, open], [close, test @ ..])
                    if function.is_one_of(&KEEPING_A_PLAIN_WORD)
                        && open.is("(")
                        && close.is(")") =>
                {
                    spelled = format!("{}({spelled})", function.value);
                    matching_values(test)
                }
                _ if column.data_type == "boolean" && is_filter => value_of_a_flag(before, after)
                    .map_or_else(|| matching_values(after), |one| vec![one]),
                _ => matching_values(after),
            };
            for (value, test) in values {
                let one = Match {
                    column: column.name.clone(),
                    value,
                    condition: format!("{spelled} {test}"),
                    is_filter,
                };
                if !found.contains(&one) {
                    found.push(one);
                }
            }
        }
    }
    found
}

/// The text of a `Match`'s value. `None` for `NULL`.
pub fn text_of_literal(value: &str) -> Option<String> {
    token::scan(value)
        .tokens
        .pop()
        .filter(|literal| !literal.is("null"))
        .map(|literal| literal.value)
}

/// For the tokens before a column's name: the same without its table's.
fn before_qualifier(mut tokens: &[Token]) -> &[Token] {
    while let [earlier @ .., _, dot] = tokens
        && dot.is(".")
    {
        tokens = earlier;
    }
    tokens
}

fn literal(token: &Token) -> Option<String> {
    match token.class {
        Class::String => Some(quote_literal(&token.value)),
        Class::Number => Some(token.value.clone()),
        _ => token
            .is_one_of(&["true", "false"])
            .then(|| token.value.clone()),
    }
}

/// For a boolean column that is a condition by itself, as in `WHERE NOT archived` or `AND active IS TRUE`.
fn value_of_a_flag(before: &[Token], after: &[Token]) -> Option<(String, String)> {
    let start = before
        .last()
        .filter(|start| start.is_one_of(&["where", "and", "or", "not"]))?;
    let is_alone = after.first().is_none_or(|next| {
        next.is_one_of(&["and", "or", ")", ";", "on", "order", "group", "returning"])
    });
    if !is_alone && !token::starts_with(after, "is true") && !token::starts_with(after, "is false")
    {
        return None;
    }
    let value = start.is("not") == token::starts_with(after, "is false");
    Some((value.to_string(), format!("= {value}")))
}

/// For the tokens after a column's name: values that pass the test there, each with that test.
fn matching_values(tokens: &[Token]) -> Vec<(String, String)> {
    const MOST_OF_A_LIST: usize = 4;
    let equal = |token| literal(token).map(|value| (value.clone(), format!("= {value}")));
    let [operator, operand, rest @ ..] = tokens else {
        return Vec::new();
    };
    if token::starts_with(tokens, "is null") {
        vec![("NULL".into(), "IS NULL".into())]
    } else if token::starts_with(tokens, "in (") {
        rest.iter()
            .take_while(|token| !token.is(")"))
            .step_by(2)
            .map_while(equal)
            .take(MOST_OF_A_LIST)
            .collect()
    } else if operator.is_one_of(&["=", "when"]) {
        Vec::from_iter(equal(operand))
    } else if operator.is_one_of(&["<=", ">="]) && operand.class == Class::String {
        let value = quote_literal(&operand.value);
        vec![(value.clone(), format!("{} {value}", operator.value))]
    } else if operator.is_one_of(&["like", "ilike"]) && operand.class == Class::String {
        let test = format!(
            "{} {}",
            operator.value.to_uppercase(),
            quote_literal(&operand.value)
        );
        vec![(
            quote_literal(&operand.value.replace('%', "x").replace('\\', "")),
            test,
        )]
    } else if operator.is_one_of(&["<", "<=", ">", ">="]) && operand.class == Class::Number {
        let step = if operator.value.starts_with('<') {
            -1.0
        } else {
            1.0
        };
        let beyond = operand
            .value
            .parse::<f64>()
            .ok()
            .map(|number| (number + step).to_string());
        Vec::from_iter(beyond.map(|value| (value, format!("{} {}", operator.value, operand.value))))
    } else {
        Vec::new()
    }
}
