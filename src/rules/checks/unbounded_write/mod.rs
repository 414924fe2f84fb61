mod bounded;
mod cascades;
mod without_a_change;

use crate::analysis::extent::Extent;
use crate::card::name;
use crate::ledger::{Kind, RuleId, Severity, code};
use crate::observation::{LockMode, TableUse};
use crate::rules::long_work::{self, Suspected, with_size};
use crate::rules::wait::Wait;
use crate::rules::{Check, Claim, Context, Executed, Filter, Rule, its_filter};
use crate::sql::bind::{Block, Literal, Term, Verb};
use crate::sql::script::Purpose;
use crate::sql::{Clause, StatementKind};
pub use bounded::{bounded_rows, slice};

pub const RULE: Rule = Rule {
    id: RuleId("unbounded-write"),
    page: include_str!("../../../../docs/rules/unbounded-write.md"),
    needs: &[&[Kind::StatementShape], &[Kind::TableExists]],
    checks: &[
        Check::UnlessRefused(writes_that_can_be_read),
        Check::UnlessRefused(writes_that_were_only_seen),
        Check::UnlessRefused(bounded::writes_that_add_up),
        Check::UnlessRefused(without_a_change::locking_reads),
        Check::UnlessRefused(without_a_change::inserts_of_many_keys),
        Check::IfItRan(without_a_change::copies_of_large_tables),
    ],
};

/// An update or a delete of an existing table, or a read that locks its rows.
struct Write<'a> {
    table: &'a str,
    rows: Rows,
    /// `None` where we do not know it.
    filter: Option<Filter<'a>>,
    only_locks: bool,
}

#[derive(PartialEq)]
enum Rows {
    /// At most so many, in all its runs.
    Few(u64),
    /// Someone has said so.
    About(u64),
    All,
    /// With the reason why nothing bounds them.
    Unknown(String),
}

fn writes_that_can_be_read(context: &Context) {
    context.each(context.executed(), |executed| {
        context.each(executed.bound.own_blocks(), |block| {
            let Some(write) = parsed(context, executed, block) else {
                return;
            };
            judge(context, &write);
            cascades::follow_cascades(context, executed, block, &write);
        });
    });
}

fn parsed<'a>(
    context: &Context<'a>,
    executed: Executed<'a>,
    outer: &'a Block,
) -> Option<Write<'a>> {
    let bound = executed.bound;
    let write = outer
        .write
        .as_ref()
        .filter(|write| write.changes_existing_rows())?;
    let levels = bound.write_levels(outer, write.target);
    let filter: Vec<&Term> = levels.iter().flat_map(|(block, _)| &block.filter).collect();
    if filter.contains(&&Term::Literal(Literal::Bool(false))) {
        return None;
    }
    let (block, target) = *levels.last()?;
    let current_name = bound.table_of(target)?;
    let table = context.existing_name(current_name)?;
    if !context.may_have_written(executed, table) {
        return None;
    }
    let filtered_columns = Vec::from_iter(block.filtered_columns(target));
    let is_new_and_null = |term: &Term| {
        let Term::IsNull(tested) = term else {
            return false;
        };
        tested.as_column().is_some_and(|column| {
            column.source == target && context.is_all_null(current_name, &column.name)
        })
    };
    let takes_all = |term: &&Term| is_new_and_null(term) || is_always_true(context, executed, term);
    let is_upsert = write.verb == Verb::Insert;
    let recorded_loop = context.recorded_loop();
    let own_filter = Filter {
        executed,
        block,
        source: target,
    };
    let runs = context.runs(executed).rows();
    let rows = if !is_upsert && filter.iter().all(takes_all)
        || recorded_loop.is_some_and(|it| it.is_for_every_row)
    {
        Rows::All
    } else if recorded_loop.is_some() {
        let unknown = Rows::Unknown("The migration's code writes each row that it finds".into());
        context.rows_written_to(table).map_or(unknown, Rows::About)
    } else if let Some(rows) = if runs == Some(1) {
        context.rows_matched(own_filter)
    } else {
        context.rows_answered(own_filter)
    } {
        Rows::About(rows)
    } else if let Some(runs) = runs {
        let extent = context.extent(executed, |all| {
            if is_upsert {
                all.of_result(outer)
            } else {
                all.of_source(block, target)
            }
        });
        match extent {
            Extent::AtMost(rows) => Rows::Few(rows.saturating_mul(runs)),
            Extent::SmallTable(rows) if is_upsert || !context.is_small(table) => {
                Rows::Few(rows.saturating_mul(runs))
            }
            _ if is_upsert => Rows::Unknown("Nothing bounds the rows that may conflict".into()),
            _ => Rows::Unknown(format!(
                "No key, limit or fact bounds {}",
                its_filter(&filtered_columns)
            )),
        }
    } else {
        Rows::Unknown("Nothing bounds how often it runs in one transaction".into())
    };
    // In a recorded loop the filter is the key of one row, and says nothing of how many the code finds.
    Some(Write {
        table,
        rows,
        filter: recorded_loop.is_none().then_some(own_filter),
        only_locks: false,
    })
}

