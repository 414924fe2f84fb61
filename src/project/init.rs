//! Writes down what discovery found, as a configuration to start from.

use std::collections::BTreeSet;

use askama::Template;
use regex::{Regex, regex};

use super::files::Files;
use super::path::{file_name, join, parent};
use super::product::Foreign;
use super::{Database, Project};

#[derive(Template)]
#[template(path = "sqlvouch.toml", escape = "none")]
struct Starter<'a> {
    databases: Vec<(&'a Database, Option<(u32, String)>)>,
    foreign: BTreeSet<&'a Foreign>,
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn listed(texts: &[String]) -> String {
    toml::Value::from(texts.to_vec()).to_string()
}

/// The major version that a Supabase configuration or a container image names, and the file that does.
fn shown_version(files: &dyn Files, database: &Database) -> Option<(u32, String)> {
    let read =
        |path: &String, pattern: &Regex| Some((pattern.captures(&files.sample(path)?)?[1].parse().ok()?, path.clone()));
    let supabase = join(parent(database.name()), "config.toml");
    let is_yaml = |path: &&String| path.ends_with(".yml") || path.ends_with(".yaml");
    let mut manifests: Vec<&String> = files
        .paths()
        .iter()
        .filter(is_yaml)
        .filter(|path| file_name(path).contains("compose") || path.starts_with(".github/workflows/"))
        .collect();
    manifests.sort_by_key(|path| (path.starts_with('.'), path.matches('/').count(), path.len()));
    let image = regex!(r#"(?m)image:\s*["']?\S*(?:postgres|postgresql|postgis|pgvector):(?:\$\{\w+:-|pg)?(1\d)\b"#);
    read(&supabase, regex!(r"(?m)^major_version\s*=\s*(\d+)"))
        .or_else(|| manifests.into_iter().find_map(|path| read(path, image)))
}

pub fn starter(project: &Project, files: &dyn Files) -> askama::Result<String> {
    let databases = project.databases.iter().map(|database| (database, shown_version(files, database))).collect();
    Starter { databases, foreign: project.foreign.iter().collect() }.render()
}
