//! SQL as text: splitting it, telling kinds of statement apart, and binding names to the card. Nothing outside this folder
//! looks at keywords.

mod adapt;
pub mod bind;
mod catalog_reads;
pub mod classify;
mod clause;
mod command;
pub mod constants;
pub mod counting;
pub mod dialect;
pub mod directive;
pub mod effects;
pub mod embedded;
pub mod expression;
pub mod lines;
pub mod mask;
pub mod matching;
pub mod mentions;
mod names;
pub mod parameters;
pub mod plpgsql;
pub mod recorded;
pub mod remake;
pub mod retype;
pub mod script;
pub mod server_access;
pub mod shape;
pub mod split;
pub mod token;
mod written_rows;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};

pub use classify::StatementKind;
pub use clause::Clause;
pub use command::Command;
pub use names::{WrittenName, may_go_by_position, may_take_whole_rows};
use token::Token;

#[derive(Clone, Debug)]
pub struct Statement {
    /// From its first token to its last, without the semicolon.
    pub text: String,
    /// The file that it is in, once that is known.
    pub path: Arc<str>,
    pub line: usize,
    /// The offset of `text` in what was split.
    pub start: usize,
    pub kind: StatementKind,
    /// Without white space and comments. Their spans index `text`.
    pub tokens: Vec<Token>,
    /// What `executed_tokens` gives for a `DO` block, kept because every question about the block asks for it.
    pub opened_block: OnceLock<Arc<[Token]>>,
    /// The comments since the previous statement, and those inside this one.
    pub comments: Vec<Comment>,
    /// The lines that follow `COPY ... FROM STDIN`.
    pub copy_data: Option<String>,
    /// Whether its tool, or psql, fills in `:variables`.
    pub has_colon_placeholders: bool,
    /// Its tool leaves it out where it does not fit the schema, as Liquibase does under a precondition.
    pub may_be_passed_over: bool,
    /// With it, `path` and `line` are those of the code that sent it.
    pub recorded: Option<recorded::Recorded>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comment {
    /// Without its markers.
    pub text: String,
    pub line: usize,
}

/// Where a statement stands, or without a line a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub path: Arc<str>,
    pub line: Option<usize>,
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.path)?;
        self.line
            .map_or(Ok(()), |line| write!(formatter, ":{line}"))
    }
}

pub fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// The same for a checkout with any line ends.
pub fn sha256_of_lines(text: &str) -> String {
    sha256(&lines::with_line_feeds(text))
}

/// The extensions that a text may create, also from inside a block of code or a string. It is quick enough for a whole history.
pub fn extensions_created_in(text: &str) -> Vec<String> {
    let creation =
        regex::regex!(r#"(?i-u)create\s+extension\s+(?:if\s+not\s+exists\s+)?\\?"?([\w-]+)"#);
    let is_commented_out = |start: usize| {
        text[..start]
            .rsplit('\n')
            .next()
            .is_some_and(|line| line.trim_start().starts_with("--"))
    };
    let found = creation
        .captures_iter(text)
        .filter(|found| !is_commented_out(found.get_match().start()));
    found.map(|found| found[1].to_lowercase()).collect()
}

/// Whether it calls one of the functions for which pgcrypto uses OpenSSL, or another of that name.
pub fn may_call_openssl(text: &str) -> bool {
    regex::regex!(r#"(?i-u)\b(digest|hmac|(en|de)?crypt(_iv)?|pgp_(sym|pub)_\w+)"?\s*\("#)
        .is_match(text)
}

/// Also by dynamic SQL, or through a catalog such as `pg_available_extensions`.
pub fn may_concern_an_extension(text: &str) -> bool {
    regex::regex!("(?i-u)extension").is_match(text)
}

/// One with a dot in its name, such as `app.tenant`, which a session knows from then on.
pub fn may_make_a_setting(text: &str) -> bool {
    regex::regex!(r#"(?i-u)set_config|\bset\s+(local\s+|session\s+)?"?\w+"?\."#).is_match(text)
}

pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The ranges must not overlap. Insertions at one offset keep their order.
pub fn replaced(text: &str, mut replacements: Vec<(Range<usize>, String)>) -> String {
    replacements.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut result, mut copied) = (String::new(), 0);
    for (range, new) in replacements {
        result += &text[copied.min(range.start)..range.start];
        result += &new;
        copied = copied.max(range.end);
    }
    result + &text[copied..]
}

impl Statement {
    pub fn position(&self) -> Place {
        Place {
            path: self.path.clone(),
            line: Some(self.line),
        }
    }

    /// As `path:line`.
    pub fn place(&self) -> String {
        self.position().to_string()
    }

    pub fn line_at(&self, offset: usize) -> usize {
        if self.recorded.is_some() {
            return self.line;
        }
        self.line + lines::count_ends(&self.text[..self.text.floor_char_boundary(offset)])
    }

    /// From the first of these tokens of its own to the last.
    pub fn text_of(&self, tokens: &[Token]) -> &str {
        tokens
            .first()
            .zip(tokens.last())
            .map_or("", |(first, last)| {
                &self.text[first.span.start..last.span.end]
            })
    }

    /// The same statement in other words, at the same place.
    pub fn with_text(&self, text: String) -> Self {
        let tokens = token::scan_code(&text).tokens;
        Self {
            text,
            kind: StatementKind::of(&tokens),
            tokens,
            opened_block: OnceLock::new(),
            ..self.clone()
        }
    }

    pub fn last_line(&self) -> usize {
        self.line_at(self.text.len())
    }

    pub fn repetition(&self) -> Option<recorded::Repetition> {
        self.recorded.as_ref()?.repetition
    }

    /// Whether it opens with these space-separated keywords.
    fn starts_with(&self, keywords: &str) -> bool {
        token::starts_with(&self.tokens, keywords)
    }

    /// Whether these space-separated keywords stand together anywhere in it.
    fn contains(&self, keywords: &str) -> bool {
        token::contains(&self.tokens, keywords)
    }

    /// Its tokens without comments. In a `DO` block those of the body are among them, and those of the strings in that,
    /// which `EXECUTE` may run.
    pub fn executed_tokens(&self) -> &[Token] {
        if self.kind != StatementKind::Do {
            return &self.tokens;
        }
        self.opened_block
            .get_or_init(|| token::open_strings(&token::open_strings(&self.tokens)).into())
    }

    /// Whether it, or the block that it runs, has these space-separated keywords together.
    fn executes(&self, keywords: &str) -> bool {
        token::contains(self.executed_tokens(), keywords)
    }

    /// Whether a name stands in it as an identifier.
    pub fn mentions(&self, name: &str) -> bool {
        self.tokens
            .iter()
            .any(|token| token.identifier() == Some(name))
    }

    /// Equal for two statements that differ only in layout, comments and the case of keywords.
    pub fn fingerprint(&self) -> Vec<(token::Class, Cow<'_, str>)> {
        self.tokens
            .iter()
            .map(|token| (token.class, lines::with_line_feeds(&token.value)))
            .collect()
    }

    /// The token at a position that the server gave, which counts characters from one.
    pub fn span_at(&self, position: usize) -> Option<Range<usize>> {
        let (offset, _) = self.text.char_indices().nth(position.checked_sub(1)?)?;
        self.tokens
            .iter()
            .find(|token| token.span.contains(&offset))
            .map(|token| token.span.clone())
    }
}
