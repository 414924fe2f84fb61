//! The ways to send SQL of ours, each with its deadline and its kind of answer.

use super::{Answer, BATCH_DEADLINE, DRAFT_DEADLINE, Session, SessionError};
use crate::observation::ServerError;
use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use std::time::Duration;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{ToSql, Type};

impl Session {
    pub fn batch(&mut self, sql: &str) -> Answer<()> {
        self.send(BATCH_DEADLINE, async |client| {
            client.batch_execute(sql).await
        })
    }

    /// Spares a batch of ours the wait for its answer. Use it where the next request fails if this one does.
    pub fn send_with_next(&mut self, sql: &str) {
        // The first poll queues it.
        let _ = self.client.batch_execute(sql).now_or_never();
    }

    /// The first column of the last row, which holds JSON.
    pub fn json<T: DeserializeOwned>(&mut self, sql: &str) -> Answer<T> {
        let text = self.text(sql)?;
        serde_json::from_str(&text)
            .map_err(|error| self.lose(format!("the engine's catalog cannot be read: {error}")))
    }

    pub fn text(&mut self, sql: &str) -> Answer<String> {
        self.text_within(BATCH_DEADLINE, sql)
    }

    pub fn text_with_parameter(
        &mut self,
        sql: &str,
        value: &(dyn ToSql + Sync),
        kind: Type,
    ) -> Answer<String> {
        self.send(BATCH_DEADLINE, async |client| {
            client
                .query_typed_one(sql, &[(value, kind)])
                .await?
                .try_get(0)
        })
    }

    /// For a query of ours that holds a statement which the server has taken as one.
    pub fn draft_text(&mut self, sql: &str) -> Answer<String> {
        self.text_within(DRAFT_DEADLINE, sql)
    }

    fn text_within(&mut self, deadline: Duration, sql: &str) -> Answer<String> {
        let messages = self.send(deadline, async |client| client.simple_query(sql).await)?;
        let last_row = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten(),
            _ => None,
        });
        Ok(last_row.unwrap_or("null").to_owned())
    }

    /// The extended protocol takes one statement only, so nothing can hide behind a semicolon that we misread.
    pub fn execute(&mut self, sql: &str) -> Answer<()> {
        self.execute_within(DRAFT_DEADLINE, sql)
    }

    /// Sends them all at once, and returns whether each succeeded. Send one again to learn why it did not.
    pub fn execute_each(&mut self, statements: &[String]) -> Answer<Vec<bool>> {
        let successes = self.send(DRAFT_DEADLINE, async |client| {
            Ok(join_all(
                statements
                    .iter()
                    .map(async |sql| client.execute_typed(sql, &[]).await.is_ok()),
            )
            .await)
        })?;
        self.errors += successes
            .iter()
            .filter(|has_succeeded| !**has_succeeded)
            .count();
        Ok(successes)
    }

    pub(super) fn execute_within(&mut self, deadline: Duration, sql: &str) -> Answer<()> {
        self.send(deadline, async |client| {
            client.execute_typed(sql, &[]).await.map(drop)
        })
    }

    /// For a statement of ours that may run the repository's code. Returns how many rows it gave or wrote.
    pub fn count_rows(&mut self, sql: &str) -> Answer<i64> {
        self.send(DRAFT_DEADLINE, async |client| {
            client.execute_typed(sql, &[]).await
        })
        .map(u64::cast_signed)
    }

    /// Has the server analyse a statement that `PREPARE` does not take.
    pub fn parse(&mut self, sql: &str) -> Answer<()> {
        self.send(DRAFT_DEADLINE, async |client| {
            client.prepare(sql).await.map(drop)
        })
    }

    /// Runs one of our own batches inside a transaction, which survives its failure.
    pub fn attempt(&mut self, sql: &str) -> Answer<Result<String, Box<ServerError>>> {
        match self.text(&format!(
            "SAVEPOINT sqlvouch_attempt; {sql}\n; RELEASE sqlvouch_attempt"
        )) {
            Err(SessionError::Refused(error)) => self
                .batch("ROLLBACK TO sqlvouch_attempt; RELEASE sqlvouch_attempt")
                .map(|()| Err(error)),
            other => other.map(Ok),
        }
    }

    /// As `attempt`, for a query whose answer is JSON. `None` if it is refused or gives null.
    pub fn attempt_json<T: DeserializeOwned>(&mut self, sql: &str) -> Answer<Option<T>> {
        Ok(self
            .attempt(sql)?
            .ok()
            .and_then(|json| serde_json::from_str(&json).ok()))
    }
}
