use std::cmp::Ordering;

use crate::card::Relation;
use crate::ledger::{Kind, RuleId, Severity, code};
use crate::observation::{Action, Change, Noun, Reply, Transition};
use crate::rules::probe_reach::report_change_of_reach;
use crate::rules::{Check, Claim, Context, Rule, describe_sender};

pub const RULE: Rule = Rule {
    id: RuleId("weakens-access"),
    page: include_str!("../../../docs/rules/weakens-access.md"),
    needs: &[&[Kind::SchemaChange, Kind::Probe]],
    checks: &[
        Check::EveryStatement(check),
        Check::IfItRan(roles_that_reach_more),
        Check::IfItRan(new_and_open_to_anyone),
    ],
};

fn check(context: &Context) {
    context.each(context.changes(), |change| {
        if let Some(message) = weakness(context, change) {
            let advice = match change.noun {
                Noun::Function => {
                    "Give the function `SET search_path = ''`, and write the schema before each name in it."
                }
                Noun::Table => "Keep row security on, and add a policy for the role that needs more.",
                _ => "Name the roles that need the access.",
            };
            context.report(Claim::new(Severity::Warning, [change.object()], message).with_advice(advice));
        }
    });
}

fn roles_that_reach_more(context: &Context) {
    report_change_of_reach(context, Ordering::Greater);
}

/// A platform's default grants open a new table to its anonymous role, and only row security closes it again.
fn new_and_open_to_anyone(context: &Context) {
    context.each(context.probes(), |result| {
        let has_read =
            result.probe.action == Action::Read && matches!(result.after.reply, Reply::Rows(1..));
        if result.before.is_some() || !has_read || !context.is_anonymous(&result.probe.sender) {
            return;
        }
        let Some(relation) = context.relation_named(&result.probe.subject).end else {
            return;
        };
        let has_callers_rights = relation
            .options
            .iter()
            .any(|option| option.starts_with("security_invoker"));
        if relation.row_security || has_callers_rights {
            return;
        }
        let (subject, role) = (
            code(&result.probe.subject),
            describe_sender(&result.probe.sender),
        );
        let (cause, advice) = if relation.query.is_some() {
            (
                "It reads its tables with its owner's rights",
                "Create the view `WITH (security_invoker)`.",
            )
        } else {
            (
                "It has no row security",
                "Enable row security on it, with a policy for each role that needs its rows.",
            )
        };
        let message = format!(
            "The new {subject} is open to {role}, which is anyone who has the public key. {cause}."
        );
        context.report(
            Claim::new(Severity::Warning, [&result.probe.subject], message).with_advice(advice),
        );
    });
}

/// Only what is still so at the end of the pull request.
fn weakness(context: &Context, change: &Change) -> Option<String> {
    let object = code(change.object());
    match (change.noun, &change.transition) {
        (Noun::Table, Transition::Altered) => {
            let table = context.changed_relation(change);
            let (before, after, end) = (table.before?, table.after?, table.end?);
            let is_turned_off =
                |flag: fn(&Relation) -> bool| flag(before) && !flag(after) && !flag(end);
            if is_turned_off(|table| table.row_security) {
                Some(format!("It turns off row security on {object}."))
            } else if is_turned_off(|table| table.force_row_security) {
                Some(format!(
                    "It turns off row security on {object} for its owner."
                ))
            } else {
                None
            }
        }
        (Noun::Policy, Transition::Added | Transition::Altered) => {
            let policy = context
                .changed_relation(change)
                .end?
                .policies
                .get(change.member())?;
            admits_everyone(policy)
                .then(|| format!("The policy {object} admits everyone: {}.", code(policy)))
        }
        (Noun::Privilege, _) if change.owner == "PUBLIC" => Some(format!(
            "It grants {} to `PUBLIC`, which is every role.",
            code(change.member())
        )),
        (Noun::Function, Transition::Added | Transition::Altered) => {
            let function = context.function(&change.owner_after).end?;
            let message = format!(
                "{object} runs with its owner's rights and has no fixed `search_path`, so a caller can make it run other code."
            );
            (function.security_definer && !function.fixed_search_path).then_some(message)
        }
        _ => None,
    }
}

/// The policy is in the server's own spelling, such as `AS PERMISSIVE FOR ALL TO PUBLIC USING (true)`.
fn admits_everyone(policy: &str) -> bool {
    let clause = if policy.contains("USING (") {
        "USING"
    } else {
        "WITH CHECK"
    };
    let without_double_brackets = policy.replace("((", "(");
    let is_always_true = ["true", "1 = 1"]
        .iter()
        .any(|all| without_double_brackets.contains(&format!("{clause} ({all})")));
    is_always_true && policy.contains(" TO PUBLIC") && !policy.starts_with("AS RESTRICTIVE")
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::Scenario;

    #[test]
    fn a_policy_is_open_when_it_is_permissive_public_and_always_true() {
        for (policy, marks) in [
            (
                "AS PERMISSIVE FOR ALL TO PUBLIC USING (true)",
                "weakens-access:warning",
            ),
            (
                "AS PERMISSIVE FOR INSERT TO PUBLIC WITH CHECK ((1 = 1))",
                "weakens-access:warning",
            ),
            (
                "AS PERMISSIVE FOR ALL TO PUBLIC USING ((id = 1)) WITH CHECK (true)",
                "",
            ),
            ("AS PERMISSIVE FOR ALL TO admin USING (true)", ""),
            ("AS RESTRICTIVE FOR ALL TO PUBLIC USING (true)", ""),
        ] {
            let scenario = Scenario::migration("CALL tidy()").altering("public.orders", |table| {
                drop(table.policies.insert("p".into(), policy.into()))
            });
            assert_eq!(scenario.marks(), marks, "{policy}");
        }
    }
}
