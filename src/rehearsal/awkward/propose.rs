//! Thinks of awkward rows for the columns that the migrations name. The server then says which of them the schema allows.

use std::collections::BTreeSet;

use super::course::{Course, Leg};
use super::mentions::{Match, Mentions};
use super::oddity::{Kind, Oddity};
use crate::card::keys::parenthesised;
use crate::card::name::{self, QualifiedName};
use crate::card::{Card, Column, Relation};
use crate::sql::quote_literal;

const MOST_ODDITIES: usize = 300;
/// For text that has no limit of its own.
const LONG_TEXT: i64 = 5000;
/// Past an `integer`. The very largest value would also fail `n + 1`, which is no news to anyone.
const LARGE_NUMBER: i64 = 3_000_000_000;

#[derive(Default)]
pub struct Proposal {
    /// Those that only match a filter come first, since any other with the same setting would fail as they do.
    pub oddities: Vec<Oddity>,
    pub spared_columns: BTreeSet<QualifiedName>,
    pub is_cut_short: bool,
}

pub fn oddities(course: &Course, card: &Card) -> Proposal {
    let mut proposal = Proposal::default();
    for leg in &course.legs {
        for table in &leg.mentions.tables {
            proposal.add_for_table(leg, table, card);
        }
    }
    proposal.oddities.sort_by_key(|oddity| (oddity.kind != Kind::Matching, oddity.setting.len(), oddity.columns.len()));
    proposal
}

impl Proposal {
    fn add(&mut self, oddity: Oddity) {
        if !self.oddities.contains(&oddity) {
            self.is_cut_short |= self.oddities.len() == MOST_ODDITIES;
            if !self.is_cut_short {
                self.oddities.push(oddity);
            }
        }
    }

    fn add_for_table(&mut self, leg: &Leg, name: &str, card: &Card) {
        let table = &card.tables[name];
        let columns: Vec<&Column> = table
            .columns
            .iter()
            .filter(|column| column.generated != Some(true) && leg.mentions.has_column(&column.name))
            .collect();
        if columns.is_empty() {
            return;
        }
        let linked = linked_columns(name, table, card);
        self.spared_columns.extend(linked.iter().map(|column| QualifiedName::from(&name::member(name, column))));
        let mut matches = leg.mentions.matches(table);
        matches.retain(|one| one.value == "NULL" || !linked.contains(&one.column));
        let mut filter: Vec<Match> = Vec::new();
        for one in matches.iter().filter(|one| one.is_filter) {
            if filter.iter().all(|other| other.column != one.column) {
                filter.push(one.clone());
            }
        }
        let oddity = |columns: Vec<String>, kind, setting| Oddity { table: name.to_owned(), columns, kind, setting };
        let settings = matches.iter().map(|one| vec![one.clone()]).chain([filter.clone()]);
        // A null by itself is an oddity of its own kind.
        for setting in settings.filter(|setting| setting.iter().any(|one| one.value != "NULL")) {
            self.add(oddity(setting.iter().map(|one| one.column.clone()).collect(), Kind::Matching, setting));
        }

        let mut kinds: Vec<(Vec<String>, Kind)> = Vec::new();
        for column in &columns {
            let mut own = if linked.contains(&column.name) { Vec::new() } else { odd_values(column, card, leg) };
            if column.not_null != Some(true) {
                own.insert(0, Kind::Null);
            }
            kinds.extend(own.into_iter().map(|kind| (vec![column.name.clone()], kind)));
        }
        let joined = table.foreign_keys().into_iter().filter(|key| leg.mentions.tables.contains(&key.parent));
        kinds.extend(joined.map(|key| (key.columns.clone(), Kind::Childless(key))));
        let keys = table.unique_keys();
        let is_a_key = |column: &String| keys.iter().any(|(_, key)| key[..] == [column.clone()]);
        let repeatable: Vec<String> =
            columns.iter().map(|column| column.name.clone()).filter(|column| !is_a_key(column)).collect();
        kinds.extend(repeatable.iter().map(|column| (vec![column.clone()], Kind::Duplicate)));
        if repeatable.len() > 1 {
            kinds.push((repeatable, Kind::Duplicate));
        }

        for (columns, kind) in kinds {
            let mut setting = filter.clone();
            setting.retain(|one| !columns.contains(&one.column));
            if !setting.is_empty() && !matches!(kind, Kind::Childless(_)) {
                self.add(oddity(columns.clone(), kind.clone(), setting));
            }
            self.add(oddity(columns, kind, Vec::new()));
        }
    }
}

