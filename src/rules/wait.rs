//! What the application waits for while a statement works. The waits of one transaction have one cause and add up, so
//! they become one finding.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Claim;
use super::judgement::{Judgement, Ruling};
use crate::ledger::estimate::Estimate;
use crate::ledger::{RuleId, Severity, code, code_list};
use crate::observation::{Lock, LockMode};
use crate::settings::Settings;

const MOST_DEEDS_LISTED: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// Those on tables and views. Without any, it is for the rows that are written.
    pub locks: Vec<Lock>,
    /// Each completes "it", as "rewrites `orders`" does.
    pub deeds: Vec<String>,
    /// Of all that the statement does.
    pub estimate: Option<Estimate>,
}

/// The rows of a table that have some values in one column.
#[derive(Clone, Debug)]
pub struct Slice {
    /// With its table.
    pub column: (String, String),
    pub matched: BTreeSet<String>,
    /// The values that the write gives that column.
    pub assigned: BTreeSet<String>,
    /// What it takes to find them.
    pub of_reads: Estimate,
}

impl Slice {
    fn excludes(&self, earlier: &Self) -> bool {
        self.column == earlier.column
            && self.matched.is_disjoint(&earlier.matched)
            && self.matched.is_disjoint(&earlier.assigned)
    }
}

/// As in "reads and writes of `a` and writes to `b`".
pub fn blocked<'a>(locks: impl IntoIterator<Item = &'a Lock>) -> String {
    let mut strongest = BTreeMap::new();
    for lock in locks {
        strongest
            .entry(&lock.relation)
            .and_modify(|mode: &mut LockMode| *mode = lock.mode.max(*mode))
            .or_insert(lock.mode);
    }
    let mut parts = Vec::new();
    for (what, blocks_reads) in [("reads and writes of", true), ("writes to", false)] {
        let own = strongest
            .iter()
            .filter(|(_, mode)| (**mode == LockMode::AccessExclusive) == blocks_reads);
        let relations: Vec<_> = own.map(|(relation, _)| relation).collect();
        if !relations.is_empty() {
            parts.push(format!("{what} {}", code_list(relations)));
        }
    }
    parts.join(" and ")
}

impl Wait {
    /// `actor` is the statement or its transaction.
    pub fn sentence(&self, actor: &str) -> String {
        let duration = self
            .estimate
            .map_or(String::new(), |estimate| format!(" for {estimate}"));
        let mut deeds = self.deeds[..self.deeds.len().min(MOST_DEEDS_LISTED)]
            .join(if self.deeds.len() > 2 { "; " } else { " and " });
        if self.deeds.len() > MOST_DEEDS_LISTED {
            deeds += &format!("; and {} more", self.deeds.len() - MOST_DEEDS_LISTED);
        }
        let Some(strongest) = self
            .locks
            .iter()
            .rev()
            .max_by_key(|lock| (lock.mode, lock.since.is_none()))
        else {
            return format!(
                "The application's writes to the same rows wait{duration} while {actor} {deeds}."
            );
        };
        let reads = if strongest.mode == LockMode::AccessExclusive {
            ""
        } else {
            " Reads go on."
        };
        let since = strongest.since.as_ref().map_or(String::new(), |place| {
            format!(", held since {}", code(place))
        });
        let (blocked, mode) = (blocked(&self.locks), strongest.mode);
        format!(
            "The application's {blocked} wait{duration} while {actor} {deeds}.{reads} The lock is {mode}{since}."
        )
    }
}

/// For the statements of one transaction. A waived statement keeps a finding of its own.
pub fn join_waits(judgements: &mut [&mut Judgement], settings: &Settings) {
    let mut rules: Vec<RuleId> = judgements
        .iter()
        .flat_map(|one| &one.rulings)
        .map(|ruling| ruling.rule)
        .collect();
    rules.sort();
    rules.dedup();
    for rule in rules {
        let is_a_part = |ruling: &Ruling| {
            ruling.rule == rule && ruling.cited.claim.wait.is_some() && ruling.waiver.is_none()
        };
        if judgements
            .iter()
            .flat_map(|one| &one.rulings)
            .filter(|ruling| is_a_part(ruling))
            .count()
            > 1
        {
            let mut parts = Vec::new();
            for (position, judgement) in judgements.iter_mut().enumerate() {
                parts.extend(
                    judgement
                        .rulings
                        .extract_if(.., |ruling| is_a_part(ruling))
                        .map(|ruling| (position, ruling)),
                );
            }
            join(parts, judgements, settings);
        }
    }
}

