//! Builds, from a statement's change to the card, the steps that add the same columns, constraints and indexes without long
//! work under a lock.

use super::batches::{Batches, derived_name};
use super::rewrite::Rewrite;
use crate::card::build::{add_constraint, column_definition};
use crate::card::keys::{ConstraintKind, IndexShape};
use crate::card::name::{self, qualified_sql};
use crate::card::{Card, Column, Constraint, Relation};
use crate::observation::{Change, Noun, Observation, Transition};
use crate::project::tools::Step;
use crate::sql::{Statement, quote_literal};

/// The steps in the order in which they must run.
#[derive(Default)]
struct Phases {
    define: Vec<String>,
    fill: Vec<Step>,
    /// What the rows could not meet before they were filled.
    define_after_fill: Vec<String>,
    build: Vec<String>,
    validate: Vec<String>,
    finish: Vec<String>,
}

/// With a valid check to go by, `SET NOT NULL` does not read the table.
pub struct NotNullCheck {
    pub add: String,
    pub validate: String,
    pub drop: String,
}

pub fn plan(statement: &Statement, observation: &Observation) -> Option<Rewrite> {
    let mut phases = Phases::default();
    for change in &observation.changes {
        phases.add(change, observation)?;
    }
    let Phases { define, fill, define_after_fill, mut build, validate, finish } = phases;
    // The card has no options of an identity.
    if statement.contains("identity (") || fill.is_empty() && observation.uses.iter().any(|usage| usage.rewritten) {
        return None;
    }
    if statement.contains("index if not exists") {
        for index in &mut build {
            *index = index.replacen(" CONCURRENTLY ", " CONCURRENTLY IF NOT EXISTS ", 1);
        }
    }
    let mut long_work = fill;
    if !define_after_fill.is_empty() {
        long_work.push(Step::wrapped(define_after_fill));
    }
    long_work.extend(build.into_iter().map(Step::alone));
    long_work.extend(validate.into_iter().map(|statement| Step::wrapped(vec![statement])));
    (!long_work.is_empty()).then_some(Rewrite { first: define, long_work, last: finish, ..Rewrite::default() })
}

pub fn not_null_check(table: &str, column: &str) -> NotNullCheck {
    let check = name::sql(&derived_name(column, "is_not_null"));
    NotNullCheck {
        add: format!("ALTER TABLE {table} ADD CONSTRAINT {check} CHECK ({} IS NOT NULL) NOT VALID", name::sql(column)),
        validate: format!("ALTER TABLE {table} VALIDATE CONSTRAINT {check}"),
        drop: format!("ALTER TABLE {table} DROP CONSTRAINT {check}"),
    }
}

/// What follows a key's columns: that of its index, and when it is checked.
fn split_off_timing(shape: &IndexShape) -> (&str, &str) {
    let timing = if shape.from_constraint { shape.rest.find("DEFERRABLE") } else { None };
    shape.rest.split_at(timing.unwrap_or(shape.rest.len()))
}

pub fn build_index(table: &str, name: &str, shape: &IndexShape) -> String {
    let unique = if shape.unique { "UNIQUE " } else { "" };
    let method = if shape.method == "btree" { String::new() } else { format!("USING {} ", shape.method) };
    let nulls = if shape.from_constraint && shape.nulls_are_equal { " NULLS NOT DISTINCT" } else { "" };
    let (name, keys, (rest, _)) = (name::sql(name), shape.keys.join(", "), split_off_timing(shape));
    format!("CREATE {unique}INDEX CONCURRENTLY {name} ON {table} {method}({keys}) {rest}").trim_end().to_owned() + nulls
}

