//! Finds a repository's databases, and the tool of each, from its files.

use std::collections::BTreeSet;

use super::config::{DatabaseConfig, List, ToolName};
use super::files::Files;
use super::history::{flyway_name, is_changelog, is_numbered};
use super::path::{ancestors, file_name, is_sql, is_under, join, parent};
use super::product::{foreign_product, product_in_path, product_in_text};
use super::tools::{self, Layout, Tool};
use super::{is_dump, queries};

const NEVER_HISTORY: [&str; 9] =
    ["test", "tests", "__tests__", "testdata", "fixtures", "spec", "node_modules", "vendor", "docs"];
const NUMBERED_BUT_NOT_HISTORY: [&str; 9] =
    ["seed", "seeds", "script", "scripts", "queries", "query", "reports", "views", "analysis"];

#[derive(Default)]
pub struct Found {
    pub databases: Vec<DatabaseConfig>,
    pub foreign: Vec<(String, String)>,
}

impl Found {
    /// Adds what only a pull request shows. Nothing that `base` has becomes another kind of file, or another product's.
    pub fn extend(&mut self, other: Self, base: &dyn Files) {
        let is_within = |database: &DatabaseConfig, path: &str| {
            let queries = database.queries.iter().map(|queries| queries.trim_end_matches("/**"));
            database.roots().map(String::as_str).chain(queries).any(|place| !place.is_empty() && is_under(path, place))
        };
        let is_new = |path: &str| !base.has(path) && base.under(path).all(|file| !is_sql(file));
        let is_free = |path: &str| is_new(path) && !self.databases.iter().any(|database| is_within(database, path));
        let foreign: Vec<_> = other.foreign.into_iter().filter(|(directory, _)| is_free(directory)).collect();
        for database in other.databases {
            let is_foreign = database.roots().any(|root| self.foreign.iter().any(|(directory, _)| directory == root));
            let is_nested = database.roots().any(|root| self.databases.iter().any(|known| is_within(known, root)));
            match self.databases.iter_mut().find(|known| known.roots().next() == database.roots().next()) {
                Some(known) => {
                    let added = database
                        .schema
                        .iter()
                        .filter(|path| !known.schema.is_empty() && is_new(path) && !is_within(known, path));
                    known.schema = List::Many(known.schema.iter().chain(added).cloned().collect());
                    let queries: BTreeSet<&String> = known.queries.iter().chain(database.queries.iter()).collect();
                    known.queries = List::Many(queries.into_iter().cloned().collect());
                }
                // A new directory inside a history would be a database without that history.
                None if is_foreign || is_nested => {}
                None => self.databases.push(database),
            }
        }
        self.foreign.extend(foreign);
    }
}

fn is_test_like(path: &str) -> bool {
    parent(path).split('/').any(|directory| NEVER_HISTORY.contains(&directory))
}

/// The directory of migrations that a file shows to be one.
fn migrations_directory<'a>(files: &dyn Files, path: &'a str) -> Option<&'a str> {
    let (name, directory) = (file_name(path), parent(path));
    if name == "sqitch.plan" {
        Some(directory)
    } else if name == "_journal.json" && file_name(directory) == "meta" {
        Some(parent(directory))
    } else if is_changelog(path) && !is_numbered(name) {
        files
            .text(path)
            .is_ok_and(|text| text.contains("databaseChangeLog") || text.contains("liquibase formatted sql"))
            .then_some(directory)
    } else if !is_sql(path) {
        None
    } else if ["up.sql", "migration.sql"].contains(&name.to_lowercase().as_str()) && !directory.is_empty() {
        Some(parent(directory))
    } else if flyway_name().is_match(name) {
        // Flyway looks in subdirectories too.
        let root = ancestors(directory).take(3).find(|ancestor| file_name(ancestor).starts_with("migration"));
        Some(root.filter(|root| !files.under(root).any(|path| product_in_path(path).is_some())).unwrap_or(directory))
    } else {
        let is_other_use = !file_name(directory).contains("migrat")
            && directory.rsplit('/').take(2).any(|part| NUMBERED_BUT_NOT_HISTORY.contains(&part));
        (is_numbered(name) && !is_other_use).then_some(directory)
    }
}

