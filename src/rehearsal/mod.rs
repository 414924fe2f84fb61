//! Rebuilds a schema on a throwaway server, and watches what statements do to it.
//!
//! Each public method of `Sandbox` fails with `Error::Machine` if the machine got in its way. What a statement does to
//! the engine is no error: it is in that statement's observation.

mod catalog;
mod experiments;
pub mod guest;
mod observe;
mod replay;
mod rows;
mod sandbox;
mod scope;
mod start;

pub use experiments::implied_checks::NewCheck;
pub use experiments::{probe, trial};
pub use rows::ROWS as INVENTED_ROWS;
pub use rows::values::invented_text;
pub use sandbox::{Renew, Sandbox, Setup};
pub use start::try_engine;
