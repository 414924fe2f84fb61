use crate::card::name;
use crate::ledger::{Kind, Question, RuleId, Severity, code, code_list};
use crate::observation::Hazard;
use crate::observation::{Action, ProbeResult, Reply, Sender};
use crate::rules::probe_faults::{Fault, describe_group, each_group};
use crate::rules::{Check, Claim, Context, Rule, describe_probe, waiver};
use crate::sql::plpgsql::Body;

pub const RULE: Rule = Rule {
    id: RuleId("fails-afterwards"),
    page: include_str!("../../../docs/rules/fails-afterwards.md"),
    needs: &[&[Kind::Comparison, Kind::Probe]],
    checks: &[
        Check::IfItRan(probes_that_fail),
        Check::IfItRan(writes_that_store_nothing),
        Check::IfItRan(sequences_that_are_behind),
        Check::IfItRan(probes_without_an_answer),
        Check::IfItRan(updates_that_are_undone),
        Check::IfItRan(cascades_that_are_stopped),
        Check::IfItRan(what_rests_on_old_answers),
    ],
};

fn probes_that_fail(context: &Context) {
    let doubt = " The invented values may be the cause.";
    for (fault, severity, doubt) in [
        (Fault::Certain, Severity::Blocking, ""),
        (Fault::Likely, Severity::Warning, doubt),
    ] {
        each_group(context, fault, |error, group| {
            let doubt = if error.sqlstate.is_in(&["42501"]) {
                ""
            } else {
                doubt
            };
            let message = format!(
                "It succeeds, and then {} fails with {} ({}).{doubt}",
                describe_group(group),
                code(&error.message),
                error.sqlstate
            );
            context.report(Claim::new(
                severity,
                group.iter().map(|result| &result.probe.subject),
                message,
            ));
        });
    }
    each_group(context, Fault::PerhapsAGap, |error, group| {
        context.ask(Question {
            name: format!("{}_probe", group[0].probe.subject),
            text: format!(
                "Does production have what is missing here? Afterwards {} fails with {} ({}), and rehearsal may lack more than production does.",
                describe_group(group),
                code(&error.message),
                error.sqlstate
            ),
            ..Question::default()
        });
    });
}

fn probes_without_an_answer(context: &Context) {
    let hold = |name: String, text: String| {
        context.ask(Question {
            name,
            deciding: true,
            text,
            line: Some(waiver::line(RULE.id)),
            ..Question::default()
        });
    };
    context.each(context.probes(), |result| {
        // A new function may wait or loop on purpose, or because of the invented arguments.
        let should_end = result.worked_before()
            || result.before.is_none() && result.probe.action != Action::Call;
        if result.after.reply == Reply::TimedOut && should_end {
            let text = format!(
                "Does {} still end? After the change it met the deadline twice.",
                describe_probe(&result.probe)
            );
            hold(format!("{}_deadline", result.probe.subject), text);
        }
    });
    let left_out = context.keep(context.probes(), |result| {
        (result.after.reply == Reply::LeftOut).then_some(&result.probe.subject)
    });
    if !left_out.is_empty() {
        let text = format!(
            "Do reads, writes and calls of {} still work? The probes ran into a limit before they came there. \
             Make the change in smaller parts.",
            code_list(left_out)
        );
        hold(format!("{}_probes", context.statement().place()), text);
    }
}

/// A `BEFORE` trigger that returns null drops the row without an error. One that writes elsewhere first means to.
fn writes_that_store_nothing(context: &Context) {
    context.each(context.probes(), |result| {
        let verb = match result.probe.action {
            Action::Insert => "INSERT",
            Action::Update => "UPDATE",
            Action::Delete => "DELETE",
            _ => return,
        };
        let did_before = result
            .before
            .as_ref()
            .is_none_or(|before| before.reply == Reply::Rows(1));
        if result.probe.sender != Sender::Migrator
            || result.after.reply != Reply::Rows(0)
            || !did_before
        {
            return;
        }
        let bodies: Vec<Body> = context
            .trigger_functions(&result.probe.subject, verb)
            .into_iter()
            .map(Body::of_function)
            .collect();
        if bodies.is_empty() {
            return;
        }
        if bodies
            .iter()
            .flat_map(|body| &body.steps)
            .any(|step| step.changes_something())
        {
            return report_diverted_insert(context, result);
        }
        let may_depend_on_values = bodies.iter().any(Body::has_branches);
        let doubt = if may_depend_on_values {
            " The invented values may be the cause."
        } else {
            ""
        };
        let message = format!(
            "It succeeds, and then {} has no effect, because a trigger returns null.{doubt}",
            describe_probe(&result.probe)
        );
        let severity = if may_depend_on_values {
            Severity::Warning
        } else {
            Severity::Blocking
        };
        context.report(Claim::new(severity, [&result.probe.subject], message));
    });
}

/// A trigger that routes rows to other tables must return null, and an ORM then gets no key for its new row.
fn report_diverted_insert(context: &Context, result: &ProbeResult) {
    if result.probe.action == Action::Insert && result.worked_before() {
        let message = format!(
            "It succeeds, and then {} counts no row and `RETURNING` gives none, because a trigger writes the row elsewhere.",
            describe_probe(&result.probe)
        );
        let advice = "Check that no client reads the new key or the count. Declarative partitions route rows and still return them.";
        context.report(
            Claim::new(Severity::Warning, [&result.probe.subject], message).with_advice(advice),
        );
    }
}

