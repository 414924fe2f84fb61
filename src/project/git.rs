//! A working tree against its base branch, through the `git` program.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::files::{Directory, Files, check_size};

const USUAL_BASES: [&str; 5] = ["origin/HEAD", "origin/main", "origin/master", "main", "master"];
const SYMBOLIC_LINK: &str = "120000";

pub struct Checkout {
    /// The base branch as it is now, which may be ahead of the merge base.
    pub base: Commit,
    pub fork: Commit,
    pub working_tree: Directory,
    pub changed: BTreeSet<String>,
    /// What has changed outside the directory. Each path starts with `../`.
    pub changed_elsewhere: BTreeSet<String>,
    pub base_name: String,
}

pub struct Commit {
    paths: BTreeSet<String>,
    /// Each file's mode, object name and size.
    objects: BTreeMap<String, (String, String, usize)>,
    reader: RefCell<(Child, BufReader<ChildStdout>)>,
}

fn git(root: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new("git").arg("-C").arg(root).args(arguments).output().context("cannot run git")?;
    ensure!(output.status.success(), "git {}: {}", arguments[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn listed(root: &Path, arguments: &[&str]) -> Result<BTreeSet<String>> {
    Ok(git(root, arguments)?.split_terminator('\0').map(str::to_owned).collect())
}

/// The way from a directory up to the top of its repository, starting with the directory itself.
pub fn way_up(directory: &Path) -> Vec<PathBuf> {
    let steps = git(directory, &["rev-parse", "--show-cdup"]).unwrap_or_default().matches("../").count();
    (0..=steps).map(|count| directory.join("../".repeat(count))).collect()
}

fn base_commit(root: &Path, given: Option<&str>) -> Result<(String, String)> {
    let resolve = |name: &str| {
        let commit =
            git(root, &["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]);
        commit.ok().map(|commit| (name.to_owned(), commit.trim().to_owned()))
    };
    ensure!(resolve("HEAD").is_some(), "the repository has no commit to compare with; name the changed files instead");
    match given {
        Some(name) => resolve(name).with_context(|| {
            format!("git does not know the revision `{name}`; a shallow or single-branch clone must fetch it first")
        }),
        None => USUAL_BASES
            .into_iter()
            .find_map(resolve)
            .context("there is no `main` or `master` branch; name the base with --base"),
    }
}

pub fn checkout(root: &Path, base: Option<&str>) -> Result<Checkout> {
    ensure!(root.is_dir(), "{} is not a directory", root.display());
    let prefix = git(root, &["rev-parse", "--show-prefix"])
        .context("without paths, `review` needs a git repository; name the changed files instead")?;
    let (base_name, tip) = base_commit(root, base)?;
    let fork = git(root, &["merge-base", &tip, "HEAD"])
        .ok()
        .context("the base and HEAD share no commit here; a shallow clone needs `git fetch --unshallow`")?;
    let prefix = prefix.trim_end_matches('\n');
    let up = "../".repeat(prefix.matches('/').count());
    let top = root.join(&up);
    let mut all = listed(&top, &["diff", "--name-only", "--no-renames", "-z", fork.trim(), "--"])?;
    all.extend(listed(&top, &["ls-files", "--others", "--exclude-standard", "-z"])?);
    let changed: BTreeSet<String> =
        all.iter().filter_map(|path| path.strip_prefix(prefix)).map(str::to_owned).collect();
    let changed_elsewhere =
        all.iter().filter(|path| !path.starts_with(prefix)).map(|path| format!("{up}{path}")).collect();
    let present = changed
        .iter()
        .filter(|path| root.join(path).symlink_metadata().is_ok_and(|file| !file.is_dir()))
        .cloned()
        .collect();
    Ok(Checkout {
        base: Commit::read(root, &tip)?,
        fork: Commit::read(root, fork.trim())?,
        working_tree: Directory::with_paths(root, present)?,
        changed,
        changed_elsewhere,
        base_name,
    })
}

impl Commit {
    fn read(root: &Path, commit: &str) -> Result<Self> {
        let entry = |line: &String| {
            let (description, path) = line.split_once('\t')?;
            let [mode, _, object, size] = description.split_whitespace().collect::<Vec<_>>()[..] else { return None };
            Some((path.to_owned(), (mode.to_owned(), object.to_owned(), size.parse().ok()?)))
        };
        let objects: BTreeMap<_, _> =
            listed(root, &["ls-tree", "-r", "-l", "-z", commit])?.iter().filter_map(entry).collect();
        let mut reader = Command::new("git")
            .arg("-C")
            .arg(root)
            .args(["cat-file", "--batch=%(objectsize)"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(reader.stdout.take().context("git has no output")?);
        Ok(Self { paths: objects.keys().cloned().collect(), objects, reader: RefCell::new((reader, output)) })
    }
}

impl Files for Commit {
    fn paths(&self) -> &BTreeSet<String> {
        &self.paths
    }

    fn bytes(&self, path: &str) -> Result<Vec<u8>> {
        let (mode, object, size) = self.objects.get(path).context("there is no such file")?;
        ensure!(mode != SYMBOLIC_LINK, "it is a symbolic link");
        check_size(*size)?;
        let (process, output) = &mut *self.reader.borrow_mut();
        writeln!(process.stdin.as_ref().context("git has ended")?, "{object}")?;
        let mut header = String::new();
        output.read_line(&mut header)?;
        ensure!(header.trim() == size.to_string(), "git does not have its content");
        let mut bytes = vec![0; size + 1];
        output.read_exact(&mut bytes)?;
        bytes.pop();
        Ok(bytes)
    }
}

impl Drop for Commit {
    fn drop(&mut self) {
        let _ = self.reader.get_mut().0.wait();
    }
}
