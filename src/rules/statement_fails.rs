use super::{Case, Claim, FileKind, Said};
use crate::change::{Outcome, ServerError};
use crate::ledger::{Kind, Ledger, Question, Severity, code};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    match (&case.seen.outcome, &case.seen.data_fault) {
        (Outcome::Failed(error), _) => vec![failure(case, ledger, error)],
        (Outcome::Ran, Some(error)) => vec![Said::Question(Question {
            name: format!("{}_real_rows", error.table.clone().unwrap_or_else(|| case.statement.place())),
            text: format!(
                "Do the real rows allow it? On invented rows it gave {} ({}), which says nothing about yours.",
                code(&error.message),
                error.sqlstate
            ),
            ..Question::default()
        })],
        _ => Vec::new(),
    }
}

fn failure(case: &Case, ledger: &Ledger, error: &ServerError) -> Said {
    let span = error.position.and_then(|position| case.statement.span_at(position));
    let position = span.as_ref().map_or(String::new(), |span| {
        format!(" at {} on line {}", code(&case.statement.text[span.clone()]), case.statement.line_at(span.start))
    });
    let mut message = format!("PostgreSQL refuses it{position} with {}: {}.", error.sqlstate, code(&error.message));
    // A detail about rows would show invented values, some of them random.
    let detail = error.detail.iter().filter(|_| !error.may_depend_on_rows());
    for (label, text) in detail.map(|text| ("Detail", text)).chain(error.hint.iter().map(|text| ("Hint", text))) {
        message += &format!(" {label}: {}", code(text));
    }
    if let Some(table) =
        error.table.as_ref().filter(|_| error.may_depend_on_rows() && !case.statement.is_data_statement())
    {
        message += &format!(
            " Any two rows cause this; if the table is empty, say so with {}.",
            code(format!("row_estimate {table} 0"))
        );
    }
    if error.sqlstate == "25001" && case.file == FileKind::Migration && case.statement.is_maintenance() {
        message += &format!(" {}", case.settings.way_out_of_transaction);
    }
    let generated = ledger.cite_all(Kind::ColumnGenerated).into_iter().filter(|_| error.sqlstate == "428C9");
    let claim = Claim::new(Severity::Blocking, message).citing(ledger.cite_all(Kind::Sqlstate)).citing(generated);
    Claim { span: span.map(|span| (span.start, span.end)), ..claim }.said()
}
