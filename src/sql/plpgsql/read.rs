//! Reads PL/pgSQL's control flow. Each statement and each expression in it is handed on as plain SQL.

use std::ops::Range;

use super::declarations::{Declaration, assignment, declarations, into_clause, names};
use super::{
    Assignment, Body, Branch, BranchKind, Condition, Effect, Loop, Step, Turns, after, range_of,
    until,
};
use crate::sql::token::{self, Class, Token};
use crate::sql::{StatementKind, replaced};

/// The variable that says whether the last query or write met a row.
pub const FOUND: &str = "found";

struct Reader<'a> {
    text: &'a str,
    body: Body,
    /// Innermost last.
    open: Vec<Construct>,
    /// The offset of the label that the next construct has.
    label: Option<usize>,
}

/// A block, an `IF`, a `CASE` or a loop whose `END` has not come yet.
#[derive(Default)]
struct Construct {
    start: usize,
    is_a_block: bool,
    subject_of_case: Option<Range<usize>>,
    earlier_conditions: Vec<Condition>,
    /// The arm, the handler or the loop that is being read.
    branch: Option<usize>,
}

pub fn body(head: &str, text: &str) -> Body {
    let tokens = token::scan_code(text).tokens;
    let body = Body {
        text: text.to_owned(),
        head: head.to_owned(),
        ..Body::default()
    };
    let mut reader = Reader {
        text,
        body,
        open: Vec::new(),
        label: None,
    };
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        let length = reader.read_part(rest);
        rest = rest.get(length..).unwrap_or_default();
    }
    reader.body
}

