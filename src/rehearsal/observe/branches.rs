//! Rehearses the branches of a statement's code that production may take, and that no run takes by itself.

use super::statement::{Watch, observe_as_it_is, ran};
use crate::analysis::inner::inner_statements;
use crate::engine::session::{Answer, SessionError};
use crate::observation::{CodeStep, Ending, Lock, Observation, ServerError};
use crate::rehearsal::rows::seed::recount;
use crate::rehearsal::scope::Tx;
use crate::rehearsal::{Sandbox, rows};
use crate::sql::bind::bind_statement;
use crate::sql::plpgsql::{Body, Effect, Step, Visits};
use crate::sql::{Clause, Statement, StatementKind};

#[derive(Default)]
struct Branches {
    forced: Vec<(CodeStep, Observation)>,
    unseen: Vec<(CodeStep, Option<ServerError>)>,
}

/// A `DO` block, or a function that the statement calls.
struct Code {
    body: Body,
    is_a_function: bool,
    /// The statement calls it, but only for the rows that it finds.
    may_go_uncalled: bool,
}

type Outcome = Result<Observation, Box<ServerError>>;

fn visits(observation: &Observation) -> Visits {
    Visits::from_notices(
        observation
            .notices
            .iter()
            .map(|notice| notice.message.as_str()),
    )
}

/// What the statement does, by itself and on each branch that it leaves untaken.
pub fn observe(tx: &mut Tx, statement: &Statement, watch: &mut Watch) -> Answer<Observation> {
    if statement.kind == StatementKind::Setting && watch.activity.is_none() {
        tx.session.run(statement)?;
        return Ok(ran(tx, Ending::RolledBack));
    }
    let branches = rehearse_branches(tx, statement, watch)?;
    let mut observation = observe_as_it_is(tx, statement, watch)?;
    for lock in &watch.of_forced_branches {
        if observation
            .locks
            .iter()
            .all(|own| own.relation != lock.relation || own.mode < lock.mode)
        {
            observation
                .locks
                .retain(|own| own.relation != lock.relation);
            observation.locks.push(lock.clone());
        }
    }
    let taken = branches
        .forced
        .iter()
        .flat_map(|(_, forced)| &forced.locks)
        .filter(|lock| lock.since.is_none());
    watch.of_forced_branches.extend(taken.map(|lock| Lock {
        since: Some(statement.place()),
        ..lock.clone()
    }));
    Ok(Observation {
        forced_branches: branches.forced,
        unseen_steps: branches.unseen,
        ..observation
    })
}

/// The transaction stands just before the statement. Only the counters show afterwards that it ran.
fn rehearse_branches(tx: &mut Tx, statement: &Statement, watch: &mut Watch) -> Answer<Branches> {
    let mut branches = Branches::default();
    for code in branching_code(tx, statement) {
        watch.activity = None;
        // If it fails, so does the statement itself, and that is what there is to say.
        if let Ok(plain) = observe_variant(tx, statement, &code, code.body.announcing(), watch)? {
            force_untaken_steps(tx, statement, &code, visits(&plain), watch, &mut branches)?;
        }
    }
    Ok(branches)
}

fn branching_code(sandbox: &Sandbox, statement: &Statement) -> Vec<Code> {
    let card = &sandbox.catalog.card;
    let mut all = Vec::from_iter(Body::of_block(statement).map(|body| Code {
        body,
        is_a_function: false,
        may_go_uncalled: false,
    }));
    if !card.functions.is_empty()
        && (statement.kind.runs_code() || statement.kind == StatementKind::Query)
    {
        let bound = bind_statement(statement, card, &sandbox.search_path).and_then(Result::ok);
        let called = inner_statements(statement, bound.as_ref(), card, &sandbox.search_path).called;
        let depends_on_rows = statement.has_any(&[Clause::From, Clause::Where, Clause::Case]);
        let named = bound
            .iter()
            .filter(|_| depends_on_rows)
            .flat_map(|bound| &bound.functions);
        let without_overloads = named.filter(|name| card.functions_named(name).count() == 1);
        let certain: Vec<_> = without_overloads
            .flat_map(|name| card.functions_named(name))
            .collect();
        all.extend(called.iter().map(|signature| Code {
            body: Body::of_function(&card.functions[signature].definition),
            is_a_function: true,
            may_go_uncalled: certain.iter().any(|(own, _)| *own == signature),
        }));
    }
    all.retain(
        |Code {
             body,
             may_go_uncalled,
             ..
         }| {
            let may_be_missed = |step: &Step| {
                body.may_go_unseen(step)
                    || body.loops_around(step).next().is_some()
                    || body.handlers_over(step).next().is_some()
                    || *may_go_uncalled && step.effect == Effect::MayDoAnything
            };
            body.steps
                .iter()
                .any(|step| body.decides_what_changes(step) && may_be_missed(step))
                || body.steps_that_pick_sql().next().is_some()
        },
    );
    all
}

