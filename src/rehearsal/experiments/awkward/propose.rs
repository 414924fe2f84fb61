//! Thinks of awkward rows for the columns that the migrations name. The server then says which of them the schema allows.

use std::collections::BTreeSet;

use super::oddity::{Kind, Oddity, RestOfKey};
use super::seeds;
use super::trial::{Trial, TrialStep};
use crate::analysis::listed_values::values_listed_by;
use crate::card::data_type::DataType;
use crate::card::name::{self, QualifiedName};
use crate::card::{Card, Column, Constraint, Relation};
use crate::ledger::code;
use crate::rehearsal::INVENTED_ROWS;
use crate::sql::matching::Match;
use crate::sql::mentions::Mentions;
use crate::sql::quote_literal;
use crate::sql::token::mentions;
use crate::sql::{Clause, StatementKind};

pub const MOST_ODDITIES: usize = 5000;
/// For one statement. Each of these takes a trial of its own.
const MOST_COMBINATIONS: usize = 12;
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

/// What one statement's words suggest for one table.
#[derive(Default)]
struct Ideas {
    all: Vec<Oddity>,
    /// A row that passes its filter on this table.
    matching: Option<Oddity>,
    /// Two rows that agree in as many of the named columns as the keys allow.
    twins: Vec<Oddity>,
}

pub fn oddities(trial: &Trial, card: &Card, search_path: &[String]) -> Proposal {
    let mut proposal = Proposal::default();
    let mut combined = Vec::new();
    let mut seeded_tables = BTreeSet::new();
    for step in &trial.steps {
        // The first seed of a table speaks for the others.
        if step.statement.has(Clause::OnConflict) && seeded_tables.insert(step.statement.target()) {
            proposal
                .oddities
                .extend(seeds::under_another_key(step, card, search_path));
        }
        if step.statement.kind == StatementKind::Insert
            && !step.statement.has_any(&[Clause::Select, Clause::Update])
        {
            continue;
        }
        let mut by_table = Vec::new();
        for table in &step.mentions.tables {
            combined.extend(seeds::in_use(step, table, card));
            let linked = linked_columns(table, &card.tables[table], card);
            proposal.spared_columns.extend(
                linked
                    .iter()
                    .map(|column| QualifiedName::from(&name::member(table, column))),
            );
            by_table.push(ideas_for_table(step, table, &linked, card));
        }
        if !step.statement.kind.defines() {
            combined.extend(across_tables(&by_table).into_iter().take(MOST_COMBINATIONS));
            combined.extend(not_yet_copied(step, &by_table).take(MOST_COMBINATIONS));
        }
        for oddity in by_table.into_iter().flat_map(|ideas| ideas.all) {
            if !proposal.oddities.contains(&oddity) {
                proposal.oddities.push(oddity);
            }
        }
    }
    proposal.oddities.sort_by_key(|oddity| {
        (
            oddity.kind != Kind::Matching,
            oddity.setting.len(),
            oddity.columns.len(),
        )
    });
    proposal.is_cut_short = proposal.oddities.len() > MOST_ODDITIES;
    proposal.oddities.truncate(MOST_ODDITIES);
    for oddity in combined {
        if !proposal.oddities.contains(&oddity) {
            proposal.oddities.push(oddity);
        }
    }
    proposal
}

/// A row of one table may do harm only where the row that it joins with passes a filter, or has a twin too.
fn across_tables(by_table: &[Ideas]) -> Vec<Oddity> {
    let mut combined = Vec::new();
    for (position, own) in by_table.iter().enumerate() {
        let others = || {
            by_table
                .iter()
                .enumerate()
                .filter(|(other, _)| *other != position)
                .map(|(_, ideas)| ideas)
        };
        let filters: Vec<Oddity> = others()
            .filter_map(|ideas| ideas.matching.clone())
            .collect();
        if !filters.is_empty() {
            let is_plain = |oddity: &&Oddity| {
                matches!(
                    oddity.kind,
                    Kind::Null | Kind::Duplicate | Kind::OddText { .. } | Kind::Childless(_)
                )
            };
            combined.extend(own.all.iter().filter(is_plain).map(|oddity| Oddity {
                companions: filters.clone(),
                ..oddity.clone()
            }));
        }
        for other in by_table[position + 1..]
            .iter()
            .flat_map(|ideas| &ideas.twins)
        {
            combined.extend(own.twins.iter().map(|twins| Oddity {
                companions: vec![other.clone()],
                ..twins.clone()
            }));
        }
    }
    combined.sort_by_key(|oddity| {
        (
            oddity.kind != Kind::Duplicate,
            std::cmp::Reverse(oddity.columns.len()),
        )
    });
    combined
}

