//! The commands said on a pull request. Its assumed facts and its override follow from these, in the order of the comments.

use anyhow::Result;
use sqlx::AnyConnection;

use super::{Store, Target};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommandState {
    Pending,
    Accepted,
    Refused,
}

#[derive(Clone, Debug)]
pub struct Said {
    pub comment_id: i64,
    /// Among the commands of its comment.
    pub position: i64,
    pub author: String,
    pub line: String,
    pub said_at: i64,
    pub state: CommandState,
    /// For an override, the SQL that it is for.
    pub sql_digest: String,
}

impl CommandState {
    fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Accepted => "accepted",
            Self::Refused => "refused",
        }
    }
}

/// A comment that is delivered twice counts once.
pub(super) async fn add(connection: &mut AnyConnection, target: &Target, said: &Said) -> Result<()> {
    let sql = "INSERT INTO commands (job, comment_id, position, installation, repository_id, author, line, said_at) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING";
    let query = sqlx::query(sql)
        .bind(target.pull_request_key())
        .bind(said.comment_id)
        .bind(said.position)
        .bind(target.installation);
    query.bind(target.repository_id).bind(&said.author).bind(&said.line).bind(said.said_at).execute(connection).await?;
    Ok(())
}

impl Store {
    pub async fn commands(&self, target: &Target) -> Result<Vec<Said>> {
        let sql = "SELECT comment_id, position, author, line, said_at, state, sql_digest FROM commands WHERE job = $1 ORDER BY comment_id, position";
        let rows: Vec<(i64, i64, String, String, i64, String, String)> =
            sqlx::query_as(sql).bind(target.pull_request_key()).fetch_all(&self.pool).await?;
        let said = rows.into_iter().map(|(comment_id, position, author, line, said_at, state, sql_digest)| {
            let state = [CommandState::Accepted, CommandState::Refused]
                .into_iter()
                .find(|known| known.name() == state)
                .unwrap_or(CommandState::Pending);
            Said { comment_id, position, author, line, said_at, state, sql_digest }
        });
        Ok(said.collect())
    }

    pub async fn settle_command(&self, target: &Target, said: &Said) -> Result<()> {
        let query = sqlx::query(
            "UPDATE commands SET state = $1, sql_digest = $2 WHERE job = $3 AND comment_id = $4 AND position = $5",
        );
        query
            .bind(said.state.name())
            .bind(&said.sql_digest)
            .bind(target.pull_request_key())
            .bind(said.comment_id)
            .bind(said.position)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
