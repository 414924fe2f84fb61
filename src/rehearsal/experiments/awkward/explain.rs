//! Puts a failure into words, with the help of what the server's message names.

use regex::regex;

use super::count::Among;
use super::oddity::{Kind, Oddity, Target};
use super::trial::{Trial, TrialStep, is_an_endless_loop};
use crate::card::keys::ForeignKey;
use crate::card::{Card, Column, name};
use crate::observation::{RowFailure, ServerError, SqlState};
use crate::sql::{Clause, Command, StatementKind, counting, quote_literal};

/// Whether an error is about the row, and not about our way of making it.
pub fn says_something(oddity: &Oddity, error: &ServerError, base: &Card) -> bool {
    if is_an_endless_loop(error) {
        // A loop through a range of keys needs more turns for a larger one, and still ends.
        return !matches!(oddity.kind, Kind::Large(_));
    }
    // A deleted row leaves orphans behind.
    let is_of_a_deletion =
        |oddity: &Oddity| matches!(oddity.kind, Kind::Childless(_) | Kind::Empty);
    let is_an_orphan = (is_of_a_deletion(oddity) || oddity.companions.iter().any(is_of_a_deletion))
        && error.sqlstate == SqlState::FOREIGN_KEY_VIOLATION;
    // All tables have the same invented ids. Real ones that are drawn at random do not meet.
    let is_random = |column: &&Column| column.data_type == "uuid" && column.default.is_some();
    let other_table = error
        .table
        .as_ref()
        .filter(|table| ***table != oddity.table)
        .and_then(|table| base.relation(table));
    let is_a_coincidence = error.sqlstate == SqlState::UNIQUE_VIOLATION
        && other_table.is_some_and(|table| error.columns_behind(table).iter().any(is_random));
    !(is_an_orphan || is_a_coincidence || error.is_about_the_engine())
}

/// An error that a migration raises is its author's own check of the rows.
pub fn is_a_guard(error: &ServerError) -> bool {
    error.is_raised && !is_an_endless_loop(error)
}

pub fn failure(
    oddity: &Oddity,
    among: Among,
    error: ServerError,
    trial: &Trial,
    index: usize,
    base: &Card,
) -> RowFailure {
    let target = target_of_cast(oddity, &error, trial, index, base);
    let mut row = oddity.shown();
    // Whatever else was odd about a text, a cast refuses it as it does any word.
    let as_a_word = Oddity {
        kind: Kind::OddText { key: None },
        ..oddity.clone()
    };
    let is_a_refused_text = target.is_some()
        && base.tables[&oddity.table]
            .column(&oddity.columns[0])
            .is_some_and(|column| base.type_of(&column.data_type).is_text())
        && matches!(
            oddity.kind,
            Kind::Lookalikes { .. } | Kind::Long(_) | Kind::Value { .. }
        );
    let oddity = if is_a_refused_text {
        &as_a_word
    } else {
        oddity
    };
    let column = crate::ledger::code(oddity.object());
    let is_of_a_value = !matches!(
        oddity.kind,
        Kind::Null | Kind::Duplicate | Kind::Lookalikes { .. } | Kind::Childless(_)
    );
    let mut cause = match error.sqlstate {
        SqlState::FOREIGN_KEY_VIOLATION if is_of_a_value && oddity.kind != Kind::Matching => {
            format!("a value in {column} that the table which it refers to lacks")
        }
        _ => oddity.cause(target.as_ref()),
    };
    // Where an ordinary row failed, the message has its value.
    if let (Kind::OddText { key: None }, Some(value)) = (&oddity.kind, error.quoted().last())
        && error.message.starts_with("invalid input")
    {
        row = row.replace(
            &quote_literal(super::oddity::ODD_TEXT),
            &quote_literal(value),
        );
    }
    let mut shortfall = shortfall_of_count(oddity, &among, target.as_ref(), &error);
    let mut query = oddity.counting_query(among, target.as_ref());
    if oddity.kind == Kind::Matching
        && let Some(table) = trial.steps[index]
            .target_in_the_way(&error)
            .filter(|table| *table != oddity.table)
    {
        cause += &format!(" whose key {} has already", crate::ledger::code(table));
        shortfall = "-- Only those fail whose key the target has.\n";
    }
    if oddity.kind == Kind::Matching
        && let Some((child, key)) =
            referrer_in_the_way(&error, base).filter(|(_, key)| key.parent == oddity.table)
    {
        cause += &format!(" to which a row of {} refers", crate::ledger::code(child));
        let conditions = oddity.setting.iter().map(|one| one.condition.clone());
        query = counting::rows_where(
            &name::qualified_sql(&oddity.table),
            &Vec::from_iter(conditions.chain([counting::is_referred_to(child, &key)])),
        );
    }
    RowFailure {
        object: oddity.object(),
        fault: oddity.fault(),
        cause,
        row,
        query: Some(format!("{shortfall}{query}")),
        error,
    }
}

