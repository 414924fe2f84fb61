//! Reads `/sqlvouch` commands out of a comment.

use anyhow::{Context, Result, bail, ensure};

use crate::ledger::Kind;
use crate::ledger::facts::{self, Fact};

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
    let (mut found, mut closer, mut is_quoted) = (Vec::new(), None::<String>, false);
    for line in comment.lines() {
        let text = line.trim_start();
        let fence: String =
            text.chars().take_while(|character| text.starts_with(*character) && "`~".contains(*character)).collect();
        // A quote goes on until a blank line, also without its mark.
        is_quoted = text.starts_with('>') || is_quoted && !text.is_empty();
        if let Some(end) = &closer {
            if if end.starts_with(['`', '~']) {
                fence.starts_with(end.as_str()) && text.trim_end() == fence
            } else {
                text.contains(end.as_str())
            } {
                closer = None;
            }
        } else if fence.len() >= 3 && !text[fence.len()..].contains('`') {
            closer = Some(fence);
        } else if let Some((_, end)) =
            [("<!--", "-->"), ("<pre", "</pre>"), ("<code", "</code>"), ("<blockquote", "</blockquote>")]
                .into_iter()
                .find(|(start, end)| text.contains(start) && !text.contains(end))
        {
            closer = Some(end.to_owned());
        } else if !is_quoted && !line.starts_with("    ") && !line.starts_with('\t') {
            let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            found.extend(
                first
                    .eq_ignore_ascii_case(PREFIX)
                    .then(|| rest.trim().chars().filter(|character| *character != '\0').take(LONGEST_LINE).collect()),
            );
        }
    }
    found.truncate(MOST_PER_COMMENT);
    found
}

/// `origin` says who said it and when.
pub fn parse(line: &str, origin: &str) -> Result<Command> {
    let (verb, rest) = line.split_once(char::is_whitespace).map_or((line, ""), |(verb, rest)| (verb, rest.trim()));
    Ok(match verb.to_lowercase().as_str() {
        "review" => Command::Review,
        "help" | "" => Command::Help,
        "assume" => Command::Assume(Fact::parse(rest, origin, true)?),
        "forget" => {
            let (kind, object) = rest
                .split_once(char::is_whitespace)
                .context("`forget` takes a kind and an object, as in `forget row_estimate public.orders`")?;
            Command::Forget(facts::parse_kind(kind)?, object.trim().to_owned())
        }
        "explain" => {
            ensure!(!rest.is_empty(), "`explain` takes an id such as `F1` or `A2`, or a rule's name");
            Command::Explain(rest.to_owned())
        }
        "override" => {
            ensure!(!rest.is_empty(), "`override` needs a reason");
            Command::Override(rest.to_owned())
        }
        _ => bail!("{} is not a command", crate::ledger::code(verb)),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_plain_lines_hold_commands() {
        assert_eq!(lines_in("Thanks!\r\n/sqlvouch review\r\n/SQLVouch  help \n/sqlvouchers"), ["review", "help"]);
        assert_eq!(lines_in("```\ncode\n```\n> quote\n\n/sqlvouch review"), ["review"]);
        for inert in [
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
