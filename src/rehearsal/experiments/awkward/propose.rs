//! Thinks of awkward rows for the columns that the migrations name. The server then says which of them the schema allows.

use std::collections::BTreeSet;

use super::odd_values::{odd_values, values_of_a_long_list};
use super::oddity::{Kind, Oddity};
use super::seeds;
use super::trial::{Trial, TrialStep};
use crate::card::name::{self, QualifiedName};
use crate::card::{Card, Column, Relation};
use crate::sql::matching::Match;
use crate::sql::{Clause, StatementKind};

pub const MOST_ODDITIES: usize = 5000;
/// For one statement. Each of these takes a trial of its own.
const MOST_COMBINATIONS: usize = 12;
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