/// The columns on either side of a foreign key. Rows are changed with those keys off, so the server would not object.
fn linked_columns(name: &str, table: &Relation, card: &Card) -> BTreeSet<String> {
    let mut linked: BTreeSet<String> = table.foreign_keys().into_iter().flat_map(|key| key.columns).collect();
    let last_part = name::last_part(name);
    for (key_name, constraint) in card.tables.values().flat_map(|other| &other.constraints) {
        if constraint.definition.contains(&last_part)
            && let Some(key) = constraint.foreign_key(key_name)
            && key.parent == name
        {
            linked.extend(key.parent_columns);
        }
    }
    linked
}

/// The name of a column's type under any domains, and the numbers in its parentheses.
pub fn type_of<'a>(column: &'a Column, card: &'a Card) -> (&'a str, Vec<i64>) {
    let base = card.base_type(&column.data_type);
    if base.ends_with("[]") {
        return ("array", Vec::new());
    }
    let (name, sizes, _) = parenthesised(base).unwrap_or((base, "", ""));
    let first_word = name.rsplit('.').next().and_then(|name| name.split(' ').next()).unwrap_or_default();
    (first_word, sizes.split(',').filter_map(|size| size.trim().parse().ok()).collect())
}

pub fn longest_text(sizes: &[i64]) -> i64 {
    sizes.first().copied().unwrap_or(LONG_TEXT).min(LONG_TEXT)
}

fn odd_values(column: &Column, card: &Card, leg: &Leg) -> Vec<Kind> {
    let spelled = name::sql(&column.name);
    let value = |value: &str, words: &str, test: &str| Kind::Value {
        value: value.to_owned(),
        words: words.to_owned(),
        condition: format!("{spelled} {test}"),
    };
    let numbers = |large| vec![value("0", "a zero", "= 0"), value("-1", "a negative value", "< 0"), Kind::Large(large)];
    // A plain cast has no arithmetic that a very large value would upset.
    let mut retypings = leg.statement.retypings().into_iter();
    let is_only_cast = retypings.any(|one| one.column == column.name && one.computed_from.is_none());
    let large = if is_only_cast { 10i64.pow(18) } else { LARGE_NUMBER };
    match type_of(column, card) {
        ("text" | "character" | "citext", sizes) => {
            let is_short = longest_text(&sizes) < 16;
            let (by_case, by_spaces) = if is_short {
                (["a", "A"], ["a", " a"])
            } else {
                (["ann@example.com", "Ann@example.com"], ["bo@example.com", " bo@example.com"])
            };
            vec![
                Kind::OddText { key: None },
                value("''", "an empty string", "= ''"),
                Kind::Long(longest_text(&sizes)),
                Kind::Lookalikes { values: by_case, function: "lower", difference: "case" },
                Kind::Lookalikes { values: by_spaces, function: "trim", difference: "spaces" },
            ]
        }
        ("smallint", _) => numbers(32_000),
        ("integer", _) => numbers(2_000_000_000),
        ("numeric", sizes) if !sizes.is_empty() => {
            let digits = (sizes[0] - sizes.get(1).unwrap_or(&0)).clamp(0, 18);
            numbers((10i64.pow(digits as u32) - 1).min(large))
        }
        ("bigint" | "numeric" | "real" | "double", _) => numbers(large),
        ("json" | "jsonb", _) => odd_documents(column, &leg.mentions),
        ("array", _) => vec![value("'{}'", "an empty array", "= '{}'")],
        _ => Vec::new(),
    }
}

fn odd_documents(column: &Column, mentions: &Mentions) -> Vec<Kind> {
    let spelled = name::sql(&column.name);
    let mut kinds = Vec::new();
    for key in mentions.json_keys(&column.name) {
        kinds.push(Kind::Value {
            value: "'{}'".into(),
            words: format!("a document without {}", crate::ledger::code(key)),
            condition: format!("{spelled} ->> {} IS NULL", quote_literal(key)),
        });
        kinds.push(Kind::OddText { key: Some(key.to_owned()) });
    }
    kinds.push(Kind::Value {
        value: "'null'".into(),
        words: "JSON that is no object or array".into(),
        condition: format!("jsonb_typeof({spelled}::jsonb) NOT IN ('object', 'array')"),
    });
    if column.data_type == "json" {
        // `json` keeps this escape, and `jsonb` refuses it.
        kinds.push(Kind::Value {
            value: r#"'{"a": "\u0000"}'"#.into(),
            words: r"the escape `\u0000`".into(),
            condition: format!(r"strpos({spelled}::text, '\u0000') > 0"),
        });
    }
    kinds
}
