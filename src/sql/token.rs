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
    pub fn is(&self, word_or_symbol: &str) -> bool {
        matches!(self.class, Class::Word | Class::Symbol) && self.value == word_or_symbol
    }

    pub fn identifier(&self) -> Option<&str> {
        matches!(self.class, Class::Word | Class::QuotedName).then_some(&self.value)
    }
}

pub fn starts_with(tokens: &[Token], keywords: &str) -> bool {
    let mut tokens = tokens.iter();
    keywords.split(' ').all(|keyword| tokens.next().is_some_and(|token| token.is(keyword)))
}

/// Whether a name stands in a piece of SQL as an identifier.
pub fn mentions(text: &str, name: &str) -> bool {
    text.to_lowercase().contains(&name.to_lowercase().replace('"', "\"\""))
        && scan(text).tokens.iter().any(|token| token.identifier() == Some(name))
}

pub fn scan(text: &str) -> Scan {
    let mut raw = Vec::new();
    let result = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location_into_buf(&mut raw);

    // The data of a `COPY` is listed before the semicolon that it follows.
    raw.sort_by_key(|token| token.span.start);

    // The tokenizer reports lines and columns, and one walk converts them all.
    let mut characters = text.chars();
    let (mut at, mut offset) = (Location::new(1, 1), 0);
    let mut tokens = Vec::new();
    for token in raw {
        let start = offset;
        while at < token.span.end {
            let Some(character) = characters.next() else { break };
            offset += character.len_utf8();
            at = if character == '\n' { Location::new(at.line + 1, 1) } else { Location::new(at.line, at.column + 1) };
        }
        let (class, value) = match token.token {
            Raw::Whitespace(Whitespace::SingleLineComment { comment, .. } | Whitespace::MultiLineComment(comment)) => {
                (Class::Comment, comment.trim().to_owned())
            }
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
        tokens.push(Token { class, value, span: start..offset });
    }
    Scan { tokens, fault: result.err().map(|error| (offset, error.message)) }
}
