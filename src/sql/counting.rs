//! Queries that count the rows on which a change would fail, for people to run on production.

use super::quote_literal;
use crate::card::Card;
use crate::card::keys::ForeignKey;
use crate::card::name;
use crate::card::name::qualified_sql;

/// The first version with `pg_input_is_valid`.
const TESTS_INPUT_SINCE: u32 = 16;

/// `source` is a table as it stands after `FROM`, here and in `groups`.
pub fn rows_where(source: &str, conditions: &[String]) -> String {
    format!(
        "SELECT count(*) FROM {source} WHERE {};",
        all_of(conditions)
    )
}

/// The groups of rows with equal keys in which `counted` is more than one.
pub fn groups(source: &str, conditions: &[String], keys: &[String], counted: &str) -> String {
    format!(
        "SELECT count(*) FROM (SELECT FROM {source} WHERE {}\n  GROUP BY {} HAVING count({counted}) > 1) duplicates;",
        all_of(conditions),
        keys.join(", ")
    )
}

/// The rows of `child` that refer to no row.
pub fn orphans(child: &str, key: &ForeignKey) -> String {
    let (mut given, mut matching) = (Vec::new(), Vec::new());
    for (own, other) in key.columns.iter().zip(&key.parent_columns) {
        given.push(format!("child.{} IS NOT NULL", name::sql(own)));
        matching.push(format!(
            "parent.{} = child.{}",
            name::sql(other),
            name::sql(own)
        ));
    }
    let parent = format!(
        "SELECT FROM {} parent WHERE {}",
        qualified_sql(&key.parent),
        matching.join(" AND ")
    );
    format!(
        "SELECT count(*) FROM {} child WHERE {}\n  AND NOT EXISTS ({parent});",
        qualified_sql(child),
        given.join(" AND ")
    )
}

/// The condition that a row of `child` refers to a row.
pub fn is_referred_to(child: &str, key: &ForeignKey) -> String {
    let listed = |columns: &[String]| {
        Vec::from_iter(columns.iter().map(|column| name::sql(column))).join(", ")
    };
    format!(
        "({}) IN (SELECT {} FROM {})",
        listed(&key.parent_columns),
        listed(&key.columns),
        qualified_sql(child)
    )
}

fn all_of(conditions: &[String]) -> String {
    if conditions.is_empty() {
        "true".into()
    } else {
        conditions.join(" AND ")
    }
}

pub fn is_none_of(value: &str, labels: &[String]) -> String {
    let labels: Vec<String> = labels.iter().map(|label| quote_literal(label)).collect();
    format!(
        "{value}::text <> ALL (ARRAY[{}]::text[])",
        labels.join(", ")
    )
}

/// The condition that a value does not fit a type that `production` has. An older server cannot test most types, and
/// there the condition raises the error at the first value that does not fit.
pub fn does_not_fit(value: &str, data_type: &str, production: &Card) -> String {
    if production.postgres >= TESTS_INPUT_SINCE {
        return format!(
            "NOT pg_input_is_valid({value}::text, {})",
            quote_literal(data_type)
        );
    }
    let length = data_type
        .strip_prefix("character varying(")
        .and_then(|rest| rest.strip_suffix(')'));
    match length {
        Some(length) => format!("length({value}::text) > {length}"),
        None => format!("{value} IS NOT NULL AND {value}::text::{data_type} IS NULL"),
    }
}
