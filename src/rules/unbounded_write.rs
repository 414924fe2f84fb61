use super::case::cite_shape;
use super::{Case, Claim, FileKind, Said};
use crate::card::name;
use crate::change::Outcome;
use crate::ledger::facts::Fact;
use crate::ledger::{Kind, Ledger, Question, Severity, code, code_list};
use crate::sql::bind::{Block, Bound, Literal, Term, Verb, index};
use crate::sql::split::split;
use crate::sql::token::Class;

/// An update or a delete of an existing table.
struct Write<'a> {
    table: &'a str,
    columns: Vec<&'a str>,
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
    }
    writes.iter().flat_map(|write| judge(case, ledger, write)).collect()
}

fn written<'a>(case: &'a Case, bound: &'a Bound) -> Vec<Write<'a>> {
    let of_block = |block: &'a Block| {
        let write = block.write.as_ref().filter(|write| matches!(write.verb, Verb::Update | Verb::Delete))?;
        let access =
            index::accesses(bound, block, case.card()).into_iter().find(|access| access.source == write.target)?;
        let by_row_address = access.filtered.contains("ctid")
            || block.filter.iter().flat_map(Term::columns).any(|column| column.name == "ctid");
        Some(Write {
            table: case.existing_name(access.table)?,
            columns: access.filtered.into_iter().collect(),
            is_unfiltered: block.filter.iter().all(|term| is_always_true(case, bound, term)),
            is_indexed: access.index.is_some() || by_row_address,
        })
    };
    bound.own_blocks().filter_map(of_block).collect()
}

/// What a `DO` block or a function was seen to do, since the parser cannot look inside it.
fn observed<'a>(case: &'a Case) -> impl Iterator<Item = Write<'a>> {
    let swept = case.seen.uses.iter().filter(|usage| usage.read_in_full && usage.updated + usage.deleted > 0);
    swept.map(|usage| {
        let bodies = case.statement.tokens.iter().filter(|token| token.class == Class::String);
        let mut inner = bodies.filter_map(|body| split(&body.value).ok()).flatten();
        let has_no_filter = inner.any(|part| {
            (part.contains("update") || part.contains("delete from"))
                && part.mentions(&name::last_part(&usage.table))
                && !part.contains("where")
        });
        Write {
            table: &usage.table,
            columns: Vec::new(),
            is_unfiltered: has_no_filter && usage.updated + usage.deleted >= usage.rows,
            is_indexed: false,
        }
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

/// Of several answers the largest counts, since the filter may join them with `OR`.
pub fn selectivity<'a>(case: &'a Case, table: &str, columns: &[&str]) -> Option<&'a Fact> {
    let of_columns =
        columns.iter().filter_map(|column| case.settings.fact(Kind::Selectivity, &name::member(table, column)));
    of_columns.max_by_key(|fact| fact.number()).or_else(|| case.settings.fact(Kind::Selectivity, table))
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
    match selectivity(case, write.table, &write.columns) {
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
    let object = write.columns.first().map_or(write.table.to_owned(), |column| name::member(write.table, column));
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
            "How many rows of {} does it write to? {known} {filter}, and each row stays locked until the transaction ends.",
            code(write.table)
        ),
        query: Some(query),
        assume: Some(format!("selectivity {object} ROWS")),
        line: None,
    }
}
