//! Work that needs no server, shared among the cores when there is much of it.

use std::panic::resume_unwind;
use std::thread::{self, Scope};

use super::STACK_SIZE;

/// Fewer items are not worth a thread.
const FEWEST_FOR_A_THREAD: usize = 50;

/// The results are in the order of the items.
pub fn map<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    if items.len() <= FEWEST_FOR_A_THREAD {
        return items.iter().map(work).collect();
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let shares: Vec<&[T]> = items
        .chunks(items.len().div_ceil(cores).max(FEWEST_FOR_A_THREAD))
        .collect();
    let work_on = |share: &'a [T]| share.iter().map(&work).collect::<Vec<R>>();
    thread::scope(|scope| {
        let others: Vec<_> = shares[1..]
            .iter()
            .map(|share| begin(scope, move || work_on(share)))
            .collect();
        let mut results = work_on(shares[0]);
        results.extend(others.into_iter().flat_map(|finish| finish()));
        results
    })
}

/// As `map`, while this thread does other work, such as waiting for a server.
pub fn map_beside<'a, T: Sync, R: Send, Other>(
    items: &'a [T],
    work: impl Fn(&'a T) -> R + Sync,
    other_work: impl FnOnce() -> Other,
) -> (Vec<R>, Other) {
    if items.len() <= FEWEST_FOR_A_THREAD {
        return (map(items, work), other_work());
    }
    thread::scope(|scope| {
        let finish = begin(scope, || map(items, &work));
        let other = other_work();
        (finish(), other)
    })
}

/// Returns what waits for the job's result.
fn begin<'scope, R: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    job: impl FnOnce() -> R + Send + Copy + 'scope,
) -> impl FnOnce() -> R + 'scope {
    let thread = thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn_scoped(scope, job);
    move || match thread {
        Ok(thread) => thread.join().unwrap_or_else(|fault| resume_unwind(fault)),
        // A machine that is short of threads only takes longer.
        Err(_) => job(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_the_items() {
        for count in [0, 3, 51, 2001] {
            let items: Vec<usize> = (0..count).collect();
            assert_eq!(super::map(&items, |item| *item), items);
            assert_eq!(
                super::map_beside(&items, |item| *item, || "other"),
                (items.clone(), "other")
            );
        }
    }
}