fn force_untaken_steps(
    tx: &mut Tx,
    statement: &Statement,
    code: &Code,
    plain: Visits,
    watch: &Watch,
    branches: &mut Branches,
) -> Answer<()> {
    let body = &code.body;
    let shown = |step: &Step| CodeStep {
        line: if code.is_a_function {
            statement.line
        } else {
            body.line_of(step, statement)
        },
        text: body.first_line_of(step).to_owned(),
    };
    branches
        .unseen
        .extend(body.steps_that_pick_sql().map(|step| (shown(step), None)));
    if plain.is_empty() {
        // The statement did not come to call this function.
        let unseen = body
            .steps
            .iter()
            .find(|step| code.may_go_uncalled && step.effect == Effect::MayDoAnything);
        branches
            .unseen
            .extend(unseen.map(|step| (shown(step), None)));
        return Ok(());
    }
    // The runs so far, each with the variant that it was of. The plain one has none, and one that failed has no visits.
    let mut runs: Vec<(Option<String>, Option<Visits>)> = vec![(None, Some(plain))];
    for step in body
        .steps
        .iter()
        .filter(|step| body.decides_what_changes(step))
    {
        if runs
            .iter()
            .flat_map(|(_, visits)| visits)
            .any(|visits| visits.has_run(step))
        {
            continue;
        }
        let variant = body.leading_to(step);
        if let Some(sql) = variant
            .clone()
            .filter(|_| runs.iter().all(|(tried, _)| *tried != variant))
        {
            let outcome = observe_variant(tx, statement, code, sql, watch)?;
            runs.push((variant.clone(), outcome.as_ref().ok().map(visits)));
            match outcome {
                Ok(observation) if visits(&observation).has_run(step) => {
                    branches.forced.push((shown(step), observation))
                }
                // The condition is there to keep it from making what exists.
                Err(error) if !error.is_about_a_duplicate() => {
                    branches.unseen.push((shown(step), Some(*error)))
                }
                Ok(_) | Err(_) => {}
            }
        }
        let own = runs
            .iter()
            .find(|(tried, _)| *tried == variant)
            .and_then(|(_, visits)| visits.as_ref());
        let is_missed =
            own.is_some_and(|visits| !visits.has_run(step) && !body.is_turned_away(step, visits));
        // A write is judged by its text, wherever it stands.
        if is_missed && step.effect == Effect::MayDoAnything {
            branches.unseen.push((shown(step), None));
        }
    }
    Ok(())
}

/// Runs the statement with this text for its code, and takes that back. It gets the roles that it misses, and where the
/// invented rows are in its way, it runs without them.
fn observe_variant(
    tx: &mut Tx,
    statement: &Statement,
    code: &Code,
    sql: String,
    watch: &Watch,
) -> Answer<Outcome> {
    let (definition, statement) = if code.is_a_function {
        (Some(sql), statement.clone())
    } else {
        (None, statement.with_text(sql))
    };
    let mut earlier_errors: Vec<Box<ServerError>> = Vec::new();
    loop {
        let observed = tx.undone(|tx| {
            prepare_variant(tx, definition.as_deref(), &earlier_errors)?;
            observe_as_it_is(tx, &statement, &mut watch.for_another_run())
        });
        let Err(SessionError::Refused(error)) = observed else {
            return observed.map(Ok);
        };
        let is_emptied = earlier_errors
            .iter()
            .any(|earlier| earlier.missing_role().is_none());
        let can_be_cured =
            error.missing_role().is_some() || error.may_depend_on_rows() && !is_emptied;
        if !can_be_cured || earlier_errors.contains(&error) {
            return Ok(Err(error));
        }
        earlier_errors.push(error);
    }
}

fn prepare_variant(
    tx: &mut Tx,
    definition: Option<&str>,
    earlier_errors: &[Box<ServerError>],
) -> Answer<()> {
    for error in earlier_errors {
        if tx.stub_role(error)?.is_none() {
            let tables = tx.seeded_tables();
            tx.session.batch(&rows::delete_all(&tables))?;
            recount(tx, &tables)?;
        }
    }
    if let Some(definition) = definition {
        tx.session.execute(definition)?;
    }
    if definition.is_some() || !earlier_errors.is_empty() {
        tx.refresh_card()?;
    }
    Ok(())
}
