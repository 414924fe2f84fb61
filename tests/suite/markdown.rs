//! SQL, paths and server messages stay text in the comment, as a Markdown parser reads it.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::support::{Random, Repo};

/// Every hostile string holds `zq`, so any markup with that in it is the user's.
const PIECES: [&str; 26] = [
    "`",
    "``",
    "```",
    "~~~",
    "\n",
    "\n\n",
    "\n# ",
    "\n- ",
    "\n> ",
    "|",
    "\\",
    "\\|",
    " ",
    "**zq**",
    "_zq_",
    "~~zq~~",
    "<zq>",
    "</details><zq>",
    "<!-- zq",
    " @zq ",
    "[zq](zq)",
    "![zq](zq)",
    " http://zq.example ",
    "&#64;zq",
    "$zq$",
    "\u{202E}",
];

pub fn assert_inert(comment: &str) {
    let (mut open, mut details) = (Vec::new(), 0);
    for event in Parser::new_ext(
        comment,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH,
    ) {
        match event {
            Event::Start(
                Tag::Link { .. }
                | Tag::Image { .. }
                | Tag::BlockQuote(_)
                | Tag::Strikethrough
                | Tag::Emphasis,
            )
            | Event::InlineMath(_) => panic!("{event:?} in {comment}"),
            Event::Start(tag) => open.push(tag.to_end()),
            Event::End(_) => drop(open.pop()),
            Event::Html(html) | Event::InlineHtml(html) => {
                assert!(!html.contains("zq"), "{html} in {comment}");
                details += html.matches("<details").count() as i32
                    - html.matches("</details>").count() as i32;
            }
            Event::Text(words) if !open.contains(&TagEnd::CodeBlock) => {
                let is_styled = open
                    .iter()
                    .any(|tag| matches!(tag, TagEnd::Strong | TagEnd::Heading(_)));
                assert!(
                    !(words.contains("@zq")
                        || words.contains("://zq")
                        || is_styled && words.contains("zq")),
                    "{words} in {comment}"
                );
            }
            _ => {}
        }
    }
    assert_eq!(details, 0, "{comment}");

    // A fence that stays open would swallow the footer, and a stray bar would add a cell.
    let last = Parser::new(comment)
        .filter(|event| !matches!(event, Event::End(_)))
        .last();
    assert_eq!(last, Some(Event::InlineHtml("</sub>".into())), "{comment}");
    let rows = Parser::new_ext(comment, Options::ENABLE_TABLES)
        .into_offset_iter()
        .filter(|(event, _)| *event == Event::Start(Tag::TableRow));
    for (_, range) in rows {
        assert!(
            [6, 7].contains(&comment[range.clone()].matches('|').count()),
            "{}",
            &comment[range]
        );
    }
}

#[test]
fn hostile_text_stays_text_in_both_comments() {
    let mut random = Random(2);
    let mut hostile = || {
        (0..1 + random.below(5))
            .map(|_| random.pick(&PIECES))
            .collect::<String>()
            + "zq"
    };
    for round in 0..10 {
        let repo = Repo::shop().configured("queries = [\"queries\"]");
        for file in 0..25 {
            let name = hostile().replace('/', "");
            let sql = match (round % 2, file % 5) {
                (_, 0) => format!("SELECT 'never closed {}", hostile()),
                (0, 1) => format!("SELECT \"{}\" FROM orders", hostile()),
                (0, 2) => format!("SELECT '{}'::int", hostile()),
                (0, 3) => format!(
                    "-- sqlvouch: allow null-trap {}\nSELECT 1 FROM orders WHERE id = NULL",
                    hostile().replace('\n', " ")
                ),
                (_, 4) => format!(
                    "-- sqlvouch: {}\nSELECT '{}'",
                    hostile().replace('\n', " "),
                    hostile()
                ),
                _ => format!(
                    "UPDATE customers SET bio = '{}' WHERE name = '{}'",
                    hostile(),
                    hostile()
                ),
            };
            repo.write(&format!("queries/{file}{name}.sql"), sql);
        }
        let note = format!("note customers {}", hostile().replace('\n', " "));
        let comment = repo.comment(&[
            "queries",
            "--assume",
            "hot_table customers true",
            "--assume",
            &note,
        ]);
        assert!(
            comment.contains(if round % 2 == 0 {
                "## ❌"
            } else {
                "## ⏸️"
            }),
            "{comment}"
        );
        assert_inert(&comment);
    }
}
