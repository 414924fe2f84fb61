//! The names that stand in a statement, by the part that they play there.

use std::collections::BTreeSet;

use super::token::{self, Class, Token};
use super::{Command, Statement, StatementKind};
use crate::card::name;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WrittenName {
    /// What stands before its dot: a schema, a table or an alias.
    pub qualifier: Option<String>,
    pub own: String,
}

impl WrittenName {
    pub(super) fn at(tokens: &[Token], position: usize) -> Option<Self> {
        let qualifier = match &tokens[..position] {
            [.., qualifier, dot] if dot.is(".") => qualifier.identifier().map(str::to_owned),
            _ => None,
        };
        Some(Self {
            qualifier,
            own: tokens[position].identifier()?.to_owned(),
        })
    }
}

impl Statement {
    /// Its names and its keywords alike.
    pub fn identifiers(&self) -> impl Iterator<Item = &str> {
        self.tokens.iter().filter_map(Token::identifier)
    }

    pub fn strings(&self) -> impl Iterator<Item = &str> {
        self.tokens
            .iter()
            .filter(|token| token.class == Class::String)
            .map(|token| token.value.as_str())
    }

    /// Each word that a parenthesis follows.
    pub fn called_names(&self) -> impl Iterator<Item = &String> {
        self.tokens
            .windows(2)
            .filter(|pair| pair[1].is("("))
            .map(|pair| &pair[0].value)
    }

    /// Whether it, or the block that it runs, calls this function.
    pub fn calls(&self, function: &str) -> bool {
        self.executes(&format!("{function} ("))
    }

    /// Whether the server may take a name in it for another: it cuts a long one short, and decodes `U&"..."`.
    pub fn may_hide_a_name(&self) -> bool {
        self.identifiers()
            .any(|name| name.len() > name::LONGEST_NAME)
            || self.contains("u &")
    }

    /// The name after the words of its command, as that of the role in `CREATE ROLE`.
    pub fn name_of_object(&self) -> &str {
        let position = if self.command() == Command::CreateEventTrigger {
            3
        } else {
            2
        };
        self.tokens.get(position).map_or("", |token| &token.value)
    }

    pub fn created_function(&self) -> Option<&str> {
        let keyword = self
            .tokens
            .iter()
            .take(4)
            .position(|token| token.is_one_of(&["function", "procedure"]))?;
        leading_name(&self.tokens[keyword + 1..])
            .last()
            .filter(|_| self.kind == StatementKind::Create)?
            .identifier()
    }

    /// The query behind `CREATE TABLE ... AS` or `CREATE MATERIALIZED VIEW`.
    pub fn filling_query(&self) -> Option<&str> {
        let mut head = self.tokens.iter().take(4);
        if self.kind != StatementKind::Create
            || !head.any(|token| token.is_one_of(&["table", "materialized"]))
        {
            return None;
        }
        let start = self
            .tokens
            .windows(2)
            .find(|pair| pair[0].is("as") && pair[1].is_one_of(&["select", "with"]))?;
        Some(&self.text[start[1].span.start..])
    }

    /// The table into which it puts the rows of a query.
    pub fn filled_table(&self) -> Option<WrittenName> {
        let fills =
            self.filling_query().is_some() || self.kind.is_data() && self.contains("select");
        let keyword = self
            .tokens
            .iter()
            .position(|token| token.is_one_of(&["table", "into"]))
            .filter(|_| fills)?;
        let rest = token::skipping(
            &self.tokens[keyword + 1..],
            &["temp", "temporary", "table", "if", "not", "exists"],
        );
        let name = leading_name(rest);
        WrittenName::at(name, name.len().checked_sub(1)?)
    }

    /// Whether each `INSERT` in it names the columns that it fills.
    pub fn lists_its_columns(&self) -> bool {
        self.tokens.windows(2).all(|pair| {
            !(pair[1].is_one_of(&["values", "select"]) && pair[0].identifier().is_some())
        })
    }

    /// The table that it writes to or defines, without its schema.
    pub fn target(&self) -> Option<&str> {
        let starts = [
            "insert into",
            "update",
            "delete from",
            "create table if not exists",
            "create table",
            "alter table",
            "lock table",
        ];
        let start = starts.iter().find(|words| self.starts_with(words))?;
        leading_name(&self.tokens[start.split(' ').count()..])
            .last()?
            .identifier()
    }

