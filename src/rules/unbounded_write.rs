use super::case::cite_shape;
use super::{Case, Claim, FileKind, Said, selectivity, waiver};
use crate::card::name;
use crate::change::{LockMode, Outcome};
use crate::ledger::facts::Fact;
use crate::ledger::{Kind, Ledger, Question, Severity, code, code_list};
use crate::sql::Statement;
use crate::sql::bind::{Block, Bound, Literal, Origin, SourceId, Term, Verb, index};
use crate::sql::split::split;
use crate::sql::token::{self, Class, Token};

/// An update or a delete of an existing table.
struct Write<'a> {
    table: &'a str,
    columns: Vec<&'a str>,
    selectivity: Option<&'a Fact>,
    is_unfiltered: bool,
    is_indexed: bool,
}

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    if matches!(case.seen.outcome, Outcome::Failed(_)) {
        return Vec::new();
    }
    let mut writes = case.bound().map(|bound| written(case, bound)).unwrap_or_default();
    if case.bound().is_none_or(|bound| bound.writes().next().is_none()) {
        writes.extend(observed(case));
    } else if writes.iter().any(|write| write.is_unfiltered && case.is_small(write.table)) {
        // A cascade can take a large table with a small one.
        let emptied = case
            .seen
            .uses
            .iter()
            .filter(|usage| usage.rows > 0 && usage.deleted >= usage.rows && !case.is_small(&usage.table));
        writes.extend(emptied.map(|usage| Write {
            table: &usage.table,
            columns: Vec::new(),
            selectivity: selectivity::of_table(case, &usage.table),
            is_unfiltered: true,
            is_indexed: false,
        }));
    }
    writes.iter().flat_map(|write| judge(case, ledger, write)).collect()
}

fn written<'a>(case: &'a Case, bound: &'a Bound) -> Vec<Write<'a>> {
    let of_block = |outer: &'a Block| {
        let write = outer.write.as_ref().filter(|write| write.verb != Verb::Insert)?;
        // A write to a simple view goes to the table behind it.
        let behind = |(_, source): &(&Block, SourceId)| match bound.sources[*source].origin {
            Origin::Block(inner, Some(_)) => Some((&bound.blocks[inner], *bound.blocks[inner].sources.first()?)),
            _ => None,
        };
        let levels: Vec<(&Block, SourceId)> = std::iter::successors(Some((outer, write.target)), behind).collect();
        let filter = || levels.iter().flat_map(|(block, _)| &block.filter);
        let (block, target) = *levels.last()?;
        let access = index::accesses(bound, block, case.card()).into_iter().find(|access| access.source == target)?;
        let table = case.existing_name(access.table)?;
        // A temporary table of the same name, or a trigger on the view, can take the write instead.
        let is_locked =
            case.seen.locks.iter().any(|lock| lock.relation == table && lock.mode >= LockMode::RowExclusive);
        let is_never_true = filter().any(|term| *term == Term::Literal(Literal::Bool(false)));
        let names_rows = |(tested, operator, _): (&Term, &str, &Term)| {
            ["=", "in"].contains(&operator) && tested.as_column().is_some_and(|column| column.name == "ctid")
        };
        ((is_locked || !case.seen.is_watched) && !is_never_true).then(|| Write {
            table,
            selectivity: selectivity::of_filter(case, table, block, &access),
            columns: access.filtered.into_iter().collect(),
            is_unfiltered: filter().all(|term| is_always_true(case, bound, term)),
            is_indexed: access.index.is_some() || filter().flat_map(Term::comparisons).any(names_rows),
        })
    };
    bound.own_blocks().filter_map(of_block).collect()
}

/// What a `DO` block or a function was seen to do, since the parser cannot look inside it.
fn observed<'a>(case: &'a Case) -> impl Iterator<Item = Write<'a>> {
    let bodies = case.statement.tokens.iter().filter(|token| token.class == Class::String);
    let parts: Vec<Statement> = bodies.filter_map(|body| split(&body.value).ok()).flatten().collect();
    case.seen.uses.iter().filter(|usage| usage.read_in_full).filter_map(move |usage| {
        let (table, written) = (name::last_part(&usage.table), usage.updated + usage.deleted);
        let is_target = |run: &[Token]| {
            let name = if token::starts_with(run, "delete from") {
                &run[2..]
            } else if run[0].is("update") {
                &run[1..]
            } else {
                &[]
            };
            name.iter().take(3).any(|token| token.identifier() == Some(&table))
        };
        let mut own =
            parts.iter().filter(|part| (0..part.tokens.len()).any(|start| is_target(&part.tokens[start..]))).peekable();
        // The filter may match no invented row, and many real ones.
        (written > 0 || own.peek().is_some()).then(|| Write {
            table: &usage.table,
            columns: Vec::new(),
            selectivity: selectivity::of_table(case, &usage.table),
            is_unfiltered: written >= usage.rows && own.any(|part| !part.contains("where")),
            is_indexed: false,
        })
    })
}

