//! Divides a migration into transactions that hold no strong lock during long work.

use super::Original;
use super::comments::Comments;
use super::rewrite::{self, Rewrite, Surroundings};
use crate::card::Card;
use crate::project::tools::Step;
use crate::sql::script::Script;
use crate::sql::split::split;
use crate::sql::{Statement, StatementKind};

const LOCK_TIMEOUT: &str = "SET lock_timeout = '5s'";

#[derive(Default)]
pub struct Steps {
    pub all: Vec<Step>,
    pub cautions: Vec<String>,
}

/// A statement of the transaction that is being put together.
struct Pending<'a> {
    sql: String,
    /// The schema that it leaves, near enough.
    leaves: &'a Card,
    /// Whether a later statement's preparation may run before it.
    can_be_overtaken: bool,
}

/// `None` if a statement that makes others wait has no plan. `up` is the text that the script was read from.
pub fn divide(script: &Script, up: &str, originals: &[Original], around: &Surroundings) -> Option<Steps> {
    if originals.iter().any(is_put_in_batches) && script.statements().any(changes_what_statements_mean) {
        return None;
    }
    let mut steps = Steps::default();
    let mut comments = Comments::of(up);
    let mut closing = Vec::new();
    let mut rest = originals;
    for transaction in &script.transactions {
        let own = rest.split_off(..transaction.statements.len())?;
        let start = &own.first()?.observed.observation.before;
        if own.iter().any(is_put_in_batches) && (own.iter().any(relies_on_its_transaction) || moves_rows(own)) {
            return None;
        }
        let (mut open, mut afterwards) = (Vec::new(), Vec::<String>::new());
        for original in own {
            let (statement, observation) = (&original.observed.statement, &original.observed.observation);
            if original.reviewed.makes_others_wait {
                let mut rewrite = rewrite::rewrite(statement, observation, around)?;
                steps.put_comments_on(&mut rewrite, comments.in_place_of(statement))?;
                if !rewrite.ahead.is_empty() {
                    let needed =
                        open.iter().rposition(|one: &Pending| !one.can_be_overtaken).map_or(0, |last| last + 1);
                    steps.commit(open.drain(..needed).collect(), start)?;
                    steps.all.append(&mut rewrite.ahead);
                }
                open.extend(rewrite.first.into_iter().map(|sql| Pending {
                    sql,
                    leaves: &observation.before,
                    can_be_overtaken: false,
                }));
                let is_a_swap = rewrite.long_work.is_empty();
                if !is_a_swap {
                    steps.commit(std::mem::take(&mut open), start)?;
                    steps.all.append(&mut rewrite.long_work);
                }
                open.extend(rewrite.last.into_iter().map(|sql| Pending {
                    sql,
                    leaves: &observation.after,
                    can_be_overtaken: is_a_swap,
                }));
                afterwards.retain(|sql| !rewrite.afterwards.contains(sql));
                afterwards.extend(rewrite.afterwards);
                closing.extend(rewrite.closing);
            } else if statement.kind != StatementKind::Setting {
                let sql = comments.above(statement) + &statement.text;
                if needs_no_transaction(statement) && !transaction.wrapped {
                    steps.all.push(Step::alone(sql));
                } else {
                    open.push(Pending {
                        sql,
                        leaves: &observation.after,
                        can_be_overtaken: only_takes_away(statement),
                    });
                }
            }
        }
        steps.all.push(Step::wrapped(open.into_iter().map(|one| one.sql).collect()));
        steps.all.extend(afterwards.into_iter().map(|sql| Step::wrapped(vec![sql])));
    }
    steps.all.push(Step::wrapped(closing));
    steps.all.retain(|step| !step.statements.is_empty());
    steps.all.last_mut()?.closing_comments = comments.rest();
    add_settings(&mut steps.all, script);
    Some(steps)
}

fn is_put_in_batches(original: &Original) -> bool {
    let (statement, observation) = (&original.observed.statement, &original.observed.observation);
    let writes_rows = statement.kind.is_plain_write() || observation.uses.iter().any(|usage| usage.rewritten);
    original.reviewed.makes_others_wait && writes_rows
}

