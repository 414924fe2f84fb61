use regex::regex;

use super::case::cite_shape;
use super::{Case, Claim, Said};
use crate::card::name;
use crate::ledger::{Kind, Ledger, Severity, code};
use crate::sql::bind::{Block, Bound, ColumnRef, Literal, Origin, Term};

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some(bound) = case.bound() else { return Vec::new() };
    let mut said = Vec::new();
    for term in bound.own_blocks().flat_map(Block::terms).flat_map(Term::walk) {
        let comparisons = match term {
            Term::Between(tested, _, high) => vec![(&**tested, "<=", &**high)],
            Term::Operator(operator, tested, list) if operator == "in" && matches!(**list, Term::List(_)) => {
                list.children().into_iter().map(|item| (&**tested, "=", item)).collect()
            }
            other => other.comparisons(),
        };
        for (tested, operator, limit) in comparisons {
            let Some(column) = timestamp_column(case, bound, tested) else { continue };
            let effect = match operator {
                "=" if is_date(case, bound, limit) => "a bare date, which only a time of exactly midnight equals",
                "<=" if is_date(case, bound, limit) => {
                    "a bare date as its upper end, which leaves out that day after midnight"
                }
                "<=" | "<" if ends_a_second_early(limit) => {
                    "an end of 23:59:59, which leaves out the rest of that second"
                }
                _ => continue,
            };
            let claim = Claim::new(Severity::Blocking, format!("The timestamp {} meets {effect}.", code(&column)));
            said.push(claim.citing(cite_shape(ledger)).citing(ledger.cite(Kind::ColumnType, &column)).said());
        }
    }
    said
}

fn typed<'a>(case: &'a Case, bound: &'a Bound, term: &Term) -> Option<(String, &'a str)> {
    let (table, column) = bound.trace(term.as_column()?, case.card())?;
    Some((name::member(table, &column.name), case.card().base_type(&column.data_type)))
}

/// The terms whose values a term passes on unchanged.
fn passed_on<'a>(bound: &'a Bound, term: &'a Term) -> Vec<&'a Term> {
    let outputs = |block, position| bound.outputs_at(block, position).into_iter().map(|(_, term)| term).collect();
    match term {
        Term::Column(ColumnRef { source, position: Some(position), .. }) => match bound.sources[*source].origin {
            Origin::Block(block, _) => outputs(block, *position),
            _ => Vec::new(),
        },
        Term::Subquery(block) => outputs(*block, 0),
        Term::Call(call) if ["coalesce", "greatest", "least", "max", "min"].contains(&call.name.as_str()) => {
            call.arguments.iter().collect()
        }
        _ => Vec::new(),
    }
}

/// The terms that a term's values come from in the end, as far as a bounded search gets.
fn roots<'a>(bound: &'a Bound, term: &'a Term) -> Vec<&'a Term> {
    let (mut found, mut pending) = (Vec::new(), vec![term]);
    for _ in 0..200 {
        let Some(term) = pending.pop() else { break };
        let earlier = passed_on(bound, term);
        found.extend(earlier.is_empty().then_some(term));
        pending.extend(earlier);
    }
    [found, pending].concat()
}

fn timestamp_column(case: &Case, bound: &Bound, term: &Term) -> Option<String> {
    roots(bound, term).into_iter().find_map(|term| match term {
        Term::Operator(operator, inner, _) if operator == "at time zone" => timestamp_column(case, bound, inner),
        Term::Call(call) if call.name == "timezone" => timestamp_column(case, bound, call.arguments.last()?),
        Term::Cast(inner, to) if to.starts_with("timestamp") => timestamp_column(case, bound, inner),
        column => typed(case, bound, column)
            .filter(|(_, data_type)| data_type.starts_with("timestamp") && !data_type.ends_with(']'))
            .map(|(name, _)| name),
    })
}

fn is_bare_date(text: &str) -> bool {
    regex!(r"^\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d{4}|\d{8}|today|yesterday|tomorrow)\s*$").is_match(text)
}

fn is_date(case: &Case, bound: &Bound, term: &Term) -> bool {
    roots(bound, term).into_iter().all(|term| match term {
        Term::Literal(Literal::Text(text)) => is_bare_date(text),
        Term::Cast(inner, to) => to == "date" || to.starts_with("timestamp") && is_date(case, bound, inner),
        Term::Call(call) => ["current_date", "date", "to_date", "make_date"].contains(&call.name.as_str()),
        Term::Operator(operator, date, days) if operator == "+" || operator == "-" => {
            matches!(**days, Term::Literal(Literal::Number(_))) && is_date(case, bound, date)
        }
        column => typed(case, bound, column).is_some_and(|(_, data_type)| data_type == "date"),
    })
}

/// With six nines nothing is lost.
fn ends_a_second_early(limit: &Term) -> bool {
    let last_second = regex!(r"23:59(:59(\.\d{1,5})?)?([^\d.:]|$)");
    limit.walk().any(|term| matches!(term, Term::Literal(Literal::Text(text)) if last_second.is_match(text)))
}
