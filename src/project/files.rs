//! The one way in which a review reads files, whether from a checkout, from git or from GitHub.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};

use super::path::{ancestors, join};
use crate::error::{Error, PAST_A_LIMIT, Result, ResultExt, require};
use crate::sql::lines;

pub const LARGEST_FILE: usize = 8 << 20;

pub trait Files {
    /// A submodule, a link and a directory that cannot be listed are each one path, with nothing under it.
    fn paths(&self) -> &BTreeSet<String>;

    /// Fails with `Error::Machine` when the failure says nothing of the file.
    fn bytes(&self, path: &str) -> Result<Vec<u8>>;

    fn submodule(&self, _path: &str) -> Option<Submodule> {
        None
    }

    /// A hint that these will be read.
    fn prefetch(&self, _paths: &[&str]) {}

    /// The same for any number of files. Returns those that would cost too much to read.
    fn fetch_in_bulk(&self, _paths: &[&str]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Git's hash of a file, where that is known without reading it.
    fn id(&self, _path: &str) -> Option<&str> {
        None
    }
}

#[derive(Clone, Debug)]
pub enum Submodule {
    /// We cannot look into it.
    Closed,
    /// It is checked out, and these files in it differ from the base.
    Changed(Vec<String>),
}

impl dyn Files + '_ {
    pub fn has(&self, path: &str) -> bool {
        self.paths().contains(path)
    }

    pub fn under(&self, directory: &str) -> impl Iterator<Item = &String> + use<'_> {
        let prefix = join(directory, "");
        self.paths()
            .range(prefix.clone()..)
            .take_while(move |path| path.starts_with(&prefix))
    }

    /// The submodule or link that hides what is in a directory.
    pub fn hiding<'a>(&self, directory: &'a str) -> Option<&'a str> {
        ancestors(directory).find(|path| self.has(path))
    }

    pub fn text(&self, path: &str) -> Result<String> {
        require!(self.has(path), "there is no such file");
        decode(&self.bytes(path)?)
    }

    /// For a guess that can do without the file. Read through `Watched`, so that a failed read is not taken for an answer.
    pub fn sample(&self, path: &str) -> Option<String> {
        Some(lines::with_line_feeds(&self.text(path).ok()?).into_owned())
    }
}

pub fn check_size(bytes: usize) -> Result<()> {
    require!(
        bytes <= LARGEST_FILE,
        "it is larger than {PAST_A_LIMIT} of {} MB",
        LARGEST_FILE >> 20
    );
    Ok(())
}

/// UTF-8, or UTF-16 with a byte-order mark. Line ends stay as they are, since one may stand inside a literal.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let line = || lines::count_ends(text.split('\u{FFFD}').next().unwrap_or_default()) + 1;
    require!(
        !is_malformed,
        "line {} is not valid {}; save the file as UTF-8",
        line(),
        encoding.name()
    );
    require!(
        !text.contains('\0'),
        "it holds NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8"
    );
    Ok(text.into_owned())
}

/// The reverse of `decode`, with the encoding and the byte-order mark that `model` has.
pub fn encode_like(model: &[u8], text: &str) -> Vec<u8> {
    let Some((encoding, length)) = encoding_rs::Encoding::for_bom(model) else {
        return text.into();
    };
    let mut bytes = model[..length].to_vec();
    if encoding == encoding_rs::UTF_16LE {
        bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
    } else if encoding == encoding_rs::UTF_16BE {
        bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
    } else {
        bytes.extend(text.as_bytes());
    }
    bytes
}

/// Remembers the first read that failed through no fault of the file.
pub struct Watched<'a> {
    files: &'a dyn Files,
    trouble: OnceCell<Error>,
}

impl<'a> Watched<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self {
            files,
            trouble: OnceCell::new(),
        }
    }

    pub fn check_reads(self) -> Result<()> {
        self.trouble.into_inner().map_or(Ok(()), Err)
    }
}

