//! The statements of a trial, and one run of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::footprint;
use crate::analysis::graph::Graph;
use crate::card::Card;
use crate::card::name::{self, QualifiedName};
use crate::engine::session::{Answer, STATEMENT_TIMEOUT, SessionError};
use crate::observation::{Outcome, ServerError, SqlState};
use crate::rehearsal::Sandbox;
use crate::rehearsal::observe::refusal::not_sent;
use crate::rehearsal::rows::delete_all;
use crate::rehearsal::scope::Tx;
use crate::sql::mentions::{Mentions, checks_rows};
use crate::sql::plpgsql::{Body, ENDLESS_LOOP};
use crate::sql::script::Script;
use crate::sql::{Command, Statement, StatementKind};

/// A loop over twenty rows that turns more often than this has most likely stopped making progress.
const FIRST_LIMIT_OF_TURNS: usize = 1000;

pub struct Trial {
    pub steps: Vec<TrialStep>,
}

pub struct TrialStep {
    /// Among all the statements of the migrations.
    pub position: usize,
    pub statement: Statement,
    pub mentions: Mentions,
    /// The invented rows refer to each other more than real ones may, and would be in its way.
    ignores_foreign_keys: bool,
    /// The target of a copy, whose invented rows have the same values as those of its source.
    emptied_first: Option<String>,
    /// That of a `DO` block, with how often its loops may turn.
    body: Option<(Body, usize)>,
    pub ends_transaction: bool,
    starts_file: bool,
}

/// A query to send while the trial runs.
pub enum Reading<'a> {
    Nothing,
    /// What this query gives just before the step at this index, and just after it.
    Around(usize, &'a str),
}

/// How one run differs from the plain one. Each part is SQL of ours.
#[derive(Clone, Copy, Default)]
pub struct Variation<'a> {
    /// It changes the rows first.
    pub planting: &'a str,
    /// It is sent at the start of each file.
    pub settings: &'a str,
    /// It is sent once this many steps have run.
    pub interlude: Option<(usize, &'a str)>,
}

#[derive(Default)]
pub struct Run {
    pub end: End,
    pub readings: Vec<String>,
    pub steps_passed: usize,
}

#[derive(Default)]
pub enum End {
    #[default]
    Passed,
    /// At the step with this index.
    Failed(usize, Box<ServerError>),
    /// The schema does not allow the rows.
    NotPlanted,
    /// At the step with this index.
    TimedOut(usize),
    /// The trials have run into a limit, so it was not made.
    LeftOut,
}

impl Trial {
    /// It ends once nothing more checks or writes rows, or before the first that cannot be sent.
    pub fn new(scripts: &[&Script], card: &Card, search_path: &[String]) -> Self {
        Self::up_to_the_last(checks_rows, scripts, card, search_path)
    }

    pub fn whole(scripts: &[&Script], card: &Card, search_path: &[String]) -> Self {
        Self::up_to_the_last(|_| true, scripts, card, search_path)
    }

    fn up_to_the_last(
        matters: fn(&Statement) -> bool,
        scripts: &[&Script],
        card: &Card,
        search_path: &[String],
    ) -> Self {
        let mut all = Vec::new();
        for script in scripts {
            let first_of_file = all.len();
            for transaction in &script.transactions {
                for (number, statement) in (1..).zip(&transaction.statements) {
                    let starts_file = all.len() == first_of_file;
                    all.push((
                        statement,
                        transaction,
                        number == transaction.statements.len(),
                        starts_file,
                    ));
                }
            }
        }
        let is_withheld = |statement| !matches!(not_sent(statement), None | Some(Outcome::Ran));
        let sendable = all
            .iter()
            .take_while(|(statement, ..)| !is_withheld(statement))
            .count();
        let Some(last) = all[..sendable]
            .iter()
            .rposition(|(statement, ..)| matters(statement))
        else {
            return Self { steps: Vec::new() };
        };
        // A write can leave trigger events pending that make the DDL after it fail.
        let is_a_write = all[last].0.kind.is_data() || all[last].0.kind.runs_code();
        let rest = all[last..sendable]
            .iter()
            .position(|(_, _, ends_transaction, _)| *ends_transaction || !is_a_write);
        let length = rest.map_or(sendable, |rest| last + rest + 1);

        let graph = Graph::new(card);
        let mut steps: Vec<TrialStep> = Vec::new();
        let mut is_in_a_new_file = false;
        for (position, (statement, transaction, ends_transaction, starts_file)) in
            all.into_iter().enumerate().take(length)
        {
            is_in_a_new_file |= starts_file;
            if transaction.rolls_back || has_no_bearing_on_rows(statement) {
                if let Some(last) = steps.last_mut() {
                    last.ends_transaction |= ends_transaction;
                }
                continue;
            }
            steps.push(TrialStep {
                position,
                // `CONCURRENTLY` does not change what becomes of the rows.
                statement: if transaction.wrapped {
                    statement.clone()
                } else {
                    statement.without_concurrently()
                },
                body: Body::of_block(statement).map(|body| (body, FIRST_LIMIT_OF_TURNS)),
                mentions: footprint::mentions(statement, &graph, search_path),
                ignores_foreign_keys: false,
                emptied_first: None,
                ends_transaction,
                starts_file: std::mem::take(&mut is_in_a_new_file),
            });
        }
        follow_new_functions(&mut steps, &graph, search_path);
        follow_copied_rows(&mut steps, &graph);
        Self { steps }
    }

