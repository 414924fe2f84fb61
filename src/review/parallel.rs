//! Work that needs no server, shared among the cores when there is much of it.

use std::panic::resume_unwind;

use super::STACK_SIZE;

/// Fewer items are not worth a thread.
const FEWEST_FOR_A_THREAD: usize = 50;

/// The results are in the order of the items.
pub fn map<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    if items.len() <= FEWEST_FOR_A_THREAD {
        return items.iter().map(work).collect();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let shares: Vec<&[T]> = items.chunks(items.len().div_ceil(cores).max(FEWEST_FOR_A_THREAD)).collect();
    let work_on = |share: &'a [T]| share.iter().map(&work).collect::<Vec<R>>();
    std::thread::scope(|scope| {
        let spawn =
            |share| std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, move || work_on(share));
        let threads: Vec<_> = shares[1..].iter().map(|share| (*share, spawn(*share))).collect();
        let mut results = work_on(shares[0]);
        for (share, thread) in threads {
            results.extend(match thread {
                Ok(thread) => thread.join().unwrap_or_else(|fault| resume_unwind(fault)),
                // A machine that is short of threads only takes longer.
                Err(_) => work_on(share),
            });
        }
        results
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_the_items() {
        for count in [0, 3, 51, 2001] {
            let items: Vec<usize> = (0..count).collect();
            assert_eq!(super::map(&items, |item| *item), items);
        }
    }
}