/// All tables have the same invented values, so a copy that passes over what its target has may copy none of them.
fn not_yet_copied<'a>(
    step: &'a TrialStep,
    by_table: &'a [Ideas],
) -> impl Iterator<Item = Oddity> + 'a {
    let filled = step.statement.filled_table().map(|table| table.own);
    let mut tables = step.mentions.tables.iter();
    let target = tables.find(|table| Some(name::last_part(table)) == filled);
    let of_sources = by_table.iter().flat_map(|ideas| &ideas.all);
    of_sources.filter_map(move |oddity| {
        let target = target.filter(|target| **target != oddity.table)?;
        matches!(oddity.kind, Kind::Null | Kind::Duplicate).then(|| Oddity {
            companions: vec![Oddity::new(target, Vec::new(), Kind::Empty)],
            ..oddity.clone()
        })
    })
}

fn ideas_for_table(step: &TrialStep, name: &str, linked: &BTreeSet<String>, card: &Card) -> Ideas {
    let table = &card.tables[name];
    let is_named =
        |column: &&Column| column.generated != Some(true) && step.mentions.has_column(&column.name);
    let columns: Vec<&Column> = table.columns.iter().filter(is_named).collect();
    let mut ideas = Ideas::default();
    if columns.is_empty() {
        return ideas;
    }
    let mut matches = step.mentions.matches(table);
    let is_nullable = |column: &str| {
        table
            .column(column)
            .is_some_and(|column| column.not_null != Some(true))
    };
    matches.retain(|one| {
        if one.value == "NULL" {
            is_nullable(&one.column)
        } else {
            !linked.contains(&one.column)
        }
    });
    let mut filter: Vec<Match> = Vec::new();
    for one in matches.iter().filter(|one| one.is_filter) {
        if filter.iter().all(|other| other.column != one.column) {
            filter.push(one.clone());
        }
    }
    let matching = |setting: Vec<Match>| {
        let columns = setting.iter().map(|one| one.column.clone()).collect();
        Oddity {
            setting,
            ..Oddity::new(name, columns, Kind::Matching)
        }
    };
    if !filter.is_empty() {
        ideas.matching = Some(matching(filter.clone()));
    }
    let settings = matches
        .iter()
        .map(|one| vec![one.clone()])
        .chain([filter.clone()]);
    // A null by itself is an oddity of its own kind.
    ideas.all.extend(
        settings
            .filter(|setting| setting.iter().any(|one| one.value != "NULL"))
            .map(matching),
    );

    let mut plain = Vec::new();
    for column in &columns {
        let mut kinds = if linked.contains(&column.name) {
            Vec::new()
        } else {
            [
                odd_values(column, table, card, step),
                values_of_a_long_list(column, table, card),
            ]
            .concat()
        };
        if column.not_null != Some(true) {
            kinds.insert(0, Kind::Null);
        }
        plain.extend(
            kinds
                .into_iter()
                .map(|kind| Oddity::new(name, vec![column.name.clone()], kind)),
        );
    }
    let joined = table
        .foreign_keys()
        .into_iter()
        .filter(|key| step.mentions.tables.contains(&key.parent));
    ideas
        .all
        .extend(joined.map(|key| Oddity::new(name, key.columns.clone(), Kind::Childless(key))));
    let widest = repeatable_columns(
        table,
        columns.iter().map(|column| column.name.clone()).collect(),
    );
    // Half of a foreign key from another row would refer to nothing.
    let duplicate = |mut columns: Vec<String>| {
        for key in table.foreign_keys() {
            if key.columns.iter().any(|column| columns.contains(column)) {
                columns.retain(|column| !key.columns.contains(column));
                columns.extend(key.columns);
            }
        }
        Oddity::new(name, columns, Kind::Duplicate)
    };
    let singles: BTreeSet<&String> = widest.iter().flatten().collect();
    plain.extend(
        singles
            .into_iter()
            .map(|column| duplicate(vec![column.clone()])),
    );
    ideas.twins = widest.into_iter().map(duplicate).collect();
    plain.extend(
        ideas
            .twins
            .iter()
            .filter(|twins| twins.columns.len() > 1)
            .cloned(),
    );

    for oddity in plain {
        let mut setting = filter.clone();
        setting.retain(|one| !oddity.columns.contains(&one.column));
        if !setting.is_empty() {
            ideas.all.push(Oddity {
                setting,
                ..oddity.clone()
            });
        }
        ideas.all.push(oddity);
    }
    ideas
}

