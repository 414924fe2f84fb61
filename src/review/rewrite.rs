//! Builds, from a statement's change to the card, the steps that make the same change without long work under a lock.

use regex::regex;

use crate::card::build::{add_constraint, column_definition};
use crate::card::keys::{ConstraintKind, IndexShape};
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Column, Constraint, Relation};
use crate::change::{Change, Noun, Observation, Transition};
use crate::project::spell::Step;
use crate::sql::Statement;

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

pub fn wrapped(statements: Vec<String>) -> Step {
    Step { statements, is_unwrapped: false }
}

/// Whether it does what the card does not show, and what a rewrite from the card would lose.
fn acts_off_the_card(statement: &Statement) -> bool {
    regex!(r"(?i)\b(insert\s+into|delete\s+from|update\s+\S+(\s+\w+)?\s+set|merge\s+into|comment\s+on|perform|execute|call|grant|revoke|owner\s+to|tablespace|statistics|storage|cluster|then)\b").is_match(&statement.text)
}

pub fn rewrite(statement: &Statement, seen: &Observation) -> Option<Rewrite> {
    let only = |step| Some(Rewrite { first: Vec::new(), long_work: vec![step], last: Vec::new() });
    let alone = |statement: String| Step { statements: vec![statement], is_unwrapped: true };
    if statement.starts_with("reindex table") || statement.starts_with("reindex index") {
        let (head, rest) = statement.text.split_at(statement.tokens[1].span.end);
        return only(alone(format!("{head} CONCURRENTLY{rest}")));
    }
    // Its own locks are harmless, so it only has to leave the transaction that holds the others.
    if seen.locks.iter().all(|lock| !lock.mode.blocks_writes() || lock.since.is_some())
        && statement.contains("validate constraint")
    {
        return only(wrapped(vec![statement.text.clone()]));
    }
    let is_plain_ddl =
        ["alter", "create", "do"].iter().any(|word| statement.starts_with(word)) && !acts_off_the_card(statement);
    if !is_plain_ddl || seen.uses.iter().any(|usage| usage.rewritten || usage.rows_written() > 0) {
        return None;
    }
    let mut phases = Phases::default();
    for change in &seen.changes {
        phases.add(change, seen)?;
    }
    let Phases { define, mut build, validate, finish } = phases;
    if statement.contains("index if not exists") {
        build.iter_mut().for_each(|index| *index = index.replacen(" CONCURRENTLY ", " CONCURRENTLY IF NOT EXISTS ", 1));
    }
    let long_work: Vec<Step> =
        build.into_iter().map(alone).chain(validate.into_iter().map(|statement| wrapped(vec![statement]))).collect();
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
    fn add(&mut self, change: &Change, seen: &Observation) -> Option<()> {
        let (before, after) = (seen.before.tables.get(&change.owner)?, seen.after.tables.get(&change.owner)?);
        let (table, member) = (qualified_sql(&change.owner), change.member());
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
                        phase.extend(old.map(|_| alter(format!("DROP CONSTRAINT {}", name::sql(member)))));
                        self.add_constraint(&table, member, constraint, [before, after])?;
                    }
                }
            }
            (Noun::Index, Transition::Added) => self.add_index(&change.owner, member, &seen.after)?,
            // It became the index of a constraint.
            (Noun::Index, Transition::Dropped) if after.constraints.len() > before.constraints.len() => {}
            _ => return None,
        }
        Some(())
    }

    fn alter_column(&mut self, table: &str, old: &Column, new: &Column, before: &Relation) -> Option<()> {
        let column = name::sql(&new.name);
        let alter = |action: String| format!("ALTER TABLE {table} {action}");
        (*old == Column { not_null: old.not_null, default: old.default.clone(), ..new.clone() }).then_some(())?;
        if old.default != new.default {
            self.define.push(alter(new.default.as_ref().map_or(format!("ALTER {column} DROP DEFAULT"), |default| {
                format!("ALTER {column} SET DEFAULT {default}")
            })));
        }
        if (old.not_null, new.not_null) == (Some(true), Some(false)) {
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
                self.validate
                    .extend(constraint.validated.then(|| format!("ALTER TABLE {table} VALIDATE CONSTRAINT {own}")));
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
