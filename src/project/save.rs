//! Writes several files so that all of them change or none does, and so that nobody's save is overwritten.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use tempfile::TempPath;

pub struct Edit {
    pub path: String,
    /// What the file held when it was read. `None` for a new file.
    pub old: Option<Vec<u8>>,
    pub new: Vec<u8>,
}

/// What has been done so far, and is undone unless all succeeds.
#[derive(Default)]
struct Progress {
    directories: Vec<PathBuf>,
    created: Vec<PathBuf>,
    /// Each path, and the temporary file that now holds what was there.
    swapped: Vec<(PathBuf, TempPath)>,
}

pub fn all_or_none(root: &Path, edits: &[&Edit]) -> Result<()> {
    let mut progress = Progress::default();
    let outcome = progress.write(root, edits);
    if outcome.is_err() {
        progress.undo()?;
    }
    outcome
}

impl Progress {
    fn write(&mut self, root: &Path, edits: &[&Edit]) -> Result<()> {
        // All that needs room on the disk is done before any file changes.
        let mut staged = Vec::new();
        for edit in edits {
            let file = self.stage(&root.join(&edit.path), &edit.new);
            staged.push((
                edit,
                file.with_context(|| format!("cannot write {}", edit.path))?,
            ));
        }
        // New files come first, so that even a kill between two of these loses none of the author's text.
        staged.sort_by_key(|(edit, _)| edit.old.is_some());
        for (edit, file) in staged {
            self.put_in_place(root.join(&edit.path), edit, file)
                .with_context(|| format!("cannot write {}", edit.path))?;
        }
        Ok(())
    }

    fn stage(&mut self, path: &Path, content: &[u8]) -> io::Result<TempPath> {
        let directory = path.parent().unwrap_or(path);
        let missing: Vec<&Path> = directory
            .ancestors()
            .take_while(|above| !above.exists())
            .collect();
        for new in missing.into_iter().rev() {
            fs::create_dir(new)?;
            self.directories.push(new.to_owned());
        }
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)?;
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        file.as_file().sync_all()?;
        Ok(file.into_temp_path())
    }

    fn put_in_place(&mut self, path: PathBuf, edit: &Edit, file: TempPath) -> Result<()> {
        let Some(old) = &edit.old else {
            file.persist_noclobber(&path)?;
            self.created.push(path);
            return Ok(());
        };
        // What was there is compared after the swap, so that no save can come between the two.
        swap(&path, &file)?;
        let found = fs::read(&file);
        self.swapped.push((path, file));
        ensure!(
            found? == *old,
            "it was saved while `fix` ran; run `fix` again"
        );
        Ok(())
    }

    fn undo(self) -> Result<()> {
        let mut outcome = Ok(());
        for (path, old) in self.swapped {
            if let Err(mut failure) = old.persist(&path) {
                failure.path.disable_cleanup(true);
                let kept = failure.path.display();
                outcome = Err(failure.error).context(format!(
                    "cannot put {} back; it is in {kept}",
                    path.display()
                ));
            }
        }
        self.created.iter().try_for_each(fs::remove_file)?;
        self.directories.iter().rev().try_for_each(fs::remove_dir)?;
        outcome
    }
}

fn swap(path: &Path, temporary: &Path) -> io::Result<()> {
    match renameat_with(CWD, path, CWD, temporary, RenameFlags::EXCHANGE) {
        // Network and shared file systems cannot do it in one step.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
            let aside = temporary.with_added_extension("old");
            fs::rename(path, &aside)?;
            fs::rename(temporary, path).inspect_err(|_| drop(fs::rename(&aside, path)))?;
            fs::rename(&aside, temporary)
        }
        swapped => Ok(swapped?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(path: &str, old: Option<&str>) -> Edit {
        Edit {
            path: path.into(),
            old: old.map(Into::into),
            new: "new".into(),
        }
    }

    fn contents(root: &Path) -> Vec<String> {
        let entries = walkdir::WalkDir::new(root)
            .min_depth(1)
            .sort_by_file_name()
            .into_iter()
            .map(Result::unwrap);
        entries
            .map(|entry| fs::read_to_string(entry.path()).unwrap_or("a directory".into()))
            .collect()
    }

    #[test]
    fn a_save_or_a_file_in_the_way_leaves_everything_as_it_was() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("a"), "old").unwrap();
        fs::write(root.path().join("b"), "saved").unwrap();
        for last in [edit("b", Some("old")), edit("b", None), edit("b/c", None)] {
            assert!(
                all_or_none(
                    root.path(),
                    &[&edit("a", Some("old")), &edit("d/e/f", None), &last]
                )
                .is_err()
            );
            assert_eq!(contents(root.path()), ["old", "saved"]);
        }
        all_or_none(root.path(), &[&edit("a", Some("old")), &edit("d/e", None)]).unwrap();
        assert_eq!(
            contents(root.path()),
            ["new", "saved", "a directory", "new"]
        );
    }
}
