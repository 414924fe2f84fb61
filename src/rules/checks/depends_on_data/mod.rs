mod offenders;

use crate::card::{Column, name};
use crate::ledger::{Kind, Question, RuleId, Severity, code};
use crate::observation::{
    Change, CodeStep, Noun, RowFailure, RowFault, ServerError, SqlState, TableUse,
};
use crate::rules::{Check, Claim, Context, Rule, THE_STATEMENT, waiver};
use crate::sql::bind::Verb;
use crate::sql::script::Purpose;
use crate::sql::token::mentions;
use crate::sql::{Clause, StatementKind};
use offenders::Scanned;

pub const RULE: Rule = Rule {
    id: RuleId("depends-on-data"),
    page: include_str!("../../../../docs/rules/depends-on-data.md"),
    needs: &[
        &[Kind::AwkwardRow, Kind::SchemaChange, Kind::Sqlstate],
        &[Kind::AwkwardRow, Kind::TableWork, Kind::Sqlstate],
    ],
    checks: &[
        Check::IfItRan(fails_on_an_awkward_row),
        Check::EveryStatement(existing_rows_may_not_comply),
        Check::IfItRan(write_fails_on_ordinary_rows),
        Check::IfItRan(tried_on_no_rows),
        Check::IfItRan(steps_that_were_not_seen),
        Check::IfItRan(trials_that_met_a_limit),
    ],
};

fn fails_on_an_awkward_row(context: &Context) {
    context.each(context.row_failures(), |failure| {
        let known = match failure.fault {
            RowFault::Null => context
                .null_rows(&failure.object)
                .is_some_and(|rows| rows > 0),
            RowFault::Duplicate => {
                // A partial index may leave out the very rows that are alike.
                failure.object.column().is_some()
                    && !context.statement().has(Clause::Where)
                    && context
                        .selectivity(&failure.object)
                        .is_some_and(|answer| answer.rows > 1)
            }
            RowFault::Other => false,
        };
        let likelihood = if known {
            "and the facts say that there is such a row"
        } else {
            "which the schema allows"
        };
        let message = format!(
            "It fails on {}, {likelihood}. In rehearsal {} gave {} ({}).",
            failure.cause,
            code(&failure.row),
            code(&failure.error.message),
            failure.error.sqlstate
        );
        let claim = Claim::new(
            if known {
                Severity::Blocking
            } else {
                Severity::Warning
            },
            [&failure.object],
            message,
        );
        report_with_query(
            context,
            claim,
            query_of_constraint(context, failure).or(failure.query.clone()),
            true,
        );
    });
}

/// There is no query where it would need something that the pull request makes. Where its count is of the very rows that
/// the statement meets, that count decides.
fn report_with_query(
    context: &Context,
    mut claim: Claim,
    query: Option<String>,
    is_of_those_rows: bool,
) {
    let Some(query) = query else {
        let advice = "Make sure that the statements before it leave no such row, or try it on a copy of production.";
        return context.report(claim.with_advice(advice));
    };
    // A query that starts with a comment says there how it falls short.
    if is_of_those_rows && !query.starts_with("--") {
        match context.counted_by(&query) {
            Some(0) => {
                claim.severity = Severity::Note;
                claim.message += " Someone has counted no such row in production.";
            }
            Some(rows) => {
                claim.severity = Severity::Blocking;
                claim.message += &format!(" Someone has counted {rows} in production.");
            }
            None if claim.severity == Severity::Warning => {
                let object = claim
                    .objects
                    .last()
                    .map(ToString::to_string)
                    .unwrap_or_default();
                let text = format!(
                    "On how many rows of production would the change to {} fail?",
                    code(&object)
                );
                context.ask(context.question_of_count(
                    format!("{object}_matched_rows"),
                    text,
                    &query,
                ));
            }
            None => {}
        }
    }
    context.report(claim.with_snippet(query));
}

/// A constraint says exactly which rows fail it, where an awkward row is only one kind of them.
fn query_of_constraint(context: &Context, failure: &RowFailure) -> Option<String> {
    let queries = context.keep(context.table_uses(), |usage| {
        let table = Scanned::new(context, usage)?;
        if context.is_tidied_first(&usage.table) {
            return None;
        }
        let is_the_one = |change: &Change| {
            change.owner_id == table.base.id
                && change.member == failure.error.constraint
                && change.member.is_some()
        };
        let queries = context.keep(context.changes(), |change| {
            if is_the_one(change) {
                table.offenders(change)
            } else {
                None
            }
        });
        context.in_productions_terms(&usage.table, queries.first()?)
    });
    queries.into_iter().next()
}

