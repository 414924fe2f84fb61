//! What a job is about. It holds no state of the pull request: the worker reads that when it runs.

use serde::{Deserialize, Serialize};

use crate::github::ids::{InstallationId, PullNumber, RepositoryId};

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
    /// A branch that has moved, and with it the base of some pull requests.
    Base(String),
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    base: Option<String>,
}

impl Target {
    pub fn pull_request(&self) -> Option<PullNumber> {
        match self.subject {
            Subject::PullRequest(number) => Some(number),
            Subject::MergeGroup(_, number) => number,
            Subject::Base(_) => None,
        }
    }

    /// Another in the same repository.
    pub fn about(&self, subject: Subject) -> Self {
        Self {
            subject,
            ..self.clone()
        }
    }

    pub fn merge_group(&self) -> Option<&MergeGroup> {
        if let Subject::MergeGroup(group, _) = &self.subject {
            Some(group)
        } else {
            None
        }
    }

    pub fn in_words(&self) -> String {
        match &self.subject {
            Subject::PullRequest(number) => format!("{}, pull request {number}", self.repository),
            Subject::MergeGroup(..) => format!("{}, merge queue", self.repository),
            Subject::Base(branch) => format!("{}, branch {branch}", self.repository),
        }
    }

    pub fn key(&self) -> String {
        let (installation, repository) = (self.installation, self.repository_id);
        match &self.subject {
            Subject::MergeGroup(group, _) => {
                format!("{installation}/{repository}/group/{}", group.head_sha)
            }
            Subject::Base(branch) => format!("{installation}/{repository}/base/{branch}"),
            Subject::PullRequest(_) => self.pull_request_key(),
        }
    }

    pub(super) fn pull_request_key(&self) -> String {
        format!(
            "{}/{}/pull/{}",
            self.installation,
            self.repository_id,
            self.stored_number()
        )
    }

    pub(super) fn stored_number(&self) -> PullNumber {
        self.pull_request().unwrap_or(PullNumber::NONE)
    }
}

impl From<StoredTarget> for Target {
    fn from(
        StoredTarget {
            installation,
            repository_id,
            repository,
            number,
            merge_group,
            base,
        }: StoredTarget,
    ) -> Self {
        let subject = match merge_group {
            Some(group) if number == PullNumber::NONE => Subject::MergeGroup(group, None),
            Some(group) => Subject::MergeGroup(group, Some(number)),
            None => base.map_or(Subject::PullRequest(number), Subject::Base),
        };
        Self {
            installation,
            repository_id,
            repository,
            subject,
        }
    }
}

impl From<Target> for StoredTarget {
    fn from(target: Target) -> Self {
        Self {
            installation: target.installation,
            repository_id: target.repository_id,
            number: target.stored_number(),
            merge_group: target.merge_group().cloned(),
            base: if let Subject::Base(branch) = target.subject {
                Some(branch)
            } else {
                None
            },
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
