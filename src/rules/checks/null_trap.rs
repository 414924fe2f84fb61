use crate::ledger::{Kind, RuleId, Severity, code};
use crate::rules::{Check, Claim, Context, Known, Rule, THE_STATEMENT};
use crate::sql::bind::{Block, BlockId, Bound, ColumnRef, Origin, Term};

pub const RULE: Rule = Rule {
    id: RuleId("null-trap"),
    page: include_str!("../../../docs/rules/null-trap.md"),
    needs: &[&[Kind::StatementShape]],
    checks: &[Check::EveryStatement(comparisons_with_null), Check::EveryStatement(filters_that_undo_an_outer_join)],
};

/// Common functions that give null for null.
const KEEP_NULL: [&str; 7] = ["abs", "btrim", "date", "date_trunc", "length", "lower", "upper"];

fn comparisons_with_null(context: &Context) {
    let Some(query) = context.query() else { return };
    let report = |message: &str| context.report(Claim::new(Severity::Blocking, THE_STATEMENT, message));
    context.each(query.own_blocks().flat_map(Block::terms).flat_map(Term::walk), |term| {
        if term.comparisons().iter().any(|(_, operator, other)| ["=", "<>"].contains(operator) && other.is_null()) {
            report("A comparison with `NULL` is never true, not even for a null.");
        }
        match right_side_of_not_in(term) {
            Some(Term::List(items)) if items.iter().any(Term::is_null) => {
                report("`NOT IN` is never true when its list holds `NULL`.");
            }
            Some(Term::Subquery(block)) => {
                let mut positions = 0..query.blocks[*block].outputs.len();
                match positions.find_map(|position| null_in_output(context, query, *block, position)) {
                    Some(Ok(claim)) => context.report(claim),
                    Some(Err(question)) => context.ask(*question),
                    None => {}
                }
            }
            _ => {}
        }
    });
}

fn right_side_of_not_in(term: &Term) -> Option<&Term> {
    let Term::Not(negated) = term else { return None };
    let Term::Operator(operator, _, values) = &**negated else { return None };
    (operator == "in").then_some(values)
}

fn filters_that_undo_an_outer_join(context: &Context) {
    let Some(query) = context.query() else { return };
    // Whoever writes `IS NOT NULL` means to drop those rows.
    let is_deliberate = |term: &Term| matches!(term, Term::Not(inner) if matches!(**inner, Term::IsNull(_)));
    for block in query.own_blocks() {
        let tested = block.filter.iter().filter(|term| !is_deliberate(term)).flat_map(rejects_null);
        for column in tested.filter(|column| block.is_optional(column.source)) {
            let column = code(context.column_name(column));
            let message = format!("The filter on {column} drops the rows that the outer join was meant to keep.");
            context.report(Claim::new(Severity::Warning, THE_STATEMENT, message));
        }
    }
}

/// The columns whose being null keeps a condition from being true.
fn rejects_null(condition: &Term) -> Vec<&ColumnRef> {
    match condition {
        Term::Column(column) => vec![column],
        Term::Cast(inner, _) | Term::Between(inner, ..) => rejects_null(inner),
        Term::Call(call) if KEEP_NULL.contains(&call.name.as_str()) => {
            call.arguments.iter().flat_map(rejects_null).collect()
        }
        Term::Operator(operator, left, right) if !operator.starts_with("is ") => {
            [rejects_null(left), rejects_null(right)].concat()
        }
        Term::And(terms) => terms.iter().flat_map(rejects_null).collect(),
        Term::Not(inner) => match &**inner {
            Term::IsNull(tested) => rejects_null(tested),
            Term::And(_) | Term::Or(_) => Vec::new(),
            other => rejects_null(other),
        },
        _ => Vec::new(),
    }
}

/// The finding, if a null can reach an output of the subquery after `NOT IN`.
fn null_in_output(context: &Context, query: &Bound, block: BlockId, position: usize) -> Option<Known<Claim>> {
    let outputs = query.outputs_at(block, position).into_iter();
    let mut values = outputs
        .filter(|(_, output)| matches!(output, Term::Column(_) | Term::Cast(..) | Term::Call(_) | Term::Operator(..)));
    values.find_map(|(block, output)| {
        rejects_null(output).into_iter().find_map(|column| null_in_column(context, query, block, column))
    })
}

fn null_in_column(context: &Context, query: &Bound, block: &Block, column: &ColumnRef) -> Option<Known<Claim>> {
    let message =
        |name: &str| format!("`NOT IN` is true for no row as soon as {} holds one null, and it can.", code(name));
    let mut required = block.filter.iter().chain(&block.implied).flat_map(rejects_null);
    if block.is_optional(column.source) && !required.any(|other| other.source == column.source) {
        // The outer join makes the null, whatever the column allows.
        return Some(Ok(Claim::new(Severity::Blocking, THE_STATEMENT, message(&context.column_name(column)))));
    }
    if block.conditions_on(column.source).flat_map(rejects_null).any(|other| other == column) {
        return None;
    }
    if let Origin::Block(inner, _) = query.sources[column.source].origin {
        return null_in_output(context, query, inner, column.position?);
    }
    match context.is_never_null(column)? {
        (_, Ok(true)) => None,
        (name, Ok(false)) => Some(Ok(Claim::new(Severity::Blocking, [&name], message(&name)))),
        (_, Err(question)) => Some(Err(question)),
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::Scenario;

    #[test]
    fn a_null_defeats_equality_not_in_and_an_outer_join() {
        Scenario::queries(
            "SELECT id FROM orders WHERE note = NULL; -- => null-trap
             SELECT CASE bio WHEN NULL THEN 1 END FROM customers; -- => null-trap
             SELECT id FROM customers WHERE id NOT IN (1, NULL); -- => null-trap
             SELECT id FROM customers WHERE id NOT IN (SELECT referrer_id FROM orders); -- => null-trap
             SELECT 1 FROM customers WHERE (id, city) NOT IN (SELECT id, lower(note) FROM orders); -- => null-trap
             SELECT id FROM customers WHERE id NOT IN (SELECT referrer_id FROM orders WHERE referrer_id IS NOT NULL);
             SELECT id FROM customers WHERE id NOT IN (SELECT customer_id FROM orders);
             SELECT id FROM orders WHERE note NOT IN (SELECT phone FROM customers);
             SELECT c.id FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE o.total > 5; -- => null-trap:warning
             SELECT c.id FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE o.id IS NULL;",
        )
        .with_small_tables()
        .check_marks();
    }
}
