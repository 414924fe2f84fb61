//! Synthetic rows: invented from the card, and made to satisfy its constraints where they can.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::id_list;
use super::session::{Answer, Session};
use super::values::{Spread, alternatives, invent};
use crate::card::keys::{ForeignKey, parenthesised};
use crate::card::name::{self, qualified_sql, quote, split_outside};
use crate::card::{Card, Column, INTEGER_TYPES, Id, Relation};
use crate::sql::{quote_literal, token};

pub const ROWS: i64 = 20;
/// Keeps invented keys clear of those that the history inserted.
const OFFSET_AFTER_REAL_ROWS: i64 = 1000;
pub const TABLES_PER_TRANSACTION: usize = 100;
const MOST_TRIES_PER_TABLE: usize = 150;

pub fn with_triggers_off(sql: &str) -> String {
    format!(
        "SELECT __sqlvouch.fire_triggers(false); {sql}\n; SELECT __sqlvouch.fire_triggers(true);"
    )
}

/// `DELETE`, because the lock that `TRUNCATE` takes would be mistaken for the draft's.
pub fn delete_all(tables: &[String]) -> String {
    with_triggers_off(
        &tables
            .iter()
            .map(|table| format!("DELETE FROM ONLY {};", qualified_sql(table)))
            .collect::<String>(),
    )
}

/// Deletes the rows that this transaction or a later one wrote.
pub fn delete_since<'a>(transaction: u32, tables: impl IntoIterator<Item = &'a String>) -> String {
    let delete = |table: &String| {
        format!(
            "DELETE FROM ONLY {} WHERE age(xmin) <= age('{transaction}'::xid);",
            qualified_sql(table)
        )
    };
    with_triggers_off(&tables.into_iter().map(delete).collect::<String>())
}

pub fn count(session: &mut Session, card: &Card, tables: &[String]) -> Answer<BTreeMap<Id, i64>> {
    if tables.is_empty() {
        return Ok(BTreeMap::new());
    }
    let counts: Vec<String> = tables
        .iter()
        .map(|table| format!("(SELECT count(*) FROM ONLY {})", qualified_sql(table)))
        .collect();
    let counts: Vec<i64> = session.json(&format!(
        "SELECT to_json(ARRAY[{}]::bigint[])",
        counts.join(", ")
    ))?;
    Ok(tables
        .iter()
        .filter_map(|table| Some(card.tables.get(table)?.id))
        .zip(counts)
        .collect())
}

/// As `count`, for tables of which most are empty, and without those that are. To see that a file is empty is much quicker
/// than to count.
pub fn count_where_any(
    session: &mut Session,
    card: &Card,
    tables: &[String],
) -> Answer<BTreeMap<Id, i64>> {
    let ids = id_list(
        tables
            .iter()
            .filter_map(|table| Some(&card.tables.get(table)?.id)),
    );
    let with_pages: BTreeSet<Id> = session.json(&format!(
        "SELECT to_json(ARRAY(SELECT id::bigint FROM unnest({ids}::oid[]) id WHERE pg_relation_size(id) > 0))"
    ))?;
    let may_have_rows = |table: &&String| {
        card.tables
            .get(*table)
            .is_some_and(|table| with_pages.contains(&table.id))
    };
    let mut counts = count(
        session,
        card,
        &tables
            .iter()
            .filter(may_have_rows)
            .cloned()
            .collect::<Vec<_>>(),
    )?;
    counts.retain(|_, rows| *rows > 0);
    Ok(counts)
}

/// Fills tables inside the open transaction, and returns the SQL that did it.
pub fn seed(session: &mut Session, card: &Card, tables: &[String]) -> Answer<String> {
    let counts = count_where_any(session, card, tables)?;
    let mut fillers = Vec::new();
    for name in &parents_first(card, tables) {
        let table = &card.tables[name];
        let present = counts.get(&table.id).copied().unwrap_or(0);
        if table.partition_by.is_none() && present < ROWS {
            fillers.push(Filler::new(
                card,
                name,
                table,
                if present > 0 {
                    OFFSET_AFTER_REAL_ROWS
                } else {
                    0
                },
            ));
        }
    }
    let mut script = String::new();
    session.batch("SELECT __sqlvouch.fire_triggers(false)")?;
    for mut filler in fillers {
        script += &filler.fill(session)?;
    }
    session.batch("SELECT __sqlvouch.fire_triggers(true)")?;
    Ok(with_triggers_off(&script))
}

