//! The two passes over one statement, with the checker after each.

use std::collections::{BTreeMap, BTreeSet};

use super::baseline::Site;
use super::outcome::Standing;
use super::stops::{Stops, missing_partitions};
use super::{Draft, FileReview, Reviewed, Route, Verdict};
use crate::card::Card;
use crate::change::{BrokenQuery, Observation, Outcome, Stop, StopKind};
use crate::ledger::check::Checked;
use crate::ledger::{Ids, Kind, Ledger, Question, code};
use crate::model::{Brief, Model};
use crate::rules::repository::{self, FileFact};
use crate::rules::{self, Case, FileKind, evidence, waiver};
use crate::sql::bind::bind;
use crate::sql::{Statement, directive, sha256};

pub struct Seen {
    pub statement: Statement,
    pub file: FileKind,
    pub route: Route,
    pub observation: Observation,
    pub broken_queries: Vec<BrokenQuery>,
}

#[derive(Clone, Copy)]
pub struct Assessor<'a> {
    pub site: &'a Site<'a>,
    pub stops: &'a Stops,
    pub base: &'a Card,
    pub end: &'a Card,
    pub needed_indexes: &'a BTreeMap<String, String>,
}

impl Seen {
    pub fn new(statement: &Statement, file: FileKind, route: Route, observation: Observation) -> Self {
        Self { statement: statement.clone(), file, route, observation, broken_queries: Vec::new() }
    }
}

fn ask(stop: &Stop) -> Question {
    let (name, text) = (stop.kind.name(), &stop.text);
    Question {
        name: name.replace(' ', "_"),
        deciding: true,
        text: format!("Stop, {name}: {text}"),
        line: stop.line.clone(),
        ..Question::default()
    }
}

/// The query rules rest on the card, so they do not run after these.
fn doubts_the_card(stop: &Stop) -> bool {
    use StopKind::{CatalogGap, HashMismatch, HashMissing, Refused, VersionDiffers};
    matches!(stop.kind, HashMismatch | HashMissing | VersionDiffers | Refused | CatalogGap)
}

fn checked(ledger: Ledger) -> (Checked, Verdict) {
    let mut ledger = Checked::new(ledger, rules::needs);
    let verdict = Verdict::of(&ledger);
    if verdict != Verdict::Pass {
        ledger.drop_assurances();
    }
    (ledger, verdict)
}

impl Assessor<'_> {
    pub(super) fn assess(&self, seen: &Seen, draft: &mut Draft) -> Reviewed {
        let (site, statement) = (self.site, &seen.statement);
        let mut observation =
            Observation { before: site.as_known(&seen.observation.before), ..seen.observation.clone() };
        let search_path = seen.observation.search_path.as_ref().unwrap_or(&site.settings.search_path);
        let binding =
            statement.is_data_statement().then(|| bind(&statement.numbered().sql, &observation.before, search_path));
        let bound = binding.as_ref().and_then(|bound| bound.as_ref().ok());
        let gap = self
            .stops
            .apply(site, &statement.path, bound, &mut observation)
            .or_else(|| missing_partitions(site, self.base, &observation).filter(|_| !statement.contains("on only")));
        let stop = if let Outcome::Stopped(stop) = &observation.outcome { Some(stop) } else { None };
        let case = Case {
            statement,
            file: seen.file,
            seen: &observation,
            binding: binding.as_ref().filter(|_| !stop.is_some_and(doubts_the_card)),
            base: self.base,
            end: self.end,
            is_complete: self.stops.is_complete,
            is_excerpt: site.card.as_ref().is_some_and(|card| !card.complete && site.is_card_only),
            settings: &site.settings,
            broken_queries: &seen.broken_queries,
            needed_indexes: self.needed_indexes,
        };

        // In a query file an unfilled placeholder is `unread-query`, which can be waived.
        let is_unread = seen.file == FileKind::Queries && statement.placeholder().is_some();
        let stop = stop.filter(|stop| !(is_unread && stop.kind == StopKind::Placeholder));
        let tables = evidence::touched_tables(&case);
        let model = site.request.model.filter(|_| site.uses_model && !draft.is_rehearsing_fix);

        let mut ledger = self.first_pass(&case, stop.into_iter().chain(&gap), model, &tables, draft).into_unchecked();
        rules::apply(&case, &mut ledger, &mut draft.ids);
        let (ledger, verdict) = checked(ledger);
        let mut reviewed = Reviewed {
            path: statement.path.to_string(),
            line: statement.line,
            verdict,
            route: seen.route,
            card_sha256: self.stops.hash.clone(),
            ledger,
            run: observation.run.clone(),
            statement: statement.clone(),
            locks: observation.locks.clone(),
            card: observation.before.clone(),
            tables,
            standing: Standing {
                is_read_only: !rules::writes(&case),
                has_complete_card: case.is_complete,
                may_reach_a_model: site.uses_model,
            },
        };
        if let Some(model) = model.filter(|_| site.uses_judge && verdict == Verdict::Pass) {
            (reviewed.ledger, reviewed.verdict) =
                second_opinion(model, &reviewed, reviewed.ledger.clone().into_unchecked(), &mut draft.ids, 0);
        }
        draft.credit(site, &reviewed.ledger);
        reviewed
    }

    /// The given rows and the stops, then the model's unknowns and guesses.
    fn first_pass<'s>(
        &self,
        case: &Case,
        stops: impl Iterator<Item = &'s Stop>,
        model: Option<&Model>,
        tables: &BTreeSet<String>,
        draft: &mut Draft,
    ) -> Checked {
        let (request, statement) = (self.site.request, case.statement);
        let mut ledger = Ledger::new(&request.id, sha256(&statement.text));
        for entry in evidence::gather(case).into_iter().chain(self.stops.gap_rows()) {
            ledger.record(&mut draft.ids, entry);
        }
        stops.for_each(|stop| ledger.ask(ask(stop)));
        if let Some(model) = model.filter(|_| !tables.is_empty()) {
            (request.progress)(&format!("Asking the model about {}", statement.place()));
            let brief = Brief { statement, card: case.card(), tables };
            if let Err(error) = model.propose(&brief, case.is_complete, &mut ledger, &mut draft.ids) {
                draft.note(format!("The model's first pass did not run, and no verdict depends on it: {error}."));
            }
        }
        Checked::new(ledger, rules::needs)
    }
}

