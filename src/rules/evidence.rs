//! Pass one: the given rows. Rules can cite only what is recorded here.

use std::collections::BTreeSet;

use super::Case;
use crate::card::{Relation, name};
use crate::change::{BrokenQuery, Noun, Outcome, TableUse, Transition};
use crate::ledger::facts::DATABASE;
use crate::ledger::{Entry, Kind, Source};
use crate::sql::bind::{Bound, Verb, index};

pub const EXISTING_TABLES: &str = "existing tables";

pub fn gather(case: &Case) -> Vec<Entry> {
    let mut rows = vec![Entry::new(Source::Catalog, Kind::StatementShape, case.statement.place()).value(shape(case))];
    for table in touched_tables(case) {
        let exists = Entry::new(Source::Catalog, Kind::TableExists, &table);
        rows.push(if case.base.relation(&table).is_some() || case.existing_name(&table).is_some() {
            exists
        } else {
            exists.value("new in this pull request")
        });
        let own_facts = case
            .settings
            .facts
            .iter()
            .filter(|fact| fact.object == table || fact.object.starts_with(&format!("{table}.")));
        let sizes = [Kind::RowEstimate, Kind::HotTable].into_iter().filter_map(|kind| case.table_fact(kind, &table));
        rows.extend(own_facts.chain(sizes).map(|fact| fact.entry()));
    }
    if let Some(bound) = case.bound() {
        from_the_card(case, bound, &mut rows);
    }
    from_rehearsal(case, &mut rows);
    rows.extend(
        case.settings
            .facts
            .iter()
            .filter(|fact| fact.object == DATABASE && fact.kind != Kind::LockTimeout)
            .map(|fact| fact.entry()),
    );
    rows
}

/// The tables that the statement names, locks or works on.
pub fn touched_tables(case: &Case) -> BTreeSet<String> {
    let named = case.bound().into_iter().flat_map(Bound::tables).map(str::to_owned);
    let locked =
        case.seen.locks.iter().filter(|lock| lock.is_table && lock.since.is_none()).map(|lock| lock.relation.clone());
    let blocked =
        case.seen.locks.iter().filter(|lock| lock.is_table && lock.mode.blocks_writes() && !case.seen.uses.is_empty());
    named
        .chain(locked)
        .chain(blocked.map(|lock| lock.relation.clone()))
        .chain(case.seen.uses.iter().map(|usage| usage.table.clone()))
        .collect()
}

fn shape(case: &Case) -> String {
    let Some(bound) = case.bound() else {
        let opening = case.statement.tokens.iter().take(2).map(|token| &case.statement.text[token.span.clone()]);
        return case
            .statement
            .server_access()
            .unwrap_or_else(|| opening.collect::<Vec<_>>().join(" ").chars().take(40).collect());
    };
    let writes = bound.writes().map(|(block, write)| {
        let unfiltered = if write.verb != Verb::Insert && block.filter.is_empty() { " with no filter" } else { "" };
        format!(
            "{} of {}{unfiltered}",
            format!("{:?}", write.verb).to_uppercase(),
            bound.table_of(write.target).unwrap_or("a view")
        )
    });
    let writes: Vec<String> = writes.collect();
    let tables = bound.tables().into_iter().collect::<Vec<_>>().join(", ");
    match (writes.is_empty(), tables.is_empty()) {
        (false, _) => writes.join("; "),
        (true, true) => "SELECT".into(),
        (true, false) => format!(
            "SELECT from {tables}{}",
            if bound.blocks[bound.root].limit.is_none() { " with no limit" } else { "" }
        ),
    }
}

fn index_list(name: &str, table: &Relation) -> Entry {
    let indexes: Vec<String> =
        table.all_indexes().iter().map(|index| format!("{} ({})", index.name, index.keys.join(", "))).collect();
    Entry::new(Source::Catalog, Kind::IndexList, name).value(if indexes.is_empty() {
        "none".into()
    } else {
        indexes.join("; ")
    })
}

