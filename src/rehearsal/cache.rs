//! Copies of an engine's data directory, so that a history is replayed once and `initdb` runs once.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::engine::{DATA, EngineKind};
use crate::sql::sha256;

/// Beside the data in each copy: what its maker wants to know again.
pub const NOTES: &str = "notes.json";

/// One repository's, or one user's.
#[derive(Clone, Debug)]
pub struct Cache {
    pub directory: PathBuf,
    pub most_bytes: u64,
}

impl Cache {
    /// Another build of this program or of the server may replay differently, so neither reads the other's copies.
    pub(super) fn path(&self, kind: &EngineKind, key: &str) -> Option<PathBuf> {
        let build = |program: &Path| fs::metadata(program).and_then(|file| Ok((file.len(), file.modified()?))).ok();
        let server = if let EngineKind::Native { bin, .. } = kind { build(&bin.join("postgres")) } else { None };
        let name = sha256(&format!("{:?} {kind:?} {server:?} {key}", build(&super::engine::own_program().ok()?)?));
        let directory = std::path::absolute(&self.directory).ok().filter(|_| self.most_bytes > 0)?;
        Some(directory.join(name).with_extension("tar"))
    }

    /// Marks the copy as used, since the oldest go first.
    pub(super) fn find(&self, kind: &EngineKind, key: &str) -> Option<PathBuf> {
        let path = self.path(kind, key)?;
        File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).ok().map(|()| path)
    }

    /// The engine must be idle after a checkpoint.
    pub(super) fn keep(&self, path: &Path, engine_directory: &Path, notes: &str) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let partial = tempfile::NamedTempFile::new_in(&self.directory)?;
        let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, &partial));
        archive.follow_symlinks(false);
        archive.sparse(false);
        for entry in walkdir::WalkDir::new(engine_directory.join(DATA)) {
            let entry = entry?;
            let is_data = !entry.path_is_symlink() && entry.file_name() != "postmaster.pid";
            if let Some(name) = entry.path().strip_prefix(engine_directory).ok().filter(|_| is_data) {
                archive.append_path_with_name(entry.path(), name)?;
            }
        }
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&partial.as_file().metadata()?);
        header.set_size(notes.len() as u64);
        archive.append_data(&mut header, NOTES, notes.as_bytes())?;
        archive.into_inner()?.flush()?;
        partial.persist(path)?;
        self.trim();
        Ok(())
    }

    /// Removes the oldest files until the rest fit. Another process may be doing the same.
    pub fn trim(&self) {
        let entries = walkdir::WalkDir::new(&self.directory).into_iter().flatten();
        let described = entries.filter_map(|entry| Some((entry.metadata().ok().filter(fs::Metadata::is_file)?, entry)));
        let mut files: Vec<_> =
            described.map(|(file, entry)| (file.modified().ok(), file.len(), entry.into_path())).collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            total += size;
            if total > self.most_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}
