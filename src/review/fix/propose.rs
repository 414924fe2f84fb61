//! Has a migration's tool write its steps as files, and reads those back.

use std::collections::BTreeSet;

use super::rewrite::Surroundings;
use super::{Original, steps};
use crate::error::{Result, ResultExt};
use crate::observation::Outcome;
use crate::project::files::{InMemory, Merged};
use crate::project::migration::MigrationFile;
use crate::project::path::is_sql;
use crate::project::tools::NewFile;
use crate::rehearsal::snapshot::Snapshot;
use crate::review::plan::{DatabasePlan, NewMigration};
use crate::sql::script::Script;

pub struct Proposal {
    pub files: Vec<NewFile>,
    /// The migrations in them, read back as their tool would send them.
    pub scripts: Vec<Script>,
    pub cautions: Vec<String>,
    pub lines_replaced: usize,
}

/// `snapshot` is of what the migration leaves as it was written.
pub fn propose(
    plan: &DatabasePlan,
    migration: &NewMigration,
    originals: &[Original],
    snapshot: Option<&Snapshot>,
) -> Result<Option<Proposal>> {
    let database = &plan.schema.database;
    let script = &migration.up.script;
    let text = database.text_of(plan.head, &migration.file)?;
    let Some(last) = originals.last() else { return Ok(None) };
    if migration.file.lines.is_some() || !can_be_divided(script, &text, originals) {
        return Ok(None);
    }
    let (up, _) = (database.tool.directions)(&text)?;
    let around = Surroundings {
        start_of_file: &originals[0].observed.observation.before,
        end_of_file: &last.observed.observation.after,
        snapshot,
    };
    let Some(mut steps) = steps::divide(script, &up, originals, &around) else { return Ok(None) };
    if steps.all.iter().flat_map(|step| &step.statements).any(|sql| sql.contains("INDEX CONCURRENTLY")) {
        steps.cautions.extend(database.tool.caution_about_concurrent_builds.map(str::to_owned));
    }
    let write = |steps: &[_]| (database.tool.write)(&migration.file, &text, steps);
    if write(&steps.all).is_some_and(|files| files.iter().filter(|file| is_sql(&file.path)).count() > 1) {
        let waivers = migration.up.source.directives.iter().filter(|directive| directive.covers_file());
        for line in waivers.filter_map(|directive| up.lines().nth(directive.line - 1)) {
            for step in steps.all.iter_mut().filter(|step| !step.statements.iter().any(|sql| sql.contains(line.trim())))
            {
                step.closing_comments += &format!("{line}\n");
            }
        }
    }
    let Some(mut files) = write(&steps.all) else { return Ok(None) };
    for file in files.iter_mut().filter(|file| file.path != migration.file.path && plan.head.has(&file.path)) {
        if migration.file.sidecar.as_ref() != Some(&file.path) {
            return Ok(None);
        }
        file.text = with_other_settings(&file.text, &plan.head.text(&file.path)?);
    }
    // Files that their own tool cannot read are no fix.
    let scripts = read_back(plan, &migration.file, &files).readable()?.unwrap_or_default();
    Ok(scripts.map(|scripts| Proposal {
        files,
        scripts,
        cautions: steps.cautions,
        lines_replaced: text.lines().count(),
    }))
}

fn can_be_divided(script: &Script, text: &str, originals: &[Original]) -> bool {
    let has_run = |original: &Original| {
        let statement = &original.observed.statement;
        matches!(original.observed.observation.outcome, Outcome::Ran)
            && statement.copy_data.is_none()
            && statement.psql_command().is_none()
    };
    // A fix must not commit what the file rolls back, or write out a placeholder's value.
    let rolls_back = script.transactions.iter().any(|transaction| transaction.rolls_back);
    let is_sent_as_written = script.statements().all(|statement| text.contains(&statement.text));
    originals.iter().all(has_run) && !rolls_back && is_sent_as_written
}

/// For a file beside a migration: our one `key = value` line, and every other line that it had.
fn with_other_settings(ours: &str, old: &str) -> String {
    let key = |line: &str| line.split('=').next().unwrap_or_default().trim().to_owned();
    old.lines().filter(|line| key(line) != key(ours)).fold(ours.to_owned(), |text, line| text + line + "\n")
}

/// `None` unless the new migrations follow one another, and take no other migration's version.
fn read_back(plan: &DatabasePlan, replaced: &MigrationFile, files: &[NewFile]) -> Result<Option<Vec<Script>>> {
    let database = &plan.schema.database;
    let written: InMemory = files.iter().map(|file| (file.path.clone(), file.text.clone())).collect();
    let paths: BTreeSet<String> = files.iter().map(|file| file.path.clone()).collect();
    let fixed = Merged::new(plan.head, &written, &paths);
    let history = database.history(&fixed)?;

    let is_own = |file: &MigrationFile| paths.contains(&file.path);
    let Some((first, last)) = history.iter().position(is_own).zip(history.iter().rposition(is_own)) else {
        return Ok(None);
    };
    let is_free =
        |file: &MigrationFile| plan.merged.iter().all(|old| old.version != file.version || old.path == replaced.path);
    let own = &history[first..=last];
    if !own.iter().all(|file| is_own(file) && is_free(file)) {
        return Ok(None);
    }
    own.iter().map(|file| Ok(database.load(&fixed, file)?.up)).collect::<Result<_>>().map(Some)
}