/// Awkward rows cannot show that no value breaks a constraint, and may not have reached the statement at all.
fn existing_rows_may_not_comply(context: &Context) {
    context.each(context.table_uses(), |usage| {
        let Some(table) = Scanned::new(context, usage) else { return };
        context.each(context.changes(), |change| {
            let is_own = change.owner_id == table.base.id;
            let offenders = if is_own { table.offenders(change) } else { table.offenders_of_domain(change) };
            let Some(query) = offenders else { return };
            let query = context.in_productions_terms(&usage.table, &query);
            if is_reported_with_a_row(context, change) || is_own && is_cleared_by_trials(context, usage, change, query.as_deref()) {
                return;
            }
            let mut message = format!(
                "The change to {} fails if a row of {} does not comply, and the schema does not show that all do.",
                code(change.object()),
                code(&usage.table)
            );
            if let Some(error) = context.data_fault().filter(|error| is_about(error, change)) {
                message += &format!(" On the invented rows it gave {} ({}).", code(&error.message), error.sqlstate);
            }
            let is_untouched = !context.is_tidied_first(&usage.table);
            let has_nulls = || context.null_rows(&change.object()).is_some_and(|rows| rows > 0);
            let is_certain = is_untouched && is_own && table.becomes_required(change) && has_nulls();
            let severity = if is_certain { Severity::Blocking } else { Severity::Warning };
            let claim = Claim::new(severity, [change.object(), usage.table.clone()], message);
            report_with_query(context, claim, query, is_untouched);
        });
    });
}

/// The error of a cast names no column.
fn is_about(error: &ServerError, change: &Change) -> bool {
    error.names(change.member()) || change.noun == Noun::Column && error.is_about_a_value()
}

fn is_reported_with_a_row(context: &Context, change: &Change) -> bool {
    let is_about_it = |failure: &RowFailure| {
        let names = [
            failure.error.constraint.clone(),
            failure.error.column.clone(),
            failure.object.column(),
        ];
        names.contains(&change.member) || change.member.is_none()
    };
    !context
        .keep(context.row_failures(), |failure| {
            is_about_it(failure).then_some(())
        })
        .is_empty()
}

/// Nulls and the ends of a type are all tried. For a constraint the trials count where the pull request itself writes the
/// values that it is about, or first raises an error on them. `offenders` is the query that counts those.
fn is_cleared_by_trials(
    context: &Context,
    usage: &TableUse,
    change: &Change,
    offenders: Option<&str>,
) -> bool {
    let Some(trials) = context.complete_trials() else {
        return false;
    };
    if change.noun == Noun::Column {
        let is_retyped = context
            .statement()
            .retypings()
            .iter()
            .any(|one| one.column == change.member());
        let is_spared = trials
            .spared_columns
            .contains(&(&name::member(&usage.table, change.member())).into());
        return !(is_retyped && is_spared);
    }
    let is_guarded = trials.guarded_columns.iter().any(|(table, columns)| {
        *table == usage.table
            && offenders.is_some_and(|query| columns.iter().all(|column| mentions(query, column)))
    });
    (context.is_tidied_first(&usage.table) || is_guarded) && change.noun != Noun::Table
}

/// The ordinary invented rows are rows that the schema allows too. What they lack, such as a row that production has, is
/// only asked about.
pub(super) fn is_the_fault_of_allowed_rows(context: &Context, error: &ServerError) -> bool {
    let statement = context.statement();
    let is_about_values =
        error.is_about_a_value() || breaks_a_constraint_with_its_own_values(context, error);
    let reads_rows = statement.kind.is_data()
        && (statement.kind != StatementKind::Insert || statement.has(Clause::Select));
    is_about_values && reads_rows && !error.is_raised && context.purpose() == Purpose::Migration
}

fn write_fails_on_ordinary_rows(context: &Context) {
    let Some(error) = context.data_fault() else {
        return;
    };
    if context.row_failures().next().is_some() || !is_the_fault_of_allowed_rows(context, error) {
        return;
    }
    let message = format!(
        "It fails on invented rows that the schema allows, with {} ({}).",
        code(&error.message),
        error.sqlstate
    );
    let advice = "Check that no row in production has such a value, or make the statement pass over those that do.";
    context.report(Claim::new(Severity::Warning, THE_STATEMENT, message).with_advice(advice));
}

/// Not where the invented rows of two tables only happen to meet, or broke a check to begin with.
fn breaks_a_constraint_with_its_own_values(context: &Context, error: &ServerError) -> bool {
    let (Some(table), Some(query)) = (&error.table, context.query()) else {
        return false;
    };
    let versions = context.relation_named(table);
    let Some(relation) = versions.before else {
        return false;
    };
    let is_assigned = |column: &&Column| {
        query
            .writes()
            .any(|(_, write)| write.assigned.iter().any(|(name, _)| *name == column.name))
    };
    let inserts_beside_invented_rows =
        versions.base.is_some() && query.writes().any(|(_, write)| write.verb == Verb::Insert);
    let is_of_that_kind = error.sqlstate == SqlState::CHECK_VIOLATION
        || error.sqlstate == SqlState::UNIQUE_VIOLATION && !inserts_beside_invented_rows;
    is_of_that_kind && error.columns_behind(relation).iter().any(is_assigned)
}

