//! Starts a history from the longest part of it that is cached.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::baseline::{Built, Site};
use crate::ledger::Kind;
use crate::ledger::facts::DATABASE;
use crate::project::files::Files;
use crate::project::history::Entry;
use crate::rehearsal::Stage;
use crate::sql::sha256;

/// A shorter replay costs less than writing a copy and keeping it.
const WORTH_KEEPING: Duration = Duration::from_millis(200);

impl Site<'_> {
    /// `apply` gets the entries that the cached copy lacks.
    pub(super) fn through_cache(
        &self,
        files: &dyn Files,
        entries: &[Entry],
        apply: impl Fn(&mut Built, &[Entry]),
    ) -> Result<Built> {
        let keys = self.keys(files, entries)?;
        let resume = |(last, key): (usize, &String)| {
            let (stage, gaps) = Stage::resume(self.engine()?, &self.settings, self.pin, self.request.cache?, key)?;
            Some((last + 1, Built { stage, gaps }))
        };
        let (done, mut built) = match keys.iter().enumerate().rev().find_map(resume) {
            Some(resumed) => resumed,
            None => (0, self.start()?),
        };
        let began = Instant::now();
        apply(&mut built, &entries[done..]);
        if let Some((cache, key)) = self.request.cache.zip(keys.last()).filter(|_| began.elapsed() > WORTH_KEEPING) {
            built.stage.keep(cache, key, &built.gaps);
        }
        Ok(built)
    }

    /// For each entry, a hash of all that the database depends on once that entry has run.
    fn keys(&self, files: &dyn Files, entries: &[Entry]) -> Result<Vec<String>> {
        fn inputs(entry: &Entry) -> impl Iterator<Item = &str> {
            std::iter::once(&entry.path).chain(&entry.sidecar).filter(|_| !entry.is_code).map(String::as_str)
        }
        files.prefetch(&entries.iter().flat_map(inputs).collect::<Vec<_>>());
        let (config, settings) = (&self.database.config, &self.settings);
        let zone = settings.fact(Kind::TimeZone, DATABASE).map(|fact| &fact.value);
        let mut key = format!(
            "{:?}",
            (
                self.database.tool.name,
                &config.schema,
                &config.placeholders,
                &settings.search_path,
                &settings.role,
                zone,
                self.database.foundation(self.request.base)?
            )
        );
        let next = |entry: &Entry| {
            let texts: Vec<_> = inputs(entry).map(|path| files.text(path).map(|text| sha256(&text)).ok()).collect();
            key = sha256(&format!("{key} {:?} {texts:?}", (&entry.path, &entry.lines)));
            key.clone()
        };
        Ok(entries.iter().map(next).collect())
    }
}
