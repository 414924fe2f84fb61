mod wider_key;

use crate::card::Column;
use crate::card::keys::{ConstraintKind, IndexShape};
use crate::card::{Constraint, Relation, Trigger, name};
use crate::ledger::{Kind, RuleId, Severity, code, code_list};
use crate::observation::{Change, Hazard, Noun, Transition};
use crate::rules::{Check, Claim, Context, Rule};
use crate::sql::token::mentions;

pub const RULE: Rule = Rule {
    id: RuleId("removes-guarantee"),
    page: include_str!("../../../../docs/rules/removes-guarantee.md"),
    needs: &[&[Kind::SchemaChange, Kind::Comparison]],
    checks: &[
        Check::EveryStatement(check),
        Check::IfItRan(what_a_successor_lacks),
        Check::IfItRan(rows_whose_parent_is_gone),
    ],
};

fn check(context: &Context) {
    context.each(context.changes(), |change| {
        if let Some(lost) = loss(context, change) {
            let message = format!("It removes {lost}, and nothing replaces it.");
            context.report(Claim::new(Severity::Warning, [change.object()], message));
        } else if let Some(claim) = wider_key::that_lets_nulls_through(context, change) {
            context.report(claim);
        }
    });
}

fn loss(context: &Context, change: &Change) -> Option<String> {
    let [base, before, after, end] = context.changed_relation(change).all()?;
    let (name, object) = (change.member(), code(change.object()));
    // What guarded a column goes with it, and `drops-data` has said so.
    let names_a_dropped_column = |text: &str| {
        before
            .columns
            .iter()
            .any(|column| mentions(text, &column.name) && end.column_by_id(column.id).is_none())
    };
    match (change.noun, &change.transition) {
        (Noun::Constraint, Transition::Dropped) if base.constraints.contains_key(name) => {
            let old = before.constraints.get(name)?;
            let parent_is_gone = old
                .foreign_key(name)
                .is_some_and(|key| context.relation_named(&key.parent).end.is_none());
            // The card lists what a partition has from its parent only with that parent.
            let parent = end
                .partition_of
                .as_ref()
                .and_then(|parent| context.relation_named(parent).end);
            let is_adopted = parent.is_some_and(|parent| {
                parent
                    .constraints
                    .values()
                    .any(|own| own.definition == old.definition)
            });
            if names_a_dropped_column(&old.definition)
                || parent_is_gone
                || is_adopted
                || old
                    .index(name)
                    .is_some_and(|index| has_a_new_key_for(&index, base, end))
                || is_replaced(name, old, before, end)
            {
                return None;
            }
            Some(format!(
                "the constraint {object} ({})",
                code(&old.definition)
            ))
        }
        (Noun::Constraint, Transition::Altered) => {
            let is_unenforced = end
                .constraints
                .get(name)?
                .definition
                .contains("NOT ENFORCED");
            is_unenforced.then(|| format!("the enforcement of {object}"))
        }
        (Noun::Index, Transition::Dropped) if base.indexes.contains_key(name) => {
            let old = before.indexes.get(name)?.shape(name)?;
            if names_a_dropped_column(&old.keys.join(" ")) || has_a_new_key_for(&old, base, end) {
                None
            } else {
                index_loss(change, &old, end)
            }
        }
        (Noun::Column, Transition::Altered) => {
            let not_null = |table: &Relation| table.column_by_id(change.column_id?)?.not_null;
            let is_lost =
                not_null(base)? && not_null(before)? && !not_null(after)? && !not_null(end)?;
            // A new check on the column says when it may be null.
            let is_checked = end.constraints.iter().any(|(check, constraint)| {
                let is_a_new_one = !base.constraints.contains_key(check)
                    && constraint
                        .check_expression()
                        .is_some_and(|own| mentions(own, name));
                is_a_new_one || constraint.keeps_nulls_out_of(name)
            });
            (is_lost && !is_checked).then(|| format!("NOT NULL from {object}"))
        }
        (Noun::Trigger, Transition::Dropped | Transition::Altered)
            if base.triggers.contains_key(name) =>
        {
            let old = before.triggers.get(name).filter(|old| old.enabled)?;
            if fills_only(context, old, names_a_dropped_column) {
                return None;
            }
            let enabled = || end.triggers.iter().filter(|(_, new)| new.enabled);
            let has_a_successor_on = |verb: &str| {
                enabled().any(|(other, new)| {
                    let is_a_successor =
                        !base.triggers.contains_key(other) || new.call() == old.call();
                    other == name || is_a_successor && new.fires_on(verb)
                })
            };
            let (kept, lost): (Vec<&str>, Vec<&str>) = ["INSERT", "UPDATE", "DELETE", "TRUNCATE"]
                .into_iter()
                .filter(|verb| old.fires_on(verb))
                .partition(|verb| has_a_successor_on(verb));
            match (&kept[..], &lost[..]) {
                (_, []) => None,
                ([], _) => Some(format!("the trigger {object}")),
                _ => Some(format!(
                    "what the trigger {object} did on {}",
                    code_list(&lost)
                )),
            }
        }
        (Noun::Table, Transition::Altered)
            if !before.unlogged && after.unlogged && end.unlogged =>
        {
            Some(format!(
                "the logging of {object}, without which a crash empties it and replicas lack its rows"
            ))
        }
        (Noun::Table, Transition::Altered) if before.replica_identity != after.replica_identity => {
            let is_lost = has_replica_identity(before) && !has_replica_identity(end);
            is_lost.then(|| format!("the replica identity of {object}"))
        }
        _ => None,
    }
}

