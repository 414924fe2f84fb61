//! Builds, from a statement's change to the card, the steps that make the same change without long work under a lock.

use crate::card::build::{add_constraint, column_definition};
use crate::card::keys::{ConstraintKind, IndexShape};
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Column, Constraint, Relation};
use crate::observation::{Change, Noun, Observation, Transition};
use crate::project::tools::Step;
use crate::sql::{Statement, StatementKind, token};

/// `first` and `last` are quick, and can share a transaction with their neighbours.
pub struct Rewrite {
    pub first: Vec<String>,
    pub long_work: Vec<Step>,
    pub last: Vec<String>,
}

/// The steps in the order in which they must run.
#[derive(Default)]
struct Phases {
    define: Vec<String>,
    build: Vec<String>,
    validate: Vec<String>,
    finish: Vec<String>,
}

/// Whether it does what the card does not show, and what a rewrite from the card would lose.
fn acts_off_the_card(statement: &Statement) -> bool {
    const WRITES: [&str; 3] = ["insert into", "delete from", "merge into"];
    const RUNS_CODE: [&str; 4] = ["perform", "execute", "call", "then"];
    const NOT_ON_THE_CARD: [&str; 8] =
        ["comment on", "grant", "revoke", "owner to", "tablespace", "statistics", "storage", "cluster"];
    let tokens = statement.executed_tokens();
    // `ON UPDATE CASCADE` is part of a foreign key.
    let updates = tokens.windows(2).any(|pair| pair[1].is("update") && !pair[0].is("on"));
    updates || WRITES.iter().chain(&RUNS_CODE).chain(&NOT_ON_THE_CARD).any(|words| token::contains(&tokens, words))
}

pub fn rewrite(statement: &Statement, observation: &Observation) -> Option<Rewrite> {
    let only = |step| Some(Rewrite { first: Vec::new(), long_work: vec![step], last: Vec::new() });
    if statement.starts_with("reindex table") || statement.starts_with("reindex index") {
        let (head, rest) = statement.text.split_at(statement.tokens[1].span.end);
        return only(Step::alone(format!("{head} CONCURRENTLY{rest}")));
    }
    // Its own locks are harmless, so it only has to leave the transaction that holds the others.
    if observation.locks.iter().all(|lock| !lock.mode.blocks_writes() || lock.since.is_some())
        && statement.contains("validate constraint")
    {
        return only(Step::wrapped(vec![statement.text.clone()]));
    }
    let is_plain_ddl =
        (statement.kind.defines() || statement.kind == StatementKind::Do) && !acts_off_the_card(statement);
    if !is_plain_ddl || observation.uses.iter().any(|usage| usage.rewritten || usage.rows_written() > 0) {
        return None;
    }
    let mut phases = Phases::default();
    for change in &observation.changes {
        phases.add(change, observation)?;
    }
    let Phases { define, mut build, validate, finish } = phases;
    if statement.contains("index if not exists") {
        for index in &mut build {
            *index = index.replacen(" CONCURRENTLY ", " CONCURRENTLY IF NOT EXISTS ", 1);
        }
    }
    let validations = validate.into_iter().map(|statement| Step::wrapped(vec![statement]));
    let long_work: Vec<Step> = build.into_iter().map(Step::alone).chain(validations).collect();
    (!long_work.is_empty()).then_some(Rewrite { first: define, long_work, last: finish })
}

fn concurrently(definition: &str) -> String {
    definition.replacen(" INDEX ", " INDEX CONCURRENTLY ", 1)
}

fn same_keys(one: &IndexShape, other: &IndexShape) -> bool {
    (&one.keys, &one.method, &one.predicate, one.unique) == (&other.keys, &other.method, &other.predicate, other.unique)
}

impl Phases {
    /// `None` for a change that we have no rewrite for.
    fn add(&mut self, change: &Change, observation: &Observation) -> Option<()> {
        let before = observation.before.tables.get(&change.owner)?;
        let after = observation.after.tables.get(&change.owner)?;
        let table = qualified_sql(&change.owner);
        let member = change.member();
        let alter = |action: String| format!("ALTER TABLE {table} {action}");
        match (change.noun, &change.transition) {
            (Noun::Table, Transition::Altered) => {}
            (Noun::Column, Transition::Added) => {
                self.define.push(alter(format!("ADD COLUMN {}", column_definition(after.column(member)?))))
            }
            (Noun::Column, Transition::Altered) => {
                self.alter_column(&table, before.column(member)?, after.column(member)?, before)?
            }
            (Noun::Constraint, Transition::Dropped) => {
                self.finish.push(alter(format!("DROP CONSTRAINT {}", name::sql(member))))
            }
            (Noun::Constraint, _) => {
                let constraint = after.constraints.get(member)?;
                match before.constraints.get(member) {
                    Some(old) if old.definition == constraint.definition => {
                        self.validate.push(alter(format!("VALIDATE CONSTRAINT {}", name::sql(member))))
                    }
                    old => {
                        // A key stays until the index that follows it is built.
                        let phase =
                            if constraint.index(member).is_some() { &mut self.finish } else { &mut self.define };
                        if old.is_some() {
                            phase.push(alter(format!("DROP CONSTRAINT {}", name::sql(member))));
                        }
                        self.add_constraint(&table, member, constraint, [before, after])?;
                    }
                }
            }
            (Noun::Index, Transition::Added) => self.add_index(&change.owner, member, &observation.after)?,
            // It became the index of a constraint.
            (Noun::Index, Transition::Dropped) if after.constraints.len() > before.constraints.len() => {}
            _ => return None,
        }
        Some(())
    }

