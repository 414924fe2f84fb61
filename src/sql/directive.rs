//! The `-- sqlvouch: ...` comments.

use super::Statement;

#[derive(Clone, Debug, PartialEq)]
pub enum Directive {
    Allow {
        rule: String,
        reason: String,
    },
    NoTransaction,
    Card(String),
    /// Addressed to us, but not understood.
    Unknown(String),
}

fn parse(comment: &str) -> Option<Directive> {
    let (prefix, rest) = comment.split_once(':')?;
    if !prefix.trim().eq_ignore_ascii_case("sqlvouch") {
        return None;
    }
    let words: Vec<&str> = rest.split_whitespace().collect();
    Some(match (words.first().map(|word| word.to_lowercase()).as_deref(), words.get(1)) {
        (Some("allow"), Some(rule)) => {
            Directive::Allow { rule: rule.trim_end_matches([':', ',']).to_lowercase(), reason: words[2..].join(" ") }
        }
        (Some("no-transaction"), _) => Directive::NoTransaction,
        (Some("card"), Some(hash)) => Directive::Card(hash.to_lowercase()),
        _ => Directive::Unknown(words.join(" ")),
    })
}

impl Statement {
    pub fn directives(&self) -> impl Iterator<Item = Directive> {
        self.comments.iter().filter_map(|comment| parse(comment))
    }
}

/// The directives on lines of their own, wherever they stand in a file.
pub fn in_file(text: &str) -> impl Iterator<Item = Directive> {
    text.lines().filter_map(|line| parse(line.trim_start().strip_prefix("--")?))
}