    /// Those that a step names, and that an earlier one updates or deletes from.
    pub fn tables_tidied_before(&self, index: usize) -> BTreeSet<QualifiedName> {
        let is_tidied = |table: &&String| {
            self.steps[..index]
                .iter()
                .any(|earlier| earlier.statement.changes_rows_of(&name::last_part(table)))
        };
        self.steps[index]
            .mentions
            .tables
            .iter()
            .filter(is_tidied)
            .map(Into::into)
            .collect()
    }

    /// Changes the trial so that it gets past a step that fails on the ordinary rows, or ends before it.
    pub fn avoid(&mut self, index: usize, error: &ServerError) {
        if let Some((_, most_turns)) = &mut self.steps[index].body
            && is_an_endless_loop(error)
        {
            // It goes through a range of keys, and the invented ones are far apart.
            *most_turns *= 2;
            return;
        }
        let (step, later) = (&self.steps[index], &self.steps[index + 1..]);
        let is_a_plain_write = step.statement.kind.is_plain_write();
        let is_built_upon = later
            .iter()
            .flat_map(|later| &later.mentions.tables)
            .any(|table| step.mentions.tables.contains(table));
        if is_a_plain_write
            && error.sqlstate == SqlState::FOREIGN_KEY_VIOLATION
            && !step.ignores_foreign_keys
        {
            self.steps[index].ignores_foreign_keys = true;
        } else if let Some(target) = step.target_in_the_way(error) {
            self.steps[index].emptied_first = Some(target);
            // The later steps would not meet the target's own awkward rows.
            if is_built_upon {
                self.steps.truncate(index + 1);
            }
        } else if is_a_plain_write && !is_built_upon {
            let gone = self.steps.remove(index);
            if let Some(next) = self.steps.get_mut(index) {
                next.starts_file |= gone.starts_file;
            }
        } else {
            self.steps.truncate(index);
        }
    }
}

impl TrialStep {
    /// The table that it copies rows to, if the error may come from a row that was there.
    pub fn target_in_the_way(&self, error: &ServerError) -> Option<String> {
        let (table, filled) = (
            error.table.as_ref()?.to_string(),
            self.statement.filled_table()?,
        );
        let is_in_the_way = error.sqlstate == SqlState::UNIQUE_VIOLATION
            && self.emptied_first.is_none()
            && filled.own == name::last_part(&table)
            && self.mentions.tables.contains(&table);
        is_in_the_way.then_some(table)
    }
}

/// A step that calls what the change has defined, as in `CREATE PROCEDURE fill() ...; CALL fill()`, also depends on the rows
/// that its body names.
fn follow_new_functions(steps: &mut [TrialStep], graph: &Graph, search_path: &[String]) {
    let mut definitions: Vec<(String, Statement)> = Vec::new();
    for step in steps {
        // The latest come first, since they may call earlier ones.
        for (name, definition) in definitions.iter().rev() {
            if step.mentions.has_name(name) {
                step.mentions
                    .absorb(&footprint::all_mentions(definition, graph, search_path));
            }
        }
        if let Some(name) = step.statement.created_function() {
            definitions.push((name.to_owned(), step.statement.clone()));
        }
    }
}

/// A step that reads a table which the change has filled also depends on the rows that went into that.
fn follow_copied_rows(steps: &mut [TrialStep], graph: &Graph) {
    let mut fillers: BTreeMap<String, usize> = BTreeMap::new();
    for index in 0..steps.len() {
        let (earlier, [step, ..]) = steps.split_at_mut(index) else {
            return;
        };
        let filled = step.statement.filled_table();
        for (table, filler) in &fillers {
            if step.mentions.has_name(table) && filled.as_ref().is_none_or(|own| own.own != *table)
            {
                step.mentions.absorb(&earlier[*filler].mentions);
            }
        }
        if let Some(table) = filled.filter(|table| {
            graph.objects_called(table).is_empty() && !step.mentions.tables.is_empty()
        }) {
            fillers.insert(table.own, index);
        }
    }
}

pub fn is_an_endless_loop(error: &ServerError) -> bool {
    error.sqlstate == SqlState::new(ENDLESS_LOOP)
}

