//! Sends a repository's statements, with what this engine needs in place of those that it cannot take as written.

use std::pin::pin;
use std::time::Duration;

use futures_util::{SinkExt, TryStreamExt};

use super::{Answer, BATCH_DEADLINE, DRAFT_DEADLINE, Session};
use crate::card::name;
use crate::rehearsal::engine::EngineKind;
use crate::rehearsal::stand_ins;
use crate::sql::{Statement, StatementKind, quote_literal};

impl Session {
    /// For a statement under review.
    pub fn run(&mut self, statement: &Statement) -> Answer<()> {
        self.run_within(DRAFT_DEADLINE, statement)
    }

    /// For a statement of the history, which has run before.
    pub fn replay(&mut self, statement: &Statement) -> Answer<()> {
        self.run_within(BATCH_DEADLINE, statement)
    }

    fn run_within(&mut self, deadline: Duration, statement: &Statement) -> Answer<()> {
        if let Some(key) = statement
            .recorded
            .as_ref()
            .and_then(|recorded| recorded.first_key.as_ref())
        {
            self.batch(&key.setting())?;
        }
        let adapted = stand_ins::adapted(statement);
        let sql = adapted.as_deref().unwrap_or(&statement.text);
        if let Some(data) = statement.copy_data.clone() {
            self.send(deadline, async |client| {
                let mut sink = pin!(client.copy_in(sql).await?);
                sink.send(std::io::Cursor::new(data)).await?;
                sink.finish().await.map(drop)
            })
        } else if statement.kind == StatementKind::Copy && statement.contains("to stdout") {
            self.send(deadline, async |client| {
                client
                    .copy_out(sql)
                    .await?
                    .try_for_each(async |_| Ok(()))
                    .await
            })
        } else if let Some((extension, schema)) = statement.created_extension()
            && stand_ins::is_needed(self, extension)?
        {
            self.batch(&stand_ins::installation(
                extension,
                &schema.map_or("current_schema".into(), quote_literal),
            ))
        } else if let Some((extension, schema)) = statement.created_extension()
            && self.needs_a_superuser(extension)?
        {
            let schema = schema.map_or("current_schema".into(), quote_literal);
            self.batch(&format!(
                "SELECT __sqlvouch.create_extension({}, {schema})",
                quote_literal(extension)
            ))
        } else if let Some((name, options)) = statement.publication_of_all_tables()
            && self.kind != EngineKind::Embedded
        {
            self.batch(&format!(
                "SELECT __sqlvouch.publish_all_tables({})",
                quote_literal(name)
            ))?;
            let alter = |options| format!("ALTER PUBLICATION {} SET {options}", name::quote(name));
            options.map_or(Ok(()), |options| {
                self.execute_within(deadline, &alter(options))
            })
        } else {
            self.execute_within(deadline, sql)
        }
    }

    /// Whether this session's own role may not create an extension.
    fn needs_a_superuser(&mut self, extension: &str) -> Answer<bool> {
        if self.kind == EngineKind::Embedded {
            return Ok(false);
        }
        let is_untrusted: Option<bool> = self.json(&format!(
            "SELECT to_json(bool_and(superuser AND NOT trusted)) FROM pg_available_extension_versions \
             WHERE name = {} AND name NOT IN (SELECT extname FROM pg_extension)",
            quote_literal(extension)
        ))?;
        Ok(is_untrusted == Some(true))
    }
}
