use crate::card::Relation;
use crate::card::keys::IndexShape;
use crate::ledger::{Kind, RuleId, Severity, code};
use crate::observation::{Change, Noun, Transition};
use crate::rules::{Check, Claim, Context, Rule};

pub const RULE: Rule = Rule {
    id: RuleId("duplicate-index"),
    page: include_str!("../../../docs/rules/duplicate-index.md"),
    needs: &[&[Kind::SchemaChange], &[Kind::IndexList]],
    checks: &[Check::EveryStatement(check)],
};

fn check(context: &Context) {
    context.each(context.changes(), |change| {
        let is_new_index = matches!(change.noun, Noun::Index | Noun::Constraint)
            && change.transition == Transition::Added;
        if is_new_index && let Some(twin) = older_twin(context, change) {
            let message = format!(
                "{} has the same keys as {}, so every write to {} pays for both.",
                code(change.member()),
                code(twin),
                code(&change.owner_after)
            );
            context.report(Claim::new(
                Severity::Warning,
                [&change.owner_after],
                message,
            ));
        }
    });
}

fn older_twin(context: &Context, change: &Change) -> Option<String> {
    let table = context.changed_relation(change);
    // A partition gets a copy of each index of its parent, which has been reported.
    if table.end?.partition_of.is_some() {
        return None;
    }
    let at_end = context.indexes_at_end(change)?.indexes;
    let before = table.before.map(Relation::all_indexes).unwrap_or_default();
    let after = table.after?.all_indexes();
    let was_there = |index: &IndexShape| before.iter().any(|old| old.name == index.name);
    let new = at_end
        .iter()
        .find(|index| index.name == change.member() && !was_there(index))?;
    // Of two that one statement makes, only the second is reported.
    let comes_first =
        |other: &IndexShape| was_there(other) || other.name < new.name && after.contains(other);
    let is_alike = |other: &IndexShape| {
        other.method == new.method && other.keys == new.keys && other.rest == new.rest
    };
    at_end
        .iter()
        .find(|other| other.valid && is_alike(other) && comes_first(other))
        .map(|twin| twin.name.clone())
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::{Scenario, add_index};

    #[test]
    fn only_the_same_keys_and_predicate_make_a_twin() {
        let index_on = |keys| {
            Scenario::migration("CALL tidy()")
                .altering("public.orders", |table| add_index(table, keys))
        };
        assert_eq!(
            index_on("(placed_at)").finding(&super::RULE),
            "warning: `added` has the same keys as `orders_placed_idx`, so every write to `public.orders` pays for both."
        );
        assert_eq!(index_on("(placed_at, id)").marks(), "");
        assert_eq!(index_on("(placed_at) WHERE note IS NULL").marks(), "");
        assert_eq!(index_on("(placed_at)").undone_later().marks(), "");
    }
}
