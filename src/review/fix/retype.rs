//! The plan for a change of type, such as a key that becomes `bigint`: a second column follows the first until all rows
//! have it, and then takes its place.

use std::collections::BTreeSet;

use super::batches::{Batches, derived_name, dollar_quoted};
use super::phases::{attach_key, build_index, not_null_check};
use super::rewrite::{Rewrite, Surroundings};
use crate::card::build::{add_constraint, column_definition};
use crate::card::keys::{ConstraintKind, IndexShape};
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Column, Constraint};
use crate::ledger::{code, code_list};
use crate::observation::{Noun, Observation, Transition};
use crate::project::tools::Step;
use crate::sql::token::{self, mentions};
use crate::sql::{Statement, quote_literal};

/// A column as it is to become, and the one that stands in for it until then.
struct Retyped<'a> {
    column: &'a Column,
    stand_in: String,
    using: Option<String>,
}

/// Each with its table, as it is to become.
fn retyped<'a>(statement: &Statement, observation: &'a Observation) -> Vec<(&'a String, Retyped<'a>)> {
    let written = statement.retypings();
    let mut found = Vec::new();
    for usage in &observation.uses {
        let Some((name, table)) = observation.after.tables.get_key_value(&*usage.table) else { continue };
        for column in &table.columns {
            let Some(old) = observation.before.relation(name).and_then(|old| old.column(&column.name)) else {
                continue;
            };
            let own = written.iter().find(|one| one.column == column.name && one.table == name::last_part(name));
            if own.is_some() || old.data_type != column.data_type {
                let stand_in = derived_name(&column.name, "new");
                found.push((name, Retyped { column, stand_in, using: own.and_then(|own| own.using.clone()) }));
            }
        }
    }
    found
}

pub fn applies(statement: &Statement, observation: &Observation) -> bool {
    !retyped(statement, observation).is_empty()
}

pub fn plan(statement: &Statement, observation: &Observation, around: &Surroundings) -> Option<Rewrite> {
    let (names, columns): (Vec<&String>, Vec<Retyped>) = retyped(statement, observation).into_iter().unzip();
    let table_name = *names.first()?;
    let (before, after) = (observation.before.relation(table_name)?, observation.after.relation(table_name)?);
    let is_in_a_family = after.partition_of.is_some() || after.partition_by.is_some() || !after.inherits.is_empty();
    let does_more = observation
        .changes
        .iter()
        .any(|change| change.noun == Noun::Column && change.transition != Transition::Altered);
    if is_in_a_family
        || does_more
        || names.iter().any(|name| *name != table_name)
        || columns.iter().any(|one| one.column.generated == Some(true))
    {
        return None;
    }
    let batches = Batches::of(table_name, before)?;
    let names_one = |text: &str| columns.iter().any(|one| mentions(text, &one.column.name));
    let mut indexes = after.all_indexes();
    indexes.retain(|index| names_one(&format!("{} {}", index.keys.join(" "), index.rest)));
    let constraints = checks_and_references(table_name, &columns, &observation.after);

    let mut rewrite = prepare(&batches, &columns, &indexes);
    let mut locked = BTreeSet::from([table_name.clone()]);
    for (owner, name, constraint) in &constraints {
        locked.extend(constraint.foreign_key(name).into_iter().flat_map(|key| [key.parent, owner.to_string()]));
    }
    if locked.len() > 1 {
        rewrite.last.insert(0, lock_together(&locked));
    }
    for (owner, name, _) in
        constraints.iter().filter(|(owner, name, _)| observation.before.tables[*owner].constraints.contains_key(*name))
    {
        rewrite.last.push(format!("ALTER TABLE {} DROP CONSTRAINT {}", qualified_sql(owner), name::sql(name)));
    }
    for one in &columns {
        rewrite.last.extend(swap(table_name, one, &observation.after, around));
    }
    let table = qualified_sql(table_name);
    for index in &indexes {
        let built = derived_name(&index.name, "new");
        rewrite.last.push(match after.constraints.get(&index.name) {
            Some(constraint) => attach_key(&table, &index.name, constraint, &built)?,
            None => format!(
                "ALTER INDEX {} RENAME TO {}",
                qualified_sql(&name::sibling(table_name, &built)),
                name::sql(&index.name)
            ),
        });
    }
    for (owner, name, constraint) in constraints {
        let unvalidated = Constraint { validated: false, ..constraint.clone() };
        rewrite.last.push(format!("ALTER TABLE {} {}", qualified_sql(owner), add_constraint(name, &unvalidated)));
        if constraint.validated {
            rewrite.afterwards.push(format!(
                "ALTER TABLE {} VALIDATE CONSTRAINT {}",
                qualified_sql(owner),
                name::sql(name)
            ));
        }
    }
    rewrite.cautions.push(format!(
        "This puts {} last among the columns of {}, which matters to code that goes by their order.",
        code_list(columns.iter().map(|one| &one.column.name)),
        code(table_name)
    ));
    Some(rewrite)
}

