//! Writes the work that was moved out of a transaction as migrations. Each is one transaction, which its tool records when
//! it commits, or else holds only concurrent builds and what lets them run again.

use super::builds::{Build, LOCK_TIMEOUT};
use super::work::Moved;
use crate::project::tools::{Part, Resumption, Writer};
use crate::sql::quote_literal;
use crate::sql::shape::Setting;

/// What the steps must know of the tool, and of the session that the author's statements ran in.
pub struct Spelling<'a> {
    pub writer: &'a Writer,
    pub line_end: &'a str,
    /// The author's, as they were at the long work.
    pub settings: Vec<Setting>,
    /// Whether the author's own `SET` statements stand above the builds, in their file.
    pub has_settings_in_place: bool,
    /// Whether the author or the runner bounds the wait for a lock.
    pub has_lock_timeout: bool,
    /// Whether the session may have a setting that a concurrent build must not meet, or lack one that it needs.
    pub builds_need_settings: bool,
    /// Whether a transaction needs `BEGIN` and `COMMIT`, because the tool may not open one.
    pub opens_transactions: bool,
}

impl Spelling<'_> {
    pub fn parts(&self, moved: &Moved) -> Vec<Part> {
        let mut parts = self.builds(moved);
        if !moved.additions.is_empty() {
            parts.push(self.locking(&moved.additions));
        }
        if !moved.validations.is_empty() {
            let advice = [
                "This reads the rows while writes go on. If a row fails it, correct that row and run this again.",
                "Until then the constraint refuses each update of that row which does not correct it.",
            ];
            let comment = self.comment(advice.into_iter().chain(self.writer.after_a_failure));
            parts.push(self.transaction(
                comment + &self.local_settings() + &self.statements(&moved.validations),
            ));
        }
        if !moved.finish.is_empty() {
            parts.push(self.locking(&moved.finish));
        }
        parts
    }

    fn builds(&self, moved: &Moved) -> Vec<Part> {
        if moved.builds.is_empty() {
            return Vec::new();
        }
        let (prologue, mut epilogue) = self.settings_for_builds();
        let restarts = self.writer.resumption == Resumption::FromTheTop;
        // Where nothing cleans up before a second try, `IF NOT EXISTS` passes over what the first has left.
        let unsure = moved
            .builds
            .iter()
            .filter(|build| build.accepts_any_index && !restarts);
        let checks = unsure
            .map(Build::check_validity)
            .chain(moved.checks.iter().cloned());
        let checks: String = checks.map(|lines| self.block(&lines)).collect();
        if self.writer.resumption != Resumption::OneStatementOnly {
            let builds: String = moved
                .builds
                .iter()
                .map(|build| self.build(build) + self.line_end)
                .collect();
            let sql = prologue + self.line_end + &builds + &checks + &epilogue;
            return vec![Part {
                sql,
                is_outside_a_transaction: true,
            }];
        }

        let mut parts = Vec::new();
        if self.builds_need_settings {
            parts.push(self.transaction(prologue));
        } else {
            epilogue.clear();
        }
        parts.extend(moved.builds.iter().map(|build| Part {
            sql: self.build(build),
            is_outside_a_transaction: true,
        }));
        if !checks.is_empty() || !epilogue.is_empty() {
            parts.push(self.transaction(checks + &epilogue));
        }
        parts
    }

    fn build(&self, build: &Build) -> String {
        let restarts = self.writer.resumption == Resumption::FromTheTop;
        let advice = if restarts {
            "A build that fails leaves an invalid index. This block drops it, so the file can be run again.".to_owned()
        } else {
            format!(
                "A build that fails leaves an invalid index. Run `DROP INDEX CONCURRENTLY {}`, and then this again.",
                build.index
            )
        };
        let mut sql = self.comment(
            [advice.as_str()]
                .into_iter()
                .chain(self.writer.after_a_failure),
        );
        if restarts {
            sql += &self.block(&build.clean_up());
        }
        let (above, beside) = &build.comments;
        sql + above
            + &self.kept_whole(
                &build.statement(restarts || build.accepts_any_index),
                beside,
            )
    }

    /// Outside a transaction a setting lasts, so the session's own values are put back afterwards.
    fn settings_for_builds(&self) -> (String, String) {
        let needed = self
            .settings
            .iter()
            .filter(|setting| setting.is_local || !self.has_settings_in_place);
        let mut assignments: Vec<(&str, &str)> = needed
            .map(|setting| (&*setting.name, &*setting.assignment))
            .collect();
        assignments.retain(|(name, _)| *name != "lock_timeout");
        assignments.push(("lock_timeout", "lock_timeout = 0"));
        let (mut prologue, mut epilogue) = (Vec::new(), Vec::new());
        for (name, assignment) in assignments {
            let (own, saved) = (
                quote_literal(name),
                quote_literal(&format!("sqlvouch.{name}")),
            );
            prologue.push(format!(
                "SELECT set_config({saved}, current_setting({own}, true), false)"
            ));
            prologue.push(format!("SET {assignment}"));
            // A run that resumes in another session has nothing saved, and null gives the default.
            epilogue.push(format!(
                "SELECT set_config({own}, nullif(current_setting({saved}, true), ''), false)"
            ));
        }
        let reason = "A concurrent build waits for older transactions and blocks nobody, so `lock_timeout` must not end it.";
        (
            self.comment([reason].into_iter()) + &self.statements(&prologue),
            self.statements(&epilogue),
        )
    }

    fn local_settings(&self) -> String {
        self.settings
            .iter()
            .map(|setting| self.kept_whole(&format!("SET LOCAL {}", setting.assignment), ""))
            .collect()
    }

    /// Quick statements that take a strong lock.
    fn locking(&self, statements: &[String]) -> Part {
        let timeout = if self.has_lock_timeout {
            String::new()
        } else {
            self.kept_whole(LOCK_TIMEOUT, "")
        };
        self.transaction(self.local_settings() + &timeout + &self.statements(statements))
    }

    fn transaction(&self, sql: String) -> Part {
        let end = self.line_end;
        let sql = if self.opens_transactions {
            format!("BEGIN;{end}{sql}COMMIT;{end}")
        } else {
            sql
        };
        Part {
            sql,
            is_outside_a_transaction: false,
        }
    }

    fn statements(&self, statements: &[String]) -> String {
        statements
            .iter()
            .map(|statement| self.kept_whole(statement, ""))
            .collect()
    }

    fn block(&self, lines: &[String]) -> String {
        let (body, end) = (lines.join(self.line_end), self.line_end);
        let quote = if body.contains("$$") {
            "$sqlvouch$"
        } else {
            "$$"
        };
        self.kept_whole(&format!("DO {quote}{end}{body} {quote}"), "")
    }

    /// One statement and the comments beside it, so that a tool which cuts at semicolons does not cut it apart.
    fn kept_whole(&self, statement: &str, beside: &str) -> String {
        let end = self.line_end;
        match self.writer.block.filter(|_| statement.contains(';')) {
            Some((begin, finish)) => format!("{begin}{end}{statement};{beside}{end}{finish}{end}"),
            None => format!("{statement};{beside}{end}"),
        }
    }

    fn comment<'s>(&self, sentences: impl Iterator<Item = &'s str>) -> String {
        sentences
            .map(|sentence| {
                format!(
                    "-- {}{}",
                    sentence.replace(['\n', '\r'], " "),
                    self.line_end
                )
            })
            .collect()
    }
}