pub fn tool_in(files: &dyn Files, directory: &str) -> Option<ToolName> {
    let has = |name: &str| files.has(&join(directory, name));
    let inside: Vec<&String> = files.under(directory).filter(|path| is_sql(path)).collect();
    let has_nested = |name: &str| {
        inside.iter().any(|path| file_name(path).eq_ignore_ascii_case(name) && parent(parent(path)) == directory)
    };
    let is_own_changelog =
        |path: &String| parent(path) == directory && is_changelog(path) && !is_numbered(file_name(path));
    let tool = if has("sqitch.plan")
        || file_name(directory) == "deploy" && files.has(&join(parent(directory), "sqitch.plan"))
    {
        tools::SQITCH
    } else if has("meta/_journal.json") {
        tools::DRIZZLE
    } else if files.under(directory).any(is_own_changelog) {
        tools::LIQUIBASE
    } else if has_nested("migration.sql") {
        tools::PRISMA
    } else if has_nested("up.sql") {
        tools::DIESEL
    } else if inside.iter().any(|path| flyway_name().is_match(file_name(path))) {
        tools::FLYWAY
    } else if directory.ends_with("supabase/migrations") {
        tools::SUPABASE
    } else {
        let numbered: Vec<&String> =
            inside.into_iter().filter(|path| parent(path) == directory && is_numbered(file_name(path))).collect();
        numbered_tool(files, directory, &numbered)?
    };
    Some(ToolName(tool))
}

fn numbered_tool(files: &dyn Files, directory: &str, numbered: &[&String]) -> Option<&'static Tool> {
    let samples = [numbered.first()?, numbered.last()?].map(|path| files.text(path).unwrap_or_default());
    let is_marked = |tool: &Tool| {
        tool.sections.is_some_and(|sections| samples.iter().flat_map(|text| text.lines()).any(sections.starts_up))
    };
    if let Some(tool) = [tools::GOOSE, tools::DBMATE].into_iter().find(|tool| is_marked(tool)) {
        return Some(tool);
    }

    let uses_sqlx = || {
        ancestors(directory).any(|above| {
            files.under(&join(above, ".sqlx")).next().is_some()
                || files.text(&join(above, "Cargo.toml")).is_ok_and(|manifest| manifest.contains("sqlx"))
        })
    };
    Some(if samples.iter().any(|text| text.contains("liquibase formatted sql")) {
        tools::LIQUIBASE
    } else if files.has(&join(directory, "atlas.sum")) && !numbered[0].contains(".down.") {
        tools::ATLAS
    } else if samples.iter().any(|text| text.starts_with("-- no-transaction")) || uses_sqlx() {
        tools::SQLX
    } else if numbered.iter().any(|path| path.to_lowercase().ends_with(".up.sql")) {
        // It wraps the least, so a wrong guess fails no statement.
        tools::GOLANG_MIGRATE
    } else {
        tools::PLAIN
    })
}

pub fn databases(files: &dyn Files) -> Found {
    let candidates = || files.paths().iter().filter(|path| !is_test_like(path));
    let directories: BTreeSet<&str> = candidates().filter_map(|path| migrations_directory(files, path)).collect();
    let mut found = Found::default();
    let mut whole_trees: Vec<&str> = Vec::new();
    for directory in directories {
        let Some(tool) =
            tool_in(files, directory).filter(|_| !whole_trees.iter().any(|tree| is_under(directory, tree)))
        else {
            continue;
        };
        if matches!(tool.0.layout, Layout::SqitchPlan | Layout::LiquibaseChangelog | Layout::DrizzleJournal) {
            whole_trees.push(directory);
        }
        match foreign_product(files, directory) {
            Some(product) => found.foreign.push((directory.to_owned(), product)),
            None => found.databases.push(DatabaseConfig {
                migrations: Some(directory.to_owned()),
                tool: Some(tool),
                ..DatabaseConfig::default()
            }),
        }
    }
    queries::add_sqlc(files, candidates(), &mut found);
    for dump in candidates().filter(|path| is_dump(path)) {
        let is_of_known = found
            .databases
            .iter()
            .flat_map(DatabaseConfig::roots)
            .any(|root| is_under(root, parent(dump)) || is_under(dump, root));
        if !is_of_known && product_in_path(dump).or_else(|| product_in_text(&files.text(dump).ok()?)).is_none() {
            // Rails keeps its migrations, which are code, beside the dump.
            let migrations =
                Some(join(parent(dump), "migrate")).filter(|directory| files.under(directory).next().is_some());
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
