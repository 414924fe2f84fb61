//! goose has both directions in one file, under `-- +goose` lines.

use regex::regex;

use super::sections::Sections;
use super::write::{self, OptOut, Writer};
use super::{Tool, USUAL, blocks};

const SECTIONS: Sections = Sections {
    starts_up: |line| regex!(r"(?i)^\s*--\s*\+goose\s+up\b").is_match(line),
    starts_down: |line| regex!(r"(?i)^\s*--\s*\+goose\s+down\b").is_match(line),
    is_shared: is_marker,
};

pub const TOOL: Tool = Tool {
    name: "goose",
    recognises: |candidate| candidate.has_line(SECTIONS.starts_up),
    refuses_earlier_versions: true,
    refusal,
    directions: |text| SECTIONS.divide(&blocks::terminated(text), "goose"),
    piece_ends: blocks::piece_ends,
    way_to_keep_whole: "Put it between `-- +goose StatementBegin` and `-- +goose StatementEnd`.",
    opts_out: |direction| direction.text.lines().any(is_marker),
    bookkeeping: "CREATE TABLE goose_db_version (id serial PRIMARY KEY, version_id bigint NOT NULL, \
        is_applied boolean NOT NULL, tstamp timestamp DEFAULT now())",
    way_out_of_transaction: "Give it a migration of its own, marked `-- +goose NO TRANSACTION`.",
    writer: Some(&Writer {
        up_section: |text| SECTIONS.up_range(text),
        frame: ("-- +goose Up\n", "-- +goose Down\n{down}"),
        block: Some(("-- +goose StatementBegin", "-- +goose StatementEnd")),
        opt_out: OptOut::FirstLine("-- +goose NO TRANSACTION"),
        ..write::USUAL
    }),
    ..USUAL
};

fn is_marker(line: &str) -> bool {
    regex!(r"(?i)^\s*--\s*\+goose\s+no transaction").is_match(line)
}

fn refusal(text: &str) -> Option<&'static str> {
    if SECTIONS.has_sql_before_up(text) {
        return Some("it has SQL above `-- +goose Up`");
    }
    blocks::refusal(&SECTIONS.divide(text, "goose").ok()?.0)
}
