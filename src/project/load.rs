//! Turns a migration's files into statements, in the transactions that its tool would use.

use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex, regex};

use super::Database;
use super::files::Files;
use super::history::Entry;
use super::path::{is_sql, normalise};
use super::tools::{Layout, OptOut, Sections};
use crate::card::name::quote;
use crate::change::{Certainty, Migration, Script, Sending, Transaction};
use crate::sql::split::split_file;
use crate::sql::{Statement, quote_literal};

const FLYWAY_PLACEHOLDERS: [(&str, &str); 3] =
    [("flyway:defaultSchema", "public"), ("flyway:user", "postgres"), ("flyway:database", "postgres")];

/// The other lines are left empty, so that line numbers stay right.
fn keep_lines<'a>(text: &'a str, mut keep: impl FnMut(usize, &'a str) -> Option<&'a str>) -> String {
    text.lines().enumerate().map(|(number, line)| keep(number, line).unwrap_or_default()).collect::<Vec<_>>().join("\n")
}

impl Database {
    fn fill_placeholders(&self, mut text: String) -> String {
        let own = self.config.placeholders.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in own.chain(FLYWAY_PLACEHOLDERS) {
            for marker in
                [format!("${{{name}}}"), format!("{{{{{name}}}}}"), format!("{{{{ {name} }}}}"), format!("{{{name}}}")]
            {
                text = text.replace(&marker, value);
            }
            if self.tool.layout == Layout::SqitchPlan {
                text = text
                    .replace(&format!(":'{name}'"), &quote_literal(value))
                    .replace(&format!(":\"{name}\""), &quote(value));
                let bare = Regex::new(&format!(r"([^:]):{}\b", regex::escape(name))).expect("an escaped name");
                text = bare.replace_all(&text, |found: &Captures| format!("{}{value}", &found[1])).into_owned();
            }
        }
        text
    }

    pub fn statements(&self, files: &dyn Files, path: &str) -> Result<Vec<Statement>> {
        split_file(path, &self.fill_placeholders(files.text(path)?))
    }

    /// The text that the tool would checksum.
    pub fn text_of(&self, files: &dyn Files, entry: &Entry) -> Result<String> {
        let text = files.text(&entry.path)?;
        Ok(match &entry.lines {
            Some(lines) => keep_lines(&text, |number, line| lines.contains(&number).then_some(line)),
            None => text,
        })
    }

    pub fn load_up(&self, files: &dyn Files, entry: &Entry) -> Result<Script> {
        let (up, _) = self.sections(self.fill_placeholders(self.text_of(files, entry)?))?;
        self.script(files, entry, &entry.path, &up)
    }

    pub fn load(&self, files: &dyn Files, entry: &Entry) -> Result<Migration> {
        let (up, own_down) = self.sections(self.fill_placeholders(self.text_of(files, entry)?))?;
        let down = match (&entry.down, own_down) {
            (Some(path), _) => {
                let script =
                    files.text(path).and_then(|text| self.script(files, entry, path, &self.fill_placeholders(text)));
                Some(script.with_context(|| format!("its down migration {path} cannot be read"))?)
            }
            (None, Some(text)) => {
                Some(self.script(files, entry, &entry.path, &text).context("its down section cannot be read")?)
            }
            (None, None) => None,
        };
        Ok(Migration { up: self.script(files, entry, &entry.path, &up)?, down })
    }

    fn sections(&self, text: String) -> Result<(String, Option<String>)> {
        if self.tool.layout == Layout::LiquibaseChangelog {
            let marker = regex!(r"(?i)^\s*--\s*rollback\s+(?:(empty|not required|changesetId:)|.*)");
            let start = regex!(r"(?i)^\s*--\s*rollback");
            let down = keep_lines(&text, |_, line| {
                marker
                    .captures(line)
                    .filter(|found| found.get(1).is_none())
                    .and(start.find(line))
                    .map(|found| &line[found.end()..])
            });
            let down = (!down.trim().is_empty()).then_some(down);
            return Ok((text, down));
        }
        let Some(Sections { starts_up, starts_down }) = self.tool.sections else { return Ok((text, None)) };
        ensure!(text.lines().any(starts_up), "it has no up section, so {} would not run it", self.tool.name);
        let section = |wants_down: bool| {
            let mut is_down = false;
            keep_lines(&text, |_, line| {
                is_down = starts_down(line) || is_down && !starts_up(line);
                // goose's option holds for the whole file.
                (is_down == wants_down || line.to_lowercase().contains("+goose no transaction")).then_some(line)
            })
        };
        Ok((section(false), text.lines().any(starts_down).then(|| section(true))))
    }

    fn script(&self, files: &dyn Files, entry: &Entry, path: &str, text: &str) -> Result<Script> {
        let mut statements = split_file(path, text)?;
        for statement in &mut statements {
            statement.is_psql_script = self.tool.layout == Layout::SqitchPlan;
        }
        let sidecar = entry
            .sidecar
            .as_ref()
            .map(|path| files.text(path).with_context(|| format!("cannot read {path}")))
            .transpose()?
            .unwrap_or_default();
        let cannot_be_wrapped = |statement: &Statement| statement.is_concurrent() || statement.starts_with("vacuum");
        let opts_out = match self.tool.opt_out {
            OptOut::Never | OptOut::ByItself => false,
            OptOut::Marker(is_marked, _) => is_marked(text),
            OptOut::Metadata => regex!(r"(?m)^\s*run_in_transaction\s*=\s*false").is_match(&sidecar),
            OptOut::Flyway => {
                regex!(r"(?mi)^\s*executeInTransaction\s*=\s*false").is_match(&sidecar)
                    || statements.iter().all(cannot_be_wrapped)
            }
        };
        let mut script =
            Script::cut(statements, Sending { wraps: self.tool.sending.wraps && !opts_out, ..self.tool.sending });
        if matches!(self.tool.opt_out, OptOut::ByItself) {
            let runs = |whole: &Transaction| -> Vec<Transaction> {
                let runs = whole.statements.chunk_by(|one, next| !cannot_be_wrapped(one) && !cannot_be_wrapped(next));
                runs.map(|run| Transaction {
                    statements: run.to_vec(),
                    wrapped: whole.wrapped && !cannot_be_wrapped(&run[0]),
                    rolls_back: whole.rolls_back,
                })
                .collect()
            };
            script.transactions = script.transactions.iter().flat_map(runs).collect();
        }
        script.certainty = if self.tool.is_certain { Certainty::Known } else { Certainty::Guessed };
        Ok(script)
    }

    /// What the tool, the platform and `setup` provide before the first migration, each with a name for messages.
    pub fn foundation(&self, files: &dyn Files) -> Result<Vec<(String, Script)>> {
        // A dump makes the tool's table itself.
        let provided = if self.config.schema.is_empty() || matches!(self.tool.opt_out, OptOut::ByItself) {
            self.tool.provides
        } else {
            ""
        };
        let mut scripts = vec![(self.tool.name.to_owned(), Script::unwrapped(split_file(self.tool.name, provided)?))];
        for item in self.config.setup.iter() {
            let path = normalise(item);
            let (name, statements) = if is_sql(item) {
                (path.as_str(), self.statements(files, &path))
            } else {
                ("setup", split_file("setup", item))
            };
            scripts.push((
                name.to_owned(),
                Script::unwrapped(statements.with_context(|| format!("cannot read `setup` ({item})"))?),
            ));
        }
        Ok(scripts)
    }
}
