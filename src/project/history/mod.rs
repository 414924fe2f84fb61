//! A database's migrations, in the order in which its tool applies them.

mod drizzle;
mod liquibase;
mod sqitch;

use std::ops::Range;

use anyhow::Result;
use regex::{Regex, regex};

use super::Database;
use super::files::Files;
use super::path::{file_name, is_sql, join, parent};
use super::tools::Layout;

pub use drizzle::read_journal;
pub use liquibase::is_changelog;

const CODE_EXTENSIONS: [&str; 11] = ["go", "rb", "py", "js", "ts", "mjs", "java", "kt", "rs", "php", "exs"];

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub path: String,
    /// What makes it the same migration on two branches.
    pub key: String,
    /// What the tool records. No two may share one.
    pub version: String,
    /// Its place in the order, where the name or the journal gives one.
    pub rank: Vec<u128>,
    pub down: Option<String>,
    /// Files beside it that say how it runs.
    pub sidecar: Option<String>,
    /// The lines that it takes, when a file holds several.
    pub lines: Option<Range<usize>>,
    /// Written in a language that we do not run.
    pub is_code: bool,
    /// Runs again whenever it is edited.
    pub is_repeatable: bool,
}

impl Entry {
    pub fn new(path: &str, version: &str) -> Self {
        let rank = version.split(['.', '_']).map_while(|part| part.parse().ok()).collect();
        Self {
            path: path.into(),
            key: path.into(),
            version: version.into(),
            rank,
            is_code: !is_sql(path),
            ..Self::default()
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.path).chain(&self.down).chain(&self.sidecar)
    }
}

fn leading_number(name: &str) -> Option<u128> {
    regex!(r"^(\d{1,30})[_.-]").captures(name)?[1].parse().ok()
}

pub fn is_numbered(name: &str) -> bool {
    leading_number(name).is_some()
}

/// It captures the version, which a repeatable migration lacks.
pub fn flyway_name() -> &'static Regex {
    regex!(r"^(?:V(\d+(?:[._]\d+)*)|R)__")
}

fn is_code(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(stem, extension)| {
        CODE_EXTENSIONS.contains(&extension) && !stem.ends_with("_test") && !stem.ends_with("Test")
    })
}

/// The file at this path, with its extension in any letter case.
fn find(files: &dyn Files, path: &str) -> Option<String> {
    let exact = files.has(path).then(|| path.to_owned());
    exact.or_else(|| {
        ["SQL", "Sql"]
            .iter()
            .filter_map(|extension| Some(format!("{}{extension}", path.strip_suffix("sql")?)))
            .find(|path| files.has(path))
    })
}

impl Database {
    pub fn history(&self, files: &dyn Files) -> Result<Vec<Entry>> {
        let Some(directory) = self.config.migrations.as_deref() else { return Ok(Vec::new()) };
        Ok(match self.tool.layout {
            Layout::Numbered => {
                let mut entries = numbered(files, directory, self.config.tool.is_none());
                entries.iter_mut().filter(|_| self.tool.sorts_as_text).for_each(|entry| entry.rank.clear());
                by_rank(entries)
            }
            Layout::Directories(name) => directories(files, directory, name),
            Layout::Flyway => by_rank(flyway(files, directory)),
            Layout::DrizzleJournal => drizzle::entries(files, directory)?,
            Layout::SqitchPlan => sqitch::entries(files, directory)?,
            Layout::LiquibaseChangelog => liquibase::entries(files, directory)?,
        })
    }
}

fn by_rank(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by_cached_key(|entry| (entry.is_repeatable, entry.rank.clone(), file_name(&entry.path).to_owned()));
    entries
}

/// A directory that was named in the configuration and follows no tool's pattern runs in the order of its names.
fn numbered(files: &dyn Files, directory: &str, takes_any_name: bool) -> Vec<Entry> {
    let entry = |path: &String| {
        let (stem, _) = path.rsplit_once('.')?;
        let number = leading_number(file_name(path));
        if stem.to_lowercase().ends_with(".down") || !(is_sql(path) || is_code(path) && number.is_some()) {
            return None;
        }
        let version =
            number.map(|number| number.to_string()).or_else(|| takes_any_name.then(|| file_name(stem).to_owned()))?;
        Some(Entry {
            down: find(files, &format!("{}.down.sql", stem.trim_end_matches(".up"))),
            ..Entry::new(path, &version)
        })
    };
    files.under(directory).filter(|path| parent(path) == directory).filter_map(entry).collect()
}

fn directories(files: &dyn Files, directory: &str, name: &str) -> Vec<Entry> {
    let is_diesel = name == "up.sql";
    let ups = files.under(directory).filter(|path| {
        parent(parent(path)) == directory && parent(path) != directory && file_name(path).eq_ignore_ascii_case(name)
    });
    let entry = |path: &String| {
        let own = parent(path);
        let version = if is_diesel {
            file_name(own).split('_').next().unwrap_or_default().replace('-', "")
        } else {
            file_name(own).to_owned()
        };
        let sidecar = Some(join(own, "metadata.toml")).filter(|sidecar| files.has(sidecar));
        Entry { down: find(files, &join(own, "down.sql")), sidecar, rank: Vec::new(), ..Entry::new(path, &version) }
    };
    let mut entries: Vec<Entry> = ups.map(entry).collect();
    // Both tools compare versions as text.
    entries.sort_by(|one, other| one.version.cmp(&other.version));
    entries
}

fn flyway(files: &dyn Files, directory: &str) -> Vec<Entry> {
    // Java migrations are in the same module, on the class path.
    let module = directory.find("src/main/resources").map(|at| format!("{}src/main", &directory[..at]));
    let in_code = module
        .iter()
        .flat_map(|module| files.under(module))
        .filter(|path| is_code(path) && !path.starts_with(directory));
    let entry = |path: &String| {
        let version = flyway_name().captures(file_name(path))?.get(1).map(|version| version.as_str());
        let undo = version.and_then(|version| {
            files.under(directory).find(|path| file_name(path).starts_with(&format!("U{version}__")))
        });
        let sidecar = Some(format!("{path}.conf")).filter(|sidecar| files.has(sidecar));
        let mut entry = Entry {
            down: undo.cloned(),
            sidecar,
            is_repeatable: version.is_none(),
            ..Entry::new(path, version.unwrap_or(file_name(path)))
        };
        while entry.rank.len() > 1 && entry.rank.last() == Some(&0) {
            entry.rank.pop();
        }
        if version.is_some() {
            entry.version = entry.rank.iter().map(u128::to_string).collect::<Vec<_>>().join(".");
        }
        Some(entry)
    };
    files.under(directory).filter(|path| is_sql(path) || is_code(path)).chain(in_code).filter_map(entry).collect()
}