    fn alter_column(&mut self, table: &str, old: &Column, new: &Column, before: &Relation) -> Option<()> {
        let column = name::sql(&new.name);
        let alter = |action: String| format!("ALTER TABLE {table} {action}");
        let with_old_flag_and_default = Column { not_null: old.not_null, default: old.default.clone(), ..new.clone() };
        if *old != with_old_flag_and_default {
            return None;
        }
        if old.default != new.default {
            self.define.push(alter(new.default.as_ref().map_or(format!("ALTER {column} DROP DEFAULT"), |default| {
                format!("ALTER {column} SET DEFAULT {default}")
            })));
        }
        if old.not_null == Some(true) && new.not_null == Some(false) {
            self.define.push(alter(format!("ALTER {column} DROP NOT NULL")));
        } else if old.not_null != new.not_null {
            // With a valid check to go by, the server does not read the table.
            let condition = format!("{column} IS NOT NULL");
            let set = alter(format!("ALTER {column} SET NOT NULL"));
            if before.constraints.values().any(|it| it.validated && it.check_expression() == Some(&condition)) {
                self.validate.push(set);
                return Some(());
            }
            let check = name::sql(&format!("{}_is_not_null", new.name.chars().take(24).collect::<String>()));
            self.define.push(alter(format!("ADD CONSTRAINT {check} CHECK ({condition}) NOT VALID")));
            self.validate.push(alter(format!("VALIDATE CONSTRAINT {check}")));
            self.finish.splice(..0, [set, alter(format!("DROP CONSTRAINT {check}"))]);
        }
        Some(())
    }

    fn add_constraint(
        &mut self,
        table: &str,
        member: &str,
        constraint: &Constraint,
        [before, after]: [&Relation; 2],
    ) -> Option<()> {
        let own = name::sql(member);
        let key = match constraint.kind() {
            ConstraintKind::Check | ConstraintKind::ForeignKey => {
                self.define.push(format!(
                    "ALTER TABLE {table} {}",
                    add_constraint(member, &Constraint { validated: false, ..constraint.clone() })
                ));
                if constraint.validated {
                    self.validate.push(format!("ALTER TABLE {table} VALIDATE CONSTRAINT {own}"));
                }
                return Some(());
            }
            ConstraintKind::PrimaryKey => "PRIMARY KEY",
            ConstraintKind::Unique => "UNIQUE",
            ConstraintKind::Exclusion | ConstraintKind::Other => return None,
        };
        let shape = constraint.index(member)?;
        let (included, timing) = shape.rest.split_at(shape.rest.find("DEFERRABLE").unwrap_or(shape.rest.len()));
        let adopted = before
            .all_indexes()
            .into_iter()
            .find(|old| !old.from_constraint && !after.indexes.contains_key(&old.name) && same_keys(old, &shape));
        let built = if before.constraints.contains_key(member) {
            name::sql(&format!("new_{}", member.chars().take(40).collect::<String>()))
        } else {
            own.clone()
        };
        if adopted.is_none() {
            let nulls = if shape.nulls_are_equal { " NULLS NOT DISTINCT" } else { "" };
            self.build.push(format!(
                "{}{nulls}",
                format!("CREATE UNIQUE INDEX CONCURRENTLY {built} ON {table} ({}) {included}", shape.keys.join(", "))
                    .trim_end()
            ));
        }
        let index = adopted.map_or(built, |index| name::sql(&index.name));
        self.finish.push(
            format!("ALTER TABLE {table} ADD CONSTRAINT {own} {key} USING INDEX {index} {timing}")
                .trim_end()
                .to_owned(),
        );
        Some(())
    }

    /// A partitioned table's index starts empty, and each partition's is built and then attached.
    fn add_index(&mut self, owner: &str, member: &str, card: &Card) -> Option<()> {
        let table = card.tables.get(owner)?;
        let index = table.indexes.get(member)?;
        if table.partition_by.is_some() {
            self.define.push(index.definition.clone())
        } else {
            self.build.push(concurrently(&index.definition))
        }
        if let Some(parent) = &table.partition_of {
            let shape = index.shape(member)?;
            let whole = card.tables.get(parent)?.all_indexes().into_iter().find(|whole| same_keys(whole, &shape));
            let attach = |whole: IndexShape| {
                format!(
                    "ALTER INDEX {} ATTACH PARTITION {}",
                    qualified_sql(&name::sibling(parent, &whole.name)),
                    qualified_sql(&name::sibling(owner, member))
                )
            };
            self.finish.extend(whole.map(attach));
        }
        Some(())
    }
}
