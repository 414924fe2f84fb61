//! A commit's files, as a review reads them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;

use super::{Error, Listing, Result};
use crate::error::{self, require};
use crate::project::files::{Files, Submodule, check_size};

const SYMBOLIC_LINK: &str = "120000";
const PARALLEL_READS: usize = 6;

pub struct Tree {
    listing: Listing,
    paths: BTreeSet<String>,
    runtime: Handle,
    /// A read that GitHub failed says nothing of the file, so the review must be made again.
    /// The worker needs its cause, to wait out a rate limit.
    failed_read: OnceLock<Error>,
}

impl Tree {
    pub fn new(listing: Listing) -> Self {
        let files = listing
            .entries
            .iter()
            .filter(|(_, entry)| entry.kind != "tree")
            .map(|(path, _)| path);
        let paths = files
            .chain(listing.unlisted.iter().filter(|path| !path.is_empty()))
            .cloned()
            .collect();
        Self {
            listing,
            paths,
            runtime: Handle::current(),
            failed_read: OnceLock::new(),
        }
    }

    pub fn blob_id(&self, path: &str) -> Option<&str> {
        self.listing.id(path)
    }

    pub fn unlisted_directories(&self) -> usize {
        self.listing.unlisted.len()
    }

    pub fn check_reads(&self) -> Result<()> {
        self.failed_read.get().cloned().map_or(Ok(()), Err)
    }

    async fn read(&self, path: &str) -> error::Result<Vec<u8>> {
        let entry = self
            .listing
            .entries
            .get(path)
            .ok_or(error::Error::input("there is no such file"))?;
        require!(
            entry.mode != SYMBOLIC_LINK && entry.kind == "blob",
            "it is a symbolic link or a submodule"
        );
        check_size(entry.size.unwrap_or(0))?;
        let bytes = match self.listing.objects.kept_blob(&entry.sha) {
            Some(bytes) => bytes,
            None => {
                self.check_reads().map_err(error::Error::machine)?;
                let downloaded = self.listing.objects.download_blob(&entry.sha).await;
                downloaded.map_err(|error| {
                    error::Error::machine(self.failed_read.get_or_init(|| error))
                })?
            }
        };
        check_size(bytes.len())?;
        Ok(bytes)
    }
}

impl Files for Tree {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> error::Result<Vec<u8>> {
        self.runtime.block_on(self.read(path))
    }

    fn submodule(&self, path: &str) -> Option<Submodule> {
        (self.listing.entries.get(path)?.kind == "commit").then_some(Submodule::Closed)
    }

    fn prefetch(&self, paths: &[&str]) {
        self.runtime.block_on(
            stream::iter(paths)
                .for_each_concurrent(PARALLEL_READS, async |path| drop(self.read(path).await)),
        );
    }
}
