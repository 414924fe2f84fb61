//! A database's migrations, in the order in which its tool applies them.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;
use serde::Deserialize;

use super::Database;
use super::files::{Files, file_name, is_sql, join, normalise, parent};
use super::tools::Layout;

const CODE_EXTENSIONS: [&str; 11] = ["go", "rb", "py", "js", "ts", "mjs", "java", "kt", "rs", "php", "exs"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub static NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\d{1,30})[_.-]"));
pub static FLYWAY: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:V(\d+(?:[._]\d+)*)|R)__"));
static CHANGESET: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^\s*--\s*changeset\s+(\S+)(.*runOnChange:true)?"));
static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?s)\b(include(?:All)?|changeSet)\b(?:[^>{]{0,200}?\{?[^>{}]{0,200}?\b(?:file|path)"?\s*[=:]\s*["']?([^"'\s,]+))?"#,
    )
});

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

fn is_code(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(stem, extension)| {
        CODE_EXTENSIONS.contains(&extension) && !stem.ends_with("_test") && !stem.ends_with("Test")
    })
}

/// The file in a directory with this name, in any letter case.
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
            Layout::DrizzleJournal => journal(files, directory)?,
            Layout::SqitchPlan => plan(files, directory)?,
            Layout::LiquibaseChangelog => changelog(files, directory)?,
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
        let number = NUMBERED.captures(file_name(path)).and_then(|found| found[1].parse::<u128>().ok());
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
        let version = FLYWAY.captures(file_name(path))?.get(1).map(|version| version.as_str());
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

#[derive(Deserialize)]
pub struct Journal {
    #[serde(default)]
    pub dialect: String,
    entries: Vec<JournalEntry>,
}

#[derive(Deserialize)]
struct JournalEntry {
    tag: String,
    #[serde(default)]
    when: u128,
}

pub fn read_journal(files: &dyn Files, directory: &str) -> Result<Journal> {
    let path = join(directory, "meta/_journal.json");
    files.text(&path).and_then(|text| Ok(serde_json::from_str(&text)?)).with_context(|| format!("cannot read {path}"))
}

fn journal(files: &dyn Files, directory: &str) -> Result<Vec<Entry>> {
    if files.under(directory).next().is_none() {
        return Ok(Vec::new());
    }
    let entry = |listed: &JournalEntry| {
        let path = join(directory, &format!("{}.sql", listed.tag));
        Entry { rank: vec![listed.when], ..Entry::new(&find(files, &path).unwrap_or(path), &listed.tag) }
    };
    Ok(read_journal(files, directory)?.entries.iter().map(entry).collect())
}

fn plan(files: &dyn Files, directory: &str) -> Result<Vec<Entry>> {
    let top = if files.has(&join(directory, "sqitch.plan")) { directory } else { parent(directory) };
    let path = join(top, "sqitch.plan");
    if !files.has(&path) {
        return Ok(Vec::new());
    }
    let text = files.text(&path).with_context(|| format!("cannot read {path}"))?;
    let names: Vec<&str> = text
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| !name.starts_with(['%', '#']))
        .collect();
    let mut seen: HashMap<&str, usize> = HashMap::new();
    let mut entries = Vec::new();
    for (position, name) in names.iter().enumerate().filter(|(_, name)| !name.starts_with('@')) {
        let later = &names[position + 1..];
        // A reworked change keeps its old script under a tag that comes before the rework.
        let tags = later
            .iter()
            .position(|other| other == name)
            .map_or(&[][..], |rework| &later[..rework])
            .iter()
            .filter(|tag| tag.starts_with('@'));
        let tagged = tags
            .map(|tag| format!("{name}{tag}"))
            .rfind(|script| files.has(&join(top, &format!("deploy/{script}.sql"))));
        let script = tagged.unwrap_or(name.to_string());
        let key = format!("{name}#{}", seen.entry(name).and_modify(|count| *count += 1).or_insert(1));
        let entry = Entry::new(&join(top, &format!("deploy/{script}.sql")), &key);
        entries.push(Entry {
            down: find(files, &join(top, &format!("revert/{script}.sql"))),
            key,
            rank: Vec::new(),
            ..entry
        });
    }
    Ok(entries)
}

