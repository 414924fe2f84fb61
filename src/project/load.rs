//! Turns a migration's files into statements, in the transactions that its tool would use.

use regex::{Captures, NoExpand, Regex, regex};

use super::Database;
use super::files::Files;
use super::migration::{MigrationFile, keep_lines};
use super::path::{is_sql, join, normalise, parent};
use super::tools::{Direction, Precondition, Psql};
use crate::card::name::quote;
use crate::error::{Result, ResultExt};
use crate::sql::script::Script;
use crate::sql::shape::{Setting, Shape};
use crate::sql::split::split_file;
use crate::sql::{Statement, StatementKind, lines, quote_literal};

/// A migration that has not run yet, as its tool would send it.
pub struct Migration {
    pub up: Script,
    pub down: Option<Script>,
    /// The line of a comment that asks for no transaction, in a way that this tool does not take.
    pub ignored_opt_out: Option<usize>,
}

pub struct Refusal {
    /// It completes "because".
    pub reason: &'static str,
    /// Of the statement that would be cut.
    pub line: Option<usize>,
}

/// The spellings of several tools. Each of them takes only its own, and some only in one place.
fn asks_for_no_transaction(line: &str) -> bool {
    regex!(r"(?i)^\s*--\s*((sqlvouch:|\+goose|\+migrate up)?\s*no[ _-]?transaction|atlas:txmode none|(migrate:up\s+)?transaction:\s*false)\s*$")
        .is_match(line)
}

/// A query that sqlc makes a function of. It may stand in the same file as the schema.
pub fn is_named_query(statement: &Statement) -> bool {
    statement.kind.is_data()
        && statement
            .comments
            .iter()
            .any(|comment| comment.text.starts_with("name:"))
}

impl Database {
    fn fill_placeholders(&self, mut text: String) -> String {
        let own = self
            .config
            .placeholders
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in own.chain(self.tool.placeholders.iter().copied()) {
            // Making the patterns costs far more than this, and a repository may have thousands of files.
            if !name
                .trim_start_matches(':')
                .split_whitespace()
                .all(|word| text.contains(word))
            {
                continue;
            }
            let spaced = name
                .split_whitespace()
                .map(regex::escape)
                .collect::<Vec<_>>()
                .join(r"\s+");
            if name.starts_with("if ") {
                text = with_branch_chosen(&text, &spaced, value == "true");
                continue;
            }
            let braces = Regex::new(&format!(
                r"\$\{{\s*{spaced}\s*\}}|\{{\{{-?\s*\.?{spaced}\s*-?\}}\}}|\{{{spaced}\}}"
            ));
            text = braces
                .expect("an escaped name")
                .replace_all(&text, NoExpand(value))
                .into_owned();
            if self.tool.has_colon_placeholders {
                let name = name.trim_start_matches(':');
                text = text.replace(&format!(":'{name}'"), &quote_literal(value));
                text = text.replace(&format!(":\"{name}\""), &quote(value));
                let bare = Regex::new(&format!(r"([^:]):{}\b", regex::escape(name)))
                    .expect("an escaped name");
                text = bare
                    .replace_all(&text, |found: &Captures| format!("{}{value}", &found[1]))
                    .into_owned();
            }
        }
        text
    }

    /// Of a file that is no migration.
    pub fn statements(&self, path: &str, text: &str) -> Result<Vec<Statement>> {
        self.split(path, &self.fill_placeholders(text.to_owned()))
    }

    fn split(&self, path: &str, text: &str) -> Result<Vec<Statement>> {
        let mut statements = split_file(path, text)?;
        for statement in &mut statements {
            statement.has_colon_placeholders = self.tool.has_colon_placeholders;
        }
        Ok(statements)
    }

