use crate::ledger::code_list;
use crate::ledger::{Kind, RuleId, Severity, code};
use crate::observation::Hazard;
use crate::observation::{ServerError, SqlState};
use crate::rules::{Check, Claim, Context, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("silent-skip"),
    page: include_str!("../../../docs/rules/silent-skip.md"),
    needs: &[&[Kind::Comparison, Kind::ServerNotice]],
    checks: &[
        Check::EveryStatement(check),
        Check::IfItRan(rows_that_a_policy_hides),
    ],
};

fn check(context: &Context) {
    context.each(context.notices(), |notice| {
        if !is_silent(notice) || context.is_a_harmless_skip(notice) {
            return;
        }
        let effect = if notice.sqlstate == SqlState::NAME_TOO_LONG {
            "A name is cut to 63 bytes"
        } else {
            "It leaves an object as it is, whatever this definition says"
        };
        context.report(Claim::new(
            Severity::Warning,
            THE_STATEMENT,
            format!("{effect}: {}.", code(&notice.message)),
        ));
    });
}

/// Whether a notice says that the server did something else than it was told.
pub fn is_silent(notice: &ServerError) -> bool {
    // A schema or an extension that is already there cannot differ from the one that was asked for.
    let is_harmless =
        notice.message.starts_with("extension ") || notice.message.starts_with("schema ");
    notice.sqlstate == SqlState::NAME_TOO_LONG || notice.tells_of_a_skip() && !is_harmless
}

fn rows_that_a_policy_hides(context: &Context) {
    context.each(context.contrasts(Hazard::RowSecurity), |contrast| {
        let message = format!("Row security is forced on {}, so the owner sees only what the policies let through. Run as such an owner, {}.", code_list(&contrast.objects), contrast.otherwise);
        let advice = "Put `NO FORCE ROW LEVEL SECURITY` before the write and `FORCE` after it, in one transaction. \
                      If your migrations run as a role with `BYPASSRLS`, waive this.";
        context.report(Claim::new(Severity::Warning, &contrast.objects, message).with_advice(advice));
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::Scenario;

    #[test]
    fn a_skipped_table_may_differ_and_a_skipped_schema_cannot() {
        for (state, message, marks) in [
            (
                "42P07",
                "relation \"orders\" already exists, skipping",
                "silent-skip:warning",
            ),
            (
                "42622",
                "identifier \"long\" will be truncated to \"lo\"",
                "silent-skip:warning",
            ),
            ("42P06", "schema \"app\" already exists, skipping", ""),
            ("00000", "table \"old\" does not exist, skipping", ""),
        ] {
            let notice = ServerError::new(SqlState::new(state), message);
            let scenario = Scenario::migration("CALL tidy()")
                .observed(|observation| observation.notices.push(notice));
            assert_eq!(scenario.marks(), marks, "{message}");
        }
    }
}