/// Each part comes with the position of its statement.
fn join(mut parts: Vec<(usize, Ruling)>, judgements: &mut [&mut Judgement], settings: &Settings) {
    let wait = whole_wait(&parts, judgements);
    let limit = wait.estimate.zip(settings.max_block_seconds);
    if limit.is_some_and(|(estimate, most)| estimate.published().high_seconds > most) {
        for (_, part) in parts
            .iter_mut()
            .filter(|(_, part)| part.cited.claim.severity == Severity::Note)
        {
            let holds_only_views =
                !wait.locks.is_empty() && wait.locks.iter().all(|lock| !lock.is_table);
            part.cited.claim.severity = if holds_only_views {
                Severity::Warning
            } else {
                Severity::Blocking
            };
        }
    }
    let is_one_statement = parts.iter().all(|(position, _)| *position == parts[0].0);
    parts.sort_by_key(|(_, part)| part.cited.claim.severity);
    let (home, mut kept) = parts.remove(0);
    for (position, part) in parts {
        if position != home && part.severity() != Severity::Note {
            let shared = SharedFinding {
                severity: part.severity(),
                place: judgements[home].place.clone(),
            };
            judgements[position].shared.push(shared);
            add_advice(&mut kept.cited.claim, &part.cited.claim);
        }
        kept.cited.join(part.cited);
    }
    kept.cited.claim.message = wait.sentence(if is_one_statement {
        "it"
    } else {
        "its transaction"
    });
    kept.cited.claim.wait = Some(wait);
    judgements[home].rulings.insert(0, kept);
}

/// A statement's part in a finding that stands at another.
pub struct SharedFinding {
    pub severity: Severity,
    pub place: String,
}

fn add_advice(kept: &mut Claim, other: &Claim) {
    if let (Some(all), Some(more)) = (&mut kept.advice, &other.advice)
        && !all.contains(more)
    {
        *all += &format!(" {more}");
    }
}

fn whole_wait(parts: &[(usize, Ruling)], judgements: &[&mut Judgement]) -> Wait {
    let (mut locks, mut deeds) = (Vec::new(), Vec::new());
    let mut estimates: Vec<(Option<Estimate>, Option<&Slice>)> = Vec::new();
    let of_statements: Vec<_> = parts.chunk_by(|one, next| one.0 == next.0).collect();
    for of_statement in &of_statements {
        let waits = || {
            of_statement
                .iter()
                .filter_map(|(_, part)| part.cited.claim.wait.as_ref())
        };
        let place = &judgements[of_statement[0].0].place;
        let located = match (
            place.rsplit_once(':'),
            judgements[parts[0].0].place.rsplit_once(':'),
        ) {
            _ if of_statements.len() == 1 => String::new(),
            (Some((path, line)), Some((first_path, _))) if path == first_path => {
                format!(" on line {line}")
            }
            _ => format!(" at {}", code(place)),
        };
        locks.extend(waits().flat_map(|wait| wait.locks.clone()));
        deeds.extend(
            waits()
                .flat_map(|wait| &wait.deeds)
                .map(|deed| format!("{deed}{located}")),
        );
        // Each is of the whole statement, so they do not add up.
        let own: Option<Vec<Estimate>> = waits().map(|wait| wait.estimate).collect();
        let own = own.and_then(|own| {
            own.into_iter()
                .max_by(|one, other| one.high_seconds.total_cmp(&other.high_seconds))
        });
        estimates.push((own, judgements[of_statement[0].0].slice.as_ref()));
    }
    Wait {
        locks,
        deeds,
        estimate: total(estimates),
    }
}

/// Writes whose filters exclude each other reach one table between them, so only the slowest counts in full.
fn total(estimates: Vec<(Option<Estimate>, Option<&Slice>)>) -> Option<Estimate> {
    let mut parts = Vec::new();
    let mut groups: Vec<Vec<(Estimate, &Slice)>> = Vec::new();
    for (estimate, slice) in estimates {
        let Some(slice) = slice else {
            parts.push(estimate?);
            continue;
        };
        match groups
            .iter_mut()
            .find(|group| group.iter().all(|(_, earlier)| slice.excludes(earlier)))
        {
            Some(group) => group.push((estimate?, slice)),
            None => groups.push(vec![(estimate?, slice)]),
        }
    }
    for mut group in groups {
        group.sort_by(|(one, _), (other, _)| one.high_seconds.total_cmp(&other.high_seconds));
        parts.extend(group.pop().map(|(slowest, _)| slowest));
        parts.extend(group.into_iter().map(|(_, slice)| slice.of_reads));
    }
    Some(parts.into_iter().sum())
}
