//! `sqlvouch fix`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::change::Change;
use super::review::exit_code;
use super::{print, print_bytes, warn};
use crate::project::files::{Files, InMemory};
use crate::project::git::{self, Commit};
use crate::project::path::ancestors;
use crate::project::save::{self, Edit};
use crate::report::escape::one_line;
use crate::report::{self, headline};
use crate::review::{Fix, Unfixed, Verdict};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    change: Change,
    /// Print the diff, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(Arguments { change, dry_run }: &Arguments) -> Result<ExitCode> {
    let root = change.root()?;
    let deployed = git::deployed_commits(&root, change.place.base.as_deref())
        .context("`fix` cannot tell which migrations may have been applied")?;
    let mut review = change.review(&InMemory::default(), None)?;
    for Unfixed { path, reason } in &review.unfixed {
        warn(&one_line(&format!("{path} gets no fix, because {reason}.")));
    }
    let found = review.fixes.len();
    let mut fixes = Vec::new();
    for fix in std::mem::take(&mut review.fixes) {
        match reason_to_leave_alone(&fix, &root, &deployed)? {
            Some(reason) => warn(&one_line(&format!(
                "{} is left alone: {reason}.",
                fix.replaces
            ))),
            None => fixes.push(fix),
        }
    }
    if fixes.len() < found {
        fixes.retain(|fix| !fix.needs_the_others());
    }
    if fixes.is_empty() {
        warn(if review.verdict == Verdict::Pass {
            "There is nothing to fix."
        } else {
            "No fix was written."
        });
    } else {
        review = change.review(&Fix::as_files(&fixes), None)?;
    }

    let edits: Vec<&Edit> = fixes.iter().flat_map(|fix| &fix.edits).collect();
    let cautions = fixes
        .iter()
        .flat_map(|fix| &fix.cautions)
        .map(|caution| format!("note: {}", one_line(caution)));
    if *dry_run {
        // Standard output is a patch and nothing else.
        print_bytes(
            &edits
                .iter()
                .flat_map(|edit| patch(edit))
                .collect::<Vec<u8>>(),
        )?;
        cautions.for_each(|caution| warn(&caution));
        warn(&format!(
            "With that, the review says: {}.",
            headline(&review)
        ));
    } else {
        save::all_or_none(&root, &edits).context("no file was changed")?;
        let written = edits
            .iter()
            .map(|edit| format!("Wrote {}.", one_line(&edit.path)));
        written.chain(cautions).try_for_each(|line| print(&line))?;
        print(&report::text::render(&review))?;
    }
    Ok(exit_code(&review))
}

fn reason_to_leave_alone(
    fix: &Fix,
    root: &Path,
    deployed: &[(String, Commit)],
) -> Result<Option<String>> {
    for (branch, files) in deployed {
        let has_moved = |path: &String| fix.may_be_a_move_of(path) && !root.join(path).exists();
        if fix.clashes_with(files)? || files.paths().iter().any(has_moved) {
            return Ok(Some(format!(
                "it is on the base branch, {branch}, and may have been applied"
            )));
        }
    }
    let paths = fix.edits.iter().flat_map(|edit| ancestors(&edit.path));
    for path in paths.filter(|path| !path.is_empty()) {
        if root.join(path).is_symlink() {
            return Ok(Some(format!(
                "{path} is a link, and what it leads to may have been applied"
            )));
        }
        if root.join(path).join(".git").exists() {
            return Ok(Some(format!(
                "{path} is a repository of its own; run `fix` there"
            )));
        }
    }
    Ok(None)
}

fn patch(Edit { path, old, new }: &Edit) -> Vec<u8> {
    let mut options = diffy::DiffOptions::new();
    options.set_original_filename(if old.is_some() {
        format!("a/{path}")
    } else {
        "/dev/null".into()
    });
    options.set_modified_filename(format!("b/{path}"));
    options
        .create_patch_bytes(old.as_deref().unwrap_or_default(), new)
        .to_bytes()
}
