//! The queue. A job is a key, so a burst of events makes one job, and one worker at a time holds its lease.

use std::time::Duration;

use anyhow::Result;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::{Store, Target, now};
use crate::github::ids::InstallationId;

#[derive(Clone, sqlx::FromRow)]
pub struct Job {
    #[sqlx(try_from = "String")]
    pub target: Target,
    /// This one, and those that ended in an error.
    pub attempts: i64,
    /// This start, and those since the last error or event that never ended, because their worker died.
    pub starts: i64,
    pub last_error: String,
    /// Rises with each event, so that one that comes during the review is not lost.
    generation: i64,
    lease: String,
}

fn after(duration: Duration) -> i64 {
    now() + duration.as_millis() as i64
}

pub(super) async fn add(connection: &mut AnyConnection, target: &Target) -> Result<()> {
    let query = sqlx::query("INSERT INTO installations (id) VALUES ($1) ON CONFLICT DO NOTHING");
    query.bind(target.installation).execute(&mut *connection).await?;
    let upsert = "INSERT INTO jobs (job, installation, repository_id, target, due_at) VALUES ($1, $2, $3, $4, $5) \
        ON CONFLICT (job) DO UPDATE SET generation = jobs.generation + 1, attempts = 0, starts = 0, \
        target = excluded.target, due_at = excluded.due_at";
    let query = sqlx::query(upsert).bind(target.key()).bind(target.installation).bind(target.repository_id);
    query.bind(serde_json::to_string(target)?).bind(now()).execute(connection).await?;
    Ok(())
}

impl Store {
    /// Takes a due job of the installation that has waited longest for its turn.
    pub async fn claim(&self, term: Duration) -> Result<Option<Job>> {
        let skip_locked = if self.is_postgres { "FOR UPDATE OF jobs SKIP LOCKED" } else { "" };
        let sql = format!(
            "UPDATE jobs SET lease = $1, lease_until = $2, starts = starts + 1 WHERE job = (\
               SELECT job FROM jobs JOIN installations ON id = installation WHERE due_at <= $3 AND lease_until < $3 AND paused_until <= $3 \
               ORDER BY served_at, due_at LIMIT 1 {skip_locked}) \
             RETURNING target, attempts + 1 AS attempts, starts, last_error, generation, lease"
        );
        let lease = uuid::Uuid::new_v4().to_string();
        let claimed: Option<Job> = sqlx::query_as(AssertSqlSafe(sql))
            .bind(&lease)
            .bind(after(term))
            .bind(now())
            .fetch_optional(&self.pool)
            .await?;
        let Some(job) = claimed else { return Ok(None) };
        sqlx::query("UPDATE installations SET served_at = $1 WHERE id = $2")
            .bind(now())
            .bind(job.target.installation)
            .execute(&self.pool)
            .await?;
        Ok(Some(job))
    }

    /// Returns whether the job is still ours.
    pub async fn renew(&self, job: &Job, term: Duration) -> Result<bool> {
        let query = sqlx::query("UPDATE jobs SET lease_until = $1 WHERE job = $2 AND lease = $3");
        Ok(query.bind(after(term)).bind(job.target.key()).bind(&job.lease).execute(&self.pool).await?.rows_affected()
            > 0)
    }

    /// Removes the job, unless an event has come since it was claimed.
    pub async fn finish(&self, job: &Job) -> Result<()> {
        let query = sqlx::query("DELETE FROM jobs WHERE job = $1 AND lease = $2 AND generation = $3");
        query.bind(job.target.key()).bind(&job.lease).bind(job.generation).execute(&self.pool).await?;
        self.release(job, Duration::ZERO, None).await
    }

    /// Gives the job back. Without an error, the attempt does not count.
    pub async fn release(&self, job: &Job, delay: Duration, error: Option<&str>) -> Result<()> {
        let sql = "UPDATE jobs SET lease = '', lease_until = 0, starts = 0, last_error = $1, due_at = CASE WHEN generation = $2 THEN $3 ELSE due_at END, \
            attempts = CASE WHEN generation = $2 THEN $4 ELSE attempts END WHERE job = $5 AND lease = $6";
        let query = sqlx::query(sql).bind(error.unwrap_or(&job.last_error)).bind(job.generation).bind(after(delay));
        query
            .bind(job.attempts - i64::from(error.is_none()))
            .bind(job.target.key())
            .bind(&job.lease)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// A rate limit holds for all of an installation's jobs.
    pub async fn pause(&self, installation: InstallationId, delay: Duration) -> Result<()> {
        sqlx::query("UPDATE installations SET paused_until = $1 WHERE id = $2")
            .bind(after(delay))
            .bind(installation)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// SQLite serves one process, so at its start every lease is that of a dead one.
    pub async fn free_dead_leases(&self) -> Result<()> {
        if !self.is_postgres {
            sqlx::query("UPDATE jobs SET lease = '', lease_until = 0").execute(&self.pool).await?;
        }
        Ok(())
    }

    pub async fn queue_length(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM jobs").fetch_one(&self.pool).await?)
    }

    /// Call it before the check run is made, since the answer to that may be lost.
    pub async fn note_open_check(&self, target: &Target, head_sha: &str) -> Result<()> {
        let query = sqlx::query("INSERT INTO open_checks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        query
            .bind(target.key())
            .bind(head_sha)
            .bind(target.installation)
            .bind(target.repository_id)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn open_checks(&self, target: &Target) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar("SELECT head_sha FROM open_checks WHERE job = $1")
            .bind(target.key())
            .fetch_all(&self.pool)
            .await?)
    }

    pub async fn note_closed_check(&self, target: &Target, head_sha: &str) -> Result<()> {
        sqlx::query("DELETE FROM open_checks WHERE job = $1 AND head_sha = $2")
            .bind(target.key())
            .bind(head_sha)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
