//! What is tried beside the change itself. Each experiment runs in a transaction that is rolled back.

mod awkward;
mod conditions;
mod counterexample;
mod down;
mod grants;
pub mod implied_checks;
pub mod probe;
pub mod trial;
