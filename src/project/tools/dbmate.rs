//! dbmate has both directions in one file, under `-- migrate:` lines, and sends each as one string.

use regex::regex;

use super::layout::by_number_as_text;
use super::sections::Sections;
use super::write::{self, OptOut, Resumption, Writer};
use super::{Tool, USUAL, as_one_string};
use crate::sql::lines;

const SECTIONS: Sections = Sections {
    starts_up: |line| regex!(r"^--\s*migrate:up\b").is_match(line),
    starts_down: |line| regex!(r"^--\s*migrate:down\b").is_match(line),
    is_shared: |_| false,
};

pub const TOOL: Tool = Tool {
    name: "dbmate",
    recognises: |candidate| candidate.has_line(SECTIONS.starts_up),
    list: |files, directory| Ok(by_number_as_text(files, directory)),
    refusal,
    directions: |text| SECTIONS.divide(text, "dbmate"),
    opts_out: |direction| {
        regex!(r"(?m)^--\s*migrate:(up|down)\s.*transaction:false").is_match(direction.text)
    },
    cut: as_one_string,
    bookkeeping: "CREATE TABLE schema_migrations (version varchar PRIMARY KEY)",
    way_out_of_transaction: "Give it a migration of its own, marked `-- migrate:up transaction:false`.",
    writer: Some(&Writer {
        resumption: Resumption::OneStatementOnly,
        up_section: |text| SECTIONS.up_range(text),
        frame: ("-- migrate:up\n", "-- migrate:down\n{down}"),
        opt_out: OptOut::Word("transaction:false"),
        ..write::USUAL
    }),
    ..USUAL
};

fn refusal(text: &str) -> Option<&'static str> {
    if SECTIONS.has_sql_before_up(text) {
        return Some("it has SQL above `-- migrate:up`");
    }
    (!lines::of(text).any(SECTIONS.starts_down)).then_some("it has no `-- migrate:down` line")
}
