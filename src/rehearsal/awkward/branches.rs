//! Which steps of a `DO` block run, and the rows that lead it into more of them.

use super::course::{End, Lookout};
use super::oddity::{Oddity, ROWS_FOR_ODDITIES, planting};
use super::search::Search;
use crate::error::Result;
use crate::rehearsal::Sandbox;
use crate::rehearsal::session::{Answer, SessionError};
use crate::sql::Statement;
use crate::sql::body::Body;

const ANNOUNCEMENT: &str = "sqlvouch step ";

/// The body of a `DO` block in which some DDL or write may not run.
pub fn branching_body(statement: &Statement) -> Option<Body> {
    Body::of_block(statement)
        .filter(|body| body.has_branches && body.steps.iter().any(|step| step.changes_something))
}

impl Sandbox {
    /// Returns the numbers of the steps that ran.
    pub(super) fn run_announcing_steps(&mut self, body: &Body) -> Answer<Vec<usize>> {
        self.session
            .batch("SET LOCAL client_min_messages = notice")?;
        self.session.take_notices();
        self.session.execute(&body.announcing_steps(ANNOUNCEMENT))?;
        let notices = self.session.take_notices();
        Ok(notices
            .iter()
            .filter_map(|notice| notice.message.strip_prefix(ANNOUNCEMENT)?.parse().ok())
            .collect())
    }

    /// The DDL and the writes that a block would not reach if it ran now, each with its line. Call it in a transaction,
    /// which it leaves as it was but for the counters. `None` for any other statement.
    pub(in crate::rehearsal) fn untaken_steps(
        &mut self,
        statement: &Statement,
    ) -> Answer<Option<Vec<(usize, String)>>> {
        let Some(body) = branching_body(statement) else {
            return Ok(None);
        };
        let timeout = crate::rehearsal::session::STATEMENT_TIMEOUT.as_millis();
        self.session.batch(&format!(
            "SAVEPOINT sqlvouch_branches; SET LOCAL statement_timeout = {timeout}"
        ))?;
        let taken = self.run_announcing_steps(&body);
        if let Err(SessionError::Lost(reason)) = taken {
            return Err(SessionError::Lost(reason));
        }
        self.session
            .batch("ROLLBACK TO sqlvouch_branches; RELEASE sqlvouch_branches; SELECT __sqlvouch.forget_statistics()")?;
        // If it fails, so does the statement itself, and that is what there is to say.
        let Ok(taken) = taken else {
            return Ok(Some(Vec::new()));
        };
        let steps = body
            .steps
            .iter()
            .enumerate()
            .filter(|(number, step)| step.changes_something && !taken.contains(number));
        Ok(Some(
            steps
                .map(|(_, step)| body.line_of(step, statement))
                .map(|(line, text)| (line, text.to_owned()))
                .collect(),
        ))
    }
}

impl Search<'_, '_> {
    /// An oddity is kept if with it the blocks take a step more, and none less.
    pub fn keep_rows_for_branches(&mut self, oddities: &[Oddity]) -> Result<()> {
        let branching = self
            .course
            .legs
            .iter()
            .filter_map(|leg| Some((leg, branching_body(&leg.statement)?)));
        let mut steps = 0;
        let mut consulted = Vec::new();
        for (leg, body) in branching {
            steps += body
                .steps
                .iter()
                .filter(|step| step.changes_something)
                .count();
            let tables = leg.mentions.tables.iter();
            consulted.extend(
                tables
                    .filter(|table| body.consults.contains(&crate::card::name::last_part(table)))
                    .cloned(),
            );
        }
        if consulted.is_empty() {
            return Ok(());
        }
        let mut taken = self.run("", &Lookout::Branches)?.steps_taken;
        let mut kept: Vec<&Oddity> = Vec::new();
        for oddity in oddities
            .iter()
            .filter(|oddity| consulted.contains(&oddity.table) && oddity.companions.is_empty())
        {
            if taken.len() >= steps || kept.len() * 2 >= ROWS_FOR_ODDITIES {
                break;
            }
            kept.push(oddity);
            let run = self.run(&planting(&kept), &Lookout::Branches)?;
            let takes_more = run.steps_taken.len() > taken.len()
                && taken.iter().all(|step| run.steps_taken.contains(step));
            if matches!(run.end, End::Passed) && takes_more {
                taken = run.steps_taken;
            } else {
                kept.pop();
            }
        }
        let planted = self.sandbox.session.batch(&planting(&kept));
        self.sandbox.session.conclude(planted)
    }
}
