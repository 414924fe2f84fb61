use crate::card::name;
use crate::ledger::{Kind, RuleId, Severity, code};
use crate::observation::{Action, Noun, Reply, Transition};
use crate::rules::{Check, Claim, Context, Rule};

pub const RULE: Rule = Rule {
    id: RuleId("changes-values"),
    page: include_str!("../../../docs/rules/changes-values.md"),
    needs: &[&[Kind::AwkwardRow, Kind::Probe, Kind::SchemaChange]],
    checks: &[
        Check::IfItRan(values_that_are_rounded_or_cut),
        Check::IfItRan(names_that_pass_to_another),
    ],
};

fn values_that_are_rounded_or_cut(context: &Context) {
    context.each(context.value_changes(), |change| {
        let column = change.column.column().unwrap_or_default();
        if super::drops_data::replaces_values_of(context, &column) {
            return;
        }
        let message = format!(
            "It changes values of {} without an error: {}.",
            code(&change.column),
            change.example()
        );
        context.report(Claim::new(Severity::Warning, [&change.column], message));
    });
}

/// It is a usual last step to rename a column or a table away and give its name to a copy. That is reported only where the
/// copy is seen to hold nothing, or where two names change places.
fn names_that_pass_to_another(context: &Context) {
    context.each(context.changes(), |change| {
        if !matches!((change.noun, &change.transition), (Noun::Column | Noun::Table, Transition::Renamed(_))) {
            return;
        }
        let table = context.relation_named(&change.owner);
        let (Some(base), Some(end)) = (table.base, table.end) else { return };
        let (action, has_changed_places) = if change.noun == Noun::Table {
            if base.id != change.owner_id || end.id == base.id {
                return;
            }
            (Action::CountRows, false)
        } else {
            let (Some(old), Some(new)) = (base.column(change.member()), end.column(change.member())) else { return };
            if Some(old.id) != change.column_id || new.id == old.id || end.id != base.id {
                return;
            }
            let names = (base.column_by_id(new.id), end.column_by_id(old.id));
            (Action::CountValues(old.name.clone()), matches!(names, (Some(had), Some(has)) if had.name == has.name))
        };
        let is_empty = context.probe_of(&change.owner, &action).is_some_and(|result| {
            let most_if_unfilled = i64::from(action != Action::CountRows);
            result.worked_before() && matches!(result.after.reply, Reply::Rows(count) if count <= most_if_unfilled)
        });
        let object = if change.noun == Noun::Table {
            change.owner.clone()
        } else {
            name::member(&change.owner, change.member())
        };
        let what = if is_empty { "one that has none of its values" } else { "another" };
        if is_empty || has_changed_places {
            let message = format!(
                "It gives the name of the {} {} to {what}, and code that uses the name gets no error.",
                change.noun,
                code(&object)
            );
            context.report(Claim::new(Severity::Warning, [object], message));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::ValueChange;
    use crate::rules::testing::{Scenario, column};

    #[test]
    fn values_that_become_one_are_shown() {
        let change = ValueChange {
            column: "public.orders.total".into(),
            before: vec!["0.11".into(), "0.12".into()],
            after: Some("0".into()),
        };
        let scenario = Scenario::migration("CALL tidy()")
            .observed(|observation| observation.row_trials.value_changes.push(change));
        assert_eq!(
            scenario.finding(&RULE),
            "warning: It changes values of `public.orders.total` without an error: `0.11` and `0.12` both become `0`."
        );
    }

    #[test]
    fn two_columns_that_change_places_are_reported() {
        let scenario = Scenario::migration("CALL tidy()").altering("public.customers", |table| {
            column(table, "city").name = "spare".into();
            column(table, "bio").name = "city".into();
            column(table, "spare").name = "bio".into();
        });
        assert_eq!(scenario.marks(), "changes-values:warning");
    }
}
