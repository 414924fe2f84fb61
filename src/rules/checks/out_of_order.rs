use crate::ledger::{Kind, RuleId, Severity, code};
use crate::rules::{Check, Claim, FileContext, FileEvent, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("out-of-order"),
    page: include_str!("../../../docs/rules/out-of-order.md"),
    needs: &[&[Kind::History]],
    checks: &[Check::File(check)],
};

fn check(context: &FileContext) {
    context.each(context.events(), |event| match event {
        FileEvent::SortsBefore { other, refused_by: Some(tool) } => {
            let message = format!(
                "It sorts before {}, which is already on the base branch, so by default {tool} refuses it or never runs it.",
                code(other)
            );
            context.report(Claim::new(Severity::Blocking, THE_STATEMENT, message));
        }
        FileEvent::SortsBefore { other, refused_by: None } => {
            let message = format!(
                "It sorts before {}, which is already on the base branch, so it may be skipped or run in another order.",
                code(other)
            );
            context.report(Claim::new(Severity::Warning, THE_STATEMENT, message));
        }
        FileEvent::SameVersionAs(other) => {
            let message =
                format!("It has the same version as {}, so one of the two will be refused or skipped.", code(other));
            context.report(Claim::new(Severity::Blocking, THE_STATEMENT, message));
        }
        _ => {}
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::marks_of_file;

    fn earlier(refused_by: Option<&'static str>) -> FileEvent {
        FileEvent::SortsBefore {
            other: "2_b.sql".into(),
            refused_by,
        }
    }

    #[test]
    fn an_earlier_version_warns_unless_the_tool_refuses_it_and_the_same_version_blocks() {
        assert_eq!(marks_of_file("", earlier(Some("goose"))), "out-of-order");
        assert_eq!(marks_of_file("", earlier(None)), "out-of-order:warning");
        assert_eq!(
            marks_of_file("", FileEvent::SameVersionAs("2_b.sql".into())),
            "out-of-order"
        );
    }

    #[test]
    fn a_waiver_anywhere_in_the_file_covers_it() {
        let text = "SELECT 1;\n-- sqlvouch: allow out-of-order the runner takes any order\n";
        assert_eq!(marks_of_file(text, earlier(None)), "out-of-order:note");
    }
}
