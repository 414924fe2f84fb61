//! Writes a recorded call as one statement that needs no parameter and no cursor.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::conversation::{Call, Parameter};
use crate::rehearsal::Sandbox;
use crate::sql::recorded::Recorded;
use crate::sql::split::split;
use crate::sql::token::Class;
use crate::sql::{Command, Statement, quote_literal};

/// Those of `bigint` and `integer`.
const INTEGER_TYPES: [u32; 2] = [20, 23];

pub struct Speller<'a> {
    sandbox: &'a mut Sandbox,
    literals: HashMap<Parameter, String>,
    type_names: HashMap<u32, Option<String>>,
}

impl<'a> Speller<'a> {
    pub fn new(sandbox: &'a mut Sandbox) -> Self {
        Self {
            sandbox,
            literals: HashMap::new(),
            type_names: HashMap::new(),
        }
    }

    /// `None` for an empty one, and for one that only moves a cursor or frees a prepared statement.
    pub fn statement(&mut self, call: &Call) -> Result<Option<Statement>> {
        let read = |sql: &str| {
            split(sql)
                .context("the command sent SQL that cannot be read")
                .map(|all| all.into_iter().next())
        };
        let Some(mut statement) = read(&call.sql)? else {
            return Ok(None);
        };
        if statement.command() == Command::Cleanup {
            return Ok(None);
        }
        let mut sql = statement.text.clone();
        for token in statement
            .tokens
            .iter()
            .rev()
            .filter(|token| token.class == Class::Symbol)
        {
            let position = token
                .value
                .strip_prefix('$')
                .and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
            if let Some(parameter) = position.and_then(|position| call.parameters.get(position)) {
                sql.replace_range(token.span.clone(), &self.literal(parameter)?);
            }
        }
        if let Some(start) = statement.start_of_cursors_query() {
            sql.drain(..start);
        }
        if sql != statement.text {
            statement = read(&sql)?.unwrap_or(statement);
        }
        let first_key = call
            .first_value
            .and_then(|value| statement.returned_key(value));
        let copy_data = call
            .copy_data
            .as_ref()
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Ok(Some(Statement {
            copy_data,
            recorded: Some(Recorded {
                first_key,
                ..Recorded::default()
            }),
            ..statement
        }))
    }

    fn literal(&mut self, parameter: &Parameter) -> Result<String> {
        if let Some(known) = self.literals.get(parameter) {
            return Ok(known.clone());
        }
        let Parameter {
            oid,
            is_binary,
            value,
        } = parameter;
        let mut text = value
            .as_ref()
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        if *is_binary && let Some(bytes) = value {
            // Clients send only bytes without a type. The binary form of an enum that is gone again is its label.
            text = if *oid == 0 {
                Some(format!("\\x{}", hex::encode(bytes)))
            } else {
                self.sandbox.text_of_binary(*oid, bytes)?.or(text)
            };
        }
        if !self.type_names.contains_key(oid) {
            self.type_names.insert(*oid, self.sandbox.type_name(*oid)?);
        }
        let cast = self.type_names[oid]
            .as_ref()
            .map_or(String::new(), |name| format!("::{name}"));
        let literal = match text {
            Some(text) if INTEGER_TYPES.contains(oid) && text.parse::<u64>().is_ok() => text,
            Some(text) => quote_literal(&text) + &cast,
            None => format!("NULL{cast}"),
        };
        self.literals.insert(parameter.clone(), literal.clone());
        Ok(literal)
    }
}
