//! The one way in which a review reads files, whether from a checkout, from git or from GitHub.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::path::{join, normalise};

pub const LARGEST_FILE: usize = 8 << 20;
const SKIPPED_DIRECTORIES: [&str; 5] = [".git", "node_modules", "target", ".venv", "__pycache__"];

pub trait Files {
    fn paths(&self) -> &BTreeSet<String>;

    fn bytes(&self, path: &str) -> Result<Vec<u8>>;

    /// A hint that these will be read.
    fn prefetch(&self, _paths: &[&str]) {}
}

impl dyn Files + '_ {
    pub fn has(&self, path: &str) -> bool {
        self.paths().contains(path)
    }

    pub fn under(&self, directory: &str) -> impl Iterator<Item = &String> + use<'_> {
        let prefix = join(directory, "");
        self.paths().range(prefix.clone()..).take_while(move |path| path.starts_with(&prefix))
    }

    pub fn text(&self, path: &str) -> Result<String> {
        ensure!(self.has(path), "there is no such file");
        decode(&self.bytes(path)?)
    }
}

pub fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= LARGEST_FILE, "it is larger than the limit of {} MB", LARGEST_FILE >> 20);
    Ok(())
}

/// UTF-8, or UTF-16 with a byte-order mark. Every line ends in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let line = || text.split('\u{FFFD}').next().unwrap_or_default().matches('\n').count() + 1;
    ensure!(!is_malformed, "line {} is not valid {}; save the file as UTF-8", line(), encoding.name());
    ensure!(
        !text.contains('\0'),
        "it holds NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8"
    );
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a file that a person named on the command line.
pub fn read_text(path: &Path) -> Result<String> {
    std::fs::read(path)
        .map_err(anyhow::Error::from)
        .and_then(|bytes| decode(&bytes))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub struct Directory {
    root: PathBuf,
    paths: BTreeSet<String>,
}

impl Directory {
    pub fn with_paths(root: &Path, paths: BTreeSet<String>) -> Result<Self> {
        Ok(Self { root: root.canonicalize().with_context(|| format!("cannot open {}", root.display()))?, paths })
    }

    pub fn walk(root: &Path) -> Result<Self> {
        let mut directory = Self::with_paths(root, BTreeSet::new())?;
        ensure!(directory.root.is_dir(), "{} is not a directory", root.display());
        let is_wanted = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !SKIPPED_DIRECTORIES.iter().any(|name| entry.file_name() == *name)
        };
        let entries = walkdir::WalkDir::new(&directory.root).into_iter().filter_entry(is_wanted).flatten();
        let files = entries.filter(|entry| !entry.file_type().is_dir());
        directory.paths = files
            .filter_map(|entry| Some(entry.path().strip_prefix(&directory.root).ok()?.to_string_lossy().into_owned()))
            .collect();
        Ok(directory)
    }

    /// The files that a path on the command line stands for.
    pub fn resolve(&self, given: &Path) -> Result<Vec<String>> {
        let relative = if given.is_absolute() {
            let real = given
                .parent()
                .and_then(|parent| parent.canonicalize().ok())
                .unwrap_or_default()
                .join(given.file_name().unwrap_or_default());
            real.strip_prefix(&self.root)
                .with_context(|| format!("{} is outside the repository {}", given.display(), self.root.display()))?
                .to_owned()
        } else {
            given.to_owned()
        };
        let path = normalise(&relative.to_string_lossy());
        let files: &dyn Files = self;
        let found: Vec<String> = if files.has(&path) { vec![path] } else { files.under(&path).cloned().collect() };
        ensure!(!found.is_empty(), "there is no file {} in {}", given.display(), self.root.display());
        Ok(found)
    }
}

impl Files for Directory {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        let real = self.root.join(path).canonicalize()?;
        ensure!(real.starts_with(&self.root), "it is a link to a file outside the repository");
        ensure!(real.is_file(), "it is not a regular file");
        let mut bytes = Vec::new();
        std::fs::File::open(real)?.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
        check_size(bytes.len()).map(|()| bytes)
    }
}

/// A base with the changed files taken from elsewhere: what a merge would give.
pub struct Merged<'a> {
    base: &'a dyn Files,
    head: &'a dyn Files,
    fork: Option<&'a dyn Files>,
    changed: BTreeSet<String>,
    paths: BTreeSet<String>,
}

impl<'a> Merged<'a> {
    pub fn new(base: &'a dyn Files, head: &'a dyn Files, changed: &BTreeSet<String>) -> Self {
        let kept = base.paths().difference(changed);
        let paths = kept.chain(changed.intersection(head.paths())).cloned().collect();
        Self { base, head, fork: None, changed: changed.clone(), paths }
    }

    /// With the commit at which the two parted, a file that both have changed gets both changes.
    pub fn since(self, fork: &'a dyn Files) -> Self {
        Self { fork: Some(fork), ..self }
    }
}

impl Files for Merged<'_> {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        if !self.changed.contains(path) {
            return self.base.bytes(path);
        }
        let own = self.head.bytes(path)?;
        // A conflict keeps the pull request from merging, and the push that settles it is reviewed again.
        let merged = self.fork.and_then(|fork| {
            let (original, other) = (fork.bytes(path).ok()?, self.base.bytes(path).ok()?);
            (original != other).then(|| diffy::merge_bytes(&original, &other, &own).ok())?
        });
        Ok(merged.unwrap_or(own))
    }

    fn prefetch(&self, paths: &[&str]) {
        let (changed, kept): (Vec<&str>, Vec<&str>) = paths.iter().partition(|path| self.changed.contains(**path));
        self.head.prefetch(&changed);
        self.base.prefetch(&kept);
    }
}

pub struct InMemory {
    paths: BTreeSet<String>,
    texts: BTreeMap<String, String>,
}

impl FromIterator<(String, String)> for InMemory {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(files: T) -> Self {
        let texts: BTreeMap<String, String> = files.into_iter().collect();
        Self { paths: texts.keys().cloned().collect(), texts }
    }
}

impl Files for InMemory {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.texts.get(path).context("there is no such file")?.clone().into_bytes())
    }
}
