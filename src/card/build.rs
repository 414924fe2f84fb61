//! The DDL that a card describes. The order is only a good first try: the builder retries what fails.

use super::name::{self, qualified_sql};
use super::{Card, Column, Constraint, Relation, Type};

pub fn statements(card: &Card) -> Vec<String> {
    let mut ddl = Vec::new();
    let mut schemas: Vec<String> = card
        .relations()
        .map(|(relation, _)| name::parts(relation).remove(0))
        .collect();
    schemas.extend(card.schemas.iter().cloned());
    schemas.sort();
    schemas.dedup();
    ddl.extend(
        schemas
            .iter()
            .map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {}", name::quote(schema))),
    );
    for (extension, schema) in &card.extensions {
        ddl.push(format!(
            "CREATE EXTENSION IF NOT EXISTS {} SCHEMA {}",
            name::quote(extension),
            name::quote(schema)
        ));
    }
    ddl.extend(card.others.values().cloned());
    for (name, data_type) in &card.types {
        add_type(&mut ddl, &qualified_sql(name), data_type);
    }
    for (name, sequence) in &card.sequences {
        ddl.push(format!(
            "CREATE SEQUENCE {} {}",
            qualified_sql(name),
            sequence.options
        ));
    }
    ddl.extend(
        card.functions
            .values()
            .map(|function| function.definition.clone()),
    );
    ddl.extend(
        card.relations()
            .map(|(name, relation)| create_relation(&qualified_sql(name), relation)),
    );
    for (name, relation) in card.relations() {
        add_members(&mut ddl, &qualified_sql(name), relation);
    }
    // Attaching comes last, so that each partition's own indexes and constraints are adopted under their names.
    for (name, table) in &card.tables {
        let name = qualified_sql(name);
        if let (Some(parent), Some(bound)) = (&table.partition_of, &table.partition_bound) {
            ddl.push(format!(
                "ALTER TABLE {} ATTACH PARTITION {name} {bound}",
                qualified_sql(parent)
            ));
        }
        ddl.extend(
            table
                .inherits
                .iter()
                .map(|parent| format!("ALTER TABLE {name} INHERIT {}", qualified_sql(parent))),
        );
    }
    for (name, sequence) in &card.sequences {
        ddl.extend(sequence.owned_by.iter().map(|column| {
            format!(
                "ALTER SEQUENCE {} OWNED BY {}",
                qualified_sql(name),
                qualified_sql(column)
            )
        }));
    }
    for (role, grants) in &card.privileges {
        let role = if role == "PUBLIC" {
            role.clone()
        } else {
            name::quote(role)
        };
        ddl.extend(grants.iter().map(|grant| match grant.strip_prefix("NO ") {
            Some(revoked) => format!("REVOKE {revoked} FROM {role}"),
            None => format!("GRANT {grant} TO {role}"),
        }));
    }
    ddl
}

fn add_type(ddl: &mut Vec<String>, name: &str, data_type: &Type) {
    if let Some(labels) = &data_type.labels {
        let labels: Vec<_> = labels
            .iter()
            .map(|label| format!("'{}'", label.replace('\'', "''")))
            .collect();
        ddl.push(format!(
            "CREATE TYPE {name} AS ENUM ({})",
            labels.join(", ")
        ));
    } else if let Some(base) = &data_type.domain {
        let collation = data_type.definition.as_deref().unwrap_or_default();
        let default = clause("DEFAULT", &data_type.default);
        ddl.push(format!(
            "CREATE DOMAIN {name} AS {base} {collation}{default}{}",
            if data_type.not_null { " NOT NULL" } else { "" }
        ));
        ddl.extend(data_type.constraints.iter().map(|(key, constraint)| {
            format!("ALTER DOMAIN {name} {}", add_constraint(key, constraint))
        }));
    } else if let Some(definition) = &data_type.definition {
        ddl.push(format!("CREATE TYPE {name} AS {definition}"));
    }
}

fn clause(keyword: &str, value: &Option<String>) -> String {
    value
        .as_ref()
        .map_or(String::new(), |value| format!(" {keyword} {value}"))
}

pub fn add_constraint(name: &str, constraint: &Constraint) -> String {
    format!(
        "ADD CONSTRAINT {} {}{}",
        name::sql(name),
        constraint.definition,
        if constraint.validated {
            ""
        } else {
            " NOT VALID"
        }
    )
}

pub fn column_definition(column: &Column) -> String {
    // A hand-written card may give a flag without the clause behind it.
    let generation =
        column
            .generation
            .clone()
            .or_else(|| match (column.generated, column.identity) {
                (Some(true), _) => Some("ALWAYS AS (NULL) STORED".into()),
                (_, Some(true)) => Some("ALWAYS AS IDENTITY".into()),
                _ => None,
            });
    format!(
        "{} {}{}{}{}{}",
        name::sql(&column.name),
        column.data_type,
        clause("COLLATE", &column.collation),
        clause("DEFAULT", &column.default),
        clause("GENERATED", &generation),
        if column.not_null == Some(true) {
            " NOT NULL"
        } else {
            ""
        },
    )
}

fn create_relation(name: &str, relation: &Relation) -> String {
    let options = relation
        .options
        .iter()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ");
    let options = if options.is_empty() {
        options
    } else {
        format!(" WITH ({options})")
    };
    if let Some(query) = &relation.query {
        return format!(
            "CREATE {}VIEW {name}{options} AS {query}",
            if relation.materialized {
                "MATERIALIZED "
            } else {
                ""
            }
        );
    }
    let columns: Vec<_> = relation.columns.iter().map(column_definition).collect();
    let unlogged = if relation.unlogged { "UNLOGGED " } else { "" };
    format!(
        "CREATE {unlogged}TABLE {name} ({}){}{options}",
        columns.join(", "),
        clause("PARTITION BY", &relation.partition_by)
    )
}

fn add_members(ddl: &mut Vec<String>, name: &str, relation: &Relation) {
    let alter = |action: &str| format!("ALTER TABLE {name} {action}");
    ddl.extend(
        relation
            .constraints
            .iter()
            .map(|(key, constraint)| alter(&add_constraint(key, constraint))),
    );
    ddl.extend(
        relation
            .indexes
            .values()
            .map(|index| index.definition.clone()),
    );
    for (key, trigger) in &relation.triggers {
        ddl.push(trigger.definition.clone());
        if !trigger.enabled {
            ddl.push(alter(&format!("DISABLE TRIGGER {}", name::quote(key))));
        }
    }
    ddl.extend(relation.rules.values().cloned());
    ddl.extend(
        relation
            .policies
            .iter()
            .map(|(key, policy)| format!("CREATE POLICY {} ON {name} {policy}", name::quote(key))),
    );
    if relation.row_security {
        ddl.push(alter("ENABLE ROW LEVEL SECURITY"));
    }
    if relation.force_row_security {
        ddl.push(alter("FORCE ROW LEVEL SECURITY"));
    }
    ddl.extend(
        relation
            .replica_identity
            .iter()
            .map(|identity| alter(&format!("REPLICA IDENTITY {identity}"))),
    );
}
