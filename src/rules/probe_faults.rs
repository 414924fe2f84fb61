//! What a probe that goes otherwise after the change means. Two rules share this, so that each fault has one of them.

use super::Context;
use crate::ledger::code_list;
use crate::observation::{Action, ProbeResult, Sender, ServerError, SqlState};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// It fails for any client, whatever the values.
    Certain,
    /// It worked before, and the invented values may be why it fails now.
    Likely,
    /// It fails only for a client that has not changed.
    OfOldClients,
    /// It misses something that rehearsal may lack and production may have.
    PerhapsAGap,
}

/// `None` where the probe works, did not work before, or says nothing.
pub fn fault(context: &Context, result: &ProbeResult) -> Option<Fault> {
    let error = result.after.reply.error()?;
    let is_new = result.before.is_none();
    if matches!(
        result.probe.action,
        Action::InsertOfWiderValue(_)
            | Action::DeleteOfParent(_)
            | Action::CountRows
            | Action::CountValues(_)
    ) {
        return None;
    }
    if !(is_new || result.worked_before()) || error.is_raised || context.repeats_an_error(result) {
        return None;
    }
    if error.sqlstate == SqlState::INSUFFICIENT_PRIVILEGE {
        return lacks_a_second_grant(context, result, error).then_some(Fault::Likely);
    }
    if finds_no_partition_for_the_defaults(context, result, error) {
        return Some(if is_new {
            Fault::Likely
        } else {
            Fault::Certain
        });
    }
    if error.is_one_of(&[SqlState::NOT_NULL_VIOLATION, SqlState::CHECK_VIOLATION])
        && result.probe.action.plain_form().is_none()
    {
        return fault_of_constraint(context, result, error);
    }
    let has_lost_its_signature = result.probe.action == Action::Call
        && context.function(&result.probe.subject).end.is_none();
    if !error.holds_for_any_values() {
        // A probe's own row may be referred to, or meet a new key.
        let is_about_its_row = result.probe.action.plain_form().is_some()
            || error.sqlstate.is_in(&["23"])
            || result.probe.action.is_of_an_old_client()
            || has_lost_its_signature;
        // Invented JSON is always an object, where an application may keep arrays.
        let is_about_json =
            error.message.ends_with("an object") || error.message.ends_with("a non-array");
        let says_nothing = is_about_json
            || is_new
            || is_about_its_row
            || error.is_about_the_engine()
            || error.sqlstate.is_in(&["25", "2D", "P0"]);
        return if says_nothing {
            None
        } else {
            Some(Fault::Likely)
        };
    }
    if result.probe.action.is_of_an_old_client() && !is_new || has_lost_its_signature {
        return Some(Fault::OfOldClients);
    }
    // A new materialized view may be meant to get its rows later.
    if is_new
        && error.sqlstate == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE
        && result.probe.action == Action::Read
    {
        return None;
    }
    Some(
        if context.may_come_from_a_gap(error, &result.probe.subject) {
            Fault::PerhapsAGap
        } else {
            Fault::Certain
        },
    )
}

/// Every column of the partition key was left to its default, as a time of creation is, so no invented value is to blame.
fn finds_no_partition_for_the_defaults(
    context: &Context,
    result: &ProbeResult,
    error: &ServerError,
) -> bool {
    if !error.message.starts_with("no partition of relation")
        || result.probe.action != Action::InsertOfRequiredColumns
    {
        return false;
    }
    let Some(table) = context.relation_named(&result.probe.subject).end else {
        return false;
    };
    let key = table.partition_by.as_deref().unwrap_or_default();
    let mut columns = table
        .columns
        .iter()
        .filter(|column| crate::sql::token::mentions(key, &column.name))
        .peekable();
    columns.peek().is_some()
        && columns.all(|column| {
            column.default.is_some() && result.after.unsupplied.contains(&column.name)
        })
}

/// A role may write to a new table, and lacks what that takes besides, such as its sequence.
fn lacks_a_second_grant(context: &Context, result: &ProbeResult, error: &ServerError) -> bool {
    let is_about_another_object = ["sequence", "function", "schema"].iter().any(|kind| {
        error
            .message
            .starts_with(&format!("permission denied for {kind}"))
    });
    let is_a_signed_in_role = matches!(result.probe.sender, Sender::Role(_))
        && !context.is_anonymous(&result.probe.sender);
    result.before.is_none()
        && result.probe.action != Action::Call
        && is_a_signed_in_role
        && is_about_another_object
}

/// A value that the probe gave may be to blame. One that it left out is not, if the column is new or has a default.
fn fault_of_constraint(
    context: &Context,
    result: &ProbeResult,
    error: &ServerError,
) -> Option<Fault> {
    let columns = context.unsupplied_columns(result)?;
    let is_own_table = error.context.trim().is_empty();
    let is_about_a_null = error.sqlstate == SqlState::NOT_NULL_VIOLATION;
    if result.before.is_none() {
        // A check on several, such as a debit and a credit that both start at zero, asks for one of them to be given.
        let is_a_default = matches!(columns[..], [(column, _)] if column.default.is_some());
        return (is_own_table && is_a_default && !is_about_a_null).then_some(Fault::Likely);
    }
    if !is_own_table {
        // A trigger or a function writes there, and leaves out a column that has become required.
        let is_newly_required = columns
            .iter()
            .all(|(column, old)| column.is_required() && !old.is_some_and(|old| old.is_required()));
        let is_left_out = columns.iter().all(|(column, _)| {
            !crate::sql::token::mentions(&error.context.replace('"', " "), &column.name)
        });
        return Some(if is_about_a_null && is_newly_required && is_left_out {
            Fault::Certain
        } else {
            Fault::Likely
        });
    }
    let are_changed = columns
        .iter()
        .all(|(column, old)| old.is_none_or(|old| old.default != column.default));
    // A column that inserts must now supply shows on the card, and is reported from there.
    let shows_on_the_card =
        is_about_a_null && columns.iter().all(|(column, _)| column.is_required());
    let have_defaults = columns.iter().all(|(column, _)| column.default.is_some())
        && result.probe.action != Action::Update;
    ((are_changed || have_defaults) && !shows_on_the_card).then_some(Fault::OfOldClients)
}

/// The faults of one kind, in groups that get the same error.
pub fn each_group<'a>(
    context: &Context<'a>,
    kind: Fault,
    judge: impl Fn(&ServerError, &[&'a ProbeResult]),
) {
    let errors = std::cell::RefCell::new(Vec::<&ServerError>::new());
    context.each(context.probes(), |result| {
        if let Some(error) = result.after.reply.error()
            && fault(context, result) == Some(kind)
            && errors
                .borrow()
                .iter()
                .all(|known| known.message != error.message)
        {
            errors.borrow_mut().push(error);
        }
    });
    context.each(errors.into_inner(), |error| {
        let has_it = |result: &ProbeResult| {
            result
                .after
                .reply
                .error()
                .is_some_and(|own| own.message == error.message)
        };
        let group = context.keep(context.probes(), |result| {
            (has_it(result) && fault(context, result) == Some(kind)).then_some(result)
        });
        judge(error, &group);
    });
}

/// The first of some probes, and the subjects of the others.
pub fn describe_group(group: &[&ProbeResult]) -> String {
    let first = super::describe_probe(&group[0].probe);
    if group.len() == 1 {
        return first;
    }
    format!(
        "{first}, like a use of {},",
        code_list(group[1..].iter().map(|result| &result.probe.subject))
    )
}
