//! Puts what the experiments found to their statements, once rehearsal has shown which of it stands, and compares what is
//! there before the migrations with what is there after them.

use std::collections::BTreeSet;

use super::ObservedStatement;
use crate::card::Card;
use crate::card::name::{self, QualifiedName};
use crate::error::Result;
use crate::ledger::code;
use crate::observation::{Change, Contrast, Hazard, Noun, TableUse, Transition};
use crate::rehearsal::{NewCheck, Sandbox};
use crate::sql::StatementKind;
use crate::sql::token::mentions;

/// Each contrast has the position of its statement.
pub fn attach(found: Vec<(usize, Contrast)>, statements: &mut [ObservedStatement]) {
    let mut raced = BTreeSet::new();
    for (position, contrast) in found {
        let Some((own, later)) = statements
            .get_mut(position..)
            .and_then(<[_]>::split_first_mut)
        else {
            continue;
        };
        let stands = match contrast.hazard {
            Hazard::LostWrite | Hazard::WriteInTheWay => {
                lets_a_write_in(own, later, &contrast.objects)
                    && raced.insert(contrast.objects[0].clone())
            }
            Hazard::StaleAnswers => !later.iter().any(|one| renews(one, &contrast.objects[0])),
            _ => true,
        };
        if stands {
            own.observation.contrasts.push(contrast);
        }
    }
}

fn lets_a_write_in(
    own: &ObservedStatement,
    later: &[ObservedStatement],
    tables: &[QualifiedName],
) -> bool {
    let commits = later
        .first()
        .is_none_or(|next| next.transaction != own.transaction);
    commits
        || !own
            .observation
            .locks
            .iter()
            .any(|lock| lock.mode.blocks_writes() && tables.contains(&lock.relation))
}

/// Whether a statement builds again, or takes away, an index, a check or a generated column.
fn renews(one: &ObservedStatement, object: &QualifiedName) -> bool {
    let (table, member) = (object.relation(), object.column().unwrap_or_default());
    let is_an_index = one
        .observation
        .before
        .relation(&table)
        .is_some_and(|own| own.all_indexes().iter().any(|index| index.name == member));
    let writes_it_anew = |usage: &TableUse| {
        *usage.table == *table
            && (usage.rewritten
                || usage.indexes_built.contains(&member)
                || usage.updated + usage.deleted > 0 && !is_an_index)
    };
    let changes_it = |change: &Change| change.owner == *table && change.member() == member;
    let reindexes = one.statement.kind == StatementKind::Reindex
        && (one.statement.mentions(&member) || one.statement.mentions(&name::last_part(&table)));
    reindexes
        || one.observation.uses.iter().any(writes_it_anew)
        || one.observation.changes.iter().any(changes_it)
}

/// The sandbox is as the statements have left it.
pub fn compare_ends(sandbox: &mut Sandbox, statements: &mut [ObservedStatement]) -> Result<()> {
    let (base, end) = (sandbox.base.clone(), sandbox.card());
    let mut recomputed = BTreeSet::new();
    for position in 0..statements.len() {
        let lost = lost_statistics(
            &statements[position],
            &statements[position + 1..],
            &base,
            &end,
        );
        statements[position].observation.contrasts.extend(lost);
        let retypings = statements[position].statement.retypings().into_iter();
        recomputed.extend(
            retypings
                .filter(|one| one.computed_from.is_some() && !one.goes_through_text)
                .map(|one| one.column),
        );
        note_implied_checks(sandbox, &mut statements[position], &base, &recomputed)?;
    }
    note_missing_grants(sandbox, statements, &end)
}

