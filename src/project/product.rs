//! Tells SQL for another database product by its path, its tool's settings or its words.

use regex::regex;

use super::files::Files;
use super::path::{ancestors, file_name, is_sql, is_sql_but_no_down_file, join, parent};
use super::tools;
use crate::sql::dialect::{product_in_words, reads_as_postgres};
use crate::sql::split::split;
use crate::sql::token::{self, Token};

const POSTGRES: [&str; 3] = ["postgres", "postgresql", "pg"];
/// Services are called this too, whatever their database.
const ORDINARY_WORDS: [&str; 5] = ["H2", "Oracle", "Cassandra", "Snowflake", "Spanner"];
/// How many of a directory's files are read.
const SAMPLES: usize = 3;

/// SQL that is not for PostgreSQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Foreign {
    /// A file, or a directory of them.
    pub path: String,
    pub product: String,
    /// False when only a directory's name says so, and that name or the SQL leaves a doubt.
    pub is_certain: bool,
}

const PRODUCTS: [(&str, &str); 17] = [
    ("h2", "H2"),
    ("hsqldb", "HSQLDB"),
    ("tidb", "TiDB"),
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
    PRODUCTS
        .iter()
        .find(|(name, _)| word.eq_ignore_ascii_case(name))
        .map(|(_, product)| *product)
}

/// The product that the innermost directory to name one names.
pub fn product_in_path(path: &str) -> Option<&'static str> {
    let names_database = |directory: &str| {
        let words: Vec<&str> = directory.split(['_', '-', '.']).collect();
        // `oracle-service` and `0007_import_from_mysql` say nothing about the dialect.
        let is_filler = |word: &&str| {
            [
                "db",
                "jdbc",
                "sql",
                "schema",
                "migrate",
                "migration",
                "migrations",
                "queries",
            ]
            .contains(word)
                || product_named(word).is_some()
        };
        if words.iter().all(is_filler) {
            return words.iter().find_map(|word| product_named(word));
        }
        // As in `riversqlite`, a driver that is named after its project and its product.
        // A short name is the end of other words too, as `h2` is of `oauth2`.
        let mut distinctive = PRODUCTS.iter().filter(|(name, product)| {
            name.len() > 4 && !ORDINARY_WORDS.contains(product) && words.len() == 1
        });
        distinctive
            .find(|(name, _)| directory.ends_with(name))
            .map(|(_, product)| *product)
    };
    let is_postgres = |directory: &&str| POSTGRES.contains(directory);
    parent(path)
        .rsplit('/')
        .take_while(|directory| !is_postgres(directory))
        .find_map(names_database)
}

/// For a directory of migrations.
pub fn foreign_directory(files: &dyn Files, directory: &str) -> Option<Foreign> {
    let certain = |product: &str| {
        Some(Foreign {
            path: directory.to_owned(),
            product: product.into(),
            is_certain: true,
        })
    };
    let declared = tools::ALL
        .iter()
        .find_map(|tool| (tool.declared_product)(files, directory));
    if let Some(declared) = declared.filter(|declared| !declared.is_empty()) {
        if POSTGRES.contains(&declared.as_str()) {
            return None;
        }
        return certain(product_named(&declared).unwrap_or(&declared));
    }
    let mut ups = files
        .under(directory)
        .filter(|path| is_sql_but_no_down_file(path))
        .peekable();
    let first = *ups.peek()?;
    let words: Vec<Token> = ups
        .take(SAMPLES)
        .flat_map(|path| words(files, path))
        .collect();
    let named = product_in_path(&join(directory, file_name(first)))
        .or_else(|| product_of_crate(files, directory));
    let Some(named) = named else {
        return certain(product_in_syntax(files, first)?);
    };
    weigh_name(files, directory, named, &words)
}

/// sqlx and Diesel serve several products, and a crate names its own among their features.
fn product_of_crate(files: &dyn Files, directory: &str) -> Option<&'static str> {
    let manifest =
        ancestors(directory).find_map(|above| files.sample(&join(above, "Cargo.toml")))?;
    if manifest.contains("postgres") {
        return None;
    }
    product_named(
        &regex!(r#"(?m)^(?:sqlx|diesel)\s*=\s*\{[^}]*"(sqlite|mysql)""#).captures(&manifest)?[1],
    )
}

/// For a file that is in no history.
pub fn foreign_file(files: &dyn Files, path: &str) -> Option<Foreign> {
    let named = product_in_path(path)?;
    weigh_name(files, path, named, &words(files, path))
}

pub fn is_foreign_dump(files: &dyn Files, path: &str) -> bool {
    foreign_file(files, path).is_some() || product_in_syntax(files, path).is_some()
}

/// Whether to believe a directory that is named after a product.
fn weigh_name(files: &dyn Files, path: &str, product: &str, words: &[Token]) -> Option<Foreign> {
    let foreign = |is_certain| {
        Some(Foreign {
            path: path.to_owned(),
            product: product.to_owned(),
            is_certain,
        })
    };
    if product_in_words(words).is_some() || has_postgres_sibling(files, path) {
        return foreign(true);
    }
    let is_only_a_name = ORDINARY_WORDS.contains(&product);
    let reads_as_postgres = reads_as_postgres(words);
    if is_only_a_name && reads_as_postgres {
        None
    } else {
        foreign(!is_only_a_name && !reads_as_postgres)
    }
}

/// As `db/oracle` has in `db/postgres`.
fn has_postgres_sibling(files: &dyn Files, path: &str) -> bool {
    let mut named =
        ancestors(path).filter(|directory| product_named(file_name(directory)).is_some());
    named.any(|directory| {
        POSTGRES.iter().any(|name| {
            files
                .under(&join(parent(directory), name))
                .any(|path| is_sql(path))
        })
    })
}

fn words(files: &dyn Files, path: &str) -> Vec<Token> {
    let text = if is_sql(path) {
        files.sample(path).unwrap_or_default()
    } else {
        String::new()
    };
    token::scan(&text[..text.floor_char_boundary(64 << 10)]).tokens
}

/// The product whose words stand in a statement that PostgreSQL's grammar refuses.
fn product_in_syntax(files: &dyn Files, path: &str) -> Option<&'static str> {
    let product = product_in_words(&words(files, path))?;
    let Ok(statements) = split(&files.sample(path)?) else {
        return Some(product);
    };
    statements
        .iter()
        .filter(|one| !one.parses())
        .find_map(|one| product_in_words(&one.tokens))
}

/// The product whose own function or type is what the server first misses in a history.
pub fn product_of_missing_object(error: &str) -> Option<&'static str> {
    let signs = [
        ("function strftime(", "SQLite"),
        ("type \"varchar2\" does not exist", "Oracle"),
    ];
    signs
        .into_iter()
        .find(|(sign, _)| error.starts_with(sign))
        .map(|(_, product)| product)
}
