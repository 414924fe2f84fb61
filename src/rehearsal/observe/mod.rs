//! Sends a change's statements as its tool would, and records what each one does.

mod activity;
mod branches;
mod diagnose;
mod maintenance;
mod plan_tree;
mod planner;
mod plans;
pub(super) mod prepared;
mod query;
pub(super) mod refusal;
mod skips;
mod statement;
mod tracking;
mod transaction;
