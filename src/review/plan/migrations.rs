//! Which migrations production has run, which it has yet to run, and which of the old ones are edited.

use std::collections::{BTreeSet, HashMap};

use super::{edits, objections, source_of};
use crate::error::{Result, ResultExt};
use crate::ledger::code;
use crate::observation::Gap;
use crate::project::Database;
use crate::project::files::Files;
use crate::project::migration::{MigrationFile, from_last_snapshot};
use crate::project::path::is_under;
use crate::project::tools::Checksum;
use crate::review::remarks::Remarks;
use crate::review::{Effect, MIGRATION_IN_CODE, Request, Scope};
use crate::rules::FileEvent;
use crate::sql::lines;
use crate::sql::script::{Purpose, Script, Source, Submission};

/// A migration that runs after the history.
pub enum Pending {
    New(Box<NewMigration>),
    /// It is no part of the change. It lies between two that are, or is ignored.
    Deployed {
        path: String,
        script: Script,
    },
    /// It is code, or cannot be read, so what follows it meets a schema that may lack something.
    Unread {
        path: String,
    },
}

pub struct NewMigration {
    pub file: MigrationFile,
    pub up: Submission,
    pub down: Option<Submission>,
    /// What its tool has against it, or against its place in the order.
    pub objections: Vec<FileEvent>,
    pub novelty: Novelty,
    /// Whether the next migration goes on in its last transaction.
    pub stays_open: bool,
}

/// How much of a migration the change brings.
#[derive(PartialEq)]
pub enum Novelty {
    Whole,
    /// It is unreleased, so all of it runs. The statements at these places among them were reviewed when they came.
    AllBut(BTreeSet<usize>),
    /// It has been applied, and its script holds only the statements that an edit adds.
    Additions {
        is_last_applied: bool,
    },
}

/// The changes to migrations that the base branch has.
pub struct Edits<'a> {
    pub edited: Vec<Edited>,
    /// All the migrations after the merge, and the files that they are in.
    pub merged: Vec<MigrationFile>,
    pub head: &'a dyn Files,
}

pub struct Edited {
    pub source: Source,
    pub is_removed: bool,
}

/// A database's migrations before and after the merge, none of them read as SQL yet.
#[derive(Default)]
pub struct Histories {
    /// What production has run.
    pub applied: Vec<MigrationFile>,
    /// Why `applied` may be wrong.
    pub gap: Option<Gap>,
    pub merged: Vec<MigrationFile>,
    pending: Vec<Unapplied>,
    edited: BTreeSet<String>,
    removed: BTreeSet<String>,
}

struct Unapplied {
    file: MigrationFile,
    is_reviewed: bool,
    /// Its version on the base branch, if that is edited.
    old: Option<MigrationFile>,
}

impl Unapplied {
    fn new(file: &MigrationFile, is_reviewed: bool) -> Self {
        Self {
            file: file.clone(),
            is_reviewed,
            old: None,
        }
    }
}

impl Pending {
    pub fn as_new(&self) -> Option<&NewMigration> {
        if let Self::New(migration) = self {
            Some(migration)
        } else {
            None
        }
    }

    /// With that of its down migration.
    pub(super) fn scripts(&self) -> Vec<&Script> {
        match self {
            Self::New(migration) => {
                let both = std::iter::once(&migration.up).chain(&migration.down);
                both.map(|submission| &submission.script).collect()
            }
            Self::Deployed { script, .. } => vec![script],
            Self::Unread { .. } => Vec::new(),
        }
    }

    pub fn is_sent(&self) -> bool {
        !matches!(self, Self::Unread { .. })
    }
}

