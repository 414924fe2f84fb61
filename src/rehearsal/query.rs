//! Statements in query files: prepared always, and run when they write.

use super::Sandbox;
use super::catalog::PREPARED;
use super::observe::Watch;
use super::refusal::not_sent;
use super::session::{Answer, SessionError};
use super::values::{Spread, invent};
use crate::card::name;
use crate::error::Result;
use crate::observation::{Ending, Observation, Outcome, ServerError, SqlState};
use crate::sql::bind::bind_statement;
use crate::sql::script::{Certainty, Transaction};
use crate::sql::split::split;
use crate::sql::{Clause, Statement, quote_literal};

const PREPARED_AT_ONCE: usize = 100;
/// A longer statement may nest deeply enough to crash the engine, and then it must be clear which one did.
const LONGEST_TO_SEND_WITH_OTHERS: usize = 2000;

impl Sandbox {
    /// Applies what a query file sets up for its other queries, such as a temporary table.
    pub fn begin_query_file<'a>(
        &mut self,
        statements: impl Iterator<Item = &'a Statement>,
    ) -> Result<()> {
        // If one of these fails, so does the statement when its own turn comes, and with the same cause.
        let _ = self.reset_session();
        for statement in statements {
            if statement.creates_temporary_table() && not_sent(statement).is_none() {
                // The file's other queries run in the same transaction in the application, and each in its own here.
                let _ = self.session.execute(&statement.without_on_commit_drop());
            }
        }
        self.session.check_machine()
    }

    /// Has the server analyse each statement without running it. With a role, its grants are checked too.
    pub fn prepare(&mut self, statements: &[&Statement]) -> Result<Vec<Observation>> {
        let mut observations = Vec::new();
        for (statement, observation) in statements.iter().zip(self.prepare_together(statements)?) {
            observations.push(observation.map_or_else(|| self.prepare_alone(statement), Ok)?);
        }
        Ok(observations)
    }

    /// Sends those that need nothing more, without a wait for each answer. One that was not sent, or not taken, has no
    /// observation: `prepare_alone` gives that.
    pub fn prepare_together(
        &mut self,
        statements: &[&Statement],
    ) -> Result<Vec<Option<Observation>>> {
        let is_plain = |statement: &Statement| {
            let is_short = statement.text.len() <= LONGEST_TO_SEND_WITH_OTHERS;
            statement.kind.is_data()
                && is_short
                && not_sent(statement).is_none()
                && !self.needs_a_plan(statement)
        };
        let plain: Vec<usize> = (0..statements.len())
            .filter(|position| is_plain(statements[*position]))
            .collect();
        let mut observations = vec![None; statements.len()];
        for positions in plain.chunks(PREPARED_AT_ONCE) {
            let text = |position: &usize| {
                format!(
                    "PREPARE {PREPARED}_{position} AS {}",
                    statements[*position].numbered().sql
                )
            };
            let successes = self.reconnect_if_needed().and_then(|()| {
                self.session.send_with_next("DEALLOCATE ALL");
                self.session
                    .execute_each(&positions.iter().map(text).collect::<Vec<_>>())
            });
            // Without an engine, each of them says so when it is sent alone.
            for (position, is_taken) in positions.iter().zip(successes.unwrap_or_default()) {
                if is_taken {
                    observations[*position] = Some(self.ran(Ending::RolledBack));
                }
            }
        }
        self.session.check_machine()?;
        Ok(observations)
    }

    pub fn prepare_alone(&mut self, statement: &Statement) -> Result<Observation> {
        let observation =
            self.prepare_query(statement.explained_and_run().as_ref().unwrap_or(statement));
        self.session.check_machine()?;
        Ok(observation)
    }

    /// Runs a statement of a query file on the invented rows, and rolls it back.
    pub fn rehearse_query(&mut self, statement: &Statement) -> Result<Observation> {
        let observation =
            self.run_query(statement.explained_and_run().as_ref().unwrap_or(statement));
        self.session.check_machine()?;
        Ok(observation)
    }

    /// Runs a write of a query file with invented values, rolls it back, and returns the server's error if there is one.
    pub fn error_of_write(&mut self, statement: &Statement) -> Result<Option<ServerError>> {
        let prepared = self
            .reconnect_if_needed()
            .and_then(|()| self.analyse(statement));
        let execution = prepared.and_then(|()| self.execution_with_invented_values());
        let mut error = None;
        if let Ok(execution) = execution {
            if let Err(SessionError::Refused(refusal)) = self
                .session
                .batch("BEGIN")
                .and_then(|()| self.session.execute(&execution))
            {
                error = Some(*refusal);
            }
            // Without an engine there is nothing to roll back.
            let _ = self.session.batch("ROLLBACK");
        }
        self.session.check_machine()?;
        Ok(error)
    }

    fn prepare_query(&mut self, statement: &Statement) -> Observation {
        if let Some(outcome) = not_sent(statement) {
            return Observation::of(outcome, &self.catalog.card);
        }
        let analysed = self
            .reconnect_if_needed()
            .and_then(|()| self.analyse(statement));
        let Err(error) = analysed.and_then(|()| self.start_plan(statement)) else {
            return self.ran(Ending::RolledBack);
        };
        let mut observation = self.refused(statement, &error, Ending::RolledBack);
        if let SessionError::Refused(error) = error
            && error.sqlstate == SqlState::INSUFFICIENT_PRIVILEGE
            && self.catalog.role.is_some()
        {
            observation.outcome = Outcome::Failed(*error);
        }
        observation
    }

    /// Leaves a data statement prepared as `PREPARED`.
    pub(super) fn analyse(&mut self, statement: &Statement) -> Answer<()> {
        let numbered = statement.numbered();
        if !statement.kind.is_data() {
            return self.session.parse(&numbered.sql);
        }
        self.session.batch("DEALLOCATE ALL")?;
        let mut types = vec!["unknown"; numbered.count];
        let mut prefix = format!("PREPARE {PREPARED} AS ");
        loop {
            let mut error = match self.session.execute(&format!("{prefix}{}", numbered.sql)) {
                Err(SessionError::Refused(error)) => error,
                other => return other,
            };
            // A driver may send the type that the server cannot infer, so that is no fault of the query.
            if let Some(parameter) =
                untyped_parameter(&error).and_then(|index| types.get_mut(index))
                && *parameter != "text"
            {
                *parameter = "text";
                prefix = format!("PREPARE {PREPARED} ({}) AS ", types.join(", "));
                continue;
            }
            let is_sent_as_written = numbered.sql == statement.text;
            error.position = match error.position {
                Some(position) if is_sent_as_written => position.checked_sub(prefix.len()),
                _ => None,
            };
            return Err(SessionError::Refused(error));
        }
    }

    /// Grants and the key behind `ON CONFLICT` are checked when a plan starts, which `EXPLAIN` does without running it.
    fn needs_a_plan(&self, statement: &Statement) -> bool {
        statement.kind.is_data()
            && (self.catalog.role.is_some() || statement.has(Clause::OnConflict))
    }

    fn start_plan(&mut self, statement: &Statement) -> Answer<()> {
        if !self.needs_a_plan(statement) {
            return Ok(());
        }
        let set_role = self
            .catalog
            .role
            .as_deref()
            .map(|role| format!("SET LOCAL ROLE {}", name::quote(role)));
        let nulls = vec![None; self.parameter_types()?.len()];
        let begun = self
            .session
            .batch(&format!("BEGIN; {}", set_role.unwrap_or_default()));
        let planned = begun.and_then(|()| {
            self.session
                .execute(&format!("EXPLAIN {}", execution(PREPARED, &nulls)))
        });
        self.session.batch("ROLLBACK")?;
        let looked_for = [
            SqlState::INSUFFICIENT_PRIVILEGE,
            SqlState::INVALID_COLUMN_REFERENCE,
        ];
        match planned {
            // Any other error may come from the nulls that stand for its parameters.
            Err(SessionError::Refused(error)) if !error.is_one_of(&looked_for) => Ok(()),
            other => other,
        }
    }

    fn run_query(&mut self, statement: &Statement) -> Observation {
        let prepared = self.prepare_query(statement);
        // Upkeep cannot be rolled back, and the next query must not see it.
        if !matches!(prepared.outcome, Outcome::Ran)
            || prepared.run.is_none()
            || statement.is_maintenance()
        {
            return prepared;
        }
        let numbered = statement.numbered();
        if numbered.count == 0 && numbered.sql == statement.text {
            let transaction = Transaction {
                rolls_back: true,
                ..Transaction::alone(statement.clone())
            };
            let (mut observations, _) = self.rehearse_transaction(&transaction, Certainty::Known);
            return match observations.pop() {
                Some(observed)
                    if !lacks_a_setting(&observed)
                        && !self.fails_by_values(statement, &observed) =>
                {
                    observed
                }
                _ => prepared,
            };
        }
        if !statement.kind.is_data() {
            return prepared;
        }
        let catalog = self.catalog.clone();
        let contents = self.contents.clone();
        let observed = self.run_with_invented_values(statement);
        // Without an engine, the next statement is held.
        let _ = self.session.batch("ROLLBACK");
        self.catalog = catalog;
        self.contents = contents;
        match observed {
            Ok(observation) => observation,
            Err(SessionError::Refused(error))
                if !self.fails_on_any_rows(statement, &error, &self.card()) =>
            {
                prepared
            }
            Err(error) => self.refused(statement, &error, Ending::RolledBack),
        }
    }

    /// Whether an error, such as a division by zero, comes from what the statement read in our tables. The planner computes
    /// constants, so an error in those shows without any rows.
    fn fails_by_values(&mut self, statement: &Statement, observed: &Observation) -> bool {
        let sqlstate = observed.run.as_ref().and_then(|run| run.sqlstate);
        if matches!(observed.outcome, Outcome::Ran)
            || !sqlstate.is_some_and(|state| state.is_in(&["21", "22"]))
        {
            return false;
        }
        let Some(Ok(bound)) = bind_statement(statement, &self.catalog.card, &self.search_path)
        else {
            return false;
        };
        let is_written = |source| bound.writes().any(|(_, write)| write.target == source);
        let mut sources = bound.blocks.iter().flat_map(|block| &block.sources);
        sources.any(|source| bound.table_of(*source).is_some() && !is_written(*source))
            && self
                .session
                .execute(&format!("EXPLAIN {}", statement.text))
                .is_ok()
    }

    fn run_with_invented_values(&mut self, statement: &Statement) -> Answer<Observation> {
        let execution = split(&self.execution_with_invented_values()?)
            .unwrap_or_default()
            .pop();
        let execution = execution.ok_or(SessionError::Lost(
            "its parameters cannot be invented".into(),
        ))?;
        self.session.batch("BEGIN")?;
        let placed = Statement {
            path: statement.path.clone(),
            line: statement.line,
            ..execution
        };
        self.observe(&placed, &mut Watch::default())
    }

    fn parameter_types(&mut self) -> Answer<Vec<String>> {
        self.session.json("SELECT __sqlvouch.parameter_types()")
    }

    /// The statement that runs `PREPARED`.
    pub(super) fn execution_with_invented_values(&mut self) -> Answer<String> {
        Ok(execution(PREPARED, &self.invented_parameters()?))
    }

    /// A value for each parameter of `PREPARED`.
    pub(super) fn invented_parameters(&mut self) -> Answer<Vec<Option<String>>> {
        let card = self.card();
        let as_text = |data_type: &String| match invent(&card, data_type, Spread::default()) {
            Some(value) => format!("({value})::text"),
            None => "NULL".to_owned(),
        };
        let expressions: Vec<String> = self.parameter_types()?.iter().map(as_text).collect();
        // `EXECUTE` takes constants only.
        let query = format!(
            "SELECT to_json(ARRAY[{}]::text[]) FROM (SELECT 1 AS n) invented",
            expressions.join(", ")
        );
        self.session.json(&query)
    }
}

pub(super) fn execution(prepared: &str, values: &[Option<String>]) -> String {
    if values.is_empty() {
        return format!("EXECUTE {prepared}");
    }
    let constants: Vec<String> = values
        .iter()
        .map(|value| value.as_deref().map_or("NULL".into(), quote_literal))
        .collect();
    format!("EXECUTE {prepared} ({})", constants.join(", "))
}

/// Its index from zero, read from "could not determine data type of parameter $2".
fn untyped_parameter(error: &ServerError) -> Option<usize> {
    if error.sqlstate != SqlState::INDETERMINATE_DATATYPE {
        return None;
    }
    error
        .message
        .rsplit_once('$')?
        .1
        .parse::<usize>()
        .ok()?
        .checked_sub(1)
}

/// The application makes its settings before it sends a query, so this is no fault of the query.
fn lacks_a_setting(observation: &Observation) -> bool {
    let Some(run) = &observation.run else {
        return false;
    };
    let (Some(sqlstate), Some(message)) = (run.sqlstate, &run.message) else {
        return false;
    };
    ServerError::new(sqlstate, message).is_unset_setting()
}
