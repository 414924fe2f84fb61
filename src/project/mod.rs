//! What a repository holds: its configuration, its databases, and what each file is to them.

pub mod config;
mod discover;
pub mod files;
pub mod git;
pub mod history;
pub mod init;
mod load;
pub mod path;
mod product;
mod queries;
pub mod spell;
pub mod tools;

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::card::Card;
use crate::change::Profile;
use config::{Config, DatabaseConfig};
use files::Files;
use path::{file_name, is_sql, is_under};
use tools::Tool;

pub struct Project {
    pub config: Config,
    pub databases: Vec<Database>,
    /// Directories that hold another product's migrations, with its name.
    foreign: Vec<(String, String)>,
    ignored: GlobSet,
}

#[derive(Clone)]
pub struct Database {
    /// With what discovery found filled in.
    pub config: DatabaseConfig,
    pub tool: &'static Tool,
    /// Only the pull request has it.
    pub is_new: bool,
    /// Its dump is set aside, and may hold what the history lacks.
    pub is_without_its_dump: bool,
    queries: GlobSet,
}

/// A path also matches whatever is under it.
fn globs<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = path::normalise(pattern);
        for pattern in [format!("{pattern}/**"), pattern] {
            set.add(
                GlobBuilder::new(&pattern)
                    .literal_separator(true)
                    .build()
                    .with_context(|| format!("`{pattern}` is not a valid pattern"))?,
            );
        }
    }
    Ok(set.build()?)
}

/// The configured databases, with what discovery knows of them filled in, and then the others that it found.
fn combine(
    configured: &[DatabaseConfig],
    mut found: Vec<DatabaseConfig>,
    base: &dyn Files,
    head: &dyn Files,
) -> Result<Vec<DatabaseConfig>> {
    let (placed, shared): (Vec<_>, Vec<_>) =
        configured.iter().cloned().partition(|database| database.roots().next().is_some());
    let claimed = globs(placed.iter().flat_map(|database| database.queries.iter()))?;
    let mut all = Vec::new();
    for mut database in placed {
        let twin = found.iter().position(|other| other.roots().any(|root| database.roots().any(|own| own == root)));
        if let Some(twin) = twin.map(|twin| found.remove(twin)) {
            if database.migrations.is_none() {
                (database.migrations, database.tool) = (twin.migrations, database.tool.or(twin.tool));
            }
            if database.queries.is_empty() {
                database.queries = twin.queries;
            }
        }
        if let Some(directory) = &database.migrations {
            let shown_by = if base.under(directory).any(|path| is_sql(path)) { base } else { head };
            database.tool = database.tool.or_else(|| discover::tool_in(shown_by, directory));
        }
        all.push(database);
    }
    let is_configured = !all.is_empty();
    for other in found {
        let is_claimed = other.migrations.as_ref().is_none_or(|directory| {
            claimed.is_match(format!("{directory}/a.sql"))
                || all
                    .iter()
                    .flat_map(DatabaseConfig::roots)
                    .any(|root| is_under(directory, root) || is_under(root, directory))
        });
        if !(is_configured && is_claimed) {
            // An entry that names no place holds the settings of whatever is discovered.
            let settings = shared.first().cloned().unwrap_or_default();
            let queries = if settings.queries.is_empty() { other.queries } else { settings.queries.clone() };
            all.push(DatabaseConfig {
                migrations: other.migrations,
                schema: other.schema,
                tool: settings.tool.or(other.tool),
                queries,
                ..settings
            });
        }
    }
    Ok(all)
}

