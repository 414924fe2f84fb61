use super::depends_on_data::is_the_fault_of_allowed_rows;
use crate::ledger::{Kind, Question, RuleId, Severity, code};
use crate::observation::SqlState;
use crate::rules::{Check, Claim, Context, FileContext, FileEvent, Rule, THE_STATEMENT};
use crate::sql::script::Purpose;

pub const RULE: Rule = Rule {
    id: RuleId("statement-fails"),
    page: include_str!("../../../docs/rules/statement-fails.md"),
    needs: &[&[Kind::Sqlstate]],
    checks: &[
        Check::EveryStatement(refused),
        Check::IfItRan(fails_on_invented_rows),
        Check::File(does_not_load),
    ],
};

fn refused(context: &Context) {
    let Some(error) = context.failure() else {
        return;
    };
    let statement = context.statement();
    let span = error
        .position
        .and_then(|position| statement.span_at(position));
    let position = span.as_ref().map_or(String::new(), |span| {
        format!(
            " at {} on line {}",
            code(&statement.text[span.clone()]),
            statement.line_at(span.start)
        )
    });
    let mut message = format!(
        "PostgreSQL refuses it{position} with {}: {}.",
        error.sqlstate,
        code(&error.message)
    );
    // A detail about rows would show invented values, some of them random.
    if let Some(detail) = &error.detail
        && !error.may_depend_on_rows()
    {
        message += &format!(" Detail: {}", code(detail));
    }
    if let Some(hint) = &error.hint {
        message += &format!(" Hint: {}", code(hint));
    }
    if let Some(table) = &error.table
        && error.may_depend_on_rows()
        && !statement.kind.is_data()
    {
        let fact = code(format!("row_estimate {table} 0"));
        message += &format!(" Any two rows cause this; if the table is empty, say so with {fact}.");
    }
    let is_in_a_transaction = error.sqlstate == SqlState::ACTIVE_SQL_TRANSACTION;
    if is_in_a_transaction && context.purpose() == Purpose::Migration && statement.is_maintenance()
    {
        message += &format!(" {}", context.way_out_of_transaction());
    }
    let mut columns = Vec::new();
    if error.sqlstate == SqlState::GENERATED_ALWAYS {
        columns = context.written_generated_columns();
    }
    context.report(Claim {
        span,
        ..Claim::new(Severity::Blocking, columns, message)
    });
}

fn fails_on_invented_rows(context: &Context) {
    let Some(error) = context.data_fault() else {
        return;
    };
    // `depends-on-data` has then said more than this could.
    if context.row_failures().next().is_some() || is_the_fault_of_allowed_rows(context, error) {
        return;
    }
    let subject = error
        .table
        .as_ref()
        .map_or_else(|| context.statement().place(), ToString::to_string);
    context.ask(Question {
        name: format!("{subject}_real_rows"),
        text: format!(
            "Do the real rows allow it? On invented rows it gave {} ({}), which says nothing about yours.",
            code(&error.message),
            error.sqlstate
        ),
        ..Question::default()
    });
}

fn does_not_load(context: &FileContext) {
    context.each(context.events(), |event| {
        let FileEvent::DoesNotLoad(gap) = event else {
            return;
        };
        let message = format!(
            "The schema does not load: PostgreSQL refuses {} with {}.",
            code(&gap.path),
            code(&gap.cause)
        );
        context.report(Claim::new(Severity::Blocking, THE_STATEMENT, message));
    });
}

#[cfg(test)]
mod tests {
    use crate::observation::{Outcome, ServerError, SqlState};
    use crate::rules::testing::Scenario;

    #[test]
    fn a_refusal_names_the_token_and_cannot_be_waived() {
        let error = ServerError {
            position: Some(8),
            ..ServerError::new(SqlState::UNDEFINED_COLUMN, "no such column")
        };
        let scenario = Scenario::migration(
            "-- sqlvouch: allow statement-fails it is fine\nSELECT nope FROM orders",
        )
        .observed(|observation| observation.outcome = Outcome::Failed(error));
        assert_eq!(
            scenario.finding(&super::RULE),
            "blocking: PostgreSQL refuses it at `nope` on line 2 with 42703: `no such column`."
        );
    }

    #[test]
    fn an_error_that_invented_rows_cause_is_a_question_that_holds_nothing() {
        let error = ServerError::new(SqlState::CHECK_VIOLATION, "violates a check");
        let scenario = Scenario::migration("CALL tidy()")
            .observed(|observation| observation.data_fault = Some(error));
        assert_eq!(scenario.marks(), "");
        assert!(scenario.questions().contains("Do the real rows allow it?"));
    }
}
