//! What a rehearsal saw, as plain data. `rehearsal` makes it, and the rules read it.

mod awkward;
mod contrast;
mod impact;
mod probe;
mod schema_change;
mod server_error;
mod statement;
mod stop;

pub use awkward::{RowFailure, RowFault, RowTrials, ValueChange};
pub use contrast::{Contrast, Hazard};
pub use impact::{BrokenQuery, Deadlock, Impact, NameSearch, Plan, RefusedDelete, Slowdown};
pub use probe::{Action, Attempt, Probe, ProbeResult, Reply, Sender};
pub use schema_change::{Change, Noun, Transition, changes};
pub use server_error::{ServerError, SqlState, missing_extension, names_a_later_pgvector};
pub use statement::{
    CodeStep, Counterexample, Ending, Lock, LockMode, Observation, Outcome, RunRecord, TableUse,
};
pub use stop::{Gap, Stop, StopKind};