fn is_always_true(case: &Case, bound: &Bound, term: &Term) -> bool {
    let number = |term: &Term| match term.without_casts() {
        Term::Literal(Literal::Number(number)) => number.parse::<f64>().ok(),
        _ => None,
    };
    match term {
        Term::Literal(literal) => *literal == Literal::Bool(true),
        Term::Or(terms) => terms.iter().any(|term| is_always_true(case, bound, term)),
        Term::And(terms) => terms.iter().all(|term| is_always_true(case, bound, term)),
        Term::Operator(operator, left, right) => match (operator.as_str(), number(left), number(right)) {
            ("=" | "<=" | ">=", ..) if left == right => !left.is_null(),
            ("<>", Some(left), Some(right)) => left != right,
            ("<" | "<=", Some(left), Some(right)) => left < right,
            (">" | ">=", Some(left), Some(right)) => left > right,
            _ => false,
        },
        Term::Not(inner) => match &**inner {
            Term::IsNull(tested) => tested
                .as_column()
                .and_then(|column| bound.trace(column, case.card()))
                .is_some_and(|(_, column)| column.not_null == Some(true)),
            other => *other == Term::Literal(Literal::Bool(false)),
        },
        _ => false,
    }
}

fn judge(case: &Case, ledger: &Ledger, write: &Write) -> Vec<Said> {
    let table = code(write.table);
    let is_small = case.is_small(write.table);
    let claim = |message: String| {
        let exists = ledger
            .cite_all(Kind::TableExists)
            .into_iter()
            .filter(|id| ledger.cite(Kind::TableExists, write.table).iter().all(|own| own == id));
        Claim::new(if is_small { Severity::Note } else { Severity::Blocking }, message)
            .citing(cite_shape(ledger))
            .citing(exists)
            .citing(case.cite_size(ledger, write.table))
    };
    if write.is_unfiltered {
        let finding =
            claim(format!("It writes to every row of {table}, and each stays locked until the transaction ends."));
        return std::iter::once(finding.said()).chain(case.ask_size(write.table).map(Said::Question)).collect();
    }
    match write.selectivity {
        Some(fact) if fact.number() > Some(case.settings.small_table_rows) => {
            let message = format!(
                "It writes to about {} rows of {table}, and each stays locked until the transaction ends.",
                fact.value
            );
            vec![claim(message).citing(ledger.cite(fact.kind, &fact.object)).said()]
        }
        None if !is_small && !write.is_indexed => vec![Said::Question(ask(case, write))],
        _ => Vec::new(),
    }
}

fn ask(case: &Case, write: &Write) -> Question {
    let unanswered =
        write.columns.iter().find(|column| selectivity::of_column(case, write.table, column).next().is_none());
    // No answer can replace a committed fact, so where that does not fit the filter only a waiver is left.
    let is_answerable = unanswered.is_some() || write.columns.is_empty();
    let object =
        unanswered.or(write.columns.first()).map_or(write.table.to_owned(), |column| name::member(write.table, column));
    let unfit = if is_answerable {
        ""
    } else {
        " The committed `selectivity` is of one value, and this filter is no match by value."
    };
    let filter = if write.columns.is_empty() {
        "its filter".into()
    } else {
        format!("its filter on {}", code_list(&write.columns))
    };
    let known = if case.is_complete { "No index serves" } else { "No index on the card serves" };
    let query = case.statement.count_of_written_rows().unwrap_or_else(|| {
        format!(
            "-- With the statement's own conditions:\nSELECT count(*) FROM {} WHERE ...;",
            name::qualified_sql(write.table)
        )
    });
    Question {
        name: format!("{object}_selectivity"),
        deciding: case.file != FileKind::Queries || case.hot(write.table).is_some(),
        text: format!(
            "How many rows of {} does it write to? {known} {filter}, and each row stays locked until the transaction ends.{unfit}",
            code(write.table)
        ),
        query: Some(query),
        assume: is_answerable.then(|| format!("selectivity {object} ROWS")),
        line: (!is_answerable).then(|| waiver::line("unbounded-write")),
    }
}
