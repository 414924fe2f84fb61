//! The card: a schema as data. Names are schema-qualified and quoted where SQL needs it.

pub mod build;
pub mod data_type;
pub mod diff;
pub mod keys;
pub mod name;
pub mod query;
pub mod references;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result, require};

pub const FORMAT: u32 = 1;

/// Objects are shared between the cards before and after a statement, so a copy is cheap.
pub type Objects<T> = BTreeMap<String, Arc<T>>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn yes() -> bool {
    true
}

fn is_yes(value: &bool) -> bool {
    *value
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    pub format: u32,
    /// The major version whose spelling the definitions have.
    pub postgres: u32,
    /// False for an excerpt, where what is left out is unknown rather than absent.
    pub complete: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub schemas: BTreeSet<String>,
    /// The schema of each extension.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extensions: BTreeMap<String, String>,
    /// The `CREATE` statement of each collation and text search configuration.
    #[serde(default, skip_serializing_if = "is_default")]
    pub others: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub types: Objects<Type>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequences: Objects<Sequence>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub functions: Objects<Function>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tables: Objects<Relation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub views: Objects<Relation>,
    /// For `PUBLIC` and the configured role, entries such as `SELECT ON TABLE public.orders`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileges: BTreeMap<String, BTreeSet<String>>,
}

/// The server's own number for an object, which follows it through a rename. A column's is its number in its table.
/// It is no part of the structure, so it is not written out: compare the cards of two databases with `diff` or `hash`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Id(pub i64);

/// A table, or with `query` a view.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Relation {
    #[serde(skip_serializing)]
    pub id: Id,
    pub columns: Vec<Column>,
    #[serde(skip_serializing_if = "is_default")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub materialized: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: BTreeMap<String, Constraint>,
    /// Without those that a constraint brings.
    #[serde(skip_serializing_if = "is_default")]
    pub indexes: BTreeMap<String, Index>,
    #[serde(skip_serializing_if = "is_default")]
    pub triggers: BTreeMap<String, Trigger>,
    #[serde(skip_serializing_if = "is_default")]
    pub rules: BTreeMap<String, String>,
    /// What follows `CREATE POLICY name ON table`.
    #[serde(skip_serializing_if = "is_default")]
    pub policies: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub row_security: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub force_row_security: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub replica_identity: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub partition_by: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub partition_of: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub partition_bound: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub inherits: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub unlogged: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub options: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    #[serde(default, skip_serializing)]
    pub id: Id,
    /// Unquoted.
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub collation: Option<String>,
    /// The three flags are always exported. `None` means that a hand-written card does not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_null: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub generated: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Option<String>,
    /// For a generated or identity column, what follows `GENERATED`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constraint {
    pub definition: String,
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    pub validated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Index {
    pub definition: String,
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    pub valid: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    pub definition: String,
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    pub enabled: bool,
}

/// An enum has `labels`; any other type has what follows `AS` in its `CREATE` statement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Type {
    #[serde(skip_serializing)]
    pub id: Id,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Option<Vec<String>>,
    /// The base type of a domain.
    #[serde(skip_serializing_if = "is_default")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub definition: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub not_null: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub default: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: BTreeMap<String, Constraint>,
}

