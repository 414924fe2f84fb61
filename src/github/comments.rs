//! Our comments on a pull request. Each write first looks at what is there, so it can be repeated.

use serde::Deserialize;
use serde_json::json;

use super::ids::{CommentId, PullNumber};
use super::{Repository, Result, User};

const PAGE: usize = 100;

#[derive(Deserialize)]
pub struct Comment {
    id: CommentId,
    user: Option<User>,
    #[serde(default)]
    body: String,
    /// Of a comment on a file. GitHub takes the line away once a push has changed it.
    path: Option<String>,
    line: Option<usize>,
}

/// A comment on all the lines of a file, as they are in one commit.
pub struct FileComment<'a> {
    pub commit: &'a str,
    pub path: &'a str,
    pub lines: usize,
    pub body: &'a str,
}

impl Repository {
    pub async fn own_comments(&self, number: PullNumber, marker: &str) -> Result<Vec<Comment>> {
        self.own_among(&format!("issues/{number}/comments"), marker)
            .await
    }

    /// Leaves this as our one comment on its file that starts with the marker.
    pub async fn set_file_comment(
        &self,
        number: PullNumber,
        marker: &str,
        wanted: &FileComment<'_>,
    ) -> Result<()> {
        let list = format!("pulls/{number}/comments");
        let mut is_there = false;
        for old in self
            .own_among(&list, marker)
            .await?
            .iter()
            .filter(|old| old.path.as_deref() == Some(wanted.path))
        {
            if !is_there && old.body == wanted.body && old.line == Some(wanted.lines) {
                is_there = true;
            } else {
                self.client
                    .delete(&format!("{}/pulls/comments/{}", self.path, old.id))
                    .await?;
            }
        }
        if is_there {
            return Ok(());
        }
        let mut comment = json!({ "body": wanted.body, "commit_id": wanted.commit, "path": wanted.path, "line": wanted.lines, "side": "RIGHT" });
        if wanted.lines > 1 {
            comment["start_line"] = json!(1);
            comment["start_side"] = json!("RIGHT");
        }
        self.client
            .post::<serde::de::IgnoredAny>(&format!("{}/{list}", self.path), Some(&comment))
            .await
            .map(drop)
    }

    /// Oldest first. Anyone can write our marker, so the author must match too.
    async fn own_among(&self, list: &str, marker: &str) -> Result<Vec<Comment>> {
        let login = self.app.login().await?;
        let mut own = Vec::new();
        for page in 1.. {
            let (comments, next): (Vec<Comment>, _) = self
                .client
                .get_page(&format!("{}/{list}?per_page={PAGE}&page={page}", self.path))
                .await?;
            let is_last = next.is_none() && comments.len() < PAGE;
            own.extend(comments.into_iter().filter(|comment| {
                comment.body.starts_with(marker)
                    && comment
                        .user
                        .as_ref()
                        .is_some_and(|user| user.login == login)
            }));
            if is_last {
                break;
            }
        }
        Ok(own)
    }

    /// Leaves one comment with this body, given those that `own_comments` found. Returns whether GitHub took it: a locked
    /// conversation takes none, and the check must still have its verdict.
    pub async fn set_comment(
        &self,
        number: PullNumber,
        existing: &[Comment],
        body: &str,
    ) -> Result<bool> {
        match self.write_comment(number, existing, body).await {
            Err(error) if error.status() == Some(403) => {
                tracing::warn!(error = format!("{error:#}"), "cannot comment");
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    async fn write_comment(
        &self,
        number: PullNumber,
        existing: &[Comment],
        body: &str,
    ) -> Result<()> {
        let path = |comment: &Comment| format!("{}/issues/comments/{}", self.path, comment.id);
        let Some((kept, extra)) = existing.split_first() else {
            return self
                .client
                .post::<serde::de::IgnoredAny>(
                    &format!("{}/issues/{number}/comments", self.path),
                    Some(&json!({ "body": body })),
                )
                .await
                .map(drop);
        };
        for comment in extra {
            self.client.delete(&path(comment)).await?;
        }
        if kept.body == body {
            Ok(())
        } else {
            self.client
                .patch(&path(kept), &json!({ "body": body }))
                .await
        }
    }
}
