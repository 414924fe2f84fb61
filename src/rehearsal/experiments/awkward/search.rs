//! Finds the awkward rows on which a statement fails. Many go into one trial, and a trial that fails is halved.

use super::count::Among;
use super::explain;
use super::oddity::{Kind, Oddity, ROWS_FOR_ODDITIES, planting};
use super::propose::{MOST_ODDITIES, Proposal};
use super::trial::{End, Reading, Run, Trial, run_trial};
use crate::engine::session::{Answer, SessionError};
use crate::error::Result;
use crate::observation::{RowFault, RowTrials, ServerError, SqlState};
use crate::rehearsal::{Renew, Sandbox};

/// Over all the trials of one review.
const MOST_STATEMENTS: usize = 100_000;
/// Of those that no fact can make certain, since a person mends the first few before the rest matter.
const MOST_FAILURES_OF_A_STATEMENT: usize = 4;

enum Limit {
    /// The statement at this position among those of the migrations met it twice.
    Deadline(usize),
    Statements,
    Rows,
}

pub struct Search<'s, 'r> {
    pub sandbox: &'s mut Sandbox,
    renew: Renew<'r>,
    pub trial: Trial,
    pub results: &'s mut [RowTrials],
    statements_sent: usize,
    /// Once this is set, no trial is made.
    limit: Option<Limit>,
    /// Those that have been found to fail.
    culprits: Vec<Oddity>,
}

impl<'s, 'r> Search<'s, 'r> {
    pub fn new(
        sandbox: &'s mut Sandbox,
        renew: Renew<'r>,
        trial: Trial,
        results: &'s mut [RowTrials],
    ) -> Self {
        Self {
            sandbox,
            renew,
            trial,
            results,
            statements_sent: 0,
            limit: None,
            culprits: Vec::new(),
        }
    }

    /// A trial that meets the deadline is made once more, since the machine's load may be the cause.
    pub fn run(&mut self, planting: &str, reading: &Reading) -> Result<Run> {
        if self.statements_sent > MOST_STATEMENTS {
            self.limit.get_or_insert(Limit::Statements);
        }
        if self.limit.is_some() {
            return Ok(Run {
                end: End::LeftOut,
                ..Run::default()
            });
        }
        let mut run = self.run_once(planting, reading)?;
        if matches!(run.end, End::TimedOut(_)) {
            run = self.run_once(planting, reading)?;
        }
        if let End::TimedOut(index) = run.end {
            self.limit = self
                .trial
                .steps
                .get(index)
                .map(|step| Limit::Deadline(step.position));
        }
        Ok(run)
    }

    fn run_once(&mut self, planting: &str, reading: &Reading) -> Result<Run> {
        self.statements_sent += self.trial.steps.len() + 1;
        let run = run_trial(self.sandbox, &self.trial, planting, reading);
        self.sandbox.recover(self.renew)?;
        Ok(run)
    }

    /// Tells each statement that a limit has kept from some trial. Call it last.
    pub fn note_limit(&mut self, proposal: &Proposal) {
        let Some(limit) = self
            .limit
            .take()
            .or(proposal.is_cut_short.then_some(Limit::Rows))
        else {
            return;
        };
        for step in &self.trial.steps {
            let cause = match limit {
                Limit::Deadline(position) if position == step.position => {
                    "it met the deadline twice on them".to_owned()
                }
                _ if step.mentions.tables.is_empty() => continue,
                Limit::Deadline(_) => {
                    "another statement of the change met the deadline twice on them".to_owned()
                }
                Limit::Statements => {
                    format!("the trials of one review send at most {MOST_STATEMENTS} statements")
                }
                Limit::Rows => format!("one review tries at most {MOST_ODDITIES} kinds of row"),
            };
            self.results[step.position].cut_short_by = Some(cause);
        }
    }