/// The largest sets that hold no whole key, of these columns and those that share a key with one.
fn repeatable_columns(table: &Relation, mut columns: Vec<String>) -> Vec<Vec<String>> {
    const MOST_SETS: usize = 4;
    let keys = table.unique_keys();
    for (_, key) in &keys {
        if key.iter().any(|column| columns.contains(column)) {
            columns.retain(|column| !key.contains(column));
            columns.extend(key.iter().cloned());
        }
    }
    let mut sets = vec![columns];
    for (_, key) in keys {
        let without_the_key = |set: Vec<String>| {
            if !key.iter().all(|column| set.contains(column)) {
                return vec![set];
            }
            key.iter()
                .rev()
                .map(|left_out| {
                    set.iter()
                        .filter(|column| *column != left_out)
                        .cloned()
                        .collect()
                })
                .collect()
        };
        sets = sets
            .into_iter()
            .flat_map(without_the_key)
            .take(MOST_SETS)
            .collect();
    }
    sets.retain(|set| !set.is_empty());
    sets
}

/// One for each unique index that has the column among its keys, or an empty one if there is none.
fn rests_of_keys(column: &Column, table: &Relation) -> Vec<RestOfKey> {
    let mut rests = Vec::new();
    for index in table
        .all_indexes()
        .into_iter()
        .filter(|index| index.unique && mentions(&index.keys.join(", "), &column.name))
    {
        let definition = format!(
            "{} {}",
            index.keys.join(", "),
            index.predicate.as_deref().unwrap_or_default()
        );
        let others = table
            .columns
            .iter()
            .filter(|other| other.name != column.name && mentions(&definition, &other.name));
        rests.push(RestOfKey {
            columns: others.map(|other| other.name.clone()).collect(),
            predicate: index.predicate,
        });
    }
    if rests.is_empty() {
        rests.push(RestOfKey::default());
    }
    rests
}

/// The columns on either side of a foreign key. Rows are changed with those keys off, so the server would not object.
fn linked_columns(name: &str, table: &Relation, card: &Card) -> BTreeSet<String> {
    let mut linked: BTreeSet<String> = table
        .foreign_keys()
        .into_iter()
        .flat_map(|key| key.columns)
        .collect();
    let referring = card.foreign_keys_to(name).into_iter();
    linked.extend(referring.flat_map(|(_, key)| key.parent_columns));
    linked
}

pub fn longest_text(sizes: &[i64]) -> i64 {
    sizes.first().copied().unwrap_or(LONG_TEXT).min(LONG_TEXT)
}

/// The labels of an enum, or the words that a check lists, where they are more than the ordinary rows can hold.
fn values_of_a_long_list(column: &Column, table: &Relation, card: &Card) -> Vec<Kind> {
    let own_type = card.types.get(card.base_type(&column.data_type));
    let mut checks = table
        .constraints
        .values()
        .filter_map(Constraint::check_expression);
    let listed = own_type
        .and_then(|own| own.labels.clone())
        .or_else(|| checks.find_map(|check| values_listed_by(check, column)));
    let values = listed.filter(|values| values.len() as i64 > INVENTED_ROWS);
    let kind = |text: String| {
        let value = quote_literal(&text);
        Kind::Value {
            words: format!("the value {}", code(&value)),
            condition: format!("{} = {value}", name::sql(&column.name)),
            value,
        }
    };
    values.into_iter().flatten().map(kind).collect()
}

