//! One way in which rows can be awkward: how to make such rows, and what to call them.

use crate::card::Card;
use crate::card::keys::ForeignKey;
use crate::card::name::{self, QualifiedName, qualified_sql};
use crate::ledger::{code, code_list};
use crate::observation::RowFault;
use crate::rehearsal::rows::with_triggers_off;
use crate::sql::matching::Match;
use crate::sql::mentions::Mentions;
use crate::sql::quote_literal;

/// Invented keys from 1 to 10 lie in any range that a batch starts with, so these rows are the ones to change.
pub const ROWS_FOR_ODDITIES: usize = 10;
pub const ODD_TEXT: &str = "n/a";

#[derive(Clone, PartialEq)]
pub struct Oddity {
    pub table: String,
    pub columns: Vec<String>,
    pub kind: Kind,
    /// What the rows hold besides, so that a statement's filter lets them through.
    pub setting: Vec<Match>,
    /// What the first rows of other tables hold at the same time. Those are the rows that join with its own first ones.
    pub companions: Vec<Oddity>,
}

/// The rest of a unique key. Two rows must agree in it, and meet its predicate, before they can collide.
#[derive(Clone, Default, PartialEq)]
pub struct RestOfKey {
    pub columns: Vec<String>,
    pub predicate: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    /// Nothing but the setting.
    Matching,
    Null,
    /// A row that this key refers to has none that refers to it.
    Childless(ForeignKey),
    /// The table has no row. This is only a companion.
    Empty,
    Duplicate,
    /// Two values that this expression makes equal.
    Lookalikes {
        values: [&'static str; 2],
        expression: String,
        difference: &'static str,
        rest_of_key: RestOfKey,
    },
    /// Text that is no number, date or JSON, in the column or under this key of it.
    OddText {
        key: Option<String>,
    },
    /// Text of this length.
    Long(i64),
    Large(i64),
    Value {
        value: String,
        words: String,
        condition: String,
    },
}

/// What a value could not be cast to, with the condition that finds others like it.
pub struct Target {
    pub name: String,
    pub condition: String,
}

/// The row at a place among those that this transaction has not changed.
fn row_at(table: &str, place: usize) -> String {
    format!(
        "(tableoid, ctid) = (SELECT tableoid, ctid FROM {table} WHERE age(xmin) > 0 ORDER BY 1, 2 OFFSET {place} LIMIT 1)"
    )
}

/// The SQL that gives each oddity rows of its own.
pub fn planting(oddities: &[&Oddity]) -> String {
    let mut changes = Vec::new();
    for (number, oddity) in oddities.iter().enumerate() {
        let earlier = oddities[..number]
            .iter()
            .filter(|other| other.table == oddity.table);
        changes.extend(oddity.changes(earlier.map(|other| other.row_count()).sum()));
        changes.extend(
            oddity
                .companions
                .iter()
                .flat_map(|companion| companion.changes(0)),
        );
    }
    // A row that is changed loses its place, so the last go first.
    changes.reverse();
    if changes.is_empty() {
        String::new()
    } else {
        with_triggers_off(&changes.concat())
    }
}

impl Oddity {
    pub fn new(table: &str, columns: Vec<String>, kind: Kind) -> Self {
        Self {
            table: table.to_owned(),
            columns,
            kind,
            setting: Vec::new(),
            companions: Vec::new(),
        }
    }

    /// A row with the values that a statement's filter on a table asks for, short of those of foreign keys.
    pub fn passing_filter(table: &str, mentions: &Mentions, card: &Card) -> Option<Self> {
        let relation = card.tables.get(table)?;
        let references: Vec<String> = relation
            .foreign_keys()
            .into_iter()
            .flat_map(|key| key.columns)
            .collect();
        let mut setting: Vec<Match> = Vec::new();
        for one in mentions.matches(relation) {
            if one.is_filter
                && !references.contains(&one.column)
                && setting.iter().all(|other| other.column != one.column)
            {
                setting.push(one);
            }
        }
        let columns = setting.iter().map(|one| one.column.clone()).collect();
        (!setting.is_empty()).then(|| Self {
            setting,
            ..Self::new(table, columns, Kind::Matching)
        })
    }

    /// The same, in rows that also have the other's setting if that is of the same table.
    pub fn beside(mut self, other: Option<&Self>) -> Self {
        let wanted = other
            .filter(|other| other.table == self.table)
            .into_iter()
            .flat_map(|other| &other.setting);
        self.setting = wanted
            .filter(|one| !self.columns.contains(&one.column))
            .cloned()
            .collect();
        self
    }

    pub fn row_count(&self) -> usize {
        if matches!(
            self.kind,
            Kind::Null | Kind::Duplicate | Kind::Lookalikes { .. }
        ) {
            2
        } else {
            1
        }
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.table == other.table
            && other
                .columns
                .iter()
                .all(|column| self.columns.contains(column))
    }

    /// The value of its column in its first or second row.
    fn value(&self, row: usize) -> Option<String> {
        Some(match &self.kind {
            Kind::Null => "NULL".into(),
            Kind::Lookalikes { values, .. } => quote_literal(values[row]),
            Kind::OddText { key: None } => quote_literal(ODD_TEXT),
            Kind::OddText { key: Some(key) } => {
                quote_literal(&serde_json::json!({ key: ODD_TEXT }).to_string())
            }
            Kind::Long(length) => format!("repeat('x', {length})"),
            Kind::Large(number) => number.to_string(),
            Kind::Value { value, .. } => value.clone(),
            Kind::Matching | Kind::Childless(_) | Kind::Empty | Kind::Duplicate => return None,
        })
    }

