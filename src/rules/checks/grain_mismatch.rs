use std::collections::BTreeSet;

use crate::ledger::{Kind, Question, RuleId, Severity, code, code_list};
use crate::rules::{Check, Claim, Context, Rule};
use crate::sql::bind::fan_out::repeaters;
use crate::sql::bind::{Block, Bound, Call, ColumnRef, Origin, SourceId, Term};

pub const RULE: Rule = Rule {
    id: RuleId("grain-mismatch"),
    page: include_str!("../../../docs/rules/grain-mismatch.md"),
    needs: &[&[Kind::StatementShape], &[Kind::UniqueKey]],
    checks: &[Check::EveryStatement(check)],
};

fn check(context: &Context) {
    let Some(query) = context.query() else { return };
    for block in query.own_blocks() {
        context.each(measures(block), |call| {
            let read: Vec<&ColumnRef> = call.arguments.iter().flat_map(|argument| query.reads(argument)).collect();
            let grain = context.grain(query);
            let fanning_out = repeaters(&grain, block, &read, constant_terms(block, call));
            let names: BTreeSet<String> = read.iter().map(|column| context.column_name(column)).collect();
            let measure = format!("{} of {}", code(call.name.to_uppercase()), code_list(names));
            judge(context, query, &fanning_out, &measure);
        });
    }
}

/// The calls whose result changes when a row is repeated.
fn measures(block: &Block) -> Vec<&Call> {
    let mut calls: Vec<&Call> = block.aggregates().collect();
    // In a grouped block, a window adds up groups and not the rows of the join.
    if block.group_by.is_empty() && calls.is_empty() {
        for term in block.outputs.iter().flat_map(|(_, term)| term.walk()) {
            if let Term::Call(call) = term
                && call.window
            {
                calls.push(call);
            }
        }
    }
    calls.retain(|call| ["sum", "avg", "count"].contains(&call.name.as_str()) && !call.distinct);
    calls
}

/// The terms that have one value among the rows that a call adds up: the group's key, the window's partition, and the
/// `a` of `FILTER (WHERE a = 1)`.
fn constant_terms<'a>(block: &'a Block, call: &'a Call) -> Vec<&'a Term> {
    let mut terms: Vec<&Term> = block.group_by.iter().chain(call.partition.iter().flatten()).collect();
    for clause in &call.clauses {
        let conjuncts = if let Term::And(all) = clause { all.iter().collect() } else { vec![clause] };
        for (tested, operator, value) in conjuncts.into_iter().flat_map(Term::comparisons) {
            if operator == "=" && value.columns().next().is_none() {
                terms.push(tested);
            }
        }
    }
    terms
}

/// The tables that a source reads, or `None` if we cannot see them all.
fn tables_of(query: &Bound, source: SourceId) -> Option<BTreeSet<&str>> {
    let mut tables = BTreeSet::new();
    let mut seen = BTreeSet::new();
    let mut pending = vec![source];
    while let Some(source) = pending.pop() {
        match &query.sources[source].origin {
            Origin::Table(table) => {
                tables.insert(table.as_str());
            }
            Origin::Block(block, _) => {
                let arms = query.outputs_at(*block, 0);
                let inner: Vec<SourceId> = arms.iter().flat_map(|(arm, _)| arm.sources.clone()).collect();
                if inner.is_empty() {
                    return None;
                }
                pending.extend(inner.into_iter().filter(|source| seen.insert(*source)));
            }
            Origin::Function(_) | Origin::Opaque => return None,
        }
    }
    Some(tables)
}

