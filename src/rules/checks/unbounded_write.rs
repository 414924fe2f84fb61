use crate::card::name;
use crate::ledger::{Kind, Question, RuleId, Severity, code, code_list};
use crate::observation::{LockMode, TableUse};
use crate::rules::{Check, Claim, Context, Rule, waiver};
use crate::sql::bind::{Block, Bound, Literal, Origin, SourceId, Term, Verb};
use crate::sql::script::Purpose;
use crate::sql::{StatementKind, token};

pub const RULE: Rule = Rule {
    id: RuleId("unbounded-write"),
    page: include_str!("../../../docs/rules/unbounded-write.md"),
    needs: &[&[Kind::StatementShape], &[Kind::TableExists]],
    checks: &[Check::UnlessRefused(check)],
};

/// An update or a delete of an existing table.
struct Write<'a> {
    table: &'a str,
    filtered_columns: Vec<&'a str>,
    /// If someone has said so.
    rows_matched: Option<u64>,
    is_unfiltered: bool,
    is_indexed: bool,
}

fn check(context: &Context) {
    let Some(bound) = context.query().filter(|bound| bound.writes().next().is_some()) else {
        return context.each(context.table_uses(), |usage| judge(context, observed(context, usage)));
    };
    context.each(bound.own_blocks(), |block| {
        let write = parsed(context, bound, block);
        let empties_a_small_table =
            write.as_ref().is_some_and(|write| write.is_unfiltered && context.is_small(write.table));
        judge(context, write);
        if empties_a_small_table {
            context.each(context.table_uses(), |usage| judge(context, cascaded(context, usage)));
        }
    });
}

fn parsed<'a>(context: &Context<'a>, bound: &'a Bound, outer: &'a Block) -> Option<Write<'a>> {
    let write = outer.write.as_ref().filter(|write| write.verb != Verb::Insert)?;
    // A write to a simple view goes to the table that the view reads.
    let under_view = |(_, source): &(&Block, SourceId)| match bound.sources[*source].origin {
        Origin::Block(inner, Some(_)) => Some((&bound.blocks[inner], *bound.blocks[inner].sources.first()?)),
        _ => None,
    };
    let levels: Vec<(&Block, SourceId)> = std::iter::successors(Some((outer, write.target)), under_view).collect();
    let filter: Vec<&Term> = levels.iter().flat_map(|(block, _)| &block.filter).collect();
    if filter.contains(&&Term::Literal(Literal::Bool(false))) {
        return None;
    }
    let (block, target) = *levels.last()?;
    let access =
        context.keep(context.accesses(bound, block), |access| (access.source == target).then_some(access)).pop()?;
    let table = context.existing_name(access.table)?;
    // A temporary table of the same name, or a trigger on the view, can take the write instead.
    if let Some(locks) = context.all_locks() {
        let own = context
            .keep(locks, |lock| (*lock.relation == *table && lock.mode >= LockMode::RowExclusive).then_some(lock));
        if own.is_empty() {
            return None;
        }
    }
    let names_rows = |(tested, operator, _): (&Term, &str, &Term)| {
        ["=", "in"].contains(&operator) && tested.as_column().is_some_and(|column| column.name == "ctid")
    };
    Some(Write {
        table,
        rows_matched: context.rows_matched(table, block, &access),
        is_unfiltered: filter.iter().all(|term| is_always_true(context, term)),
        is_indexed: access.index.is_some() || filter.iter().flat_map(|term| term.comparisons()).any(names_rows),
        filtered_columns: access.filtered.into_iter().collect(),
    })
}

/// What a `DO` block, a function or a statement that the parser cannot read was seen to do. Its filter may match no
/// invented row and many real ones, so a write of nothing counts too.
fn observed<'a>(context: &Context<'a>, usage: &'a TableUse) -> Option<Write<'a>> {
    if !usage.read_in_full {
        return None;
    }
    let statement = context.statement();
    let tokens = statement.executed_tokens();
    let table = name::last_part(&usage.table);
    let own: Vec<_> = token::write_targets(&tokens).filter(|(target, _)| *target == table).collect();
    let may_call_a_writer = statement.kind.runs_code() || statement.kind == StatementKind::Query;
    let is_written_out_of_sight = || {
        let own_locks = context.keep(context.locks(), |lock| (lock.relation == usage.table).then_some(lock));
        let opens_it_for_writing =
            own_locks.iter().any(|lock| lock.mode == LockMode::RowExclusive && lock.since.is_none());
        may_call_a_writer && opens_it_for_writing && usage.inserted == 0 && !statement.executes("insert into")
    };
    let written = usage.updated + usage.deleted;
    if written == 0 && own.is_empty() && !is_written_out_of_sight() {
        return None;
    }
    let lacks_a_filter = own.iter().any(|(_, rest)| !rest.iter().any(|token| token.is_one_of(&["where", "when"])));
    whole_table(context, usage, written >= usage.rows && lacks_a_filter)
}

/// A cascade can take a large table with a small one.
fn cascaded<'a>(context: &Context<'a>, usage: &'a TableUse) -> Option<Write<'a>> {
    let is_emptied = usage.rows > 0 && usage.deleted >= usage.rows;
    if is_emptied && !context.is_small(&usage.table) { whole_table(context, usage, true) } else { None }
}

