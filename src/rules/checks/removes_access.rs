use std::cmp::Ordering;

use crate::ledger::{Kind, RuleId};
use crate::rules::probe_reach::report_change_of_reach;
use crate::rules::{Check, Context, Rule};

pub const RULE: Rule = Rule {
    id: RuleId("removes-access"),
    page: include_str!("../../../docs/rules/removes-access.md"),
    needs: &[&[Kind::Probe]],
    checks: &[Check::IfItRan(check)],
};

fn check(context: &Context) {
    report_change_of_reach(context, Ordering::Less);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::{Action, Reply, Sender};
    use crate::rules::testing::Scenario;

    fn read(before: Reply, after: Reply) -> Scenario {
        Scenario::migration("CALL tidy()").probed(
            Sender::Role("app".into()),
            Action::Read,
            Some(before),
            after,
        )
    }

    #[test]
    fn a_role_that_reaches_fewer_rows_has_lost_access_and_one_that_reaches_more_has_gained_it() {
        assert_eq!(
            read(Reply::Rows(20), Reply::Rows(0)).finding(&RULE),
            "warning: As `app`, a client can no longer read rows of `public.orders`."
        );
        assert_eq!(
            read(Reply::Rows(20), Reply::NoGrant).marks(),
            "removes-access:warning"
        );
        assert_eq!(
            read(Reply::Rows(1), Reply::Rows(20)).marks(),
            "weakens-access:warning"
        );
        assert_eq!(read(Reply::Rows(0), Reply::NoGrant).marks(), "");
        assert_eq!(read(Reply::Unknown, Reply::NoGrant).marks(), "");
    }
}
