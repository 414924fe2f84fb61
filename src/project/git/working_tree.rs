//! The files that differ from a commit, whether or not they are on the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::commit::{Commit, Object};
use super::{SUBMODULE, ask, git, items};
use crate::error::{Error, Result, ResultExt};
use crate::project::directory::Directory;
use crate::project::files::{Files, Submodule};
use crate::project::path;

/// The mode of a file that one side does not have.
const ABSENT: &str = "000000";

pub struct Difference {
    pub path: Vec<u8>,
    old_id: String,
    /// `None` for a file that git does not track.
    new: Option<Object>,
}

pub struct WorkingTree {
    paths: BTreeSet<String>,
    on_disk: Directory,
    /// Those outside a sparse checkout, and the submodules.
    only_in_git: Commit,
    changed_in_submodules: BTreeMap<String, Vec<String>>,
}

impl Difference {
    pub fn name(&self) -> String {
        path::from_bytes(&self.path)
    }

    /// From `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`.
    fn parse(description: &[u8], path: &[u8]) -> Option<Self> {
        let [_, mode, old_id, id, _] = str::from_utf8(description)
            .ok()?
            .split(' ')
            .collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            path: path.into(),
            old_id: old_id.into(),
            new: Some(Object {
                mode: mode.into(),
                id: id.into(),
            }),
        })
    }
}

/// With paths from the top of the repository, which `top` must be.
pub fn differences(top: &Path, commit: &str) -> Result<Vec<Difference>> {
    // A repository can tell git to overlook a submodule, which would hide that it has moved.
    let options = [
        "diff",
        "--raw",
        "--no-abbrev",
        "--no-renames",
        "--ignore-submodules=none",
        "-z",
        commit,
        "--",
    ];
    let tracked = git(top, &options)?;
    let tracked: Vec<&[u8]> = items(&tracked).collect();
    let parsed: Option<Vec<_>> = tracked
        .chunks(2)
        .map(|pair| Difference::parse(pair[0], pair.get(1)?))
        .collect();
    let mut all = parsed.ok_or(Error::Internal("git diff's answer cannot be read".into()))?;
    let untracked = git(top, &["ls-files", "--others", "--exclude-standard", "-z"])?;
    all.extend(items(&untracked).map(|path| Difference {
        path: path.into(),
        old_id: String::new(),
        new: None,
    }));
    Ok(all)
}

/// `None` unless the submodule is checked out at the commit that counts, and has the old one too.
fn changed_in_submodule(
    directory: &Path,
    old_id: &str,
    new_id: &str,
) -> Result<Option<Vec<String>>> {
    let is_unknown = |id: &str| id.bytes().all(|digit| digit == b'0');
    if !directory.join(".git").exists() {
        return Ok(None);
    }
    if !is_unknown(new_id) && ask(directory, &["rev-parse", "HEAD"])?.as_deref() != Some(new_id) {
        return Ok(None);
    }
    if is_unknown(old_id) {
        return Ok(Some(
            items(&git(directory, &["ls-files", "-z"])?)
                .map(path::from_bytes)
                .collect(),
        ));
    }
    let changed = differences(directory, old_id).readable()?.ok();
    Ok(changed.map(|changed| changed.iter().map(Difference::name).collect()))
}

impl WorkingTree {
    pub(super) fn new(root: &Path, differences: &[Difference]) -> Result<Self> {
        let mut on_disk = Vec::new();
        let mut only_in_git = BTreeMap::new();
        let mut changed_in_submodules = BTreeMap::new();
        for difference in differences {
            let relative = Path::new(OsStr::from_bytes(&difference.path));
            let is_on_disk = root
                .join(relative)
                .symlink_metadata()
                .is_ok_and(|file| !file.is_dir());
            if is_on_disk {
                on_disk.push(relative.to_owned());
            } else if let Some(Object { mode, id }) = &difference.new
                && mode != ABSENT
            {
                only_in_git.insert(
                    difference.name(),
                    Object {
                        mode: mode.clone(),
                        id: id.clone(),
                    },
                );
                if mode == SUBMODULE
                    && let Some(changed) =
                        changed_in_submodule(&root.join(relative), &difference.old_id, id)?
                {
                    changed_in_submodules.insert(difference.name(), changed);
                }
            }
        }
        let on_disk = Directory::with_paths(root, on_disk)?;
        let only_in_git = Commit::of_objects(root, only_in_git)?;
        Ok(Self {
            paths: on_disk.paths() | only_in_git.paths(),
            on_disk,
            only_in_git,
            changed_in_submodules,
        })
    }
}

impl Files for WorkingTree {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        if self.on_disk.paths().contains(path) {
            self.on_disk.bytes(path)
        } else {
            self.only_in_git.bytes(path)
        }
    }

    fn submodule(&self, path: &str) -> Option<Submodule> {
        match self.changed_in_submodules.get(path) {
            Some(changed) => Some(Submodule::Changed(changed.clone())),
            None => self.only_in_git.submodule(path),
        }
    }
}
