use super::case::cite_shape;
use super::{Case, Claim, Said};
use crate::card::name;
use crate::ledger::{Kind, Ledger, Severity, code};
use crate::sql::bind::{Block, BlockId, Bound, ColumnRef, Origin, Term};
use crate::sql::quote_literal;

/// Common functions that give null for null.
const KEEP_NULL: [&str; 7] = ["abs", "btrim", "date", "date_trunc", "length", "lower", "upper"];

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let Some(bound) = case.bound() else { return Vec::new() };
    let claim = |severity, message: String| Claim::new(severity, message).citing(cite_shape(ledger));
    let mut said = Vec::new();
    for term in bound.own_blocks().flat_map(Block::terms).flat_map(Term::walk) {
        if term.comparisons().iter().any(|(_, operator, other)| ["=", "<>"].contains(operator) && other.is_null()) {
            said.push(
                claim(Severity::Blocking, "A comparison with `NULL` is never true, not even for a null.".into()).said(),
            );
        }
        let Term::Not(negated) = term else { continue };
        let Term::Operator(_, _, list) = &**negated else { continue };
        match (negated.comparisons()[0].1, &**list) {
            ("in", Term::List(items)) if items.iter().any(Term::is_null) => {
                said.push(
                    claim(Severity::Blocking, "`NOT IN` is never true when its list holds `NULL`.".into()).said(),
                );
            }
            ("in", Term::Subquery(block)) => {
                let mut positions = 0..bound.blocks[*block].outputs.len();
                let Some((column, is_known)) =
                    positions.find_map(|position| nullable_output(case, bound, *block, position))
                else {
                    continue;
                };
                let message =
                    format!("`NOT IN` is true for no row as soon as {} holds one null, and it can.", code(&column));
                let query = format!(
                    "SELECT attnotnull FROM pg_attribute WHERE attrelid::regclass || '.' || attname = {};",
                    quote_literal(column.trim_start_matches("public."))
                );
                said.push(match is_known {
                    true => claim(Severity::Blocking, message).citing(ledger.cite(Kind::ColumnNotNull, &column)).said(),
                    false => Said::Question(case.ask_card(
                        &column,
                        Kind::ColumnNotNull,
                        &format!("Can {} be null?", code(&column)),
                        query,
                    )),
                });
            }
            _ => {}
        }
    }
    for block in bound.own_blocks() {
        let explicit =
            block.filter.iter().filter(|term| !matches!(term, Term::Not(inner) if matches!(**inner, Term::IsNull(_))));
        for column in explicit.flat_map(rejects_null).filter(|column| block.is_optional(column.source)) {
            let message = format!(
                "The filter on {} drops the rows that the outer join was meant to keep.",
                code(bound.column_name(column, case.card()))
            );
            said.push(claim(Severity::Warning, message).said());
        }
    }
    said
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

/// The table column through which a null can reach an output, and whether the card says so or is silent.
fn nullable_output(case: &Case, bound: &Bound, block: BlockId, position: usize) -> Option<(String, bool)> {
    bound.outputs_at(block, position).into_iter().find_map(|(block, output)| {
        let is_value = matches!(output, Term::Column(_) | Term::Cast(..) | Term::Call(_) | Term::Operator(..));
        rejects_null(output).into_iter().filter(|_| is_value).find_map(|column| nullable(case, bound, block, column))
    })
}

fn nullable(case: &Case, bound: &Bound, block: &Block, reference: &ColumnRef) -> Option<(String, bool)> {
    let is_always_there = block
        .filter
        .iter()
        .chain(&block.implied)
        .flat_map(rejects_null)
        .any(|column| column.source == reference.source);
    let may_be_missing = block.is_optional(reference.source) && !is_always_there;
    if may_be_missing {
        return Some((bound.column_name(reference, case.card()), true));
    } else if block.conditions_on(reference.source).flat_map(rejects_null).any(|column| column == reference) {
        return None;
    } else if let Origin::Block(inner, _) = bound.sources[reference.source].origin {
        return nullable_output(case, bound, inner, reference.position?);
    }
    let (table, column) = bound.trace(reference, case.card())?;
    let not_null = format!("{} IS NOT NULL", name::sql(&column.name));
    let is_checked = case
        .card()
        .relation(table)?
        .constraints
        .values()
        .any(|it| it.validated && it.check_expression() == Some(&not_null));
    let in_domain = case.card().types.get(&column.data_type).is_some_and(|domain| domain.not_null);
    (column.not_null != Some(true) && !is_checked && !in_domain)
        .then(|| (name::member(table, &column.name), column.not_null.is_some()))
}