    pub fn find_failures(&mut self, proposal: &Proposal) -> Result<()> {
        self.cut_to_what_runs_on_ordinary_rows()?;
        if self
            .trial
            .steps
            .iter()
            .all(|step| step.mentions.tables.is_empty())
        {
            return Ok(());
        }
        let allowed = allowed(self.sandbox, &proposal.oddities).unwrap_or_else(|_| {
            self.limit = Some(Limit::Deadline(self.trial.steps[0].position));
            Vec::new()
        });
        self.sandbox.recover(self.renew)?;
        for pack in packs(&allowed) {
            self.explore(&pack)?;
        }
        for (index, step) in self.trial.steps.iter().enumerate() {
            let was_tried = |table: &String| {
                let is_of_it = |oddity: &Oddity| oddity.table == *table;
                allowed.iter().copied().any(is_of_it) || !proposal.oddities.iter().any(is_of_it)
            };
            let result = &mut self.results[step.position];
            result.are_complete = self.limit.is_none()
                && !proposal.is_cut_short
                && step.mentions.tables.iter().all(was_tried);
            result.spared_columns = proposal.spared_columns.clone();
            result.tidied_tables = self.trial.tables_tidied_before(index);
        }
        Ok(())
    }

    fn cut_to_what_runs_on_ordinary_rows(&mut self) -> Result<()> {
        while !self.trial.steps.is_empty() {
            match self.run("", &Reading::Nothing)?.end {
                End::Passed => break,
                End::Failed(index, error) => {
                    let (step, base) = (&self.trial.steps[index], &self.sandbox.base);
                    if let Some(oddity) = explain::ordinary_value(step, &error, base)
                        .or_else(|| explain::row_in_use(step, &error, base))
                    {
                        self.record(&oddity, index, (*error).clone())?;
                    }
                    self.trial.avoid(index, &error);
                }
                End::NotPlanted | End::TimedOut(_) | End::LeftOut => break,
            }
        }
        Ok(())
    }

    fn explore(&mut self, oddities: &[&Oddity]) -> Result<()> {
        let open: Vec<&Oddity> = oddities
            .iter()
            .copied()
            .filter(|oddity| !self.is_settled(oddity))
            .collect();
        if open.is_empty() {
            return Ok(());
        }
        match (
            self.run(&planting(&open), &Reading::Nothing)?.end,
            &open[..],
        ) {
            (End::Passed | End::TimedOut(_) | End::LeftOut, _) | (End::NotPlanted, [_]) => {}
            (End::Failed(index, error), [oddity]) if explain::is_a_guard(&error) => {
                self.note_guard(oddity, index);
                // The guard's limit may be higher than that of a later statement.
                let below = match self.least_that_fails(oddity, index, &error)?.kind {
                    Kind::Long(length) if length > 1 => Kind::Long(length - 1),
                    Kind::Large(number) if number > 1 => Kind::Large(number - 1),
                    _ => return Ok(()),
                };
                self.explore(&[&Oddity {
                    kind: below,
                    ..(*oddity).clone()
                }])?;
            }
            (End::Failed(index, error), [oddity])
                if self.only_meets_its_like(oddity, index, &error)? =>
            {
                // The row that only passes the filter says so for all, and hides none that fails for a cause of its own.
                if oddity.kind == Kind::Matching
                    && explain::says_something(oddity, &error, &self.sandbox.base)
                {
                    self.record(oddity, index, *error)?;
                }
            }
            (End::Failed(index, error), [oddity]) => {
                self.culprits.push((*oddity).clone());
                if explain::says_something(oddity, &error, &self.sandbox.base) {
                    let least = self.least_that_fails(oddity, index, &error)?;
                    self.record(&least, index, *error)?;
                }
            }
            _ => {
                let (first, second) = open.split_at(open.len() / 2);
                self.explore(first)?;
                self.explore(second)?;
            }
        }
        Ok(())
    }

    /// All tables have the same invented values. A row that gets through a copy's filter may so meet its like in the target,
    /// whatever is odd about it.
    fn only_meets_its_like(
        &mut self,
        oddity: &Oddity,
        index: usize,
        error: &ServerError,
    ) -> Result<bool> {
        let target = self.trial.steps[index].target_in_the_way(error);
        let Some(target) = target.filter(|target| *target != oddity.table) else {
            return Ok(false);
        };
        let mut alone = oddity.clone();
        alone
            .companions
            .push(Oddity::new(&target, Vec::new(), Kind::Empty));
        let end = self.run(&planting(&[&alone]), &Reading::Nothing)?.end;
        Ok(matches!(end, End::Passed))
    }

