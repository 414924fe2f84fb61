//! The queries and writes that a statement runs without being one: those of its `DO` block, of the functions that it calls
//! and of the triggers that it fires, and the query behind `CREATE TABLE ... AS`.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Bound, Term, Verb, bind};
use crate::card::{Card, Function, Trigger, name};
use crate::sql::body::{Body, Turns};
use crate::sql::token::{self, Token};
use crate::sql::{Statement, StatementKind};

/// Triggers that fire each other are followed this far.
const MOST_FUNCTIONS: usize = 40;

#[derive(Default)]
pub struct InnerStatements {
    pub all: Vec<Inner>,
    /// Whether there is also DDL, or SQL that cannot be read.
    pub has_others: bool,
    /// Whether they end the transaction themselves.
    pub commits: bool,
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
    /// It is in a `DO` block whose way depends on rows, so real ones may reach it though the invented ones did not.
    pub may_go_unseen: bool,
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
    entered: BTreeSet<&'a String>,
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
        entered: BTreeSet::new(),
        found: InnerStatements::default(),
    };
    if let Some(body) = Body::of_block(statement) {
        let is_a_table = |wanted: &String| {
            card.relations()
                .any(|(table, _)| name::last_part(table) == *wanted)
        };
        walk.body(
            &body,
            &Setting {
                may_go_unseen: body.consults.iter().any(is_a_table),
                ..Setting::default()
            },
        );
    } else if statement.kind == StatementKind::Call {
        walk.calls(&statement.tokens, &Setting::default());
    } else if let Some(query) = filling_query(statement) {
        walk.statement(query, false, &Setting::default());
    } else if let Some(bound) = bound
        && !(card.functions.is_empty()
            || bound.functions.is_empty() && bound.writes().next().is_none())
    {
        walk.effects_of(&Rc::new(bound.clone()), &Setting::default());
    }
    walk.found
}

fn filling_query(statement: &Statement) -> Option<&str> {
    let head = statement.tokens.iter().take(4);
    if statement.kind != StatementKind::Create
        || !head
            .clone()
            .any(|token| token.is_one_of(&["table", "materialized"]))
    {
        return None;
    }
    let start = statement
        .tokens
        .windows(2)
        .find(|pair| pair[0].is("as") && pair[1].is_one_of(&["select", "with"]))?;
    Some(&statement.text[start[1].span.start..])
}

impl<'a> Walk<'a> {
    fn body(&mut self, body: &Body, setting: &Setting) {
        self.found.commits |= body.commits;
        for step in &body.steps {
            let Some(sql) = &step.sql else {
                self.found.has_others = true;
                continue;
            };
            let mut setting = setting.clone();
            for around in step.loops.iter().map(|number| &body.loops[*number]) {
                if around.commits {
                    setting.repetitions.clear();
                } else {
                    setting.repetitions.extend(self.repetition(&around.turns));
                }
            }
            self.statement(sql, step.changes_something, &setting);
        }
    }

    fn repetition(&self, turns: &Turns) -> Option<Repetition> {
        match turns {
            Turns::Listed => None,
            Turns::Unknown => Some(Repetition::Unknown),
            Turns::ForEachRowOf(query) => match self.bind(query) {
                // The catalogs do not grow with the data.
                Some(bound)
                    if bound.tables().is_empty()
                        && (query.contains("pg_") || query.contains("information_schema")) =>
                {
                    None
                }
                Some(bound) => Some(Repetition::ForEachRowOf(bound)),
                None => Some(Repetition::Unknown),
            },
        }
    }

    fn bind(&self, sql: &str) -> Option<Rc<Bound>> {
        let mut bound = bind(sql, self.card, self.search_path).ok()?;
        take_unknown_names_for_variables(&mut bound);
        Some(Rc::new(bound))
    }

    fn statement(&mut self, sql: &str, changes_something: bool, setting: &Setting) {
        let tokens = token::scan(sql).tokens;
        let kind = StatementKind::of(&tokens);
        let bound = if kind.is_data() { self.bind(sql) } else { None };
        match bound {
            Some(bound) => {
                self.found.all.push(Inner {
                    sql: sql.to_owned(),
                    bound: bound.clone(),
                    setting: setting.clone(),
                });
                self.effects_of(&bound, setting);
            }
            None => {
                self.found.has_others |= changes_something && kind != StatementKind::Call;
                self.calls(&tokens, setting);
            }
        }
    }

    fn calls(&mut self, tokens: &[Token], setting: &Setting) {
        for pair in tokens.windows(2).filter(|pair| pair[1].is("(")) {
            if let Some(name) = pair[0].identifier() {
                self.call(name, setting);
            }
        }
    }

    fn call(&mut self, name: &str, setting: &Setting) {
        for (signature, function) in self.card.functions_named(name) {
            self.enter(signature, function, setting);
        }
    }

    fn enter(&mut self, signature: &'a String, function: &Function, setting: &Setting) {
        if self.entered.len() >= MOST_FUNCTIONS {
            self.found.has_others = true;
        } else if self.entered.insert(signature) {
            let setting = Setting {
                function: Some(signature.clone()),
                ..setting.clone()
            };
            self.body(&Body::of_function(&function.definition), &setting);
        }
    }

    /// Its functions and triggers run for each of its rows.
    fn effects_of(&mut self, bound: &Rc<Bound>, setting: &Setting) {
        let mut setting = setting.clone();
        setting
            .repetitions
            .push(Repetition::ForEachRowOf(bound.clone()));
        for name in &bound.functions {
            self.call(name, &setting);
        }
        setting.is_in_a_trigger = true;
        setting.may_go_unseen = false;
        for (_, write) in bound.writes() {
            let triggers = bound
                .relation_of(write.target, self.card)
                .into_iter()
                .flat_map(|table| table.triggers.values());
            for trigger in
                triggers.filter(|trigger| fires(trigger, write.verb, write.updates_conflicts))
            {
                self.call(&trigger.function(), &setting);
            }
        }
    }
}

fn fires(trigger: &Trigger, verb: Verb, also_updates: bool) -> bool {
    verb == Verb::Merge && trigger.enabled
        || trigger.fires_on(&verb.to_string())
        || also_updates && trigger.fires_on("UPDATE")
}

/// The binder gives a name that no table has to the nearest table. In a body such a name is a variable.
fn take_unknown_names_for_variables(bound: &mut Bound) {
    let is_open: Vec<bool> = bound.sources.iter().map(|source| source.open).collect();
    for block in &mut bound.blocks {
        let joined = block.joins.iter_mut().flat_map(|join| &mut join.conditions);
        let mut pending: Vec<&mut Term> = block
            .filter
            .iter_mut()
            .chain(&mut block.implied)
            .chain(joined)
            .collect();
        while let Some(term) = pending.pop() {
            match term {
                Term::Column(column)
                    if column.position.is_none()
                        && !is_open[column.source]
                        && column.name != "ctid" =>
                {
                    *term = Term::Parameter(column.name.clone());
                }
                other => pending.extend(other.children_mut()),
            }
        }
    }
}
