//! The commands said on a pull request. Its assumed facts and its override follow from these, in the order of the comments.

use anyhow::Result;
use sqlx::AnyConnection;

use super::{Store, Target};
use crate::github::ids::CommentId;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum CommandState {
    Pending,
    Accepted,
    Refused,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct StoredCommand {
    pub comment_id: CommentId,
    /// Among the commands of its comment.
    pub position: i64,
    pub author: String,
    pub line: String,
    pub said_at: i64,
    #[sqlx(try_from = "String")]
    pub state: CommandState,
    /// For an override, the SQL that it is for.
    pub sql_digest: String,
}

impl TryFrom<String> for CommandState {
    type Error = strum::ParseError;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

/// A comment that is delivered twice counts once.
pub(super) async fn add(
    connection: &mut AnyConnection,
    target: &Target,
    command: &StoredCommand,
) -> Result<()> {
    let sql = "INSERT INTO commands (job, comment_id, position, installation, repository_id, author, line, said_at) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING";
    let query = sqlx::query(sql)
        .bind(target.pull_request_key())
        .bind(command.comment_id)
        .bind(command.position)
        .bind(target.installation);
    query
        .bind(target.repository_id)
        .bind(&command.author)
        .bind(&command.line)
        .bind(command.said_at)
        .execute(connection)
        .await?;
    Ok(())
}

impl Store {
    pub async fn commands(&self, target: &Target) -> Result<Vec<StoredCommand>> {
        let sql = "SELECT comment_id, position, author, line, said_at, state, sql_digest FROM commands WHERE job = $1 ORDER BY comment_id, position";
        Ok(sqlx::query_as(sql)
            .bind(target.pull_request_key())
            .fetch_all(&self.pool)
            .await?)
    }

    pub async fn settle_command(&self, target: &Target, command: &StoredCommand) -> Result<()> {
        let query = sqlx::query(
            "UPDATE commands SET state = $1, sql_digest = $2 WHERE job = $3 AND comment_id = $4 AND position = $5",
        );
        query
            .bind(command.state.to_string())
            .bind(&command.sql_digest)
            .bind(target.pull_request_key())
            .bind(command.comment_id)
            .bind(command.position)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
