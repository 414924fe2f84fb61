//! Reads `/sqlvouch` commands out of a comment.

use anyhow::{Context, Result, bail, ensure};
use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use crate::ledger::facts::{self, Fact};
use crate::ledger::{Kind, code};

const PREFIX: &str = "/sqlvouch";
const MOST_PER_COMMENT: usize = 20;
const LONGEST_LINE: usize = 1000;

#[derive(Debug, PartialEq)]
pub enum Command {
    Review,
    Assume(Fact),
    Forget(Kind, String),
    Explain(String),
    Override(String),
    Help,
}

/// What follows `/sqlvouch` on each line that starts with it. Quoted text, code and hidden comments hold no command.
pub fn lines_in(comment: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut quotes = 0;
    let mut starts_line = false;
    for (event, place) in Parser::new(comment).into_offset_iter() {
        match event {
            Event::Start(Tag::BlockQuote(_)) => quotes += 1,
            Event::End(TagEnd::BlockQuote(_)) => quotes -= 1,
            // The line is taken as it was typed, since `_` and `*` are no emphasis in a name.
            Event::Text(_) if starts_line && quotes == 0 => {
                let line = comment[place.start..].lines().next().unwrap_or_default();
                let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
                if first.eq_ignore_ascii_case(PREFIX) {
                    found.push(
                        rest.trim()
                            .chars()
                            .filter(|character| *character != '\0')
                            .take(LONGEST_LINE)
                            .collect(),
                    );
                }
            }
            _ => {}
        }
        starts_line = matches!(
            event,
            Event::Start(Tag::Paragraph) | Event::SoftBreak | Event::HardBreak
        );
    }
    found.truncate(MOST_PER_COMMENT);
    found
}

/// `origin` says who said it and when.
pub fn parse(line: &str, origin: &str) -> Result<Command> {
    let (verb, rest) = line
        .split_once(char::is_whitespace)
        .map_or((line, ""), |(verb, rest)| (verb, rest.trim()));
    Ok(match verb.to_lowercase().as_str() {
        "review" => Command::Review,
        "help" | "" => Command::Help,
        "assume" => Command::Assume(Fact::parse(rest, origin, true)?),
        "forget" => {
            let (kind, object) = rest.split_once(char::is_whitespace).context(
                "`forget` takes a kind and an object, as in `forget row_estimate public.orders`",
            )?;
            Command::Forget(facts::parse_kind(kind)?, object.trim().to_owned())
        }
        "explain" => {
            ensure!(
                !rest.is_empty(),
                "`explain` takes an id such as `F1` or `A2`, or a rule's name"
            );
            Command::Explain(rest.to_owned())
        }
        "override" => {
            ensure!(!rest.is_empty(), "`override` needs a reason");
            Command::Override(rest.to_owned())
        }
        _ => bail!("{} is not a command", code(verb)),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_plain_lines_hold_commands() {
        assert_eq!(
            lines_in("Thanks!\r\n/sqlvouch review\r\n/SQLVouch  help \n/sqlvouchers"),
            ["review", "help"]
        );
        assert_eq!(
            lines_in("```\ncode\n```\n> quote\n\n/sqlvouch review"),
            ["review"]
        );
        assert_eq!(
            lines_in("/sqlvouch override only <prefix>_id *and* a_b_\n/sqlvouch help"),
            ["override only <prefix>_id *and* a_b_", "help"]
        );
        for inert in [
            "- ```\n  /sqlvouch review\n  ```",
            "> /sqlvouch review",
            "> a\n/sqlvouch review",
            "```\n/sqlvouch review\n```",
            "````\n```\n/sqlvouch review",
            "~~~sh\n/sqlvouch review",
            "    /sqlvouch review",
            "`/sqlvouch review`",
            "try /sqlvouch review",
            "<!--\n/sqlvouch review\n-->",
            "<pre>\n/sqlvouch review</pre>",
        ] {
            assert!(lines_in(inert).is_empty(), "{inert}");
        }
    }

    proptest! {
        #[test]
        fn no_comment_makes_it_panic(comment in "(/sqlvouch |assume |forget |row_estimate |```|>|<!--|\"|\n|\\PC){0,40}") {
            let lines = lines_in(&comment);
            prop_assert!(lines.len() <= MOST_PER_COMMENT);
            lines.iter().for_each(|line| drop(parse(line, "ada")));
        }
    }
}