/// What dynamic SQL, a rule or a statement that the parser cannot read was seen to do. Its filter may match no invented
/// row and many real ones, so a write of nothing counts too.
fn writes_that_were_only_seen(context: &Context) {
    context.each(context.table_uses(), |usage| {
        let statement = context.statement();
        let may_write_rows = statement.kind.is_data() || statement.kind.runs_code();
        if !(may_write_rows || usage.read_in_full) || context.can_explain_writes_to(usage) {
            return;
        }
        let table = name::last_part(&usage.table);
        let written = usage.updated + usage.deleted;
        if written == 0
            && !statement.changes_rows_of(&table)
            && !is_opened_for_writing(context, usage)
        {
            return;
        }
        let rows = if written >= usage.rows && statement.changes_all_rows_of(&table) {
            Rows::All
        } else if let Some(rows) = context.rows_written_to(&usage.table) {
            Rows::About(rows)
        } else {
            Rows::Unknown("Its filter cannot be read".into())
        };
        judge(
            context,
            &of_unknown_filter(context.name_before_pull_request(usage), rows),
        );
    });
}

fn is_opened_for_writing(context: &Context, usage: &TableUse) -> bool {
    let statement = context.statement();
    let may_call_a_writer = statement.kind.runs_code() || statement.kind == StatementKind::Query;
    let own_locks = context.keep(context.locks(), |lock| {
        (lock.relation == usage.table).then_some(lock)
    });
    let is_opened = own_locks
        .iter()
        .any(|lock| lock.mode == LockMode::RowExclusive && lock.since.is_none());
    let may_hide_a_filter = usage.read_in_full || statement.has(Clause::DynamicSql);
    // Where the invented rows had to be taken out of its way, that lock is ours.
    may_call_a_writer
        && may_hide_a_filter
        && is_opened
        && context.data_fault().is_none()
        && usage.inserted == 0
        && !statement.has(Clause::Insert)
}

fn of_unknown_filter(table: &str, rows: Rows) -> Write<'_> {
    Write {
        table,
        rows,
        filter: None,
        only_locks: false,
    }
}

pub(super) fn is_always_true(context: &Context, executed: Executed, term: &Term) -> bool {
    let number = |term: &Term| match term.without_casts() {
        Term::Literal(Literal::Number(number)) => number.parse::<f64>().ok(),
        _ => None,
    };
    match term {
        Term::Literal(literal) => *literal == Literal::Bool(true),
        Term::Or(terms) => terms
            .iter()
            .any(|term| is_always_true(context, executed, term)),
        Term::And(terms) => terms
            .iter()
            .all(|term| is_always_true(context, executed, term)),
        Term::Operator(operator, left, right) => {
            match (operator.as_str(), number(left), number(right)) {
                ("=" | "<=" | ">=", ..) if left == right => !left.is_null(),
                ("<>", Some(left), Some(right)) => left != right,
                ("<" | "<=", Some(left), Some(right)) => left < right,
                (">" | ">=", Some(left), Some(right)) => left > right,
                _ => false,
            }
        }
        Term::Not(inner) => match &**inner {
            Term::IsNull(tested) if executed.inner.is_none() => {
                matches!(
                    tested
                        .as_column()
                        .and_then(|column| context.is_never_null(column)),
                    Some((_, Ok(true)))
                )
            }
            other => *other == Term::Literal(Literal::Bool(false)),
        },
        _ => false,
    }
}