    /// The statements after a guard never meet the rows that it stops.
    fn note_guard(&mut self, oddity: &Oddity, index: usize) {
        // With more in the row, it is not known which of its values the guard is against.
        if oddity.companions.is_empty()
            && (oddity.setting.is_empty() || oddity.kind == Kind::Matching)
        {
            for later in &self.trial.steps[index + 1..] {
                self.results[later.position]
                    .guarded_columns
                    .push(((&oddity.table).into(), oddity.columns.clone()));
            }
        }
    }

    /// Whether it would most likely fail as one that has been found did.
    fn is_settled(&self, oddity: &Oddity) -> bool {
        let is_of_a_value = |kind: &Kind| {
            !matches!(
                kind,
                Kind::Null | Kind::Matching | Kind::Childless(_) | Kind::Duplicate
            )
        };
        self.culprits.iter().any(|culprit| {
            let is_alike = oddity.kind == culprit.kind
                || is_of_a_value(&oddity.kind) && is_of_a_value(&culprit.kind);
            let has_its_setting = culprit.kind == Kind::Matching
                && oddity.table == culprit.table
                && oddity.setting == culprit.setting;
            has_its_setting || is_alike && oddity.is_within(culprit)
        })
    }

    /// Two rows that agree in no more columns than it takes, so that the counting query finds all such pairs.
    fn fewest_equal_columns(&mut self, twins: &Oddity, error: &ServerError) -> Result<Oddity> {
        let mut least = twins.clone();
        for column in &twins.columns {
            let mut fewer = least.clone();
            fewer.columns.retain(|other| other != column);
            if !fewer.columns.is_empty()
                && let End::Failed(_, again) =
                    self.run(&planting(&[&fewer]), &Reading::Nothing)?.end
                && again.message == error.message
            {
                least = fewer;
            }
        }
        Ok(least)
    }

    /// For a value that is too long or too large, the least such value, so that the counting query finds them all.
    fn least_that_fails(
        &mut self,
        oddity: &Oddity,
        index: usize,
        error: &ServerError,
    ) -> Result<Oddity> {
        let (mut fails, with_size): (i64, fn(i64) -> Kind) = match oddity.kind {
            Kind::Long(length)
                if explain::is_a_guard(error)
                    || error.is_one_of(&[
                        SqlState::STRING_DATA_RIGHT_TRUNCATION,
                        SqlState::CHECK_VIOLATION,
                    ]) =>
            {
                (length, Kind::Long)
            }
            Kind::Large(number)
                if explain::is_a_guard(error)
                    || error.is_one_of(&[
                        SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
                        SqlState::CHECK_VIOLATION,
                    ]) =>
            {
                (number, Kind::Large)
            }
            Kind::Duplicate if !explain::is_a_guard(error) => {
                return self.fewest_equal_columns(oddity, error);
            }
            _ => return Ok(oddity.clone()),
        };
        let sized = |size| Oddity {
            kind: with_size(size),
            ..oddity.clone()
        };
        let mut passes = 0;
        // The usual limits are tried first, which spares most of the halving.
        let mut likely = explain::likely_limits(error, &self.trial.steps[index].statement.text)
            .into_iter()
            .flat_map(|limit| [limit, limit + 1]);
        while fails - passes > 1 {
            let size = likely
                .find(|size| (passes + 1..fails).contains(size))
                .unwrap_or(passes + (fails - passes) / 2);
            match self.run(&planting(&[&sized(size)]), &Reading::Nothing)?.end {
                End::Failed(_, again) if again.sqlstate == error.sqlstate => fails = size,
                End::TimedOut(_) | End::LeftOut => break,
                _ => passes = size,
            }
        }
        Ok(sized(fails))
    }

