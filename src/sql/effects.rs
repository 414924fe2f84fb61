//! Whether calling a function may write or lock. Its body is read, since no invented row may reach the call.

use std::collections::BTreeSet;

use super::token::{self, Class, Token};
use crate::card::{Card, Function, Trigger, Volatility};

/// The beginnings of the names of built-in functions whose effects show in no table.
const WITH_EFFECTS: [&str; 10] = [
    "nextval",
    "setval",
    "set_config",
    "pg_advisory_",
    "pg_try_advisory_",
    "pg_notify",
    "pg_terminate_backend",
    "pg_cancel_backend",
    "lo_",
    "dblink",
];

/// `EXECUTE` is among them because we cannot know what it runs.
const WRITING_WORDS: [&str; 8] = [
    "insert into",
    "merge into",
    "delete from",
    "for update",
    "for no key update",
    "for share",
    "for key share",
    "execute",
];
const WRITING_COMMANDS: [&str; 9] = [
    "truncate", "lock", "create", "alter", "drop", "refresh", "grant", "revoke", "notify",
];

/// The first of these functions, or of those that they call, that may write. One on the card is given by its signature.
pub fn first_writer<'a>(
    called: impl IntoIterator<Item = &'a String>,
    card: &Card,
) -> Option<String> {
    let mut pending: Vec<String> = called.into_iter().cloned().collect();
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if !seen.insert(name.clone()) {
            continue;
        }
        let mut own = card.functions_named(&name).peekable();
        if own.peek().is_none() && WITH_EFFECTS.iter().any(|start| name.starts_with(start)) {
            return Some(name.clone());
        }
        for (signature, function) in own {
            let body = body(function);
            // The server lets no other kind of function write, though it may call one that does.
            if function.volatility == Volatility::Volatile && body.as_deref().is_none_or(writes) {
                return Some(signature.clone());
            }
            let calls = body
                .iter()
                .flat_map(|body| body.windows(2))
                .filter(|pair| pair[1].is("("));
            pending.extend(
                calls
                    .filter_map(|pair| pair[0].identifier())
                    .map(str::to_owned),
            );
        }
    }
    None
}

/// Whether a trigger's function does nothing but give values to the new row, as one that notes the time of a write does.
pub fn only_sets_the_row(name: &str, card: &Card) -> bool {
    const DOING_MORE: [&str; 6] = ["raise", "assert", "perform", "select", "call", "loop"];
    let is_plain = |(_, function): (&String, &Function)| {
        body(function).is_some_and(|body| {
            let goes_on_with_the_row = body
                .windows(2)
                .all(|pair| !pair[0].is("return") || pair[1].is("new"));
            let calls_own = body.windows(2).any(|pair| {
                pair[1].is("(") && card.functions_named(&pair[0].value).next().is_some()
            });
            goes_on_with_the_row
                && !calls_own
                && !body.iter().any(|token| token.is_one_of(&DOING_MORE))
        })
    };
    let mut own = card.functions_named(name).peekable();
    if own.peek().is_none() {
        return name == "moddatetime";
    }
    own.all(is_plain) && first_writer([&name.to_owned()], card).is_none()
}

/// The columns to which a trigger gives values, if it does nothing else.
pub fn columns_filled_by(trigger: &Trigger, card: &Card) -> Option<Vec<String>> {
    let function = trigger.function();
    if function.starts_with("tsvector_update_trigger") || function == "moddatetime" {
        // These are written in C, and take the column as their first argument.
        return Some(vec![trigger.call().split('\'').nth(1)?.to_owned()]);
    }
    only_sets_the_row(&function, card).then(|| Vec::from_iter(row_edit(&function, card).assigned))
}

/// What a trigger's function does to the new row.
#[derive(Default)]
pub struct RowEdit {
    pub assigned: BTreeSet<String>,
    pub read: BTreeSet<String>,
    /// Whether some values could make it raise an error, as in a cast.
    pub may_fail: bool,
}

