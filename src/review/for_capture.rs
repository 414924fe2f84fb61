//! The database that `capture` hands to a framework. It is the one that the review of the recording starts from.

use super::plan::recorded;
use super::{Request, baseline};
use crate::error::{Error, Result};
use crate::observation::Gap;
use crate::project::Project;
use crate::project::recording::Recording;
use crate::rehearsal::Sandbox;

#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    Invented,
    /// Only those that the history inserts.
    None,
}

/// With the gaps in its history. `path` is that of a new migration.
pub fn database_for_capture(
    request: &Request,
    recording: &Recording,
    path: &str,
    rows: Rows,
) -> Result<(Sandbox, Vec<Gap>)> {
    let project = Project::read(request.base, request.head)?;
    let schema = recorded::schema(request, &project, recording, path)?;
    let mut baseline = baseline::build(&schema, None, request.machine)?;
    let mut sandbox = baseline
        .sandbox()?
        .map_err(|stop| Error::Input(stop.text))?;
    if rows == Rows::Invented {
        sandbox.seed(&sandbox.tables_to_seed(None), &baseline.known.settings)?;
    }
    Ok((sandbox, baseline.known.gaps.clone()))
}
