//! The values that a `CALL` gives to a procedure's parameters.

use super::{Body, after, range_of, until};
use crate::sql::token::{self, Token};

impl Body {
    /// Each parameter that the body never assigns gets the text of its argument, or of its default, as its first value.
    pub fn called_by(mut self, call: &str) -> Self {
        let of_head = token::scan_code(&self.head).tokens;
        let of_call = token::scan_code(call).tokens;
        let arguments = items_of_list(&of_call);
        let is_named = |argument: &[Token]| {
            argument
                .get(1)
                .is_some_and(|sign| sign.is_one_of(&["=>", ":="]))
        };
        for (position, parameter) in items_of_list(&of_head).into_iter().enumerate() {
            let parameter = token::skipping(parameter, &["in", "out", "inout"]);
            let Some(name) = parameter.first().and_then(Token::identifier) else {
                continue;
            };
            let by_position = arguments
                .get(position)
                .copied()
                .filter(|argument| !is_named(argument));
            let by_name = arguments
                .iter()
                .find(|argument| is_named(argument) && argument[0].identifier() == Some(name))
                .map(|argument| &argument[2..]);
            let value = match by_position.or(by_name) {
                Some(argument) => Some(&call[range_of(argument)]),
                None => after(parameter, "default").map(|default| &self.head[range_of(default)]),
            };
            self.variables
                .entry(name.to_owned())
                .or_insert(value.map(str::to_owned));
        }
        self
    }
}

/// Those between the first pair of parentheses.
fn items_of_list(tokens: &[Token]) -> Vec<&[Token]> {
    let mut rest = after(tokens, "(").map(|list| until(list, ")"));
    let mut items = Vec::new();
    while let Some(list) = rest.filter(|list| !list.is_empty()) {
        items.push(until(list, ","));
        rest = after(list, ",");
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_goes_by_its_place_or_its_name_and_else_the_default_holds() {
        let definition = "CREATE OR REPLACE PROCEDURE public.p(IN a numeric(9, 2), IN b int[], IN c int DEFAULT 3, \
            IN d int DEFAULT 4, INOUT e int DEFAULT 5)\n LANGUAGE plpgsql\nAS $$ BEGIN e := 1; END $$";
        let body = Body::of_function(definition)
            .called_by("CALL p(least(1, 2), ARRAY[7, 8], d => 9 * 9, e => 6)");
        assert_eq!(
            ["a", "b", "c", "d", "e"].map(|name| body.variables[name].as_deref()),
            [
                Some("least(1, 2)"),
                Some("ARRAY[7, 8]"),
                Some("3"),
                Some("9 * 9"),
                None
            ]
        );
    }
}
