//! Runs the reviews on all cores. Each takes one stretch of the history after another, and its database goes from review
//! to review.

use std::sync::OnceLock;

use anyhow::Result;

use super::stretches::Stretches;
use crate::cli::environment::Host;
use crate::report::backtest::Past;
use crate::review::{Machine, Relay, STACK_SIZE};

/// Each takes a few hundred megabytes.
const MOST_ENGINES: usize = 4;

struct Reviews<'a, T> {
    items: &'a [T],
    review: &'a (dyn Fn(&T, Machine) -> Result<Past> + Sync),
    host: Host,
    stretches: Stretches,
    results: Vec<OnceLock<Result<Past>>>,
}

/// `show` gets each result in the order of the items, as soon as those before it are there.
pub fn review_each<T: Sync>(
    items: &[T],
    review: impl Fn(&T, Machine) -> Result<Past> + Sync,
    show: impl Fn(&Past) -> Result<()>,
) -> Result<Vec<Past>> {
    let cores = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MOST_ENGINES);
    let reviews = Reviews {
        items,
        review: &review,
        host: Host::find()?,
        stretches: Stretches::new(items.len(), cores),
        results: items.iter().map(|_| OnceLock::new()).collect(),
    };
    let mut shown = 0;
    let mut show_ready = || {
        while let Some(Ok(past)) = reviews.results.get(shown).and_then(OnceLock::get) {
            show(past)?;
            shown += 1;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        for _ in 1..cores {
            let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
            thread.spawn_scoped(scope, || reviews.work(false, || Ok(())))?;
        }
        // One thread prints, so that no line crosses its spinner.
        reviews
            .work(true, &mut show_ready)
            .inspect_err(|_| reviews.stretches.close())
    })?;
    show_ready()?;
    reviews
        .results
        .into_iter()
        .filter_map(OnceLock::into_inner)
        .collect()
}

impl<T> Reviews<'_, T> {
    fn work(&self, shows_progress: bool, mut after_each: impl FnMut() -> Result<()>) -> Result<()> {
        let relay = Relay::default();
        for index in std::iter::from_fn(|| self.stretches.take()).flatten() {
            if self.results[index]
                .get_or_init(|| self.review_one(index, &relay, shows_progress))
                .is_err()
            {
                self.stretches.close();
                break;
            }
            after_each()?;
        }
        Ok(())
    }

    fn review_one(&self, index: usize, relay: &Relay, shows_progress: bool) -> Result<Past> {
        self.host.run(|machine| {
            let progress = &|step: &str| {
                if shows_progress {
                    (machine.progress)(&format!("[{}/{}] {step}", index + 1, self.items.len()));
                }
            };
            (self.review)(
                &self.items[index],
                Machine {
                    relay: Some(relay),
                    progress,
                    ..machine
                },
            )
        })
    }
}
