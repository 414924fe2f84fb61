//! The larger sets of cases in `tests/cases`.

use crate::cases::all_are_right;
use crate::proof;
use crate::support::engine::{EMBEDDED, POSTGRES_BIN};

pub const DATA: &str = include_str!("../../cases/data.jsonl");
pub const CONDITIONS: &str = include_str!("../../cases/conditions.jsonl");
pub const SIDE_EFFECTS: &str = include_str!("../../cases/side-effects.jsonl");
pub const WARNINGS: &str = include_str!("../../cases/warnings.jsonl");
pub const REPOSITORIES: &str = include_str!("../../cases/repositories.jsonl");

/// `long::data` runs all of them.
#[test]
fn a_sample_of_what_breaks_on_real_rows_or_afterwards_is_seen() {
    let sample: Vec<&str> = DATA.lines().step_by(3).collect();
    all_are_right(&sample.join("\n"), 28, &POSTGRES_BIN);
}

#[test]
fn what_shows_only_under_productions_conditions_is_seen() {
    all_are_right(CONDITIONS, 30, &POSTGRES_BIN);
}

#[test]
fn what_a_write_or_a_key_does_besides_is_told_from_its_harmless_twins() {
    all_are_right(SIDE_EFFECTS, 54, &POSTGRES_BIN);
}

#[test]
fn a_warning_is_not_given_for_what_cannot_happen() {
    all_are_right(WARNINGS, 11, &POSTGRES_BIN);
}

#[test]
fn what_would_not_hurt_is_not_stopped() {
    all_are_right(include_str!("../../cases/noise.jsonl"), 42, &POSTGRES_BIN);
}

#[test]
fn each_tool_and_platform_is_taken_as_it_really_is() {
    all_are_right(REPOSITORIES, 36, &POSTGRES_BIN);
    all_are_right(include_str!("../../cases/tools.jsonl"), 30, &POSTGRES_BIN);
}

#[test]
fn wrong_queries_are_found_and_their_twins_are_not() {
    all_are_right(include_str!("../../cases/queries.jsonl"), 50, &POSTGRES_BIN);
}

#[test]
fn the_embedded_engine_passes_nothing_that_the_native_one_does_not() {
    all_are_right(proof::UNPROVEN, 25, EMBEDDED);
    proof::no_statement_gets_a_superusers_rights(EMBEDDED);
}