fn odd_values(column: &Column, table: &Relation, card: &Card, step: &TrialStep) -> Vec<Kind> {
    let spelled = name::sql(&column.name);
    let value = |value: &str, words: &str, test: &str| Kind::Value {
        value: value.to_owned(),
        words: words.to_owned(),
        condition: format!("{spelled} {test}"),
    };
    let numbers = |large| {
        vec![
            value("0", "a zero", "= 0"),
            value("-1", "a negative value", "< 0"),
            Kind::Large(large),
        ]
    };
    // A plain cast has no arithmetic that a very large value would upset.
    let mut retypings = step.statement.retypings().into_iter();
    let is_only_cast =
        retypings.any(|one| one.column == column.name && one.computed_from.is_none());
    let large = if is_only_cast {
        10i64.pow(18)
    } else {
        LARGE_NUMBER
    };
    let DataType { family, sizes, .. } = card.type_of(&column.data_type);
    match (family, sizes) {
        ("text" | "character" | "citext", sizes) => {
            let is_short = longest_text(&sizes) < 16;
            let (by_case, by_spaces) = if is_short {
                (["a", "A"], ["a", " a"])
            } else {
                (
                    ["ann@example.com", "Ann@example.com"],
                    ["bo@example.com", " bo@example.com"],
                )
            };
            let mut kinds = vec![
                Kind::OddText { key: None },
                value("''", "an empty string", "= ''"),
                Kind::Long(longest_text(&sizes)),
            ];
            for rest_of_key in rests_of_keys(column, table) {
                for (values, function, difference) in
                    [(by_case, "lower", "case"), (by_spaces, "trim", "spaces")]
                {
                    kinds.push(Kind::Lookalikes {
                        values,
                        function,
                        difference,
                        rest_of_key: rest_of_key.clone(),
                    });
                }
            }
            kinds
        }
        ("smallint", _) => numbers(32_000),
        ("integer", _) => numbers(2_000_000_000),
        ("numeric", sizes) if !sizes.is_empty() => {
            let digits = (sizes[0] - sizes.get(1).unwrap_or(&0)).clamp(0, 18);
            numbers((10i64.pow(digits as u32) - 1).min(large))
        }
        ("bigint" | "numeric" | "real" | "double", _) => numbers(large),
        ("json" | "jsonb", _) => odd_documents(column, &step.mentions),
        ("array", _) => {
            let mut kinds = empty_lists(column, card, &step.mentions);
            if step.mentions.has_name("unnest") {
                kinds.push(Kind::Value {
                    value: format!("{spelled} || {spelled}"),
                    words: "an array that has an element twice".into(),
                    condition: format!("EXISTS (SELECT FROM unnest({spelled}) element GROUP BY element HAVING count(*) > 1)"),
                });
            }
            kinds
        }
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
        kinds.push(Kind::OddText {
            key: Some(key.to_owned()),
        });
    }
    kinds.extend(documents_with_an_empty_list(column, mentions));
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

/// An aggregate over the elements of such a value is null.
pub fn empty_lists(column: &Column, card: &Card, mentions: &Mentions) -> Vec<Kind> {
    match card.type_of(&column.data_type).family {
        "array" => vec![Kind::Value {
            value: "'{}'".into(),
            words: "an empty array".into(),
            condition: format!("{} = '{{}}'", name::sql(&column.name)),
        }],
        "json" | "jsonb" => documents_with_an_empty_list(column, mentions),
        _ => Vec::new(),
    }
}

fn documents_with_an_empty_list(column: &Column, mentions: &Mentions) -> Vec<Kind> {
    if !mentions.takes_a_json_array_apart() {
        return Vec::new();
    }
    let spelled = name::sql(&column.name);
    let keys = mentions.json_keys(&column.name);
    if keys.is_empty() {
        return vec![Kind::Value {
            value: "'[]'".into(),
            words: "an empty list".into(),
            condition: format!("{spelled}::jsonb = '[]'"),
        }];
    }
    let under_key = |key: &str| Kind::Value {
        value: quote_literal(&serde_json::json!({ key: [] }).to_string()),
        words: format!("an empty list under {}", code(key)),
        condition: format!("{spelled}::jsonb -> {} = '[]'", quote_literal(key)),
    };
    keys.into_iter().map(under_key).collect()
}