impl Project {
    /// The configuration comes from `base`. So does all that is discovered, but for what only `head` has.
    pub fn read(base: &dyn Files, head: &dyn Files) -> Result<Self> {
        let config = Config::read(base)?;
        let mut found = discover::databases(base);
        let settled: Vec<String> =
            found.databases.iter().chain(&config.databases).flat_map(DatabaseConfig::roots).cloned().collect();
        // Any new file is a draft there, and must not pass for the start of another database.
        if config.databases.iter().all(|database| database.profile != Profile::ReadOnly) || settled.is_empty() {
            found.extend(discover::databases(head), base);
        }

        let ignored = globs(config.ignore.iter().chain(config.databases.iter().flat_map(|database| &database.ignore)))?;
        found.databases.retain(|database| !database.roots().all(|root| ignored.is_match(root)));

        let all = combine(&config.databases, found.databases, base, head)?;
        let is_new = |config: &DatabaseConfig| config.roots().all(|root| !settled.contains(root));
        let databases = all.into_iter().map(|config| Database::new(is_new(&config), config)).collect::<Result<_>>()?;
        Ok(Self { config, databases, foreign: found.foreign, ignored })
    }

    /// Why a file has no effect on the check, if it has none.
    pub fn exemption(&self, path: &str) -> Option<String> {
        if self.ignored.is_match(path) {
            return Some(format!("`{}` ignores it", config::FILE));
        }
        let is_ours = self.databases.iter().any(|database| {
            database.is_query_file(path)
                || database.config.roots().any(|root| {
                    !root.is_empty()
                        && is_under(path, root)
                        && !self
                            .foreign
                            .iter()
                            .any(|(inner, _)| is_under(inner, root) && inner != root && is_under(path, inner))
                })
        });
        let by_directory =
            self.foreign.iter().find(|(directory, _)| is_under(path, directory)).map(|(_, product)| product.as_str());
        by_directory
            .or_else(|| product::product_in_path(path))
            .filter(|_| !is_ours)
            .map(|product| format!("it is for {product}"))
    }
}

impl Database {
    fn new(is_new: bool, config: DatabaseConfig) -> Result<Self> {
        Ok(Self {
            is_new,
            is_without_its_dump: false,
            tool: config.tool.map_or(tools::PLAIN, |tool| tool.0),
            queries: globs(config.queries.iter())?,
            config,
        })
    }

    pub fn name(&self) -> &str {
        self.config.roots().next().filter(|root| !root.is_empty()).map_or(".", String::as_str)
    }

    pub fn is_query_file(&self, path: &str) -> bool {
        is_sql(path) && self.queries.is_match(path) && !self.is_schema_file(path)
    }

    pub fn is_schema_file(&self, path: &str) -> bool {
        is_sql(path) && self.config.schema.iter().any(|schema| is_under(path, schema))
    }

    /// The files of `schema`, in the order given.
    pub fn schema_files(&self, files: &dyn Files) -> Vec<String> {
        let named = |schema: &String| {
            if files.has(schema) {
                vec![schema.clone()]
            } else {
                files.under(schema).filter(|path| is_sql(path)).cloned().collect()
            }
        };
        self.config
            .schema
            .iter()
            .flat_map(|schema| Some(named(schema)).filter(|paths| !paths.is_empty()).unwrap_or(vec![schema.clone()]))
            .collect()
    }

    /// For a migration of the past. Today's dump and card already hold what it made.
    pub fn keep_to_history(&mut self, files: &dyn Files) -> Result<()> {
        if self.config.migrations.is_some() {
            let card = self.config.card.take().map(|path| read_card(files, &path)).transpose()?;
            self.config.postgres = self.config.postgres.or(card.map(|card| card.postgres));
            self.is_without_its_dump = !std::mem::take(&mut self.config.schema).is_empty();
        }
        Ok(())
    }

    pub fn facts_file(&self) -> &str {
        self.config.facts.as_deref().unwrap_or(config::FACTS_FILE)
    }
}

pub fn read_card(files: &dyn Files, path: &str) -> Result<Card> {
    files.text(path).and_then(|text| Card::parse(&text)).with_context(|| format!("cannot read the card {path}"))
}

/// Whether a file's name says that it is a dump of a whole schema.
pub fn is_dump(path: &str) -> bool {
    ["structure.sql", "schema.sql"].contains(&file_name(path).to_lowercase().as_str())
}

/// The directories of migrations, as far as they show without the configuration.
pub fn evident_histories(files: &dyn Files) -> Vec<String> {
    discover::databases(files).databases.into_iter().filter_map(|database| database.migrations).collect()
}
