//! One list of the application's statements, whatever their source.

use std::collections::BTreeSet;

use crate::application::Origin;
use crate::card::name;
use crate::error::Result;
use crate::ledger::Use;
use crate::observation::{Observation, Outcome};
use crate::rehearsal::Sandbox;
use crate::review::observe::Rehearsal;
use crate::review::plan::{DatabasePlan, QueryFile, Standing, Written};
use crate::sql::Statement;
use crate::sql::embedded::{self, Embedded};

pub struct Query {
    pub statement: Statement,
    pub used: Use,
    /// Among the statements from source. One of a query file has none, and no origin.
    pub position: Option<usize>,
    pub origin: Option<Origin>,
    pub has_gaps: bool,
}

/// Statements that share what a file sets up for them, such as a temporary table.
#[derive(Default)]
pub struct Group<'a> {
    pub file: Option<&'a QueryFile>,
    pub queries: Vec<Query>,
}

impl Group<'_> {
    pub fn begin(&self, sandbox: &mut Sandbox) -> Result<()> {
        sandbox.begin_query_file(self.file.into_iter().flat_map(QueryFile::all_in_order))
    }

    /// One observation for each.
    pub fn prepare(&self, sandbox: &mut Sandbox) -> Result<Vec<Observation>> {
        if self.queries.is_empty() {
            return Ok(Vec::new());
        }
        self.begin(sandbox)?;
        sandbox.prepare(&Vec::from_iter(
            self.queries.iter().map(|query| &query.statement),
        ))
    }
}

pub fn of_query_files(files: &[QueryFile]) -> Vec<Group<'_>> {
    let query = |statement: &Statement, is_replaced| {
        let used = Use {
            path: statement.path.to_string(),
            line: statement.line,
            is_replaced,
            calls: None,
        };
        Query {
            statement: statement.clone(),
            used,
            position: None,
            origin: None,
            has_gaps: false,
        }
    };
    files
        .iter()
        .map(|file| Group {
            file: Some(file),
            queries: file
                .untouched
                .iter()
                .map(|one| query(one, file.is_replaced))
                .collect(),
        })
        .collect()
}

/// Those that are not tried yet and name one of these objects, or any with `None`. So the cost follows the change.
pub fn untried(
    plan: &DatabasePlan,
    objects: Option<Vec<&String>>,
    tried: &BTreeSet<usize>,
) -> BTreeSet<usize> {
    let names: Option<BTreeSet<String>> = objects.map(|objects| {
        objects
            .into_iter()
            .map(|object| name::own_name(object).to_lowercase())
            .collect()
    });
    let written = plan
        .application
        .iter()
        .flat_map(|application| &application.statements)
        .enumerate();
    let names_one = |text: String| {
        names
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| text.contains(name)))
    };
    written
        .filter(|(position, one)| {
            !tried.contains(position) && names_one(one.found.text.to_lowercase())
        })
        .map(|(position, _)| position)
        .collect()
}

pub fn of_source<'a>(plan: &DatabasePlan, positions: &BTreeSet<usize>) -> Group<'a> {
    let mut queries = Vec::new();
    for (
        position,
        Written {
            path,
            found,
            standing,
        },
    ) in plan.application.iter().flat_map(|application| {
        positions
            .iter()
            .map(|at| (*at, &application.statements[*at]))
    }) {
        let used = Use {
            path: path.clone(),
            line: found.line,
            is_replaced: *standing == Standing::Replaced,
            calls: found.calls,
        };
        for Embedded {
            statement,
            has_gaps,
        } in embedded::statements(path, found.line, &found.text, &found.parameter_types)
        {
            queries.push(Query {
                statement,
                used: used.clone(),
                position: Some(position),
                origin: Some(found.origin),
                has_gaps,
            });
        }
    }
    // What is sent most often is named first.
    queries.sort_by_key(|query| std::cmp::Reverse(query.used.calls.unwrap_or(u64::MAX)));
    Group {
        file: None,
        queries,
    }
}

pub fn that_prepare<'a>(
    rehearsal: &mut Rehearsal,
    mut groups: Vec<Group<'a>>,
) -> Result<Vec<Group<'a>>> {
    let Ok(sandbox) = &mut rehearsal.sandbox else {
        return Ok(Vec::new());
    };
    for group in &mut groups {
        let mut observations = group.prepare(sandbox)?.into_iter();
        group.queries.retain(|_| {
            observations
                .next()
                .is_some_and(|observation| matches!(observation.outcome, Outcome::Ran))
        });
    }
    Ok(groups)
}
