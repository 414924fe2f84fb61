//! The stop conditions that come from the baseline, and what each discredits.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::baseline::Site;
use crate::card::{Card, Column, Relation, diff, name};
use crate::change::{Change, Gap, Noun, Observation, Outcome, ServerError, Stop, StopKind, Transition};
use crate::ledger::{Entry, Kind, Source, code};
use crate::project::Database;
use crate::sql::bind::Bound;
use crate::sql::directive::{self, Directive};

/// A hash may be cut to this many digits.
const SHORTEST_HASH: usize = 12;
const WITHOUT_THE_DUMP: &str =
    "A past migration cannot be judged on today's dump, and the history alone may not be enough.";

pub struct Stops {
    /// One that discredits the whole schema.
    pub of_everything: Option<Stop>,
    /// For gaps that the configuration has not accepted.
    open_gap: Option<Stop>,
    gaps: Vec<Gap>,
    of_files: HashMap<String, Stop>,
    pub hash: String,
    pub is_complete: bool,
}

/// The lines of configuration that settle these gaps.
pub fn gap_line(database: &Database, gaps: &[&Gap]) -> String {
    let place = match (&database.config.migrations, database.config.schema.is_empty()) {
        (Some(directory), true) => format!("migrations = {}", toml::Value::from(directory.as_str())),
        _ => format!("schema = {}", toml::Value::from(database.config.schema.to_vec())),
    };
    let remedy = gaps
        .first()
        .and_then(|gap| gap.setup.as_deref())
        .map(|setup| format!("setup = {}", toml::Value::from(vec![setup])));
    format!("[[database]]\n{place}\n{}", remedy.as_deref().unwrap_or("accept_gaps = true"))
}

pub fn gap_stop(database: &Database, gaps: &[Gap]) -> Option<Stop> {
    let open: Vec<&Gap> = gaps.iter().filter(|gap| !database.config.accept_gaps.covers(gap)).collect();
    let shown: Vec<String> =
        open.iter().take(3).map(|gap| format!("{} ({})", code(&gap.path), code(&gap.cause))).collect();
    let more = open.len().checked_sub(4).map_or(String::new(), |more| format!(", and {} more", more + 1));
    let way_out = if database.is_without_its_dump {
        WITHOUT_THE_DUMP
    } else {
        "In `sqlvouch.toml` on the base branch, supply what is missing with `setup`, name a dump with `schema`, \
         or go on without it with `accept_gaps`."
    };
    let text = format!("The history did not replay whole: {}{more}. {way_out}", shown.join("; "));
    (!open.is_empty()).then(|| Stop::new(StopKind::CatalogGap, text).with_line(gap_line(database, &open)))
}

impl Stops {
    pub fn find(site: &Site, rebuilt: &Card, gaps: Vec<Gap>) -> Result<Self> {
        let open_gap = gap_stop(site.database, &gaps);
        let hash = site.card.as_deref().unwrap_or(rebuilt).hash();
        let is_complete = gaps.is_empty() && site.card.as_ref().is_none_or(|card| card.complete || !site.is_card_only);
        let mut stops = Self { of_everything: None, open_gap, gaps, of_files: HashMap::new(), hash, is_complete };
        let card_version = site.card.as_ref().map(|card| card.postgres);
        if site.pin.is_none() && site.database.config.require_version_pin {
            let stop = Stop::new(
                StopKind::VersionDiffers,
                "`require_version_pin` is on, and no version is pinned. Pin the one that production runs in `sqlvouch.toml`.",
            );
            stops.of_everything = Some(stop.with_line(format!("postgres = {}", rebuilt.postgres)));
        } else if let Some((card, pin)) = card_version.zip(site.pin).filter(|(card, pin)| card != pin) {
            let text = format!(
                "The card is from PostgreSQL {card}, and the pin is {pin}. Export the card again, or correct the pin."
            );
            stops.of_everything = Some(Stop::new(StopKind::VersionDiffers, text));
        } else if site.refusal().is_none() && stops.open_gap.is_none() {
            let mut differences = site.card_differences(rebuilt)?;
            differences.retain(|difference| stops.gaps.is_empty() || difference.right.is_some());
            let difference = diff::describe(&differences, "on the card", "in the rebuilt database");
            let text = format!(
                "The card file and the rebuilt database disagree: {difference}. Correct the card, or write it again with `sqlvouch card export`. It is read from the base branch, so merge that first, by itself."
            );
            stops.of_everything = (!differences.is_empty()).then(|| Stop::new(StopKind::HashMismatch, text));
        }
        Ok(stops)
    }

    /// Reads a file's `-- sqlvouch: card` line. It may name the card before or after the migrations.
    pub fn check_hash(&mut self, site: &Site, path: &str, current: &Card) {
        let text = site.request.head.text(path).unwrap_or_default();
        let named = directive::in_file(&text)
            .find_map(|directive| if let Directive::Card(hash) = directive { Some(hash) } else { None });
        let stop = match named {
            None if site.database.config.require_card_hash => Stop::new(
                StopKind::HashMissing,
                "`require_card_hash` is on, and the file does not say which card it was written against. Add this line to it.",
            ),
            Some(named)
                if named.len() < SHORTEST_HASH
                    || !(self.hash.starts_with(&named) || current.hash().starts_with(&named)) =>
            {
                Stop::new(
                    StopKind::HashMismatch,
                    format!(
                        "The file was written against the card {}, and the card is {}. Check it against today's schema, then change its line.",
                        code(named),
                        code(&self.hash)
                    ),
                )
            }
            _ => return,
        };
        self.of_files.insert(path.to_owned(), stop.with_line(format!("-- sqlvouch: card {}", self.hash)));
    }