impl<'a> Reader<'a> {
    fn text_of(&self, tokens: &[Token]) -> &'a str {
        &self.text[range_of(tokens)]
    }

    fn path(&self) -> Vec<usize> {
        self.open
            .iter()
            .filter_map(|construct| construct.branch)
            .collect()
    }

    /// Reads one statement or one piece of control structure, and returns how many tokens it has.
    fn read_part(&mut self, tokens: &[Token]) -> usize {
        let first = &tokens[0];
        let start = self.label.take().unwrap_or(first.span.start);
        let keyword = if matches!(first.class, Class::Word | Class::Symbol) {
            first.value.as_str()
        } else {
            ""
        };
        match keyword {
            "#" => 3,
            "exception" => 1,
            "<<" => {
                self.label = Some(start);
                until(tokens, ">>").len() + 1
            }
            "declare" => {
                let section = until(tokens, "begin");
                declarations(section).for_each(|declaration| self.declare(&declaration, start));
                section.len()
            }
            "begin" => {
                self.open.push(Construct {
                    start: first.span.end,
                    is_a_block: true,
                    ..Construct::default()
                });
                1
            }
            "case" => {
                let subject = until(&tokens[1..], "when");
                let subject_of_case = Some(range_of(subject)).filter(|_| !subject.is_empty());
                self.open.push(Construct {
                    start,
                    subject_of_case,
                    ..Construct::default()
                });
                subject.len() + 1
            }
            "if" | "elsif" | "elseif" | "when" | "else" => {
                if keyword == "if" {
                    self.open.push(Construct {
                        start,
                        ..Construct::default()
                    });
                }
                let length = if keyword == "else" {
                    1
                } else {
                    until(tokens, "then").len() + 1
                };
                self.enter_arm(&tokens[..length.min(tokens.len())]);
                length
            }
            "for" | "foreach" | "while" | "loop" => {
                let length = until(tokens, "loop").len() + 1;
                self.enter_loop(&tokens[..length.min(tokens.len())], start);
                length
            }
            "end" => {
                self.close(first.span.start);
                until(tokens, ";").len() + 1
            }
            _ => {
                let statement = until(tokens, ";");
                if !statement.is_empty() {
                    self.add_step(statement);
                }
                statement.len() + 1
            }
        }
    }

    fn declare(&mut self, Declaration { name, value }: &Declaration, offset: usize) {
        let is_new = !self.body.variables.contains_key(*name);
        let first_value = value
            .filter(|_| is_new)
            .map(|value| self.text_of(value).to_owned());
        self.body.variables.insert((*name).to_owned(), first_value);
        if let Some(value) = value {
            let query = Some(self.add_expression(value, self.query_of(value)));
            self.body.assignments.push(Assignment {
                variable: (*name).to_owned(),
                offset,
                query,
                path: Vec::new(),
            });
        }
    }

    fn assign(&mut self, variables: &[&str], offset: usize, query: Option<&String>) {
        for variable in variables {
            self.body.variables.insert((*variable).to_owned(), None);
            let (variable, path) = ((*variable).to_owned(), self.path());
            self.body.assignments.push(Assignment {
                variable,
                offset,
                query: query.cloned(),
                path,
            });
        }
    }

    fn query_of(&self, expression: &[Token]) -> String {
        let is_a_query = expression
            .first()
            .is_some_and(|first| first.is_one_of(&["select", "with", "values"]));
        format!(
            "{}{}",
            if is_a_query { "" } else { "SELECT " },
            self.text_of(expression)
        )
    }

    /// Returns the query.
    fn add_expression(&mut self, tokens: &[Token], query: String) -> String {
        let step = Step {
            range: range_of(tokens),
            sql: Some(query.clone()),
            effect: Effect::Nothing,
            path: self.path(),
        };
        self.body.expressions.push(step);
        query
    }

    fn add_branch(&mut self, kind: BranchKind, head: &[Token]) {
        if let Some(construct) = self.open.last_mut() {
            construct.branch = Some(self.body.branches.len());
            self.body.branches.push(Branch {
                kind,
                start: construct.start,
                entry: range_of(head).end,
            });
        }
    }

    /// `head` is `ELSE`, or goes from a word such as `IF` to its `THEN`.
    fn enter_arm(&mut self, head: &[Token]) {
        let Some(construct) = self.open.last_mut() else {
            return;
        };
        construct.branch = None;
        let test = head.get(1..head.len() - 1).unwrap_or_default();
        if construct.is_a_block {
            let errors = test
                .split(|token| token.is("or"))
                .map(|error| self.text_of(error).to_owned());
            return self.add_branch(BranchKind::Handler(errors.collect()), head);
        }
        let (failing, subject_of_case) = (
            construct.earlier_conditions.clone(),
            construct.subject_of_case.clone(),
        );
        let mut own = None;
        if !test.is_empty() {
            let query = match &subject_of_case {
                Some(subject) => format!(
                    "SELECT ({}) IN ({})",
                    &self.text[subject.clone()],
                    self.text_of(test)
                ),
                None => self.query_of(test),
            };
            own = Some(Condition {
                range: range_of(test),
                query: self.add_expression(test, query),
            });
        }
        if let Some(construct) = self.open.last_mut() {
            construct.earlier_conditions.extend(own.clone());
        }
        self.add_branch(
            BranchKind::Arm {
                failing,
                own,
                subject_of_case,
            },
            head,
        );
    }

    /// `head` ends with the word `LOOP`.
    fn enter_loop(&mut self, head: &[Token], start: usize) {
        let clause = head.get(1..head.len() - 1).unwrap_or_default();
        let mut turns = Turns::Unknown;
        if head[0].is_one_of(&["for", "foreach"]) {
            let source = after(clause, "in").unwrap_or_default();
            let query = self.items_of(source);
            self.assign(&names(until(clause, "in")), start, query.as_ref());
            match query {
                Some(query) => turns = Turns::ForEachRowOf(self.add_expression(source, query)),
                None => self.body.expressions.push(Step {
                    range: range_of(source),
                    sql: None,
                    effect: Effect::Nothing,
                    path: self.path(),
                }),
            }
        } else if !clause.is_empty() {
            self.add_expression(clause, self.query_of(clause));
        }
        self.open.push(Construct {
            start,
            ..Construct::default()
        });
        self.add_branch(
            BranchKind::Loop(Loop {
                turns,
                end: self.text.len(),
            }),
            head,
        );
    }

    /// The query that gives what a `FOR` or a `FOREACH` goes through. `None` for dynamic SQL.
    fn items_of(&self, source: &[Token]) -> Option<String> {
        let first = source.first()?;
        let counted = token::skipping(source, &["reverse"]);
        let (bounds, step) = (
            until(counted, "by"),
            after(counted, "by").map_or("1", |step| self.text_of(step)),
        );
        if first.is("execute") {
            None
        } else if first.is("array") {
            Some(format!("SELECT unnest({})", self.text_of(&source[1..])))
        } else if !first.is("(") && StatementKind::of(source).is_data() {
            Some(self.text_of(source).to_owned())
        } else if let Some((from, to)) = self.text_of(bounds).split_once("..") {
            let (low, high) = if first.is("reverse") {
                (to, from)
            } else {
                (from, to)
            };
            Some(format!("SELECT generate_series({low}, {high}, {step})"))
        } else if first.is("(") {
            Some(self.text_of(source).to_owned())
        } else {
            let mut of_cursors = self.body.assignments.iter();
            of_cursors
                .find(|cursor| Some(&*cursor.variable) == first.identifier())?
                .query
                .clone()
        }
    }

    fn close(&mut self, offset: usize) {
        let branch = self.open.pop().and_then(|construct| construct.branch);
        if let Some(BranchKind::Loop(closed)) =
            branch.map(|number| &mut self.body.branches[number].kind)
        {
            closed.end = offset;
        }
    }

    fn add_step(&mut self, tokens: &[Token]) {
        let range = range_of(tokens);
        let (sql, effect) = self.read_step(tokens);
        self.body.steps.push(Step {
            range,
            sql,
            effect,
            path: self.path(),
        });
    }

    /// Also notes the variables that it assigns.
    fn read_step(&mut self, tokens: &[Token]) -> (Option<String>, Effect) {
        let (first, rest, offset) = (&tokens[0], &tokens[1..], tokens[0].span.start);
        if let Some((variable, value)) = assignment(tokens) {
            let query = self.query_of(value);
            self.assign(&[variable], offset, Some(&query));
            return (Some(query), Effect::Nothing);
        }
        if first.is_one_of(&["exit", "continue"]) {
            let query = self.query_of(after(tokens, "when").unwrap_or_default());
            return (
                Some(query),
                if first.is("exit") {
                    Effect::Nothing
                } else {
                    Effect::Skips
                },
            );
        }
        if first.is("return")
            && !rest
                .first()
                .is_some_and(|next| next.is_one_of(&["next", "query"]))
        {
            return (Some(self.query_of(rest)), Effect::Skips);
        }
        if first.is_one_of(&["commit", "rollback"]) {
            return (Some(self.text_of(tokens).to_owned()), Effect::Commits);
        }
        if first.is("get") {
            self.assign(
                &names(token::skipping(
                    rest,
                    &["current", "stacked", "diagnostics"],
                )),
                offset,
                None,
            );
        }
        let (mut variables, into) = into_clause(tokens).unwrap_or_default();
        let sql = self.plain_sql(tokens, into);
        let effect = sql.as_deref().map_or(Effect::MayDoAnything, effect_of);
        let is_a_query = first.is("perform") || StatementKind::of(tokens) == StatementKind::Query;
        if is_a_query || effect == Effect::Writes || first.is("fetch") {
            variables.push(FOUND);
        }
        self.assign(
            &variables,
            offset,
            sql.as_ref()
                .filter(|_| effect == Effect::Nothing && !first.is("fetch")),
        );
        (sql, effect)
    }

    /// `into` is the range of the clause that names variables.
    fn plain_sql(&self, tokens: &[Token], into: Range<usize>) -> Option<String> {
        let statement = match tokens {
            [_, _, rest @ ..] if token::starts_with(tokens, "return query") => rest,
            [_, _, rest @ ..] if token::starts_with(tokens, "return next") => {
                return Some(self.query_of(rest));
            }
            [open, ..] if open.is("open") => after(tokens, "for").unwrap_or(tokens),
            other => other,
        };
        match statement {
            [execute, text, rest @ ..] if execute.is("execute") => {
                let is_whole = rest
                    .first()
                    .is_none_or(|next| next.is_one_of(&["into", "using"]));
                (text.class == Class::String && is_whole && !text.value.contains("$1"))
                    .then(|| text.value.clone())
            }
            [perform, rest @ ..] if perform.is("perform") => {
                Some(format!("SELECT {}", self.text_of(rest)))
            }
            _ => {
                let whole = range_of(statement);
                let within =
                    into.start.saturating_sub(whole.start)..into.end.saturating_sub(whole.start);
                let edits = if into.end <= whole.end {
                    vec![(within, String::new())]
                } else {
                    Vec::new()
                };
                Some(replaced(&self.text[whole], edits))
            }
        }
    }
}

/// Only what is known to change nothing counts as that.
fn effect_of(sql: &str) -> Effect {
    const HARMLESS: [&str; 13] = [
        "null", "raise", "assert", "get", "open", "fetch", "move", "close", "notify", "analyze",
        "analyse", "show", "set",
    ];
    let tokens = token::scan_code(sql).tokens;
    let kind = StatementKind::of(&tokens);
    let is_a_verb = |pair: &[Token]| {
        pair[0].is_one_of(&["(", ")"])
            && pair[1].is_one_of(&["insert", "update", "delete", "merge"])
    };
    let has_several = tokens.iter().rev().skip(1).any(|token| token.is(";"));
    if has_several {
        Effect::MayDoAnything
    } else if kind.is_plain_write()
        || kind == StatementKind::Query && tokens.windows(2).any(is_a_verb)
    {
        Effect::Writes
    } else if matches!(
        kind,
        StatementKind::Query | StatementKind::Setting | StatementKind::Comment
    ) || tokens
        .first()
        .is_none_or(|first| first.is_one_of(&HARMLESS))
    {
        Effect::Nothing
    } else {
        Effect::MayDoAnything
    }
}