fn judge<'a>(context: &Context<'a>, write: &Write<'a>) {
    let said = match write.rows {
        Rows::Few(_) => return,
        Rows::About(rows) if rows <= context.small_table_rows() => return,
        Rows::About(rows) => Some(rows),
        Rows::All | Rows::Unknown(_) => None,
    };
    let suspected = if write.only_locks {
        Suspected::Lock(write.table)
    } else {
        Suspected::Write(write.table, said)
    };
    // A query runs again and again, so no one time says what it costs.
    let estimate = if context.purpose() == Purpose::Queries {
        None
    } else {
        long_work::estimate(context, suspected)
    };
    let is_tolerable = long_work::is_tolerable(context, &[write.table], estimate);
    let through = write
        .filter
        .map(|filter| filter.executed.through())
        .unwrap_or_default();
    let (verb, does) = if write.only_locks {
        ("lock", "locks")
    } else {
        ("write to", "writes to")
    };
    let report = |activity: String| {
        let activity = format!("{activity} of {}{through}", with_size(context, write.table));
        let severity = if is_tolerable {
            Severity::Note
        } else {
            Severity::Blocking
        };
        context.report(Claim::of_wait(
            severity,
            [write.table],
            Wait {
                locks: Vec::new(),
                activities: vec![activity],
                estimate,
            },
        ));
    };
    match &write.rows {
        Rows::All if context.recorded_loop().is_some_and(|it| it.commits_each) => {
            let message = format!(
                "The migration's code sends it once for every row of {}. Each commits alone, and the deploy waits for them all.",
                with_size(context, write.table)
            );
            let severity = if is_tolerable {
                Severity::Note
            } else {
                Severity::Blocking
            };
            context.report(Claim::new(severity, [write.table], message));
            context.ask_for_size_if_unknown(write.table);
        }
        Rows::All => {
            report(format!("{does} every row"));
            context.ask_for_size_if_unknown(write.table);
        }
        Rows::About(rows) => report(format!("{does} about {rows} rows")),
        Rows::Unknown(_) if is_tolerable && !context.is_small(write.table) => {
            report(format!("may {verb} every row"))
        }
        Rows::Unknown(cause) if !is_tolerable => {
            let text = format!(
                "How many rows of {}{through} does it {verb}? {cause}, and each row stays locked until the transaction ends.",
                code(write.table)
            );
            context.ask(context.question_of_selectivity(write.table, write.filter, text));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use crate::observation::LockMode;
    use crate::rules::testing::{Scenario, add_constraint};

    #[test]
    fn a_write_is_judged_by_its_filter_and_its_tables_size() {
        Scenario::migration(
            "UPDATE customers SET bio = ''; -- => unbounded-write
             UPDATE customers SET bio = '' WHERE 1 = 1; -- => unbounded-write
             UPDATE customers SET bio = '' WHERE email IS NOT NULL; -- => unbounded-write
             UPDATE order_totals SET total = 0; -- => unbounded-write
             UPDATE imports SET during = NULL; -- => drops-data:warning unbounded-write:note
             UPDATE orders SET note = '' WHERE note IS NULL; -- => held
             UPDATE orders SET note = '' WHERE weight = 1;
             UPDATE orders SET note = '' WHERE id = 1;
             UPDATE orders SET note = '' WHERE false;
             UPDATE orders SET note = '' WHERE item_count = 1; -- => held",
        )
        .facts("row_estimate public.imports 300\nselectivity public.orders.note 50000\nselectivity public.orders.weight 12")
        .check_marks();
    }

    #[test]
    fn only_a_key_a_limit_a_range_or_a_fact_bounds_a_write() {
        Scenario::migration(
            "UPDATE orders SET note = '' WHERE placed_at < now(); -- => held
             UPDATE orders SET note = '' WHERE id > 0; -- => held
             UPDATE orders SET note = '' WHERE id BETWEEN 1 AND 5000;
             UPDATE orders SET note = '' WHERE id BETWEEN 1 AND 5000000; -- => held
             UPDATE orders SET note = '' WHERE id > 0 AND id <= (SELECT max(id) FROM orders); -- => held
             UPDATE orders SET note = '' WHERE id IN (1, 2) OR id = ANY ('{3,4}');
             UPDATE orders SET note = '' WHERE id = 1 OR note = 'a'; -- => held
             UPDATE orders SET note = '' WHERE id IN (SELECT id FROM orders); -- => held
             UPDATE orders SET note = '' WHERE id IN (SELECT id FROM orders WHERE note IS NULL LIMIT 1000);
             UPDATE orders SET note = '' WHERE id = ANY ((SELECT array_agg(id) FROM orders)::bigint[]); -- => held
             UPDATE orders SET note = '' WHERE ctid = ANY (ARRAY(SELECT ctid FROM orders LIMIT 50));
             UPDATE orders o SET note = v.note FROM (VALUES (1, 'a'), (2, 'b')) v (id, note) WHERE o.id = v.id;
             UPDATE orders o SET note = c.bio FROM customers c WHERE o.id = c.id; -- => held wrong-join
             UPDATE orders o SET note = '' WHERE EXISTS (SELECT FROM customers c WHERE c.id = o.id AND c.email = 'a'); -- => wrong-join
             UPDATE orders SET note = '' WHERE id IN (SELECT ref::bigint FROM imports);
             UPDATE orders SET note = '' WHERE weight IS NULL;
             INSERT INTO customers (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET bio = '';
             INSERT INTO customers (id) SELECT id FROM orders ON CONFLICT (id) DO UPDATE SET bio = ''; -- => held
             MERGE INTO customers c USING orders o ON c.id = o.id WHEN MATCHED THEN UPDATE SET bio = ''; -- => held wrong-join",
        )
        .facts("row_estimate public.imports 300\nnull_rows public.orders.weight 40")
        .check_marks();
    }

    #[test]
    fn a_bound_has_a_known_size() {
        Scenario::migration(
            "UPDATE orders SET note = '' WHERE id BETWEEN 1 AND 50_000_000; -- => held
             UPDATE orders SET note = '' WHERE id BETWEEN 1 AND 5 * 10 ^ 7; -- => held
             UPDATE orders SET note = '' WHERE id BETWEEN 1 AND power(10, 7); -- => held
             UPDATE orders SET note = '' WHERE id BETWEEN 1 AND 0x20000; -- => held
             UPDATE orders SET note = '' WHERE id BETWEEN SYMMETRIC 50000000 AND 1; -- => held
             UPDATE orders SET note = '' WHERE id BETWEEN 4_000 AND 5 * 1000;
             UPDATE orders SET note = '' WHERE id BETWEEN 1 AND 60000 OR id BETWEEN 70000 AND 130000; -- => held
             UPDATE orders SET note = '' WHERE id IN (SELECT id FROM orders LIMIT (SELECT count(*) FROM customers)); -- => held
             UPDATE orders SET note = '' WHERE id IN (SELECT id FROM orders ORDER BY note FETCH FIRST 5 ROWS WITH TIES); -- => held
             UPDATE orders SET note = '' WHERE id IN (SELECT generate_series(1, 5000000)); -- => held
             UPDATE orders SET note = '' WHERE id IN (SELECT n FROM generate_series(1, 50) n);
             UPDATE orders SET note = '' WHERE id = ANY ((SELECT array_agg(id) FROM orders LIMIT 1)::bigint[]); -- => held
             WITH RECURSIVE up (n) AS (SELECT 1 UNION SELECT n + 1 FROM up) DELETE FROM refunds WHERE id IN (SELECT n FROM up); -- => held
             SELECT id FROM orders FOR UPDATE; -- => unbounded-write
             SELECT id FROM orders WHERE note = 'a' FOR SHARE; -- => held
             SELECT id FROM orders WHERE note = 'a' LIMIT 5 FOR UPDATE;
             DO $$ DECLARE top int := 50000000; BEGIN UPDATE orders SET note = '' WHERE id BETWEEN 1 AND top; END $$; -- => held
             DO $$ DECLARE top int := 500; BEGIN UPDATE orders SET note = '' WHERE id BETWEEN 1 AND top; END $$;
             DO $$ DECLARE ids int[] := ARRAY(SELECT id FROM orders); BEGIN UPDATE orders SET note = '' WHERE id = ANY (ids); END $$; -- => held
             DO $$ BEGIN FOR i IN 0..99 LOOP UPDATE orders SET note = '' WHERE id > i * 5000 AND id <= (i + 1) * 5000; END LOOP; END $$; -- => unbounded-write",
        )
        .check_marks();
    }

    #[test]
    fn a_foreign_key_bounds_a_write_unless_its_parent_is_a_lookup_table() {
        let reference =
            "FOREIGN KEY (customer_id) REFERENCES public.customers(id) ON DELETE CASCADE";
        let scenario = |sql| {
            Scenario::migration(sql)
                .having("public.orders", |table| add_constraint(table, reference))
        };
        scenario(
            "UPDATE orders SET note = '' WHERE customer_id = 7;
             UPDATE orders SET note = '' WHERE customer_id IN (SELECT id FROM customers WHERE email = 'a');",
        )
        .check_marks();
        let by_value = scenario("UPDATE orders SET note = '' WHERE customer_id = 7;");
        assert_eq!(
            by_value
                .facts("row_estimate public.customers 20000\nrow_estimate public.orders 900000000")
                .marks(),
            "held"
        );
        scenario(
            "UPDATE orders SET note = '' WHERE customer_id = 7; -- => held
             UPDATE orders SET note = '' WHERE customer_id IN (SELECT id FROM customers WHERE city = 'a'); -- => held
             DELETE FROM customers WHERE id = 7; -- => unbounded-write:warning
             DELETE FROM customers WHERE city = 'a'; -- => held",
        )
        .facts("row_estimate public.customers 300")
        .check_marks();
        scenario("DELETE FROM customers WHERE id = 7;")
            .with_small_tables()
            .check_marks();
    }

    #[test]
    fn a_loop_is_judged_by_what_one_transaction_writes() {
        Scenario::migration(
            "DO $$ DECLARE wanted int := 1; BEGIN UPDATE orders SET note = '' WHERE id = wanted; END $$;
             DO $$ BEGIN UPDATE orders SET note = '' WHERE placed_at < now(); END $$; -- => held
             DO $$ BEGIN LOOP UPDATE orders SET note = '' WHERE id > lo AND id < lo + 9; END LOOP; END $$; -- => held
             DO $$ BEGIN LOOP UPDATE orders SET note = '' WHERE id > lo AND id < lo + 9; COMMIT; END LOOP; END $$;
             DO $$ BEGIN FOR r IN SELECT id FROM orders LOOP UPDATE orders SET note = '' WHERE id = r.id; END LOOP; END $$; -- => held
             DO $$ BEGIN FOR r IN SELECT id FROM orders LIMIT 5 LOOP UPDATE orders SET note = '' WHERE id = r.id; END LOOP; END $$;",
        )
        .check_marks();
    }

    #[test]
    fn a_committed_selectivity_excuses_only_a_match_by_value() {
        Scenario::migration(
            "UPDATE customers SET bio = '' WHERE lower(bio) = 'a';
             UPDATE customers SET bio = '' WHERE (bio = 'a' OR bio IN ('b', 'c')) AND id <> 1;
             UPDATE customers SET bio = '' WHERE (bio, 1) = ('a', 1);
             UPDATE customers SET bio = '' WHERE bio = (SELECT max(note) FROM orders);
             UPDATE customers SET bio = '' WHERE bio = (SELECT max(note) FROM orders WHERE note = bio); -- => held
             UPDATE customers SET bio = '' WHERE bio = ANY (string_to_array(version(), ' ')); -- => held
             UPDATE customers SET bio = '' WHERE bio <> 'a'; -- => held
             UPDATE customers SET bio = '' WHERE bio IS NULL; -- => held
             UPDATE customers SET bio = '' WHERE bio LIKE '%a'; -- => held
             UPDATE customers SET bio = '' WHERE length(bio) = 1; -- => held
             UPDATE customers SET bio = '' WHERE bio::char = 'a'; -- => held
             UPDATE customers SET bio = '' WHERE bio IN (SELECT note FROM orders); -- => held
             UPDATE customers SET bio = '' WHERE bio = 'a' OR id <> 1; -- => held",
        )
        .facts("selectivity public.customers.bio 1")
        .check_marks();
    }

    #[test]
    fn a_write_that_cannot_be_read_is_held_though_it_matched_no_invented_row() {
        Scenario::migration(
            "DELETE FROM orders WHERE note ISNULL; -- => held
             DO $$ BEGIN DELETE FROM public.orders WHERE note = 'x'; END $$; -- => held
             SELECT tidy(); -- => held
             DO $$ BEGIN INSERT INTO orders SELECT * FROM orders WHERE false; END $$;",
        )
        .locking("public.orders", LockMode::RowExclusive)
        .using("public.orders", |usage| usage.read_in_full = true)
        .check_marks();
    }
}
