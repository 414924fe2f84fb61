//! A commit's files, read through the git data API and kept on disk by their hash.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use super::{Error, Repository, Result};
use crate::error::{self, require};
use crate::project::files::{Files, Submodule, check_size};
use crate::project::path::join;
use crate::report::escape::url_path;
use crate::sql::sha256;

const SYMBOLIC_LINK: &str = "120000";
const PARALLEL_READS: usize = 6;

pub struct Tree {
    repository: Repository,
    paths: BTreeSet<String>,
    blobs: BTreeMap<String, Item>,
    /// This repository's own directory.
    cache: PathBuf,
    runtime: Handle,
    /// A read that GitHub failed says nothing of the file, so the review must be made again.
    /// The worker needs its cause, to wait out a rate limit.
    failed_read: OnceLock<Error>,
}

#[derive(Deserialize)]
struct Listing {
    tree: Vec<Item>,
    #[serde(default)]
    truncated: bool,
}

#[derive(Deserialize)]
struct Item {
    path: String,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    sha: String,
    #[serde(default)]
    size: Option<usize>,
}

impl Repository {
    pub async fn tree(&self, commit: &str, cache: &Path) -> Result<Tree> {
        let mut blobs = BTreeMap::new();
        let mut pending = vec![(String::new(), commit.to_owned())];
        while let Some((directory, sha)) = pending.pop() {
            let path = format!("{}/git/trees/{}", self.path, url_path(&sha));
            let mut listing: Listing = self.client.get(&format!("{path}?recursive=1")).await?;
            if listing.truncated {
                listing = self.client.get(&path).await?;
                if listing.truncated {
                    return Err(Error::Unusable(format!(
                        "the directory `{directory}` has more entries than GitHub will list"
                    )));
                }
                let directories = listing.tree.iter().filter(|item| item.kind == "tree");
                pending.extend(directories.map(|item| (join(&directory, &item.path), item.sha.clone())));
            }
            let files = listing.tree.into_iter().filter(|item| item.kind != "tree");
            blobs.extend(files.map(|item| (join(&directory, &item.path), item)));
        }
        Ok(Tree {
            repository: self.clone(),
            paths: blobs.keys().cloned().collect(),
            blobs,
            cache: cache.join("blobs"),
            runtime: Handle::current(),
            failed_read: OnceLock::new(),
        })
    }
}

impl Tree {
    pub fn blob_id(&self, path: &str) -> Option<&str> {
        self.blobs.get(path).map(|item| item.sha.as_str())
    }

    pub fn changed_from(&self, other: &Self) -> BTreeSet<String> {
        self.paths.union(&other.paths).filter(|path| self.blob_id(path) != other.blob_id(path)).cloned().collect()
    }

    pub fn check_reads(&self) -> Result<()> {
        self.failed_read.get().cloned().map_or(Ok(()), Err)
    }

    async fn read(&self, path: &str) -> error::Result<Vec<u8>> {
        let item = self.blobs.get(path).ok_or(error::Error::input("there is no such file"))?;
        require!(item.mode != SYMBOLIC_LINK && item.kind == "blob", "it is a symbolic link or a submodule");
        check_size(item.size.unwrap_or(0))?;
        let kept = self.cache.join(sha256(&item.sha));
        if let Some(bytes) = read_kept(&kept) {
            return Ok(bytes);
        }
        self.check_reads().map_err(error::Error::machine)?;
        let downloaded = self.download(item).await;
        let bytes = downloaded.map_err(|error| error::Error::machine(self.failed_read.get_or_init(|| error)))?;
        check_size(bytes.len())?;
        // A cache that cannot be written only costs requests.
        let _ = std::fs::create_dir_all(&self.cache).and_then(|()| std::fs::write(kept, with_checksum(&bytes)));
        Ok(bytes)
    }

    async fn download(&self, item: &Item) -> Result<Vec<u8>> {
        #[derive(Deserialize)]
        struct Blob {
            content: String,
        }
        let blob: Blob =
            self.repository.client.get(&format!("{}/git/blobs/{}", self.repository.path, url_path(&item.sha))).await?;
        let bytes = STANDARD.decode(blob.content.replace('\n', ""));
        bytes.map_err(|error| Error::Unusable(format!("GitHub's blob {} is not Base64: {error}", item.sha)))
    }
}

/// A kept file starts with its SHA-256. One that was cut short would otherwise pass for a migration with less in it.
fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [&Sha256::digest(bytes)[..], bytes].concat()
}

fn read_kept(path: &Path) -> Option<Vec<u8>> {
    let kept = std::fs::read(path).ok()?;
    let bytes = kept.get(Sha256::output_size()..)?;
    (with_checksum(bytes) == kept).then(|| bytes.to_vec())
}

impl Files for Tree {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> error::Result<Vec<u8>> {
        self.runtime.block_on(self.read(path))
    }

    fn submodule(&self, path: &str) -> Option<Submodule> {
        (self.blobs.get(path)?.kind == "commit").then_some(Submodule::Closed)
    }

    fn prefetch(&self, paths: &[&str]) {
        self.runtime.block_on(
            stream::iter(paths).for_each_concurrent(PARALLEL_READS, async |path| drop(self.read(path).await)),
        );
    }
}
