//! Atlas has numbered files beside an `atlas.sum`.

use regex::regex;

use super::layout::by_number_as_text;
use super::write::{NewFile, all_in_one};
use super::{Candidate, Tool, USUAL};

pub const TOOL: Tool = Tool {
    name: "atlas",
    recognises,
    list: |files, directory| Ok(by_number_as_text(files, directory)),
    has_checksums: true,
    // A directive is for the whole file only among its first comments, and with a blank line after them.
    opts_out: |direction| {
        regex!(r"\A\s*(--.*\n)*?--\s*atlas:txmode none *\n(--.*\n)*[ \t]*\n").is_match(direction.text)
    },
    way_out_of_transaction: "Give it a migration of its own, marked `-- atlas:txmode none`.",
    write: |migration, _, steps| {
        Some(vec![NewFile::new(&migration.path, format!("-- atlas:txmode none\n\n{}", all_in_one(steps)))])
    },
    ..USUAL
};

/// Atlas also writes files for other tools to apply, and those have down migrations.
fn recognises(candidate: &Candidate) -> bool {
    candidate.has("atlas.sum") && candidate.numbered.first().is_some_and(|first| !first.contains(".down."))
}
