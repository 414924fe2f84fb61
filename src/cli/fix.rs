//! `sqlvouch fix`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::change::Change;
use super::print;
use super::review::exit_code;
use crate::error::ResultExt;
use crate::project::files::{Files, InMemory};
use crate::project::git;
use crate::project::tools::NewFile;
use crate::report::escape::one_line;
use crate::report::{self, headline};
use crate::review::{Fix, Verdict};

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
    let mut review = change.review(&InMemory::default(), None)?;
    let fixes = not_on_the_base_branch(std::mem::take(&mut review.fixes), &root, change.place.base.as_deref())?;
    if fixes.is_empty() {
        super::warn(if review.verdict == Verdict::Pass {
            "There is nothing to fix."
        } else {
            "No fix was written. The manual's page on fixes lists where there is none."
        });
    } else {
        let edits = fixes.iter().flat_map(|fix| &fix.edits).map(|edit| (edit.path.clone(), edit.text.clone()));
        review = change.review(&edits.collect(), None)?;
    }
    for fix in &fixes {
        apply(fix, &root, *dry_run)?;
    }
    // With `--dry-run`, standard output is a patch and nothing else.
    if *dry_run {
        super::warn(&format!("With that, the review says: {}.", headline(&review)));
    } else {
        print(&report::text::render(&review))?;
    }
    Ok(exit_code(&review))
}

/// Outside a git repository there is no base branch, unless one was named.
fn not_on_the_base_branch(mut fixes: Vec<Fix>, root: &Path, base: Option<&str>) -> Result<Vec<Fix>> {
    let checkout = git::checkout(root, base);
    let Ok(checkout) = (if base.is_some() { Ok(checkout?) } else { checkout.readable()? }) else { return Ok(fixes) };
    for fix in fixes.extract_if(.., |fix| checkout.tip.paths().contains(&fix.replaces)) {
        let (path, base) = (one_line(&fix.replaces), one_line(&checkout.base.name));
        super::warn(&format!("{path} is left alone: it is on the base branch, {base}, and may have been applied."));
    }
    Ok(fixes)
}

fn apply(fix: &Fix, root: &Path, dry_run: bool) -> Result<()> {
    let read = |path: &str| std::fs::read(root.join(path)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let has_crlf = read(&fix.replaces).with_context(|| format!("cannot read {}", fix.replaces))?.contains("\r\n");
    // A file of checksums is about the very bytes that were rehearsed.
    let has_crlf = has_crlf && fix.edits.iter().all(|edit| !edit.path.ends_with(".sum"));
    let text = |edit: &NewFile| if has_crlf { edit.text.replace('\n', "\r\n") } else { edit.text.clone() };
    if dry_run {
        for edit in &fix.edits {
            print(&diff(&edit.path, read(&edit.path).ok().as_deref(), &text(edit)))?;
        }
    } else {
        // The migration itself goes last, so that a failure on the way loses nothing.
        for edit in fix.edits.iter().rev() {
            write(&root.join(&edit.path), &text(edit)).with_context(|| format!("cannot write {}", edit.path))?;
        }
        for edit in &fix.edits {
            print(&format!("Wrote {}.", one_line(&edit.path)))?;
        }
    }
    for caution in fix.cautions.iter().map(|caution| format!("note: {}", one_line(caution))) {
        if dry_run { super::warn(&caution) } else { print(&caution)? }
    }
    Ok(())
}

fn diff(path: &str, old: Option<&str>, new: &str) -> String {
    let mut options = diffy::DiffOptions::new();
    options.set_original_filename(if old.is_some() { format!("a/{path}") } else { "/dev/null".into() });
    options.set_modified_filename(format!("b/{path}")).create_patch(old.unwrap_or_default(), new).to_string()
}

/// Through a file beside it, so that a full disk leaves the old text whole.
fn write(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let unfinished = path.with_added_extension("unfinished");
    std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
    std::fs::write(&unfinished, text)?;
    if let Ok(old) = path.metadata() {
        std::fs::set_permissions(&unfinished, old.permissions())?;
    }
    std::fs::rename(unfinished, path)
}
