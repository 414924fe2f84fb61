//! The statements that read and write a table or a view.
//!
//! The row to insert is one of the table's own, taken out just before. So it meets every key and check that the table has.

use super::send::ProbeSql;
use super::subjects::Subjects;
use crate::card::data_type::DataType;
use crate::card::keys::ForeignKey;
use crate::card::name;
use crate::card::{Card, Column, Relation};
use crate::observation::{Action, Sender};
use crate::rehearsal::rows::with_triggers_off;
use crate::rehearsal::rows::write::{self, is_writable, literal, sequence_of};
use crate::sql::matching::{Match, matches, text_of_literal};
use crate::sql::{counting, token};

#[derive(Clone, serde::Deserialize)]
pub struct SampleRow {
    /// The condition that finds it.
    address: String,
    /// As text, one for each column.
    values: Vec<Option<String>>,
}

/// One table or view, and the SQL of its probes.
pub struct Probed<'a> {
    pub name: &'a str,
    pub sql_name: String,
    pub relation: &'a Relation,
    /// What had its name before the pull request.
    pub old: Option<&'a Relation>,
    /// Two, unless it has fewer.
    pub rows: Vec<SampleRow>,
}

impl Probed<'_> {
    pub fn sample(&self) -> String {
        let values: Vec<String> = self
            .relation
            .columns
            .iter()
            .map(|column| format!("{}::text", name::sql(&column.name)))
            .collect();
        // The first invented row belongs to the user and the tenant that probes sign in as.
        let key = self
            .relation
            .unique_keys()
            .into_iter()
            .next()
            .map(|(_, columns)| columns)
            .unwrap_or_default();
        let order: String = key
            .iter()
            .map(|column| format!("own.{}, ", name::sql(column)))
            .collect();
        format!(
            "SELECT json_agg(sample) FROM (SELECT format('tableoid = %s AND ctid = %L', tableoid, ctid) AS address, \
             ARRAY[{}]::text[] AS values FROM {} own ORDER BY {order} tableoid, ctid LIMIT 2) sample",
            values.join(", "),
            self.sql_name
        )
    }

    pub fn read(&self) -> ProbeSql {
        ProbeSql::new(
            Action::Read,
            format!("SELECT count(whole.*::text) FROM {} whole", self.sql_name),
        )
    }

    pub fn probes_of_migrator(&self, subjects: &Subjects) -> Vec<ProbeSql> {
        if self.relation.materialized {
            return vec![ProbeSql::new(
                Action::RefreshConcurrently,
                format!("REFRESH MATERIALIZED VIEW CONCURRENTLY {}", self.sql_name),
            )];
        }
        if self.relation.query.is_some() {
            return self.writes_through_triggers_of_view();
        }
        // An insert moves a sequence for good, so those are looked at first.
        let mut probes: Vec<ProbeSql> = self
            .relation
            .columns
            .iter()
            .filter_map(|column| self.draw_key(column))
            .collect();
        probes.extend(self.ordinary_insert());
        probes.extend(self.update_of_one_row());
        probes.extend(self.update_that_shows());
        probes.extend(self.rows.first().map(|row| {
            ProbeSql::new(
                Action::Delete,
                format!("DELETE FROM {} WHERE {}", self.sql_name, row.address),
            )
        }));
        let old = self.old.unwrap_or(self.relation);
        let was = |column: &Column, test: fn(&Column) -> bool| {
            old.column(&column.name).is_some_and(test) && column.generated != Some(true)
        };
        probes.extend(self.insert(Action::InsertOfRequiredColumns, |column| {
            was(column, Column::is_required)
        }));
        if self.old.is_some() {
            probes.extend(self.insert(Action::InsertOfOldColumns, |column| {
                old.column(&column.name).is_some_and(is_writable)
            }));
        }
        let own_name = name::last_part(self.name);
        for column in &self.relation.columns {
            if subjects
                .retyped
                .contains(&(own_name.clone(), column.name.clone()))
            {
                probes.extend(self.filter(column));
                probes.extend(self.insert_of_wider_value(column));
            }
            if subjects.renamed.contains(&own_name) {
                let sql = format!(
                    "SELECT count(DISTINCT {}::text) FROM {}",
                    name::sql(&column.name),
                    self.sql_name
                );
                probes.push(ProbeSql::new(Action::CountValues(column.name.clone()), sql));
            }
        }
        probes
    }

    pub fn writes_into_branches_of_triggers(&self, card: &Card) -> Vec<ProbeSql> {
        const MOST_VALUES: usize = 6;
        let Some(row) = self.rows.first() else {
            return Vec::new();
        };
        let mut tokens = Vec::new();
        for trigger in self.relation.triggers.values() {
            tokens.extend(token::scan(&trigger.definition).tokens);
            for (_, function) in card.functions_named(&trigger.function()) {
                tokens.extend(token::open_strings(
                    &token::scan(&function.definition).tokens,
                ));
            }
        }
        let mut probes = Vec::new();
        for Match { column, value, .. } in matches(&tokens, self.relation)
            .into_iter()
            .take(MOST_VALUES)
        {
            let Some(position) = self
                .relation
                .columns
                .iter()
                .position(|own| own.name == column && is_writable(own))
            else {
                continue;
            };
            let update = write::update(&self.sql_name, [(&column, value.clone())], &row.address);
            probes.push(ProbeSql::new(
                Action::UpdateTo {
                    column: column.clone(),
                    value: value.clone(),
                },
                update,
            ));
            let mut changed = row.clone();
            changed.values[position] = text_of_literal(&value);
            probes.extend(
                self.insert_of(&changed, Action::InsertOf { column, value }, is_writable)
                    .map(|insert| ProbeSql {
                        unsupplied: Vec::new(),
                        ..insert
                    }),
            );
        }
        probes
    }

    pub fn deletes_of_parents(&self, card: &Card) -> Vec<ProbeSql> {
        if !self.relation.has_a_trigger_before_deletes() {
            return Vec::new();
        }
        let delete = |key: ForeignKey| {
            let sql = format!(
                "DELETE FROM {} WHERE {}; SELECT (count = 0)::int FROM ({}) orphans",
                name::qualified_sql(&key.parent),
                counting::is_referred_to(self.name, &key),
                counting::orphans(self.name, &key).trim_end_matches(';')
            );
            ProbeSql::new(Action::DeleteOfParent(key.parent), sql)
        };
        let cascades = |key: &ForeignKey| {
            card.cascades_from(&key.parent, "DELETE")
                .iter()
                .any(|cascade| cascade.table == self.name && cascade.key == *key)
        };
        self.relation
            .foreign_keys()
            .into_iter()
            .filter(cascades)
            .map(delete)
            .collect()
    }

    /// These take every row that they can, so that the count shows what row security lets through.
    pub fn probes_of_roles(&self) -> Vec<ProbeSql> {
        let mut probes = vec![self.read()];
        if self.relation.query.is_none() {
            probes.extend(self.ordinary_insert());
            probes.extend(self.update_of_all_rows());
            let delete = ProbeSql::new(Action::Delete, format!("DELETE FROM {}", self.sql_name));
            // Otherwise the rows that refer to these would be in the way.
            probes.push(ProbeSql {
                preparation: "SELECT __sqlvouch.fire_triggers(false);".into(),
                ..delete
            });
        }
        probes
    }

    pub fn has_row_security_for_everyone(&self) -> bool {
        self.relation.row_security
            && self
                .relation
                .policies
                .values()
                .all(|policy| policy.contains(" TO PUBLIC"))
    }

    /// Row security cannot hold the migrator back, so a table on which it is forced gets another owner. That one would
    /// miss a policy that is meant for the real owner.
    pub fn other_owner(&self) -> Option<(Sender, String)> {
        if !(self.has_row_security_for_everyone() && self.relation.force_row_security) {
            return None;
        }
        let schema = name::sql(&name::parts(self.name)[0]);
        let sql = format!(
            "CREATE ROLE sqlvouch_owner; GRANT sqlvouch_owner TO CURRENT_USER; GRANT ALL ON SCHEMA {schema} TO sqlvouch_owner; \
             ALTER TABLE {} OWNER TO sqlvouch_owner; SET LOCAL ROLE sqlvouch_owner;",
            self.sql_name
        );
        Some((Sender::Owner, sql))
    }

    fn ordinary_insert(&self) -> Option<ProbeSql> {
        self.insert(Action::Insert, |column| {
            is_writable(column) && sequence_of(&self.sql_name, column).is_none()
        })
    }

    fn insert(&self, action: Action, is_named: impl Fn(&Column) -> bool) -> Option<ProbeSql> {
        self.insert_of(self.rows.first()?, action, is_named)
    }

    fn insert_of_wider_value(&self, column: &Column) -> Option<ProbeSql> {
        let old_type = &self.old?.column(&column.name)?.data_type;
        let value = match old_type.as_str() {
            _ if *old_type == column.data_type => return None,
            "smallint" => (i32::from(i16::MAX) + 1).to_string(),
            "integer" => (i64::from(i32::MAX) + 1).to_string(),
            other => "1".repeat(DataType::new(other).longest_varchar()? as usize + 1),
        };
        let mut row = self.rows.first()?.clone();
        row.values[self
            .relation
            .columns
            .iter()
            .position(|other| other.name == column.name)?] = Some(value);
        self.insert_of(
            &row,
            Action::InsertOfWiderValue(column.name.clone()),
            is_writable,
        )
    }

    fn insert_of(
        &self,
        row: &SampleRow,
        action: Action,
        is_named: impl Fn(&Column) -> bool,
    ) -> Option<ProbeSql> {
        let (mut values, mut unsupplied) = (Vec::new(), Vec::new());
        for (column, value) in self.relation.columns.iter().zip(&row.values) {
            if is_named(column) {
                values.push((column, literal(value.as_deref())));
            }
            if !is_named(column) || value.is_none() {
                unsupplied.push(column.name.clone());
            }
        }
        let preparation = with_triggers_off(&format!(
            "DELETE FROM {} WHERE {}",
            self.sql_name, row.address
        ));
        Some(ProbeSql {
            action,
            preparation,
            sql: write::insert(&self.sql_name, &values, write::Identities::Refused),
            unsupplied,
        })
    }

    /// The first row gets the second's values, so that a trigger sees a change. Its keys stay as they are.
    fn update_of_one_row(&self) -> Option<ProbeSql> {
        let (row, other) = (self.rows.first()?, self.rows.last()?);
        let indexes = self.relation.all_indexes();
        let keys: Vec<&String> = indexes
            .iter()
            .filter(|index| index.unique || index.from_constraint)
            .flat_map(|index| &index.keys)
            .collect();
        let is_in_a_key = |column: &Column| {
            keys.iter()
                .copied()
                .chain(&self.relation.partition_by)
                .any(|key| token::mentions(key, &column.name))
        };
        let (mut assignments, mut unsupplied) = (Vec::new(), Vec::new());
        for (position, column) in self
            .relation
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| is_writable(column))
        {
            let value = if is_in_a_key(column) {
                row.values.get(position)?
            } else {
                other.values.get(position)?
            };
            assignments.push((&column.name, literal(value.as_deref())));
            if value.is_none() {
                unsupplied.push(column.name.clone());
            }
        }
        if assignments.is_empty() {
            return None;
        }
        let sql = write::update(&self.sql_name, assignments, &row.address);
        Some(ProbeSql {
            unsupplied,
            ..ProbeSql::new(Action::Update, sql)
        })
    }

    fn update_that_shows(&self) -> Option<ProbeSql> {
        let update = self.update_of_one_row()?;
        let (row, other) = (self.rows.first()?, self.rows.last()?);
        let is_indexed = |column: &Column| {
            self.relation
                .all_indexes()
                .iter()
                .any(|index| index.unique && token::mentions(&index.keys.join(", "), &column.name))
        };
        // A trigger may keep a few columns as they were on purpose, such as the time of creation.
        let mut pairs = self
            .relation
            .columns
            .iter()
            .zip(row.values.iter().zip(&other.values));
        let changes_plain_data = pairs.any(|(column, (old, new))| {
            old != new
                && is_writable(column)
                && !is_indexed(column)
                && !DataType::new(&column.data_type).has_a_date()
        });
        let mut triggers = self.relation.triggers.values();
        if !changes_plain_data
            || !triggers
                .any(|trigger| trigger.comes_before_each_row() && trigger.fires_on("UPDATE"))
        {
            return None;
        }
        let texts = Vec::from_iter(
            self.relation
                .columns
                .iter()
                .map(|column| format!("{}::text", name::sql(&column.name))),
        );
        let old = Vec::from_iter(row.values.iter().map(|value| literal(value.as_deref())));
        let sql = format!(
            "{}; SELECT (count(*) = 0)::int FROM {} WHERE ARRAY[{}] = ARRAY[{}]::text[]",
            update.sql,
            self.sql_name,
            texts.join(", "),
            old.join(", ")
        );
        Some(ProbeSql {
            action: Action::UpdateThatShows,
            sql,
            ..update
        })
    }

    fn update_of_all_rows(&self) -> Option<ProbeSql> {
        // It must be the same column before and after.
        let is_old = |column: &&Column| {
            self.old
                .is_none_or(|old| old.column(&column.name).is_some())
        };
        let column = name::sql(
            &self
                .relation
                .columns
                .iter()
                .filter(is_old)
                .rfind(|column| is_writable(column))?
                .name,
        );
        Some(ProbeSql::new(
            Action::Update,
            format!("UPDATE {} SET {column} = {column}", self.sql_name),
        ))
    }

    fn writes_through_triggers_of_view(&self) -> Vec<ProbeSql> {
        let view = &self.sql_name;
        let insert = ProbeSql::new(
            Action::Insert,
            format!("INSERT INTO {view} SELECT * FROM {view} LIMIT 1"),
        );
        let delete = ProbeSql::new(Action::Delete, format!("DELETE FROM {view}"));
        let all = [
            ("INSERT", Some(insert)),
            ("UPDATE", self.update_of_all_rows()),
            ("DELETE", Some(delete)),
        ];
        let has_a_trigger = |verb| {
            self.relation
                .triggers
                .values()
                .any(|trigger| trigger.fires_on(verb))
        };
        all.into_iter()
            .filter(|(verb, _)| has_a_trigger(verb))
            .filter_map(|(_, probe_sql)| probe_sql)
            .collect()
    }

    fn draw_key(&self, column: &Column) -> Option<ProbeSql> {
        let sequence = sequence_of(&self.sql_name, column)?;
        if !self
            .relation
            .unique_keys()
            .iter()
            .any(|(_, key)| key[..] == [column.name.clone()])
        {
            return None;
        }
        // `nextval` would not be rolled back, and the sequence would be further on for the next probe.
        let (table, key) = (&self.sql_name, name::sql(&column.name));
        let sql = format!(
            "SELECT json_build_array(next, EXISTS (SELECT FROM {table} used WHERE used.{key} >= drawn.next), \
             EXISTS (SELECT FROM {table} used WHERE used.{key} = drawn.next)) \
             FROM __sqlvouch.next_value(({sequence})::regclass) drawn (next)"
        );
        Some(ProbeSql::new(Action::DrawKey(column.name.clone()), sql))
    }

    /// A client writes numbers and truth values bare. A quoted value takes any type, so it shows nothing.
    fn filter(&self, column: &Column) -> Option<ProbeSql> {
        let old_type = DataType::new(&self.old?.column(&column.name)?.data_type);
        let value = match old_type.family {
            _ if old_type.is_number() => "1",
            "boolean" => "true",
            _ => return None,
        };
        let sql = format!(
            "SELECT count(*) FROM {} WHERE {} = {value}",
            self.sql_name,
            name::sql(&column.name)
        );
        Some(ProbeSql::new(Action::Filter(column.name.clone()), sql))
    }
}