/// The judge can add a blocking finding or a deciding question to a ledger, and nothing else. Each `repeat` is a call of its own.
pub fn second_opinion(
    model: &Model,
    reviewed: &Reviewed,
    mut ledger: Ledger,
    ids: &mut Ids,
    repeat: usize,
) -> (Checked, Verdict) {
    let brief = Brief { statement: &reviewed.statement, card: &reviewed.card, tables: &reviewed.tables };
    match model.judge(&brief, &ledger, ids, repeat) {
        Ok(denial) => ledger.findings.extend(denial),
        Err(error) => ledger.ask(Question {
            name: "judge".into(),
            deciding: true,
            text: format!("The judge gave no usable answer: {error}. Review again, or turn `judge` off."),
            ..Question::default()
        }),
    }
    checked(ledger)
}

pub(super) fn keep_one_lock_warning(draft: &mut Draft) {
    let shown = || draft.review.statements.iter().enumerate().filter(|(_, reviewed)| reviewed.verdict != Verdict::Held);
    let held = draft.review.statements.iter().enumerate().filter(|(_, reviewed)| reviewed.verdict == Verdict::Held);
    let warned = shown().chain(held).filter(|(_, reviewed)| !reviewed.locks.is_empty());
    let mut ledgers: Vec<(usize, Ledger)> =
        warned.map(|(index, reviewed)| (index, reviewed.ledger.clone().into_unchecked())).collect();
    rules::keep_once(ledgers.iter_mut().map(|(_, ledger)| ledger), &mut draft.ids);
    for (index, ledger) in ledgers {
        let reviewed = &mut draft.review.statements[index];
        (reviewed.ledger, reviewed.verdict) = checked(ledger);
    }
}

impl Draft {
    /// Lists a file that was read and in which there is nothing to judge.
    pub(super) fn pass_file(&mut self, path: &str) {
        let (ledger, verdict) = checked(Ledger::new(&self.review.review_id, sha256(path)));
        self.review.files.push(FileReview { path: path.to_owned(), verdict, ledger });
    }

    pub(super) fn assess_files(&mut self, site: &Site, facts: BTreeMap<String, Vec<FileFact>>) {
        for (path, facts) in facts.into_iter().filter(|(_, facts)| !facts.is_empty()) {
            let text = site.request.head.text(&path).unwrap_or_default();
            let mut ledger = Ledger::new(&site.request.id, sha256(&text));
            let waivers = waiver::read(directive::in_file(&text), &path, &site.settings, &mut Ledger::default());
            for fact in &facts {
                repository::apply(&path, fact, &waivers, &site.settings, &mut ledger, &mut self.ids);
            }
            self.credit(site, &ledger);
            let (ledger, verdict) = checked(ledger);
            self.review.files.retain(|file| file.path != path);
            self.review.files.push(FileReview { path, verdict, ledger });
        }
    }

    /// A pull request loosens its own review only in the open.
    fn credit(&mut self, site: &Site, ledger: &Ledger) {
        let waivers = ledger.given(Kind::Waiver).map(|row| {
            format!(
                "a waiver of {} at {}",
                code(&row.entry.object),
                code(row.entry.origin.as_deref().unwrap_or_default())
            )
        });
        let assumed = site
            .settings
            .facts
            .iter()
            .filter(|fact| fact.assumed && ledger.assumptions.iter().any(|row| row.entry == fact.entry()));
        self.review
            .on_the_word_of
            .extend(waivers.chain(assumed.map(|fact| format!("{}, assumed by {}", code(fact), code(&fact.origin)))));
    }
}
