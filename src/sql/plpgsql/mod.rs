//! The outline of a `DO` block or a function: the SQL in it, and the branches and loops around that SQL.

mod arguments;
mod commits;
mod declarations;
mod read;
mod variants;

use std::collections::BTreeMap;
use std::ops::Range;

use super::token::{self, Class, Token};
use super::{Statement, StatementKind, lines, quote_literal};
pub use commits::Commits;
pub use variants::{ENDLESS_LOOP, Visits};

#[derive(Clone, Debug, Default)]
pub struct Body {
    text: String,
    /// What stands before the text in the statement that runs it or defines it.
    head: String,
    pub steps: Vec<Step>,
    pub branches: Vec<Branch>,
    /// Its conditions, the heads of its loops and the first values of its variables, each as a query.
    pub expressions: Vec<Step>,
    /// Each with its first value, if nothing assigns it another.
    pub variables: BTreeMap<String, Option<String>>,
    assignments: Vec<Assignment>,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// Without its semicolon.
    range: Range<usize>,
    /// As plain SQL, without PL/pgSQL's `INTO`. `None` for an `EXECUTE` of text that is put together when it runs.
    pub sql: Option<String>,
    pub effect: Effect,
    /// The branches that it is in, outermost first.
    pub path: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// It reads, assigns or raises. A function that it calls may do more.
    Nothing,
    Writes,
    /// DDL, a call of a procedure, or dynamic SQL.
    MayDoAnything,
    Commits,
    /// `RETURN` and `CONTINUE`, which pass over the steps after them.
    Skips,
}

/// Steps that may not run, or may run several times.
#[derive(Clone, Debug)]
pub struct Branch {
    pub kind: BranchKind,
    /// The offsets of the `IF`, the loop or the block that it belongs to, and of its own first step.
    start: usize,
    entry: usize,
}

#[derive(Clone, Debug)]
pub enum BranchKind {
    /// An arm of `IF` or `CASE`, with the conditions that must fail before it. `ELSE` has none of its own.
    Arm {
        failing: Vec<Condition>,
        own: Option<Condition>,
        subject_of_case: Option<Range<usize>>,
    },
    Loop(Loop),
    /// The errors that it catches, as they are written.
    Handler(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Condition {
    range: Range<usize>,
    query: String,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub turns: Turns,
    /// The offset of its `END LOOP`.
    end: usize,
}

/// How often a loop goes round.
#[derive(Clone, Debug, PartialEq)]
pub enum Turns {
    /// A loop over numbers or over an array has the query that gives the same items.
    ForEachRowOf(String),
    Unknown,
}

/// Where a variable gets a value.
#[derive(Clone, Debug)]
struct Assignment {
    variable: String,
    offset: usize,
    /// `None` where the value comes from a write, a cursor or dynamic SQL.
    query: Option<String>,
    path: Vec<usize>,
}

impl Step {
    pub fn changes_something(&self) -> bool {
        matches!(self.effect, Effect::Writes | Effect::MayDoAnything)
    }
}

impl Body {
    /// `None` for any other statement, and for a block in another language.
    pub fn of_block(statement: &Statement) -> Option<Self> {
        let names_a_language = statement.contains("language");
        let is_plpgsql = statement
            .tokens
            .iter()
            .any(|token| token.value == "plpgsql");
        if statement.kind != StatementKind::Do || names_a_language && !is_plpgsql {
            return None;
        }
        Some(read::body("DO ", &code_of(&statement.tokens)?.value))
    }

    /// From the server's spelling of a function or a procedure.
    pub fn of_function(definition: &str) -> Self {
        if let Some((_, steps)) = definition.split_once("\nBEGIN ATOMIC") {
            return read::body("", steps);
        }
        match token::scan(definition).tokens.last() {
            Some(code) if code.class == Class::String => {
                read::body(&definition[..code.span.start], &code.value)
            }
            _ => definition
                .find("\nRETURN ")
                .map(|start| read::body("", &definition[start..]))
                .unwrap_or_default(),
        }
    }

    /// Its one step that does something, with the offset of that in the body, if nothing else decides what that step does.
    pub fn only_step(&self) -> Option<(&Step, usize)> {
        let does_nothing =
            |step: &&Step| self.text[step.range.clone()].eq_ignore_ascii_case("null");
        let steps: Vec<&Step> = self
            .steps
            .iter()
            .filter(|step| !does_nothing(step))
            .collect();
        let is_plain = self.variables.is_empty()
            && self
                .branches
                .iter()
                .all(|branch| !matches!(branch.kind, BranchKind::Loop(_)));
        let [only] = steps[..] else { return None };
        is_plain.then_some((only, only.range.start))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn commits(&self) -> bool {
        self.steps.iter().any(|step| step.effect == Effect::Commits)
    }

    pub fn has_dynamic_sql(&self) -> bool {
        self.steps
            .iter()
            .chain(&self.expressions)
            .any(|step| step.sql.is_none())
    }

    /// Whether some step may not run.
    pub fn has_branches(&self) -> bool {
        !self.branches.is_empty()
    }

    /// A step's line in the file of the `DO` block that this is the body of.
    pub fn line_of(&self, step: &Step, block: &Statement) -> usize {
        let start = code_of(&block.tokens).map_or(0, |code| code.span.start);
        block.line_at(start) + lines::count_ends(&self.text[..step.range.start])
    }

    pub fn first_line_of(&self, step: &Step) -> &str {
        lines::of(&self.text[step.range.clone()])
            .next()
            .unwrap_or_default()
    }

    /// The statement that runs or defines this body, with these ranges of it replaced.
    fn edited(&self, edits: Vec<(Range<usize>, String)>) -> String {
        format!(
            "{}{}",
            self.head,
            quote_literal(&super::replaced(&self.text, edits))
        )
    }
}

fn code_of(tokens: &[Token]) -> Option<&Token> {
    tokens
        .iter()
        .filter(|token| token.class == Class::String)
        .max_by_key(|token| token.value.len())
}

/// The tokens before the first `end` that is outside parentheses, brackets and `CASE` expressions.
fn until<'t>(tokens: &'t [Token], end: &str) -> &'t [Token] {
    let mut depth = 0;
    for (position, token) in tokens.iter().enumerate() {
        if depth <= 0 && token.is(end) {
            return &tokens[..position];
        }
        depth += i32::from(token.is_one_of(&["(", "[", "case"]))
            - i32::from(token.is_one_of(&[")", "]", "end"]));
    }
    tokens
}

/// The tokens after that `end`.
fn after<'t>(tokens: &'t [Token], end: &str) -> Option<&'t [Token]> {
    tokens.get(until(tokens, end).len() + 1..)
}