/// The application may lock the same tables in any order. Giving up sooner than the server looks for a deadlock, and trying
/// again, means that none of its transactions is ended for one.
fn lock_together(tables: &BTreeSet<String>) -> String {
    let tables: Vec<String> = tables.iter().map(|table| qualified_sql(table)).collect();
    let body = format!(
        "DECLARE
  usual_timeout text := current_setting('lock_timeout');
BEGIN
  SET LOCAL lock_timeout = '200ms';
  FOR attempt IN 1..50 LOOP
    BEGIN
      LOCK TABLE {};
      EXIT;
    EXCEPTION WHEN lock_not_available THEN
      PERFORM pg_sleep(0.1);
    END;
  END LOOP;
  PERFORM set_config('lock_timeout', usual_timeout, true);
END",
        tables.join(", ")
    );
    format!(
        "-- Takes these locks together or not at all, so that it cannot deadlock with the application.\nDO {}",
        dollar_quoted(&body)
    )
}

/// All that comes before the swap, and the end of its triggers.
fn prepare(batches: &Batches, columns: &[Retyped], indexes: &[IndexShape]) -> Rewrite {
    let table = qualified_sql(batches.name);
    let own_name = name::sql(&name::last_part(batches.name));
    let (mut define, mut validate, mut copies, mut assignments) = (Vec::new(), Vec::new(), String::new(), Vec::new());
    for Retyped { column, stand_in, using } in columns {
        let Column { data_type, collation, .. } = (*column).clone();
        let plain = Column { name: stand_in.clone(), data_type, collation, ..Column::default() };
        define.push(format!("ALTER TABLE {table} ADD COLUMN {}", column_definition(&plain)));
        if column.not_null == Some(true) {
            let check = not_null_check(&table, stand_in);
            define.push(check.add);
            validate.push(Step::wrapped(vec![check.validate]));
        }
        let (old, new) = (name::sql(&column.name), name::sql(stand_in));
        let of_new_row = using
            .as_ref()
            .map_or(format!("NEW.{old}"), |value| format!("(SELECT {value} FROM (SELECT NEW.*) AS {own_name})"));
        copies += &format!("  NEW.{new} := {of_new_row};\n");
        assignments.push(format!("{new} = {}", using.as_ref().unwrap_or(&old)));
    }
    let guard = batches.guard(&columns.iter().map(|one| one.stand_in.clone()).collect::<Vec<_>>());
    let trigger = batches.trigger(&columns[0].stand_in, "sync", "INSERT OR UPDATE", &format!("{copies}  RETURN NEW;"));
    define.extend(guard.create.into_iter().chain(trigger.create));

    let mut ahead = vec![Step::wrapped(define), batches.fill(&assignments, &[])];
    for index in indexes {
        let keys = index.keys.iter().map(|key| with_stand_ins(key, columns)).collect();
        let shape = IndexShape { keys, rest: with_stand_ins(&index.rest, columns), ..index.clone() };
        ahead.push(Step::alone(build_index(&table, &derived_name(&index.name, "new"), &shape)));
    }
    ahead.extend(validate);
    Rewrite { ahead, last: [guard.drop, trigger.drop].concat(), ..Rewrite::default() }
}