impl Histories {
    /// Takes the files of the history out of `unclaimed`. `changed` is without the files that are ignored.
    pub fn compare(
        request: &Request,
        database: &Database,
        changed: &BTreeSet<String>,
        unclaimed: &mut BTreeSet<String>,
        remarks: &mut Remarks,
    ) -> Result<Self> {
        let directory = database.config.migrations.as_deref();
        let hides_a_root = |path: &String| {
            database
                .config
                .roots()
                .any(|root| is_under(root, path) && (root != path || directory == Some(root)))
        };
        for path in unclaimed.extract_if(.., hides_a_root) {
            remarks.not_reviewed(
                &path,
                Effect::Holds,
                "it is a submodule or a link, and the schema lies behind it",
            );
        }
        let mut histories = Self::default();
        let Some(directory) = directory else {
            return Ok(histories);
        };
        match database.history(request.head).readable()? {
            Ok(merged) => histories.merged = merged,
            Err(cause) => {
                for path in unclaimed.extract_if(.., |path| is_under(path, directory)) {
                    remarks.cannot_read(&path, Effect::Holds, &cause);
                }
                return Ok(Self {
                    gap: Some(Gap::new(directory, cause)),
                    ..histories
                });
            }
        }
        if request.scope != Scope::Branch {
            histories.divide_at_first_change(database, changed, request.scope);
        } else {
            histories.read_base(request, database, directory)?;
            histories.compare_with_base(request, database, changed, remarks)?;
            histories.move_unreleased_to_pending(database);
        }
        for path in histories
            .merged
            .iter()
            .chain(&histories.applied)
            .flat_map(MigrationFile::files)
        {
            unclaimed.remove(path);
        }
        Ok(histories)
    }

    fn divide_at_first_change(
        &mut self,
        database: &Database,
        changed: &BTreeSet<String>,
        scope: Scope,
    ) {
        let is_changed = |file: &MigrationFile| file.files().any(|path| changed.contains(path));
        let first = self
            .merged
            .iter()
            .position(is_changed)
            .unwrap_or(self.merged.len());
        let mut end = self
            .merged
            .iter()
            .rposition(is_changed)
            .map_or(first, |last| last + 1);
        // Queries meet the schema as the whole history leaves it.
        if changed.iter().any(|path| database.is_query_file(path)) {
            end = self.merged.len();
        }
        self.applied = self.merged[..first].to_vec();
        // What repeatable migrations make is there when a new one runs. Today's may not fit an older schema.
        if scope == Scope::Paths
            && self.merged[end..].iter().all(|file| file.is_repeatable)
            && first > 0
        {
            self.applied.extend_from_slice(&self.merged[end..]);
        }
        let unapplied = |file: &MigrationFile| Unapplied::new(file, is_changed(file));
        self.pending = self.merged[first..end].iter().map(unapplied).collect();
    }

    fn read_base(&mut self, request: &Request, database: &Database, directory: &str) -> Result<()> {
        match database.history(request.base).readable()? {
            Ok(applied) => self.applied = applied,
            // It is not an empty history, on which every table would be new and every statement harmless. The best guess
            // is that the migrations whose files the base has have run.
            Err(cause) => {
                let is_in_base = |file: &&MigrationFile| match file.lines {
                    Some(_) => !request.changed.contains(&file.path),
                    None => request.base.has(&file.path),
                };
                self.applied = self.merged.iter().filter(is_in_base).cloned().collect();
                self.gap = Some(Gap::new(
                    directory,
                    format!("the base branch's migrations cannot be listed: {cause}"),
                ));
            }
        }
        Ok(())
    }

