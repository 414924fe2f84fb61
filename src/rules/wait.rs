//! What the application waits for while a statement works.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::estimate::Estimate;
use crate::ledger::{code, code_list};
use crate::observation::{Lock, LockMode};

const MOST_ACTIVITIES_LISTED: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// Those on tables and views. Without any, it is for the rows that are written.
    pub locks: Vec<Lock>,
    /// Each completes "it", as "rewrites `orders`" does.
    pub activities: Vec<String>,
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
    pub fn excludes(&self, earlier: &Self) -> bool {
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
        let mut activities = self.activities[..self.activities.len().min(MOST_ACTIVITIES_LISTED)]
            .join(if self.activities.len() > 2 {
                "; "
            } else {
                " and "
            });
        if self.activities.len() > MOST_ACTIVITIES_LISTED {
            activities += &format!(
                "; and {} more",
                self.activities.len() - MOST_ACTIVITIES_LISTED
            );
        }
        let Some(strongest) = self
            .locks
            .iter()
            .rev()
            .max_by_key(|lock| (lock.mode, lock.since.is_none()))
        else {
            return format!(
                "The application's writes to the same rows wait{duration} while {actor} {activities}."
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
            "The application's {blocked} wait{duration} while {actor} {activities}.{reads} The lock is {mode}{since}."
        )
    }
}
