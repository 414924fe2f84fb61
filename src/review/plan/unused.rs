//! Settings that a person wrote and that have no effect. Each looks like a protection, and is none.

use crate::error::{Result, ResultExt};
use crate::ledger::code;
use crate::project::{Project, config, matches_any};
use crate::review::remarks::Remarks;
use crate::review::{Effect, Request, Scope};
use crate::sql::lines;

pub fn report(request: &Request, project: &Project, remarks: &mut Remarks) -> Result<()> {
    let text = request
        .base
        .text(config::FILE)
        .readable()?
        .unwrap_or_default();
    let place_of = |value: &str| {
        let line = lines::of(&text)
            .position(|line| !line.trim_start().starts_with('#') && line.contains(value));
        code(format!(
            "{}:{}",
            config::FILE,
            line.map_or(1, |index| index + 1)
        ))
    };
    for database in &project.config.databases {
        // With a misspelt directory, the real one is discovered and reviewed without its settings.
        if let Some(directory) = &database.migrations
            && request.head.under(directory).next().is_none()
            && request.head.hiding(directory).is_none()
        {
            remarks.note(format!(
                "{} names the migrations in {}, where there is no file. Its settings for them apply to no other directory.",
                place_of(directory),
                code(directory)
            ));
        }
        for pattern in database.queries.iter() {
            if !matches_any(pattern, request.head)? {
                remarks.note(format!(
                    "{} names the queries in {}, where there is no file.",
                    place_of(pattern),
                    code(pattern)
                ));
            }
        }
    }
    if request.scope != Scope::Backtest {
        for (path, cause) in &project.unreadable {
            remarks.cannot_read(path, Effect::Neutral, cause);
        }
    }
    Ok(())
}