/// A change of type deletes the column's statistics, and changes no row that would wake autovacuum.
fn lost_statistics(
    own: &ObservedStatement,
    later: &[ObservedStatement],
    base: &Card,
    end: &Card,
) -> Option<Contrast> {
    let mut columns = Vec::new();
    for change in own
        .observation
        .changes
        .iter()
        .filter(|change| change.is(Noun::Column, &Transition::Altered))
    {
        let is_retyped = own
            .statement
            .retypings()
            .iter()
            .any(|one| one.column == change.member());
        let Some((first_name, _)) = base.relation_by_id(change.owner_id).filter(|_| is_retyped)
        else {
            continue;
        };
        let Some((last_name, table)) = end.relation_by_id(change.owner_id) else {
            continue;
        };
        let is_indexed = table
            .all_indexes()
            .iter()
            .any(|index| mentions(&index.keys.join(", "), change.member()));
        if is_indexed
            && !later.iter().chain([own]).any(|one| {
                one.statement
                    .analyses(&name::last_part(last_name), change.member())
            })
        {
            columns.push(name::member(first_name, change.member()));
        }
    }
    let usual = "a change of type deletes the column's statistics";
    (!columns.is_empty()).then(|| {
        Contrast::new(
            Hazard::LostStatistics,
            columns,
            usual,
            "no `ANALYZE` follows",
        )
    })
}

/// The old checks say nothing of the `recomputed` columns, to which a change of type has given new values.
fn note_implied_checks(
    sandbox: &mut Sandbox,
    own: &mut ObservedStatement,
    base: &Card,
    recomputed: &BTreeSet<String>,
) -> Result<()> {
    let observation = &mut own.observation;
    for change in observation.changes.iter().filter(|change| {
        change.noun == Noun::Constraint && change.transition != Transition::Dropped
    }) {
        if let Some((_, old)) = base.relation_by_id(change.owner_id)
            && let Some(table) = observation.after.relation(&change.owner_after)
            && let Some(condition) = table
                .constraints
                .get(change.member())
                .filter(|own| own.validated)
                .and_then(|own| own.check_expression())
            && !recomputed.iter().any(|column| mentions(condition, column))
            && sandbox.follows_from_old_checks(&NewCheck {
                condition,
                old,
                table,
                card: &observation.after,
                null_columns: &observation.null_columns_after,
            })?
        {
            observation
                .implied_checks
                .insert(change.member().to_owned());
        }
    }
    Ok(())
}

/// One contrast for each role, at the first of its tables.
fn note_missing_grants(
    sandbox: &mut Sandbox,
    statements: &mut [ObservedStatement],
    end: &Card,
) -> Result<()> {
    let mut all = sandbox.missing_grants()?;
    // Whoever revokes a role's privileges on a table has thought about them, and a copy with no index is a backup.
    all.retain(|missing| {
        let table = end
            .relation_by_id(missing.table)
            .map(|(table, _)| name::last_part(table))
            .unwrap_or_default();
        let is_a_backup = statements.iter().any(|one| {
            one.statement.filling_query().is_some()
                && one
                    .statement
                    .filled_table()
                    .is_some_and(|filled| filled.own == table)
        }) && end
            .relation_by_id(missing.table)
            .is_some_and(|(_, own)| own.all_indexes().is_empty());
        let mut of_privileges = statements
            .iter()
            .filter(|one| one.statement.kind == StatementKind::Privileges);
        !is_a_backup
            && !of_privileges
                .any(|one| one.statement.mentions(&table) && one.statement.mentions(&missing.role))
    });
    all.sort_by(|one, other| one.role.cmp(&other.role));
    for of_role in all.chunk_by(|one, next| one.role == next.role) {
        let tables: Vec<&String> = of_role
            .iter()
            .filter_map(|missing| Some(end.relation_by_id(missing.table)?.0))
            .collect();
        let makes_one = |one: &&mut ObservedStatement| {
            one.observation
                .changes
                .iter()
                .any(|change| tables.contains(&&change.owner_after))
        };
        if let Some(maker) = statements.iter_mut().find(makes_one) {
            let first = &of_role[0];
            let usual = format!(
                "{} has a grant on {} of the {} older tables of the schema",
                code(&first.role),
                first.granted,
                first.older
            );
            maker.observation.contrasts.push(Contrast::new(
                Hazard::MissingGrant,
                tables,
                usual,
                "it has none",
            ));
        }
    }
    Ok(())
}
