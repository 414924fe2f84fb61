//! The query that counts in production the rows that are like an awkward one.

use super::oddity::{Kind, Oddity, Target};
use super::trial::{Trial, TrialStep};
use crate::card::Card;
use crate::card::keys::ForeignKey;
use crate::card::name::{self, qualified_sql};
use crate::sql::effects::first_writer;
use crate::sql::token::{self, mentions};
use crate::sql::{Clause, StatementKind, counting, quote_literal};

/// The rows of a table among which awkward ones are counted.
pub struct Among {
    /// The table, as it stands after `FROM`.
    source: String,
    conditions: Vec<String>,
    /// Other rows may fail too, so a count of zero must not settle the finding.
    pub may_miss_some: bool,
}

impl Among {
    /// Those with the values that got the awkward row through the step's filter.
    pub fn rows_with_its_setting(
        oddity: &Oddity,
        trial: &Trial,
        index: usize,
        base: &Card,
    ) -> Self {
        let step = &trial.steps[index];
        let matches = step.mentions.matches(&base.tables[&oddity.table]);
        let has_one_value =
            |column: &str| matches.iter().filter(|one| one.column == column).count() <= 1;
        let is_the_only_way = (step.statement.kind.is_plain_write()
            || step.statement.kind.defines())
            && !step.mentions.has_alternatives()
            && oddity.setting.iter().all(|one| has_one_value(&one.column))
            && is_decided_by_the_filter(oddity, trial, index, base);
        Self {
            source: qualified_sql(&oddity.table),
            conditions: oddity.setting_conditions(),
            may_miss_some: !oddity.setting.is_empty() && !is_the_only_way,
        }
    }

    /// Those that the step's own filter lets through, where it reads that table alone.
    pub fn rows_of_the_step(
        oddity: &Oddity,
        trial: &Trial,
        index: usize,
        base: &Card,
    ) -> Option<Self> {
        let filter = trial.steps[index].statement.lone_filter()?;
        let tokens = token::scan(filter.condition).tokens;
        let names: Vec<String> = tokens
            .iter()
            .filter_map(|token| token.identifier().map(str::to_owned))
            .collect();
        // The change may replace a function, and one that writes has no place in a count.
        let calls_own_function = names
            .iter()
            .any(|name| base.functions_named(name).next().is_some());
        if filter.table != name::last_part(&oddity.table)
            || oddity.kind == Kind::Matching
            || calls_own_function
            || first_writer(&names, base).is_some()
            || !is_decided_by_the_filter(oddity, trial, index, base)
        {
            return None;
        }
        let alias = filter.alias.map(|alias| format!(" {}", name::sql(alias)));
        Some(Self {
            source: qualified_sql(&oddity.table) + &alias.unwrap_or_default(),
            conditions: vec![format!("({})", filter.condition)],
            may_miss_some: false,
        })
    }
}

/// Whether such a row is harmless if it does not pass the step's filter before the change.
fn is_decided_by_the_filter(oddity: &Oddity, trial: &Trial, index: usize, base: &Card) -> bool {
    let (table, kind) = (oddity.table.as_str(), trial.steps[index].statement.kind);
    // A row that is updated can collide with one that the filter leaves as it is.
    let meets_other_rows = kind == StatementKind::Update
        && matches!(oddity.kind, Kind::Duplicate | Kind::Lookalikes { .. });
    // A trial ends at the first failure, so a later step may fail on such rows too, under a filter of its own.
    let reads_them_too = |later: &TrialStep| {
        later.mentions.tables.contains(&oddity.table)
            && oddity
                .columns
                .iter()
                .any(|column| later.mentions.has_column(column))
    };
    !meets_other_rows
        && !trial.steps[..index]
            .iter()
            .any(|earlier| may_change_what_a_filter_sees(earlier, table, base))
        && !trial.steps[index + 1..].iter().any(reads_them_too)
}

fn may_change_what_a_filter_sees(step: &TrialStep, table: &str, base: &Card) -> bool {
    let statement = &step.statement;
    let is_its_target = statement.target() == Some(&name::last_part(table));
    let only_reads = statement.kind == StatementKind::Create
        || statement.kind == StatementKind::Insert && !is_its_target
        || statement.only_adds_to_a_table();
    let shares_its_rows = |other: &String| {
        base.with_ancestors(other).any(|ancestor| ancestor == table)
            || base.with_ancestors(table).any(|ancestor| ancestor == other)
    };
    // A time zone or a date style gives a literal another meaning.
    let makes_a_setting = (statement.kind == StatementKind::Setting
        || statement.mentions("set_config"))
        && !statement.sets("lock_timeout")
        && !statement.sets("statement_timeout");
    !only_reads && step.mentions.tables.iter().any(shares_its_rows)
        || is_its_target && statement.has(Clause::Drop)
        || makes_a_setting
}

impl Oddity {
    pub fn counting_query(&self, among: Among, target: Option<&Target>) -> String {
        let Among {
            source,
            mut conditions,
            ..
        } = among;
        let columns = self.spelled_columns();
        match &self.kind {
            Kind::Matching | Kind::Empty => {}
            Kind::Null => conditions.push(format!("{} IS NULL", columns[0])),
            Kind::Childless(key) => return self.childless_parents(key),
            Kind::Duplicate => {
                conditions.extend(columns.iter().map(|column| format!("{column} IS NOT NULL")));
                return counting::groups(&source, &conditions, &columns, "*");
            }
            Kind::Lookalikes {
                expression,
                rest_of_key,
                ..
            } => {
                let mut keys = vec![expression.clone()];
                // The others are there only for the predicate.
                let is_in_the_key = |column: &&String| {
                    !rest_of_key
                        .predicate
                        .iter()
                        .any(|predicate| mentions(predicate, column))
                };
                keys.extend(
                    rest_of_key
                        .columns
                        .iter()
                        .filter(is_in_the_key)
                        .map(|column| name::sql(column)),
                );
                conditions.extend(
                    rest_of_key
                        .predicate
                        .iter()
                        .map(|predicate| format!("({predicate})")),
                );
                return counting::groups(
                    &source,
                    &conditions,
                    &keys,
                    &format!("DISTINCT {}", columns[0]),
                );
            }
            Kind::OddText { key } => conditions.push(match (target, key) {
                (Some(target), _) => target.condition.clone(),
                (None, Some(key)) => {
                    format!(
                        "jsonb_typeof({}::jsonb -> {}) = 'string'",
                        columns[0],
                        quote_literal(key)
                    )
                }
                (None, None) => format!("{}::text ~ '^[[:alpha:]]'", columns[0]),
            }),
            Kind::Long(length) => conditions.push(format!("length({}) >= {length}", columns[0])),
            Kind::Large(number) => conditions.push(format!("{} >= {number}", columns[0])),
            Kind::Value { condition, .. } => conditions.push(condition.clone()),
        }
        counting::rows_where(&source, &conditions)
    }

    fn childless_parents(&self, key: &ForeignKey) -> String {
        let equal = |(own, other): (&String, &String)| {
            format!("child.{} = parent.{}", name::sql(own), name::sql(other))
        };
        let refers: Vec<String> = key
            .columns
            .iter()
            .zip(&key.parent_columns)
            .map(equal)
            .collect();
        format!(
            "SELECT count(*) FROM {} parent\n  WHERE NOT EXISTS (SELECT FROM {} child WHERE {});",
            qualified_sql(&key.parent),
            qualified_sql(&self.table),
            refers.join(" AND ")
        )
    }
}
