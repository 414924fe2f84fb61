//! Sqitch lists its changes in a plan, and hands each script to psql.

use std::collections::HashMap;

use regex::{Regex, regex};

use super::layout::find;
use super::write::{self, NewFile, Writer};
use super::{Candidate, Psql, Tool, USUAL};
use crate::error::{Result, ResultExt};
use crate::project::files::Files;
use crate::project::migration::MigrationFile;
use crate::project::path::{ancestors, file_name, join, parent};
use crate::sql::lines;
use crate::sql::script::Script;

const PLAN: &str = "sqitch.plan";

pub const TOOL: Tool = Tool {
    name: "sqitch",
    shown_directory: |_, path| (file_name(path) == PLAN).then(|| parent(path)),
    recognises,
    declared_product,
    has_manifest: true,
    list,
    cut: |statements, _| Script::unwrapped(statements),
    psql: Psql::Always,
    has_colon_placeholders: true,
    writer: Some(&Writer {
        later_path,
        other_files,
        ..write::USUAL
    }),
    ..USUAL
};

fn recognises(candidate: &Candidate) -> bool {
    let Candidate {
        files, directory, ..
    } = candidate;
    candidate.has(PLAN)
        || file_name(directory) == "deploy" && files.has(&join(parent(directory), PLAN))
}

fn declared_product(files: &dyn Files, directory: &str) -> Option<String> {
    let settings = files.sample(&join(directory, "sqitch.conf"))?;
    Some(regex!(r"(?m)^\s*engine\s*=\s*(\w+)").captures(&settings)?[1].to_owned())
}

fn later_path(path: &str, places: usize) -> Option<String> {
    Some(format!("{}_{}.sql", path.strip_suffix(".sql")?, places + 1))
}

/// The script that verifies a change looks for all that it makes, so it moves to the last step.
fn other_files(files: &dyn Files, change: &MigrationFile, count: usize) -> Result<Vec<NewFile>> {
    let Some(plan) = plan_with_more_changes(files, change, count)? else {
        return Ok(Vec::new());
    };
    let top = parent(&plan.path);
    let script = change
        .path
        .strip_prefix(&join(top, "deploy/"))
        .unwrap_or_default();
    let verify = join(top, &format!("verify/{script}"));
    let Some(last) = later_path(&verify, count).filter(|_| files.has(&verify)) else {
        return Ok(vec![plan]);
    };
    let text = files.text(&verify)?;
    let pointer = format!(
        "-- {} verifies this change and its later steps.{}",
        file_name(&last),
        lines::usual_end(&text)
    );
    Ok(vec![
        plan,
        NewFile::replacing(verify, pointer),
        NewFile::new(last, text),
    ])
}

/// Each new change gets a copy of the line of the one that it continues, under its own name.
fn plan_with_more_changes(
    files: &dyn Files,
    change: &MigrationFile,
    count: usize,
) -> Result<Option<NewFile>> {
    let path = ancestors(&change.path)
        .map(|above| join(above, PLAN))
        .find(|path| files.has(path));
    let (Some(path), Some((name, _)), 1..) = (path, change.key.rsplit_once('#'), count) else {
        return Ok(None);
    };
    let mut text = files.text(&path)?;
    let pattern = Regex::new(&format!(r"(?mR)^[ \t+]*{}([ \t].*)?$", regex::escape(name)))
        .expect("an escaped name");
    let Some(line) = pattern.find_iter(&text).last() else {
        return Ok(None);
    };
    let copy = |number| {
        lines::usual_end(&text).to_owned()
            + &line.as_str().replacen(name, &format!("{name}_{number}"), 1)
    };
    let (end, copies) = (line.end(), (2..count + 2).map(copy).collect::<String>());
    text.insert_str(end, &copies);
    Ok(Some(NewFile::replacing(path, text)))
}

fn list(files: &dyn Files, directory: &str) -> Result<Vec<MigrationFile>> {
    let top = if files.has(&join(directory, PLAN)) {
        directory
    } else {
        parent(directory)
    };
    let path = join(top, PLAN);
    if !files.has(&path) {
        return Ok(Vec::new());
    }
    let text = files.text(&path).during(format!("cannot read {path}"))?;
    let first_words = lines::of(&text).filter_map(|line| {
        line.trim_start_matches([' ', '\t', '+'])
            .split_whitespace()
            .next()
    });
    let names: Vec<&str> = first_words
        .filter(|name| !name.starts_with(['%', '#']))
        .collect();
    let deploy_path = |script: &str| join(top, &format!("deploy/{script}.sql"));
    let mut times_seen: HashMap<&str, usize> = HashMap::new();
    let mut migrations = Vec::new();
    for (position, name) in names
        .iter()
        .enumerate()
        .filter(|(_, name)| !name.starts_with('@'))
    {
        // A reworked change keeps its old script under a tag that comes before the rework.
        let later = &names[position + 1..];
        let until_rework = &later[..later.iter().position(|other| other == name).unwrap_or(0)];
        let tags = until_rework.iter().filter(|tag| tag.starts_with('@'));
        let tagged = tags
            .map(|tag| format!("{name}{tag}"))
            .rfind(|script| files.has(&deploy_path(script)));
        let script = tagged.unwrap_or(name.to_string());
        let count = times_seen.entry(name).or_default();
        *count += 1;
        let down = find(files, &join(top, &format!("revert/{script}.sql")));
        migrations.push(MigrationFile {
            down,
            ..MigrationFile::listed(&deploy_path(&script), &format!("{name}#{count}"))
        });
    }
    Ok(migrations)
}