/// In a cycle one side comes first and invents the keys that the other will have.
pub fn parents_first(card: &Card, tables: &[String]) -> Vec<String> {
    let wanted: BTreeSet<&String> = tables.iter().collect();
    let mut order = with_all_that_they_need(card, tables);
    order.retain(|table| wanted.contains(table));
    order
}

/// These tables, each after its partitions and the tables that it refers to.
pub fn with_all_that_they_need(card: &Card, tables: &[String]) -> Vec<String> {
    let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending: Vec<(&String, bool)> =
        tables.iter().rev().map(|table| (table, false)).collect();
    while let Some((name, has_parents_done)) = pending.pop() {
        let Some((name, table)) = card.tables.get_key_value(name) else {
            continue;
        };
        if has_parents_done {
            order.push(name.clone());
        } else if seen.insert(name) {
            pending.push((name, true));
            let parents = foreign_keys(card, table)
                .into_iter()
                .filter_map(|key| card.tables.get_key_value(&key.parent));
            pending.extend(parents.map(|(parent, _)| (parent, false)));
            if table.partition_by.is_some() {
                pending.extend(
                    card.tables
                        .iter()
                        .filter(|(_, part)| part.partition_of.as_ref() == Some(name))
                        .map(|(part, _)| (part, false)),
                );
            }
        }
    }
    order
}

/// A partition has those of its parents too.
fn foreign_keys(card: &Card, table: &Relation) -> Vec<ForeignKey> {
    let family = std::iter::successors(Some(table), |table| {
        card.relation(table.partition_of.as_ref()?)
    });
    family.flat_map(Relation::foreign_keys).collect()
}

/// The `INSERT` that fills one table, while its values are being chosen.
struct Filler<'a> {
    card: &'a Card,
    name: String,
    table: &'a Relation,
    /// Each column that takes a value, with the expression for it.
    values: Vec<(&'a Column, String)>,
    source: String,
}

