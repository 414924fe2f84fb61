//! What a job is about. It holds no state of the pull request: the worker reads that when it runs.

use serde::{Deserialize, Serialize};

use crate::github::ids::{InstallationId, PullNumber, RepositoryId};

/// Store version 1 writes this number for a merge group that names no pull request.
const NO_PULL_REQUEST: PullNumber = PullNumber(0);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredTarget", into = "StoredTarget")]
pub struct Target {
    pub installation: InstallationId,
    pub repository_id: RepositoryId,
    /// `owner/name`.
    pub repository: String,
    pub subject: Subject,
}

#[derive(Clone, Debug)]
pub enum Subject {
    PullRequest(PullNumber),
    /// With the pull request that its branch is named for. It inherits that one's commands.
    MergeGroup(MergeGroup, Option<PullNumber>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeGroup {
    pub head_sha: String,
    pub base_sha: String,
}

/// The JSON in the store.
#[derive(Serialize, Deserialize)]
struct StoredTarget {
    installation: InstallationId,
    repository_id: RepositoryId,
    repository: String,
    number: PullNumber,
    merge_group: Option<MergeGroup>,
}

impl Target {
    pub fn pull_request(&self) -> Option<PullNumber> {
        match self.subject {
            Subject::PullRequest(number) => Some(number),
            Subject::MergeGroup(_, number) => number,
        }
    }

    pub fn merge_group(&self) -> Option<&MergeGroup> {
        if let Subject::MergeGroup(group, _) = &self.subject { Some(group) } else { None }
    }

    pub fn key(&self) -> String {
        match self.merge_group() {
            Some(group) => format!("{}/{}/group/{}", self.installation, self.repository_id, group.head_sha),
            None => self.pull_request_key(),
        }
    }

    pub(super) fn pull_request_key(&self) -> String {
        format!("{}/{}/pull/{}", self.installation, self.repository_id, self.stored_number())
    }

    pub(super) fn stored_number(&self) -> PullNumber {
        self.pull_request().unwrap_or(NO_PULL_REQUEST)
    }
}

impl From<StoredTarget> for Target {
    fn from(StoredTarget { installation, repository_id, repository, number, merge_group }: StoredTarget) -> Self {
        let subject = match merge_group {
            Some(group) if number == NO_PULL_REQUEST => Subject::MergeGroup(group, None),
            Some(group) => Subject::MergeGroup(group, Some(number)),
            None => Subject::PullRequest(number),
        };
        Self { installation, repository_id, repository, subject }
    }
}

impl From<Target> for StoredTarget {
    fn from(target: Target) -> Self {
        Self {
            installation: target.installation,
            repository_id: target.repository_id,
            number: target.stored_number(),
            merge_group: target.merge_group().cloned(),
            repository: target.repository,
        }
    }
}

impl TryFrom<String> for Target {
    type Error = serde_json::Error;

    fn try_from(json: String) -> serde_json::Result<Self> {
        serde_json::from_str(&json)
    }
}