/// Rehearsal shows whether a new column's default or an assigned value complies, but only if the table has a row.
fn tried_on_no_rows(context: &Context) {
    context.each(context.table_uses(), |usage| {
        if !usage.is_unfilled {
            return;
        }
        let scanned = Scanned::new(context, usage);
        let required = context.keep(context.changes(), |change| scanned.as_ref()?.adds_without_a_value(change).then_some(change));
        if let Some(change) = required.first() {
            let message = format!(
                "It adds {} as `NOT NULL` with no default, so it fails on any row. If the table is empty, say so with {}.",
                code(change.object()),
                code(format!("row_estimate {} 0", usage.table))
            );
            let advice = "Give it a default, or add it as nullable, fill it, and then require it.";
            return context.report(Claim::new(Severity::Blocking, [&usage.table], message).with_advice(advice));
        }
        let statement = context.statement();
        let is_updated =
            statement.kind != StatementKind::Delete && statement.changes_rows_of(&name::last_part(&usage.table));
        let must_be_known = is_updated || scanned.is_some_and(|table| table.checks_a_new_column());
        if must_be_known || statement.kind.is_data() || statement.kind.runs_code() {
            let deciding = must_be_known && context.purpose() != Purpose::Queries;
            context.ask(Question {
                name: format!("{}_invented_rows", usage.table),
                deciding,
                text: format!(
                    "Does it work on a row of {}? No row could be invented for that table, so it was tried on none.",
                    code(&usage.table)
                ),
                line: must_be_known.then(|| waiver::line(RULE.id)),
                ..Question::default()
            });
        }
    });
}

fn steps_that_were_not_seen(context: &Context) {
    context.each(context.unseen_steps(), |(CodeStep { line, text }, error)| {
        let cause = match error {
            Some(error) => format!("When rehearsal takes that branch, it fails with {}", code(error)),
            None => "It is in a loop or a function that ran no time in rehearsal, or picks SQL by what differs in production".to_owned(),
        };
        context.ask(Question {
            name: format!("{}:{line}_branches", context.statement().path),
            deciding: true,
            text: format!(
                "What does {} on line {line} do in production? {cause}, so its locks and its work were not seen. \
                 Supply what it needs with `setup`, or have someone review it by hand and waive this.",
                code(text)
            ),
            line: Some(waiver::line(RULE.id)),
            ..Question::default()
        });
    });
}

fn trials_that_met_a_limit(context: &Context) {
    if let Some(limit) = context.limit_of_trials() {
        context.ask(Question {
            name: format!("{}_awkward_rows", context.statement().place()),
            deciding: true,
            text: format!("Does it work on every row that the schema allows? Not all were tried, because {limit}."),
            line: Some(waiver::line(RULE.id)),
            ..Question::default()
        });
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::{Scenario, add_constraint};

    fn checked_for(definition: &str) -> Scenario {
        Scenario::migration("CALL tidy()")
            .altering("public.orders", |table| add_constraint(table, definition))
            .using("public.orders", |usage| usage.read_in_full = true)
    }

    #[test]
    fn a_new_constraint_comes_with_the_query_for_its_offenders() {
        let query = |definition| {
            checked_for(definition).ledger().findings[0].snippets[0]
                .text
                .clone()
        };
        assert_eq!(
            query("CHECK (total > 0)"),
            "SELECT count(*) FROM public.orders WHERE NOT (total > 0);"
        );
        assert!(
            query("UNIQUE (note)")
                .contains("WHERE note IS NOT NULL\n  GROUP BY note HAVING count(*) > 1")
        );
    }

    #[test]
    fn no_row_can_offend_against_what_the_schema_implies_or_the_server_did_not_check() {
        assert_eq!(checked_for("UNIQUE (note, id)").marks(), "");
        assert_eq!(
            checked_for("CHECK (total > 0)")
                .observed(|observation| observation.uses.clear())
                .marks(),
            ""
        );
    }

    #[test]
    fn an_update_that_was_tried_on_no_row_is_held() {
        let tried = |sql| {
            Scenario::migration(sql)
                .using("public.orders", |usage| usage.is_unfilled = true)
                .marks()
        };
        assert_eq!(tried("UPDATE orders SET total = NULL WHERE id = 1"), "held");
        assert_eq!(
            tried(
                "-- sqlvouch: allow depends-on-data tried by hand\nUPDATE orders SET total = 0 WHERE id = 1"
            ),
            ""
        );
        assert_eq!(tried("DELETE FROM orders WHERE id = 1"), "");
    }
}
