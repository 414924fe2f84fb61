//! Which existing tables and columns a statement names, and the values that it compares them with.

use std::collections::BTreeSet;

use super::matching::{Match, matches};
use super::token::{self, Class, Token};
use super::{Clause, Command, Statement, StatementKind, WrittenName};
use crate::card::Relation;

#[derive(Default)]
pub struct Mentions {
    /// Those of the statement, and of the code and constraints that it sets off.
    tokens: Vec<Token>,
    pub tables: Vec<String>,
    names: BTreeSet<String>,
}

/// Whether what existing rows hold could make it fail, or decide what it does.
pub fn checks_rows(statement: &Statement) -> bool {
    use Clause::{
        Check, Exclusion, ForeignKey, Generation, NotNull, Partition, PrimaryKey, Retype, Unique,
        Validate,
    };

    match (statement.kind, statement.command()) {
        (StatementKind::Insert, _) => statement.has_any(&[Clause::Select, Clause::OnConflict]),
        (StatementKind::Alter, _) => statement.has_any(&[
            Retype, NotNull, Check, Unique, PrimaryKey, ForeignKey, Validate, Exclusion, Partition,
            Generation,
        ]),
        // Only an expression can fail, and it has parentheses of its own.
        (_, Command::CreateIndex) => {
            statement
                .tokens
                .iter()
                .filter(|token| token.is("("))
                .count()
                > 1
        }
        (_, Command::CreateUniqueIndex) => true,
        (StatementKind::Create, _) => statement.has(Clause::FilledTable),
        (kind, _) => kind.is_data() || kind.runs_code(),
    }
}

impl Mentions {
    /// A rename gives later statements another name for a column.
    pub fn matter_for(statement: &Statement) -> bool {
        checks_rows(statement) || statement.has(Clause::Rename)
    }

    /// `inner` is the SQL that it runs through its block, its functions and its triggers.
    pub fn of<'a>(statement: &Statement, inner: impl Iterator<Item = &'a str>) -> Self {
        // The strings in a block's body are its values, and may also be SQL that it executes.
        let has_a_body =
            statement.kind == StatementKind::Do || statement.created_function().is_some();
        let mut tokens = if has_a_body {
            token::open_strings(&statement.tokens)
        } else {
            statement.tokens.clone()
        };
        tokens.extend(inner.flat_map(|sql| token::scan(sql).tokens));
        let mut mentions = Self {
            tokens: without_references(tokens),
            ..Self::default()
        };
        mentions.collect_names();
        mentions
    }

    pub fn written_names(&self) -> impl Iterator<Item = WrittenName> {
        (0..self.tokens.len()).filter_map(|position| WrittenName::at(&self.tokens, position))
    }

    /// Also takes in the words of those of its checks that are named.
    pub fn add_table(&mut self, name: &str, table: &Relation) {
        self.tables.push(name.to_owned());
        let named = table
            .constraints
            .iter()
            .filter(|(name, _)| self.names.contains(*name));
        let checks = named.filter_map(|(_, constraint)| constraint.check_expression());
        let tokens: Vec<Token> = checks.flat_map(|check| token::scan(check).tokens).collect();
        if !tokens.is_empty() {
            self.tokens.extend(tokens);
            self.collect_names();
        }
    }

    /// Takes in the words and the tables of a statement whose rows this one reads.
    pub fn absorb(&mut self, other: &Self) {
        self.tokens.extend(token::scan(";").tokens);
        self.tokens.extend(other.tokens.iter().cloned());
        let unnamed: Vec<String> = other
            .tables
            .iter()
            .filter(|table| !self.tables.contains(table))
            .cloned()
            .collect();
        self.tables.extend(unnamed);
        self.collect_names();
    }

    fn collect_names(&mut self) {
        self.names = self
            .tokens
            .iter()
            .filter_map(Token::identifier)
            .map(str::to_owned)
            .collect();
    }

    pub fn has_column(&self, column: &str) -> bool {
        self.names.contains(column)
            || token::contains(&self.tokens, "select *")
            || token::contains(&self.tokens, ". *")
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Whether a row may get through it without passing each of its comparisons.
    pub fn has_alternatives(&self) -> bool {
        self.has_name("or") || self.has_name("union") || token::contains(&self.tokens, "not (")
    }

    pub fn casts(&self, column: &str) -> bool {
        self.tokens
            .windows(2)
            .any(|pair| pair[0].identifier() == Some(column) && pair[1].is_one_of(&["::", "as"]))
    }

    /// The values that make its comparisons on a table true.
    pub fn matches(&self, table: &Relation) -> Vec<Match> {
        matches(&self.tokens, table)
    }

    pub fn takes_a_json_array_apart(&self) -> bool {
        self.names
            .iter()
            .any(|name| name.starts_with("json") && name.contains("_array_elements"))
    }

    /// The keys that it takes out of a JSON column.
    pub fn json_keys(&self, column: &str) -> BTreeSet<&str> {
        let takes_a_key = |run: &&[Token]| {
            run[0].identifier() == Some(column)
                && run[1].is_one_of(&["->", "->>"])
                && run[2].class == Class::String
        };
        self.tokens
            .windows(3)
            .filter(takes_a_key)
            .map(|run| run[2].value.as_str())
            .collect()
    }
}

/// A new foreign key reads its own columns. Those that it refers to are a key already.
fn without_references(tokens: Vec<Token>) -> Vec<Token> {
    let mut kept = Vec::new();
    let mut rest = &tokens[..];
    while let Some((token, after)) = rest.split_first() {
        rest = after;
        if token.is("references") {
            rest = token::without_qualifier(rest).get(1..).unwrap_or_default();
            if token::starts_with(rest, "(") {
                rest = &rest[rest
                    .iter()
                    .position(|token| token.is(")"))
                    .unwrap_or_default()..];
            }
        }
        kept.push(token.clone());
    }
    kept
}
