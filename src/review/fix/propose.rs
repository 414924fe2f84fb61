//! Divides a migration, has its tool write the parts as files, and reads those back.

use super::builds::LOCK_TIMEOUT;
use super::order::may_write;
use super::section::Section;
use super::steps::Spelling;
use super::work::{Division, Moved};
use super::{Fix, Original};
use crate::error::{Error, Result, require};
use crate::ledger::code;
use crate::observation::Outcome;
use crate::project::files::{Files, Merged, decode, encode_like};
use crate::project::migration::MigrationFile;
use crate::project::path::is_sql;
use crate::project::save::Edit;
use crate::project::tools::{NewFile, Part, Resumption, Tool, Writer};
use crate::review::plan::{DatabasePlan, NewMigration, Pending};
use crate::sql::script::{Certainty, Script};
use crate::sql::shape::{Setting, Shape};
use crate::sql::split::split;
use crate::sql::{Clause, Statement, StatementKind, lines};

pub struct Proposal {
    pub fix: Fix,
    /// Its migrations, read back as their tool would send them.
    pub scripts: Vec<ProposedScript>,
}

pub struct ProposedScript {
    pub script: Script,
    /// Its file says that it can be run again.
    pub is_repeatable: bool,
}

/// `position` is the migration's among the pending ones.
pub fn propose(
    plan: &DatabasePlan,
    position: usize,
    migration: &NewMigration,
    originals: &[Original],
) -> Result<Proposal> {
    let database = &plan.schema.database;
    let writer = database.tool.writer.ok_or(Error::Input(format!(
        "no fix is written for {}",
        database.tool.name
    )))?;
    let bytes = plan.head.bytes(&migration.file.path)?;
    let text = decode(&bytes)?;
    let section = Section::read(&text[(writer.up_section)(&text)], lines::usual_end(&text))?;
    let statements = match_statements(&section, migration, originals)?;

    let mut division = Division::new(originals, section);
    let mut worked = Vec::new();
    for (position, statement) in statements.iter().enumerate() {
        if division.take(position, statement)? {
            worked.push(position);
        }
    }
    require!(
        !is_empty(&division.before) || !is_empty(&division.after),
        "its long work is not that of an index or a constraint"
    );
    // The down migration stays with the first file, so a rollback of one step would let the writes run twice.
    require!(
        is_empty(&division.before) || migration.down.is_none() || !originals.iter().any(may_write),
        "its writes would be parted from its down migration"
    );

    let runner_has_timeout = plan.schema.settings.has_lock_timeout();
    let settings = settings_at(&statements, &worked)?;
    let spelling = Spelling {
        writer,
        line_end: division.section.line_end,
        has_lock_timeout: runner_has_timeout
            || settings
                .iter()
                .any(|setting| setting.name == "lock_timeout"),
        builds_need_settings: runner_has_timeout
            || leaves_a_timeout_on(&plan.pending[..position])
            || has_settings(&statements),
        settings,
        has_settings_in_place: false,
        opens_transactions: !opens_a_transaction(database.tool),
    };
    let has_builds = !division.before.builds.is_empty() || !division.after.builds.is_empty();
    let parts = parts(division, spelling, migration, &statements, originals)?;

    let files = writer.files(plan.head, &migration.file, &text, &parts)?;
    let mut fix = Fix {
        replaces: migration.file.path.clone(),
        edits: edits(plan, &migration.file, bytes, files)?,
        cautions: writer
            .caution_about_concurrent_builds
            .filter(|_| has_builds)
            .map(str::to_owned)
            .into_iter()
            .collect(),
        versions: Vec::new(),
        tool: database.tool,
        directory: database.config.migrations.clone().unwrap_or_default(),
    };
    let scripts = read_back(plan, &mut fix, writer, &parts)?;
    Ok(Proposal { fix, scripts })
}

fn is_empty(moved: &Moved) -> bool {
    moved.builds.is_empty() && moved.validations.is_empty()
}

/// The section's own statement for each that was rehearsed.
fn match_statements(
    section: &Section,
    migration: &NewMigration,
    originals: &[Original],
) -> Result<Vec<Statement>> {
    for Original {
        statement,
        observation,
        ..
    } in originals
    {
        require!(
            matches!(observation.outcome, Outcome::Ran),
            "line {} did not run in rehearsal",
            statement.line
        );
        require!(
            statement.copy_data.is_none(),
            "line {} copies rows in",
            statement.line
        );
    }
    let (boundaries, own): (Vec<_>, Vec<_>) = section
        .statements
        .iter()
        .cloned()
        .partition(|one| one.kind.is_boundary());
    require!(
        own.iter()
            .map(|one| &one.text)
            .eq(originals.iter().map(|original| &original.statement.text)),
        "the SQL that is sent is not the file's own text: it has placeholders or includes, or was saved meanwhile"
    );
    let is_one_transaction = match &boundaries[..] {
        [] => true,
        [begin, commit] => {
            let is_inside = |one: &Statement| {
                (begin.start..commit.start).contains(&one.start) || is_about_the_session(one)
            };
            (begin.kind, commit.kind) == (StatementKind::Begin, StatementKind::Commit)
                && own.iter().all(is_inside)
        }
        _ => false,
    };
    require!(
        is_one_transaction,
        "it has several transactions; give each a file of its own"
    );
    require!(
        migration.file.lines.is_none(),
        "it shares its file with other migrations"
    );
    Ok(own)
}

