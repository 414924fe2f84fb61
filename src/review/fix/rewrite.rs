//! Chooses, for a statement that makes others wait, the plan that has the same result and does not.

use super::batches::derived_name;
use super::{backfill, phases, retype};
use crate::card::Card;
use crate::card::name::{self, qualified_sql};
use crate::ledger::code;
use crate::observation::Observation;
use crate::project::tools::Step;
use crate::rehearsal::snapshot::{Snapshot, TableSnapshot};
use crate::sql::token::{self, Token};
use crate::sql::{Statement, StatementKind};

/// Its parts are in the order in which they run.
#[derive(Default)]
pub struct Rewrite {
    /// Preparation that the application does not notice. It may come before earlier statements of the transaction.
    pub ahead: Vec<Step>,
    /// `first` and `last` are quick, and share a transaction with their neighbours.
    pub first: Vec<String>,
    pub long_work: Vec<Step>,
    pub last: Vec<String>,
    /// Each runs alone, once the statement's transaction has committed.
    pub afterwards: Vec<String>,
    /// These end the migration.
    pub closing: Vec<String>,
    pub deploy_before_closing: Option<String>,
    /// Sentences for whoever runs it.
    pub cautions: Vec<String>,
}

/// What the whole migration was seen to leave.
pub struct Surroundings<'a> {
    pub start_of_file: &'a Card,
    pub end_of_file: &'a Card,
    pub snapshot: Option<&'a Snapshot>,
}

impl Surroundings<'_> {
    pub fn table(&self, name: &str) -> Option<&TableSnapshot> {
        self.snapshot?.get(name)
    }
}

/// Whether its plan writes rows or needs more than the card, so that it is compared with a run of the original.
pub fn needs_snapshots(statement: &Statement, observation: &Observation) -> bool {
    statement.kind.is_plain_write()
        || statement.contains("partition")
        || observation.uses.iter().any(|usage| usage.rewritten)
        || retype::applies(statement, observation)
}

pub fn rewrite(statement: &Statement, observation: &Observation, around: &Surroundings) -> Option<Rewrite> {
    let only = |step| Some(Rewrite { long_work: vec![step], ..Rewrite::default() });
    if statement.starts_with("reindex table") || statement.starts_with("reindex index") {
        let (head, rest) = statement.text.split_at(statement.tokens[1].span.end);
        return only(Step::alone(format!("{head} CONCURRENTLY{rest}")));
    }
    // Its own locks are harmless, so it only has to leave the transaction that holds the others.
    if observation.locks.iter().all(|lock| !lock.mode.blocks_writes() || lock.since.is_some())
        && statement.contains("validate constraint")
    {
        return only(Step::wrapped(vec![statement.text.clone()]));
    }
    if statement.kind.is_plain_write() {
        backfill::plan(statement, observation, around)
    } else if statement.contains("attach partition") || statement.contains("partition of") {
        with_partition_checks(statement, observation, around)
    } else if acts_off_the_card(statement, &observation.before)
        || observation.uses.iter().any(|usage| usage.rows_written() > 0)
    {
        None
    } else if retype::applies(statement, observation) {
        retype::plan(statement, observation, around)
    } else {
        phases::plan(statement, observation)
    }
}

/// Whether it does what the card does not show, or may do otherwise in production. A rewrite from the card would lose that.
fn acts_off_the_card(statement: &Statement, card: &Card) -> bool {
    const WRITES: [&str; 3] = ["insert into", "delete from", "merge into"];
    const DECIDES: [&str; 5] = ["perform", "select", "then", "loop", "exception"];
    const NOT_ON_THE_CARD: [&str; 8] =
        ["comment on", "grant", "revoke", "owner to", "tablespace", "statistics", "storage", "cluster"];
    let is_code = statement.kind.runs_code() || statement.kind == StatementKind::Query;
    if !is_code && !statement.kind.defines() {
        return true;
    }
    let tokens = if is_code { tokens_of_code(statement, card) } else { statement.tokens.clone() };
    // `ON UPDATE CASCADE` is part of a foreign key.
    let updates = tokens.windows(2).any(|pair| pair[1].is("update") && !pair[0].is("on"));
    let has_one_of = |all: &[&str]| all.iter().any(|words| token::contains(&tokens, words));
    updates
        || has_one_of(&WRITES)
        || has_one_of(&NOT_ON_THE_CARD)
        || is_code && (has_one_of(&DECIDES) || has_one_of(&["from"]))
}

/// Those of a block or a call after its first word, of the functions that it names, and of the SQL in their strings.
fn tokens_of_code(statement: &Statement, card: &Card) -> Vec<Token> {
    let opened = |tokens: &[Token]| token::open_strings(&token::open_strings(tokens));
    let mut tokens = opened(&statement.tokens[1..]);
    let mut entered = Vec::new();
    let mut position = 0;
    while let Some(name) = tokens.get(position).map(|token| token.value.clone()) {
        for (signature, function) in card.functions_named(&name) {
            if !entered.contains(&signature) {
                entered.push(signature);
                tokens.extend(opened(&token::scan(&function.definition).tokens));
            }
        }
        position += 1;
    }
    tokens
}

/// The server reads neither a new partition nor the default one if a valid check shows where their rows belong.
fn with_partition_checks(statement: &Statement, observation: &Observation, around: &Surroundings) -> Option<Rewrite> {
    let was_one = |name: &str| observation.before.relation(name).is_some_and(|table| table.partition_of.is_some());
    let (partition, _) =
        observation.after.tables.iter().find(|(name, table)| table.partition_of.is_some() && !was_one(name))?;
    let condition = around.table(partition)?.partition_check.as_ref()?;
    let check = name::sql(&derived_name(&name::last_part(partition), "bounds"));
    let mut rewrite = Rewrite { last: vec![statement.text.clone()], ..Rewrite::default() };
    for usage in observation.uses.iter().filter(|usage| usage.is_long_work()) {
        let table = qualified_sql(&usage.table);
        let mut condition = condition.clone();
        if *usage.table != **partition {
            condition = format!("NOT ({condition})");
            let (default, partition) = (code(&usage.table), code(partition));
            rewrite
                .cautions
                .push(format!("While {default} is validated, it refuses the rows that belong in {partition}."));
        }
        rewrite.ahead.extend([
            Step::wrapped(vec![format!("ALTER TABLE {table} ADD CONSTRAINT {check} CHECK ({condition}) NOT VALID")]),
            Step::wrapped(vec![format!("ALTER TABLE {table} VALIDATE CONSTRAINT {check}")]),
        ]);
        rewrite.last.push(format!("ALTER TABLE {table} DROP CONSTRAINT {check}"));
    }
    Some(rewrite)
}
