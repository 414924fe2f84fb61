//! The plan for an `UPDATE` or a `DELETE` of many rows, also as the middle of add, fill and require.

use super::batches::Batches;
use super::rewrite::{Rewrite, Surroundings};
use crate::card::{Column, name};
use crate::ledger::{code, code_list};
use crate::observation::Observation;
use crate::sql::bind::{Verb, bind_statement};
use crate::sql::clauses::WriteClauses;
use crate::sql::{Statement, token};

pub fn plan(statement: &Statement, observation: &Observation, around: &Surroundings) -> Option<Rewrite> {
    let clauses = statement.write_clauses()?;
    let card = &observation.before;
    let bound = bind_statement(statement, card, observation.search_path.as_ref()?)?.ok()?;
    let (block, write) = bound.writes().next()?;
    let table_name = bound.table_of(write.target)?;
    let table = card.tables.get(table_name)?;
    let batches = Batches::of(table_name, table)?;
    // A later batch would read what an earlier one wrote, or meet its rows again.
    let reads_its_own_table =
        (0..bound.sources.len()).any(|source| source != write.target && bound.table_of(source) == Some(table_name));
    if reads_its_own_table || write.assigned.iter().any(|(column, _)| batches.has_in_its_key(column)) {
        return None;
    }

    // What the application writes to such a column between the batches and the drop would be lost.
    let is_gone_at_end = |(table, column): (&str, &Column)| {
        let was_there = around.start_of_file.relation(table).is_some_and(|old| old.column(&column.name).is_some());
        was_there
            && around
                .end_of_file
                .relation(table)
                .is_none_or(|new| new.column_by_id(column.id).is_none_or(|kept| kept.name != column.name))
    };
    let reads_what_goes = write.verb == Verb::Update && bound.named_columns(card).into_iter().any(is_gone_at_end);
    // Each batch would still read another table thousands of times.
    if reads_what_goes || observation.uses.iter().any(|usage| usage.read_for_each_row) {
        return None;
    }

    let assigned: Vec<_> = write.assigned.iter().map(|(column, _)| table.column(column)).collect::<Option<_>>()?;
    // A new column with one default for new rows and another value for old ones: the batches could not tell them apart.
    let is_new_with_a_default = |column: &&Column| {
        column.default.is_some()
            && around.start_of_file.relation(table_name).is_some_and(|old| old.column(&column.name).is_none())
    };
    if clauses.filter.is_none()
        && assigned.iter().any(is_new_with_a_default)
        && write.assigned.iter().all(|(_, value)| bound.reads(value).is_empty())
    {
        return None;
    }
    let mut conditions = Vec::from_iter(clauses.filter.map(str::to_owned));
    // What the application has written since the column was added must stay.
    let are_all_null =
        !assigned.is_empty() && assigned.iter().all(|column| observation.null_columns.contains(&(table.id, column.id)));
    if are_all_null {
        let unfiltered =
            assigned.iter().filter(|column| !block.filtered_columns(write.target).contains(column.name.as_str()));
        conditions
            .extend(unfiltered.map(|column| format!("{}.{} IS NULL", clauses.reference, name::sql(&column.name))));
    }
    let mut rewrite =
        Rewrite { long_work: vec![batches.write(clauses.head, clauses.reference, &conditions)], ..Rewrite::default() };

    let builds_on_itself =
        |(column, value): &(Option<&str>, &str)| column.is_none_or(|column| token::mentions(value, column));
    if !are_all_null {
        rewrite.cautions.push(format!(
            "The batches are not one transaction: the application sees some rows of {} done before others, and rows that it writes meanwhile may be reached too.",
            code(table_name)
        ));
    }
    if !are_all_null && clauses.assignments.iter().any(builds_on_itself) {
        rewrite.cautions.push(
            "If the batches are cut off, do not simply run them again: those that committed would be applied twice."
                .into(),
        );
    }

    let at_end = around.end_of_file.relation(table_name)?;
    let mut required = assigned;
    required.retain(|old| {
        old.not_null != Some(true) && at_end.column(&old.name).is_some_and(|new| new.not_null == Some(true))
    });
    let required: Vec<&str> = required.iter().map(|column| column.name.as_str()).collect();
    if let Some(first) = required.first() {
        let trigger = batches.trigger(first, "fill", "INSERT OR UPDATE", &filling_of(&required, &clauses)?);
        rewrite.first = trigger.create;
        rewrite.closing = trigger.drop;
        let without_default: Vec<_> =
            required.iter().filter(|name| at_end.column(name).is_some_and(|column| column.is_required())).collect();
        if !without_default.is_empty() {
            rewrite.deploy_before_closing = Some(format!(
                "Deploy code that supplies {} before the last step runs. Until that step, a trigger fills it in.",
                code_list(without_default.into_iter().map(|column| name::member(table_name, column)))
            ));
        }
    }
    Some(rewrite)
}

/// The body of a trigger that gives the rows which are written meanwhile what the backfill would.
fn filling_of(columns: &[&str], clauses: &WriteClauses) -> Option<String> {
    let others = clauses.other_tables.map_or(String::new(), |tables| format!(", {tables}"));
    let filter = clauses.filter.map_or(String::new(), |filter| format!(" WHERE {filter}"));
    let mut body = String::new();
    for column in columns {
        let (_, value) = clauses.assignments.iter().find(|(assigned, _)| *assigned == Some(column))?;
        let field = format!("NEW.{}", name::sql(column));
        let query = format!("SELECT {value} FROM (SELECT NEW.*) AS {}{others}{filter} LIMIT 1", clauses.reference);
        body += &format!("  IF {field} IS NULL THEN\n    {field} := ({query});\n  END IF;\n");
    }
    Some(body + "  RETURN NEW;")
}