/// The comment that a counting query starts with where its count must decide nothing. Else it is empty.
fn shortfall_of_count(
    oddity: &Oddity,
    among: &Among,
    target: Option<&Target>,
    error: &ServerError,
) -> &'static str {
    match oddity.kind {
        Kind::OddText { key: None } if target.is_none() && error.is_about_a_value() => {
            "-- Not every word need fail, and other text may.\n"
        }
        Kind::Value { .. } if error.sqlstate == SqlState::CHECK_VIOLATION => {
            "-- Other values may fail that check too.\n"
        }
        _ if among.may_miss_some => "-- Rows that these conditions leave out may fail too.\n",
        _ => "",
    }
}

/// The table and the foreign key that keep a row from being deleted.
fn referrer_in_the_way<'e>(error: &'e ServerError, base: &Card) -> Option<(&'e str, ForeignKey)> {
    let (child, name) = (error.table.as_deref()?, error.constraint.as_ref()?);
    let key = base
        .relation(child)?
        .constraints
        .get(name)?
        .foreign_key(name)?;
    error
        .message
        .starts_with("update or delete")
        .then_some((child, key))
}

/// For a delete by literal values that fails on the invented rows as they are, since one of them refers to its row.
pub fn row_in_use(step: &TrialStep, error: &ServerError, base: &Card) -> Option<Oddity> {
    let (_, key) = referrer_in_the_way(error, base)?;
    let is_by_literals =
        step.statement.kind == StatementKind::Delete && !step.statement.has(Clause::Select);
    Oddity::passing_filter(&key.parent, &step.mentions, base).filter(|_| {
        is_by_literals && step.statement.target() == Some(&name::last_part(&key.parent))
    })
}

fn target_of_cast(
    oddity: &Oddity,
    error: &ServerError,
    trial: &Trial,
    index: usize,
    base: &Card,
) -> Option<Target> {
    let named = regex!(r"^invalid input (?:syntax for type|value for enum) ([^:]+)")
        .captures(&error.message)?;
    let value = oddity.text_expression();
    let mut data_type = &named[1];
    // Both kinds of JSON have one parser.
    if data_type == "json" && trial.steps[index].mentions.has_name("jsonb") {
        data_type = "jsonb";
    }
    let condition = if error.message.starts_with("invalid input value for enum") {
        counting::is_none_of(&value, &labels(data_type, trial, base)?)
    } else {
        counting::does_not_fit(&value, data_type, base)
    };
    Some(Target {
        name: data_type.to_owned(),
        condition,
    })
}

/// Those of an enum that the migrations make, or else of one that is there.
fn labels(data_type: &str, trial: &Trial, base: &Card) -> Option<Vec<String>> {
    let wanted = name::last_part(data_type);
    let mut statements = trial.steps.iter().map(|step| &step.statement);
    match statements.rfind(|statement| {
        statement.command() == Command::CreateType && statement.mentions(&wanted)
    }) {
        Some(definition) => Some(definition.strings().map(str::to_owned).collect()),
        None => base
            .types
            .iter()
            .find(|(name, _)| name::last_part(name) == wanted)?
            .1
            .labels
            .clone(),
    }
}

/// For a cast that fails on the invented rows as they are: the column that it most likely reads, and what is wrong there.
pub fn ordinary_value(step: &TrialStep, error: &ServerError, base: &Card) -> Option<Oddity> {
    if !error.message.starts_with("invalid input") {
        return None;
    }
    let retyped: Vec<String> = step
        .statement
        .retypings()
        .into_iter()
        .map(|one| one.column)
        .collect();
    let is_cast =
        |column: &Column| retyped.contains(&column.name) || step.mentions.casts(&column.name);
    let is_read_as_text = |column: &Column| match base
        .types
        .get(&column.data_type)
        .and_then(|own| own.labels.as_ref())
    {
        Some(labels) => error
            .quoted()
            .any(|value| labels.iter().any(|label| label == value)),
        None => base.type_of(&column.data_type).is_text(),
    };
    step.mentions.tables.iter().find_map(|table| {
        let column = base.tables[table]
            .columns
            .iter()
            .find(|column| is_cast(column) && is_read_as_text(column))?;
        Some(Oddity::new(
            table,
            vec![column.name.clone()],
            Kind::OddText { key: None },
        ))
    })
}

/// The sizes at which a value most likely stops fitting, by the numbers in the message and the statement, and the limits of integers.
pub fn likely_limits(error: &ServerError, statement: &str) -> Vec<i64> {
    let numbers = |text: &str| -> Vec<i64> {
        regex!(r"\d+")
            .find_iter(text)
            .filter_map(|number| number.as_str().parse().ok())
            .collect()
    };
    let mut limits = numbers(&error.message);
    // Its detail ends in "less than 10^8".
    let digits = error
        .detail
        .as_deref()
        .and_then(|detail| numbers(detail).pop());
    limits.extend(
        digits
            .and_then(|digits| 10i64.checked_pow(digits.try_into().ok()?))
            .map(|limit| limit - 1),
    );
    limits.extend(
        numbers(statement)
            .into_iter()
            .take(4)
            .flat_map(|limit| [limit - 1, limit]),
    );
    limits.extend([i32::MAX.into(), i64::from(i16::MAX)]);
    limits
}
