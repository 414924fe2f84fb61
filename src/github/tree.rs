//! A commit's files, read through the git data API and kept on disk by their hash.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::runtime::Handle;

use super::{Fault, Repository};
use crate::project::files::{Files, check_size};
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
    fault: OnceLock<Fault>,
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
                ensure!(!listing.truncated, "the directory `{directory}` has more entries than GitHub will list");
                pending.extend(
                    listing
                        .tree
                        .iter()
                        .filter(|item| item.kind == "tree")
                        .map(|item| (join(&directory, &item.path), item.sha.clone())),
                );
            }
            blobs.extend(
                listing
                    .tree
                    .into_iter()
                    .filter(|item| item.kind != "tree")
                    .map(|item| (join(&directory, &item.path), item)),
            );
        }
        Ok(Tree {
            repository: self.clone(),
            paths: blobs.keys().cloned().collect(),
            blobs,
            cache: cache.join("blobs"),
            runtime: Handle::current(),
            fault: OnceLock::new(),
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
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone().into()))
    }

    async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let item = self.blobs.get(path).context("there is no such file")?;
        ensure!(item.mode != SYMBOLIC_LINK && item.kind == "blob", "it is a symbolic link or a submodule");
        check_size(item.size.unwrap_or(0))?;
        let kept = self.cache.join(sha256(&item.sha));
        if let Ok(bytes) = std::fs::read(&kept) {
            return Ok(bytes);
        }
        self.check_reads()?;
        let bytes = self.download(item).await.map_err(|error| {
            anyhow!(
                self.fault
                    .get_or_init(|| error
                        .downcast_ref()
                        .cloned()
                        .unwrap_or_else(|| Fault::Unreachable(format!("{error:#}"))))
                    .clone()
            )
        })?;
        check_size(bytes.len())?;
        // Written under another name first, so that a kill leaves no half file. A cache that cannot be written only costs requests.
        let partial = self.cache.join(uuid::Uuid::new_v4().to_string());
        let _ = std::fs::create_dir_all(&self.cache)
            .and_then(|()| std::fs::write(&partial, &bytes))
            .and_then(|()| std::fs::rename(&partial, &kept));
        Ok(bytes)
    }

    async fn download(&self, item: &Item) -> Result<Vec<u8>> {
        #[derive(Deserialize)]
        struct Blob {
            content: String,
        }
        let blob: Blob =
            self.repository.client.get(&format!("{}/git/blobs/{}", self.repository.path, url_path(&item.sha))).await?;
        Ok(STANDARD.decode(blob.content.replace('\n', ""))?)
    }
}

impl Files for Tree {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        self.runtime.block_on(self.read(path))
    }

    fn prefetch(&self, paths: &[&str]) {
        self.runtime.block_on(
            stream::iter(paths).for_each_concurrent(PARALLEL_READS, async |path| drop(self.read(path).await)),
        );
    }
}
