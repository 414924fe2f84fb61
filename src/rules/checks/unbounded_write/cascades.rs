//! A write goes on through foreign keys, and one row can have any number of others that refer to it.

use super::{Rows, Write, judge, of_unknown_filter};
use crate::card::name;
use crate::ledger::{Severity, code, code_list};
use crate::rules::{Claim, Context, Executed};
use crate::sql::bind::Block;
use crate::sql::script::Purpose;

pub(super) fn follow_cascades<'a>(
    context: &Context<'a>,
    executed: Executed<'a>,
    block: &'a Block,
    parent: &Write<'a>,
) {
    let (Some(write), Some(table)) = (&block.write, executed.bound.written_table(block)) else {
        return;
    };
    let takes_a_small_table = matches!(parent.rows, Rows::All | Rows::Unknown(_));
    if context.purpose() == Purpose::Queries
        || takes_a_small_table && !context.is_small(parent.table)
    {
        return;
    }
    let mut large = context.keep(context.cascades(table, write), |cascade| {
        let child = context.existing_name(cascade.table)?;
        let objects = cascade
            .key
            .columns
            .iter()
            .map(|column| name::member(child, column))
            .chain([child.to_owned()]);
        let mut answers = objects.filter_map(|object| context.selectivity(&object));
        let has_few = answers.any(|answer| answer.rows <= context.small_table_rows());
        let is_excused = context.is_small(child) || has_few && parent.rows != Rows::All;
        (!is_excused).then_some(child)
    });
    large.sort_unstable();
    large.dedup();
    if takes_a_small_table {
        for child in large {
            let cause = format!(
                "It cascades there from any number of rows of {}",
                code(parent.table)
            );
            let counted = context
                .rows_written_to(child)
                .map_or(Rows::Unknown(cause), Rows::About);
            let rows = if parent.rows == Rows::All {
                Rows::All
            } else {
                counted
            };
            judge(context, &of_unknown_filter(child, rows));
        }
        return;
    }
    if let (Rows::Few(parents), Ok(all_parents)) =
        (&parent.rows, context.row_estimate(parent.table))
    {
        for child in &large {
            let for_each = context
                .row_estimate(child)
                .map_or(0, |rows| rows / all_parents.max(1));
            if *parents > 1 && parents.saturating_mul(for_each) >= context.too_many_rows() {
                judge(
                    context,
                    &of_unknown_filter(child, Rows::About(parents.min(&all_parents) * for_each)),
                );
            }
        }
    }
    if !large.is_empty() {
        let message = format!(
            "It cascades from {} to {}, where one row can have any number that refer to it.",
            code(parent.table),
            code_list(&large)
        );
        let advice = "If there can be many, first write to the rows that refer to it, in batches that each commit.";
        context.report(
            Claim::new(
                Severity::Warning,
                large.into_iter().chain([parent.table]),
                message,
            )
            .with_advice(advice),
        );
    }
}
