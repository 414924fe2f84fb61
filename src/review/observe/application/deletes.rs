//! The application deletes rows that nothing could keep, and a new foreign key now refuses that while a row refers to one.

use std::collections::BTreeMap;

use super::list::{self, Group, untried};
use crate::card::keys::ForeignKey;
use crate::card::name;
use crate::ledger::Use;
use crate::observation::{Change, Noun, RefusedDelete};
use crate::review::observe::{Observed, blame};
use crate::review::plan::{DatabasePlan, QueryFile};
use crate::sql::Clause;
use crate::sql::bind::{Verb, bind_statement};

pub fn find_refused(groups: &[Group], plan: &DatabasePlan, observed: &mut Observed) {
    let (base, end) = (observed.base.clone(), observed.end.clone());
    for (table, uses) in deletes_by_table(groups, observed) {
        if !base.keys_that_refuse_a_delete(&table).is_empty() {
            continue;
        }
        for (child, key) in end.keys_that_refuse_a_delete(&table) {
            let makes_it = |change: &Change| {
                let is_the_key = change.noun == Noun::Constraint && change.member() == key.name;
                change.owner_after == child && is_the_key
            };
            if !end.tables[&key.parent].has_a_trigger_before_deletes()
                && !is_cleared_by_the_application(child, &key, plan)
                && let Some(culprit) = blame::for_change(&observed.statements, makes_it)
            {
                observed.statements[culprit]
                    .impact
                    .refused_deletes
                    .push(RefusedDelete {
                        table: (&table).into(),
                        child: child.into(),
                        key: key.name,
                        uses: uses.clone(),
                    });
            }
        }
    }
}

/// Those that the application still has after the change.
fn deletes_by_table(groups: &[Group], observed: &Observed) -> BTreeMap<String, Vec<Use>> {
    let mut all = BTreeMap::<String, Vec<Use>>::new();
    let queries = groups.iter().flat_map(|group| &group.queries);
    for query in
        queries.filter(|query| !query.used.is_replaced && query.statement.has(Clause::Delete))
    {
        let search_path = &observed.schema.settings.search_path;
        let Some(Ok(bound)) = bind_statement(&query.statement, &observed.base, search_path) else {
            continue;
        };
        let deletes = bound
            .writes()
            .filter(|(_, write)| write.verb == Verb::Delete);
        for table in deletes.filter_map(|(_, write)| bound.table_of(write.target)) {
            all.entry(table.to_owned())
                .or_default()
                .push(query.used.clone());
        }
    }
    all
}

/// A statement that deletes or repoints the referring rows may run first, and a delete that names them may pass over their parents.
fn is_cleared_by_the_application(child: &str, key: &ForeignKey, plan: &DatabasePlan) -> bool {
    let naming_it = untried(plan, Some(vec![&child.to_owned()]), &Default::default());
    let in_source = list::of_source(plan, &naming_it).queries;
    let in_files = plan.queries.iter().flat_map(QueryFile::all_in_order);
    let mut statements = in_source
        .iter()
        .map(|query| &query.statement)
        .chain(in_files);
    let child = name::last_part(child);
    statements.any(|statement| {
        let names_the_key = key.columns.iter().any(|column| statement.mentions(column));
        statement.has(Clause::Delete) && statement.mentions(&child)
            || statement.changes_rows_of(&child) && names_the_key
    })
}