impl Files for Watched<'_> {
    fn paths(&self) -> &BTreeSet<String> {
        self.files.paths()
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        let bytes = self.files.bytes(path);
        if let Err(error @ Error::Machine(_)) = &bytes {
            self.trouble.get_or_init(|| error.clone());
        }
        bytes
    }
}

/// Reads some files only once, however often they are asked for.
pub struct Remembered<F> {
    pub files: F,
    is_kept: fn(&str) -> bool,
    read: Mutex<HashMap<String, Vec<u8>>>,
}

impl<F> Remembered<F> {
    pub fn new(files: F, is_kept: fn(&str) -> bool) -> Self {
        Self {
            files,
            is_kept,
            read: Mutex::default(),
        }
    }
}

impl<F: Files> Files for Remembered<F> {
    fn paths(&self) -> &BTreeSet<String> {
        self.files.paths()
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        if !(self.is_kept)(path) {
            return self.files.bytes(path);
        }
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        if !read.contains_key(path) {
            read.insert(path.to_owned(), self.files.bytes(path)?);
        }
        Ok(read[path].clone())
    }

    fn submodule(&self, path: &str) -> Option<Submodule> {
        self.files.submodule(path)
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
        let paths = kept
            .chain(changed.intersection(head.paths()))
            .cloned()
            .collect();
        Self {
            base,
            head,
            fork: None,
            changed: changed.clone(),
            paths,
        }
    }

    /// With the commit at which the two parted, a file that both have changed gets both changes.
    pub fn since(self, fork: &'a dyn Files) -> Self {
        Self {
            fork: Some(fork),
            ..self
        }
    }

    fn may_need_merging(&self, path: &str) -> bool {
        self.fork.is_some_and(|fork| {
            fork.has(path)
                && fork
                    .id(path)
                    .is_none_or(|id| Some(id) != self.base.id(path))
        })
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
        if let Some(fork) = self.fork.filter(|_| self.may_need_merging(path))
            && let Ok(original) = fork.bytes(path).readable()?
            && let Ok(other) = self.base.bytes(path).readable()?
            && original != other
        {
            // A conflict keeps the pull request from merging, and the push that settles it is reviewed again.
            return Ok(diffy::merge_bytes(&original, &other, &own).unwrap_or(own));
        }
        Ok(own)
    }

    fn submodule(&self, path: &str) -> Option<Submodule> {
        if self.changed.contains(path) {
            self.head.submodule(path)
        } else {
            self.base.submodule(path)
        }
    }

    fn prefetch(&self, paths: &[&str]) {
        let (changed, kept): (Vec<&str>, Vec<&str>) =
            paths.iter().partition(|path| self.changed.contains(**path));
        self.head.prefetch(&changed);
        self.base.prefetch(&kept);
    }

    fn fetch_in_bulk(&self, paths: &[&str]) -> Result<Vec<String>> {
        let (changed, kept): (Vec<&str>, Vec<&str>) =
            paths.iter().partition(|path| self.changed.contains(**path));
        Ok([
            self.base.fetch_in_bulk(&kept)?,
            self.head.fetch_in_bulk(&changed)?,
        ]
        .concat())
    }

    fn id(&self, path: &str) -> Option<&str> {
        if !self.changed.contains(path) {
            return self.base.id(path);
        }
        self.head.id(path).filter(|_| !self.may_need_merging(path))
    }
}

#[derive(Clone, Default)]
pub struct InMemory {
    paths: BTreeSet<String>,
    contents: BTreeMap<String, Vec<u8>>,
}

impl<Content: Into<Vec<u8>>> FromIterator<(String, Content)> for InMemory {
    fn from_iter<T: IntoIterator<Item = (String, Content)>>(files: T) -> Self {
        let contents: BTreeMap<_, _> = files
            .into_iter()
            .map(|(path, content)| (path, content.into()))
            .collect();
        Self {
            paths: contents.keys().cloned().collect(),
            contents,
        }
    }
}

impl Files for InMemory {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        self.contents
            .get(path)
            .cloned()
            .ok_or(Error::input("there is no such file"))
    }
}
