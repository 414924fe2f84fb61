//! Which change `review` and `fix` are about.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::environment;
use crate::ledger::code;
use crate::ledger::facts::Fact;
use crate::model::Model;
use crate::project::directory::Directory;
use crate::project::files::{Files, InMemory, Merged, Remembered};
use crate::project::path::is_sql;
use crate::project::{Project, config, git};
use crate::report::escape::one_line;
use crate::review::{self, Effect, Request, Review, Scope, Unreviewed};

#[derive(Args)]
pub struct Change {
    /// The changed files, relative to --repo. A directory means that all its files are new. Without any, git says what changed
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub place: Place,
}

/// Where a change is, and what is assumed about it.
#[derive(Args, Default)]
pub struct Place {
    /// The repository, or one project in it [default: this directory or, without paths, the project that it is part of]
    #[arg(long, value_name = "DIR")]
    pub repo: Option<PathBuf>,
    /// The base branch [default: origin/HEAD, else main or master]
    #[arg(long, value_name = "REV")]
    pub base: Option<String>,
    /// A fact for this review, such as 'row_estimate public.orders 4200000'
    #[arg(long, value_name = "KIND OBJECT VALUE")]
    pub assume: Vec<String>,
}

impl Place {
    pub fn root_in_git(&self) -> Result<PathBuf> {
        self.repo.clone().map_or_else(enclosing_project, Ok)
    }

    pub fn assumed(&self) -> Result<Vec<Fact>> {
        self.assume
            .iter()
            .map(|fact| Fact::parse(fact, "--assume", true).context("--assume"))
            .collect()
    }
}

impl Change {
    pub fn root(&self) -> Result<PathBuf> {
        if self.paths.is_empty() {
            self.place.root_in_git()
        } else {
            Ok(self.place.repo.clone().unwrap_or(".".into()))
        }
    }

    /// `edits` take the place of the files that are there, or are added to them.
    pub fn review(&self, edits: &InMemory, model: Option<&Model>) -> Result<Review> {
        let assumed = self.place.assumed()?;
        let root = self.root()?;
        let deployed = |setting: &str| git::deployed_files(&root, setting);
        let run = |base: &dyn Files, head: &dyn Files, changed: &BTreeSet<String>, scope| {
            let changed = changed | edits.paths();
            environment::on_this_machine(|machine| {
                let plain = Request::of_paths(base, &changed, machine);
                Ok(review::run(&Request {
                    head,
                    scope,
                    assumed: &assumed,
                    model,
                    deployed: Some(&deployed),
                    ..plain
                })?)
            })
        };
        if self.paths.is_empty() {
            let checkout = git::checkout(&root, self.place.base.as_deref())?;
            let merged = Merged::new(&checkout.tip, &checkout.working_tree, &checkout.changed)
                .since(&checkout.fork);
            let edited = Merged::new(&merged, edits, edits.paths());
            return with_what_was_left_out(
                run(&checkout.tip, &edited, &checkout.changed, Scope::Branch)?,
                &checkout,
            );
        }
        // Several stages read the SQL. The application's source is read once, and may be large.
        let sql_read_once = Remembered::new(Directory::walk(&root)?, is_sql);
        let files = &sql_read_once.files;
        let mut changed = BTreeSet::new();
        for path in &self.paths {
            changed.extend(files.resolve(path)?);
        }
        let edited = Merged::new(&sql_read_once, edits, edits.paths());
        let mut review = run(&edited, &edited, &changed, Scope::Paths)?;
        let mut directories = Vec::new();
        for path in self.paths.iter().filter(|path| root.join(path).is_dir()) {
            directories.extend(files.resolve(path)?);
        }
        if !directories.is_empty() {
            review
                .not_reviewed
                .extend(histories_taken_for_new(&sql_read_once, &directories)?);
        }
        Ok(review.concluded())
    }
}

/// A directory as a path makes all its files new, so no table that they make has rows, and no lock on one is judged.
fn histories_taken_for_new(
    files: &dyn Files,
    in_directories: &[String],
) -> Result<Vec<Unreviewed>> {
    let mut found = Vec::new();
    for database in Project::read(files, files)?.databases {
        if database
            .history(files)
            .is_ok_and(|history| history.len() > 1 && in_directories.contains(&history[0].path))
        {
            let reason = "all its migrations count as new, so what they do to tables with rows was not judged. Name the new files, or run `sqlvouch backtest`";
            found.push(Unreviewed {
                path: database.name().to_owned(),
                reason: reason.into(),
                effect: Effect::Neutral,
            });
        }
    }
    Ok(found)
}

/// The nearest directory with a configuration or facts, or else this one if it holds a database, or else the top.
fn enclosing_project() -> Result<PathBuf> {
    let mut way_up = git::way_up(Path::new("."))?;
    let is_configured = |directory: &PathBuf| {
        [config::FILE, config::FACTS_FILE]
            .iter()
            .any(|name| directory.join(name).exists())
    };
    if let Some(position) = way_up.iter().position(is_configured) {
        return Ok(way_up.swap_remove(position));
    }
    let top = way_up.len() - 1;
    if top > 0 {
        let files = Directory::walk(&way_up[0])?;
        if !Project::read(&files, &files)?.databases.is_empty() {
            return Ok(way_up.swap_remove(0));
        }
    }
    Ok(way_up.swap_remove(top))
}

pub fn with_what_was_left_out(mut review: Review, checkout: &git::Checkout) -> Result<Review> {
    let base = one_line(&checkout.base.name);
    if checkout.base.may_be_own_branch {
        let doubt = format!(
            "The base is {}, which seems to be the branch under review",
            code(&base)
        );
        ensure!(
            !review.is_empty(),
            "{doubt}, so no change shows. Name the base with --base."
        );
        review.notes.push(format!(
            "{doubt}, so what that has pushed is not reviewed. Name the base with `--base`."
        ));
    }
    for path in checkout
        .changed_elsewhere
        .iter()
        .filter(|path| is_sql(path))
    {
        let reason = "it is outside the directory that was reviewed; see --repo".into();
        review.not_reviewed.push(Unreviewed {
            path: path.clone(),
            reason,
            effect: Effect::Neutral,
        });
    }
    if review.is_empty() {
        super::warn(&format!(
            "note: There is nothing to review against {base}. For what is already there, use --base or `sqlvouch backtest`."
        ));
    }
    Ok(review.concluded())
}