/// Makes a key of an index that has been built. `None` for a constraint that cannot be made so.
pub fn attach_key(table: &str, name: &str, constraint: &Constraint, index: &str) -> Option<String> {
    let key = match constraint.kind() {
        ConstraintKind::PrimaryKey => "PRIMARY KEY",
        ConstraintKind::Unique => "UNIQUE",
        _ => return None,
    };
    let shape = constraint.index(name)?;
    let (name, index, (_, timing)) = (name::sql(name), name::sql(index), split_off_timing(&shape));
    Some(format!("ALTER TABLE {table} ADD CONSTRAINT {name} {key} USING INDEX {index} {timing}").trim_end().to_owned())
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
        // That of a `serial` column, which is made with its column.
        if change.is(Noun::Sequence, &Transition::Added) {
            return Some(());
        }
        let before = observation.before.tables.get(&change.owner)?;
        let after = observation.after.tables.get(&change.owner)?;
        let table = qualified_sql(&change.owner);
        let member = change.member();
        let alter = |action: String| format!("ALTER TABLE {table} {action}");
        match (change.noun, &change.transition) {
            (Noun::Table, Transition::Altered) => {}
            (Noun::Column, Transition::Added) => {
                let column = after.column(member)?;
                let has_a_value = column.default.is_some() || column.generation.is_some();
                if has_a_value && observation.uses.iter().any(|usage| usage.rewritten) {
                    self.add_and_fill(&Batches::of(&change.owner, before)?, column, &observation.after)?
                } else {
                    self.define.push(alter(format!("ADD COLUMN {}", column_definition(column))))
                }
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

    /// A default that is set after the column is added applies to new rows alone, and rewrites nothing.
    fn add_and_fill(&mut self, batches: &Batches, column: &Column, card: &Card) -> Option<()> {
        if column.generated == Some(true) {
            return None;
        }
        let (table, own) = (qualified_sql(batches.name), name::sql(&column.name));
        let Column { name, data_type, collation, .. } = column.clone();
        let plain = Column { name, data_type, collation, ..Column::default() };
        self.define.push(format!("ALTER TABLE {table} ADD COLUMN {}", column_definition(&plain)));
        let member = name::member(batches.name, &column.name);
        for (name, sequence) in
            card.sequences.iter().filter(|(_, sequence)| sequence.owned_by.as_ref() == Some(&member))
        {
            self.define.push(format!(
                "CREATE SEQUENCE {} {} OWNED BY {table}.{own}",
                qualified_sql(name),
                sequence.options
            ));
        }
        let mut default = column.default.clone();
        if let Some(generation) = &column.generation {
            // Only a column without nulls can become an identity, so until then a sequence of ours numbers the rows.
            let stem = format!("{}_{}", name::last_part(batches.name), column.name);
            let sequence = qualified_sql(&name::sibling(batches.name, &derived_name(&stem, "fill")));
            let next = format!("nextval({})", quote_literal(&sequence));
            self.define.extend([
                format!("CREATE SEQUENCE {sequence}"),
                format!("GRANT USAGE ON SEQUENCE {sequence} TO PUBLIC"),
            ]);
            let identity =
                format!("pg_get_serial_sequence({}, {})", quote_literal(&table), quote_literal(&column.name));
            self.finish.extend([
                format!("ALTER TABLE {table} ALTER {own} DROP DEFAULT"),
                format!("ALTER TABLE {table} ALTER {own} ADD GENERATED {generation}"),
                format!("SELECT setval({identity}, {next}, false)"),
                format!("DROP SEQUENCE {sequence}"),
            ]);
            default = Some(next);
        }
        self.define.push(format!("ALTER TABLE {table} ALTER {own} SET DEFAULT {}", default?));
        let guard = batches.guard(std::slice::from_ref(&column.name));
        self.define.extend(guard.create);
        self.fill.push(batches.fill(&[format!("{own} = DEFAULT")], &[format!("{own} IS NULL")]));
        self.define_after_fill.extend(guard.drop);
        if column.not_null == Some(true) {
            let check = not_null_check(&table, &column.name);
            self.define_after_fill.push(check.add);
            self.validate.push(check.validate);
            self.finish.splice(..0, [format!("ALTER TABLE {table} ALTER {own} SET NOT NULL"), check.drop]);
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
            let condition = format!("{column} IS NOT NULL");
            let set = alter(format!("ALTER {column} SET NOT NULL"));
            if before.constraints.values().any(|it| it.validated && it.check_expression() == Some(&condition)) {
                self.validate.push(set);
                return Some(());
            }
            let check = not_null_check(table, &new.name);
            self.define.push(check.add);
            self.validate.push(check.validate);
            self.finish.splice(..0, [set, check.drop]);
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
        if matches!(constraint.kind(), ConstraintKind::Check | ConstraintKind::ForeignKey) {
            let unvalidated = Constraint { validated: false, ..constraint.clone() };
            self.define.push(format!("ALTER TABLE {table} {}", add_constraint(member, &unvalidated)));
            if constraint.validated {
                self.validate.push(format!("ALTER TABLE {table} VALIDATE CONSTRAINT {}", name::sql(member)));
            }
            return Some(());
        }
        let shape = constraint.index(member)?;
        let is_adopted =
            |old: &IndexShape| !old.from_constraint && !after.indexes.contains_key(&old.name) && same_keys(old, &shape);
        let index = match before.all_indexes().into_iter().find(is_adopted) {
            Some(adopted) => adopted.name,
            None => {
                let name = if before.constraints.contains_key(member) {
                    derived_name(member, "new")
                } else {
                    member.to_owned()
                };
                self.build.push(build_index(table, &name, &shape));
                name
            }
        };
        self.finish.push(attach_key(table, member, constraint, &index)?);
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
