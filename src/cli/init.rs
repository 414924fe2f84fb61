//! `sqlvouch init`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{environment, print};
use crate::project::directory::Directory;
use crate::project::files::Files;
use crate::project::git::log;
use crate::project::init::{self, Start};
use crate::project::migration::MigrationFile;
use crate::project::{Database, Project, config, frameworks};
use crate::report::counted;
use crate::report::escape::one_line;
use crate::review;

pub fn run(repo: &Path) -> Result<()> {
    let (files, path) = (Directory::walk(repo)?, repo.join(config::FILE));
    ensure!(
        !path.exists(),
        "{} is already there; move it away to start again",
        path.display()
    );
    let project = Project::read(&files, &files)?;
    let (mut starts, scripts) =
        environment::on_this_machine(|machine| Ok(review::starts_for(&project, &files, machine)?))?;
    for start in &mut starts {
        start.unreleased = file_that_is_appended_to(&start.database, &files, repo);
    }
    let text = init::starter(&project, &starts, &scripts)?
        .trim_end()
        .to_owned()
        + "\n";
    let written =
        std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    let framework = frameworks::of_repository(&files);
    let next = if starts.is_empty() && framework.is_none() {
        "Name your migrations in it, and merge it"
    } else {
        "Merge it"
    };
    print(&format!(
        "Wrote {}, with {}. {next}: a branch is reviewed with the base branch's configuration.",
        path.display(),
        counted(starts.len(), "database")
    ))?;
    starts
        .iter()
        .try_for_each(|start| print(&what_remains(start)))?;
    framework.map_or(Ok(()), |framework| {
        print(&init::HowToCapture { framework }.to_string())
    })
}

/// The last migration, where git shows that the team goes on editing each one for a long while.
fn file_that_is_appended_to(database: &Database, files: &dyn Files, repo: &Path) -> Option<String> {
    const MANY_COMMITS: usize = 3;
    let history = database.history(files).ok()?;
    let recent = history
        .iter()
        .rev()
        .filter(|file| !file.is_repeatable && file.lines.is_none())
        .take(5);
    let is_much_edited = |file: &&MigrationFile| {
        log::last_commits(repo, &[&file.path], MANY_COMMITS)
            .is_ok_and(|commits| commits.len() == MANY_COMMITS)
    };
    (recent.clone().filter(is_much_edited).count() >= 3)
        .then(|| recent.map(|file| file.path.clone()).next())?
}

fn what_remains(start: &Start) -> String {
    let name = one_line(start.database.name());
    if start.remaining.is_empty() {
        return format!("{name} replays whole.");
    }
    let lines = start
        .chief_gaps()
        .into_iter()
        .map(|gap| one_line(&format!("{}: {}", gap.path, gap.cause)));
    let heading = format!(
        "{name} replays with {}. Only statements that meet one are held:",
        counted(start.remaining.len(), "gap")
    );
    lines.fold(heading, |text, line| format!("{text}\n  {line}"))
}
