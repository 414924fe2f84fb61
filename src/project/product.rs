//! Tells SQL for another database product by its path, its tool's settings or its words.

use regex::{Regex, regex};

use super::files::Files;
use super::history::read_journal;
use super::path::{is_sql, join, parent};
use crate::sql::token;

const PRODUCTS: [(&str, &str); 14] = [
    ("clickhouse", "ClickHouse"),
    ("mysql", "MySQL"),
    ("mariadb", "MariaDB"),
    ("sqlite", "SQLite"),
    ("sqlite3", "SQLite"),
    ("turso", "SQLite"),
    ("mssql", "SQL Server"),
    ("sqlserver", "SQL Server"),
    ("oracle", "Oracle"),
    ("cassandra", "Cassandra"),
    ("duckdb", "DuckDB"),
    ("snowflake", "Snowflake"),
    ("bigquery", "BigQuery"),
    ("spanner", "Spanner"),
];

fn product_named(word: &str) -> Option<&'static str> {
    PRODUCTS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|(_, product)| *product)
}

/// The product that the innermost directory to name one names.
pub fn product_in_path(path: &str) -> Option<&'static str> {
    let names_database = |directory: &str| {
        let words: Vec<&str> = directory.split(['_', '-', '.']).collect();
        // `oracle-service` and `0007_import_from_mysql` say nothing about the dialect.
        let is_filler = |word: &&str| {
            ["db", "sql", "schema", "migrate", "migration", "migrations", "queries"].contains(word)
                || product_named(word).is_some()
        };
        words.iter().find_map(|word| product_named(word)).filter(|_| words.iter().all(is_filler))
    };
    let is_postgres = |directory: &&str| ["postgres", "postgresql", "pg"].contains(directory);
    parent(path).rsplit('/').take_while(|directory| !is_postgres(directory)).find_map(names_database)
}

pub fn foreign_product(files: &dyn Files, directory: &str) -> Option<String> {
    let setting =
        |name: &str, pattern: &Regex| Some(pattern.captures(&files.text(&join(directory, name)).ok()?)?[1].to_owned());
    let declared = setting("migration_lock.toml", regex!(r#"(?m)^provider\s*=\s*"(\w+)""#))
        .or_else(|| setting("sqitch.conf", regex!(r"(?m)^\s*engine\s*=\s*(\w+)")))
        .or_else(|| read_journal(files, directory).ok().map(|journal| journal.dialect));
    if let Some(declared) = declared.filter(|declared| !declared.is_empty()) {
        return (!["pg", "postgres", "postgresql"].contains(&declared.as_str()))
            .then(|| product_named(&declared).map_or(declared.clone(), str::to_owned));
    }
    let first = files.under(directory).find(|path| is_sql(path) && !path.contains("down."))?;
    product_in_path(&join(directory, "x")).or_else(|| product_in_text(&files.text(first).ok()?)).map(str::to_owned)
}

/// Words that PostgreSQL's grammar has no place for.
pub fn product_in_text(text: &str) -> Option<&'static str> {
    let tokens = token::scan(&text[..text.floor_char_boundary(64 << 10)]).tokens;
    tokens.windows(3).find_map(|run| match run[2].value.as_str() {
        "innodb" if token::starts_with(run, "engine =") => Some("MySQL"),
        engine if engine.ends_with("mergetree") && token::starts_with(run, "engine =") => Some("ClickHouse"),
        "autoincrement" if token::starts_with(run, "primary key") => Some("SQLite"),
        "auto_increment" if token::starts_with(run, "not null") || token::starts_with(run, "primary key") => {
            Some("MySQL")
        }
        _ => None,
    })
}
