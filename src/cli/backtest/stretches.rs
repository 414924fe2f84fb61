//! Shares a history among threads. Within a stretch a database needs no replay, so the first ones are long. The last ones
//! are short, so that the threads end together.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub struct Stretches {
    next: AtomicUsize,
    end: usize,
    threads: usize,
}

impl Stretches {
    pub fn new(length: usize, threads: usize) -> Self {
        Self {
            next: AtomicUsize::new(0),
            end: length,
            threads,
        }
    }

    pub fn take(&self) -> Option<Range<usize>> {
        let end_of = |start: usize| start + (self.end - start).div_ceil(self.threads + 1);
        let start = self
            .next
            .fetch_update(Relaxed, Relaxed, |start| Some(end_of(start)))
            .ok()?;
        (start < self.end).then(|| start..end_of(start))
    }

    /// No more is handed out.
    pub fn close(&self) {
        self.next.store(self.end, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::Stretches;

    #[test]
    fn stretches_cover_the_history_once_and_get_shorter() {
        let stretches = Stretches::new(20, 2);
        let all: Vec<_> = std::iter::from_fn(|| stretches.take()).collect();
        assert_eq!(all, [0..7, 7..12, 12..15, 15..17, 17..18, 18..19, 19..20]);
        assert_eq!(Stretches::new(0, 2).take(), None);
    }
}