fn from_the_card(case: &Case, bound: &Bound, rows: &mut Vec<Entry>) {
    let card = case.card();
    let catalog = |kind, object: String, value: String| Entry::new(Source::Catalog, kind, object).value(value);
    for name in bound.tables() {
        let Some(table) = card.relation(name) else { continue };
        rows.extend(
            table
                .unique_keys()
                .into_iter()
                .map(|(key, columns)| catalog(Kind::UniqueKey, name::member(name, &key), columns.join(", "))),
        );
        let references = table.foreign_keys().into_iter().filter(|key| bound.tables().contains(key.parent.as_str()));
        rows.extend(references.map(|key| {
            catalog(
                Kind::ForeignKey,
                name::member(name, &key.name),
                format!("({}) to {}", key.columns.join(", "), key.parent),
            )
        }));
        rows.extend(case.is_complete.then(|| index_list(name, table)));
    }
    for access in bound.blocks.iter().flat_map(|block| index::accesses(bound, block, card)) {
        rows.extend(access.index.map(|index| catalog(Kind::IndexExists, index, format!("on {}", access.table))));
    }
    let filters = bound.own_blocks().flat_map(|block| block.terms()).flat_map(|term| term.walk());
    let subqueries: Vec<usize> = filters.flat_map(|term| term.subqueries()).collect();
    for (table, column) in bound.named_columns(card) {
        let object = name::member(table, &column.name);
        if card.base_type(&column.data_type).starts_with("timestamp") {
            rows.push(catalog(Kind::ColumnType, object.clone(), column.data_type.clone()));
        }
        rows.extend(
            column
                .not_null
                .filter(|_| !subqueries.is_empty())
                .map(|not_null| catalog(Kind::ColumnNotNull, object, not_null.to_string())),
        );
    }
    for (_, write) in bound.writes() {
        let (Some(name), Some(table)) = (bound.table_of(write.target), bound.relation_of(write.target, card)) else {
            continue;
        };
        for column in write.assigned.iter().filter_map(|(column, _)| table.column(column)) {
            rows.extend(
                column
                    .generation
                    .clone()
                    .map(|how| catalog(Kind::ColumnGenerated, name::member(name, &column.name), how)),
            );
        }
    }
}

pub fn describe_work(usage: &TableUse) -> String {
    match usage {
        TableUse { truncated: true, .. } => "truncated".into(),
        TableUse { rewritten: true, .. } => "rewritten".into(),
        TableUse { indexes_built, .. } if !indexes_built.is_empty() => {
            format!("indexed ({})", indexes_built.join(", "))
        }
        _ => "read in full".into(),
    }
}

fn from_rehearsal(case: &Case, rows: &mut Vec<Entry>) {
    let seen = case.seen;
    let observed = |kind, object: &str, value: String| Entry::new(Source::Rehearsal, kind, object).value(value);
    let place = case.statement.place();
    if let Outcome::Failed(error) = &seen.outcome {
        rows.push(observed(Kind::Sqlstate, &place, format!("{}: {}", error.sqlstate, error.message)));
    }
    rows.extend(seen.data_fault.iter().map(|error| {
        observed(Kind::Sqlstate, &place, format!("on invented rows, {}: {}", error.sqlstate, error.message))
    }));
    // Locks from earlier statements matter only while there is work, or where there is no other.
    let has_work = seen.uses.iter().any(TableUse::is_long_work);
    for lock in seen.locks.iter().filter(|lock| lock.since.is_none() || has_work || !lock.mode.blocks_writes()) {
        let source = if lock.observed { Source::Rehearsal } else { Source::Manual };
        let entry = Entry::new(source, Kind::LockMode, &lock.relation).value(lock.mode.to_string());
        rows.push(Entry { origin: lock.since.clone(), ..entry });
    }
    if seen.is_watched && seen.locks.is_empty() {
        rows.push(observed(Kind::LockMode, EXISTING_TABLES, "none".into()));
    }
    if seen.locks.iter().any(|lock| lock.mode.blocks_writes() && lock.since.is_none()) {
        let fact = case.settings.fact(Kind::LockTimeout, DATABASE).filter(|_| seen.lock_timeout == 0);
        rows.push(fact.map_or_else(
            || observed(Kind::LockTimeout, "session", format!("{} ms", seen.lock_timeout)),
            |fact| fact.entry(),
        ));
    }
    for usage in &seen.uses {
        rows.extend(
            (usage.is_long_work() || usage.truncated)
                .then(|| observed(Kind::TableWork, &usage.table, describe_work(usage))),
        );
        let counts = format!(
            "{} inserted, {} updated and {} deleted, of {} invented",
            usage.inserted, usage.updated, usage.deleted, usage.rows
        );
        rows.extend((usage.rows_written() > 0).then(|| observed(Kind::RowsWritten, &usage.table, counts)));
    }
    for change in &seen.changes {
        rows.push(observed(Kind::SchemaChange, &change.object(), format!("{} {}", change.noun, change.transition)));
        if matches!(change.noun, Noun::Constraint | Noun::Index) && change.transition == Transition::Added {
            rows.extend(case.at_end(change).map(|table| index_list(&change.owner_after, table)));
        }
    }
    let notices = seen.notices.iter().filter(|notice| super::silent_skip::is_silent(notice));
    rows.extend(notices.map(|notice| observed(Kind::ServerNotice, &place, notice.message.clone())));
    rows.extend(
        seen.stubbed_roles
            .iter()
            .map(|role| observed(Kind::RoleStub, role, "made for the rehearsal; it must exist in production".into())),
    );
    rows.extend(case.broken_queries.iter().map(BrokenQuery::entry));
}
