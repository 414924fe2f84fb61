//! Our check runs.

use serde::Deserialize;
use serde_json::json;

use super::ids::CheckRunId;
use super::{Error, Repository, Result};
use crate::report::check_run::Annotation;
use crate::report::escape::url_path;

pub const NAME: &str = "sqlvouch";
const ANNOTATIONS_PER_REQUEST: usize = 50;

#[derive(Deserialize)]
pub struct CheckRun {
    pub id: CheckRunId,
    status: String,
    pub conclusion: Option<String>,
    external_id: Option<String>,
    app: Option<Owner>,
    output: Option<Output>,
}

#[derive(Deserialize)]
struct Owner {
    id: u64,
}

#[derive(Deserialize)]
struct Output {
    #[serde(default)]
    annotations_count: usize,
}

#[derive(Default)]
pub struct Completion {
    pub conclusion: &'static str,
    pub title: String,
    pub summary: String,
    pub annotations: Vec<Annotation>,
    pub details_url: Option<String>,
}

impl CheckRun {
    pub fn is_completed(&self) -> bool {
        self.status == "completed"
    }

    pub fn is_for(&self, external_id: &str) -> bool {
        self.external_id.as_deref() == Some(external_id)
    }
}

impl Repository {
    /// Those of one pull request or merge group, oldest first.
    pub async fn own_checks(&self, head_sha: &str, external_id: &str) -> Result<Vec<CheckRun>> {
        let mut runs = self.checks_on(head_sha).await?;
        runs.retain(|run| run.is_for(external_id));
        Ok(runs)
    }

    /// Ours, oldest first.
    pub async fn checks_on(&self, head_sha: &str) -> Result<Vec<CheckRun>> {
        #[derive(Deserialize)]
        struct Listed {
            check_runs: Vec<CheckRun>,
        }
        let path = format!(
            "{}/commits/{}/check-runs?check_name={NAME}&filter=all&per_page=100",
            self.path,
            url_path(head_sha)
        );
        let mut runs = self.client.get::<Listed>(&path).await?.check_runs;
        runs.retain(|run| run.app.as_ref().is_none_or(|app| app.id == self.app.id));
        runs.sort_by_key(|run| run.id.0);
        Ok(runs)
    }

    pub async fn start_check(&self, head_sha: &str, external_id: &str) -> Result<CheckRun> {
        let body = json!({ "name": NAME, "head_sha": head_sha, "external_id": external_id, "status": "in_progress" });
        self.client
            .post(&format!("{}/check-runs", self.path), Some(&body))
            .await
    }

    /// Annotations append, so those that an earlier attempt delivered are left out. `may_write` is asked before each request.
    pub async fn complete_check<E: From<Error>>(
        &self,
        run: &CheckRun,
        completion: &Completion,
        may_write: impl AsyncFn() -> Result<(), E>,
    ) -> Result<(), E> {
        let delivered = run
            .output
            .as_ref()
            .map_or(0, |output| output.annotations_count);
        let mut rest = completion.annotations.get(delivered..).unwrap_or_default();
        loop {
            let (batch, later) = rest.split_at(rest.len().min(ANNOTATIONS_PER_REQUEST));
            let mut body = json!({ "output": { "title": completion.title, "summary": completion.summary, "annotations": batch } });
            if later.is_empty() {
                body["status"] = "completed".into();
                body["conclusion"] = completion.conclusion.into();
                if let Some(url) = &completion.details_url {
                    body["details_url"] = url.as_str().into();
                }
            }
            may_write().await?;
            self.client
                .patch(&format!("{}/check-runs/{}", self.path, run.id), &body)
                .await?;
            if later.is_empty() {
                return Ok(());
            }
            rest = later;
        }
    }
}
