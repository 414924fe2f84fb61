//! The queries and writes that a statement runs without being one: those of its `DO` block, of the functions that it calls
//! and of the triggers that it fires, and the query behind `CREATE TABLE ... AS`.

use std::rc::Rc;

use crate::card::{Card, Function, Relation, Trigger};
use crate::sql::bind::{Bound, Term, Variables, Verb, Write, bind_condition, bind_in_body};
use crate::sql::effects::row_edit;
use crate::sql::plpgsql::{Body, Commits, Step, Turns};
use crate::sql::token::{self, Token};
use crate::sql::{Statement, StatementKind};

/// Functions that each call the next several times would take exponentially long. Past this, the rest counts as unread.
const MOST_CALLS: usize = 1000;

#[derive(Default)]
pub struct InnerStatements {
    pub all: Vec<Inner>,
    /// Whether there is also DDL, or SQL that cannot be read.
    pub has_others: bool,
    /// Whether they end the transaction themselves.
    pub commits: bool,
    /// The signatures of the functions that it calls, short of triggers.
    pub called: Vec<String>,
}

pub struct Inner {
    pub sql: String,
    pub bound: Rc<Bound>,
    pub setting: Setting,
}

/// Where an inner statement stands.
#[derive(Clone, Default)]
pub struct Setting {
    /// The signature of the function that it is in.
    pub function: Option<String>,
    pub is_in_a_trigger: bool,
    /// The way to it depends on rows, roles or settings, so production may reach it though rehearsal did not.
    pub may_go_unseen: bool,
    /// Some condition stands between the statement and it, other than that the statement finds a row.
    pub is_conditional: bool,
    pub is_in_a_loop_that_commits: bool,
    /// Those that the loops around it assign.
    pub moving_variables: Vec<String>,
    /// What makes it run again in the same transaction.
    pub repetitions: Vec<Repetition>,
}

#[derive(Clone)]
pub enum Repetition {
    ForEachRowOf(Rc<Bound>),
    Unknown,
}

struct Walk<'a> {
    card: &'a Card,
    search_path: &'a [String],
    /// The signatures of the functions that are being read, outermost first.
    stack: Vec<&'a String>,
    calls: usize,
    found: InnerStatements,
}

/// `bound` is the statement's own shape, if it has one.
pub fn inner_statements(
    statement: &Statement,
    bound: Option<&Bound>,
    card: &Card,
    search_path: &[String],
) -> InnerStatements {
    let mut walk = Walk {
        card,
        search_path,
        stack: Vec::new(),
        calls: 0,
        found: InnerStatements::default(),
    };
    if let Some(body) = Body::of_block(statement) {
        walk.body(&body, &Setting::default());
    } else if statement.kind == StatementKind::Do {
        walk.found.has_others = true;
    } else if statement.kind == StatementKind::Call {
        walk.calls(&statement.text, &statement.tokens, &Setting::default());
    } else if let Some(query) = statement.filling_query() {
        walk.statement(query, false, None, &Setting::default());
    } else if let Some(bound) = bound
        && !(card.functions.is_empty()
            || bound.functions.is_empty() && bound.writes().next().is_none())
    {
        walk.effects_of(&Rc::new(bound.clone()), &Setting::default());
    }
    walk.found
}

impl<'a> Walk<'a> {
    fn body(&mut self, body: &Body, setting: &Setting) {
        self.found.commits |= body.commits();
        let variables = constants_of(body);
        for step in body.expressions.iter().chain(&body.steps) {
            match &step.sql {
                Some(sql) => {
                    let setting = self.setting_of(step, body, &variables, setting.clone());
                    self.statement(sql, step.changes_something(), Some(&variables), &setting);
                }
                None => self.found.has_others = true,
            }
        }
    }

    /// `setting` is that of the whole body.
    fn setting_of(
        &self,
        step: &Step,
        body: &Body,
        variables: &Variables,
        mut setting: Setting,
    ) -> Setting {
        let may_write = step.changes_something() || !self.card.functions.is_empty();
        setting.may_go_unseen |= may_write && !setting.is_in_a_trigger && body.may_go_unseen(step);
        setting.is_conditional |= body.is_behind_a_condition(step);
        setting.moving_variables = body.variables_moving_around(step);
        for (around, commits) in body.loops_around(step) {
            setting.is_in_a_loop_that_commits |= commits != Commits::Never;
            match commits {
                Commits::Never => setting
                    .repetitions
                    .push(self.repetition(&around.turns, variables)),
                Commits::EachTurn => setting.repetitions.clear(),
                Commits::After(turns) => {
                    setting.repetitions = vec![self.repetition(&turns, variables)]
                }
            }
        }
        setting
    }

    fn repetition(&self, turns: &Turns, variables: &Variables) -> Repetition {
        match turns {
            Turns::ForEachRowOf(query) => self
                .bind(query, Some(variables))
                .map_or(Repetition::Unknown, Repetition::ForEachRowOf),
            Turns::Unknown => Repetition::Unknown,
        }
    }