fn with_stand_ins(sql: &str, columns: &[Retyped]) -> String {
    let mut text = sql.to_owned();
    let tokens = token::scan(sql).tokens;
    for (position, token) in tokens.iter().enumerate().rev() {
        let names_no_column = token::starts_with(&tokens[position + 1..], "(")
            || tokens[..position].last().is_some_and(|last| last.is_one_of(&["::", "collate", "."]));
        if let Some(one) = columns.iter().find(|one| token.identifier() == Some(&one.column.name))
            && !names_no_column
        {
            text.replace_range(token.span.clone(), &name::sql(&one.stand_in));
        }
    }
    text
}

/// Those that name one of the columns, on either side. Each comes with its table and its name.
fn checks_and_references<'a>(
    table: &str,
    columns: &[Retyped],
    card: &'a Card,
) -> Vec<(&'a String, &'a String, &'a Constraint)> {
    let is_retyped = |name: &String| columns.iter().any(|one| one.column.name == *name);
    let mut found = Vec::new();
    for (owner, relation) in &card.tables {
        for (name, constraint) in &relation.constraints {
            let names_one = match constraint.foreign_key(name) {
                Some(key) => {
                    owner == table && key.columns.iter().any(is_retyped)
                        || key.parent == table && key.parent_columns.iter().any(is_retyped)
                }
                None => {
                    let is_own_check = owner == table && constraint.kind() == ConstraintKind::Check;
                    is_own_check && columns.iter().any(|one| mentions(&constraint.definition, &one.column.name))
                }
            };
            if names_one {
                found.push((owner, name, constraint));
            }
        }
    }
    found
}

fn swap(
    table_name: &str,
    Retyped { column, stand_in, .. }: &Retyped,
    card: &Card,
    around: &Surroundings,
) -> Vec<String> {
    let table = qualified_sql(table_name);
    let (own, new) = (name::sql(&column.name), name::sql(stand_in));
    let mut statements = Vec::new();
    let member = name::member(table_name, &column.name);
    for (sequence, _) in card.sequences.iter().filter(|(_, sequence)| sequence.owned_by.as_ref() == Some(&member)) {
        statements.push(format!("ALTER SEQUENCE {} OWNED BY {table}.{new}", qualified_sql(sequence)));
    }
    let mut exchange =
        vec![format!("ALTER TABLE {table} DROP COLUMN {own}"), format!("ALTER TABLE {table} RENAME {new} TO {own}")];
    if column.not_null == Some(true) {
        exchange
            .extend([format!("ALTER TABLE {table} ALTER {own} SET NOT NULL"), not_null_check(&table, stand_in).drop]);
    }
    if let Some(generation) = &column.generation {
        exchange = vec![keeping_the_identity(&table, &column.name, generation, &exchange)];
    }
    let reason = "the column that takes its name has all its values";
    exchange[0].insert_str(0, &format!("-- sqlvouch: allow drops-data {reason}\n"));
    statements.extend(exchange);
    statements
        .extend(column.default.iter().map(|default| format!("ALTER TABLE {table} ALTER {own} SET DEFAULT {default}")));
    if let Some(comment) = around.table(table_name).and_then(|table| table.columns.get(&column.name)?.comment.as_ref())
    {
        statements.push(format!("COMMENT ON COLUMN {table}.{own} IS {}", quote_literal(comment)));
    }
    statements
}

/// The sequence goes with the old column, so a new one takes its name and its position.
fn keeping_the_identity(table: &str, column: &str, generation: &str, exchange: &[String]) -> String {
    let exchange: String = exchange.iter().map(|statement| format!("  {statement};\n")).collect();
    let add = quote_literal(&format!("ALTER TABLE {table} ALTER {} ADD GENERATED {generation}", name::sql(column)));
    let body = format!(
        "DECLARE
  sequence_name text := pg_get_serial_sequence({}, {});
  state record;
BEGIN
  EXECUTE format('SELECT * FROM %s, pg_sequence WHERE seqrelid = %L::regclass', sequence_name, sequence_name) INTO state;
{exchange}  EXECUTE {add}
    || format(' (SEQUENCE NAME %s START %s INCREMENT %s CACHE %s)', sequence_name, state.seqstart, state.seqincrement, state.seqcache);
  PERFORM setval(sequence_name, state.last_value, state.is_called);
END",
        quote_literal(table),
        quote_literal(column)
    );
    format!("DO {}", dollar_quoted(&body))
}
