//! `sqlparser`'s tokens, reduced to what we tell apart and given byte offsets.

use std::ops::Range;

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token as Raw, Tokenizer, Whitespace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// A keyword or an unquoted name, in lower case.
    Word,
    QuotedName,
    String,
    Number,
    Symbol,
    Comment,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub class: Class,
    /// Without quotes or comment markers.
    pub value: String,
    pub span: Range<usize>,
}

/// The tokens up to the first fault, and that fault with its offset.
pub struct Scan {
    pub tokens: Vec<Token>,
    pub fault: Option<(usize, String)>,
}

impl Token {
    pub(super) fn is(&self, word_or_symbol: &str) -> bool {
        matches!(self.class, Class::Word | Class::Symbol) && self.value == word_or_symbol
    }

    pub(super) fn is_one_of(&self, words_or_symbols: &[&str]) -> bool {
        words_or_symbols.iter().any(|word| self.is(word))
    }

    /// For punctuation. Keywords are for this folder alone.
    pub fn is_sign(&self, sign: &str) -> bool {
        self.class == Class::Symbol && self.value == sign
    }

    pub fn identifier(&self) -> Option<&str> {
        matches!(self.class, Class::Word | Class::QuotedName).then_some(&self.value)
    }
}

pub(super) fn starts_with(tokens: &[Token], keywords: &str) -> bool {
    // Most calls end here, and to split the keywords takes longer.
    if tokens
        .first()
        .is_none_or(|first| !keywords.starts_with(&first.value))
    {
        return false;
    }
    let mut tokens = tokens.iter();
    keywords
        .split(' ')
        .all(|keyword| tokens.next().is_some_and(|token| token.is(keyword)))
}

pub(super) fn contains(tokens: &[Token], keywords: &str) -> bool {
    (0..tokens.len()).any(|start| starts_with(&tokens[start..], keywords))
}

/// Each table that an `UPDATE`, a `DELETE` or a `MERGE` has as its target, without its schema, and the rest of that
/// statement. This is for SQL that the parser cannot read.
pub(super) fn write_targets(tokens: &[Token]) -> impl Iterator<Item = (&str, &[Token])> {
    (0..tokens.len()).filter_map(|start| {
        let from_verb = &tokens[start..];
        let mut rest =
            if starts_with(from_verb, "delete from") || starts_with(from_verb, "merge into") {
                &from_verb[2..]
            } else if from_verb[0].is("update") {
                &from_verb[1..]
            } else {
                return None;
            };
        if starts_with(rest, "only") {
            rest = &rest[1..];
        }
        rest = without_qualifier(rest);
        let end = rest
            .iter()
            .position(|token| token.is(";"))
            .unwrap_or(rest.len());
        Some((rest.first()?.identifier()?, &rest[..end]))
    })
}

/// In an `ALTER TABLE`: up to the first comma that is outside any brackets.
pub(super) fn until_next_action(tokens: &[Token]) -> &[Token] {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += i32::from(token.is_one_of(&["(", "["])) - i32::from(token.is_one_of(&[")", "]"]));
        depth == 0 && token.is_one_of(&[",", ";"])
    });
    &tokens[..end.unwrap_or(tokens.len())]
}

pub(super) fn skipping<'t>(tokens: &'t [Token], keywords: &[&str]) -> &'t [Token] {
    &tokens[tokens
        .iter()
        .take_while(|token| token.is_one_of(keywords))
        .count()..]
}

/// For tokens that start with a name: the same without the schema or the table before that name.
pub(super) fn without_qualifier(mut tokens: &[Token]) -> &[Token] {
    while tokens.len() > 2 && tokens[1].is(".") {
        tokens = &tokens[2..];
    }
    tokens
}

/// Reads each string as SQL, as the body of a function is, and leaves out its comments. The spans are then of no use.
pub fn open_strings(tokens: &[Token]) -> Vec<Token> {
    let mut opened = Vec::new();
    for token in tokens {
        if token.class == Class::String {
            opened.extend(scan_code(&token.value).tokens);
        } else {
            opened.push(token.clone());
        }
    }
    opened
}

pub fn without_comments(text: &str) -> String {
    let comments = scan(text)
        .tokens
        .into_iter()
        .filter(|token| token.class == Class::Comment);
    super::replaced(
        text,
        comments.map(|comment| (comment.span, " ".into())).collect(),
    )
}

/// Whether a name stands in a piece of SQL as an identifier.
pub fn mentions(text: &str, name: &str) -> bool {
    text.to_lowercase()
        .contains(&name.to_lowercase().replace('"', "\"\""))
        && scan(text)
            .tokens
            .iter()
            .any(|token| token.identifier() == Some(name))
}

/// As `scan`, without the comments.
pub(super) fn scan_code(text: &str) -> Scan {
    let mut all = scan(text);
    all.tokens.retain(|token| token.class != Class::Comment);
    all
}

pub fn scan(text: &str) -> Scan {
    let mut raw = Vec::new();
    let result =
        Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location_into_buf(&mut raw);

    // The data of a `COPY` is listed before the semicolon that it follows.
    raw.sort_by_key(|token| token.span.start);

    // The tokenizer reports lines and columns, and one walk converts them all.
    let mut characters = text.chars();
    let mut at = Location::new(1, 1);
    let mut offset = 0;
    let mut tokens = Vec::new();
    for token in raw {
        let start = offset;
        while at < token.span.end {
            let Some(character) = characters.next() else {
                break;
            };
            offset += character.len_utf8();
            at = if character == '\n' {
                Location::new(at.line + 1, 1)
            } else {
                Location::new(at.line, at.column + 1)
            };
        }
        let (class, value) = match token.token {
            Raw::Whitespace(
                Whitespace::SingleLineComment { comment, .. }
                | Whitespace::MultiLineComment(comment),
            ) => (Class::Comment, comment.trim().to_owned()),
            Raw::Whitespace(_) => continue,
            Raw::Word(word) if word.quote_style.is_some() => (Class::QuotedName, word.value),
            Raw::Word(word) => (Class::Word, word.value.to_ascii_lowercase()),
            Raw::Number(..) => (Class::Number, text[start..offset].to_owned()),
            Raw::DollarQuotedString(body) => (Class::String, body.value),
            Raw::SingleQuotedString(value)
            | Raw::EscapedStringLiteral(value)
            | Raw::UnicodeStringLiteral(value)
            | Raw::NationalStringLiteral(value) => (Class::String, value),
            _ => (Class::Symbol, text[start..offset].to_owned()),
        };
        tokens.push(Token {
            class,
            value,
            span: start..offset,
        });
    }
    Scan {
        tokens,
        fault: result.err().map(|error| (offset, error.message)),
    }
}