    /// Of a file that holds a schema, or a part of one.
    pub fn load_dump(&self, files: &dyn Files, path: &str) -> Result<Script> {
        let mut statements = self.statements(path, &files.text(path)?)?;
        if self.is_query_file(path) {
            statements.retain(|statement| !is_named_query(statement));
        }
        Ok(Script::unwrapped(statements))
    }

    /// The text that the tool would checksum.
    pub fn text_of(&self, files: &dyn Files, migration: &MigrationFile) -> Result<String> {
        let text = files.text(&migration.path)?;
        Ok(match &migration.lines {
            Some(lines) => keep_lines(&text, |number, line| {
                lines.contains(&number).then_some(line)
            }),
            None if migration.header.is_empty() => text,
            None => format!("{text}\n{}", migration.header),
        })
    }

    /// For a migration of the history. It has run, so any line for psql in it went to psql.
    pub fn load_applied(&self, files: &dyn Files, migration: &MigrationFile) -> Result<Script> {
        let (up, _) = self.directions(files, migration)?;
        Ok(self
            .script(files, &migration.path, &up, &sidecar(files, migration)?)?
            .0)
    }

    pub fn load(&self, files: &dyn Files, migration: &MigrationFile) -> Result<Migration> {
        let (up_text, down_section) = self.directions(files, migration)?;
        let sidecar = sidecar(files, migration)?;
        let (mut up, opts_out) = self.script(files, &migration.path, &up_text, &sidecar)?;
        let mut down = None;
        if let Some(path) = &migration.down {
            let script = files
                .text(path)
                .and_then(|text| self.script(files, path, &self.fill_placeholders(text), &sidecar));
            down = Some(
                script
                    .during(format!("its down migration {path} cannot be read"))?
                    .0,
            );
        } else if let Some(text) = down_section {
            down = Some(
                self.script(files, &migration.path, &text, &sidecar)
                    .during("its down section cannot be read")?
                    .0,
            );
        }
        if self.tool.psql == Psql::Never {
            send_psql_lines(&mut up);
        }
        let mut ignored_opt_out = None;
        if !opts_out {
            ignored_opt_out = lines::of(&up_text)
                .position(asks_for_no_transaction)
                .map(|index| index + 1);
        }
        Ok(Migration {
            up,
            down,
            ignored_opt_out,
        })
    }

    /// As `load`, but a draft need not have the lines that mark its sections.
    pub fn load_draft(&self, files: &dyn Files, migration: &MigrationFile) -> Result<Migration> {
        if self.directions(files, migration).is_ok() {
            return self.load(files, migration);
        }
        let text = self.fill_placeholders(self.text_of(files, migration)?);
        Ok(Migration {
            up: self.script(files, &migration.path, &text, "")?.0,
            down: None,
            ignored_opt_out: None,
        })
    }

    fn directions(
        &self,
        files: &dyn Files,
        migration: &MigrationFile,
    ) -> Result<(String, Option<String>)> {
        (self.tool.directions)(&self.fill_placeholders(self.text_of(files, migration)?))
    }

    /// Also says whether the file gets out of the tool's transaction.
    fn script(
        &self,
        files: &dyn Files,
        path: &str,
        text: &str,
        sidecar: &str,
    ) -> Result<(Script, bool)> {
        let mut statements = self.split_with_included_files(files, path, text)?;
        let precondition = (self.tool.precondition)(text);
        for statement in &mut statements {
            statement.may_be_passed_over = precondition.is_some();
        }
        let opts_out = (self.tool.opts_out)(&Direction {
            text: &lines::with_line_feeds(text),
            sidecar,
            statements: &statements,
        });
        let mut script = (self.tool.cut)(statements, opts_out);
        script.join_pieces(&(self.tool.piece_ends)(text));
        if let Some(Precondition { checks }) =
            precondition.filter(|precondition| !precondition.checks.is_empty())
        {
            let block = format!(
                "DO {}",
                quote_literal(&format!("BEGIN ASSERT {}; END", checks.join(" AND ")))
            );
            script.precondition = split_file(path, &block)?.pop().map(Box::new);
        }
        Ok((script, opts_out))
    }