fn has_no_bearing_on_rows(statement: &Statement) -> bool {
    use StatementKind::{Cluster, Comment, Privileges, Psql, Reindex, Vacuum};
    matches!(
        statement.kind,
        Comment | Privileges | Psql | Vacuum | Reindex | Cluster
    ) || statement.command() == Command::SetTransaction
}

/// `planting` changes the rows first. Only the machine's trouble and the engine's death outlast it.
pub fn run_trial(sandbox: &mut Sandbox, trial: &Trial, planting: &str, reading: &Reading) -> Run {
    let (mut run, variation) = (
        Run::default(),
        Variation {
            planting,
            ..Variation::default()
        },
    );
    let end = sandbox.reconnect_if_needed().and_then(|()| {
        sandbox.rolled_back(|tx| send_trial(tx, trial, variation, reading, &mut run))
    });
    // The statement that has cost us the engine is the one to name.
    run.end = end.unwrap_or(End::TimedOut(run.steps_passed));
    run
}

pub fn send_trial(
    tx: &mut Tx,
    trial: &Trial,
    variation: Variation,
    reading: &Reading,
    run: &mut Run,
) -> Answer<End> {
    let Variation {
        planting,
        settings,
        interlude,
    } = variation;
    let interlude_after = |steps| {
        interlude
            .filter(|(at, _)| *at == steps)
            .map_or("", |(_, sql)| sql)
    };
    if !is_taken(tx, planting)? || !is_taken(tx, interlude_after(0))? {
        return Ok(End::NotPlanted);
    }
    for (index, step) in trial.steps.iter().enumerate() {
        if step.starts_file {
            let timeout = STATEMENT_TIMEOUT.as_millis();
            let resetting = tx.resetting();
            tx.session.batch(&format!(
                "{resetting} SET LOCAL statement_timeout = {timeout}; {settings}"
            ))?;
        }
        match send_step(tx, index, step, reading, run) {
            Err(SessionError::Refused(error)) if error.sqlstate == SqlState::QUERY_CANCELED => {
                return Ok(End::TimedOut(index));
            }
            Err(SessionError::Refused(error)) => return Ok(End::Failed(index, error)),
            other => other?,
        }
        run.steps_passed += 1;
        if !is_taken(tx, interlude_after(index + 1))? {
            return Ok(End::NotPlanted);
        }
    }
    Ok(End::Passed)
}

fn is_taken(tx: &mut Tx, sql: &str) -> Answer<bool> {
    Ok(sql.is_empty() || tx.session.attempt(sql)?.is_ok())
}

/// A trial is one transaction, in which a procedure may not commit.
fn take_commits_out_of_procedures(tx: &mut Tx, counter: &str) -> Answer<()> {
    let definitions: Vec<String> = tx.session.json(
        "SELECT coalesce(json_agg(pg_get_functiondef(oid)), '[]')::text FROM pg_catalog.pg_proc \
         WHERE prokind = 'p' AND prosrc ~* 'commit|rollback' AND pg_has_role(proowner, 'USAGE')",
    )?;
    for body in definitions
        .iter()
        .map(|definition| Body::of_function(definition))
        .filter(Body::commits)
    {
        tx.session
            .execute(&body.for_a_trial(counter, FIRST_LIMIT_OF_TURNS))?;
    }
    Ok(())
}

fn send_step(
    tx: &mut Tx,
    index: usize,
    step: &TrialStep,
    reading: &Reading,
    run: &mut Run,
) -> Answer<()> {
    if let Some(target) = &step.emptied_first {
        tx.session
            .batch(&delete_all(std::slice::from_ref(target)))?;
    }
    if step.ignores_foreign_keys {
        tx.session.batch("SELECT __sqlvouch.fire_triggers(false)")?;
    }
    let counter = format!("sqlvouch.turns_{index}");
    if step.statement.kind.runs_code()
        && (step.statement.kind == StatementKind::Call || !tx.catalog.card.functions.is_empty())
    {
        take_commits_out_of_procedures(tx, &counter)?;
    }
    let of_block = step
        .body
        .as_ref()
        .map(|(body, most)| step.statement.with_text(body.for_a_trial(&counter, *most)));
    let statement = of_block.as_ref().unwrap_or(&step.statement);
    match reading {
        Reading::Around(wanted, query) if *wanted == index => {
            run.readings.push(tx.session.draft_text(query)?);
            tx.session.run(statement)?;
            run.readings.push(tx.session.draft_text(query)?);
        }
        Reading::Around(..) | Reading::Nothing => tx.session.run(statement)?,
    }
    if step.ignores_foreign_keys {
        tx.session.batch("SELECT __sqlvouch.fire_triggers(true)")?;
    }
    if step.ends_transaction {
        tx.session.execute("SET CONSTRAINTS ALL IMMEDIATE")?;
    }
    Ok(())
}
