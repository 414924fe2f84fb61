//! How often a loop commits what one of its steps writes.

use super::read::FOUND;
use super::{Assignment, Body, BranchKind, Condition, Effect, Loop, Step, Turns};
use crate::sql::token::{self, Token};

#[derive(Debug, PartialEq)]
pub enum Commits {
    Never,
    EachTurn,
    /// Only now and then, with these turns from one commit to the next.
    After(Turns),
}

/// A step, and a `COMMIT` that is in the same loop.
struct Pair<'a> {
    body: &'a Body,
    /// The number of the loop's branch.
    around: usize,
    step: &'a Step,
    commit: &'a Step,
}

impl Body {
    /// Those around a step, outermost first.
    pub fn loops_around<'b>(&'b self, step: &'b Step) -> impl Iterator<Item = (&'b Loop, Commits)> {
        step.path
            .iter()
            .filter_map(|number| match &self.branches[*number].kind {
                BranchKind::Loop(around) => Some((around, self.commits_of(*number, step))),
                BranchKind::Arm { .. } | BranchKind::Handler(_) => None,
            })
    }

    /// The variables that get a value in the loops around a step, or from them.
    pub fn variables_moving_around(&self, step: &Step) -> Vec<String> {
        let is_in_a_loop = |offset: &usize| {
            step.path.iter().map(|number| &self.branches[*number]).any(|branch| {
                matches!(&branch.kind, BranchKind::Loop(around) if (branch.start..around.end).contains(offset))
            })
        };
        let moving = self
            .assignments
            .iter()
            .filter(|assignment| is_in_a_loop(&assignment.offset));
        moving
            .map(|assignment| assignment.variable.clone())
            .collect()
    }

    /// Of the loop's commits, the one that is known best counts.
    fn commits_of(&self, around: usize, step: &Step) -> Commits {
        let commits = self
            .steps
            .iter()
            .filter(|other| other.effect == Effect::Commits && other.path.contains(&around));
        commits
            .map(|commit| {
                Pair {
                    body: self,
                    around,
                    step,
                    commit,
                }
                .commits()
            })
            .min_by_key(|commits| {
                (
                    *commits != Commits::EachTurn,
                    *commits == Commits::After(Turns::Unknown),
                )
            })
            .unwrap_or(Commits::Never)
    }
}