fn is_about_the_session(statement: &Statement) -> bool {
    statement.kind == StatementKind::Setting || statement.is_inert_psql()
}

fn has_settings(statements: &[Statement]) -> bool {
    statements
        .iter()
        .any(|statement| statement.kind == StatementKind::Setting)
}

/// Most tools send all pending migrations through one session.
fn leaves_a_timeout_on(earlier: &[Pending]) -> bool {
    let scripts = earlier.iter().filter_map(|pending| match pending {
        Pending::New(migration) => Some(&migration.up.script),
        Pending::Deployed { script, .. } => Some(script),
        Pending::Unread { .. } => None,
    });
    let mut timeouts = scripts
        .flat_map(Script::statements)
        .filter(|statement| statement.sets("lock_timeout"));
    timeouts.any(|statement| {
        !matches!(
            statement.shape(),
            Shape::Set(Setting { is_local: true, .. })
        )
    })
}

/// Those in force at the statements in these positions, which must agree.
fn settings_at(statements: &[Statement], positions: &[usize]) -> Result<Vec<Setting>> {
    let mut settings: Vec<Setting> = Vec::new();
    let mut at_first = None;
    for (position, statement) in statements
        .iter()
        .enumerate()
        .take(positions.last().map_or(0, |last| last + 1))
    {
        match statement.shape() {
            Shape::Set(new) => {
                settings.retain(|old| old.name != new.name);
                settings.push(new);
            }
            Shape::Reset(name) => {
                settings.retain(|old| name.as_ref().is_some_and(|name| old.name != *name))
            }
            Shape::CreateIndex(_) | Shape::AlterTable(_) => {}
            Shape::Unknown => {
                let may_set = statement.kind == StatementKind::Setting
                    || statement.calls("set_config")
                    || statement.kind.runs_code() && statement.has(Clause::Set);
                require!(
                    !may_set,
                    "it changes a setting in a way that the steps cannot repeat"
                );
            }
        }
        if positions.contains(&position) {
            require!(
                *at_first.get_or_insert(settings.clone()) == settings,
                "its settings change between its statements"
            );
        }
    }
    Ok(settings)
}

fn is_one_transaction(script: &Script) -> bool {
    script.certainty == Certainty::Known
        && matches!(&script.transactions[..], [only] if only.wrapped)
}

/// Whether several statements in an ordinary file commit together.
fn opens_a_transaction(tool: &Tool) -> bool {
    is_one_transaction(&(tool.cut)(
        split("SELECT; SELECT").unwrap_or_default(),
        false,
    ))
}

/// What goes before the author's transaction, that transaction unless nothing is left of it, and what goes after it.
fn parts(
    mut division: Division,
    mut spelling: Spelling,
    migration: &NewMigration,
    statements: &[Statement],
    originals: &[Original],
) -> Result<Vec<Part>> {
    let is_left = |position: &usize| {
        !division.removed.contains(position) && !is_about_the_session(&statements[*position])
    };
    let left: Vec<usize> = (0..statements.len()).filter(is_left).collect();
    let section = &mut division.section;
    let boundaries: Vec<Statement> = section
        .statements
        .iter()
        .filter(|one| one.kind.is_boundary())
        .cloned()
        .collect();
    let is_wrapped_by_tool = boundaries.is_empty() && is_one_transaction(&migration.up.script);
    // The first file keeps any mark that takes the original out of the tool's transaction.
    spelling.opens_transactions |= !is_wrapped_by_tool;
    require!(
        is_wrapped_by_tool
            || spelling.writer.block.is_none()
            || !boundaries.is_empty()
            || left.is_empty(),
        "it runs outside a transaction"
    );

    let mut parts = if let (Some(first), Some(last)) = (left.first(), left.last()) {
        let mut opening = Vec::new();
        if !is_wrapped_by_tool && boundaries.is_empty() {
            opening.push("BEGIN");
            section.insert_below(&statements[*last], "COMMIT");
        }
        let takes_a_lock = |original: &Original| {
            !may_write(original)
                && original
                    .observation
                    .locks
                    .iter()
                    .any(|lock| lock.mode.blocks_writes())
        };
        if !spelling.has_lock_timeout
            && left
                .iter()
                .any(|position| takes_a_lock(&originals[*position]))
        {
            opening.push(LOCK_TIMEOUT);
        }
        section.insert_first_above(&statements[*first], &opening);
        let own = Part {
            sql: section.edited(section.text.len()).0,
            is_outside_a_transaction: false,
        };
        spelling
            .parts(&division.before)
            .into_iter()
            .chain([own])
            .chain(spelling.parts(&division.after))
            .collect()
    } else {
        // Only comments and settings are left, and they stand around the new steps.
        let is_local =
            |one: &&Statement| matches!(one.shape(), Shape::Set(Setting { is_local: true, .. }));
        for statement in boundaries.iter().chain(statements.iter().filter(is_local)) {
            section.remove(statement);
        }
        if let Some((begin, end)) = spelling.writer.block {
            section.remove_markers([begin, end]);
        }
        let last_removed = division
            .removed
            .iter()
            .max()
            .map(|position| &statements[*position]);
        let (above, below) =
            section.edited(last_removed.map_or(0, |statement| section.extent(statement).end));
        spelling.has_settings_in_place = is_empty(&division.before) || is_empty(&division.after);
        let mut parts: Vec<Part> = [&division.before, &division.after]
            .iter()
            .flat_map(|moved| spelling.parts(moved))
            .collect();
        if let Some(first) = parts.first_mut() {
            first.sql.insert_str(0, &above);
        }
        if let Some(last) = parts.last_mut() {
            last.sql += &below;
        }
        parts
    };
    keep_lost_comments(&division.section, &mut parts);
    Ok(parts)
}

