//! Sends the same probes before the migrations and after, and keeps those whose results differ.

use std::collections::BTreeSet;

use super::{Observed, Rehearsal, blame};
use crate::card::{Card, name};
use crate::error::Result;
use crate::ledger::code_list;
use crate::observation::{Action, Attempt, Probe, ProbeResult, Reply, Sender};
use crate::rehearsal::probe::{Subjects, Survey};
use crate::review::baseline::Baseline;
use crate::sql::Clause;
use crate::sql::Statement;

pub fn before(
    statements: &[&Statement],
    rehearsal: &mut Rehearsal,
    baseline: &mut Baseline,
) -> Result<Survey> {
    rehearsal.survey(Subjects::before(statements, &rehearsal.card()), baseline)
}

/// `earlier` is what the probes gave on production's schema.
pub fn after(
    statements: &[&Statement],
    mut earlier: Survey,
    rehearsal: &mut Rehearsal,
    baseline: &mut Baseline,
    observed: &mut Observed,
) -> Result<()> {
    if !rehearsal.is_whole() {
        return Ok(());
    }
    let (base, end) = (rehearsal.base(), rehearsal.card());
    let subjects = earlier.subjects.after(statements, &base, &end);
    let later = rehearsal.survey(subjects.clone(), baseline)?;

    // What no statement names was not probed before. That takes a database of its own, so it is done only where it can tell.
    let was_there =
        |subject: &str| base.relation(subject).is_some() || base.functions.contains_key(subject);
    let was_missed = |(probe, attempt): (&Probe, &Attempt)| {
        let may_differ = probe.sender != Sender::Migrator || is_remarkable(probe, &attempt.reply);
        may_differ && was_there(&probe.subject) && !earlier.subjects.contains(&probe.subject)
    };
    if later.attempts.iter().any(was_missed) {
        earlier = Rehearsal::on(baseline, rehearsal.recipe.before_migrations())?
            .survey(subjects, baseline)?;
    }

    let suspects = blame::Suspects::new(&observed.statements, &base, &end);
    let mut probes: BTreeSet<&Probe> = later.attempts.keys().collect();
    probes.extend(earlier.attempts.keys());
    for probe in probes {
        if probe.action.plain_form().is_some() && !later.attempts.contains_key(probe) {
            continue;
        }
        let Some(after) = attempt_in(&later, probe) else {
            continue;
        };
        let before = attempt_in(&earlier, probe);
        let is_new = !was_there(&probe.subject)
            && !matches!(
                probe.action,
                Action::RefreshConcurrently | Action::CountRows
            )
            || matches!(
                probe.action,
                Action::DrawKey(_) | Action::InsertOfWiderValue(_) | Action::DeleteOfParent(_)
            ) && earlier.subjects.contains(&probe.subject);
        let is_kept = match &before {
            Some(before) => {
                before.reply != after.reply || probe.action == Action::InsertOfRequiredColumns
            }
            None => is_new,
        };
        let is_our_doing = before.is_none()
            && matches!(after.reply, Reply::KeyInUse { .. })
            && was_set_by_the_history(probe, statements, [&base, &end], baseline);
        if is_kept && !is_our_doing {
            let culprit = blame::for_probe(probe, after.reply.error(), &suspects);
            observed.probes.push(ProbeResult {
                probe: probe.clone(),
                before,
                after,
                culprit,
            });
        }
    }
    for subject in later
        .unfinished()
        .chain(earlier.unfinished())
        .collect::<BTreeSet<_>>()
    {
        let action = if later.subjects.functions.contains(subject) {
            Action::Call
        } else {
            Action::Read
        };
        let probe = Probe {
            subject: subject.into(),
            sender: Sender::Migrator,
            action,
        };
        let after = Attempt {
            reply: Reply::LeftOut,
            of_rows: 0,
            unsupplied: Vec::new(),
        };
        observed.probes.push(ProbeResult {
            culprit: blame::for_probe(&probe, None, &suspects),
            probe,
            before: None,
            after,
        });
    }
    if !later.without_rows.is_empty() {
        let tables = code_list(&later.without_rows);
        observed.remarks.note(format!(
            "No write to these was probed, because no row could be invented: {tables}."
        ));
    }
    Ok(())
}

/// A `setval` of the history saw production's rows, and here it ran before any row was invented.
fn was_set_by_the_history(
    probe: &Probe,
    statements: &[&Statement],
    [base, end]: [&Card; 2],
    baseline: &Baseline,
) -> bool {
    let Action::DrawKey(column) = &probe.action else {
        return false;
    };
    let default = end
        .relation(&probe.subject)
        .and_then(|table| table.column(column)?.default.as_deref())
        .unwrap_or_default();
    let mut sequences = base
        .sequences
        .keys()
        .map(|sequence| name::last_part(sequence))
        .filter(|sequence| default.contains(sequence));
    let moves_one = statements
        .iter()
        .any(|statement| statement.calls("setval") || statement.has(Clause::Restart));
    base.relation(&probe.subject).is_some()
        && !moves_one
        && sequences.any(|sequence| baseline.history_has(&["setval", &sequence]))
}

fn is_remarkable(probe: &Probe, reply: &Reply) -> bool {
    match reply {
        Reply::Rows(rows) => {
            *rows == 0
                && matches!(
                    probe.action,
                    Action::Insert
                        | Action::Update
                        | Action::UpdateThatShows
                        | Action::Delete
                        | Action::DeleteOfParent(_)
                )
        }
        Reply::Refused(error) => !error.is_raised && !error.sqlstate.is_in(&["23503", "23505"]),
        Reply::KeyInUse { .. } | Reply::TimedOut => true,
        Reply::NoGrant | Reply::Unknown | Reply::LeftOut => false,
    }
}

/// A role without a grant is sent no probe, and an owner for whom row security is not forced reaches every row.
fn attempt_in(survey: &Survey, probe: &Probe) -> Option<Attempt> {
    if let Some(attempt) = survey.attempts.get(probe) {
        return Some(attempt.clone());
    }
    // A new trigger looks for values that the old one did not.
    if let Some(action) = probe.action.plain_form() {
        return survey
            .attempts
            .get(&Probe {
                action,
                ..probe.clone()
            })
            .cloned();
    }
    let of_migrator = survey.attempts.get(&Probe {
        sender: Sender::Migrator,
        ..probe.clone()
    })?;
    let read = survey.attempts.get(&Probe {
        sender: Sender::Migrator,
        action: Action::Read,
        ..probe.clone()
    });
    let of_rows = read
        .and_then(|read| read.reply.rows_reached())
        .unwrap_or(of_migrator.of_rows);
    let reply = match &probe.sender {
        Sender::Role(role) if survey.roles.contains(role) => Reply::NoGrant,
        Sender::Owner if probe.action == Action::Read => of_migrator.reply.clone(),
        _ => return None,
    };
    Some(Attempt {
        reply,
        of_rows,
        unsupplied: Vec::new(),
    })
}
