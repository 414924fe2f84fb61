//! Finds a repository's databases, and the tool of each, from its files.

use std::collections::{BTreeMap, BTreeSet};

use regex::regex;

use super::config::{DatabaseConfig, List, ToolName};
use super::files::Files;
use super::found::Found;
use super::path::{is_sql_but_no_down_file, is_test_like, is_under, join, parent};
use super::product::{foreign_directory, is_foreign_dump};
use super::tools::{self, Candidate};
use super::{is_dump, is_named_by, queries};

pub fn tool_in(files: &dyn Files, directory: &str) -> Option<ToolName> {
    let candidate = Candidate::new(files, directory);
    tools::ALL
        .into_iter()
        .find(|tool| (tool.recognises)(&candidate))
        .map(ToolName)
}

pub fn databases(files: &dyn Files) -> Found {
    let candidates = || files.paths().iter().filter(|path| !is_test_like(path));
    let directories = shown_directories(files, candidates());
    let mut found = Found::default();
    let mut whole_trees: Vec<&str> = Vec::new();
    let mut declarative: Vec<String> = Vec::new();
    for directory in directories {
        if whole_trees.iter().any(|tree| is_under(directory, tree)) {
            continue;
        }
        let Some(tool) = tool_in(files, directory) else {
            continue;
        };
        if tool.0.has_manifest {
            whole_trees.push(directory);
        }
        if declarative.iter().any(|place| is_under(directory, place)) {
            continue;
        }
        declarative.extend(
            tool.0
                .wanted_state
                .map(|name| join(parent(directory), name)),
        );
        match foreign_directory(files, directory) {
            Some(foreign) => found.foreign.push(foreign),
            None => found.databases.push(DatabaseConfig {
                migrations: Some(directory.to_owned()),
                tool: Some(tool),
                ..DatabaseConfig::default()
            }),
        }
    }
    join_dependent_histories(files, &mut found.databases);
    queries::add_sqlc(files, candidates(), &mut found);
    for dump in candidates().filter(|path| is_dump(path)) {
        let is_of_known = found
            .databases
            .iter()
            .flat_map(DatabaseConfig::roots)
            .any(|root| is_under(root, parent(dump)) || is_named_by(dump, root));
        if !is_of_known
            && !declarative.iter().any(|place| is_under(dump, place))
            && !is_foreign_dump(files, dump)
        {
            // Rails keeps its migrations, which are code, beside the dump.
            let migrations = Some(join(parent(dump), "migrate"))
                .filter(|directory| files.under(directory).next().is_some());
            found.databases.push(DatabaseConfig {
                schema: List::One(dump.clone()),
                tool: Some(ToolName(tools::PLAIN)),
                migrations,
                ..DatabaseConfig::default()
            });
        }
    }
    queries::add_named_queries(files, candidates(), &mut found);
    found
}

fn shown_directories<'a>(
    files: &dyn Files,
    paths: impl Iterator<Item = &'a String>,
) -> BTreeSet<&'a str> {
    // A tool may look at a whole directory to answer, so it is asked once for each.
    let mut answers = BTreeMap::new();
    for path in paths {
        for (number, tool) in tools::ALL.iter().enumerate() {
            if answers.contains_key(&(number, parent(path))) {
                break;
            }
            if let Some(directory) = (tool.shown_directory)(files, path) {
                answers.insert((number, parent(path)), directory);
                break;
            }
        }
    }
    answers.into_values().collect()
}

/// A history that does not begin by making anything, such as `data_migrations`, runs on the database of its neighbour.
fn join_dependent_histories(files: &dyn Files, databases: &mut Vec<DatabaseConfig>) {
    const FIRST_FILES: usize = 3;
    let place = |database: &DatabaseConfig| database.migrations.clone().unwrap_or_default();
    let are_neighbours = |one: &DatabaseConfig, other: &DatabaseConfig| {
        let (one, other) = (place(one), place(other));
        one != other && parent(&one) == parent(&other)
    };
    let makes_tables = |database: &DatabaseConfig| {
        let directory = place(database);
        let mut first = files
            .under(&directory)
            .filter(|path| is_sql_but_no_down_file(path))
            .take(FIRST_FILES);
        first.any(|path| {
            files.sample(path).is_none_or(|text| {
                regex!(r"(?i)\bcreate\s+(table|schema|extension|type)\b").is_match(&text)
            })
        })
    };
    for position in (0..databases.len()).rev() {
        let own = &databases[position];
        let hosts: Vec<usize> = (0..databases.len())
            .filter(|other| {
                are_neighbours(own, &databases[*other]) && makes_tables(&databases[*other])
            })
            .collect();
        let has_same_tool = |host: usize| {
            databases[host].tool.map(|tool| tool.0.name) == own.tool.map(|tool| tool.0.name)
        };
        if let [host] = hosts[..]
            && has_same_tool(host)
            && !makes_tables(own)
        {
            let more = [
                vec![place(own)],
                own.more_migrations.to_vec(),
                databases[host].more_migrations.to_vec(),
            ]
            .concat();
            databases[host].more_migrations = List::Many(more);
            databases.remove(position);
        }
    }
}
