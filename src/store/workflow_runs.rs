//! The workflow runs that have ended, by commit. One of them may have uploaded a recording.

use anyhow::Result;

use super::{Store, Target, now};
use crate::github::ids::{ArtifactId, InstallationId, RepositoryId, RunId};

#[derive(sqlx::FromRow)]
pub struct WorkflowRun {
    pub run: RunId,
    ended_at: i64,
    artifact: Option<ArtifactId>,
}

impl WorkflowRun {
    /// `None` until we have looked whether it has a recording.
    pub fn artifact(&self) -> Option<Option<ArtifactId>> {
        self.artifact.map(|id| (id.0 != 0).then_some(id))
    }
}

impl Store {
    /// A run that is repeated keeps its id, and may upload another recording.
    pub async fn note_workflow_run(
        &self,
        installation: InstallationId,
        repository_id: RepositoryId,
        head_sha: &str,
        run: RunId,
    ) -> Result<()> {
        let sql = "INSERT INTO workflow_runs (installation, repository_id, head_sha, run, ended_at) VALUES ($1, $2, $3, $4, $5) \
            ON CONFLICT (installation, repository_id, head_sha, run) DO UPDATE SET ended_at = $5, artifact = NULL";
        sqlx::query(sql)
            .bind(installation)
            .bind(repository_id)
            .bind(head_sha)
            .bind(run)
            .bind(now())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Newest first.
    pub async fn workflow_runs(&self, target: &Target, head_sha: &str) -> Result<Vec<WorkflowRun>> {
        let sql = "SELECT run, ended_at, artifact FROM workflow_runs \
            WHERE installation = $1 AND repository_id = $2 AND head_sha = $3 ORDER BY run DESC";
        Ok(sqlx::query_as(sql)
            .bind(target.installation)
            .bind(target.repository_id)
            .bind(head_sha)
            .fetch_all(&self.pool)
            .await?)
    }

    pub async fn note_artifact(
        &self,
        target: &Target,
        run: &WorkflowRun,
        artifact: Option<ArtifactId>,
    ) -> Result<()> {
        let sql = "UPDATE workflow_runs SET artifact = $1 WHERE installation = $2 AND repository_id = $3 AND run = $4 AND ended_at = $5";
        let query = sqlx::query(sql)
            .bind(artifact.map_or(0, |id| id.0))
            .bind(target.installation)
            .bind(target.repository_id);
        query
            .bind(run.run)
            .bind(run.ended_at)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
