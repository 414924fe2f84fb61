use crate::ledger::{Kind, RuleId, Severity};
use crate::rules::{Check, Claim, Context, Rule, THE_STATEMENT};
use crate::sql::bind::{Bound, ColumnRef, Literal, Origin, Term};

pub const RULE: Rule = Rule {
    id: RuleId("integer-division"),
    page: include_str!("../../../docs/rules/integer-division.md"),
    needs: &[&[Kind::StatementShape]],
    checks: &[Check::UnlessRefused(check)],
};

/// CTEs that each use the last one twice would make the search for a type exponential.
const DEEPEST_SUBQUERY: usize = 6;

/// `sum` of a `bigint` is `numeric`, and of any narrower integer it is a `bigint`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Width {
    Narrow,
    Wide,
}

fn check(context: &Context) {
    let Some(query) = context.query() else { return };
    context.each(query.own_terms(), |term| {
        let Term::Operator(operator, _, divisor) = term else {
            return;
        };
        let varies =
            divisor.has_aggregate() || divisor.columns().count() + divisor.subqueries().count() > 0;
        if operator == "/" && varies && width(context, query, term, 0).is_some() {
            let message =
                "An integer is divided by an integer, so the fraction is cut off: 2 / 3 gives 0.";
            context.report(Claim::new(Severity::Warning, THE_STATEMENT, message));
        }
    });
}

/// `None` unless the term is surely an integer. Whoever casts to an integer has chosen that, so a cast gives `None` too.
fn width(context: &Context, query: &Bound, term: &Term, depth: usize) -> Option<Width> {
    let widest = |terms: Vec<&Term>, depth: usize| {
        let values = terms.into_iter().filter(|term| !term.is_null());
        values
            .map(|term| width(context, query, term, depth))
            .collect::<Option<Vec<Width>>>()?
            .into_iter()
            .max()
    };
    let of_output = |block, position| {
        let outputs = query
            .outputs_at(block, position)
            .into_iter()
            .map(|(_, term)| term);
        if depth < DEEPEST_SUBQUERY {
            widest(outputs.collect(), depth + 1)
        } else {
            None
        }
    };
    match term {
        Term::Literal(Literal::Number(number)) => number.parse::<i32>().ok().map(|_| Width::Narrow),
        Term::Column(
            column @ ColumnRef {
                source, position, ..
            },
        ) => match query.sources[*source].origin {
            Origin::Block(block, _) => of_output(block, (*position)?),
            _ => match context.column_type(column)?.1 {
                "smallint" | "integer" => Some(Width::Narrow),
                "bigint" => Some(Width::Wide),
                _ => None,
            },
        },
        Term::Subquery(block) => of_output(*block, 0),
        Term::Operator(operator, ..) if ["+", "-", "*", "/", "%"].contains(&operator.as_str()) => {
            widest(term.children(), depth)
        }
        Term::Case(_, results) => widest(results.iter().collect(), depth),
        Term::Call(call) => match call.name.as_str() {
            "count" | "row_number" | "rank" | "dense_rank" => Some(Width::Wide),
            "cardinality" | "array_length" | "char_length" => Some(Width::Narrow),
            "sum" => (widest(call.arguments.iter().collect(), depth)? == Width::Narrow)
                .then_some(Width::Wide),
            "abs" | "coalesce" | "greatest" | "least" | "max" | "min" | "nullif" => {
                widest(call.arguments.iter().collect(), depth)
            }
            _ => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::Scenario;

    #[test]
    fn only_integers_with_a_divisor_that_varies_are_reported() {
        Scenario::queries(
            "SELECT count(note) * 100 / nullif(count(*), 0) FROM orders; -- => integer-division:warning
             SELECT (sum(item_count) / count(*))::numeric FROM orders; -- => integer-division:warning
             SELECT n / (SELECT count(*) FROM customers) FROM (SELECT count(*) AS n FROM orders) o; -- => integer-division:warning
             SELECT sum(CASE WHEN total > 5 THEN 1 END) / count(*) FROM orders; -- => integer-division:warning
             SELECT count(note) * 100.0 / count(*), count(note)::real / count(*), total / item_count FROM orders;
             SELECT sum(referrer_id) / count(*), avg(item_count) / count(*) FROM orders;
             SELECT item_count / 12, item_count / (2 * 6), item_count / $1 FROM orders;",
        )
        .check_marks();
    }
}
