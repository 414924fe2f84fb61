//! The same body with small edits: to show which way it goes, to take a branch that only production takes, or to end a
//! loop that would not end.

use std::collections::BTreeSet;
use std::ops::Range;

use super::read::FOUND;
use super::{Body, Branch, BranchKind, Effect, Step, Turns, range_of};
use crate::sql::StatementKind;
use crate::sql::catalog_reads::reads_only_the_card;
use crate::sql::token::{self, Class, Token};

const VISIT: &str = "sqlvouch visits ";
/// The SQLSTATE with which `for_a_trial` ends a loop.
pub const ENDLESS_LOOP: &str = "P0900";

/// Makes a handler catch only what arises in production too: that an object of the card exists, or does not.
const RAISING_AGAIN: &str = " IF SQLSTATE NOT IN ('42P07', '42P06', '42701', '42710', '42723', '42P16', '42P01', '42703', \
    '42883', '42704') OR SQLERRM ~ '^(role|publication|extension|unrecognized) .*(exist|\")$' THEN RAISE; END IF; ";

type Edits = Vec<(Range<usize>, String)>;

/// The offsets in a body that one run came to.
#[derive(Default)]
pub struct Visits(BTreeSet<usize>);

impl Visits {
    pub fn from_notices<'a>(messages: impl Iterator<Item = &'a str>) -> Self {
        Self(
            messages
                .filter_map(|message| message.strip_prefix(VISIT)?.parse().ok())
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_run(&self, step: &Step) -> bool {
        self.0.contains(&step.range.start)
    }
}

impl Body {
    /// It raises a notice at each place that `Visits` may be asked about.
    pub fn announcing(&self) -> String {
        self.edited(self.announcements())
    }

    fn announcements(&self) -> Edits {
        let is_announced =
            |step: &&Step| step.effect != Effect::Nothing || self.decides_what_changes(step);
        let of_steps = self
            .steps
            .iter()
            .filter(is_announced)
            .map(|step| step.range.start);
        let of_branches = self
            .branches
            .iter()
            .flat_map(|branch| [branch.start, branch.entry]);
        let offsets: BTreeSet<usize> = of_steps.chain(of_branches).collect();
        offsets
            .into_iter()
            .map(|offset| (offset..offset, format!(" RAISE NOTICE '{VISIT}{offset}'; ")))
            .collect()
    }

    /// As `announcing`, and each condition on the way to a step that may differ in production leads there. `None` if there
    /// is no such condition.
    pub fn leading_to(&self, step: &Step) -> Option<String> {
        let mut edits: Edits = step
            .path
            .iter()
            .flat_map(|number| self.edits_to_enter(*number))
            .collect();
        for skip in self
            .skips_before(step)
            .filter(|skip| !self.is_decided_by_the_card(skip))
        {
            edits.push((skip.range.clone(), "NULL".into()));
        }
        edits.extend(
            self.handlers_over(step)
                .map(|handler| (handler.entry..handler.entry, RAISING_AGAIN.into())),
        );
        if edits.is_empty() {
            return None;
        }
        // A condition that is now fixed may be the one that ended the loop.
        let open_ended = self
            .loops_around(step)
            .map(|(around, _)| around)
            .filter(|around| around.turns == Turns::Unknown);
        edits.extend(open_ended.map(|around| (around.end..around.end, " EXIT; ".into())));
        Some(self.edited([self.announcements(), edits].concat()))
    }

    /// A write, DDL, or an assignment that dynamic SQL may be built from.
    pub fn decides_what_changes(&self, step: &Step) -> bool {
        let is_its_own =
            |own: &super::Assignment| own.offset == step.range.start && own.variable != FOUND;
        step.changes_something()
            || self.has_dynamic_sql() && self.assignments.iter().any(is_its_own)
    }

    /// Those that would pass over a step by catching the error of an earlier one.
    pub fn handlers_over<'b>(&'b self, step: &'b Step) -> impl Iterator<Item = &'b Branch> {
        self.branches.iter().filter(move |handler| {
            let is_in_a_handler = step
                .path
                .iter()
                .any(|number| self.branches[*number].start == handler.start);
            let is_earlier =
                |other: &Step| (handler.start..step.range.start).contains(&other.range.start);
            matches!(handler.kind, BranchKind::Handler(_))
                && step.range.start < handler.entry
                && !is_in_a_handler
                && self.steps.iter().chain(&self.expressions).any(is_earlier)
        })
    }

    fn skips_before<'b>(&'b self, step: &'b Step) -> impl Iterator<Item = &'b Step> {
        self.steps
            .iter()
            .filter(|other| other.effect == Effect::Skips && other.range.start < step.range.start)
    }

    fn edits_to_enter(&self, number: usize) -> Edits {
        let branch = &self.branches[number];
        match &branch.kind {
            BranchKind::Arm {
                failing,
                own,
                subject_of_case,
            } => {
                let mut wanted = Vec::from_iter(
                    failing
                        .iter()
                        .map(|one| (one, false))
                        .chain(own.iter().map(|own| (own, true))),
                );
                let may_differ = |query: &str| !self.rests_on_the_card(query, branch.start);
                if subject_of_case.is_none()
                    || !wanted
                        .iter()
                        .any(|(condition, _)| may_differ(&condition.query))
                {
                    wanted.retain(|(condition, _)| may_differ(&condition.query));
                    return wanted
                        .into_iter()
                        .map(|(one, value)| (one.range.clone(), value.to_string()))
                        .collect();
                }
                // `CASE true WHEN false THEN ... WHEN true THEN`, where the later arms must still be of that type.
                let mut edits: Edits = subject_of_case
                    .iter()
                    .map(|subject| (subject.clone(), "true".into()))
                    .collect();
                for other in self
                    .branches
                    .iter()
                    .filter(|other| other.start == branch.start)
                {
                    if let BranchKind::Arm {
                        own: Some(condition),
                        ..
                    } = &other.kind
                    {
                        edits.push((
                            condition.range.clone(),
                            (other.entry == branch.entry).to_string(),
                        ));
                    }
                }
                edits
            }
            BranchKind::Handler(errors) => {
                let error = errors.iter().find(|error| !is_about_the_schema(error));
                let raised = error.map(|error| {
                    if error.eq_ignore_ascii_case("others") {
                        "raise_exception"
                    } else {
                        error
                    }
                });
                Vec::from_iter(
                    raised.map(|error| (branch.start..branch.start, format!(" RAISE {error}; "))),
                )
            }
            BranchKind::Loop(_) => Vec::new(),
        }
    }

    /// Whether production comes to a step exactly if rehearsal does. Roles, extensions, settings and rows differ there.
    pub fn is_decided_by_the_card(&self, step: &Step) -> bool {
        let own_condition = step
            .sql
            .as_ref()
            .filter(|_| step.effect == Effect::Skips && self.is_conditional(step));
        let is_fixed = |number: &usize| match &self.branches[*number].kind {
            BranchKind::Loop(around) => match &around.turns {
                Turns::ForEachRowOf(query) => self.rests_on_the_card(query, step.range.start),
                Turns::Unknown => false,
            },
            BranchKind::Arm { .. } | BranchKind::Handler(_) => {
                self.edits_to_enter(*number).is_empty()
            }
        };
        own_condition.is_none_or(|query| self.rests_on_the_card(query, step.range.start))
            && step.path.iter().all(is_fixed)
    }

    /// Whether a step may be passed over in rehearsal and run in production.
    pub fn may_go_unseen(&self, step: &Step) -> bool {
        !self.is_decided_by_the_card(step)
            || self
                .skips_before(step)
                .any(|skip| !self.is_decided_by_the_card(skip))
    }

    /// The steps in which a `CASE` expression picks dynamic SQL by what differs in production. No edit leads through its arms.
    pub fn steps_that_pick_sql(&self) -> impl Iterator<Item = &Step> {
        let has_dynamic_sql = self.has_dynamic_sql();
        let all = self.steps.iter().chain(&self.expressions);
        all.filter(move |step| has_dynamic_sql && self.picks_sql(step))
    }

    fn picks_sql(&self, step: &Step) -> bool {
        let text = &self.text[step.range.clone()];
        let tokens = token::scan(text).tokens;
        let query = match &step.sql {
            Some(query) if step.effect == Effect::Nothing => query.clone(),
            Some(_) => return false,
            None => format!(
                "SELECT {}",
                &text[range_of(token::skipping(&tokens, &["execute"]))]
            ),
        };
        (0..tokens.len()).any(|at| is_an_arm_with_sql(&tokens[at..]))
            && !self.rests_on_the_card(&query, step.range.start)
    }

    pub fn is_behind_a_condition(&self, step: &Step) -> bool {
        !step.path.is_empty() || self.skips_before(step).next().is_some()
    }

    /// `CONTINUE WHEN` has a condition of its own, where `RETURN` has only a value.
    fn is_conditional(&self, skip: &Step) -> bool {
        token::starts_with(
            &token::scan(&self.text[skip.range.clone()]).tokens,
            "continue",
        )
    }

    /// For a step that a run of `leading_to` did not come to: whether a condition on the card has turned it away. The other
    /// cause is a loop that ran no time or ended early.
    pub fn is_turned_away(&self, step: &Step, Visits(visited): &Visits) -> bool {
        let mut branches = step.path.iter().map(|number| &self.branches[*number]);
        match branches.find(|branch| !visited.contains(&branch.entry)) {
            Some(missed) if visited.contains(&missed.start) => {
                !matches!(missed.kind, BranchKind::Loop(_))
            }
            _ => {
                self.skips_before(step).any(|skip| {
                    visited.contains(&skip.range.start) && self.is_decided_by_the_card(skip)
                }) || self
                    .handlers_over(step)
                    .any(|handler| visited.contains(&handler.entry))
            }
        }
    }

    /// Whether a query that stands at this offset reads only what the card holds, also through its variables.
    fn rests_on_the_card(&self, query: &str, offset: usize) -> bool {
        let (mut pending, mut followed) = (vec![(query, offset)], BTreeSet::new());
        while let Some((query, offset)) = pending.pop() {
            if !reads_only_the_card(query) {
                return false;
            }
            for name in token::scan(query)
                .tokens
                .iter()
                .filter_map(Token::identifier)
            {
                let own = self
                    .assignments
                    .iter()
                    .enumerate()
                    .filter(|(_, assignment)| assignment.variable == name);
                let mut sources: Vec<_> = own.collect();
                if name == FOUND {
                    sources = Vec::from_iter(
                        sources
                            .into_iter()
                            .rfind(|(_, assignment)| assignment.offset < offset),
                    );
                }
                for (_, assignment) in sources
                    .into_iter()
                    .filter(|(number, _)| followed.insert(*number))
                {
                    let Some(value) = &assignment.query else {
                        return false;
                    };
                    pending.push((value, assignment.offset));
                    for branch in assignment.path.iter().map(|number| &self.branches[*number]) {
                        match &branch.kind {
                            BranchKind::Arm { failing, own, .. } => {
                                pending.extend(
                                    failing
                                        .iter()
                                        .chain(own)
                                        .map(|one| (&*one.query, branch.start)),
                                );
                            }
                            BranchKind::Loop(super::Loop {
                                turns: Turns::ForEachRowOf(query),
                                ..
                            }) => {
                                pending.push((query, branch.start));
                            }
                            BranchKind::Handler(errors)
                                if errors.iter().all(|error| is_about_the_schema(error)) => {}
                            BranchKind::Loop(_) | BranchKind::Handler(_) => return false,
                        }
                    }
                }
            }
        }
        true
    }

    pub fn with_commits_as(&self, code: &str) -> String {
        let commits = self
            .steps
            .iter()
            .filter(|step| step.effect == Effect::Commits);
        self.edited(
            commits
                .map(|step| (step.range.clone(), code.to_owned()))
                .collect(),
        )
    }

    /// For a run inside a transaction: it neither commits nor pauses, and its open-ended loops fail after so many turns in all. The
    /// turns are counted in the setting `counter`.
    pub fn for_a_trial(&self, counter: &str, most_turns: usize) -> String {
        let commits = self
            .steps
            .iter()
            .filter(|step| step.effect == Effect::Commits);
        let mut edits: Edits = commits
            .map(|step| (step.range.clone(), "NULL".into()))
            .collect();
        let pauses = self.steps.iter().filter(|step| {
            token::starts_with(
                &token::scan(self.first_line_of(step)).tokens,
                "perform pg_sleep",
            )
        });
        edits.extend(pauses.map(|step| (step.range.clone(), "PERFORM 1".into())));
        // `PERFORM` would change `FOUND`, by which the loop may go.
        let check = format!(
            " IF set_config('{counter}', (concat('0', current_setting('{counter}', true))::int + 1)::text, true)::int \
             > {most_turns} THEN RAISE 'the loop has not ended after {most_turns} turns' USING ERRCODE = '{ENDLESS_LOOP}'; \
             END IF; "
        );
        for branch in &self.branches {
            if matches!(&branch.kind, BranchKind::Loop(own) if own.turns == Turns::Unknown) {
                edits.push((branch.entry..branch.entry, check.clone()));
            }
        }
        self.edited(edits)
    }
}

/// As in `THEN 'TRUNCATE items'` or `ELSE format('DROP TABLE %I', name)`.
fn is_an_arm_with_sql(tokens: &[Token]) -> bool {
    let [keyword, rest @ ..] = tokens else {
        return false;
    };
    let first = token::skipping(rest, &["format", "concat", "("]).first();
    let Some(text) =
        first.filter(|first| keyword.is_one_of(&["then", "else"]) && first.class == Class::String)
    else {
        return false;
    };
    let words = token::scan(&text.value).tokens;
    words.len() > 1 && StatementKind::of(&words) != StatementKind::Other
}

/// `duplicate_column` and `undefined_table` arise in production exactly if they do here.
fn is_about_the_schema(error: &str) -> bool {
    let error = error.to_lowercase();
    error.starts_with("duplicate_") || error.starts_with("undefined_")
}

#[cfg(test)]
mod tests {
    use super::super::tests::block;

    fn is_led_there(declarations: &str, steps: &str) -> bool {
        let body = block(&format!("DECLARE {declarations} BEGIN {steps} END"));
        body.leading_to(
            body.steps
                .iter()
                .find(|step| step.sql.as_deref() == Some("DROP TABLE t"))
                .unwrap(),
        )
        .is_some()
    }

    #[test]
    fn only_a_condition_on_the_card_is_the_same_in_production() {
        for (condition, may_differ) in [
            (
                "EXISTS (SELECT FROM information_schema.columns WHERE table_name = 't')",
                false,
            ),
            ("to_regclass('t') IS NULL", false),
            ("debug", false),
            ("EXISTS (SELECT FROM pg_class, pg_roles)", true),
            (
                "(SELECT reltuples FROM pg_class WHERE relname = 't') > 5",
                true,
            ),
            ("current_user = 'app'", true),
            ("current_setting('app.stage') = 'live'", true),
            ("size > 0", true),
        ] {
            let declarations = "debug boolean := false; size bigint := (SELECT count(*) FROM t);";
            let steps = format!("IF {condition} THEN DROP TABLE t; END IF;");
            assert_eq!(
                is_led_there(declarations, &steps),
                may_differ,
                "{condition}"
            );
        }
    }

    #[test]
    fn a_condition_is_followed_through_variables_early_returns_and_handlers() {
        for (steps, may_differ) in [
            (
                "PERFORM FROM pg_roles; IF FOUND THEN DROP TABLE t; END IF;",
                true,
            ),
            (
                "PERFORM FROM pg_roles; PERFORM FROM pg_type; IF FOUND THEN DROP TABLE t; END IF;",
                false,
            ),
            (
                "SELECT count(*) INTO n FROM t; CASE n WHEN 0 THEN NULL; ELSE DROP TABLE t; END CASE;",
                true,
            ),
            (
                "IF user = 'app' THEN n := 1; END IF; IF n = 1 THEN DROP TABLE t; END IF;",
                true,
            ),
            ("IF user <> 'app' THEN RETURN; END IF; DROP TABLE t;", true),
            (
                "LOCK u; EXCEPTION WHEN lock_not_available THEN DROP TABLE t;",
                true,
            ),
            (
                "LOCK u; EXCEPTION WHEN undefined_table THEN DROP TABLE t;",
                false,
            ),
        ] {
            assert_eq!(is_led_there("n int;", steps), may_differ, "{steps}");
        }
    }
}
