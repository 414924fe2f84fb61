//! Numbered files that some script of the team's own applies, each in a transaction.

use super::layout::is_numbered;
use super::write::{self, OptOut, Writer};
use super::{Direction, Psql, Tool, USUAL};
use crate::project::path::{file_name, is_sql, parent};
use crate::sql::directive::{self, Instruction};

const NUMBERED_BUT_NOT_HISTORY: [&str; 9] = [
    "seed", "seeds", "script", "scripts", "queries", "query", "reports", "views", "analysis",
];

pub const TOOL: Tool = Tool {
    name: "plain",
    // This finds the directories of the other tools with numbered files too.
    shown_directory: |_, path| is_numbered_migration(path).then(|| parent(path)),
    recognises: |candidate| !candidate.numbered.is_empty(),
    opts_out,
    psql: Psql::Perhaps,
    way_out_of_transaction: "Give it a migration of its own, marked `-- sqlvouch: no-transaction`.",
    writer: Some(&Writer {
        opt_out: OptOut::FirstLine("-- sqlvouch: no-transaction"),
        ..write::USUAL
    }),
    ..USUAL
};

fn is_numbered_migration(path: &str) -> bool {
    let directory = parent(path);
    let has_other_use = !file_name(directory).contains("migrat")
        && directory
            .rsplit('/')
            .take(2)
            .any(|part| NUMBERED_BUT_NOT_HISTORY.contains(&part));
    is_sql(path) && is_numbered(file_name(path)) && !has_other_use
}

fn opts_out(direction: &Direction) -> bool {
    directive::in_file(direction.text)
        .iter()
        .any(|directive| directive.instruction == Instruction::NoTransaction)
}
