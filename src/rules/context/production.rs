//! A query that is printed for people must run on production, which has the schema from before the pull request.

use super::Context;
use crate::card::{Card, name};
use crate::sql::counting;
use crate::sql::token::{self, Class};

impl Context<'_> {
    /// Puts a query about an existing table, as this statement knows its columns, in terms of production's schema. `None`
    /// if it needs something that the pull request makes.
    pub fn in_productions_terms(&self, table: &str, query: &str) -> Option<String> {
        let (base, observation) = (self.input.base, self.input.observation);
        let old = base.relation(table)?;
        let (_, current) = observation.after.relation_by_id(old.id)?;
        let (_, met) = observation.before.relation_by_id(old.id)?;
        let mut text = query.to_owned();
        let tokens = token::scan(query).tokens;
        for (position, token) in tokens.iter().enumerate().rev() {
            let follows = |qualifier: &str| {
                position > 1
                    && tokens[position - 1].is_sign(".")
                    && tokens[position - 2].value == qualifier
            };
            if token.class == Class::String
                && is_new_object(&name::last_part(&token.value), base, &observation.after)
                && query.contains("pg_input_is_valid")
            {
                return None;
            }
            let Some(word) = token.identifier() else {
                continue;
            };
            if let Some(column) = current.column(word)
                && !follows("parent")
                && !tokens
                    .get(position + 1)
                    .is_some_and(|next| next.is_sign("("))
            {
                let former = old.column_by_id(column.id)?;
                if met.column_by_id(column.id)?.data_type != former.data_type {
                    return None;
                }
                text.replace_range(token.span.clone(), &name::sql(&former.name));
            } else if is_new_object(word, base, &observation.after)
                || follows("parent") && !has_column_anywhere(base, word)
            {
                return None;
            }
        }
        Some(text)
    }

    /// The condition that a value does not fit a type, in a form that production's version takes.
    pub fn does_not_fit(&self, value: &str, data_type: &str) -> String {
        counting::does_not_fit(value, data_type, self.input.base)
    }
}

fn is_new_object(name: &str, base: &Card, now: &Card) -> bool {
    let is_on = |card: &Card| {
        let mut objects = card
            .tables
            .keys()
            .chain(card.views.keys())
            .chain(card.types.keys());
        objects.any(|object| object.contains(name) && name::last_part(object) == name)
            || card.functions_named(name).next().is_some()
    };
    is_on(now) && !is_on(base)
}

fn has_column_anywhere(card: &Card, column: &str) -> bool {
    card.tables
        .values()
        .any(|table| table.column(column).is_some())
}
