//! Statements in query files: prepared always, and run when they write.

use super::Stage;
use super::observe::{Watch, not_sent};
use super::session::{Answer, Fault};
use super::values::{Spread, invent};
use crate::card::name;
use crate::change::{Certainty, Observation, Outcome, ServerError, Transaction};
use crate::sql::split::split;
use crate::sql::{Statement, quote_literal};

const PREPARE: &str = "PREPARE sqlvouch_query AS ";
const UNTYPED_PARAMETER: &str = "42P18";

impl Stage {
    /// Has the server analyse a statement without running it. With a role, its grants are checked too.
    pub fn prepare(&mut self, statement: &Statement) -> Observation {
        if let Some(outcome) = not_sent(statement) {
            return Observation::of(outcome, &self.catalog.card);
        }
        let analysed = self.renew_session().and_then(|()| self.analyse(statement));
        match analysed.and_then(|()| self.plan(statement)) {
            Ok(()) => self.ran("rolled_back"),
            Err(Fault::Server(error)) if error.sqlstate == "42501" && self.catalog.role.is_some() => Observation {
                outcome: Outcome::Failed(ServerError::clone(&error)),
                ..self.refused(statement, &Fault::Server(error), "rolled_back")
            },
            Err(fault) => self.refused(statement, &fault, "rolled_back"),
        }
    }

    /// Leaves a data statement prepared as `sqlvouch_query`.
    fn analyse(&mut self, statement: &Statement) -> Answer<()> {
        let numbered = statement.numbered();
        if !statement.is_data_statement() {
            return self.session.parse(&numbered.sql);
        }
        self.session.batch("DEALLOCATE ALL")?;
        let mut types = vec!["unknown"; numbered.count];
        let mut prefix = PREPARE.to_owned();
        loop {
            let mut error = match self.session.execute(&format!("{prefix}{}", numbered.sql)) {
                Err(Fault::Server(error)) => error,
                other => return other,
            };
            // A driver may send the type that the server cannot infer, so that is no fault of the query.
            let untyped = error.message.rsplit_once('$').filter(|_| error.sqlstate == UNTYPED_PARAMETER);
            match untyped.and_then(|(_, number)| types.get_mut(number.parse::<usize>().ok()?.checked_sub(1)?)) {
                Some(parameter) if *parameter != "text" => *parameter = "text",
                _ => {
                    error.position = error
                        .position
                        .and_then(|at| at.checked_sub(prefix.len()))
                        .filter(|_| numbered.sql == statement.text);
                    return Err(Fault::Server(error));
                }
            }
            prefix = format!("PREPARE sqlvouch_query ({}) AS ", types.join(", "));
        }
    }

    fn execution(&mut self, value: impl Fn(&str) -> Option<String>) -> Answer<String> {
        let types: Vec<String> = self.session.json("SELECT __sqlvouch.parameter_types()")?;
        let values: Vec<String> = types.iter().map(|data_type| value(data_type).unwrap_or("NULL".into())).collect();
        Ok(if values.is_empty() {
            "EXECUTE sqlvouch_query".into()
        } else {
            format!("EXECUTE sqlvouch_query ({})", values.join(", "))
        })
    }

    /// Grants and the key behind `ON CONFLICT` are checked when a plan starts, which `EXPLAIN` does without running it.
    fn plan(&mut self, statement: &Statement) -> Answer<()> {
        let role = self.catalog.role.as_deref().map(|role| format!("SET LOCAL ROLE {}", name::quote(role)));
        if !statement.is_data_statement() || role.is_none() && !statement.contains("on conflict") {
            return Ok(());
        }
        let explain = format!("EXPLAIN {}", self.execution(|_| None)?);
        let planned = self
            .session
            .batch(&format!("BEGIN; {}", role.unwrap_or_default()))
            .and_then(|()| self.session.execute(&explain));
        self.session.batch("ROLLBACK")?;
        match planned {
            // Any other error may come from the nulls that stand for its parameters.
            Err(Fault::Server(error)) if !["42501", "42P10"].contains(&error.sqlstate.as_str()) => Ok(()),
            other => other,
        }
    }

    /// Runs a statement of a query file on the synthetic rows, and rolls it back.
    pub fn rehearse_query(&mut self, statement: &Statement) -> Observation {
        let prepared = self.prepare(statement);
        if !matches!(prepared.outcome, Outcome::Ran) || prepared.run.is_none() {
            return prepared;
        }
        if statement.numbered().count == 0 {
            // Upkeep cannot be rolled back, and the next query must not see it.
            if statement.is_maintenance() {
                return prepared;
            }
            let transaction = Transaction { statements: vec![statement.clone()], wrapped: false, rolls_back: true };
            let observed = self.rehearse_transaction(&transaction, Certainty::Known).0.pop();
            // The application makes its settings before it sends a query.
            let lacks_setting = |seen: &Observation| {
                seen.run
                    .as_ref()
                    .and_then(|run| run.message.as_ref())
                    .is_some_and(|message| message.starts_with(ServerError::UNSET_SETTING))
            };
            return observed.filter(|seen| !lacks_setting(seen)).unwrap_or(prepared);
        }
        if !statement.is_data_statement() {
            return prepared;
        }
        let (catalog, contents) = (self.catalog.clone(), self.contents.clone());
        let observed = self.run_with_invented_values(statement);
        let _ = self.session.batch("ROLLBACK");
        (self.catalog, self.contents) = (catalog, contents);
        match observed {
            Ok(observation) => observation,
            Err(Fault::Server(error)) if !self.fails_on_any_rows(statement, &error, &self.catalog.card) => prepared,
            Err(fault) => self.refused(statement, &fault, "rolled_back"),
        }
    }

    fn run_with_invented_values(&mut self, statement: &Statement) -> Answer<Observation> {
        let card = self.card();
        let mut values = Vec::new();
        let types: Vec<String> = self.session.json("SELECT __sqlvouch.parameter_types()")?;
        for data_type in &types {
            values.push(
                invent(&card, data_type, Spread::default()).map_or("NULL".into(), |value| format!("({value})::text")),
            );
        }
        // `EXECUTE` takes constants only.
        let values: Vec<Option<String>> = self
            .session
            .json(&format!("SELECT to_json(ARRAY[{}]::text[]) FROM (SELECT 1 AS n) invented", values.join(", ")))?;
        let execution = self.execution(|wanted| {
            let position = types.iter().position(|data_type| data_type == wanted)?;
            values.get(position)?.as_deref().map(quote_literal)
        })?;
        let execution = split(&execution)
            .ok()
            .and_then(|mut statements| statements.pop())
            .ok_or(Fault::Lost("its parameters cannot be invented".into()))?;
        self.session.batch("BEGIN")?;
        self.observe(
            &Statement { path: statement.path.clone(), line: statement.line, ..execution },
            &mut Watch::default(),
        )
    }

    /// Applies what a query file sets up for its other queries, such as a temporary table.
    pub fn begin_query_file<'a>(&mut self, statements: impl Iterator<Item = &'a Statement>) {
        let _ = self.reset_session();
        for statement in
            statements.filter(|statement| statement.creates_temporary_table() && not_sent(statement).is_none())
        {
            let _ = self.session.execute(&statement.text.replace("ON COMMIT DROP", ""));
        }
    }
}
