//! Finds query files: those that `sqlc.yaml` names, and directories of named queries.

use std::collections::BTreeSet;

use regex::regex;
use serde::Deserialize;

use super::config::{DatabaseConfig, List};
use super::files::Files;
use super::found::Found;
use super::path::{file_name, is_sql, is_under, join, normalise, parent};
use super::product::{Foreign, product_in_path};
use crate::error::Error;

#[derive(Deserialize)]
struct Sqlc {
    #[serde(alias = "packages")]
    sql: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    engine: Option<String>,
    #[serde(default)]
    schema: List,
    #[serde(default)]
    queries: List,
}

fn add_queries(database: &mut DatabaseConfig, queries: Vec<String>) {
    database.queries = List::Many([database.queries.to_vec(), queries].concat());
}

/// Histories that one package names together are those of one database.
fn join_histories(schema: &[String], databases: &mut Vec<DatabaseConfig>) {
    let is_a_history = |named: &&String| {
        databases
            .iter()
            .any(|database| database.migrations.as_ref() == Some(named))
    };
    let histories: Vec<&String> = schema.iter().filter(is_a_history).collect();
    let Some((first, others)) = histories.split_first() else {
        return;
    };
    databases.retain(|database| {
        !database
            .migrations
            .as_ref()
            .is_some_and(|own| others.contains(&own))
    });
    for database in databases
        .iter_mut()
        .filter(|database| database.migrations.as_ref() == Some(first))
    {
        database.more_migrations = List::Many(
            database
                .more_migrations
                .iter()
                .chain(others.iter().copied())
                .cloned()
                .collect(),
        );
    }
}

pub fn add_sqlc<'a>(
    files: &dyn Files,
    candidates: impl Iterator<Item = &'a String>,
    found: &mut Found,
) {
    for path in
        candidates.filter(|path| ["sqlc.yaml", "sqlc.yml", "sqlc.json"].contains(&file_name(path)))
    {
        let sqlc = match files
            .text(path)
            .and_then(|text| serde_saphyr::from_str::<Sqlc>(&text).map_err(Error::input))
        {
            Ok(sqlc) => sqlc,
            Err(error) => {
                found.unreadable.push((path.clone(), error.to_string()));
                continue;
            }
        };
        for package in sqlc.sql {
            let [schema, queries] = [&package.schema, &package.queries].map(|paths| {
                paths
                    .iter()
                    .map(|named| normalise(&join(parent(path), named)))
                    .collect::<Vec<_>>()
            });
            join_histories(&schema, &mut found.databases);
            let is_its_schema = |database: &&mut DatabaseConfig| {
                database
                    .migrations
                    .as_ref()
                    .map_or(*database.schema == *schema, |directory| {
                        schema.iter().any(|named| {
                            named == directory || named.contains('*') && is_under(named, directory)
                        }) || schema.iter().all(|named| is_under(named, directory))
                            && !schema.is_empty()
                    })
            };
            if let Some(engine) = package.engine.filter(|engine| engine != "postgresql") {
                let foreign = |path| Foreign {
                    path,
                    product: engine.clone(),
                    is_certain: true,
                };
                found
                    .foreign
                    .extend(schema.into_iter().chain(queries).map(foreign));
            } else if let Some(database) = found.databases.iter_mut().find(is_its_schema) {
                let is_more = |named: &String| {
                    !database.roots().any(|root| is_under(named, root))
                        && !database.query_schema.contains(named)
                };
                database.query_schema = List::Many(
                    database
                        .query_schema
                        .iter()
                        .cloned()
                        .chain(schema.into_iter().filter(is_more))
                        .collect(),
                );
                add_queries(database, queries);
            } else if !schema.is_empty() {
                found.databases.push(DatabaseConfig {
                    schema: List::Many(schema),
                    queries: List::Many(queries),
                    ..DatabaseConfig::default()
                });
            }
        }
    }
}

/// Such a directory belongs to the database that is nearest to it.
pub fn add_named_queries<'a>(
    files: &dyn Files,
    candidates: impl Iterator<Item = &'a String>,
    found: &mut Found,
) {
    let is_claimed = |path: &str| {
        found
            .databases
            .iter()
            .flat_map(|database| database.queries.iter())
            .any(|queries| is_under(path, queries))
    };
    let unclaimed = candidates
        .filter(|path| is_sql(path) && product_in_path(path).is_none() && !is_claimed(path));
    let directories: BTreeSet<&str> = unclaimed
        .map(|path| parent(path))
        .filter(|directory| ["queries", "query"].contains(&file_name(directory)))
        .collect();
    for directory in directories {
        let marker = regex!(r"(?m)^(--!|--\s*name:|--\s*:name|/\*\s*@name)\s*\w");
        let mut samples = files.under(directory).filter(|path| is_sql(path)).take(3);
        if !samples.any(|path| {
            files
                .sample(path)
                .is_some_and(|text| marker.is_match(&text))
        }) {
            continue;
        }
        let shared = |root: &String| {
            root.split('/')
                .zip(directory.split('/'))
                .take_while(|(one, other)| one == other)
                .count()
        };
        if let Some(database) = found
            .databases
            .iter_mut()
            .rev()
            .max_by_key(|database| database.roots().map(shared).max())
        {
            add_queries(database, vec![format!("{directory}/**")]);
        }
    }
}
