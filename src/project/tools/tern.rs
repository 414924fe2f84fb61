//! tern has the down migration under a line of dashes. This follows `migrate/migrate.go` of jackc/tern.

use regex::regex;

use super::write::{self, OptOut, Writer};
use super::{Tool, USUAL};
use crate::project::migration::keep_lines;
use crate::sql::lines;
use crate::sql::token::{self, Class};

const SEPARATOR: &str = "---- create above / drop below ----";

pub const TOOL: Tool = Tool {
    name: "tern",
    recognises: |candidate| {
        !candidate.numbered.is_empty()
            && (candidate.has("tern.conf") || candidate.has_line(|line| line.contains(SEPARATOR)))
    },
    refuses_earlier_versions: true,
    refusal: |text| {
        let is_empty = token::scan(&directions(text).0)
            .tokens
            .iter()
            .all(|token| token.class == Class::Comment);
        is_empty.then_some("it has no SQL above its down migration")
    },
    directions: |text| Ok(directions(text)),
    included_file: |line| {
        Some(
            regex!(r#"^\s*\{\{-?\s*template\s+"([^"]+)"\s*\.?\s*-?\}\}\s*$"#)
                .captures(line)?
                .get(1)?
                .as_str(),
        )
    },
    opts_out: |direction| regex!(r"(?m)^---- tern: disable-tx ----$").is_match(direction.text),
    way_out_of_transaction: "Give it a migration of its own, marked `---- tern: disable-tx ----`.",
    writer: Some(&Writer {
        up_section: |text| 0..text.find(SEPARATOR).unwrap_or(text.len()),
        frame: ("", "---- create above / drop below ----\n{down}"),
        opt_out: OptOut::ExactStart("---- tern: disable-tx ----\n"),
        ..write::USUAL
    }),
    ..USUAL
};

fn directions(text: &str) -> (String, Option<String>) {
    let Some(separator) = lines::of(text).position(|line| line.contains(SEPARATOR)) else {
        return (text.to_owned(), None);
    };
    let up = keep_lines(text, |number, line| (number < separator).then_some(line));
    (
        up,
        Some(keep_lines(text, |number, line| {
            (number > separator).then_some(line)
        })),
    )
}
