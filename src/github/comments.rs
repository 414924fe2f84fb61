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
}

impl Repository {
    /// Oldest first. Anyone can write our marker, so the author must match too.
    pub async fn own_comments(&self, number: PullNumber, marker: &str) -> Result<Vec<Comment>> {
        let login = self.app.login().await?;
        let mut own = Vec::new();
        for page in 1.. {
            let (comments, next): (Vec<Comment>, _) = self
                .client
                .get_page(&format!("{}/issues/{number}/comments?per_page={PAGE}&page={page}", self.path))
                .await?;
            let is_last = next.is_none() && comments.len() < PAGE;
            own.extend(comments.into_iter().filter(|comment| {
                comment.body.starts_with(marker) && comment.user.as_ref().is_some_and(|user| user.login == login)
            }));
            if is_last {
                break;
            }
        }
        Ok(own)
    }

    /// Leaves one comment with this body, given those that `own_comments` found.
    pub async fn set_comment(&self, number: PullNumber, existing: &[Comment], body: &str) -> Result<()> {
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
        if kept.body == body { Ok(()) } else { self.client.patch(&path(kept), &json!({ "body": body })).await }
    }
}
