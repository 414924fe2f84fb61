use crate::ledger::{Kind, RuleId, Severity, code_list};
use crate::observation::{Noun, Transition};
use crate::rules::{Check, Claim, Context, Rule, waiver};

pub const RULE: Rule = Rule {
    id: RuleId("drops-data"),
    page: include_str!("../../../docs/rules/drops-data.md"),
    needs: &[&[Kind::SchemaChange, Kind::TableWork]],
    checks: &[Check::EveryStatement(check)],
};

fn check(context: &Context) {
    let dropped = |noun| {
        context.keep(context.changes(), |change| {
            let is_lost = change.is(noun, &Transition::Dropped) && context.is_of_existing_table(change);
            is_lost.then(|| change.object())
        })
    };
    let truncated = context.keep(context.table_uses(), |usage| usage.truncated.then(|| usage.table.clone()));
    let losses = [
        ("drops the table", dropped(Noun::Table)),
        ("drops the column", dropped(Noun::Column)),
        ("empties the table", truncated),
    ];
    let mut parts = Vec::new();
    for (what, objects) in losses.iter().filter(|(_, objects)| !objects.is_empty()) {
        let plural = if objects.len() > 1 { "s" } else { "" };
        parts.push(format!("{what}{plural} {}", code_list(objects)));
    }
    if parts.is_empty() {
        return;
    }
    let message = format!("It {}, and the data is gone for good.", parts.join(" and "));
    let mut claim = Claim::new(Severity::Blocking, losses.iter().flat_map(|(_, objects)| objects), message);
    if context.takes_waivers() {
        claim = claim.with_snippet(waiver::line(RULE.id));
    }
    context.report(claim);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::Scenario;

    fn drop_of_bio(sql: &str) -> Scenario {
        Scenario::migration(sql)
            .altering("public.customers", |table| table.columns.retain(|column| column.name != "bio"))
    }

    #[test]
    fn a_dropped_column_blocks_until_it_is_waived_with_a_reason() {
        assert_eq!(
            drop_of_bio("CALL tidy()").finding(&RULE),
            "blocking: It drops the column `public.customers.bio`, and the data is gone for good."
        );
        assert_eq!(drop_of_bio("-- sqlvouch: allow drops-data unused\nCALL tidy()").marks(), "drops-data:note");
        assert_eq!(drop_of_bio("-- sqlvouch: allow drops-data\nCALL tidy()").marks(), "drops-data");
    }

    #[test]
    fn a_truncated_table_has_lost_its_data_and_a_dropped_view_had_none() {
        let truncation =
            Scenario::migration("TRUNCATE imports").using("public.imports", |usage| usage.truncated = true);
        assert_eq!(truncation.marks(), "drops-data");
        assert_eq!(
            Scenario::migration("CALL tidy()").changing(|card| card.views.clear()).marks(),
            "breaks-clients:warning"
        );
    }
}