fn sequences_that_are_behind(context: &Context) {
    context.each(context.probes(), |result| {
        let (Action::DrawKey(column), Reply::KeyInUse { next, is_itself_taken }) = (&result.probe.action, &result.after.reply) else {
            return;
        };
        // After such a fault it is rehearsal that has moved the sequence or the rows.
        if result.before.is_some() && !result.worked_before() || context.data_fault().is_some() {
            return;
        }
        let key = code(name::member(&result.probe.subject, column));
        // The keys of a new table are the pull request's own, and a table that has rows has had its first key.
        let claim = if *is_itself_taken && (is_new_table(context, result) || *next == 1) {
            Claim::new(Severity::Blocking, [&result.probe.subject], format!("It leaves the sequence of {key} behind its rows, so the next insert draws a key that is taken."))
        } else {
            let message = format!("It leaves the sequence of {key} at {next}, so inserts fail once they draw a key that is taken. In rehearsal there is a higher one.");
            Claim::new(Severity::Warning, [&result.probe.subject], message)
        };
        context.report(claim);
    });
}

fn is_new_table(context: &Context, result: &ProbeResult) -> bool {
    context.relation_named(&result.probe.subject).base.is_none()
}

/// A `BEFORE` trigger that returns `OLD` stores the row as it was, and the client is told that it was updated.
fn updates_that_are_undone(context: &Context) {
    context.each(context.probes(), |result| {
        let did_before = result.before.as_ref().is_none_or(|before| before.reply == Reply::Rows(1));
        if result.probe.action != Action::UpdateThatShows || result.after.reply != Reply::Rows(0) || !did_before {
            return;
        }
        if context.probe_of(&result.probe.subject, &Action::Update).is_none_or(|plain| plain.after.reply == Reply::Rows(1)) {
            let message = format!("It succeeds, and then an update of {} reports success and leaves the row as it was, because a trigger puts the old values back.", code(&result.probe.subject));
            context.report(Claim::new(Severity::Warning, [&result.probe.subject], message).with_advice("Have the trigger's function return `NEW`."));
        }
    });
}

fn cascades_that_are_stopped(context: &Context) {
    context.each(context.probes(), |result| {
        let did_before = result.before.as_ref().is_none_or(|before| before.reply == Reply::Rows(1));
        if matches!(result.probe.action, Action::DeleteOfParent(_)) && result.after.reply == Reply::Rows(0) && did_before {
            let message = format!(
                "It succeeds, and then {} leaves rows whose parent is gone, because a trigger keeps them.",
                describe_probe(&result.probe)
            );
            let advice = "Let the trigger return `OLD` where the parent is gone, or make the foreign key refuse the delete.";
            context.report(Claim::new(Severity::Warning, [&result.probe.subject], message).with_advice(advice));
        }
    });
}

fn what_rests_on_old_answers(context: &Context) {
    context.each(context.contrasts(Hazard::StaleAnswers), |contrast| {
        let message = format!(
            "The function gives other answers, and {} still rests on the old ones: {}, and {}. Reads and writes of such rows go wrong.",
            code_list(&contrast.objects),
            contrast.usual,
            contrast.otherwise
        );
        let advice = "Give the new function a new name, and build the index, the check or the column again on that.";
        context.report(Claim::new(Severity::Warning, &contrast.objects, message).with_advice(advice));
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::{ServerError, SqlState};
    use crate::rules::Completeness;
    use crate::rules::testing::Scenario;

    fn refused(sqlstate: &str, message: &str) -> Reply {
        Reply::Refused(Box::new(ServerError::new(SqlState::new(sqlstate), message)))
    }

    fn update(before: Option<Reply>, after: Reply) -> Scenario {
        Scenario::migration("CALL tidy()").probed(Sender::Migrator, Action::Update, before, after)
    }

    #[test]
    fn an_error_that_no_value_could_avoid_blocks() {
        let scenario = update(Some(Reply::Rows(1)), refused("42703", "no field"));
        assert_eq!(
            scenario.finding(&RULE),
            "blocking: It succeeds, and then an update of `public.orders` fails with `no field` (42703)."
        );
        assert!(
            scenario
                .cited(&RULE)
                .contains(&"probe public.orders".to_owned())
        );
        assert_eq!(
            update(None, refused("42703", "no field")).marks(),
            "fails-afterwards"
        );
    }

    #[test]
    fn an_error_that_values_may_cause_counts_only_where_the_probe_worked_before() {
        assert_eq!(
            update(Some(Reply::Rows(1)), refused("22P02", "bad input")).marks(),
            "fails-afterwards:warning"
        );
        assert_eq!(update(None, refused("22P02", "bad input")).marks(), "");
        assert_eq!(
            update(
                Some(refused("22P02", "bad input")),
                refused("42703", "no field")
            )
            .marks(),
            ""
        );
    }

    #[test]
    fn a_probe_that_ends_no_more_or_is_left_out_holds_the_statement() {
        assert_eq!(
            update(Some(Reply::Rows(1)), Reply::TimedOut).marks(),
            "held"
        );
        assert_eq!(update(Some(Reply::Rows(1)), Reply::LeftOut).marks(), "held");
        assert_eq!(update(Some(Reply::TimedOut), Reply::TimedOut).marks(), "");
    }

    #[test]
    fn what_may_lie_in_a_gap_is_a_question() {
        let mut scenario = update(
            Some(Reply::Rows(1)),
            refused("42883", "function http_post() does not exist"),
        );
        scenario.completeness = Completeness::HasGaps;
        assert_eq!(scenario.marks(), "");
        assert!(
            scenario
                .questions()
                .contains("Does production have what is missing here?")
        );
    }
}
