//! Liquibase has changelogs that include one another, and several changesets in a file.

use std::collections::BTreeSet;

use regex::{Captures, regex};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::layout::is_numbered;
use super::{Candidate, Tool, USUAL};
use crate::error::{Error, Result, ResultExt};
use crate::project::files::Files;
use crate::project::migration::{MigrationFile, keep_lines};
use crate::project::path::{ancestors, extension, file_name, is_sql, join, normalise, parent};

const SQL_HEADER: &str = "liquibase formatted sql";

pub const TOOL: Tool = Tool {
    name: "liquibase",
    shown_directory,
    recognises,
    has_manifest: true,
    list,
    has_checksums: true,
    directions: |text| Ok((text.to_owned(), rollback(text))),
    opts_out: |direction| regex!(r"(?mi)^\s*--\s*changeset\s.*runInTransaction:false").is_match(direction.text),
    bookkeeping: "CREATE TABLE databasechangelog (id varchar(255), author varchar(255), filename varchar(255), \
        dateexecuted timestamp, orderexecuted integer, exectype varchar(10), md5sum varchar(35))",
    way_out_of_transaction: "Give it a migration of its own, marked `runInTransaction:false`.",
    ..USUAL
};

/// What a changelog in XML, YAML or JSON holds.
enum Item {
    /// A file, or a directory of them.
    Include(String),
    ChangeSet,
}

fn is_changelog(path: &str) -> bool {
    let name = file_name(path).to_lowercase();
    let is_named = name.contains("changelog")
        || name.starts_with("master.") && ["changelog", "liquibase"].iter().any(|word| path.contains(word));
    is_named && ["xml", "yaml", "yml", "json", "sql"].contains(&extension(path).as_str())
}

fn may_be_master(path: &str) -> bool {
    is_changelog(path) && !is_numbered(file_name(path))
}

fn shown_directory<'a>(files: &dyn Files, path: &'a str) -> Option<&'a str> {
    if !may_be_master(path) {
        return None;
    }
    let text = files.sample(path)?;
    (text.contains("databaseChangeLog") || text.contains(SQL_HEADER)).then(|| parent(path))
}

fn recognises(Candidate { files, directory, samples, .. }: &Candidate) -> bool {
    files.under(directory).any(|path| parent(path) == *directory && may_be_master(path))
        || samples.iter().any(|text| text.contains(SQL_HEADER))
}

fn list(files: &dyn Files, directory: &str) -> Result<Vec<MigrationFile>> {
    let changelogs = files.under(directory).filter(|path| parent(path) == directory && is_changelog(path));
    let master = changelogs.min_by_key(|path| {
        let is_named_so = ["master", "root", "main"].iter().any(|word| file_name(path).contains(word));
        (!is_named_so, is_sql(path), path.len())
    });
    let first: Vec<&String> = match master {
        Some(master) => vec![master],
        None => files.under(directory).filter(|path| is_sql(path)).collect(),
    };
    let mut migrations = Vec::new();
    let mut seen = BTreeSet::new();
    for path in first {
        add_changelog(files, path, &mut seen, &mut migrations)?;
    }
    Ok(migrations)
}

fn add_changelog(
    files: &dyn Files,
    path: &str,
    seen: &mut BTreeSet<String>,
    migrations: &mut Vec<MigrationFile>,
) -> Result<()> {
    if !seen.insert(path.to_owned()) {
        return Ok(());
    }
    // It keeps its place, and whoever comes to load it says why that fails.
    let Ok(text) = files.text(path).readable()? else {
        migrations.push(MigrationFile::listed(path, path));
        return Ok(());
    };
    let items = match extension(path).as_str() {
        "sql" => {
            migrations.extend(sql_changesets(path, &text));
            return Ok(());
        }
        "xml" => xml_items(&text),
        "yaml" | "yml" | "json" => yaml_items(&text),
        _ => return Ok(()),
    };
    let mut changesets = 0;
    for item in items.during(format!("cannot read {path}"))? {
        match item {
            Item::ChangeSet => {
                migrations.push(MigrationFile::listed(path, &format!("{path}#{changesets}")));
                changesets += 1;
            }
            Item::Include(target) => {
                for included in included_files(files, path, &target) {
                    add_changelog(files, &included, seen, migrations)?;
                }
            }
        }
    }
    Ok(())
}

fn xml_items(text: &str) -> Result<Vec<Item>> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(text, options).map_err(Error::input)?;
    let item = |node: roxmltree::Node| match node.tag_name().name() {
        "changeSet" => Some(Item::ChangeSet),
        "include" => Some(Item::Include(node.attribute("file")?.to_owned())),
        "includeAll" => Some(Item::Include(node.attribute("path")?.to_owned())),
        _ => None,
    };
    Ok(document.descendants().filter_map(item).collect())
}

fn yaml_items(text: &str) -> Result<Vec<Item>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Changelog {
        database_change_log: Option<Vec<Member>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Member {
        change_set: Option<IgnoredAny>,
        include: Option<Include>,
        include_all: Option<Include>,
    }
    #[derive(Deserialize)]
    struct Include {
        #[serde(alias = "path")]
        file: String,
    }
    let changelog: Changelog = serde_saphyr::from_str(text).map_err(Error::input)?;
    let item = |member: Member| match member.include.or(member.include_all) {
        Some(include) => Some(Item::Include(include.file)),
        None => member.change_set.and(Some(Item::ChangeSet)),
    };
    Ok(changelog.database_change_log.into_iter().flatten().filter_map(item).collect())
}

/// A path is relative to the changelog or to the class path, which is some directory above it.
fn included_files(files: &dyn Files, changelog: &str, target: &str) -> Vec<String> {
    let target = target.trim_start_matches("classpath:").trim_start_matches("classpath*:");
    let bases = ancestors(parent(changelog));
    let matches = |path: String| if files.has(&path) { vec![path] } else { files.under(&path).cloned().collect() };
    let found = bases.map(|base| matches(normalise(&join(base, target)))).find(|paths| !paths.is_empty());
    found.unwrap_or_else(|| vec![normalise(&join(parent(changelog), target))])
}

fn sql_changesets(path: &str, text: &str) -> Vec<MigrationFile> {
    let header = regex!(r"(?i)^\s*--\s*changeset\s+(\S+)(.*runOnChange:true)?");
    let starts: Vec<_> =
        text.lines().enumerate().filter_map(|(number, line)| Some((number, header.captures(line)?))).collect();
    if starts.is_empty() {
        return vec![MigrationFile::listed(path, path)];
    }
    let ends = starts.iter().skip(1).map(|(number, _)| *number).chain([usize::MAX]);
    let changeset = |((start, found), end): (&(usize, Captures), usize)| MigrationFile {
        lines: Some(*start..end),
        is_repeatable: found.get(2).is_some(),
        ..MigrationFile::listed(path, &format!("{path}#{}", &found[1]))
    };
    starts.iter().zip(ends).map(changeset).collect()
}

/// The SQL in the `-- rollback` comments.
fn rollback(text: &str) -> Option<String> {
    let down = keep_lines(text, |_, line| {
        let sql = regex!(r"(?i)^\s*--\s*rollback(\s.*)").captures(line)?.get(1)?.as_str();
        let holds_no_sql = regex!(r"(?i)^\s+(empty|not required|changesetId:)").is_match(sql);
        if holds_no_sql { None } else { Some(sql) }
    });
    if down.trim().is_empty() { None } else { Some(down) }
}
