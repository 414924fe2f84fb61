//! Takes the environment's values out of a recording, before it is reviewed, cached or written.

use std::collections::BTreeSet;

use super::secrets::{Masks, Secret, Secrets, is_a_word};
use crate::project::files::Files;
use crate::project::recording::{RecordedStatement, Recording};
use crate::sql::shape::Shape;
use crate::sql::split::split;
use crate::sql::{Statement, StatementKind};

fn statements(recording: &Recording) -> impl Iterator<Item = &RecordedStatement> {
    recording
        .migrations
        .iter()
        .flat_map(|migration| &migration.transactions)
        .flat_map(|one| &one.statements)
}

fn scripts(recording: &Recording) -> impl Iterator<Item = &str> {
    let history = recording.history.iter().map(|applied| &*applied.sql);
    history.chain(statements(recording).map(|statement| &*statement.sql))
}

/// The values in a recording that nothing shows to be public.
pub fn secrets_in(recording: &Recording, secrets: &Secrets, files: &dyn Files) -> Vec<Secret> {
    let copied = statements(recording).filter_map(|statement| statement.copy_data.as_deref());
    let errors = recording
        .migrations
        .iter()
        .filter_map(|migration| migration.cut_short.as_deref());
    let mut found = secrets.found_in(scripts(recording).chain(copied).chain(errors));
    if found.is_empty() {
        return found;
    }
    // What a migration spells out itself did not come from the environment.
    let paths = recording
        .seen
        .iter()
        .chain(recording.migrations.iter().map(|migration| &migration.path));
    let sources: Vec<String> = paths
        .map(|path| format!("{path} {}", files.sample(path).unwrap_or_default()))
        .collect();
    let in_sources = secrets.found_in(sources.iter().map(String::as_str));
    found.retain(|secret| in_sources.iter().all(|public| public.value != secret.value));

    // Facts go by the names of schemas, tables and roles, and the server refuses a masked time zone.
    let mut words = BTreeSet::new();
    for statement in scripts(recording).flat_map(|sql| split(sql).unwrap_or_default()) {
        let is_a_setting = sets_one_of_the_servers_own(&statement);
        let public = statement
            .tokens
            .into_iter()
            .filter(|token| is_a_setting || token.identifier().is_some());
        words.extend(public.map(|token| token.value.to_lowercase()));
    }
    found.retain(|secret| {
        !words.contains(&secret.value.to_lowercase())
            || secret.is_named_as_one() && !is_a_word(&secret.value)
    });
    found
}

/// The name of any other setting has a dot.
fn sets_one_of_the_servers_own(statement: &Statement) -> bool {
    if let Some((name, _)) = statement.call_of_set_config() {
        return !name.contains('.');
    }
    statement.kind == StatementKind::Setting
        && matches!(statement.shape(), Shape::Set(setting) if !setting.name.contains('.'))
}

pub fn mask(recording: &mut Recording, secrets: &[Secret]) {
    let masks = Masks::with_placeholders(secrets);
    recording.history_files = Default::default();
    recording.masked = secrets
        .iter()
        .map(|secret| secret.variable.clone())
        .collect();
    for applied in &mut recording.history {
        (applied.name, applied.sql) = (masks.apply(&applied.name), masks.apply(&applied.sql));
    }
    for migration in &mut recording.migrations {
        migration.cut_short = migration
            .cut_short
            .as_deref()
            .map(|reason| masks.apply(reason));
        for statement in migration
            .transactions
            .iter_mut()
            .flat_map(|transaction| &mut transaction.statements)
        {
            let sql = masks.apply(&statement.sql);
            let copy_data = statement.copy_data.as_deref().map(|data| masks.apply(data));
            statement.recorded.is_masked = sql != statement.sql || copy_data != statement.copy_data;
            (statement.sql, statement.copy_data) = (sql, copy_data);
            if let Some(key) = &mut statement.recorded.first_key {
                key.table = masks.apply(&key.table);
            }
        }
    }
}