/// Whether all that a trigger does is to fill such columns.
fn fills_only(context: &Context, trigger: &Trigger, is_such: impl Fn(&str) -> bool) -> bool {
    context.columns_filled_by(trigger).is_some_and(|columns| {
        !columns.is_empty() && columns.iter().all(|column| is_such(&name::sql(column)))
    })
}

fn has_replica_identity(table: &Relation) -> bool {
    match &table.replica_identity {
        Some(identity) => identity != "NOTHING",
        None => table
            .constraints
            .values()
            .any(|constraint| constraint.kind() == ConstraintKind::PrimaryKey),
    }
}

/// Whether a unique index of the same name, or one that implies the old one, is there at the end.
fn is_still_unique(end: &Relation, old: &IndexShape) -> bool {
    end.all_indexes()
        .iter()
        .filter(|new| new.unique)
        .any(|new| {
            let has_no_other_key = new.keys.iter().all(|key| old.keys.contains(key));
            let covers_its_rows = new.predicate.is_none() || new.predicate == old.predicate;
            new.name == old.name || has_no_other_key && covers_its_rows
        })
}

/// Whether the change makes another unique key on some of its columns, as when it widens the key by a tenant.
fn has_a_new_key_for(old: &IndexShape, base: &Relation, end: &Relation) -> bool {
    let earlier = base.all_indexes();
    let mut new = end
        .all_indexes()
        .into_iter()
        .filter(|index| index.unique && earlier.iter().all(|other| other.name != index.name));
    old.unique && new.any(|index| index.keys.iter().any(|key| old.keys.contains(key)))
}

fn is_replaced(name: &str, old: &Constraint, before: &Relation, end: &Relation) -> bool {
    let columns = |constraint: &Constraint| -> Vec<&String> {
        let own_side = constraint
            .definition
            .split(" REFERENCES ")
            .next()
            .unwrap_or_default();
        before
            .columns
            .iter()
            .map(|column| &column.name)
            .filter(|column| mentions(own_side, column))
            .collect()
    };
    let has_a_successor = end
        .constraints
        .iter()
        .filter(|(_, new)| new.kind() == old.kind())
        .any(|(other, new)| {
            // A check that stood beside it, and says something else of the same columns, does not take its place.
            let is_another_check = old.kind() == ConstraintKind::Check
                && before
                    .constraints
                    .get(other)
                    .is_some_and(|neighbour| neighbour.definition != old.definition);
            let (own, others) = (columns(old), columns(new));
            let is_about_other_columns = old.kind() == ConstraintKind::Check
                && !own.is_empty()
                && !others.is_empty()
                && own.iter().all(|column| !others.contains(column));
            other == name && !is_about_other_columns || own == others && !is_another_check
        });
    let became_not_null = end
        .columns
        .iter()
        .any(|column| column.not_null == Some(true) && old.keeps_nulls_out_of(&column.name));
    has_a_successor
        || became_not_null
        || old
            .index(name)
            .is_some_and(|index| is_still_unique(end, &index))
}

fn index_loss(change: &Change, old: &IndexShape, end: &Relation) -> Option<String> {
    let object = code(change.object());
    if old.unique && !is_still_unique(end, old) {
        return Some(format!("the unique index {object}"));
    }
    let is_served = |columns: &[String]| {
        end.all_indexes()
            .iter()
            .any(|index| index.leads_with_one_of(columns))
    };
    let mut keys = end.foreign_keys().into_iter();
    let key = keys.find(|key| old.leads_with_one_of(&key.columns) && !is_served(&key.columns))?;
    Some(format!(
        "the index {object}, which the foreign key {} relies on",
        code(key.name)
    ))
}

fn rows_whose_parent_is_gone(context: &Context) {
    context.each(context.contrasts(Hazard::Orphans), |contrast| {
        let message = format!(
            "It leaves rows of {} that break their foreign key: {}, and {}.",
            code_list(&contrast.objects),
            contrast.usual,
            contrast.otherwise
        );
        let advice = "Delete or repoint the rows that refer to these in the same migration.";
        context
            .report(Claim::new(Severity::Warning, &contrast.objects, message).with_advice(advice));
    });
}