    /// The names in the part of it that says what it is about.
    pub fn subject_names(&self) -> BTreeSet<WrittenName> {
        let is_only_upkeep = self.is_maintenance()
            && !self.starts_with("create unique")
            && self.kind != StatementKind::Drop;
        let is_inert = matches!(self.kind, StatementKind::Comment | StatementKind::Setting);
        if is_inert || is_only_upkeep || self.starts_with("create index") {
            return BTreeSet::new();
        }
        let mut head = self.executed_tokens();
        let has_a_body = head
            .iter()
            .take(5)
            .any(|token| token.is_one_of(&["function", "procedure", "view", "table"]));
        if self.kind == StatementKind::Create && has_a_body && !self.contains("partition of") {
            head = &head[..head
                .iter()
                .position(|token| token.is_one_of(&["(", "as"]))
                .unwrap_or(head.len())];
        }
        let mut names = BTreeSet::new();
        let (mut is_referred_to, sets_a_sequence) = (false, self.contains("setval"));
        for (position, token) in head.iter().enumerate() {
            if is_referred_to {
                is_referred_to = token.is(".") || token::starts_with(&head[position + 1..], ".");
            } else if token.is("references") {
                is_referred_to = true;
            } else if token.class == Class::String && sets_a_sequence {
                names.insert(WrittenName {
                    qualifier: None,
                    own: name::last_part(&token.value),
                });
            } else {
                names.extend(WrittenName::at(head, position));
            }
        }
        names
    }

    /// Its words up to the name of what it makes, as in `create table t` or `alter table t add c`.
    pub fn opening(&self) -> Vec<&str> {
        const FILLERS: [&str; 11] = [
            ".",
            "column",
            "constraint",
            "exists",
            "if",
            "materialized",
            "not",
            "only",
            "or",
            "replace",
            "unique",
        ];
        let is_a_qualifier = |position: usize| {
            self.tokens
                .get(position + 1)
                .is_some_and(|next| next.is("."))
        };
        let words =
            self.tokens.iter().enumerate().filter(|(position, token)| {
                !token.is_one_of(&FILLERS) && !is_a_qualifier(*position)
            });
        words
            .map(|(_, token)| token.value.as_str())
            .take(if self.starts_with("alter") { 5 } else { 3 })
            .collect()
    }
}

/// The tokens of the name that these start with, with its schema.
pub(super) fn leading_name(tokens: &[Token]) -> &[Token] {
    let length = tokens.len() - token::without_qualifier(tokens).len() + 1;
    &tokens[..length.min(tokens.len())]
}

/// Whether some SQL may go by the order of a table's columns: an `INSERT` or a `COPY` that lists none.
pub fn may_go_by_position(sql: &str, table: &str) -> bool {
    let tokens = token::open_strings(&token::scan(sql).tokens);
    (0..tokens.len())
        .filter(|at| tokens[*at].is_one_of(&["into", "copy"]))
        .any(|at| {
            let name = token::without_qualifier(&tokens[at + 1..]);
            let rest = name.get(1..).unwrap_or_default();
            let rest = if token::starts_with(rest, "as") {
                &rest[rest.len().min(2)..]
            } else {
                rest
            };
            let lists_columns =
                token::starts_with(rest, "(") && !token::starts_with(rest, "( select");
            name.first().and_then(Token::identifier) == Some(table) && !lists_columns
        })
}

/// Whether a function's code may put a table's columns somewhere by their places: with `*`, or as the table's own type.
pub fn may_take_whole_rows(sql: &str, table: &str, is_its_trigger: bool) -> bool {
    let tokens = token::open_strings(&token::scan(sql).tokens);
    let is_the_table = |at: usize| {
        token::without_qualifier(&tokens[at..])
            .first()
            .and_then(Token::identifier)
            == Some(table)
    };
    let is_a_type = (1..tokens.len()).any(|at| {
        is_the_table(at)
            && (tokens[at - 1].is_one_of(&["returns", "setof", "::"])
                || token::starts_with(&tokens[at + 1..], "% rowtype"))
    });
    let has_a_star = tokens
        .windows(2)
        .any(|pair| pair[1].is("*") && pair[0].is_one_of(&[".", ",", "select", "returning"]));
    let is_about_it = is_its_trigger || (0..tokens.len()).any(is_the_table);
    is_a_type
        || is_about_it
            && has_a_star
            && tokens
                .iter()
                .any(|token| token.is_one_of(&["into", "return", "union"]))
            && !is_only_compared(&tokens)
}

/// As in `IF row(NEW.*) IS DISTINCT FROM row(OLD.*)`.
fn is_only_compared(tokens: &[Token]) -> bool {
    !tokens
        .iter()
        .any(|token| token.is_one_of(&["select", "insert", "returning"]))
}
