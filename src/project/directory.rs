//! Files on this machine's disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::files::{Files, LARGEST_FILE, check_size, decode};
use super::path::{self, normalise};
use crate::error::{Error, Result, ResultExt, require};

const SKIPPED_DIRECTORIES: [&str; 5] = [".git", "node_modules", "target", ".venv", "__pycache__"];

pub struct Directory {
    root: PathBuf,
    paths: BTreeSet<String>,
    /// Each path as the disk has it, which need not be UTF-8.
    on_disk: BTreeMap<String, PathBuf>,
}

/// A file that is missing, closed to us or of the wrong kind will be so at the next attempt too.
fn whose_fault(error: io::Error) -> Error {
    let lasting = [
        Errno::NOENT,
        Errno::ACCESS,
        Errno::LOOP,
        Errno::NOTDIR,
        Errno::ISDIR,
        Errno::NAMETOOLONG,
    ];
    let lasts = Errno::from_io_error(&error).is_some_and(|number| lasting.contains(&number));
    if lasts {
        Error::input(error)
    } else {
        Error::machine(error)
    }
}

/// Reads a file that a person named on the command line.
pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read(path)
        .map_err(whose_fault)
        .and_then(|bytes| decode(&bytes));
    text.during(format!("cannot read {}", path.display()))
}

/// A directory and all that is under it, but for what holds no file of the project's own.
pub fn entries(root: &Path) -> impl Iterator<Item = walkdir::Result<walkdir::DirEntry>> + use<> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !SKIPPED_DIRECTORIES
                .iter()
                .any(|name| entry.file_name() == *name)
    };
    walkdir::WalkDir::new(root)
        .into_iter()
        .filter_entry(is_wanted)
}

fn text_of(path: &Path) -> String {
    path::from_bytes(path.as_os_str().as_bytes())
}

impl Directory {
    /// The paths are relative to the root.
    pub fn with_paths(root: &Path, paths: Vec<PathBuf>) -> Result<Self> {
        let root = root
            .canonicalize()
            .map_err(whose_fault)
            .during(format!("cannot open {}", root.display()))?;
        let on_disk: BTreeMap<String, PathBuf> = paths
            .into_iter()
            .map(|path| (text_of(&path), path))
            .collect();
        Ok(Self {
            root,
            paths: on_disk.keys().cloned().collect(),
            on_disk,
        })
    }

    pub fn walk(given: &Path) -> Result<Self> {
        let root = Self::with_paths(given, Vec::new())?.root;
        require!(root.is_dir(), "{} is not a directory", given.display());
        let mut paths = Vec::new();
        for entry in entries(&root) {
            let path = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) => entry.into_path(),
                Err(error) => {
                    let path = error.path().unwrap_or(&root).to_owned();
                    let error = whose_fault(error.into_io_error().unwrap_or(Errno::LOOP.into()));
                    if path == root || matches!(error, Error::Machine(_)) {
                        return Err(error).during(format!("cannot list {}", path.display()));
                    }
                    path
                }
            };
            paths.extend(path.strip_prefix(&root).map(Path::to_owned));
        }
        Self::with_paths(&root, paths)
    }

    /// The files that a path on the command line stands for.
    pub fn resolve(&self, given: &Path) -> Result<Vec<String>> {
        let mut relative = given.to_owned();
        if given.is_absolute() {
            let parent = given
                .parent()
                .and_then(|parent| parent.canonicalize().ok())
                .unwrap_or_default();
            let real = parent.join(given.file_name().unwrap_or_default());
            let outside = format!(
                "{} is outside the repository {}",
                given.display(),
                self.root.display()
            );
            relative = real
                .strip_prefix(&self.root)
                .map_err(|_| Error::Input(outside))?
                .to_owned();
        }
        let path = normalise(&text_of(&relative));
        let files: &dyn Files = self;
        let found: Vec<String> = if files.has(&path) {
            vec![path]
        } else {
            files.under(&path).cloned().collect()
        };
        require!(
            !found.is_empty(),
            "there is no file {} in {}",
            given.display(),
            self.root.display()
        );
        Ok(found)
    }
}

impl Files for Directory {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        let path = self
            .on_disk
            .get(path)
            .ok_or(Error::input("there is no such file"))?;
        let real = self.root.join(path).canonicalize().map_err(whose_fault)?;
        require!(
            real.starts_with(&self.root),
            "it is a link to a file outside the repository"
        );
        require!(real.is_file(), "it is not a regular file");
        let mut bytes = Vec::new();
        let file = std::fs::File::open(real).map_err(whose_fault)?;
        file.take(LARGEST_FILE as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(whose_fault)?;
        check_size(bytes.len())?;
        Ok(bytes)
    }
}
