//! Finds the long work in a statement, takes it out of the author's text, and says how it is done instead.

use std::ops::Range;

use super::Original;
use super::builds::{self, Build, temporary_name};
use super::order::{Effect, Move, Side};
use super::section::Section;
use super::subject::{Subject, column_list};
use crate::card::{keys, name};
use crate::error::{Error, Result, require};
use crate::observation::Noun;
use crate::sql::shape::{
    Action, ActionKind, AlterTable, Constraint, ConstraintKind, CreateIndex, Key, Name, Shape,
};
use crate::sql::{Statement, StatementKind, token};

/// What is done on one side of the author's transaction, in this order.
#[derive(Default)]
pub struct Moved {
    pub builds: Vec<Build>,
    /// The lines of blocks that check the builds.
    pub checks: Vec<Vec<String>>,
    pub additions: Vec<String>,
    pub validations: Vec<String>,
    /// Only after the transaction. Before it, what finishes the work is put into the transaction itself.
    pub finish: Vec<String>,
}

pub struct Division<'a> {
    originals: &'a [Original<'a>],
    pub section: Section<'a>,
    pub before: Moved,
    pub after: Moved,
    /// The positions of the statements that have left the transaction.
    pub removed: Vec<usize>,
    /// The indexes that are built, and the constraints that are validated, only after the transaction.
    late_indexes: Vec<String>,
    late_constraints: Vec<String>,
}

/// Whether an action, or a constraint in a column's definition, is still in the statement.
#[derive(PartialEq)]
enum Fate {
    Stays,
    Leaves,
}