/// Those that stood in or beside text that was replaced go to the end of the first file.
fn keep_lost_comments(section: &Section, parts: &mut [Part]) {
    let is_lost = |comment: &&str| !parts.iter().any(|part| part.sql.contains(comment));
    let lost: Vec<&str> = section
        .comments_in(0..section.text.len())
        .filter(is_lost)
        .collect();
    let Some(first) = parts.first_mut() else {
        return;
    };
    for comment in lost {
        if !first.sql.ends_with(['\n', '\r']) {
            first.sql += section.line_end;
        }
        first.sql.extend([comment, section.line_end]);
    }
}

/// `bytes` are those of the migration. A file keeps its encoding, and new SQL takes the migration's.
fn edits(
    plan: &DatabasePlan,
    migration: &MigrationFile,
    bytes: Vec<u8>,
    files: Vec<NewFile>,
) -> Result<Vec<Edit>> {
    let mut edits = Vec::new();
    for NewFile {
        path,
        text,
        may_replace,
    } in files
    {
        let old = if path == migration.path {
            Some(bytes.clone())
        } else if plan.head.has(&path) {
            require!(
                may_replace,
                "it needs the file {}, which is there already",
                code(&path)
            );
            Some(plan.head.bytes(&path)?)
        } else {
            None
        };
        let model = old
            .as_deref()
            .unwrap_or(if is_sql(&path) { &bytes } else { &[] });
        edits.push(Edit {
            new: encode_like(model, &text),
            path,
            old,
        });
    }
    edits.retain(|edit| edit.path == migration.path || edit.old.as_ref() != Some(&edit.new));
    Ok(edits)
}

/// Also gives the fix its versions. The new migrations must follow one another, and take no other migration's version.
fn read_back(
    plan: &DatabasePlan,
    fix: &mut Fix,
    writer: &Writer,
    parts: &[Part],
) -> Result<Vec<ProposedScript>> {
    let database = &plan.schema.database;
    let written = Fix::as_files(std::slice::from_ref(fix));
    let fixed = Merged::new(plan.head, &written, written.paths());
    let history = database.history(&fixed)?;
    let own: Vec<&MigrationFile> = history
        .iter()
        .skip_while(|file| file.path != fix.replaces)
        .take(parts.len())
        .collect();
    let is_free = |file: &&MigrationFile| {
        plan.merged
            .iter()
            .all(|old| old.version != file.version || old.path == fix.replaces)
    };
    require!(
        own.iter().map(|file| &file.path).eq(fix
            .edits
            .iter()
            .take(parts.len())
            .map(|edit| &edit.path))
            && own.iter().all(is_free),
        "it needs {} files, and the versions that follow its own are taken; renumber the later migrations",
        parts.len()
    );
    fix.versions = own.iter().map(|file| file.version.clone()).collect();
    let mut scripts = Vec::new();
    for (file, part) in own.into_iter().zip(parts) {
        if let Some(refusal) = database.refusal(&fixed, file)? {
            return Err(Error::Input(format!(
                "{} would refuse the new files: {}",
                database.tool.name, refusal.reason
            )));
        }
        let is_repeatable =
            part.is_outside_a_transaction && writer.resumption == Resumption::FromTheTop;
        scripts.push(ProposedScript {
            script: database.load(&fixed, file)?.up,
            is_repeatable,
        });
    }
    Ok(scripts)
}