impl Pair<'_> {
    fn commits(&self) -> Commits {
        if self.has_a_continue_between() {
            return Commits::After(Turns::Unknown);
        }
        let mut commits = Commits::EachTurn;
        for number in self
            .commit
            .path
            .iter()
            .filter(|number| !self.step.path.contains(number))
        {
            let own = match &self.body.branches[*number].kind {
                BranchKind::Loop(_) => Commits::EachTurn,
                BranchKind::Arm {
                    failing,
                    own: Some(condition),
                    ..
                } if failing.is_empty() => self.commits_under(condition),
                BranchKind::Arm {
                    failing, own: None, ..
                } if self.have_all_left(failing, *number) => Commits::EachTurn,
                BranchKind::Arm { .. } | BranchKind::Handler(_) => Commits::After(Turns::Unknown),
            };
            commits = match (commits, own) {
                (Commits::EachTurn, only) | (only, Commits::EachTurn) => only,
                _ => Commits::After(Turns::Unknown),
            };
        }
        commits
    }

    fn has_a_continue_between(&self) -> bool {
        let between = self.step.range.end..self.commit.range.start;
        self.body.steps.iter().any(|other| {
            between.contains(&other.range.start) && self.starts_with_one_of(other, &["continue"])
        })
    }

    /// As in `IF n = 0 THEN EXIT; ELSE COMMIT; END IF`, where a turn that does not come to the `ELSE` is the last.
    fn have_all_left(&self, earlier_arms: &[Condition], otherwise: usize) -> bool {
        let branches = &self.body.branches;
        let leaves = |step: &&Step| {
            let is_in_an_earlier_arm = step.path.last().is_some_and(|arm| {
                *arm != otherwise && branches[*arm].start == branches[otherwise].start
            });
            let is_certain = !token::mentions(&self.body.text[step.range.clone()], "when");
            is_in_an_earlier_arm && is_certain && self.starts_with_one_of(step, &["exit", "return"])
        };
        self.body.steps.iter().filter(leaves).count() == earlier_arms.len()
    }

    fn starts_with_one_of(&self, step: &Step, words: &[&str]) -> bool {
        let tokens = token::scan_code(&self.body.text[step.range.clone()]).tokens;
        tokens.first().is_some_and(|first| first.is_one_of(words))
    }

    /// `FOUND` holds after each write. Any other condition must test a variable that is known to come round.
    fn commits_under(&self, condition: &Condition) -> Commits {
        let query = &condition.query;
        let mut tokens = token::scan_code(query).tokens;
        tokens.retain(|token| !token.is_one_of(&["(", ")"]));
        let (variable, operator, most) = match &tokens[..] {
            [_, found] if found.is(FOUND) => return Commits::EachTurn,
            [_, variable, operator, most] if !operator.is("%") => (variable, operator, most),
            [_, variable, operator, most, equals, rest]
                if operator.is("%") && equals.is("=") && rest.value == "0" =>
            {
                (variable, operator, most)
            }
            _ => return Commits::After(Turns::Unknown),
        };
        let name = variable.value.as_str();
        if operator.is_one_of(&[">", "<>", "!="]) && most.value == "0" && self.is_a_row_count(name)
        {
            return Commits::EachTurn;
        }
        let comes_round = match operator.value.as_str() {
            ">" | ">=" => self.increment_of(name).is_some(),
            "%" => self.grows_by_one(name) || self.is_the_loops_own_number(name),
            "=" => self.grows_by_one(name) && self.is_reset_at_the_commit(name),
            _ => false,
        };
        Commits::After(if comes_round {
            Turns::ForEachRowOf(format!(
                "SELECT generate_series(0, {})",
                &query[most.span.clone()]
            ))
        } else {
            Turns::Unknown
        })
    }

    fn assignments_in_the_loop(&self, variable: &str) -> Vec<&Assignment> {
        let all = self.body.assignments.iter();
        all.filter(|one| one.variable == variable && one.path.contains(&self.around))
            .collect()
    }

    fn runs_with_the_step(&self, assignment: &Assignment) -> bool {
        self.step.path.starts_with(&assignment.path)
    }

    /// It gets its value from a write, or from `GET DIAGNOSTICS`.
    fn is_a_row_count(&self, variable: &str) -> bool {
        let assignments = self.assignments_in_the_loop(variable);
        !assignments.is_empty()
            && assignments
                .iter()
                .all(|one| one.query.is_none() && self.runs_with_the_step(one))
    }

    /// The `1` of `n := n + 1`, if that runs whenever the step does, and nothing else changes `n` between two commits.
    fn increment_of(&self, variable: &str) -> Option<Token> {
        let mut assignments = self.assignments_in_the_loop(variable);
        assignments.retain(|one| one.path != self.commit.path);
        let [only] = assignments[..] else { return None };
        match &token::scan_code(only.query.as_ref()?).tokens[..] {
            [_, own, plus, increment]
                if own.value == variable
                    && plus.is("+")
                    && increment.value != "0"
                    && self.runs_with_the_step(only) =>
            {
                Some(increment.clone())
            }
            _ => None,
        }
    }

    fn grows_by_one(&self, variable: &str) -> bool {
        self.increment_of(variable)
            .is_some_and(|increment| increment.value == "1")
    }

    fn is_reset_at_the_commit(&self, variable: &str) -> bool {
        self.assignments_in_the_loop(variable)
            .iter()
            .any(|one| one.path == self.commit.path)
    }

    /// As the `i` of `FOR i IN 1..last`.
    fn is_the_loops_own_number(&self, variable: &str) -> bool {
        self.body.assignments.iter().any(|one| {
            let is_a_series = |query: &String| query.starts_with("SELECT generate_series(");
            one.variable == variable
                && one.offset == self.body.branches[self.around].start
                && one.query.as_ref().is_some_and(is_a_series)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::plpgsql::tests::block;

    fn commits_after_a_write(rest_of_the_turn: &str) -> Commits {
        let body = block(&format!(
            "BEGIN FOR i IN 1..last LOOP DELETE FROM a; {rest_of_the_turn} END LOOP; END"
        ));
        body.loops_around(&body.steps[0]).next().unwrap().1
    }

    #[test]
    fn a_commit_that_follows_every_write_is_one_for_each_turn() {
        for rest in [
            "COMMIT;",
            "IF FOUND THEN COMMIT; END IF;",
            "GET DIAGNOSTICS n = ROW_COUNT; IF n > 0 THEN COMMIT; END IF;",
            "IF NOT FOUND THEN EXIT; ELSE COMMIT; END IF;",
            "IF random() < 0 THEN COMMIT; END IF; COMMIT;",
        ] {
            assert_eq!(commits_after_a_write(rest), Commits::EachTurn, "{rest}");
        }
    }

    #[test]
    fn a_counter_says_how_many_turns_pass_between_two_commits() {
        for rest in [
            "n := n + 1; IF n % 50 = 0 THEN COMMIT; END IF;",
            "IF (i % 50) = 0 THEN COMMIT; END IF;",
            "IF n >= 50 THEN COMMIT; n := 0; END IF; n := n + written;",
            "n := n + 1; IF n = 50 THEN n := 0; COMMIT; END IF;",
        ] {
            let turns = Turns::ForEachRowOf("SELECT generate_series(0, 50)".into());
            assert_eq!(commits_after_a_write(rest), Commits::After(turns), "{rest}");
        }
    }

    #[test]
    fn a_commit_that_may_never_come_bounds_nothing() {
        for rest in [
            "IF errors > 0 THEN COMMIT; END IF;",
            "IF odd THEN n := n + 1; END IF; IF n > 5 THEN COMMIT; END IF;",
            "n := n - 1; IF n = 0 THEN COMMIT; END IF;",
            "n := n + 1; IF n = 50 THEN COMMIT; END IF;",
            "n := n + 1; IF n > 5 AND wanted THEN COMMIT; END IF;",
            "n := n + 1; IF n % 5 = 0 THEN IF wanted THEN COMMIT; END IF; END IF;",
            "GET DIAGNOSTICS n = ROW_COUNT; IF n > 50 THEN COMMIT; END IF;",
            "IF usual THEN NULL; ELSE COMMIT; END IF;",
            "IF usual THEN EXIT WHEN done; ELSE COMMIT; END IF;",
            "BEGIN NULL; EXCEPTION WHEN others THEN COMMIT; END;",
            "CONTINUE WHEN usual; COMMIT;",
            "IF rare THEN DELETE FROM b; COMMIT; END IF;",
        ] {
            assert_eq!(
                commits_after_a_write(rest),
                Commits::After(Turns::Unknown),
                "{rest}"
            );
        }
    }
}