    /// The texts that decide what a migration does: its own, its sidecar's, and those of the files that it includes. One that
    /// cannot be read is `None`.
    pub fn texts_behind(
        &self,
        files: &dyn Files,
        migration: &MigrationFile,
    ) -> Result<Vec<Option<String>>> {
        if migration.is_code {
            return Ok(Vec::new());
        }
        let own = files.text(&migration.path).readable()?.ok();
        let included = own
            .iter()
            .flat_map(|text| lines::of(text))
            .filter_map(self.tool.included_file);
        let included = included.map(|name| normalise(&join(parent(&migration.path), name)));
        let mut texts = Vec::new();
        for path in migration.sidecar.iter().cloned().chain(included) {
            texts.push(files.text(&path).readable()?.ok());
        }
        texts.push(own);
        Ok(texts)
    }

    /// The statements of an included file keep that file's path and lines.
    fn split_with_included_files(
        &self,
        files: &dyn Files,
        path: &str,
        text: &str,
    ) -> Result<Vec<Statement>> {
        let lines = (1..).zip(lines::of(text));
        let included: Vec<(usize, &str)> = lines
            .filter_map(|(number, line)| Some((number, (self.tool.included_file)(line)?)))
            .collect();
        if included.is_empty() {
            return self.split(path, text);
        }
        let own = keep_lines(text, |_, line| {
            (self.tool.included_file)(line).is_none().then_some(line)
        });
        let mut placed: Vec<(usize, Statement)> = self
            .split(path, &own)?
            .into_iter()
            .map(|statement| (statement.line, statement))
            .collect();
        for (line, name) in included {
            let other = normalise(&join(parent(path), name));
            let statements = files
                .text(&other)
                .and_then(|text| self.statements(&other, &text));
            placed.extend(
                statements
                    .during(format!("cannot read {other}"))?
                    .into_iter()
                    .map(|one| (line, one)),
            );
        }
        placed.sort_by_key(|(line, _)| *line);
        Ok(placed.into_iter().map(|(_, statement)| statement).collect())
    }

    /// Why its tool would refuse a file, or cut one of its statements apart.
    pub fn refusal(&self, files: &dyn Files, migration: &MigrationFile) -> Result<Option<Refusal>> {
        if let Some(reason) = (self.tool.refusal)(&self.text_of(files, migration)?) {
            return Ok(Some(Refusal { reason, line: None }));
        }
        let (up, _) = self.directions(files, migration)?;
        let ends = (self.tool.piece_ends)(&up);
        let is_cut = |statement: &&Statement| {
            ends.iter()
                .any(|end| (statement.line..statement.last_line()).contains(end))
        };
        let line = self
            .split(&migration.path, &up)?
            .iter()
            .find(is_cut)
            .map(|statement| statement.line);
        Ok(line.map(|line| Refusal {
            reason: "it cuts a statement apart where a line ends in a semicolon",
            line: Some(line),
        }))
    }

