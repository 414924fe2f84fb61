//! A seed or a script may be meant for another database, so its failure is not a finding.

use super::{Observed, ObservedStatement, Rehearsal};
use crate::error::Result;
use crate::ledger::code;
use crate::observation::Outcome;
use crate::review::Effect;
use crate::sql::script::Submission;

pub fn rehearse(
    scripts: &[Submission],
    rehearsal: &mut Rehearsal,
    observed: &mut Observed,
) -> Result<()> {
    let has_open_gap = !observed.schema.open_gaps.is_empty();
    for Submission {
        source,
        purpose,
        script,
    } in scripts
    {
        observed.record_sending(source, rehearsal.card());
        let mut statements = rehearsal.run(script, *purpose)?;
        let first = statements
            .iter()
            .find_map(|one| Some((&one.observation.outcome, obstacle(one, has_open_gap)?)));
        // What only meets a limit of ours may well be meant for this database, so it stays held.
        let first = first.filter(
            |(outcome, _)| !matches!(outcome, Outcome::Stopped(stop) if stop.is_about_a_limit),
        );
        if let Some((_, obstacle)) = first {
            let reason = format!(
                "it is no migration or query file, and it cannot run on the rebuilt schema: {obstacle}"
            );
            observed
                .remarks
                .not_reviewed(&source.path, Effect::Neutral, reason);
            // That it would touch the server holds on any schema.
            statements.retain(|one| one.statement.server_access().is_some());
        } else if statements.is_empty() {
            observed.remarks.pass(&source.path);
        }
        observed.statements.extend(statements);
    }
    Ok(())
}

fn obstacle(one: &ObservedStatement, has_open_gap: bool) -> Option<String> {
    let line = one.statement.line;
    match &one.observation.outcome {
        Outcome::Failed(error) => Some(format!(
            "line {line} gives {} ({})",
            code(&error.message),
            error.sqlstate
        )),
        Outcome::Stopped(stop) => Some(format!(
            "line {line} is held: {}",
            stop.text.trim_end_matches('.')
        )),
        Outcome::Ran | Outcome::Withheld => has_open_gap.then(|| "the history has a gap".into()),
    }
}
