//! goose has both directions in one file, under `-- +goose` lines.

use regex::regex;

use super::sections::Sections;
use super::write::{NewFile, Step, all_in_one};
use super::{Tool, USUAL};

const SECTIONS: Sections = Sections {
    starts_up: |line| regex!(r"(?i)^\s*--\s*\+goose\s+up\b").is_match(line),
    starts_down: |line| regex!(r"(?i)^\s*--\s*\+goose\s+down\b").is_match(line),
    is_shared: is_marker,
};

const BLOCK_END: &str = "-- +goose StatementEnd\n";

pub const TOOL: Tool = Tool {
    name: "goose",
    recognises: |candidate| candidate.has_line(SECTIONS.starts_up),
    directions: |text| SECTIONS.divide(text, "goose"),
    opts_out: |direction| direction.text.lines().any(is_marker),
    bookkeeping: "CREATE TABLE goose_db_version (id serial PRIMARY KEY, version_id bigint NOT NULL, \
        is_applied boolean NOT NULL, tstamp timestamp DEFAULT now())",
    way_out_of_transaction: "Give it a migration of its own, marked `-- +goose NO TRANSACTION`.",
    write: |migration, original, steps| {
        let down = SECTIONS.down_as_written(original);
        let text = format!("-- +goose NO TRANSACTION\n-- +goose Up\n{}{down}", all_in_one(&with_blocks(steps)));
        Some(vec![NewFile::new(&migration.path, text)])
    },
    ..USUAL
};

fn is_marker(line: &str) -> bool {
    regex!(r"(?i)^\s*--\s*\+goose\s+no transaction").is_match(line)
}

/// goose cuts at each line that ends in a semicolon, so a statement that holds one is marked as a block.
fn with_blocks(steps: &[Step]) -> Vec<Step> {
    let mut steps = steps.to_vec();
    for step in &mut steps {
        let mut is_in_a_block = false;
        for statement in &mut step.statements {
            let closing = if is_in_a_block { BLOCK_END } else { "" };
            is_in_a_block = statement.contains(';');
            let opening = if is_in_a_block { "-- +goose StatementBegin\n" } else { "" };
            *statement = format!("{closing}{opening}{statement}");
        }
        if is_in_a_block {
            step.closing_comments.insert_str(0, BLOCK_END);
        }
    }
    steps
}
