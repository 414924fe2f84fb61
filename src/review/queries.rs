//! Query files: which statements are new, which route each takes, and what a change does to the others.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::assess::Seen;
use super::baseline::Site;
use super::plan::Plan;
use super::{Draft, Effect, Scope};
use crate::card::Card;
use crate::change::{BrokenQuery, Noun, Outcome, Settings, Transition};
use crate::ledger::Kind;
use crate::rehearsal::Stage;
use crate::sql::Statement;
use crate::sql::bind::{Bound, bind, index};

/// Syntax that the parser takes for a call, and what is needed most where no server can list its functions.
const NEVER_VOLATILE: &str = "array avg coalesce count current_date current_time current_timestamp current_user date_trunc greatest grouping \
    least length localtime localtimestamp lower max min now nullif round row session_user sum upper user";

pub struct QueryFile {
    pub statements: Vec<Statement>,
    pub is_new: Vec<bool>,
}

impl QueryFile {
    pub fn those(&self, new: bool) -> impl Iterator<Item = &Statement> {
        self.statements
            .iter()
            .zip(&self.is_new)
            .filter(move |(_, is_new)| **is_new == new)
            .map(|(statement, _)| statement)
    }
}

/// The changed query files, and with `all` the others too.
pub fn read(site: &Site, plan: &Plan, all: bool, draft: &mut Draft) -> Vec<QueryFile> {
    let (request, database) = (site.request, site.database);
    // A statement that only moved is not new.
    let old_files =
        request.changed.iter().filter(|path| request.scope == Scope::Branch && database.is_query_file(path));
    let old: Vec<Statement> =
        old_files.filter_map(|path| database.statements(request.base, path).ok()).flatten().collect();
    let old: HashSet<_> = old.iter().map(Statement::fingerprint).collect();

    let others = request
        .head
        .paths()
        .iter()
        .filter(|path| all && database.is_query_file(path) && !request.changed.contains(*path));
    let paths: Vec<&str> = plan.queries.iter().chain(others).map(String::as_str).collect();
    request.head.prefetch(&paths);
    let mut files = Vec::new();
    for (position, path) in paths.into_iter().enumerate() {
        let is_changed = position < plan.queries.len();
        match database.statements(request.head, path) {
            Ok(mut statements) => {
                statements.retain(|statement| statement.boundary().is_none());
                let is_new: Vec<bool> =
                    statements.iter().map(|statement| is_changed && !old.contains(&statement.fingerprint())).collect();
                if is_changed && !is_new.contains(&true) {
                    draft.pass_file(path);
                }
                files.push(QueryFile { statements, is_new });
            }
            Err(error) if is_changed => draft.cannot_read(path, Effect::Holds, &error),
            Err(_) => {}
        }
    }
    files
}

pub fn takes_card_route(bound: &Bound, settings: &Settings, stable_functions: &BTreeSet<String>) -> bool {
    let is_stable = |function: &String| {
        stable_functions.contains(function) || NEVER_VOLATILE.split_whitespace().any(|known| known == function)
    };
    let joins = bound.blocks.iter().any(|block| block.sources.len() > 1);
    let sizes_are_known = bound.tables().iter().all(|table| settings.fact(Kind::RowEstimate, table).is_some());
    bound.is_read_only()
        && bound.unresolved.is_empty()
        && bound.functions.iter().all(is_stable)
        && (!joins || sizes_are_known)
}

/// The places of the untouched statements that prepare.
pub fn working(stage: &mut Stage, files: &[QueryFile]) -> HashSet<String> {
    let mut places = HashSet::new();
    for file in files {
        stage.begin_query_file(file.statements.iter());
        places.extend(
            file.those(false)
                .filter(|statement| matches!(stage.prepare(statement).outcome, Outcome::Ran))
                .map(Statement::place),
        );
    }
    places
}

pub fn broken(stage: &mut Stage, files: &[QueryFile], worked: &HashSet<String>) -> Vec<BrokenQuery> {
    let mut broken = Vec::new();
    for file in files.iter().filter(|_| !worked.is_empty()) {
        stage.begin_query_file(file.statements.iter());
        for statement in file.those(false).filter(|statement| worked.contains(&statement.place())) {
            if let Outcome::Failed(error) = stage.prepare(statement).outcome {
                broken.push(BrokenQuery { place: statement.place(), error });
            }
        }
    }
    broken
}

/// The indexes that served a filter which has none after the change, each with the place of such a query.
pub fn needed_indexes(
    files: &[QueryFile],
    seen: &[Seen],
    [before, after]: [&Card; 2],
    settings: &Settings,
) -> BTreeMap<String, String> {
    let mut needed = BTreeMap::new();
    if !seen
        .iter()
        .flat_map(|seen| &seen.observation.changes)
        .any(|change| change.is(Noun::Index, &Transition::Dropped))
    {
        return needed;
    }
    for statement in files.iter().flat_map(|file| &file.statements) {
        let Ok(bound) = bind(&statement.numbered().sql, before, &settings.search_path) else { continue };
        for block in &bound.blocks {
            for (old, new) in
                index::accesses(&bound, block, before).into_iter().zip(index::accesses(&bound, block, after))
            {
                if let (Some(index), None) = (old.index, new.index) {
                    needed.entry(index).or_insert_with(|| statement.place());
                }
            }
        }
    }
    needed
}