    fn record(&mut self, oddity: &Oddity, index: usize, error: ServerError) -> Result<()> {
        let base = self.sandbox.base.clone();
        let among = Among::rows_with_its_setting(oddity, &self.trial, index, &base);
        let mut failure = explain::failure(oddity, among, error.clone(), &self.trial, index, &base);
        let failures = &mut self.results[self.trial.steps[index].position].failures;
        let is_known = failures.iter().any(|known| {
            let is_about_one_value =
                known.error.sqlstate.is_in(&["22"]) && oddity.kind != Kind::Duplicate;
            // The query that counts lookalikes does not count equal values.
            let adds_equal_values = failure.fault == RowFault::Duplicate
                && known.fault != RowFault::Duplicate
                && known.object == failure.object;
            known.error.message == failure.error.message
                && (known.object == failure.object || !is_about_one_value)
                && !adds_equal_values
        });
        if is_known
            || failure.fault == RowFault::Other && failures.len() >= MOST_FAILURES_OF_A_STATEMENT
        {
            return Ok(());
        }
        if let Some(query) = &failure.query
            && self.sandbox.session.parse(query).is_err()
        {
            failure.query = None;
        }
        if let Some(among) = Among::rows_of_the_step(oddity, &self.trial, index, &base)
            && let Some(query) =
                explain::failure(oddity, among, error, &self.trial, index, &base).query
            && counts_it(self.sandbox, &query, oddity)
        {
            failure.query = Some(query);
        }
        failures.push(failure);
        self.sandbox.recover(self.renew)
    }
}

/// Whether a query finds the awkward row. The filter in it may need what the change makes, or be what fails on that row.
fn counts_it(sandbox: &mut Sandbox, query: &str, oddity: &Oddity) -> bool {
    let count = sandbox.rolled_back(|tx| {
        tx.session.parse(query)?;
        tx.session
            .draft_text(&format!("{} {query}", planting(&[oddity])))
    });
    count.is_ok_and(|count| count != "0")
}

/// In their order, as many at a time as each table has rows for.
pub fn packs<'o>(oddities: &[&'o Oddity]) -> Vec<Vec<&'o Oddity>> {
    let mut packs: Vec<Vec<&Oddity>> = Vec::new();
    for oddity in oddities {
        let has_room = |pack: &&mut Vec<&Oddity>| {
            let taken: usize = pack
                .iter()
                .filter(|other| other.table == oddity.table)
                .map(|other| other.row_count())
                .sum();
            let needs_the_first_rows =
                !oddity.companions.is_empty() || !pack[0].companions.is_empty();
            taken + oddity.row_count() <= ROWS_FOR_ODDITIES && !needs_the_first_rows
        };
        match packs.last_mut().filter(has_room) {
            Some(pack) => pack.push(oddity),
            None => packs.push(vec![oddity]),
        }
    }
    packs
}

/// Those for which there are rows, and that no constraint refuses.
pub fn allowed<'o>(sandbox: &mut Sandbox, oddities: &'o [Oddity]) -> Answer<Vec<&'o Oddity>> {
    let has_rows = |oddity: &&Oddity| {
        let table = &sandbox.catalog.card.tables[&oddity.table];
        table.partition_by.is_some()
            || sandbox
                .contents
                .rows
                .get(&table.id)
                .is_some_and(|rows| *rows > 1)
    };
    let with_rows: Vec<&Oddity> = oddities.iter().filter(has_rows).collect();
    let mut allowed = Vec::new();
    for pack in packs(&with_rows) {
        if can_plant(sandbox, &pack)? {
            allowed.extend(pack);
            continue;
        }
        for oddity in pack {
            if can_plant(sandbox, &[oddity])? {
                allowed.push(oddity);
            }
        }
    }
    Ok(allowed)
}

fn can_plant(sandbox: &mut Sandbox, oddities: &[&Oddity]) -> Answer<bool> {
    sandbox.reconnect_if_needed()?;
    match sandbox.rolled_back(|tx| tx.session.draft_text(&planting(oddities))) {
        Err(SessionError::Refused(_)) => Ok(false),
        other => other.map(|_| true),
    }
}