    fn bind(&self, sql: &str, variables: Option<&Variables>) -> Option<Rc<Bound>> {
        bind_in_body(sql, self.card, self.search_path, variables)
            .ok()
            .map(Rc::new)
    }

    fn statement(
        &mut self,
        sql: &str,
        changes_something: bool,
        variables: Option<&Variables>,
        setting: &Setting,
    ) {
        let mut tokens = token::scan(sql).tokens;
        tokens.retain(|token| token.class != token::Class::Comment);
        let kind = StatementKind::of(&tokens);
        let Some(bound) = kind.is_data().then(|| self.bind(sql, variables)).flatten() else {
            self.found.has_others |= changes_something && kind != StatementKind::Call;
            self.calls(sql, &tokens, setting);
            return;
        };
        if !bound.tables().is_empty() || !bound.is_read_only() {
            self.found.all.push(Inner {
                sql: sql.to_owned(),
                bound: bound.clone(),
                setting: setting.clone(),
            });
        }
        self.effects_of(&bound, setting);
    }

    fn calls(&mut self, sql: &str, tokens: &[Token], setting: &Setting) {
        // In a `CALL`, the first name before a parenthesis is the procedure's.
        let mut call = (StatementKind::of(tokens) == StatementKind::Call).then_some(sql);
        for pair in tokens.windows(2).filter(|pair| pair[1].is_sign("(")) {
            if let Some(name) = pair[0].identifier() {
                self.call(name, call.take(), setting);
            }
        }
    }

    /// `call` is the `CALL` statement, where there is one.
    fn call(&mut self, name: &str, call: Option<&str>, setting: &Setting) {
        for (signature, function) in self.card.functions_named(name) {
            self.enter(signature, function, call, setting);
        }
    }

    fn enter(
        &mut self,
        signature: &'a String,
        function: &Function,
        call: Option<&str>,
        setting: &Setting,
    ) {
        self.calls += 1;
        if self.calls > MOST_CALLS {
            self.found.has_others = true;
        } else if !self.stack.contains(&signature) {
            if !setting.is_in_a_trigger && !self.found.called.contains(signature) {
                self.found.called.push(signature.clone());
            }
            self.stack.push(signature);
            let setting = Setting {
                function: Some(signature.clone()),
                ..setting.clone()
            };
            let mut body = Body::of_function(&function.definition);
            if let Some(call) = call {
                body = body.called_by(call);
            }
            self.body(&body, &setting);
            self.stack.pop();
        }
    }

    /// Its functions and its row triggers run for each of its rows.
    fn effects_of(&mut self, bound: &Rc<Bound>, setting: &Setting) {
        let mut for_each_row = setting.clone();
        for_each_row
            .repetitions
            .push(Repetition::ForEachRowOf(bound.clone()));
        for name in &bound.functions {
            self.call(name, None, &for_each_row);
        }
        for (_, write) in bound.writes() {
            let Some(table) = bound.relation_of(write.target, self.card) else {
                continue;
            };
            for trigger in table
                .triggers
                .values()
                .filter(|trigger| fires(trigger, write, table, self.card))
            {
                let own = if trigger.works_for_each_row() {
                    for_each_row.clone()
                } else {
                    setting.clone()
                };
                let is_conditional = own.is_conditional || trigger.is_conditional();
                self.call(
                    &trigger.function(),
                    None,
                    &Setting {
                        is_in_a_trigger: true,
                        may_go_unseen: false,
                        is_conditional,
                        ..own
                    },
                );
            }
        }
    }
}

fn fires(trigger: &Trigger, write: &Write, table: &Relation, card: &Card) -> bool {
    if write.verb != Verb::Update {
        return write.verb == Verb::Merge && trigger.enabled
            || trigger.fires_on(&write.verb.to_string())
            || write.updates_conflicts && trigger.fires_on("UPDATE");
    }
    let assigned: Vec<String> = write
        .assigned
        .iter()
        .map(|(column, _)| column.clone())
        .collect();
    let mut changed = assigned.clone();
    for earlier in table
        .triggers
        .values()
        .filter(|other| other.comes_before_each_row() && *other != trigger)
    {
        changed.extend(row_edit(&earlier.function(), card).assigned);
    }
    changed.extend(
        table
            .columns
            .iter()
            .filter(|column| column.generated == Some(true))
            .map(|column| column.name.clone()),
    );
    trigger.fires_on_update_of(&assigned) && !trigger.waits_for_a_change_beyond(&changed)
}

fn constants_of(body: &Body) -> Variables {
    let is_constant = |value: &Term| {
        value.walk().all(|part| {
            matches!(
                part,
                Term::Literal(_) | Term::List(_) | Term::Cast(..) | Term::Operator(..)
            )
        })
    };
    let bound =
        |first_value: &Option<String>| bind_condition(first_value.as_ref()?).filter(is_constant);
    body.variables
        .iter()
        .map(|(name, first_value)| (name.clone(), bound(first_value)))
        .collect()
}
