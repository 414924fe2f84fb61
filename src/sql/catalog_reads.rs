//! Whether a query gives the same answer in production as on the rebuilt schema.

use squawk_syntax::SourceFile;
use squawk_syntax::ast::{self, AstNode};

use super::shape::name;
use super::token;

/// Those whose content is on the card. Roles, extensions, publications, settings and statistics are not among them.
const CATALOGS: &str = "pg_am pg_attrdef pg_attribute pg_class pg_constraint pg_depend pg_enum pg_index pg_indexes \
    pg_inherits pg_matviews pg_namespace pg_partitioned_table pg_policies pg_policy pg_proc pg_rewrite pg_sequence \
    pg_tables pg_trigger pg_type pg_views";
const OF_INFORMATION_SCHEMA: &str = "check_constraints columns constraint_column_usage domains key_column_usage \
    referential_constraints routines schemata sequences table_constraints tables triggers views";
/// Their results follow from their arguments and the schema.
const FUNCTIONS: &str = "array_agg array_length array_to_string bool_and bool_or cardinality coalesce concat count \
    current_schema current_schemas format format_type generate_series greatest least left length lower max min nullif \
    pg_get_constraintdef pg_get_expr pg_get_functiondef pg_get_indexdef pg_get_serial_sequence pg_get_triggerdef \
    pg_get_viewdef pg_partition_tree pg_table_is_visible pg_type_is_visible quote_ident quote_literal regexp_replace replace \
    right split_part string_agg strpos to_regclass to_regnamespace to_regproc to_regprocedure to_regtype unnest upper";
/// Columns of those catalogs, and functions that are written without parentheses, which differ from place to place.
const LOCAL_VALUES: &str = "current_catalog current_date current_role current_time current_timestamp current_user \
    localtime localtimestamp nspacl nspowner proowner regrole relacl relallvisible relowner relpages reltuples \
    schema_owner session_user system_user tableowner user";

fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// False also where the query cannot be read.
pub fn reads_only_the_card(query: &str) -> bool {
    let Ok(file) = SourceFile::parse(query).ok() else {
        return false;
    };
    let mut relations = file
        .syntax()
        .descendants()
        .filter_map(ast::RelationNameRef::cast);
    let mut functions = file
        .syntax()
        .descendants()
        .filter_map(|node| ast::CallExpr::cast(node)?.expr());
    let is_local = |word: &token::Token| {
        word.class == token::Class::Word && is_among(LOCAL_VALUES, &word.value)
    };
    relations.all(|relation| is_on_the_card(&name(&relation).parts))
        && functions.all(|function| is_among(FUNCTIONS, name(&function).last()))
        && !token::scan(query).tokens.iter().any(is_local)
}

fn is_on_the_card(relation: &[String]) -> bool {
    match relation {
        [schema, view] if schema == "information_schema" => is_among(OF_INFORMATION_SCHEMA, view),
        [.., catalog] => is_among(CATALOGS, catalog),
        [] => false,
    }
}
