//! Copies of an engine's data directory, so that a history is replayed once and `initdb` runs once.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{DATA, EngineKind};
use crate::sql::sha256;

/// The first file of each copy: what its maker wants to know again.
pub const NOTES: &str = "notes.json";
/// The second: the names of the extensions that the database can do with, or null if it may need any.
pub const EXTENSIONS_IN_USE: &str = "extensions.json";
/// The directory of the tables' files. It comes last in each copy, so that an engine can start while it is unpacked.
pub const TABLES: &str = "base";

/// Each copy is a tar file with its CRC-32C after it. A damaged page of a catalog could otherwise pass for a schema.
const CHECKSUM_BYTES: usize = 4;

/// One repository's, or one user's.
#[derive(Clone, Debug)]
pub struct Cache {
    pub directory: PathBuf,
    pub most_bytes: u64,
    /// For the embedded engine's own files. They hold nothing of a repository's, so all caches may share it.
    pub engine_directory: PathBuf,
}

/// Of the first bytes of a file, after which it is left open for reading or writing.
fn checksum(mut file: &File, length: u64) -> io::Result<[u8; CHECKSUM_BYTES]> {
    let mut summing = crc32c::Crc32cWriter::new(io::sink());
    file.rewind()?;
    io::copy(
        &mut io::BufReader::with_capacity(1 << 16, file.take(length)),
        &mut summing,
    )?;
    Ok(summing.crc32c().to_le_bytes())
}

fn is_intact(mut file: &File) -> io::Result<bool> {
    let computed = checksum(
        file,
        file.metadata()?.len().saturating_sub(CHECKSUM_BYTES as u64),
    )?;
    let mut stored = Vec::new();
    file.read_to_end(&mut stored)?;
    Ok(stored == computed)
}

fn is_in(directory: &str, entry: &walkdir::DirEntry) -> bool {
    let parent = entry.path().parent();
    parent.is_some_and(|parent| parent.ends_with(directory))
}

fn build_of(program: &Path) -> Option<(u64, SystemTime)> {
    fs::metadata(program)
        .and_then(|file| Ok((file.len(), file.modified()?)))
        .ok()
}

pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Reads `NOTES` from a copy, with no engine.
pub fn read_notes<T: serde::de::DeserializeOwned>(copy: &Path) -> Option<T> {
    let mut archive = tar::Archive::new(File::open(copy).ok()?);
    let first = archive.entries().ok()?.next()?.ok()?;
    serde_json::from_str(&io::read_to_string(first).ok()?).ok()
}

/// A cache that cannot be written only costs time.
pub fn write_json(path: &Path, value: &impl serde::Serialize) {
    let write = || {
        let directory = path.parent()?;
        fs::create_dir_all(directory).ok()?;
        let partial = tempfile::NamedTempFile::new_in(directory).ok()?;
        fs::write(&partial, serde_json::to_vec(value).ok()?).ok()?;
        partial.persist(path).ok()
    };
    write();
}

impl Cache {
    pub fn runtime(&self) -> Option<PathBuf> {
        if self.most_bytes == 0 {
            return None;
        }
        let directory = std::path::absolute(&self.engine_directory).ok()?;
        Some(directory.join(env!("CARGO_PKG_VERSION")))
    }

    /// Another build of this program or of the server may replay differently, so neither reads the other's copies.
    pub fn path(&self, kind: &EngineKind, key: &str) -> Option<PathBuf> {
        let server = if let EngineKind::Native { bin, .. } = kind {
            build_of(&bin.join("postgres"))
        } else {
            None
        };
        self.file(&format!("{kind:?} {server:?} {key}"), "tar")
    }

    /// For anything that this build of the program has worked out.
    pub fn file(&self, key: &str, extension: &str) -> Option<PathBuf> {
        if self.most_bytes == 0 {
            return None;
        }
        let name = sha256(&format!(
            "{:?} {key}",
            build_of(&super::own_program().ok()?)?
        ));
        Some(
            std::path::absolute(&self.directory)
                .ok()?
                .join(name)
                .with_extension(extension),
        )
    }

    /// Marks the copy as used, since the oldest go first. A damaged one is removed, so that it is made again.
    pub fn find(&self, kind: &EngineKind, key: &str) -> Option<PathBuf> {
        let path = self.path(kind, key)?;
        let file = File::open(&path).ok()?;
        if !is_intact(&file).unwrap_or(false) {
            let _ = fs::remove_file(path);
            return None;
        }
        file.set_modified(SystemTime::now()).ok()?;
        Some(path)
    }

    /// The engine must be idle after a checkpoint. `beside` has the names and texts of files to keep with the data.
    pub fn keep(
        &self,
        path: &Path,
        engine_directory: &Path,
        beside: &[(&str, &str)],
    ) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let partial = tempfile::NamedTempFile::new_in(&self.directory)?;
        let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, &partial));
        archive.follow_symlinks(false);
        for (name, text) in beside {
            let mut header = tar::Header::new_gnu();
            header.set_metadata(&partial.as_file().metadata()?);
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, name, text.as_bytes())?;
        }
        let data = walkdir::WalkDir::new(engine_directory.join(DATA));
        for entry in data.sort_by_key(|entry| entry.file_name() == TABLES) {
            let entry = entry?;
            // A new segment of the log is one large hole.
            archive.sparse(is_in("pg_wal", &entry));
            let is_shared_memory = is_in("pg_dynshmem", &entry);
            let is_data = !entry.path_is_symlink()
                && !is_shared_memory
                && entry.file_name() != "postmaster.pid";
            if is_data && let Ok(name) = entry.path().strip_prefix(engine_directory) {
                archive.append_path_with_name(entry.path(), name)?;
            }
        }
        archive.into_inner()?.flush()?;
        let mut file = partial.as_file();
        file.write_all(&checksum(file, u64::MAX)?)?;
        partial.persist(path)?;
        self.trim();
        Ok(())
    }

    /// Removes the oldest files until the rest fit. Another process may be doing the same.
    pub fn trim(&self) {
        let entries = walkdir::WalkDir::new(&self.directory).into_iter().flatten();
        let described = entries.filter_map(|entry| {
            Some((entry.metadata().ok().filter(fs::Metadata::is_file)?, entry))
        });
        let mut files: Vec<_> = described
            .map(|(file, entry)| (file.modified().ok(), file.len(), entry.into_path()))
            .collect();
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
