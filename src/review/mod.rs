//! The one pipeline, from changed files to checked ledgers.

mod assess;
mod baseline;
mod card_file;
mod database;
mod dump;
mod edits;
mod export;
mod facts;
mod fix;
mod loosening;
mod outcome;
mod plan;
mod queries;
mod resume;
mod rewrite;
mod run;
mod stops;

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::NaiveDate;

use crate::ledger::facts::Fact;
use crate::ledger::{Ids, code};
use crate::model::Model;
use crate::project::files::Files;
use crate::project::path::is_sql;
use crate::project::{Project, config};
use crate::rehearsal::Cache;
use crate::rehearsal::engine::Engines;
pub use assess::second_opinion;
pub use export::export_card;
pub use outcome::{Conclusion, Effect, FileReview, Review, Reviewed, Route, Unreviewed, Verdict};
use plan::Plan;

const MOST_FILES: usize = 5000;

/// Parsing and binding recurse, and SQL can nest deeply.
pub const STACK_SIZE: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// `base` is the base branch.
    Branch,
    /// `base` is `head`: the changed files are new, and the migrations before them are history.
    Paths,
    /// As `Paths`, for a migration of the past. Today's dump, card, queries and fixes do not apply to it.
    Backtest,
}

pub struct Request<'a> {
    pub id: String,
    pub base: &'a dyn Files,
    /// The base with the change merged in.
    pub head: &'a dyn Files,
    pub changed: &'a BTreeSet<String>,
    pub scope: Scope,
    pub assumed: &'a [Fact],
    pub today: NaiveDate,
    pub engines: &'a Engines,
    pub cache: Option<&'a Cache>,
    pub model: Option<&'a Model>,
    pub progress: &'a dyn Fn(&str),
}

impl<'a> Request<'a> {
    /// These files as the change, reviewed today with no model and nothing assumed.
    pub fn of_paths(
        files: &'a dyn Files,
        changed: &'a BTreeSet<String>,
        engines: &'a Engines,
        cache: Option<&'a Cache>,
        progress: &'a dyn Fn(&str),
    ) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            base: files,
            head: files,
            changed,
            scope: Scope::Paths,
            assumed: &[],
            today: chrono::Utc::now().date_naive(),
            engines,
            cache,
            model: None,
            progress,
        }
    }
}

/// A review while it is being made.
struct Draft {
    ids: Ids,
    review: Review,
    /// No model is asked about a fix of our own.
    is_rehearsing_fix: bool,
}

impl Draft {
    fn skip(&mut self, path: &str, effect: Effect, reason: impl Into<String>) {
        self.review.not_reviewed.push(Unreviewed { path: path.to_owned(), reason: reason.into(), effect });
    }

    fn cannot_read(&mut self, path: &str, effect: Effect, error: &anyhow::Error) {
        self.skip(path, effect, format!("it cannot be read: {}", code(format!("{error:#}"))));
    }

    fn note(&mut self, note: String) {
        if !self.review.notes.contains(&note) {
            self.review.notes.push(note);
        }
    }
}

pub fn run(request: &Request) -> Result<Review> {
    let mut draft = Draft { ids: Ids::default(), review: Review::new(&request.id), is_rehearsing_fix: false };
    let mut project = match Project::read(request.base, request.head) {
        Ok(project) => project,
        // A broken configuration must not block its own repair.
        Err(_) if request.scope == Scope::Branch && request.changed.iter().eq([config::FILE]) => {
            loosening::check_configuration(request, &mut draft);
            return Ok(draft.review.concluded());
        }
        Err(error) => return Err(error),
    };
    (draft.review.mode, draft.review.owner) = (project.config.mode, project.config.owner.clone());

    if request.scope == Scope::Backtest {
        project.databases.iter_mut().try_for_each(|database| database.keep_to_history(request.base))?;
    }

    let mut unclaimed = request.changed.clone();
    for path in request.changed {
        if let Some(reason) = project.exemption(path).filter(|_| path != config::FILE) {
            unclaimed.remove(path);
            if is_sql(path) {
                draft.skip(path, Effect::None, reason);
            }
        }
    }
    let count = unclaimed.iter().filter(|path| is_sql(path)).count();
    if count > MOST_FILES {
        draft.skip(&format!("{count} SQL files"), Effect::Holds, format!("one review takes at most {MOST_FILES}"));
        return Ok(draft.review.concluded());
    }
    let considered = unclaimed.clone();
    loosening::check(request, &project, &mut unclaimed, &mut draft);
    let mut plans = Vec::new();
    for database in &project.databases {
        plans.push(Plan::make(request, database, &considered, &mut unclaimed, &mut draft)?);
    }
    let scripts = unclaimed.into_iter().filter(|path| is_sql(path) && request.head.has(path));
    let has_settled = plans.iter().any(|plan| !plan.database.is_new);
    match &mut plans.iter_mut().filter(|plan| plan.database.is_new != has_settled).collect::<Vec<_>>()[..] {
        [only] => only.add_other_files(scripts),
        [] => scripts.for_each(|path| {
            draft.skip(
                &path,
                Effect::Neutral,
                "no migrations, dump or card were found to rehearse it on; see `sqlvouch init`",
            )
        }),
        _ => scripts.for_each(|path| {
            draft.skip(&path, Effect::Neutral, "it is no migration or query file, and there are several databases")
        }),
    }
    for plan in &plans {
        database::review(request, &project.config, plan, &mut draft)?;
    }
    assess::keep_one_lock_warning(&mut draft);
    if !draft.review.is_empty() {
        note_missing_directories(request, &project, &mut draft);
    }
    Ok(draft.review.concluded())
}

/// With a misspelt directory, the real one is discovered and reviewed without its settings.
fn note_missing_directories(request: &Request, project: &Project, draft: &mut Draft) {
    let named = project.config.databases.iter().filter_map(|database| database.migrations.as_deref());
    for directory in named.filter(|directory| request.head.under(directory).next().is_none()) {
        draft.note(format!("`{}` names the migrations in {}, where there is no file. Its settings for them apply to no other directory.", config::FILE, code(directory)));
    }
}