    fn assignments(&self, row: usize) -> Vec<String> {
        let own = self.value(row).map(|value| (&self.columns[0], value));
        let all = own.into_iter().chain(
            self.setting
                .iter()
                .map(|one| (&one.column, one.value.clone())),
        );
        all.map(|(column, value)| format!("{} = {value}", name::sql(column)))
            .collect()
    }

    fn changes(&self, first_place: usize) -> Vec<String> {
        let table = qualified_sql(&self.table);
        if self.kind == Kind::Empty {
            return vec![format!("DELETE FROM {table};")];
        }
        if matches!(self.kind, Kind::Childless(_)) {
            return vec![format!(
                "DELETE FROM {table} WHERE {};",
                row_at(&table, first_place)
            )];
        }
        let mut changes = Vec::new();
        for row in 0..self.row_count() {
            let mut assignments = self.assignments(row);
            if self.kind == Kind::Duplicate && row == 1 {
                let columns = self.spelled_columns().join(", ");
                assignments.push(format!(
                    "({columns}) = (SELECT {columns} FROM {table} WHERE {})",
                    row_at(&table, first_place)
                ));
            }
            if let Kind::Lookalikes {
                rest_of_key: RestOfKey { columns, predicate },
                ..
            } = &self.kind
                && !columns.is_empty()
            {
                let columns = columns
                    .iter()
                    .map(|column| name::sql(column))
                    .collect::<Vec<_>>()
                    .join(", ");
                let model = format!(
                    "age(xmin) > 0 AND ({}) ORDER BY tableoid DESC, ctid DESC",
                    predicate.as_deref().unwrap_or("true")
                );
                assignments.push(format!(
                    "({columns}) = (SELECT {columns} FROM {table} WHERE {model} LIMIT 1)"
                ));
            }
            if !assignments.is_empty() {
                changes.push(format!(
                    "UPDATE {table} SET {} WHERE {};",
                    assignments.join(", "),
                    row_at(&table, first_place + row)
                ));
            }
        }
        changes
    }

    pub(super) fn spelled_columns(&self) -> Vec<String> {
        self.columns
            .iter()
            .map(|column| name::sql(column))
            .collect()
    }

    /// The expression whose text is odd.
    pub fn text_expression(&self) -> String {
        let column = name::sql(&self.columns[0]);
        match &self.kind {
            Kind::OddText { key: Some(key) } => format!("({column} ->> {})", quote_literal(key)),
            _ => column,
        }
    }

    pub fn object(&self) -> QualifiedName {
        match &self.columns[..] {
            [column] => (&name::member(&self.table, column)).into(),
            _ => (&self.table).into(),
        }
    }

    pub fn fault(&self) -> RowFault {
        match self.kind {
            _ if !self.setting.is_empty() || !self.companions.is_empty() => RowFault::Other,
            Kind::Null => RowFault::Null,
            Kind::Duplicate => RowFault::Duplicate,
            _ => RowFault::Other,
        }
    }

    pub fn cause(&self, target: Option<&Target>) -> String {
        let column = code(self.object());
        let filter = code(self.setting_conditions().join(" AND "));
        let cause = match (&self.kind, target) {
            (Kind::Matching, _) => return format!("a row of {} with {filter}", code(&self.table)),
            (Kind::Null, _) => format!("a NULL in {column}"),
            (Kind::Childless(key), _) => {
                format!(
                    "a row of {} to which none of {} refers",
                    code(&key.parent),
                    code(&self.table)
                )
            }
            (Kind::Empty, _) => format!("no such row in {} yet", code(&self.table)),
            (Kind::Duplicate, _) => {
                format!(
                    "two rows of {} with the same {}",
                    code(&self.table),
                    code_list(&self.columns)
                )
            }
            (Kind::Lookalikes { difference, .. }, _) => {
                format!("two values of {column} that differ only in {difference}")
            }
            (Kind::OddText { .. }, Some(target)) => {
                format!(
                    "a value in {column} that is no valid {}",
                    code(&target.name)
                )
            }
            (Kind::OddText { key: Some(key) }, None) => {
                format!("a string under {} in {column}", code(key))
            }
            (Kind::OddText { .. }, None) => format!("a word in {column}"),
            (Kind::Long(length), _) => {
                format!("a value of {length} characters or more in {column}")
            }
            (Kind::Large(number), _) => format!("a value of {number} or more in {column}"),
            (Kind::Value { words, .. }, _) => format!("{words} in {column}"),
        };
        let own = if self.setting.is_empty() {
            cause
        } else {
            format!("{cause} where {filter}")
        };
        self.companions.iter().fold(own, |text, companion| {
            format!("{text}, with {}", companion.cause(None))
        })
    }

    pub(super) fn setting_conditions(&self) -> Vec<String> {
        self.setting
            .iter()
            .map(|one| one.condition.clone())
            .collect()
    }

    /// The values that matter in its rows.
    pub fn shown(&self) -> String {
        let row = |number| format!("({})", self.assignments(number).join(", "));
        match &self.kind {
            Kind::Childless(key) => format!("no row with a parent's ({})", key.columns.join(", ")),
            Kind::Duplicate => format!("({}) twice", self.spelled_columns().join(", ")),
            Kind::Lookalikes { .. } => format!("{} and {}", row(0), row(1)),
            _ => row(0),
        }
    }
}