fn range_of(tokens: &[Token]) -> Range<usize> {
    tokens
        .first()
        .zip(tokens.last())
        .map_or(0..0, |(first, last)| first.span.start..last.span.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::split::first;

    pub fn block(code: &str) -> Body {
        Body::of_block(&first(&format!("DO $$ {code} $$"))).unwrap()
    }

    #[test]
    fn steps_are_found_under_every_kind_of_control() {
        let body = block(
            "<<outer>> DECLARE n int := (SELECT 1 FROM sizes); size CONSTANT int = 5; BEGIN
               IF (CASE WHEN n > 1 THEN true END) THEN DELETE FROM a; ELSIF n = 0 THEN NULL; ELSE EXECUTE 'DROP TABLE b'; END IF;
               CASE n WHEN 1 THEN UPDATE c SET x = CASE WHEN y THEN 1 END RETURNING x INTO n; END CASE;
               EXECUTE format('DROP TABLE %I', n);
             EXCEPTION WHEN others THEN INSERT INTO d VALUES (1); END",
        );
        let changing = body.steps.iter().filter(|step| step.changes_something());
        assert_eq!(
            changing
                .map(|step| (step.sql.as_deref().unwrap_or("?"), step.path.len()))
                .collect::<Vec<_>>(),
            [
                ("DELETE FROM a", 1),
                ("DROP TABLE b", 1),
                ("UPDATE c SET x = CASE WHEN y THEN 1 END RETURNING x", 1),
                ("?", 0),
                ("INSERT INTO d VALUES (1)", 1)
            ]
        );
        assert_eq!(
            body.expressions[0].sql.as_deref(),
            Some("SELECT (SELECT 1 FROM sizes)")
        );
        assert_eq!(
            (&body.variables["n"], &body.variables["size"]),
            (&None, &Some("5".into()))
        );
    }

    #[test]
    fn a_loop_knows_its_turns_and_whether_it_commits() {
        let body = block(
            "BEGIN FOR r IN SELECT id FROM t LOOP FOR i IN 1..3 LOOP DELETE FROM a; END LOOP; COMMIT; END LOOP;
             WHILE true LOOP DELETE FROM b; END LOOP; END",
        );
        let around = |step| {
            body.loops_around(step)
                .map(|(one, commits)| (one.turns.clone(), commits != Commits::Never))
                .collect::<Vec<_>>()
        };
        let over = |query: &str| Turns::ForEachRowOf(query.into());
        assert_eq!(
            around(&body.steps[0]),
            [
                (over("SELECT id FROM t"), true),
                (over("SELECT generate_series(1, 3, 1)"), false)
            ]
        );
        assert_eq!(around(&body.steps[2]), [(Turns::Unknown, false)]);
    }

    proptest::proptest! {
        #[test]
        fn no_text_makes_the_reader_or_its_variants_panic(
            code in "(BEGIN |END |DECLARE |IF |THEN |ELSE |CASE |WHEN |LOOP |FOR |IN |EXCEPTION |RETURN |EXECUTE |INTO \
                     |COMMIT|DROP TABLE t|SELECT |OPEN |user |n |:= |1\\.\\.2 |; |; |\\(|\\)|<<|>>|, |'é'|é){0,30}"
        ) {
            let body = read::body("DO ", &code);
            for step in &body.steps {
                let _ = (body.leading_to(step), body.may_go_unseen(step), body.first_line_of(step));
                let _ = body.loops_around(step).count();
            }
            proptest::prop_assert!(body.for_a_trial("a.b", 1).starts_with("DO '"));
        }
    }

    #[test]
    fn a_block_that_is_cut_off_is_read_as_far_as_it_goes() {
        for code in [
            "",
            "FOR",
            "BEGIN IF",
            "CASE",
            "<<",
            "DECLARE",
            "BEGIN ; ; END LOOP; RETURN QUERY",
            "FOR r IN LOOP",
        ] {
            assert!(
                block(code)
                    .steps
                    .iter()
                    .all(|step| !step.changes_something()),
                "{code}"
            );
        }
    }
}