/// A time zone, a role or a search path would not reach the batches, nor the triggers that the application fires.
fn changes_what_statements_mean(statement: &Statement) -> bool {
    let only_limits =
        statement.tokens.iter().any(|token| token.value.ends_with("_timeout") || token.value.ends_with("work_mem"));
    statement.kind == StatementKind::Setting && !only_limits || statement.executes("set_config")
}

/// It locks the application out, turns something off for a moment, or reads rows that must not change meanwhile.
fn relies_on_its_transaction(original: &Original) -> bool {
    let statement = &original.observed.statement;
    let reads_rows = statement.kind.runs_code() || statement.contains("select") && !statement.contains("view");
    statement.starts_with("lock") || statement.contains("disable") || reads_rows && !original.reviewed.makes_others_wait
}

/// A delete after another write removes what that has copied or repointed, and would also meet the rows that came since.
fn moves_rows(transaction: &[Original]) -> bool {
    let kinds = transaction.iter().map(|original| original.observed.statement.kind);
    kinds.skip_while(|kind| *kind != StatementKind::Update).any(|kind| kind == StatementKind::Delete)
}

fn needs_no_transaction(statement: &Statement) -> bool {
    statement.is_maintenance() || statement.kind.runs_code()
}

/// As a migration does before a change of type: it drops the views, keys and defaults that are in the way.
fn only_takes_away(statement: &Statement) -> bool {
    let drops_a_part = statement.contains("drop constraint") || statement.contains("drop default");
    statement.kind == StatementKind::Drop || drops_a_part && !statement.contains("add")
}

impl Steps {
    /// Ends a transaction early. `None` if the application would then lack a key or a view until a later one.
    fn commit(&mut self, statements: Vec<Pending>, start: &Card) -> Option<()> {
        let Some(last) = statements.last() else { return Some(()) };
        let keys = |card: &Card| {
            card.tables.values().flat_map(|table| table.all_indexes()).filter(|index| index.unique).count()
        };
        if keys(last.leaves) < keys(start) || last.leaves.views.len() < start.views.len() {
            return None;
        }
        self.all.push(Step::wrapped(statements.into_iter().map(|one| one.sql).collect()));
        Some(())
    }

    /// The author's comments and our cautions go above the plan's first statement.
    fn put_comments_on(&mut self, rewrite: &mut Rewrite, mut lines: String) -> Option<()> {
        let as_comment = |sentence: &str| format!("-- {}\n", sentence.replace(['\n', '\r'], " "));
        lines.extend(rewrite.cautions.iter().map(|caution| as_comment(caution)));
        self.cautions.append(&mut rewrite.cautions);
        if let Some(deploy) = rewrite.deploy_before_closing.take() {
            rewrite.closing.first_mut()?.insert_str(0, &as_comment(&deploy));
            self.cautions.push(deploy);
        }
        let of_steps = |steps| -> Option<&mut String> { <[Step]>::first_mut(steps)?.statements.first_mut() };
        let first = of_steps(&mut rewrite.ahead).or(rewrite.first.first_mut()).or(of_steps(&mut rewrite.long_work))?;
        first.insert_str(0, &lines);
        Some(())
    }
}

/// A setting lasts for one file, so each step repeats them all. One that takes a strong lock gets a timeout.
fn add_settings(steps: &mut [Step], script: &Script) {
    let own_settings = || script.statements().filter(|statement| statement.kind == StatementKind::Setting);
    let has_timeout = own_settings().any(|statement| statement.sets("lock_timeout"));
    let only_validates =
        |sql: &String| split(sql).is_ok_and(|all| all.iter().all(|one| one.contains("validate constraint")));
    for step in steps.iter_mut().filter(|step| !step.is_unwrapped) {
        let mut settings: Vec<String> = own_settings().map(|statement| statement.text.clone()).collect();
        if !has_timeout && !step.statements.iter().all(only_validates) {
            settings.push(LOCK_TIMEOUT.to_owned());
        }
        step.statements.splice(..0, settings);
    }
}
