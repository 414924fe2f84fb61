//! Whole sets of cases on every engine. They do not fit in CI's time, so `.ci/run` runs them only with `--long`.

mod data;
mod migration_tools;

use super::tool;
use crate::support::engine::EMBEDDED;
use crate::{cases, hazards};

#[test]
fn hazards_on_14() {
    hazards::all_are_right_and_their_fixes_pass(&tool("pg14/bin"));
}

#[test]
fn hazards_on_16() {
    hazards::all_are_right_and_their_fixes_pass(&tool("pg16/bin"));
}

#[test]
fn hazards_on_17() {
    hazards::all_are_right_and_their_fixes_pass(&tool("pg17/bin"));
}

#[test]
fn tools_and_platforms_on_the_embedded_engine() {
    cases::all_are_right(cases::REPOSITORIES, 36, EMBEDDED);
}