pub fn row_edit(name: &str, card: &Card) -> RowEdit {
    const NEVER_FAILING: [&str; 19] = [
        "and",
        "or",
        "not",
        "if",
        "elsif",
        "from",
        "row",
        "in",
        "clock_timestamp",
        "timezone",
        "coalesce",
        "nullif",
        "greatest",
        "least",
        "lower",
        "upper",
        "trim",
        "to_tsvector",
        "setweight",
    ];
    let mut edit = RowEdit::default();
    for body in card
        .functions_named(name)
        .filter_map(|(_, function)| body(function))
    {
        for (at, tokens) in body.windows(3).enumerate() {
            let is_a_call = tokens[0].identifier().is_some() && tokens[1].is("(");
            let is_safe = tokens[0].is_one_of(&NEVER_FAILING)
                || tokens[0].is_one_of(&super::expression::CLOCKS);
            edit.may_fail |= is_a_call && !is_safe || tokens[0].is_one_of(&["::", "/", "%", "*"]);
            if tokens[0].is_one_of(&["new", "old"]) && tokens[1].is(".") {
                let starts_a_step =
                    at > 0 && body[at - 1].is_one_of(&[";", "begin", "then", "else"]);
                let is_a_target = starts_a_step
                    && body
                        .get(at + 3)
                        .is_some_and(|next| next.is_one_of(&[":=", "=", ":"]));
                if is_a_target {
                    &mut edit.assigned
                } else {
                    &mut edit.read
                }
                .insert(tokens[2].value.clone());
            }
        }
    }
    edit
}

/// `None` if it is in a language that we do not read.
fn body(function: &Function) -> Option<Vec<Token>> {
    let definition = token::scan(&function.definition).tokens;
    if token::starts_with(&definition, "create aggregate") {
        return Some(Vec::new());
    }
    let language = definition
        .windows(2)
        .position(|pair| pair[0].is("language") && pair[1].is_one_of(&["sql", "plpgsql"]))?;
    let rest = &definition[language..];
    let Some([_, text]) = rest
        .last_chunk()
        .filter(|[before, text]| before.is("as") && text.class == Class::String)
    else {
        // `BEGIN ATOMIC` and `RETURN` have no quotes around them.
        return Some(rest.to_vec());
    };
    let body = token::scan_code(&text.value);
    body.fault.is_none().then_some(body.tokens)
}

fn writes(body: &[Token]) -> bool {
    let starts_command = |position: usize| {
        position == 0
            || body[position - 1].is_one_of(&[";", "begin", "atomic", "then", "else", "loop"])
    };
    let has_command =
        (0..body.len()).any(|at| starts_command(at) && body[at].is_one_of(&WRITING_COMMANDS));
    let updates =
        token::write_targets(body).any(|(_, rest)| rest.iter().any(|token| token.is("set")));
    has_command
        || updates
        || WRITING_WORDS
            .iter()
            .any(|words| token::contains(body, words))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn card(functions: &[(&str, Volatility, &str)]) -> Card {
        let mut card = Card::empty(18);
        for (name, volatility, rest) in functions {
            let definition =
                format!("CREATE OR REPLACE FUNCTION public.{name}() RETURNS integer {rest}");
            let function = Function {
                definition,
                volatility: *volatility,
                ..Function::default()
            };
            card.functions
                .insert(format!("public.{name}()"), Arc::new(function));
        }
        card
    }

    fn may_write(body: &str) -> bool {
        let card = card(&[
            (
                "f",
                Volatility::Volatile,
                &format!("LANGUAGE plpgsql AS $f$ BEGIN {body}; END $f$"),
            ),
            (
                "wipe",
                Volatility::Volatile,
                "LANGUAGE sql BEGIN ATOMIC DELETE FROM t; END",
            ),
            (
                "disguised",
                Volatility::Stable,
                "LANGUAGE sql RETURN wipe()",
            ),
            (
                "native",
                Volatility::Volatile,
                "LANGUAGE c AS 'lib', 'native'",
            ),
        ]);
        first_writer(&["f".to_owned()], &card).is_some()
    }

    #[test]
    fn a_write_is_found_through_calls_in_any_letter_case() {
        for body in [
            "UPDATE ONLY public.t AS u SET a = 1",
            "DELETE /* all */ FROM t",
            "RETURN Wipe()",
            "RETURN public.disguised()",
            "RETURN native()",
            "PERFORM nextval('s')",
            "IF true THEN TRUNCATE t; END IF",
            "EXECUTE made_up",
        ] {
            assert!(may_write(body), "{body}");
        }
    }

    #[test]
    fn a_verb_in_a_comment_a_string_or_a_name_writes_nothing() {
        for body in [
            "-- truncate long names\nRETURN 1",
            "RAISE 'cannot delete from t'",
            "SELECT t.lock, last_update FROM t",
        ] {
            assert!(!may_write(body), "{body}");
        }
    }
}
