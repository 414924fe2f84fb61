use crate::ledger::{Kind, RuleId, Severity};
use crate::rules::{Check, Claim, EditOutcome, FileContext, FileEvent, Rule, THE_STATEMENT};

pub const RULE: Rule = Rule {
    id: RuleId("edited-history"),
    page: include_str!("../../../docs/rules/edited-history.md"),
    needs: &[&[Kind::History]],
    checks: &[Check::File(check)],
};

fn check(context: &FileContext) {
    context.each(context.events(), |event| {
        let FileEvent::Edited {
            is_removed,
            outcome,
            checksummed_by,
        } = event
        else {
            return;
        };
        let verb = if *is_removed {
            "renamed or removed"
        } else {
            "changed"
        };
        let mut message = format!(
            "This migration is already on the base branch, and is {verb}. {}",
            effect(outcome)
        );
        if let Some(tool) = checksummed_by {
            message +=
                &format!(" The checksums that {tool} keeps will object where it has been applied.");
        }
        let is_harmless = matches!(outcome, EditOutcome::Repaired)
            || matches!(outcome, EditOutcome::SameSchema) && checksummed_by.is_none();
        let severity = if is_harmless {
            Severity::Warning
        } else {
            Severity::Blocking
        };
        context.report(Claim::new(severity, THE_STATEMENT, message));
    });
}

fn effect(outcome: &EditOutcome) -> String {
    match outcome {
        EditOutcome::SameSchema => "The new history reaches the same schema.".into(),
        EditOutcome::Repaired => {
            "The old history did not replay and the new one does, so this is a repair.".into()
        }
        EditOutcome::Differs(difference) => {
            format!("A database that has run it will never get the difference: {difference}.")
        }
        EditOutcome::Fails(cause) => format!("The new history does not replay: {cause}."),
        EditOutcome::NotTried => "A database that has run it will not run it again.".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::marks_of_file;

    #[test]
    fn an_edit_blocks_unless_it_is_shown_to_be_harmless() {
        let marks = |outcome| {
            marks_of_file(
                "",
                FileEvent::Edited {
                    is_removed: false,
                    outcome,
                    checksummed_by: None,
                },
            )
        };
        assert_eq!(marks(EditOutcome::SameSchema), "edited-history:warning");
        assert_eq!(marks(EditOutcome::Repaired), "edited-history:warning");
        assert_eq!(marks(EditOutcome::NotTried), "edited-history");
        assert_eq!(
            marks(EditOutcome::Differs("a column".into())),
            "edited-history"
        );
    }
}
