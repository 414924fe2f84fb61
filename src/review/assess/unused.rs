//! Waivers that cover nothing, whose authors believe that something is excused, and those that cover a whole file.

use std::collections::{BTreeMap, BTreeSet};

use super::JudgedDatabase;
use crate::ledger::code;
use crate::observation::Outcome;
use crate::review::plan::Pending;
use crate::rules::waiver;
use crate::sql::directive::Directive;

/// One note for each.
pub fn directives(database: &JudgedDatabase) -> Vec<String> {
    let mut written: BTreeMap<(&str, usize), Directive> = BTreeMap::new();
    let mut accounted_for: BTreeSet<(&str, usize)> = BTreeSet::new();
    for judged in &database.statements {
        let statement = &judged.observed.statement;
        // Some rules do not run on a statement that failed or is stopped, so its waiver may yet be needed.
        let is_fully_judged =
            matches!(judged.trusted.outcome, Outcome::Ran) && judged.stops.is_empty();
        accounted_for.extend(
            judged
                .judgement
                .heeded_lines
                .iter()
                .map(|line| (&*statement.path, *line)),
        );
        for directive in statement.directives() {
            if !is_fully_judged {
                accounted_for.insert((&statement.path, directive.line));
            }
            written.insert((&statement.path, directive.line), directive);
        }
    }
    // A file that is new as a whole may also have one that stands before no statement.
    for pending in &database.plan.pending {
        if let Pending::New(migration) = pending
            && migration.file.lines.is_none()
            && database
                .observed
                .sent
                .contains_key(&migration.up.source.path)
        {
            for source in std::iter::once(&migration.up)
                .chain(&migration.down)
                .map(|submission| &submission.source)
            {
                written.extend(
                    source
                        .directives
                        .iter()
                        .map(|directive| ((&*source.path, directive.line), directive.clone())),
                );
            }
        }
    }
    let settings = &database.observed.schema.settings;
    for (file, judgement) in &database.files {
        let path = &*file.source.path;
        accounted_for.extend(judgement.heeded_lines.iter().map(|line| (path, *line)));
        // An edited migration's good waivers had their use when it was new.
        for directive in &file.source.directives {
            if matches!(waiver::read(directive, settings), Some(Err(_))) {
                written.insert((path, directive.line), directive.clone());
            }
        }
    }

    written.retain(|place, directive| !accounted_for.contains(place) || directive.covers_file());
    let note = |((path, line), directive): (&(&str, usize), &Directive)| {
        let place = format!("{path}:{line}");
        Some(match waiver::read(directive, settings)? {
            Ok(waiver) if waiver.covers_file => format!(
                "The `allow-file` at {} loosens the review: it waives {} for every statement of that file{}.",
                code(place),
                code(waiver.rule),
                if accounted_for.contains(&(*path, *line)) {
                    ""
                } else {
                    ", though none needs it yet"
                }
            ),
            Ok(waiver) => format!(
                "The waiver of {} at {} covers nothing. A waiver is for the statement that follows it.",
                code(waiver.rule),
                code(place)
            ),
            Err(_) if accounted_for.contains(&(*path, *line)) => return None,
            Err(void) => void.sentence(&place),
        })
    };
    written.iter().filter_map(note).collect()
}