impl Type {
    /// Whether both are enums, and this one has all the labels of the other in their order. Another order could break a check
    /// such as `low <= high`, or mean that labels were renamed.
    pub fn keeps_the_labels_of(&self, old: &Self) -> bool {
        let (Some(own), Some(old)) = (&self.labels, &old.labels) else {
            return false;
        };
        own.iter().filter(|label| old.contains(label)).eq(old)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sequence {
    #[serde(skip_serializing)]
    pub id: Id,
    pub options: String,
    #[serde(skip_serializing_if = "is_default")]
    pub owned_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Function {
    #[serde(skip_serializing)]
    pub id: Id,
    pub definition: String,
    pub volatility: Volatility,
    #[serde(skip_serializing_if = "is_default")]
    pub security_definer: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub fixed_search_path: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Volatility {
    Immutable,
    Stable,
    #[default]
    Volatile,
}

impl Card {
    pub fn empty(postgres: u32) -> Self {
        Self {
            format: FORMAT,
            postgres,
            complete: true,
            schemas: BTreeSet::new(),
            extensions: BTreeMap::new(),
            others: BTreeMap::new(),
            types: Objects::new(),
            sequences: Objects::new(),
            functions: Objects::new(),
            tables: Objects::new(),
            views: Objects::new(),
            privileges: BTreeMap::new(),
        }
    }

    /// Reads YAML or JSON, which is a subset of it.
    pub fn parse(text: &str) -> Result<Self> {
        let mut options = serde_saphyr::Options::default();
        // The default budget refuses the card of a large schema; the file's size is limited where it is read.
        if let Some(budget) = &mut options.budget {
            budget.max_nodes = usize::MAX;
            budget.max_events = usize::MAX;
        }
        let mut card: Self =
            serde_saphyr::from_str_with_options(text, options).map_err(Error::input)?;
        require!(
            card.format == FORMAT,
            "it has format {}, and this release reads format {FORMAT}",
            card.format
        );
        card.normalise_names();
        card.number_relations();
        Ok(card)
    }

    /// A card file has no ids, and objects that are not the same must not share one.
    fn number_relations(&mut self) {
        for (number, relation) in (1..).zip(self.tables.values_mut().chain(self.views.values_mut()))
        {
            let relation = Arc::make_mut(relation);
            relation.id = Id(number);
            for (number, column) in (1..).zip(&mut relation.columns) {
                column.id = Id(number);
            }
        }
    }

    /// Puts the names of relations, as a person or a server wrote them, in the card's spelling.
    pub fn normalise_names(&mut self) {
        for objects in [&mut self.tables, &mut self.views] {
            *objects = std::mem::take(objects)
                .into_iter()
                .map(|(key, value)| (name::canonical(&key, 2), value))
                .collect();
            for relation in objects.values_mut().map(Arc::make_mut) {
                for parent in relation
                    .partition_of
                    .iter_mut()
                    .chain(&mut relation.inherits)
                {
                    *parent = name::canonical(parent, 2);
                }
            }
        }
    }

    /// The table or view with this id, and its name.
    pub fn relation_by_id(&self, id: Id) -> Option<(&String, &Relation)> {
        self.relations().find(|(_, relation)| relation.id == id)
    }

    pub fn has_object(&self, id: Id) -> bool {
        self.relation_by_id(id).is_some()
            || self.types.values().any(|data_type| data_type.id == id)
            || self.sequences.values().any(|sequence| sequence.id == id)
            || self.functions.values().any(|function| function.id == id)
    }

    pub fn to_yaml(&self) -> Result<String> {
        serde_saphyr::to_string(self).map_err(|error| Error::Internal(error.to_string()))
    }

    /// SHA-256 of the structure as compact JSON with sorted keys. Stored hashes depend on this form.
    pub fn hash(&self) -> String {
        let mut structure = serde_json::json!(self);
        if let Some(fields) = structure.as_object_mut() {
            fields.retain(|key, _| !["format", "postgres", "complete"].contains(&key.as_str()));
        }
        structure.sort_all_objects();
        hex::encode(Sha256::digest(structure.to_string()))
    }

    pub fn relation(&self, name: &str) -> Option<&Relation> {
        self.tables
            .get(name)
            .or_else(|| self.views.get(name))
            .map(Arc::as_ref)
    }

    pub fn relations(&self) -> impl Iterator<Item = (&String, &Relation)> {
        self.tables
            .iter()
            .chain(&self.views)
            .map(|(name, relation)| (name, relation.as_ref()))
    }

    /// In any schema, and with any arguments.
    pub fn functions_named(&self, wanted: &str) -> impl Iterator<Item = (&String, &Function)> {
        let has_name = move |signature: &str| {
            name::last_part(signature.split('(').next().unwrap_or_default()) == wanted
        };
        self.functions
            .iter()
            .filter(move |(signature, _)| signature.contains(wanted) && has_name(signature))
            .map(|(signature, function)| (signature, &**function))
    }

    /// The type under any domains.
    pub fn base_type<'a>(&'a self, data_type: &'a str) -> &'a str {
        // A hand-written card could make a domain its own base.
        let bases = std::iter::successors(Some(data_type), |name| {
            self.types.get(*name)?.domain.as_deref()
        });
        bases.take(16).last().unwrap_or(data_type)
    }
}

impl Relation {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn column_by_id(&self, id: Id) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }
}

impl Column {
    pub fn is_required(&self) -> bool {
        self.not_null == Some(true) && self.default.is_none() && self.generation.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_covers_the_structure_alone_and_never_changes() {
        let yaml = "format: 1\npostgres: 18\ncomplete: true\ntables:\n  orders:\n    columns:\n      - {name: id, type: bigint, not_null: true}\n";
        let json = r#"{"tables": {"public.orders": {"columns": [{"not_null": true, "type": "bigint", "name": "id"}]}},
            "complete": false, "postgres": 15, "format": 1}"#;
        let canonical = r#"{"tables":{"public.orders":{"columns":[{"name":"id","not_null":true,"type":"bigint"}]}}}"#;
        for text in [yaml, json] {
            assert_eq!(
                Card::parse(text).unwrap().hash(),
                hex::encode(Sha256::digest(canonical))
            );
        }
    }
}