    fn compare_with_base(
        &mut self,
        request: &Request,
        database: &Database,
        changed: &BTreeSet<String>,
        remarks: &mut Remarks,
    ) -> Result<()> {
        let applied: HashMap<&String, &MigrationFile> =
            self.applied.iter().map(|file| (&file.key, file)).collect();
        let is_changed = |path: &String| changed.contains(path);
        let is_ignored =
            |file: &MigrationFile| request.changed.contains(&file.path) && !is_changed(&file.path);
        for file in &self.merged {
            let Some(old) = applied.get(&file.key) else {
                self.pending.push(Unapplied::new(file, !is_ignored(file)));
                continue;
            };
            let differs = (is_changed(&file.path) || is_changed(&old.path))
                && text_differs(request, database, old, file)?;
            // A changelog holds many changesets, and we cannot tell which of them an edit is in.
            let is_changelog = file.is_code && file.key != file.path;
            if differs && (file.is_repeatable || is_changelog) {
                self.pending.push(Unapplied::new(file, true));
            } else if differs || file.sidecar.iter().chain(&old.sidecar).any(is_changed) {
                if !database.is_unreleased(&file.path) {
                    self.edited.insert(file.path.clone());
                }
                if differs && !file.is_code {
                    self.pending.push(Unapplied {
                        old: Some((*old).clone()),
                        ..Unapplied::new(file, true)
                    });
                }
            } else if let Some(down) = &file.down
                && is_changed(down)
                && file.path == old.path
            {
                remarks.not_reviewed(
                    down,
                    Effect::None,
                    "it undoes a migration that is already on the base branch",
                );
            }
        }
        let kept: BTreeSet<&String> = self.merged.iter().map(|file| &file.key).collect();
        for file in &self.applied {
            if !kept.contains(&file.key)
                && !file.is_repeatable
                && !is_ignored(file)
                && !database.is_unreleased(&file.path)
            {
                self.removed.insert(file.path.clone());
            }
        }
        Ok(())
    }

    /// Production has not run these. They only have to run again if the change edits or removes one.
    fn move_unreleased_to_pending(&mut self, database: &Database) {
        let is_touched = |old: &MigrationFile| {
            let is_edited = self.pending.iter().any(|one| one.file.key == old.key);
            database.is_unreleased(&old.path)
                && (is_edited || self.merged.iter().all(|file| file.key != old.key))
        };
        let Some(first) = self.applied.iter().position(is_touched) else {
            return;
        };
        for old in self.applied.split_off(first) {
            let file = self.merged.iter().find(|file| file.key == old.key);
            if let Some(file) =
                file.filter(|file| self.pending.iter().all(|one| one.file.key != file.key))
            {
                self.pending.push(Unapplied::new(file, false));
            }
        }
        self.pending
            .sort_by_cached_key(|one| self.merged.iter().position(|file| file.key == one.file.key));
    }

