use crate::card::keys::ForeignKey;
use crate::ledger::{Kind, RuleId, Severity, code, code_list};
use crate::observation::{Change, Noun, Transition};
use crate::rules::{Check, Claim, Context, Rule};

pub const RULE: Rule = Rule {
    id: RuleId("unindexed-foreign-key"),
    page: include_str!("../../../docs/rules/unindexed-foreign-key.md"),
    needs: &[&[Kind::SchemaChange], &[Kind::IndexList]],
    checks: &[Check::EveryStatement(check)],
};

fn check(context: &Context) {
    context.each(context.changes(), |change| {
        let Some(key) = new_unindexed_key(context, change) else {
            return;
        };
        let message = format!(
            "No index on {} leads with {}, so each delete from {} reads that whole table.",
            code(&change.owner_after),
            code_list(&key.columns),
            code(&key.parent)
        );
        context.report(Claim::new(
            Severity::Warning,
            [&change.owner_after],
            message,
        ));
    });
}

fn new_unindexed_key(context: &Context, change: &Change) -> Option<ForeignKey> {
    if !change.is(Noun::Constraint, &Transition::Added) {
        return None;
    }
    let table = context.changed_relation(change);
    let key = table
        .end?
        .constraints
        .get(change.member())?
        .foreign_key(change.member())?;
    let replaces_one = table.base.is_some_and(|old| {
        old.foreign_keys()
            .iter()
            .any(|old| old.columns == key.columns)
    });
    let list = context.indexes_at_end(change)?;
    let may_be_indexed = !list.is_complete
        || list
            .indexes
            .iter()
            .any(|index| index.leads_with_one_of(&key.columns));
    if replaces_one || may_be_indexed {
        None
    } else {
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::Completeness;
    use crate::rules::testing::{Scenario, add_constraint};

    fn key_on(column: &str) -> Scenario {
        let definition = format!("FOREIGN KEY ({column}) REFERENCES public.customers(id)");
        Scenario::migration("CALL tidy()")
            .altering("public.orders", |table| add_constraint(table, &definition))
    }

    #[test]
    fn a_new_key_needs_an_index_that_leads_with_it() {
        assert_eq!(
            key_on("referrer_id").marks(),
            "unindexed-foreign-key:warning"
        );
        assert_eq!(key_on("id").marks(), "");
        // The table has had a key on this column all along.
        assert_eq!(key_on("customer_id").marks(), "");
    }

    #[test]
    fn a_card_with_gaps_cannot_show_that_there_is_no_index() {
        let mut scenario = key_on("referrer_id");
        scenario.completeness = Completeness::HasGaps;
        assert_eq!(scenario.marks(), "");
    }
}
