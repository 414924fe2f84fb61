//! Every review, with its ledgers, run records and model exchanges.

use anyhow::Result;
use serde_json::Value;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use super::{Store, Target};

const COLUMNS: &str = "id, target, head_sha, inputs, sql_digest, check_run, conclusion, overridden, created_at, report, exchanges, page_token";

pub struct StoredReview {
    pub id: String,
    pub target: Target,
    pub head_sha: String,
    /// A hash of all that the review depends on. Empty once someone has asked for a new one.
    pub inputs: String,
    pub sql_digest: String,
    pub check_run: i64,
    pub conclusion: String,
    /// Who overrode the check and why, or empty.
    pub overridden: String,
    pub created_at: i64,
    /// As `review --format json` prints it.
    pub report: Value,
    pub exchanges: Value,
    pub page_token: String,
}

fn read(row: AnyRow) -> Result<StoredReview> {
    let text = |column: &str| row.try_get::<String, _>(column);
    Ok(StoredReview {
        id: text("id")?,
        target: serde_json::from_str(&text("target")?)?,
        head_sha: text("head_sha")?,
        inputs: text("inputs")?,
        sql_digest: text("sql_digest")?,
        check_run: row.try_get("check_run")?,
        conclusion: text("conclusion")?,
        overridden: text("overridden")?,
        created_at: row.try_get("created_at")?,
        report: serde_json::from_str(&text("report")?)?,
        exchanges: serde_json::from_str(&text("exchanges")?)?,
        page_token: text("page_token")?,
    })
}

/// The next job then reviews again, though nothing has changed.
pub(super) async fn outdate(connection: &mut AnyConnection, target: &Target) -> Result<()> {
    sqlx::query("UPDATE reviews SET inputs = '' WHERE job = $1 AND inputs <> ''")
        .bind(target.key())
        .execute(connection)
        .await?;
    Ok(())
}

impl Store {
    pub async fn add_review(&self, review: &StoredReview, page: &str) -> Result<()> {
        let places: Vec<String> = (1..=18).map(|number| format!("${number}")).collect();
        let sql = format!(
            "INSERT INTO reviews ({COLUMNS}, page, job, installation, repository_id, repository, number) VALUES ({})",
            places.join(", ")
        );
        let target = &review.target;
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(&review.id)
            .bind(serde_json::to_string(target)?)
            .bind(&review.head_sha)
            .bind(&review.inputs);
        let query = query
            .bind(&review.sql_digest)
            .bind(review.check_run)
            .bind(&review.conclusion)
            .bind(&review.overridden)
            .bind(review.created_at);
        let query = query
            .bind(review.report.to_string())
            .bind(review.exchanges.to_string())
            .bind(&review.page_token)
            .bind(page.replace('\0', ""));
        query
            .bind(target.key())
            .bind(target.installation)
            .bind(target.repository_id)
            .bind(target.repository.to_lowercase())
            .bind(target.number)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// The last one made before a time.
    pub async fn last_review(&self, target: &Target, before: i64) -> Result<Option<StoredReview>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM reviews WHERE job = $1 AND created_at <= $2 ORDER BY created_at DESC LIMIT 1"
        );
        sqlx::query(AssertSqlSafe(sql))
            .bind(target.key())
            .bind(before)
            .fetch_optional(&self.pool)
            .await?
            .map(read)
            .transpose()
    }

    /// Oldest first.
    pub async fn reviews_of(&self, repository: &str, number: i64) -> Result<Vec<StoredReview>> {
        let sql = format!("SELECT {COLUMNS} FROM reviews WHERE repository = $1 AND number = $2 ORDER BY created_at");
        sqlx::query(AssertSqlSafe(sql))
            .bind(repository.to_lowercase())
            .bind(number)
            .fetch_all(&self.pool)
            .await?
            .into_iter()
            .map(read)
            .collect()
    }

    /// Check events from a fork name no pull request, so we look for the ones that we reviewed at that commit.
    pub async fn targets_at(&self, installation: i64, repository_id: i64, head_sha: &str) -> Result<Vec<Target>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT target FROM reviews WHERE installation = $1 AND repository_id = $2 AND head_sha = $3",
        );
        let targets: Vec<String> =
            query.bind(installation).bind(repository_id).bind(head_sha).fetch_all(&self.pool).await?;
        targets.iter().map(|target| Ok(serde_json::from_str(target)?)).collect()
    }

    pub async fn outdate_reviews(&self, target: &Target) -> Result<()> {
        outdate(&mut *self.pool.acquire().await?, target).await
    }

    pub async fn page(&self, token: &str) -> Result<Option<String>> {
        Ok(sqlx::query_scalar("SELECT page FROM reviews WHERE page_token = $1")
            .bind(token)
            .fetch_optional(&self.pool)
            .await?)
    }
}