    pub fn edits<'a>(&self, request: &Request<'a>) -> Result<Option<Edits<'a>>> {
        let mut edited = Vec::new();
        for path in self.edited.union(&self.removed) {
            edited.push(Edited {
                source: source_of(request.head, path)?,
                is_removed: !self.edited.contains(path),
            });
        }
        if edited.is_empty() {
            return Ok(None);
        }
        Ok(Some(Edits {
            edited,
            merged: from_last_snapshot(self.merged.clone()),
            head: request.head,
        }))
    }

    pub fn read_pending(
        &self,
        request: &Request,
        database: &Database,
        remarks: &mut Remarks,
    ) -> Result<Vec<Pending>> {
        let mut pending = Vec::new();
        for Unapplied {
            file,
            is_reviewed,
            old,
        } in &self.pending
        {
            let path = file.path.clone();
            if file.is_snapshot && (!self.applied.is_empty() || !pending.is_empty()) {
                let reason = "it only starts a new database, and one that has the earlier migrations skips it";
                remarks.not_reviewed(&path, Effect::None, reason);
                continue;
            }
            if let Some(old) = old {
                pending.extend(self.read_edited(request, database, [old, file], remarks)?);
                continue;
            }
            pending.push(if *is_reviewed {
                self.read_new(request, database, file, remarks)?
            } else if !file.is_code
                && let Ok(script) = database.load_applied(request.head, file).readable()?
            {
                Pending::Deployed { path, script }
            } else {
                Pending::Unread { path }
            });
        }
        Ok(pending)
    }

    /// `None` where an edit adds no statement to an applied migration.
    fn read_edited(
        &self,
        request: &Request,
        database: &Database,
        [old, file]: [&MigrationFile; 2],
        remarks: &mut Remarks,
    ) -> Result<Option<Pending>> {
        let before = database
            .load_applied(request.base, old)
            .readable()?
            .unwrap_or_default();
        let is_unreleased = database.is_unreleased(&file.path);
        // Why an edit cannot be read is said when its history is replayed.
        let mut own_remarks = Remarks::default();
        let mut migration = match self.read_new(
            request,
            database,
            file,
            if is_unreleased {
                remarks
            } else {
                &mut own_remarks
            },
        )? {
            Pending::New(migration) => migration,
            unread => return Ok(is_unreleased.then_some(unread)),
        };
        if is_unreleased {
            migration.novelty = Novelty::AllBut(edits::unchanged(&before, &migration.up.script));
            return Ok(Some(Pending::New(migration)));
        }
        let script = edits::additions(&before, &migration.up.script);
        let is_last_applied = self.applied.last().is_some_and(|last| last.key == old.key);
        let up = Submission {
            script,
            ..migration.up
        };
        let additions = NewMigration {
            up,
            down: None,
            objections: Vec::new(),
            novelty: Novelty::Additions { is_last_applied },
            stays_open: migration.stays_open,
            file: file.clone(),
        };
        Ok((!additions.up.script.transactions.is_empty())
            .then(|| Pending::New(Box::new(additions))))
    }

    fn read_new(
        &self,
        request: &Request,
        database: &Database,
        file: &MigrationFile,
        remarks: &mut Remarks,
    ) -> Result<Pending> {
        let path = &file.path;
        if file.is_code {
            remarks.not_reviewed(path, Effect::Holds, MIGRATION_IN_CODE);
            return Ok(Pending::Unread { path: path.clone() });
        }
        let migration = match database.load(request.head, file).readable()? {
            Ok(migration) => migration,
            Err(cause) => {
                remarks.cannot_read(path, Effect::Holds, &cause);
                return Ok(Pending::Unread { path: path.clone() });
            }
        };
        if let Some(line) = migration.ignored_opt_out {
            remarks.note(format!(
                "The comment at {} asks for no transaction, and has no effect with {}. For a statement that cannot run in one: {}",
                code(format!("{path}:{line}")),
                database.tool.name,
                database.tool.way_out_of_transaction
            ));
        }
        let submission = |path: &str, script| -> Result<Submission> {
            Ok(Submission {
                source: source_of(request.head, path)?,
                purpose: Purpose::Migration,
                script,
            })
        };
        let down_path = file.down.as_ref().unwrap_or(path);
        Ok(Pending::New(Box::new(NewMigration {
            up: submission(path, migration.up)?,
            down: migration
                .down
                .map(|script| submission(down_path, script))
                .transpose()?,
            objections: objections::to_migration(
                request,
                database,
                &objections::Others {
                    applied: &self.applied,
                    merged: &self.merged,
                },
                file,
            )?,
            novelty: Novelty::Whole,
            stays_open: database.tool.joins_files,
            file: file.clone(),
        })))
    }
}

/// A text that cannot be read may differ.
fn text_differs(
    request: &Request,
    database: &Database,
    old: &MigrationFile,
    new: &MigrationFile,
) -> Result<bool> {
    if database.tool.checksum == Checksum::AnyByte {
        return Ok(request.base.bytes(&old.path).readable()?
            != request.head.bytes(&new.path).readable()?);
    }
    let Ok(old) = database.text_of(request.base, old).readable()? else {
        return Ok(true);
    };
    let Ok(new) = database.text_of(request.head, new).readable()? else {
        return Ok(true);
    };
    Ok(match database.tool.checksum {
        Checksum::AnyWord => !old.split_whitespace().eq(new.split_whitespace()),
        Checksum::AnyLine => !lines::of(&old).eq(lines::of(&new)),
        _ => !lines::of(old.trim()).eq(lines::of(new.trim())),
    })
}
