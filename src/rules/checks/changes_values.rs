use std::collections::BTreeSet;

use crate::analysis::graph;
use crate::card::Type;
use crate::card::name;
use crate::ledger::code_list;
use crate::ledger::{Kind, RuleId, Severity, code};
use crate::observation::Hazard;
use crate::observation::{Action, Noun, Reply, Transition};
use crate::rules::{Check, Claim, Context, Rule};

pub const RULE: Rule = Rule {
    id: RuleId("changes-values"),
    page: include_str!("../../../docs/rules/changes-values.md"),
    needs: &[&[
        Kind::Comparison,
        Kind::AwkwardRow,
        Kind::Probe,
        Kind::SchemaChange,
    ]],
    checks: &[
        Check::IfItRan(values_that_are_rounded_or_cut),
        Check::IfItRan(names_that_pass_to_another),
        Check::IfItRan(values_that_follow_the_time_zone),
        Check::IfItRan(values_that_become_null),
        Check::IfItRan(times_that_a_backfill_replaces),
        Check::IfItRan(clock_that_is_frozen),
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
        let has_fewer = action == Action::CountRows && context.probe_of(&change.owner, &action).is_some_and(|result| {
            matches!((result.before.as_ref().map(|before| &before.reply), &result.after.reply), (Some(Reply::Rows(had)), Reply::Rows(has)) if has < had)
        });
        let what = if has_fewer && !is_empty { "one that has only some of its rows" } else { what };
        if is_empty || has_fewer || has_changed_places {
            let message = format!(
                "It gives the name of the {} {} to {what}, and code that uses the name gets no error.",
                change.noun,
                code(&object)
            );
            context.report(Claim::new(Severity::Warning, [object], message));
        }
    });
}

fn values_that_follow_the_time_zone(context: &Context) {
    context.each(context.contrasts(Hazard::OtherTimeZone), |contrast| {
        let message = format!("What it stores in {} depends on the session's time zone: {}, and {}.", code_list(&contrast.objects), contrast.usual, contrast.otherwise);
        let advice = "Name the zone of the stored values, as in `USING created_at AT TIME ZONE 'UTC'`, or start with `SET timezone = 'UTC';`. \
                      If production's sessions and its stored values share one zone, record the fact `time_zone database UTC`.";
        context.report(Claim::new(Severity::Warning, &contrast.objects, message).with_advice(advice));
    });
}

fn values_that_become_null(context: &Context) {
    context.each(context.contrasts(Hazard::NulledValues), |contrast| {
        let message = format!("It turns values of {} into nulls without an error: {}, and {}.", code_list(&contrast.objects), contrast.usual, contrast.otherwise);
        let advice = "Keep the old value with `ELSE` or `coalesce`, or leave those rows out with `WHERE`. If they are meant to be null, write `NULL` out.";
        context.report(Claim::new(Severity::Warning, &contrast.objects, message).with_advice(advice));
    });
}

fn times_that_a_backfill_replaces(context: &Context) {
    context.each(context.contrasts(Hazard::StampedRows), |contrast| {
        let message = format!(
            "It fills only new columns, and a trigger replaces {} in every row: {}, and {}.",
            code_list(&contrast.objects), contrast.usual, contrast.otherwise
        );
        let advice = "If those times matter, make the trigger pass over this update, as with `UPDATE OF` and the old columns.";
        context.report(Claim::new(Severity::Warning, &contrast.objects, message).with_advice(advice));
    });
}

/// The server reads `'now'` when it parses a definition, and stores the constant that it got.
fn clock_that_is_frozen(context: &Context) {
    let Some(word) = context.statement().word_for_the_present() else {
        return;
    };
    context.each(context.changes(), |change| {
        let [before, after, end] = match change.noun {
            Noun::Table | Noun::View => {
                let versions = context.changed_relation(change);
                [versions.before, versions.after, versions.end].map(|relation| times_in(relation.into_iter().flat_map(graph::definitions)))
            }
            Noun::Type => {
                let versions = context.type_named(&change.owner_after);
                [versions.before, versions.after, versions.end].map(|domain| times_in(domain.into_iter().flat_map(definitions_of_domain)))
            }
            _ => return,
        };
        let is_written = |time: &String| context.statement().strings().any(|string| string.contains(time));
        if (&after & &end).difference(&before).any(|time| !is_written(time)) {
            let message = format!("The server reads {} once, so the definition of {} keeps the time at which the migration ran.", code(format!("'{word}'")), code(change.object()));
            context.report(Claim::new(Severity::Warning, [change.object()], message).with_advice("Write `now()` or `current_date`, without quotes."));
        }
    });
}

fn definitions_of_domain(domain: &Type) -> impl Iterator<Item = &str> {
    let checks = domain
        .constraints
        .values()
        .map(|check| check.definition.as_str());
    checks.chain(domain.default.as_deref())
}

/// The dates and times that stand as constants in some definitions.
fn times_in<'a>(definitions: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let constant = regex::regex!(r"'(\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d)[^']*'::(?:date|time)");
    let found = definitions.flat_map(|text| constant.captures_iter(text));
    found.map(|found| found[1].to_owned()).collect()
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
