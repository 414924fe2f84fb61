//! What a workflow run has uploaded. Reading it takes the `actions: read` permission.

use std::io::{Cursor, Read};

use serde::Deserialize;

use super::ids::{ArtifactId, RunId};
use super::{Repository, Result};
use crate::error::Readable;

impl Repository {
    /// The newest of this name.
    pub async fn artifact(&self, run: RunId, name: &str) -> Result<Option<ArtifactId>> {
        #[derive(Deserialize)]
        struct Listed {
            artifacts: Vec<Artifact>,
        }
        #[derive(Deserialize)]
        struct Artifact {
            id: ArtifactId,
            name: String,
        }
        let path = format!("{}/actions/runs/{run}/artifacts?name={name}", self.path);
        let listed = match self.client.get::<Listed>(&path).await {
            Err(error) if error.status() == Some(404) => return Ok(None),
            other => other?.artifacts,
        };
        Ok(listed
            .iter()
            .filter(|artifact| artifact.name == name)
            .map(|artifact| artifact.id)
            .max_by_key(|id| id.0))
    }

    /// The one file in an artifact, of which at most one byte more than `limit` is read. Its author chose every byte.
    pub async fn file_in_artifact(
        &self,
        id: ArtifactId,
        limit: usize,
    ) -> Result<Readable<Vec<u8>>> {
        let archive = match self
            .client
            .download(&format!("{}/actions/artifacts/{id}/zip", self.path), limit)
            .await
        {
            Err(error) if matches!(error.status(), Some(404 | 410)) => {
                return Ok(Err("it has expired".into()));
            }
            other => other?,
        };
        let Some(archive) = archive else {
            return Ok(Err(format!(
                "it is larger than the limit of {} MB",
                limit >> 20
            )));
        };
        let unpack = || -> zip::result::ZipResult<Vec<u8>> {
            let mut bytes = Vec::new();
            zip::ZipArchive::new(Cursor::new(archive))?
                .by_index(0)?
                .take(limit as u64 + 1)
                .read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        Ok(unpack().map_err(|error| format!("its archive cannot be read: {error}")))
    }
}