fn judge(context: &Context, query: &Bound, fanning_out: &[SourceId], measure: &str) {
    let sides: Vec<BTreeSet<&str>> = fanning_out.iter().filter_map(|source| tables_of(query, *source)).collect();
    let Some(first_side) = sides.first() else { return };
    // A table without keys on the way there may be what limits the others to one row.
    let keyless = sides.iter().flatten().find(|table| !context.keys(table).any);
    let Some(table) = keyless.or(first_side.first()) else { return };
    let name = format!("{table}_unique_key");
    let doubt = format!(
        "Can the join to {} match more than one row? If so, the {measure} counts rows more than once.",
        code(table)
    );
    if let Err(question) = context.all_indexes_are_known(table, &doubt) {
        context.ask(Question { name, ..*question });
    } else if keyless.is_some() {
        context.ask(Question { name, text: format!("{doubt} The table has no key to tell."), ..Question::default() });
    } else {
        let message = format!(
            "The {measure} counts a row once for each match in {}, and no key there limits the join to one.",
            code_list(first_side)
        );
        context.report(Claim::new(Severity::Blocking, first_side, message));
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::{Scenario, add_constraint, add_index, column};

    #[test]
    fn grain_follows_the_keys_through_joins_and_subqueries() {
        Scenario::queries(
            "SELECT sum(o.total) FROM orders o JOIN refunds r ON r.order_id = o.id; -- => grain-mismatch
             SELECT count(c.id) FROM customers c JOIN orders o ON o.customer_id = c.id; -- => grain-mismatch
             WITH j AS (SELECT total FROM orders o JOIN refunds r ON r.order_id = o.id) SELECT avg(total) FROM j; -- => grain-mismatch
             SELECT sum(t.total) FROM order_totals t JOIN refunds r ON r.order_id = t.id; -- => grain-mismatch
             SELECT sum(o.total) OVER () FROM orders o JOIN refunds r ON r.order_id = o.id; -- => grain-mismatch
             SELECT sum(r.net), count(*), count(DISTINCT o.id), sum(o.total * r.fee), max(o.total) FROM orders o JOIN refunds r ON r.order_id = o.id;
             SELECT sum(o.total) FROM orders o JOIN (SELECT order_id FROM refunds GROUP BY 1) r ON r.order_id = o.id;
             SELECT sum(o.total) FROM orders o JOIN (SELECT DISTINCT order_id AS id FROM refunds) r USING (id);
             SELECT sum(o.total) FROM orders o, LATERAL (SELECT net FROM refunds WHERE order_id = o.id LIMIT 1) r;
             SELECT sum(l.net) FROM orders o, LATERAL (SELECT sum(net) AS net FROM refunds WHERE order_id = o.id) l;",
        )
        .with_small_tables()
        .check_marks();
    }

    #[test]
    fn a_partial_key_limits_a_join_only_where_its_predicate_holds() {
        Scenario::queries(
            "SELECT sum(o.total) FROM orders o LEFT JOIN phones p ON p.order_id = o.id WHERE p.is_main IS NULL; -- => grain-mismatch
             SELECT sum(o.total) FROM orders o LEFT JOIN phones p ON p.order_id = o.id WHERE p.id IS NULL;
             SELECT sum(o.total) FROM orders o JOIN phones p ON p.order_id = o.id AND p.is_main = true;
             SELECT sum(o.total) FROM orders o JOIN phones p ON p.order_id = o.id AND p.is_main IS NOT TRUE; -- => grain-mismatch
             SELECT sum(t) FROM (SELECT net AS t FROM refunds UNION ALL SELECT total FROM orders o JOIN phones p ON p.order_id = o.id) u; -- => grain-mismatch
             SELECT sum(total) FROM (SELECT total, row_number() OVER w AS n FROM orders o JOIN phones p ON p.order_id = o.id WINDOW w AS (PARTITION BY o.id)) j WHERE n = 1;
             SELECT sum(total), max(n) FROM (SELECT total, lag(p.id) OVER () AS n FROM orders o JOIN phones p ON p.order_id = o.id) j; -- => grain-mismatch",
        )
        .with_relation("public.phones", "id integer, order_id bigint, is_main boolean", |table| {
            column(table, "id").not_null = Some(true);
            add_constraint(table, "PRIMARY KEY (id)");
            add_index(table, "UNIQUE (order_id) WHERE is_main");
        })
        .with_small_tables()
        .check_marks();
    }

    #[test]
    fn a_table_without_keys_is_asked_about() {
        let scenario = Scenario::queries("SELECT sum(o.total) FROM orders o JOIN events_2023 e ON e.id = o.id");
        assert_eq!(scenario.marks(), "");
        assert!(scenario.questions().contains("Can the join to `public.events_2023` match more than one row?"));
    }
}
