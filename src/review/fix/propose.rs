//! Divides a migration into steps that hold no strong lock during long work, and has its tool write them as files.

use std::collections::BTreeSet;

use super::{Original, rewrite};
use crate::card::Card;
use crate::error::{Result, ResultExt};
use crate::observation::Outcome;
use crate::project::files::{InMemory, Merged};
use crate::project::migration::MigrationFile;
use crate::project::tools::{NewFile, Step};
use crate::review::plan::{DatabasePlan, NewMigration};
use crate::sql::directive::Instruction;
use crate::sql::script::Script;
use crate::sql::split::split;
use crate::sql::{Statement, StatementKind};

const LOCK_TIMEOUT: &str = "SET lock_timeout = '5s'";

pub struct Proposal {
    pub files: Vec<NewFile>,
    /// The migrations in them, read back as their tool would send them.
    pub scripts: Vec<Script>,
}

pub fn propose(plan: &DatabasePlan, migration: &NewMigration, originals: &[Original]) -> Result<Option<Proposal>> {
    if !originals.iter().any(Original::blocks_writes) {
        return Ok(None);
    }
    let database = &plan.schema.database;
    let script = &migration.up.script;
    let text = database.text_of(plan.head, &migration.file)?;
    if !can_be_divided(script, &text, originals) {
        return Ok(None);
    }
    let Some(steps) = steps(script, originals) else { return Ok(None) };
    let Some(files) = (database.tool.write)(&migration.file, &text, &with_settings(steps, script)) else {
        return Ok(None);
    };
    // Files that their own tool cannot read are no fix.
    let scripts = read_back(plan, &migration.file, &files).readable()?.unwrap_or_default();
    Ok(scripts.map(|scripts| Proposal { files, scripts }))
}

fn can_be_divided(script: &Script, text: &str, originals: &[Original]) -> bool {
    let has_run = |original: &Original| {
        matches!(original.observed.observation.outcome, Outcome::Ran) && original.observed.statement.copy_data.is_none()
    };
    // Over several transactions, a key that one statement drops would be gone until a later one is built.
    let keys =
        |card: &Card| card.tables.values().flat_map(|table| table.all_indexes()).filter(|index| index.unique).count();
    let drops_a_key = |original: &Original| {
        let observation = &original.observed.observation;
        !original.blocks_writes() && keys(&observation.after) < keys(&observation.before)
    };
    // A fix must not commit what the file rolls back, or write out a placeholder's value.
    let rolls_back = script.transactions.iter().any(|transaction| transaction.rolls_back);
    let is_sent_as_written = script.statements().all(|statement| text.contains(&statement.text));
    originals.iter().all(has_run) && !originals.iter().any(drops_a_key) && !rolls_back && is_sent_as_written
}

/// `None` if a statement that blocks has no rewrite.
fn steps(script: &Script, originals: &[Original]) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    let mut originals = originals.iter();
    for transaction in &script.transactions {
        let mut open = Vec::new();
        for original in originals.by_ref().take(transaction.statements.len()) {
            let statement = &original.observed.statement;
            if original.blocks_writes() {
                let rewrite = rewrite::rewrite(statement, &original.observed.observation)?;
                open.extend(rewrite.first);
                steps.push(Step::wrapped(open));
                steps.extend(rewrite.long_work);
                open = rewrite.last;
            } else if statement.is_maintenance() && !transaction.wrapped {
                steps.push(Step::alone(with_directives(statement)));
            } else {
                open.push(with_directives(statement));
            }
        }
        steps.push(Step::wrapped(open));
    }
    Some(steps)
}

/// A setting lasts for one file, so each step repeats them all. One that takes a strong lock gets a timeout.
fn with_settings(mut steps: Vec<Step>, script: &Script) -> Vec<Step> {
    let own_settings = || script.statements().filter(|statement| statement.kind == StatementKind::Setting);
    let has_timeout = own_settings().any(|statement| statement.sets("lock_timeout"));
    let settings: Vec<String> = own_settings().map(with_directives).collect();
    let only_validates =
        |sql: &String| split(sql).is_ok_and(|all| all.iter().all(|one| one.contains("validate constraint")));

    steps.retain(|step| step.statements.iter().any(|statement| !settings.contains(statement)));
    for step in steps.iter_mut().filter(|step| !step.is_unwrapped) {
        let mut missing: Vec<String> =
            settings.iter().filter(|setting| !step.statements.contains(setting)).cloned().collect();
        if !has_timeout && !step.statements.iter().all(only_validates) {
            missing.push(LOCK_TIMEOUT.to_owned());
        }
        step.statements.splice(..0, missing);
    }
    steps
}

/// Its waivers go with it. The tool writes its own way out of a transaction.
fn with_directives(statement: &Statement) -> String {
    let mut text = String::new();
    for comment in statement.comments.iter().filter(|comment| !comment.text.contains('\n')) {
        if comment.directive().is_some_and(|directive| directive.instruction != Instruction::NoTransaction) {
            text += &format!("-- {}\n", comment.text);
        }
    }
    text + &statement.text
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
