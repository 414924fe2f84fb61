//! graphile-migrate keeps its history in `committed`, and sends each file as one string. This follows `src/migration.ts`
//! of graphile/migrate.

use regex::regex;

use super::{Candidate, Checksum, Tool, USUAL, as_one_string};
use crate::project::path::{ancestors, file_name, join};

pub const TOOL: Tool = Tool {
    name: "graphile-migrate",
    recognises,
    wanted_state: Some("current"),
    checksum: Checksum::AnyLine,
    refuses_earlier_versions: true,
    opts_out: |direction| regex!(r"(?m)^--!\s*no-transaction\b").is_match(direction.text),
    cut: as_one_string,
    has_colon_placeholders: true,
    placeholders: &[
        ("DATABASE_NAME", "postgres"),
        ("DATABASE_OWNER", "postgres"),
    ],
    way_out_of_transaction: "Give it a migration of its own, marked `--! no-transaction`.",
    ..USUAL
};

fn recognises(candidate: &Candidate) -> bool {
    let has_settings = |above: &str| {
        [".gmrc", ".gmrc.js", ".gmrc.cjs"]
            .iter()
            .any(|name| candidate.files.has(&join(above, name)))
    };
    file_name(candidate.directory) == "committed"
        && (candidate.has_line(|line| line.starts_with("--! Previous:"))
            || ancestors(candidate.directory).any(has_settings))
}