    pub fn has_open_gap(&self) -> bool {
        self.open_gap.is_some()
    }

    pub fn gap_rows(&self) -> impl Iterator<Item = Entry> {
        self.gaps.iter().take(3).map(|gap| Entry::new(Source::Rehearsal, Kind::CatalogGap, &gap.path).value(&gap.cause))
    }

    /// Takes out of an observation what a stop discredits, and returns the stop if it stands beside what is left.
    pub fn apply(&self, site: &Site, path: &str, bound: Option<&Bound>, seen: &mut Observation) -> Option<Stop> {
        let total =
            self.of_everything.as_ref().or(self.of_files.get(path)).cloned().or_else(|| omitted_flags(site, bound?));
        if let Some(stop) = total {
            *seen = Observation {
                run: seen.run.take(),
                ..Observation::of(Outcome::Stopped(stop), &Arc::clone(&seen.before))
            };
            return None;
        }
        if let Outcome::Failed(error) = &seen.outcome {
            let cause = format!("It fails with {} ({})", code(&error.message), error.sqlstate);
            let misses_something =
                error.is_missing_object() || ["42P10", "42830", "42809"].contains(&error.sqlstate.as_str());
            if let Some(gap) = self.open_gap.as_ref().filter(|_| !error.holds_on_any_schema()) {
                seen.outcome = Outcome::Stopped(gap.clone());
            } else if misses_something && site.database.is_without_its_dump {
                seen.outcome =
                    Outcome::Stopped(Stop::new(StopKind::CatalogGap, format!("{cause}. {WITHOUT_THE_DUMP}")));
            } else if misses_something && !self.gaps.is_empty() {
                let text = format!(
                    "{cause}, and that may lie in a gap of the history. Supply the object with `setup`, or name a dump with `schema`."
                );
                seen.outcome = Outcome::Stopped(Stop::new(StopKind::CatalogGap, text));
            } else if misses_something && !self.is_complete {
                seen.outcome = Outcome::Stopped(Stop::new(
                    StopKind::CatalogGap,
                    format!("{cause}, but the card is an excerpt. If the object exists, add it to the card."),
                ));
            }
        }
        let is_skipped = |notice: &&ServerError| {
            ["table ", "relation ", "column "].iter().any(|noun| notice.message.starts_with(noun))
                && notice.message.ends_with("does not exist, skipping")
        };
        let skipped = seen.notices.iter().find(is_skipped).filter(|_| !self.is_complete).map(|notice| {
    let text = format!("The server says {}, but the rebuilt schema is not complete. Supply the object with `setup` or on the card, or name a dump with `schema`.", code(&notice.message));
    Stop::new(StopKind::CatalogGap, text)
});
        self.open_gap.clone().or(skipped)
    }
}

/// Where partitions are made at run time, the history has none, and so no rows for the work to show on.
pub fn missing_partitions(site: &Site, base: &Card, seen: &Observation) -> Option<Stop> {
    let reads_rows = |change: &Change, table: &Relation| match (change.noun, &change.transition) {
        (Noun::Index, Transition::Added) => true,
        (Noun::Constraint, Transition::Added) => table.constraints.get(change.member()).is_some_and(|it| it.validated),
        (Noun::Column, Transition::Added) => table.column(change.member()).is_some_and(Column::is_required),
        (Noun::Column, Transition::Altered) => {
            let columns = seen
                .before
                .relation(&change.owner)
                .and_then(|old| old.column(change.member()))
                .zip(table.column(change.member()));
            columns.is_some_and(|(old, new)| old.data_type != new.data_type || old.not_null < new.not_null)
        }
        _ => false,
    };
    seen.changes.iter().filter(|change| seen.after.relation(&change.owner_after).is_some_and(|table| reads_rows(change, table))).find_map(|change| {
        let (name, _) = base.relation_by_id(change.id.0).filter(|(_, table)| table.partition_by.is_some())?;
        let rows = site.settings.fact(Kind::RowEstimate, name).and_then(|fact| fact.number());
        let is_bare = base.tables.values().all(|table| table.partition_of.as_ref() != Some(name));
        let text = format!(
            "{} has no partition in the rebuilt schema, so the work on its rows cannot be seen. Name a dump with `schema`, or if it is small, say so with {}.",
            code(name),
            code(format!("row_estimate {name} ROWS"))
        );
        (is_bare && rows.is_none_or(|rows| rows > site.settings.small_table_rows)).then(|| Stop::new(StopKind::CatalogGap, text))
    })
}

fn omitted_flags(site: &Site, bound: &Bound) -> Option<Stop> {
    let card = site.card.as_ref().filter(|_| bound.writes().next().is_some() && site.is_card_only)?;
    let written = bound.writes().flat_map(|(_, write)| {
        write.assigned.iter().filter_map(|(column, _)| Some((bound.table_of(write.target)?, column)))
    });
    let is_silent = |column: &Column| {
        column.generation.is_none()
            && column.generated != Some(true)
            && column.identity != Some(true)
            && (column.generated.is_none() || column.identity.is_none())
    };
    let mut silent = written
        .filter(|(table, column)| card.relation(table).and_then(|table| table.column(column)).is_some_and(is_silent));
    let (table, column) = silent.next()?;
    let text = format!(
        "The card does not say whether {} is generated or an identity. Give that column both flags on the card.",
        code(name::member(table, column))
    );
    Some(Stop::new(StopKind::FlagsOmitted, text).with_line("generated: false\nidentity: false"))
}
