//! What a change was seen to do to the application's statements.

use std::collections::{BTreeMap, BTreeSet};

use super::{Lock, ServerError};
use crate::card::name::QualifiedName;
use crate::ledger::Use;

/// Of one statement, or of one file.
#[derive(Clone, Debug, Default)]
pub struct Impact {
    pub broken: Vec<BrokenQuery>,
    /// Those whose `*` now gives other columns.
    pub reshaped: Vec<Use>,
    pub refused_deletes: Vec<RefusedDelete>,
    pub names: Vec<NameSearch>,
    pub slowed: Vec<Slowdown>,
    pub deadlocks: Vec<Deadlock>,
}

#[derive(Clone, Debug)]
pub struct BrokenQuery {
    pub used: Use,
    pub error: ServerError,
    /// The change adds it, and it has never worked.
    pub is_new: bool,
}

/// A foreign key that refuses a delete which no key refused before.
#[derive(Clone, Debug)]
pub struct RefusedDelete {
    /// The table that the statements delete from.
    pub table: QualifiedName,
    /// The key's own table, and its name.
    pub child: QualifiedName,
    pub key: String,
    pub uses: Vec<Use>,
}

/// Where the repository names something that the change takes away.
#[derive(Clone, Debug)]
pub struct NameSearch {
    pub object: QualifiedName,
    pub uses: Vec<Use>,
    /// How many files were searched, if that is all of them and none has the name.
    pub absent_from: Option<usize>,
}

/// How the planner would read the tables of a statement, if they were large.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Each table's indexes that narrow its rows down, without their schemas.
    pub served: BTreeMap<String, BTreeSet<String>>,
    pub read_in_full: BTreeSet<String>,
    /// Those of them that are read in an index's order, until enough rows have passed a filter. Each has that index.
    pub read_in_order: BTreeMap<String, String>,
    /// Each table, with a function of the schema's own that is called for each of its rows.
    pub calls: BTreeSet<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slowdown {
    /// By its name before the pull request.
    pub table: QualifiedName,
    /// Empty where it holds for any read of the table.
    pub uses: Vec<Use>,
    pub role: Option<String>,
    /// Those that served it before.
    pub indexes: BTreeSet<String>,
    /// One that a policy now calls for each row.
    pub function: Option<String>,
    /// The place of a later commit's statement that gives it an index again.
    pub until: Option<String>,
}

/// A transaction holds one lock and asks for another, and these statements take the two tables the other way round.
#[derive(Clone, Debug)]
pub struct Deadlock {
    pub held: Lock,
    /// Its `since` is the place that asks for it.
    pub wanted: Lock,
    /// False where one statement takes both, and names neither table.
    pub is_order_known: bool,
    /// The tables that are rewritten, indexed or read in full between the two, each with the statement's place.
    pub work_between: Vec<(QualifiedName, String)>,
    pub uses: Vec<Use>,
}