pub fn is_changelog(path: &str) -> bool {
    let name = file_name(path).to_lowercase();
    let is_named = name.contains("changelog")
        || name.starts_with("master.") && ["changelog", "liquibase"].iter().any(|word| path.contains(word));
    is_named && ["xml", "yaml", "yml", "json", "sql"].iter().any(|extension| name.ends_with(&format!(".{extension}")))
}

fn changelog(files: &dyn Files, directory: &str) -> Result<Vec<Entry>> {
    let mut masters: Vec<&String> =
        files.under(directory).filter(|path| parent(path) == directory && is_changelog(path)).collect();
    masters.sort_by_key(|path| {
        (!["master", "root", "main"].iter().any(|word| file_name(path).contains(word)), is_sql(path), path.len())
    });
    let mut pending: Vec<String> = match masters.first() {
        Some(master) => vec![master.to_string()],
        None => {
            files.under(directory).filter(|path| is_sql(path)).cloned().collect::<Vec<_>>().into_iter().rev().collect()
        }
    };
    let (mut entries, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some(path) = pending.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        let Ok(text) = files.text(&path) else {
            entries.push(Entry::new(&path, &path));
            continue;
        };
        if is_sql(&path) {
            entries.extend(changesets(&path, &text));
            continue;
        }
        let mut included = Vec::new();
        let text = pattern(r"(?s)<!--.*?-->|(?m:^\s*#.*?$)").replace_all(&text, "").into_owned();
        for found in INCLUDE.captures_iter(&text) {
            match (&found[1], found.get(2)) {
                ("changeSet", _) | (_, None) => {}
                (_, Some(target)) => included.extend(included_files(files, &path, target.as_str())),
            }
        }
        let inline = text.matches("changeSet").count() - text.matches("</changeSet").count();
        entries.extend((0..inline).map(|number| format!("{path}#{number}")).map(|key| Entry {
            key: key.clone(),
            rank: Vec::new(),
            ..Entry::new(&path, &key)
        }));
        pending.extend(included.into_iter().rev());
    }
    Ok(entries)
}

/// A path is relative to the changelog or to the class path, which is some directory above it.
fn included_files(files: &dyn Files, changelog: &str, target: &str) -> Vec<String> {
    let target = target.trim_start_matches("classpath:").trim_start_matches("classpath*:");
    let bases =
        std::iter::successors(Some(parent(changelog)), |directory| (!directory.is_empty()).then(|| parent(directory)));
    let matches = |path: String| if files.has(&path) { vec![path] } else { files.under(&path).cloned().collect() };
    let found = bases.map(|base| matches(normalise(&join(base, target)))).find(|paths| !paths.is_empty());
    found.unwrap_or_else(|| vec![normalise(&join(parent(changelog), target))])
}

fn changesets(path: &str, text: &str) -> Vec<Entry> {
    let starts: Vec<_> =
        text.lines().enumerate().filter_map(|(number, line)| Some((number, CHANGESET.captures(line)?))).collect();
    if starts.is_empty() {
        return vec![Entry { rank: Vec::new(), ..Entry::new(path, path) }];
    }
    let ends = starts.iter().skip(1).map(|(number, _)| *number).chain([usize::MAX]);
    let entry = |((start, found), end): (&(usize, regex::Captures), usize)| {
        let key = format!("{path}#{}", &found[1]);
        Entry {
            lines: Some(*start..end),
            is_repeatable: found.get(2).is_some(),
            rank: Vec::new(),
            key: key.clone(),
            ..Entry::new(path, &key)
        }
    };
    starts.iter().zip(ends).map(entry).collect()
}
