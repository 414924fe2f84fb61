//! Puts advice in the words of the framework that sent a statement.

use super::checks::no_lock_timeout;
use super::{BLOCKS_WRITES, UNBOUNDED_WRITE};
use crate::ledger::{RuleId, code};
use crate::settings::{Idiom, InCode};
use crate::sql::{Clause, Statement};

/// What to add to a rule's own advice.
pub fn advice(idiom: &Idiom, rule: RuleId, statement: &Statement) -> Option<String> {
    if rule == BLOCKS_WRITES && statement.creates_an_index() {
        Some(format!(
            "{} {}",
            idiom.concurrent_index, idiom.way_out_of_transaction
        ))
    } else if rule == BLOCKS_WRITES && statement.has_any(&[Clause::ForeignKey, Clause::Check]) {
        idiom.unchecked_constraint.map(str::to_owned)
    } else if rule == UNBOUNDED_WRITE {
        Some(idiom.way_out_of_transaction.to_owned())
    } else if rule == no_lock_timeout::RULE.id {
        Some(format!(
            "In code, that is {}.",
            code(
                idiom
                    .execute
                    .replace("\"SQL\"", "\"SET lock_timeout = '5s'\"")
            )
        ))
    } else {
        None
    }
}

/// A text that shows a waiver, with that as a comment of the migration's language.
pub fn with_comment_mark(in_code: &InCode, text: &mut String) {
    *text = text.replace(
        "-- sqlvouch:",
        &format!("{} sqlvouch:", in_code.comment_mark),
    );
}