impl<'a> Filler<'a> {
    fn new(card: &'a Card, name: &str, table: &'a Relation, offset: i64) -> Self {
        let references = foreign_keys(card, table);
        let mut key_columns: Vec<String> = table
            .unique_keys()
            .into_iter()
            .flat_map(|(_, columns)| columns)
            .collect();
        key_columns.extend(references.iter().flat_map(|key| key.columns.clone()));
        let mut source = format!(
            "generate_series({}, {}) AS series(n)",
            offset + 1,
            offset + ROWS
        );
        let mut inherited = BTreeMap::new();
        for (number, key) in references
            .iter()
            .enumerate()
            .filter(|(_, key)| key.parent != name && card.tables.contains_key(&key.parent))
        {
            let columns: String = key
                .parent_columns
                .iter()
                .enumerate()
                .map(|(at, column)| format!("{} AS c{at}, ", quote(column)))
                .collect();
            source += &format!(
                " LEFT JOIN (SELECT {columns} row_number() OVER (ORDER BY tableoid, ctid) - 1 AS place, count(*) OVER () AS total FROM {}) p{number} \
                 ON p{number}.place = (n - {offset} - 1) % p{number}.total",
                qualified_sql(&key.parent)
            );
            for (at, column) in key.columns.iter().enumerate() {
                inherited
                    .entry(column)
                    .or_insert(format!("p{number}.c{at}"));
            }
        }
        let writable = table
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.generated != Some(true));
        let values = writable.map(|(position, column)| {
            let base = card.base_type(&column.data_type);
            let own = invent(
                card,
                base,
                Spread {
                    is_key: key_columns.contains(&column.name),
                    position,
                },
            );
            let own = own.unwrap_or_else(|| {
                format!("({})::{base}", column.default.as_deref().unwrap_or("NULL"))
            });
            (
                column,
                inherited.get(&column.name).map_or(own.clone(), |parent| {
                    format!("coalesce({parent}::{base}, {own})")
                }),
            )
        });
        Self {
            card,
            name: qualified_sql(name),
            table,
            values: values.collect(),
            source,
        }
    }

    fn select(&self) -> String {
        let values: Vec<String> = self
            .values
            .iter()
            .map(|(column, value)| format!("{value} AS {}", quote(&column.name)))
            .collect();
        format!(
            "SELECT {} FROM {} ORDER BY series.n",
            values.join(", "),
            self.source
        )
    }

    fn insert(&self, filter: Option<&str>) -> String {
        let columns: Vec<String> = self
            .values
            .iter()
            .map(|(column, _)| quote(&column.name))
            .collect();
        let list = if columns.is_empty() {
            String::new()
        } else {
            format!("({})", columns.join(", "))
        };
        // The server refuses `ON CONFLICT` beside either of these.
        let has_deferrable_key = self
            .table
            .constraints
            .iter()
            .any(|(key, it)| it.index(key).is_some() && it.definition.contains("DEFERRABLE"));
        let conflicts = if has_deferrable_key || !self.table.rules.is_empty() {
            ""
        } else {
            "ON CONFLICT DO NOTHING"
        };
        let rows = match filter {
            Some(filter) => format!("SELECT * FROM ({}) invented WHERE {filter}", self.select()),
            None => self.select(),
        };
        let mut sql = format!(
            "INSERT INTO {} {list} OVERRIDING SYSTEM VALUE {rows} {conflicts};",
            self.name
        );
        // A later insert must not draw a key that we have used.
        for (column, _) in &self.values {
            let own_sequence = || {
                format!(
                    "pg_get_serial_sequence({}, {})",
                    quote_literal(&self.name),
                    quote_literal(&column.name)
                )
            };
            let by_default = column
                .default
                .as_deref()
                .and_then(|default| default.strip_prefix("nextval(")?.strip_suffix(')'));
            let sequence = by_default
                .map(str::to_owned)
                .or_else(|| (column.identity == Some(true)).then(own_sequence));
            if let Some(sequence) = sequence
                && INTEGER_TYPES.contains(&column.data_type.as_str())
            {
                sql += &format!(
                    "SELECT setval(seqrelid, top) FROM pg_sequence, (SELECT max({}) AS top FROM {}) used \
                     WHERE seqrelid = ({sequence})::regclass AND top BETWEEN greatest(seqmin, pg_sequence_last_value(seqrelid)) AND seqmax - 1000;",
                    quote(&column.name),
                    self.name
                );
            }
        }
        sql
    }

    /// Returns the SQL that worked, which is empty if none did.
    fn fill(&mut self, session: &mut Session) -> Answer<String> {
        let plain = self.insert(None);
        if session.attempt(&plain)?.is_ok() {
            return Ok(plain);
        }
        let table = quote_literal(&self.name);
        let bound: Option<String> = session.json(&format!(
            "SELECT to_json(pg_get_partition_constraintdef({table}::regclass))"
        ))?;
        self.satisfy(session, &self.conditions(bound.as_deref()))?;
        let in_bounds = self.insert(bound.as_deref());
        // Rows that break a check still show what a statement reads, and that a new column needs a default.
        let forced = format!(
            "SELECT __sqlvouch.enforce_checks({table}, false); {in_bounds} SELECT __sqlvouch.enforce_checks({table}, true);"
        );
        let one_of_each = self.with_one_of_each_group(bound.as_deref());
        for (column, value) in &mut self.values {
            if column.not_null != Some(true) {
                *value = format!("NULL::{}", self.card.base_type(&column.data_type));
            }
        }
        let sparse = self.insert(bound.as_deref());
        for sql in [in_bounds, one_of_each, forced, sparse] {
            if session.attempt(&sql)?.is_ok() {
                return Ok(sql);
            }
        }
        Ok(String::new())
    }

    /// A check such as `num_nonnulls(a, b, c) = 1` wants one of its columns in a row. The rows take turns.
    fn with_one_of_each_group(&self, bound: Option<&str>) -> String {
        let mut values = self.values.clone();
        for check in self
            .table
            .constraints
            .values()
            .filter_map(|constraint| constraint.check_expression())
        {
            let is_in_the_group = |(column, _): &&mut (&Column, String)| {
                column.not_null != Some(true) && token::mentions(check, &column.name)
            };
            let group: Vec<_> = values.iter_mut().filter(is_in_the_group).collect();
            let size = group.len();
            for (turn, (_, value)) in group.into_iter().enumerate() {
                *value = format!("CASE WHEN n % {size} = {turn} THEN {value} END");
            }
        }
        let filler = Self {
            card: self.card,
            name: self.name.clone(),
            table: self.table,
            values,
            source: self.source.clone(),
        };
        filler.insert(bound)
    }

    /// Each part of each check, domain and partition bound, as a condition on the columns.
    fn conditions(&self, bound: Option<&str>) -> Vec<String> {
        let mut whole: Vec<String> = self
            .table
            .constraints
            .values()
            .filter_map(|it| it.check_expression())
            .map(str::to_owned)
            .collect();
        whole.extend(bound.map(|bound| {
            parenthesised(bound)
                .filter(|(head, _, tail)| head.is_empty() && tail.is_empty())
                .map_or(bound, |(_, inner, _)| inner)
                .to_owned()
        }));
        for (column, _) in &self.values {
            let domains = std::iter::successors(self.card.types.get(&column.data_type), |domain| {
                self.card.types.get(domain.domain.as_ref()?)
            });
            let checks = domains
                .flat_map(|domain| domain.constraints.values())
                .filter_map(|it| it.check_expression());
            whole.extend(checks.map(|check| check.replace("VALUE", &name::quote(&column.name))));
        }
        let parts = whole.iter().flat_map(|condition| {
            let words = split_outside(condition, ' ');
            let splits = !words.contains(&"OR") && !condition.contains("CASE");
            words
                .split(|word| splits && *word == "AND")
                .map(|part| part.join(" "))
                .collect::<Vec<_>>()
        });
        let generated = || {
            self.table
                .columns
                .iter()
                .filter(|column| column.generated == Some(true))
        };
        parts
            .filter(|part| !generated().any(|column| token::mentions(part, &column.name)))
            .collect()
    }

    /// How many rows meet each condition, or `None` if the values cannot be computed.
    fn score(&self, session: &mut Session, conditions: &[String]) -> Answer<Option<Vec<i64>>> {
        let counts: Vec<String> = conditions
            .iter()
            .map(|condition| format!("count(*) FILTER (WHERE ({condition}) IS NOT FALSE)"))
            .collect();
        let answer = session.attempt(&format!(
            "SELECT to_json(ARRAY[{}]::bigint[]) FROM ({}) invented",
            counts.join(", "),
            self.select()
        ))?;
        Ok(answer
            .ok()
            .and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Changes one column at a time, and keeps each change that lets more rows meet more conditions.
    fn satisfy(&mut self, session: &mut Session, conditions: &[String]) -> Answer<()> {
        let Some(mut best) = self.score(session, conditions)? else {
            return Ok(());
        };
        let mut tries = 0;
        for index in (0..self.values.len()).cycle().take(self.values.len() * 2) {
            let column = self.values[index].0;
            let broken = |scores: &[i64]| -> Vec<&str> {
                let unmet = conditions
                    .iter()
                    .zip(scores)
                    .filter(|(_, rows)| **rows < ROWS);
                unmet
                    .map(|(condition, _)| condition.as_str())
                    .filter(|condition| token::mentions(condition, &column.name))
                    .collect()
            };
            let base = self.card.base_type(&column.data_type);
            let mut candidates = alternatives(base, &broken(&best));
            candidates.extend(
                column
                    .default
                    .iter()
                    .filter(|default| !default.contains("nextval"))
                    .map(|default| format!("({default})::{base}")),
            );
            if column.not_null != Some(true) {
                candidates.push(format!("NULL::{base}"));
            }
            for candidate in candidates {
                if broken(&best).is_empty() || tries >= MOST_TRIES_PER_TABLE {
                    break;
                }
                tries += 1;
                let previous = std::mem::replace(&mut self.values[index].1, candidate);
                match self.score(session, conditions)? {
                    Some(scores) if scores.iter().sum::<i64>() > best.iter().sum() => best = scores,
                    _ => self.values[index].1 = previous,
                }
            }
        }
        Ok(())
    }
}