/// A swap gives the name of a column or a table to another. Clients go by the name, so the other needs what the first had.
fn what_a_successor_lacks(context: &Context) {
    context.each(context.changes(), |change| {
        let name_taken = match &change.transition {
            Transition::Renamed(new) => new.as_str(),
            Transition::Added if change.noun == Noun::Column => change.member(),
            Transition::Added => &change.owner_after,
            Transition::Dropped | Transition::Altered => return,
        };
        if !matches!(change.noun, Noun::Column | Noun::Table) {
            return;
        }
        let versions = context.relation_named(&change.owner_after);
        let (Some(old), Some(new)) = (versions.base, versions.end) else {
            return;
        };
        let is_of_a_column = change.noun == Noun::Column;
        let has_passed_on = |column: &&Column| {
            let is_another = new
                .column(&column.name)
                .is_some_and(|other| other.id != column.id || new.id != old.id);
            is_another
                && if is_of_a_column {
                    column.name == name_taken && new.id == old.id
                } else {
                    new.id != old.id
                }
        };
        let columns: Vec<&Column> = old.columns.iter().filter(has_passed_on).collect();
        let lost = lacks(&columns, old, new);
        if !lost.is_empty() && new.query.is_none() {
            let object = if is_of_a_column {
                name::member(&change.owner_after, name_taken)
            } else {
                change.owner_after.clone()
            };
            let message = format!(
                "The {} that now has the name {} lacks what the old one had: {}.",
                change.noun,
                code(&object),
                lost.join(", ")
            );
            context.report(
                Claim::new(Severity::Warning, [object], message)
                    .with_advice("Give the new one the same, before it takes the name."),
            );
        }
    });
}

/// Of these columns of the old table, and of its constraints on them.
fn lacks(columns: &[&Column], old: &Relation, new: &Relation) -> Vec<String> {
    let mut lost = Vec::new();
    for (column, successor) in columns
        .iter()
        .filter_map(|column| Some((column, new.column(&column.name)?)))
    {
        let is_checked = new
            .constraints
            .values()
            .any(|constraint| constraint.keeps_nulls_out_of(&column.name));
        if column.not_null == Some(true) && successor.not_null == Some(false) && !is_checked {
            lost.push(format!("`NOT NULL` on {}", code(&column.name)));
        }
        if (column.default.is_some() || column.generation.is_some())
            && successor.default.is_none()
            && successor.generation.is_none()
        {
            let what = if column.generated == Some(true) {
                "expression"
            } else {
                "default"
            };
            lost.push(format!("the {what} of {}", code(&column.name)));
        }
    }
    let is_on_them = |text: &str| {
        let own_side = text.split(" REFERENCES ").next().unwrap_or_default();
        let named = || {
            old.columns
                .iter()
                .filter(|column| mentions(own_side, &column.name))
        };
        named().any(|column| columns.contains(&column))
            && named().all(|column| new.column(&column.name).is_some())
    };
    for (name, constraint) in old
        .constraints
        .iter()
        .filter(|(_, constraint)| is_on_them(&constraint.definition))
    {
        let is_primary = |own: &Constraint| own.kind() == ConstraintKind::PrimaryKey;
        // A table that becomes partitioned must widen its primary key.
        let is_kept = if is_primary(constraint) {
            new.constraints.values().any(is_primary)
        } else {
            is_replaced(name, constraint, old, new)
        };
        if !is_kept {
            lost.push(code(&constraint.definition));
        }
    }
    for index in old.all_indexes().iter().filter(|index| {
        index.unique && !index.from_constraint && is_on_them(&index.keys.join(", "))
    }) {
        if !is_still_unique(new, index) {
            lost.push(format!("the unique index {}", code(&index.name)));
        }
    }
    lost
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::{Scenario, add_constraint, column};

    fn orders_with(alter: impl FnOnce(&mut Relation)) -> Scenario {
        Scenario::migration("CALL tidy()").altering("public.orders", alter)
    }

    #[test]
    fn a_unique_index_is_a_guarantee_and_a_plain_one_is_not() {
        let without = |index| orders_with(|table| drop(table.indexes.remove(index)));
        assert_eq!(
            without("orders_code_idx").finding(&RULE),
            "warning: It removes the unique index `public.orders_code_idx`, and nothing replaces it."
        );
        assert_eq!(without("orders_code_idx").undone_later().marks(), "");
        assert_eq!(without("orders_placed_idx").marks(), "");
    }

    #[test]
    fn a_check_can_stand_in_for_not_null() {
        assert_eq!(
            orders_with(|table| column(table, "total").not_null = Some(false)).marks(),
            "removes-guarantee:warning"
        );
        let checked = orders_with(|table| {
            column(table, "total").not_null = Some(false);
            add_constraint(table, "CHECK (total IS NOT NULL)");
        });
        assert_eq!(checked.marks(), "");
    }
}
