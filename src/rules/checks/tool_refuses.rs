use crate::ledger::{Kind, RuleId, Severity};
use crate::rules::{Check, Claim, FileContext, FileEvent, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("tool-refuses"),
    page: include_str!("../../../docs/rules/tool-refuses.md"),
    needs: &[&[Kind::History]],
    checks: &[Check::File(check)],
};

fn check(context: &FileContext) {
    context.each(context.events(), |event| {
        if let FileEvent::Refused(reason) = event {
            context.report(Claim::new(Severity::Blocking, THE_STATEMENT, reason));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::marks_of_file;

    #[test]
    fn it_blocks_unless_it_is_waived() {
        let marks = |text| marks_of_file(text, FileEvent::Refused("goose refuses it.".into()));
        assert_eq!(marks(""), "tool-refuses");
        assert_eq!(
            marks("-- sqlvouch: allow tool-refuses our own runner takes it"),
            "tool-refuses:note"
        );
    }
}