/// A write of whose filter nothing is known.
fn whole_table<'a>(context: &Context<'a>, usage: &'a TableUse, is_unfiltered: bool) -> Option<Write<'a>> {
    Some(Write {
        table: context.name_before_pull_request(usage),
        filtered_columns: Vec::new(),
        rows_matched: context.selectivity(&usage.table).map(|answer| answer.rows),
        is_unfiltered,
        is_indexed: false,
    })
}

fn is_always_true(context: &Context, term: &Term) -> bool {
    let number = |term: &Term| match term.without_casts() {
        Term::Literal(Literal::Number(number)) => number.parse::<f64>().ok(),
        _ => None,
    };
    match term {
        Term::Literal(literal) => *literal == Literal::Bool(true),
        Term::Or(terms) => terms.iter().any(|term| is_always_true(context, term)),
        Term::And(terms) => terms.iter().all(|term| is_always_true(context, term)),
        Term::Operator(operator, left, right) => match (operator.as_str(), number(left), number(right)) {
            ("=" | "<=" | ">=", ..) if left == right => !left.is_null(),
            ("<>", Some(left), Some(right)) => left != right,
            ("<" | "<=", Some(left), Some(right)) => left < right,
            (">" | ">=", Some(left), Some(right)) => left > right,
            _ => false,
        },
        Term::Not(inner) => match &**inner {
            Term::IsNull(tested) => {
                matches!(tested.as_column().and_then(|column| context.is_never_null(column)), Some((_, Ok(true))))
            }
            other => *other == Term::Literal(Literal::Bool(false)),
        },
        _ => false,
    }
}

fn judge(context: &Context, write: Option<Write>) {
    let Some(write) = write else { return };
    let is_small = context.is_small(write.table);
    let report = |rows: String| {
        let message =
            format!("It writes to {rows} of {}, and each stays locked until the transaction ends.", code(write.table));
        context.report(Claim::new(if is_small { Severity::Note } else { Severity::Blocking }, [write.table], message));
    };
    if write.is_unfiltered {
        report("every row".into());
        context.ask_for_size_if_unknown(write.table);
        return;
    }
    match write.rows_matched {
        Some(rows) if rows > context.small_table_rows() => report(format!("about {rows} rows")),
        None if !is_small && !write.is_indexed => context.ask(how_many_rows(context, &write)),
        _ => {}
    }
}

fn how_many_rows(context: &Context, write: &Write) -> Question {
    let columns: Vec<String> = write.filtered_columns.iter().map(|column| name::member(write.table, column)).collect();
    let unanswered = columns.iter().find(|column| context.selectivity(column).is_none());
    let object = unanswered.or(columns.first()).map_or(write.table, String::as_str);
    let no_index =
        if context.keys(write.table).are_all_known { "No index serves" } else { "No index on the card serves" };
    let on_columns =
        if columns.is_empty() { String::new() } else { format!(" on {}", code_list(&write.filtered_columns)) };
    let query = context.statement().count_of_written_rows().unwrap_or_else(|| {
        let table = name::qualified_sql(write.table);
        format!("-- With the statement's own conditions:\nSELECT count(*) FROM {table} WHERE ...;")
    });
    let mut question = Question {
        name: format!("{object}_selectivity"),
        deciding: context.purpose() != Purpose::Queries || context.is_hot(write.table),
        text: format!(
            "How many rows of {} does it write to? {no_index} its filter{on_columns}, and each row stays locked until the transaction ends.",
            code(write.table)
        ),
        query: Some(query),
        ..Question::default()
    };
    if unanswered.is_some() || columns.is_empty() {
        question.assume = Some(format!("selectivity {object} ROWS"));
    } else {
        // No answer can replace a committed fact, so where that does not fit the filter only a waiver is left.
        question.text += " The committed `selectivity` is of one value, and this filter is no match by value.";
        question.line = Some(waiver::line(RULE.id));
    }
    question
}

#[cfg(test)]
mod tests {
    use crate::observation::LockMode;
    use crate::rules::testing::Scenario;

    #[test]
    fn a_write_is_judged_by_its_filter_and_its_tables_size() {
        Scenario::migration(
            "UPDATE customers SET bio = ''; -- => unbounded-write
             UPDATE customers SET bio = '' WHERE 1 = 1; -- => unbounded-write
             UPDATE customers SET bio = '' WHERE email IS NOT NULL; -- => unbounded-write
             UPDATE order_totals SET total = 0; -- => unbounded-write
             UPDATE imports SET during = NULL; -- => unbounded-write:note
             UPDATE orders SET note = '' WHERE note IS NULL; -- => unbounded-write
             UPDATE orders SET note = '' WHERE weight = 1;
             UPDATE orders SET note = '' WHERE id = 1;
             UPDATE orders SET note = '' WHERE false;
             UPDATE orders SET note = '' WHERE item_count = 1; -- => held",
        )
        .facts("row_estimate public.imports 300\nselectivity public.orders.note 50000\nselectivity public.orders.weight 12")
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
