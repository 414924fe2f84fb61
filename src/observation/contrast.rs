//! Two runs of a change that differ in one thing, or two states of what it touches.

use crate::card::name::QualifiedName;

#[derive(Clone, Debug)]
pub struct Contrast {
    pub hazard: Hazard,
    pub objects: Vec<QualifiedName>,
    /// What was seen first, and what was seen with the one thing different. Each is a clause, with its names as code.
    pub usual: String,
    pub otherwise: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hazard {
    OtherTimeZone,
    /// The role that runs the migrations is subject to row security.
    RowSecurity,
    /// It is cut off and run again. The second run succeeds, and leaves something else.
    SilentRetry,
    /// The second run fails, or leaves only something to clear away.
    FailingRetry,
    /// The application writes just after this statement. The objects are the tables that the write goes to.
    LostWrite,
    WriteInTheWay,
    /// An update turns values into nulls.
    NulledValues,
    /// A backfill's trigger replaces the times of all rows.
    StampedRows,
    /// A write leaves rows whose parent is gone.
    Orphans,
    /// An index, a check or a generated column rests on a function's old answers.
    StaleAnswers,
    /// A new table lacks a grant that the older ones have.
    MissingGrant,
    /// This one is taken from the manual, since rehearsal keeps no statistics.
    LostStatistics,
}

impl Contrast {
    pub fn new(
        hazard: Hazard,
        objects: impl IntoIterator<Item = impl AsRef<str>>,
        usual: impl Into<String>,
        otherwise: impl Into<String>,
    ) -> Self {
        let objects = objects
            .into_iter()
            .map(|object| object.as_ref().into())
            .collect();
        Self {
            hazard,
            objects,
            usual: usual.into(),
            otherwise: otherwise.into(),
        }
    }
}
