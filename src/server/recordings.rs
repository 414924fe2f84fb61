//! Takes the recording of a commit's migrations in code from CI. It is the author's word, and is rehearsed as any SQL is.

use super::attempt::Attempt;
use super::error::Result;
use crate::error::Readable;
use crate::github::ids::ArtifactId;
use crate::ledger::code;
use crate::project::code::may_be_migration;
use crate::project::recording::{self, Recording};
use crate::review::{Effect, MIGRATION_IN_CODE, Review};

/// `action.yml` uploads it under this name.
const ARTIFACT: &str = "sqlvouch-recording";
const HOW_TO_GRANT: &str =
    "grant the App the permission `Actions: read` and the event `Workflow run`";

#[derive(Clone, Copy, Debug)]
pub enum Upload {
    Awaited,
    Forbidden,
    Found(ArtifactId),
}

/// What a review gets of an upload.
pub enum FromCi {
    Awaited,
    Forbidden,
    Unusable(String),
    Recording(Box<Recording>),
}

impl Upload {
    /// What it adds to the inputs of a review.
    pub fn as_input(self) -> String {
        if let Self::Awaited = self {
            String::new()
        } else {
            format!(" {self:?}")
        }
    }
}

impl Attempt<'_> {
    pub(super) async fn upload_for(&self, commit: &str) -> Result<Upload> {
        let store = &self.service.store;
        for run in store.workflow_runs(self.target, commit).await? {
            let artifact = match run.artifact() {
                Some(known) => known,
                None => match self.repository.artifact(run.run, ARTIFACT).await {
                    Err(error) if error.status() == Some(403) => return Ok(Upload::Forbidden),
                    other => {
                        let artifact = other?;
                        store.note_artifact(self.target, &run, artifact).await?;
                        artifact
                    }
                },
            };
            if let Some(id) = artifact {
                return Ok(Upload::Found(id));
            }
        }
        Ok(Upload::Awaited)
    }

    pub(super) async fn fetch(&self, upload: Upload, commit: &str) -> Result<FromCi> {
        let bytes = match upload {
            Upload::Awaited => return Ok(FromCi::Awaited),
            Upload::Forbidden => return Ok(FromCi::Forbidden),
            Upload::Found(id) => match self
                .repository
                .file_in_artifact(id, recording::LARGEST)
                .await
            {
                Err(error) if error.status() == Some(403) => return Ok(FromCi::Forbidden),
                other => other?,
            },
        };
        let recording: Readable<Recording> =
            bytes.and_then(|bytes| Recording::parse(&bytes).map_err(|error| error.to_string()));
        Ok(match recording {
            Ok(recording) if recording.commits.iter().any(|own| own == commit) => {
                FromCi::Recording(Box::new(recording))
            }
            Ok(_) => FromCi::Unusable("it is for another commit".into()),
            Err(cause) => FromCi::Unusable(cause),
        })
    }
}

impl FromCi {
    pub fn recording(&self) -> Option<&Recording> {
        if let Self::Recording(recording) = self {
            Some(recording)
        } else {
            None
        }
    }

    /// Says on whose word the migrations in code were reviewed, or what they wait for.
    pub fn remark_on(&self, review: &mut Review) {
        let state = match self {
            Self::Recording(recording) => {
                if !recording.migrations.is_empty() {
                    review.on_the_word_of.insert(
                        "the migrations in code and their history, as recorded by CI".into(),
                    );
                    review.notes.push("The migrations in code were reviewed as recorded by CI. A pull request can change what its CI records.".into());
                }
                return;
            }
            Self::Awaited => format!(
                "It waits for CI to upload a recording of this commit by `sqlvouch capture`. If CI has, {HOW_TO_GRANT}"
            ),
            Self::Forbidden => format!(
                "GitHub does not let the App read what CI has recorded; {HOW_TO_GRANT}, and run the workflow again"
            ),
            Self::Unusable(cause) => {
                format!(
                    "The recording from CI cannot be used: {}. Run the workflow again",
                    code(cause)
                )
            }
        };
        for file in review
            .not_reviewed
            .iter_mut()
            .filter(|file| file.effect == Effect::Holds && may_be_migration(&file.path))
        {
            if file.reason == MIGRATION_IN_CODE {
                file.reason = format!("{}. {state}", file.reason);
            }
        }
    }
}