impl<'a> Division<'a> {
    pub fn new(originals: &'a [Original<'a>], section: Section<'a>) -> Self {
        let (before, after) = Default::default();
        Self {
            originals,
            section,
            before,
            after,
            removed: vec![],
            late_indexes: vec![],
            late_constraints: vec![],
        }
    }

    /// `statement` is the one at this position, as it stands in the section. Returns whether it had long work.
    pub fn take(&mut self, position: usize, statement: &Statement) -> Result<bool> {
        let original = &self.originals[position];
        let shape = statement.shape();
        // An author's own concurrent build cannot stay in the transaction that the rest becomes.
        if !original.reviewed.makes_others_wait
            && !matches!(&shape, Shape::CreateIndex(index) if index.is_concurrent)
        {
            self.follow_late_work(position, statement, &shape);
            return Ok(false);
        }
        let line = original.statement.line;
        let uses = &original.observation.uses;
        require!(
            !uses.iter().any(|usage| usage.rewritten),
            "line {line} rewrites a table"
        );
        require!(!statement.kind.is_plain_write(), "line {line} writes rows");
        match &shape {
            Shape::CreateIndex(index) => self.index(
                &Subject::new(position, original, statement, &index.table)?,
                index,
            )?,
            Shape::AlterTable(alter) => self.alter(
                &mut Subject::new(position, original, statement, &alter.table)?,
                alter,
            )?,
            Shape::Set(_) | Shape::Reset(_) | Shape::Unknown => {
                return Err(Error::Input(format!(
                    "line {line} is no `CREATE INDEX` or `ALTER TABLE`"
                )));
            }
        }
        Ok(true)
    }

    /// A comment on an index needs that index, and `SET NOT NULL` is quick only once its check is valid.
    fn follow_late_work(&mut self, position: usize, statement: &Statement, shape: &Shape) {
        let needs_validity = |action: &Action| match &action.kind {
            ActionKind::SetNotNull(_) => !self.late_constraints.is_empty(),
            ActionKind::DropConstraint(dropped) => self
                .late_constraints
                .iter()
                .any(|late| late == dropped.last()),
            _ => false,
        };
        let follows = match shape {
            Shape::AlterTable(alter) => {
                let is_validated = self
                    .after
                    .validations
                    .iter()
                    .any(|sql| token::mentions(sql, alter.table.last()));
                is_validated && alter.actions.iter().all(needs_validity)
            }
            _ => {
                statement.kind == StatementKind::Comment
                    && self
                        .late_indexes
                        .iter()
                        .any(|late| statement.mentions(late))
            }
        };
        if follows {
            let (above, _) = self.remove(position, statement);
            self.after.finish.push(above + &statement.text);
        }
    }

    fn remove(&mut self, position: usize, statement: &Statement) -> (String, String) {
        self.removed.push(position);
        self.section.remove(statement)
    }

    fn on(&mut self, side: Side) -> &mut Moved {
        if side == Side::Before {
            &mut self.before
        } else {
            &mut self.after
        }
    }

    fn side(
        &self,
        subject: &Subject,
        effect: Effect,
        sql: &str,
        name: &str,
        sides: &[Side],
    ) -> Result<Side> {
        let Subject {
            position, table, ..
        } = *subject;
        Move {
            originals: self.originals,
            position,
            table: table.id,
            effect,
            sql,
            name,
        }
        .choose(sides)
    }

    fn replace(&mut self, subject: &Subject, range: Range<usize>, new: String) {
        self.section.replace(subject.in_section(range), new);
    }

    /// Whether a table had an index or a key of this name when the migration began.
    fn is_taken(&self, table: &str, index: &str) -> bool {
        let table = self.originals[0].observation.before.relation(table);
        table.is_some_and(|table| {
            table.indexes.contains_key(index) || table.constraints.contains_key(index)
        })
    }

    fn index(&mut self, subject: &Subject, index: &CreateIndex) -> Result<()> {
        let Subject {
            statement,
            table_name,
            ..
        } = *subject;
        let line = subject.original.statement.line;
        let mut added = subject.added(Noun::Index);
        let Some((_, own_name)) = added.clone().find(|(table, _)| *table == table_name) else {
            return Err(Error::Input(format!("line {line} builds no index")));
        };
        let (effect, sides) = if index.is_unique {
            (Effect::KeepsUnique, [Side::Before, Side::After])
        } else {
            (Effect::Speeds, [Side::After, Side::Before])
        };
        let side = self.side(subject, effect, &statement.text, own_name, &sides)?;
        if side == Side::After {
            self.late_indexes.push(own_name.to_owned());
        }

        if subject.table.partition_by.is_some() {
            let first = self.on(side).builds.len();
            // The statement adopts the partitions' indexes, and builds only those that are missing.
            for (partition, name) in added.by_ref().filter(|(table, _)| subject.is_a_leaf(table)) {
                require!(
                    !self.is_taken(partition, name),
                    "line {line} replaces an index of a partitioned table"
                );
                let build = subject.build_of_index(index, partition, name);
                self.on(side).builds.push(Build {
                    accepts_any_index: false,
                    ..build
                });
            }
            self.check_partitions(subject, side, first);
            if side == Side::After {
                let (above, _) = self.remove(subject.position, statement);
                self.after.finish.push(above + &statement.text);
            }
        } else if side == Side::Before && self.is_taken(table_name, own_name) {
            // The old index serves until the transaction swaps the two.
            let temporary = temporary_name(own_name, &statement.text);
            let build = Build {
                accepts_any_index: false,
                ..subject.build_of_index(index, table_name, &temporary)
            };
            let swap = format!(
                "ALTER INDEX {} RENAME TO {}",
                build.index,
                name::sql(own_name)
            );
            self.replace(subject, 0..statement.text.len(), swap);
            self.before.builds.push(build);
        } else {
            let comments = self.remove(subject.position, statement);
            self.on(side).builds.push(Build {
                comments,
                ..subject.build_of_index(index, table_name, own_name)
            });
        }
        Ok(())
    }

    /// The statement's own builds start at `first` among those of their side.
    fn check_partitions(&mut self, subject: &Subject, side: Side, first: usize) {
        let moved = self.on(side);
        let own = &moved.builds[first..];
        let check = own
            .last()
            .map(|model| builds::check_partitions(subject.table_sql(), own, &model.index));
        moved.checks.extend(check);
    }

    fn alter(&mut self, subject: &mut Subject, alter: &AlterTable) -> Result<()> {
        let head = subject.text(alter.head.clone());
        let written = alter
            .actions
            .iter()
            .flat_map(Action::constraints)
            .filter_map(|constraint| constraint.name.as_ref());
        subject.matched = written.map(|name| name.last().to_owned()).collect();
        let mut fates = Vec::new();
        for action in &alter.actions {
            fates.push(match &action.kind {
                ActionKind::AddConstraint(constraint) => {
                    self.add_constraint(subject, head, constraint, None)?
                }
                ActionKind::AddColumn {
                    column,
                    if_not_exists,
                    constraints,
                } => {
                    for constraint in constraints {
                        let fate = self.add_constraint(
                            subject,
                            head,
                            constraint,
                            Some((column, action.range.end)),
                        )?;
                        if fate == Fate::Leaves {
                            // Where production has the column already, the original adds nothing at all.
                            let line = subject.original.statement.line;
                            require!(
                                !if_not_exists,
                                "line {line} adds its constraint only if the column is new"
                            );
                            self.section
                                .remove_part(subject.in_section(constraint.range.clone()));
                        }
                    }
                    Fate::Stays
                }
                ActionKind::SetNotNull(column) => {
                    self.set_not_null(subject, head, action, column.last())?
                }
                ActionKind::ValidateConstraint(constraint) => {
                    let sql = subject.text(action.range.clone());
                    self.side(
                        subject,
                        Effect::Constrains,
                        sql,
                        constraint.last(),
                        &[Side::After],
                    )?;
                    self.late_constraints.push(constraint.last().to_owned());
                    self.after.validations.push(format!("{head} {sql}"));
                    Fate::Leaves
                }
                // If such an action has long work, the trial finds that the fix still makes others wait.
                ActionKind::DropConstraint(_) | ActionKind::Unknown => Fate::Stays,
            });
        }
        let Some(last_kept) = fates.iter().rposition(|fate| *fate == Fate::Stays) else {
            self.remove(subject.position, subject.statement);
            return Ok(());
        };
        for (number, action) in alter
            .actions
            .iter()
            .enumerate()
            .filter(|(number, _)| fates[*number] == Fate::Leaves)
        {
            let [left, right] = if number < last_kept {
                [number, number + 1]
            } else {
                [number - 1, number]
            };
            self.section.remove_comma(
                subject.in_section(alter.actions[left].range.end..alter.actions[right].range.start),
            );
            self.section
                .remove_part(subject.in_section(action.range.clone()));
        }
        Ok(())
    }

    /// `column` is the new column in whose definition it stands, with the offset at which that definition ends.
    fn add_constraint(
        &mut self,
        subject: &mut Subject,
        head: &str,
        constraint: &Constraint,
        column: Option<(&Name, usize)>,
    ) -> Result<Fate> {
        let column_name = column.map(|(name, _)| name.last());
        let mut body = subject
            .text(constraint.body_start..constraint.range.end)
            .to_owned();
        let name = match &constraint.kind {
            ConstraintKind::Key(key) => {
                return self.add_key(subject, head, constraint, key, column_name);
            }
            ConstraintKind::Check => {
                subject.name_of(constraint, keys::ConstraintKind::Check, &body)?
            }
            ConstraintKind::ForeignKey { columns } => {
                let columns = column_list(columns.iter().map(String::as_str).chain(column_name));
                let name =
                    subject.name_of(constraint, keys::ConstraintKind::ForeignKey, &columns)?;
                if let Some(column) = column_name {
                    // The server reads no row for a new column that is null in all of them.
                    if subject
                        .table
                        .column(column)
                        .is_some_and(|own| own.default.is_none() && own.generation.is_none())
                    {
                        return Ok(Fate::Stays);
                    }
                    body = format!("FOREIGN KEY ({columns}) {body}");
                }
                name
            }
            ConstraintKind::NotNull if column.is_none() && constraint.name.is_some() => {
                subject.name_of(constraint, keys::ConstraintKind::Other, "")?
            }
            ConstraintKind::NotNull | ConstraintKind::Unknown => return Ok(Fate::Stays),
        };
        if constraint.skips_old_rows {
            return Ok(Fate::Stays);
        }

        // Its name is written out, or production might choose another one than the validation goes by.
        let unvalidated = format!("CONSTRAINT {} {body} NOT VALID", name::sql(&name));
        let can_go_first = column.is_none() && !self.is_taken(subject.table_name, &name);
        let sides: &[Side] = if can_go_first {
            &[Side::After, Side::Before]
        } else {
            &[Side::After]
        };
        let side = self.side(subject, Effect::Constrains, &body, &name, sides)?;
        self.on(side)
            .validations
            .push(format!("{head} VALIDATE CONSTRAINT {}", name::sql(&name)));
        if side == Side::Before {
            self.before
                .additions
                .push(format!("{head} ADD {unvalidated}"));
            return Ok(Fate::Leaves);
        }
        self.late_constraints.push(name.clone());
        if let Some((_, end)) = column {
            self.replace(subject, end..end, format!(", ADD {unvalidated}"));
            return Ok(Fate::Leaves);
        }
        let Range { start, end } = constraint.range;
        if constraint.name.is_none() {
            self.replace(
                subject,
                start..start,
                format!("CONSTRAINT {} ", name::sql(&name)),
            );
        }
        self.replace(subject, end..end, " NOT VALID".into());
        Ok(Fate::Stays)
    }

    /// With a valid check to go by, `SET NOT NULL` does not read the table.
    fn set_not_null(
        &mut self,
        subject: &Subject,
        head: &str,
        action: &Action,
        column: &str,
    ) -> Result<Fate> {
        if subject.was_not_null(column) {
            return Ok(Fate::Stays);
        }
        let sql = subject.text(action.range.clone());
        let side = self.side(
            subject,
            Effect::Constrains,
            sql,
            column,
            &[Side::After, Side::Before],
        )?;
        if side == Side::Before {
            self.prove_not_null_first(subject, head, column);
            return Ok(Fate::Stays);
        }
        let [add, validate, drop] = not_null_check(column);
        self.replace(subject, action.range.clone(), add);
        self.after.validations.push(format!("{head} {validate}"));
        self.after
            .finish
            .extend([format!("{head} {sql}"), format!("{head} {drop}")]);
        Ok(Fate::Stays)
    }

    fn prove_not_null_first(&mut self, subject: &Subject, head: &str, column: &str) {
        let [add, validate, drop] = not_null_check(column).map(|action| format!("{head} {action}"));
        if !self.before.additions.contains(&add) {
            self.before.additions.push(add);
            self.before.validations.push(validate);
            self.section.insert_below(subject.statement, &drop);
        }
    }

    fn add_key(
        &mut self,
        subject: &mut Subject,
        head: &str,
        constraint: &Constraint,
        key: &Key,
        new_column: Option<&str>,
    ) -> Result<Fate> {
        let line = subject.original.statement.line;
        let (kind, words) = if key.is_primary {
            (keys::ConstraintKind::PrimaryKey, "PRIMARY KEY")
        } else {
            (keys::ConstraintKind::Unique, "UNIQUE")
        };
        let written = column_list(key.columns.iter().map(String::as_str).chain(new_column));
        let name = match (&constraint.name, &key.using_index) {
            (None, Some(index)) => index.last().to_owned(),
            _ => subject.name_of(constraint, kind, &written)?,
        };
        let columns = subject
            .table
            .constraints
            .get(&name)
            .and_then(|own| own.index(&name)?.columns())
            .unwrap_or_default();
        let mut nullable = columns.clone();
        nullable.retain(|column| key.is_primary && !subject.was_not_null(column));
        if key.using_index.is_some() && nullable.is_empty() {
            return Ok(Fate::Stays);
        }
        // The index would refuse at once what the key allows until the end of a statement or a transaction.
        require!(
            !constraint.is_deferrable || key.using_index.is_some(),
            "the key of line {line} is deferrable"
        );
        require!(
            !key.without_overlaps,
            "the key of line {line} cannot be made of an index"
        );

        let sides: &[Side] = if key.is_primary {
            &[Side::Before]
        } else {
            &[Side::Before, Side::After]
        };
        let read = format!(
            "{} {}",
            column_list(columns.iter().map(String::as_str)),
            subject.text(constraint.range.clone())
        );
        let side = self.side(subject, Effect::KeepsUnique, &read, &name, sides)?;
        for column in &nullable {
            self.prove_not_null_first(subject, head, column);
        }
        if key.using_index.is_some() {
            return Ok(Fate::Stays);
        }
        if subject.table.partition_by.is_some() {
            require!(
                side == Side::Before,
                "the key of line {line} is on a new column of a partitioned table"
            );
            let first = self.on(side).builds.len();
            // The statement adopts the partitions' keys, and builds only those that are missing.
            for (partition, own_name) in subject
                .added(Noun::Constraint)
                .filter(|(table, _)| subject.is_a_leaf(table))
            {
                let after = subject.original.observation.after.tables.get(partition);
                if after.and_then(|table| table.constraints.get(own_name))
                    == subject.table.constraints.get(&name)
                {
                    require!(
                        !self.is_taken(partition, own_name),
                        "line {line} replaces a key of a partitioned table"
                    );
                    let (build, attached) =
                        subject.build_of_key(key, words, &written, partition, own_name);
                    self.section.insert_above(
                        subject.statement,
                        &format!("ALTER TABLE {} ADD {attached}", build.table),
                    );
                    self.before.builds.push(build);
                }
            }
            self.check_partitions(subject, side, first);
            return Ok(Fate::Stays);
        }
        let (build, attached) =
            subject.build_of_key(key, words, &written, subject.table_name, &name);
        self.on(side).builds.push(build);
        if side == Side::Before {
            self.replace(subject, constraint.range.clone(), attached);
            return Ok(Fate::Stays);
        }
        self.late_indexes.push(name);
        self.after.finish.push(format!("{head} ADD {attached}"));
        Ok(Fate::Leaves)
    }
}

/// The actions that add, validate and drop it.
fn not_null_check(column: &str) -> [String; 3] {
    let check = name::sql(&name::with_suffix(column, "is_not_null"));
    [
        format!(
            "ADD CONSTRAINT {check} CHECK ({} IS NOT NULL) NOT VALID",
            name::sql(column)
        ),
        format!("VALIDATE CONSTRAINT {check}"),
        format!("DROP CONSTRAINT {check}"),
    ]
}
