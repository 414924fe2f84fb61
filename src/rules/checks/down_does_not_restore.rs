use crate::ledger::{Kind, RuleId, Severity};
use crate::rules::{Check, Claim, FileContext, FileEvent, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("down-does-not-restore"),
    page: include_str!("../../../docs/rules/down-does-not-restore.md"),
    needs: &[&[Kind::DownResult]],
    checks: &[Check::File(check)],
};

fn check(context: &FileContext) {
    context.each(context.events(), |event| {
        if let FileEvent::DownFault(fault) = event {
            context.report(Claim::new(
                Severity::Warning,
                THE_STATEMENT,
                format!("The down migration {fault}."),
            ));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::marks_of_file;

    #[test]
    fn a_faulty_down_migration_never_blocks() {
        assert_eq!(
            marks_of_file("", FileEvent::DownFault("fails".into())),
            "down-does-not-restore:warning"
        );
    }
}
