//! What the service keeps: the queue, commands and reviews. The same SQL runs on SQLite and on PostgreSQL.

mod commands;
mod intake;
mod pull_requests;
mod queue;
mod reviews;
mod target;
mod workflow_runs;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, AssertSqlSafe};

use crate::github::ids::{InstallationId, RepositoryId};
pub use commands::{CommandState, StoredCommand};
use intake::GroupCommit;
pub use intake::Work;
pub use pull_requests::OpenPull;
pub use queue::{Job, Priority};
pub use reviews::StoredReview;
pub use target::{MergeGroup, Subject, Target};

/// Each brings the store from the version before it to its own. A released one never changes.
const MIGRATIONS: [&str; 3] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
];
const SQLITE_FILE: &str = "sqlvouch.db";
const OWNED_TABLES: [&str; 6] = [
    "jobs",
    "open_checks",
    "commands",
    "reviews",
    "pull_requests",
    "workflow_runs",
];
const DAY: i64 = 86_400_000;

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    is_postgres: bool,
    group_commit: Option<GroupCommit>,
}

pub fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

impl Store {
    /// `url` is a `postgres://` URL. Without one, the store is a file in the data directory.
    pub async fn open(url: Option<&str>, data_directory: &Path, may_create: bool) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().acquire_timeout(Duration::from_secs(8));
        let store = match url {
            Some(url) => Self {
                pool: options
                    .max_connections(10)
                    .connect(url)
                    .await
                    .context("cannot connect to SQLVOUCH_STORE")?,
                is_postgres: true,
                group_commit: None,
            },
            None => {
                let file = std::path::absolute(data_directory.join(SQLITE_FILE))?;
                ensure!(
                    may_create || file.exists(),
                    "there is no store at {}; set SQLVOUCH_DATA_DIR or SQLVOUCH_STORE",
                    file.display()
                );
                let address = reqwest::Url::from_file_path(&file)
                    .ok()
                    .context("SQLVOUCH_DATA_DIR is not a usable path")?;
                // One connection, since SQLite takes one writer at a time.
                let pool = options
                    .max_connections(1)
                    .connect(&format!("sqlite://{}?mode=rwc", address.path()))
                    .await;
                let pool = pool.with_context(|| format!("cannot open {}", file.display()))?;
                sqlx::raw_sql("PRAGMA journal_mode = WAL")
                    .execute(&pool)
                    .await
                    .with_context(|| format!("cannot open {}", file.display()))?;
                Self {
                    group_commit: Some(GroupCommit::start(pool.clone())),
                    pool,
                    is_postgres: false,
                }
            }
        };
        store
            .migrate()
            .await
            .context("cannot bring the store up to date")?;
        Ok(store)
    }

    /// Released stores count their version in `store_versions`, of which the migrator of `sqlx` knows nothing.
    async fn migrate(&self) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        if self.is_postgres {
            // Replicas start together.
            sqlx::raw_sql("SET LOCAL client_min_messages = warning; SELECT 1 FROM pg_advisory_xact_lock(7316)")
                .execute(&mut *transaction)
                .await?;
        }
        sqlx::raw_sql("CREATE TABLE IF NOT EXISTS store_versions (version BIGINT PRIMARY KEY)")
            .execute(&mut *transaction)
            .await?;
        let version: i64 = sqlx::query_scalar("SELECT count(*) FROM store_versions")
            .fetch_one(&mut *transaction)
            .await?;
        ensure!(
            version <= MIGRATIONS.len() as i64,
            "it has version {version}, which a later release wrote; this one reads up to {}",
            MIGRATIONS.len()
        );
        for (next, migration) in (1i64..).zip(MIGRATIONS).filter(|(next, _)| *next > version) {
            sqlx::raw_sql(migration).execute(&mut *transaction).await?;
            sqlx::query("INSERT INTO store_versions VALUES ($1)")
                .bind(next)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Deletes all that is kept for an installation, or for one of its repositories.
    pub async fn forget(
        &self,
        installation: InstallationId,
        repository_id: Option<RepositoryId>,
    ) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        for table in OWNED_TABLES {
            let query = match repository_id {
                Some(repository_id) => {
                    let sql = format!(
                        "DELETE FROM {table} WHERE installation = $1 AND repository_id = $2"
                    );
                    sqlx::query(AssertSqlSafe(sql))
                        .bind(installation)
                        .bind(repository_id)
                }
                None => sqlx::query(AssertSqlSafe(format!(
                    "DELETE FROM {table} WHERE installation = $1"
                )))
                .bind(installation),
            };
            query.execute(&mut *transaction).await?;
        }
        if repository_id.is_none() {
            sqlx::query("DELETE FROM installations WHERE id = $1")
                .bind(installation)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Commands, and the reviews that they override, stay for as long as their pull request has a recent review. Zero days keeps reviews for ever.
    pub async fn expire(&self, days: u32) -> Result<()> {
        sqlx::query("DELETE FROM deliveries WHERE received_at < $1")
            .bind(now() - 4 * DAY)
            .execute(&self.pool)
            .await?;
        if days > 0 {
            let oldest = now() - i64::from(days) * DAY;
            let sql = "DELETE FROM reviews WHERE created_at < $1 AND NOT ( \
                EXISTS (SELECT 1 FROM commands WHERE commands.job = reviews.job AND commands.sql_digest = reviews.sql_digest \
                    AND commands.said_at >= reviews.shown_at) \
                AND EXISTS (SELECT 1 FROM reviews later WHERE later.job = reviews.job AND later.created_at >= $1))";
            sqlx::query(sql).bind(oldest).execute(&self.pool).await?;
            sqlx::query("DELETE FROM workflow_runs WHERE ended_at < $1")
                .bind(oldest)
                .execute(&self.pool)
                .await?;
            sqlx::query(
                "DELETE FROM commands WHERE said_at < $1 AND job NOT IN (SELECT job FROM reviews)",
            )
            .bind(oldest)
            .execute(&self.pool)
            .await?;
        }
        Ok(())
    }

    /// A store that is read-only, full or locked still answers a query.
    pub async fn try_a_write(&self) -> Result<()> {
        sqlx::query("UPDATE last_write SET written_at = $1")
            .bind(now())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn knows_installation(&self, id: InstallationId) -> Result<bool> {
        Ok(sqlx::query("SELECT id FROM installations WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.pool)
            .await?
            .is_some())
    }
}
