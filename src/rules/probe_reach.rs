//! Roles that reach more than they did, or less. `weakens-access` and `removes-access` are its two directions.

use std::cmp::Ordering;

use super::{Claim, Context, describe_sender};
use crate::ledger::{Severity, code, code_list};
use crate::observation::{Action, ProbeResult, Sender};

/// Makes one warning for all the roles, which spells out the plainest case and names the rest.
pub fn report_change_of_reach(context: &Context, direction: Ordering) {
    let mut changed = context.keep(context.probes(), |result| {
        // The stand-in for an owner has no grant on anything else.
        let is_ours = result.probe.sender == Sender::Owner && result.after.reply.error().is_some();
        let has_changed =
            result.probe.sender != Sender::Migrator && result.change_of_reach() == Some(direction);
        (has_changed && !is_ours).then_some(result)
    });
    // A refusal in spite of a grant is the least likely to be meant.
    changed.sort_by_key(|result| result.after.reply.error().is_none());
    let Some(first) = changed.first() else { return };
    let is_like_the_first = |result: &&&ProbeResult| {
        result.probe.subject == first.probe.subject && result.probe.sender == first.probe.sender
    };
    let mut verbs: Vec<&Action> = changed
        .iter()
        .filter(is_like_the_first)
        .map(|result| &result.probe.action)
        .collect();
    verbs.sort();
    let verbs: Vec<&str> = verbs.into_iter().map(verb_of).collect();
    let mut message = sentence(first, &verbs, direction);

    let mut senders: Vec<&Sender> = changed
        .iter()
        .map(|result| &result.probe.sender)
        .filter(|sender| **sender != first.probe.sender)
        .collect();
    senders.sort();
    senders.dedup();
    if !senders.is_empty() {
        message += &format!(
            " Access also changes for {}.",
            senders
                .into_iter()
                .map(describe_sender)
                .collect::<Vec<_>>()
                .join(", ")
        );
    }
    let claim = Claim::new(
        Severity::Warning,
        changed.iter().map(|result| &result.probe.subject),
        "",
    );
    let others: Vec<_> = claim
        .objects
        .iter()
        .filter(|subject| **subject != first.probe.subject)
        .collect();
    if !others.is_empty() {
        message += &format!(" It also changes on {}.", code_list(others));
    }
    context.report(Claim { message, ..claim });
}

fn verb_of(action: &Action) -> &'static str {
    match action {
        Action::Insert => "insert",
        Action::Update => "update",
        Action::Delete => "delete",
        Action::Call => "call",
        _ => "read",
    }
}

fn sentence(result: &ProbeResult, verbs: &[&str], direction: Ordering) -> String {
    let (role, subject) = (
        describe_sender(&result.probe.sender),
        code(&result.probe.subject),
    );
    let verbs = match verbs.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => verbs.concat(),
    };
    let had = result
        .before
        .as_ref()
        .and_then(|before| before.reply.rows_reached())
        .unwrap_or_default();
    let has = result.after.reply.rows_reached().unwrap_or_default();
    if had > 0 && has > 0 {
        let amount = if direction.is_gt() { "more" } else { "fewer" };
        return format!(
            "As {role}, a client can {verbs} {amount} rows of {subject}: {has} of the invented ones, where it was {had}."
        );
    }
    let can = if direction.is_gt() {
        "can now"
    } else {
        "can no longer"
    };
    let object = if result.probe.action == Action::Call {
        subject
    } else {
        format!("rows of {subject}")
    };
    let cause = result
        .after
        .reply
        .error()
        .map_or(String::new(), |error| format!(": {}", code(&error.message)));
    format!("As {role}, a client {can} {verbs} {object}{cause}.")
}