    /// What the tool, the platform and `setup` provide before the first migration, each with a name for messages.
    pub fn foundation(
        &self,
        files: &dyn Files,
        is_under_a_dump: bool,
    ) -> Result<Vec<(String, Script)>> {
        let grants = self
            .tool
            .clients
            .map_or("", |platform| platform.default_grants);
        let of_tool = self
            .own_schemas(files)
            .into_iter()
            .filter(|_| !is_under_a_dump);
        let schemas: String = of_tool
            .map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {};", quote(&schema)))
            .collect();
        let provided = split_file(
            self.tool.name,
            &format!("{}{grants}{schemas}", self.tool.platform),
        )?;
        let mut scripts = vec![(self.tool.name.to_owned(), Script::unwrapped(provided))];
        for item in self.config.setup.iter() {
            let name = if is_sql(item) {
                normalise(item)
            } else {
                "setup".to_owned()
            };
            let statements = if is_sql(item) {
                files
                    .text(&name)
                    .and_then(|text| self.statements(&name, &text))
            } else {
                split_file(&name, item)
            };
            scripts.push((
                name,
                Script::unwrapped(statements.during(format!("cannot read `setup` ({item})"))?),
            ));
        }
        let mut bookkeeping = split_file(
            self.tool.name,
            if is_under_a_dump {
                ""
            } else {
                self.tool.bookkeeping
            },
        )?;
        for statement in &mut bookkeeping {
            statement.may_be_passed_over = true;
        }
        // The tool's table goes into the first schema of the search path, which `setup` may have to make.
        let position = if self.config.search_path.is_empty() {
            1
        } else {
            scripts.len()
        };
        scripts.insert(
            position,
            (self.tool.name.to_owned(), Script::unwrapped(bookkeeping)),
        );
        Ok(scripts)
    }

    pub fn own_schemas(&self, files: &dyn Files) -> Vec<String> {
        self.config
            .migrations
            .iter()
            .flat_map(|directory| (self.tool.own_schemas)(files, directory))
            .collect()
    }

    /// The settings with which its tool starts each migration, each with the file that says so.
    pub fn session_settings(&self, files: &dyn Files) -> Result<Vec<(String, Setting)>> {
        let mut settings = Vec::new();
        for path in self
            .config
            .migrations
            .iter()
            .flat_map(|directory| (self.tool.session_scripts)(files, directory))
        {
            // The replay says why one cannot be read.
            for statement in files
                .text(&path)
                .and_then(|text| self.statements(&path, &text))
                .readable()?
                .unwrap_or_default()
            {
                if let Shape::Set(setting) = statement.shape() {
                    settings.push((path.clone(), setting));
                } else if let (Some(_), [name, value]) = (
                    statement.call_of_set_config(),
                    &Vec::from_iter(statement.strings())[..],
                ) {
                    let assignment = format!(
                        "{} = {}",
                        name.split('.').map(quote).collect::<Vec<_>>().join("."),
                        quote_literal(value)
                    );
                    settings.push((
                        path.clone(),
                        Setting {
                            name: name.to_lowercase(),
                            assignment,
                            is_local: false,
                        },
                    ));
                }
            }
        }
        Ok(settings)
    }
}

/// Resolves `{{ CONDITION }} ... {{ else }} ... {{ end }}` of a Go template. Line numbers stay as they are.
fn with_branch_chosen(text: &str, condition: &str, holds: bool) -> String {
    let [start, otherwise, end] =
        [condition, "else", "end"].map(|action| format!(r"\{{\{{-?\s*{action}\s*-?\}}\}}"));
    let section = Regex::new(&format!("(?s){start}(.*?)(?:{otherwise}(.*?))?{end}"))
        .expect("an escaped name");
    let chosen = |found: &Captures| {
        let branch = |number: usize, is_taken: bool| {
            let text = found.get(number).map_or("", |branch| branch.as_str());
            if is_taken {
                text.to_owned()
            } else {
                "\r\n".repeat(lines::count_ends(text))
            }
        };
        branch(1, holds) + &branch(2, !holds)
    };
    section.replace_all(text, chosen).into_owned()
}

fn sidecar(files: &dyn Files, migration: &MigrationFile) -> Result<String> {
    match &migration.sidecar {
        Some(path) => Ok(lines::with_line_feeds(
            &files.text(path).during(format!("cannot read {path}"))?,
        )
        .into()),
        None => Ok(String::new()),
    }
}

/// Without psql such a line reaches the server, which refuses it.
fn send_psql_lines(script: &mut Script) {
    for statement in script
        .transactions
        .iter_mut()
        .flat_map(|transaction| &mut transaction.statements)
    {
        if statement.kind == StatementKind::Psql {
            statement.kind = StatementKind::Other;
        }
    }
}
