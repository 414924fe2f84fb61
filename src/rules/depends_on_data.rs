use super::case::cite_change;
use super::{Case, Claim, Said};
use crate::card::keys::{ConstraintKind, IndexShape, key_column};
use crate::card::name::{self, qualified_sql};
use crate::card::{Column, Constraint, Relation};
use crate::change::{Change, Noun, Transition};
use crate::ledger::{Kind, Ledger, Severity, code};
use crate::sql::{quote_literal, token};

/// One existing table that the statement read in full.
struct Subject<'a> {
    case: &'a Case<'a>,
    /// As SQL, under the name that production knows.
    table: String,
    base: &'a Relation,
    before: &'a Relation,
    after: &'a Relation,
}

pub fn check(case: &Case, ledger: &Ledger) -> Vec<Said> {
    let mut said = Vec::new();
    // Where the server read no rows, it had a proof of its own.
    for usage in case.seen.uses.iter().filter(|usage| usage.is_long_work()) {
        let Some(base) = case.base.relation(&usage.table) else { continue };
        let [Some((_, before)), Some((_, after))] =
            [&case.seen.before, &case.seen.after].map(|card| card.relation_by_id(base.id.0))
        else {
            continue;
        };
        let subject = Subject { case, table: qualified_sql(&usage.table), base, before, after };
        for change in &case.seen.changes {
            let query = if change.id.0 == base.id.0 {
                subject.offenders(change, usage.rewritten)
            } else {
                subject.domain_offenders(change)
            };
            let Some(query) = query else { continue };
            let message = format!(
                "The change to {} fails if a row of {} does not comply, and the schema does not show that all do.",
                code(change.object()),
                code(&usage.table)
            );
            let claim = Claim::new(Severity::Warning, message)
                .citing(cite_change(ledger, change))
                .citing(ledger.cite(Kind::TableWork, &usage.table));
            said.push(claim.with_snippet(query).said());
        }
    }
    said
}

impl Subject<'_> {
    fn count(&self, condition: &str) -> String {
        format!("SELECT count(*) FROM {} WHERE {condition};", self.table)
    }

    /// A new column that nothing has written to has its default in every row, and rehearsal has tried that.
    fn untouched(&self, name: &str) -> Option<&Column> {
        self.after.column(name).filter(|column| {
            self.case.seen.uniform_columns.contains(&(self.after.id.0, column.id.0)) && column.generated != Some(true)
        })
    }

    fn offenders(&self, change: &Change, is_rewritten: bool) -> Option<String> {
        match (change.noun, &change.transition) {
            (Noun::Constraint, Transition::Added | Transition::Altered) => {
                self.of_constraint(change.member(), self.after.constraints.get(change.member())?)
            }
            (Noun::Index, Transition::Added) => {
                self.of_key(&self.after.indexes.get(change.member())?.shape(change.member())?)
            }
            (Noun::Column, Transition::Altered) => {
                self.of_column(self.before.column(change.member())?, self.after.column(change.member())?, is_rewritten)
            }
            (Noun::Table, Transition::Altered) if self.before.partition_bound.is_none() => {
                let bound = self.after.partition_bound.as_ref()?;
                Some(format!("-- Every row must lie in: {bound}\nSELECT count(*) FROM {};", self.table))
            }
            _ => None,
        }
    }

    fn of_constraint(&self, name: &str, constraint: &Constraint) -> Option<String> {
        let was_proven =
            |same: &dyn Fn(&Constraint) -> bool| self.base.constraints.values().any(|old| old.validated && same(old));
        if !constraint.validated || was_proven(&|old| old.definition == constraint.definition) {
            return None;
        }
        match constraint.kind() {
            ConstraintKind::Check => {
                let condition = constraint.check_expression()?;
                let mut columns = self.after.columns.iter().filter(|column| token::mentions(condition, &column.name));
                columns
                    .any(|column| self.untouched(&column.name).is_none())
                    .then(|| self.count(&format!("NOT ({condition})")))
            }
            ConstraintKind::ForeignKey => {
                let key = constraint.foreign_key(name)?;
                let is_null = key
                    .columns
                    .iter()
                    .any(|column| self.untouched(column).is_some_and(|column| column.default.is_none()));
                let given: Vec<String> =
                    key.columns.iter().map(|column| format!("child.{} IS NOT NULL", name::sql(column))).collect();
                let pairs = key
                    .columns
                    .iter()
                    .zip(&key.parent_columns)
                    .map(|(own, other)| format!("parent.{} = child.{}", name::sql(other), name::sql(own)));
                let parent = format!(
                    "SELECT FROM {} parent WHERE {}",
                    qualified_sql(&key.parent),
                    pairs.collect::<Vec<_>>().join(" AND ")
                );
                let query = format!(
                    "SELECT count(*) FROM {} child WHERE {}\n  AND NOT EXISTS ({parent});",
                    self.table,
                    given.join(" AND ")
                );
                (!is_null && !was_proven(&|old| old.foreign_key(name).as_ref() == Some(&key))).then_some(query)
            }
            ConstraintKind::Exclusion => {
                let keys = constraint.index(name)?.keys;
                let overlaps = keys
                    .iter()
                    .filter_map(|key| key.rsplit_once(" WITH "))
                    .map(|(key, operator)| format!(" AND a.{key} {operator} b.{key}"));
                Some(format!(
                    "SELECT count(*) FROM {0} a JOIN {0} b ON a.ctid < b.ctid{1};",
                    self.table,
                    overlaps.collect::<String>()
                ))
            }
            _ => self.of_key(&constraint.index(name)?),
        }
    }

    fn of_key(&self, index: &IndexShape) -> Option<String> {
        let columns: Vec<String> = index.keys.iter().filter_map(|key| key_column(key)).collect();
        let is_implied = |old: &IndexShape| {
            let has_its_keys = old
                .keys
                .iter()
                .all(|key| index.keys.contains(key) || key_column(key).is_some_and(|column| columns.contains(&column)));
            old.unique
                && old.valid
                && old.nulls_are_equal >= index.nulls_are_equal
                && has_its_keys
                && (old.predicate.is_none() || old.predicate == index.predicate)
        };
        let nulls_differ = !index.nulls_are_equal;
        let is_new = |column: &String| {
            self.untouched(column).is_some_and(|new| new.default.is_none() && nulls_differ || columns.len() == 1)
        };
        if !index.unique
            || [self.base, self.before].iter().any(|old| old.all_indexes().iter().any(is_implied))
            || columns.iter().any(is_new)
        {
            return None;
        }
        let keys: Vec<&str> = index.keys.iter().map(|key| name::split_outside(key, ' ')[0]).collect();
        let filters = keys
            .iter()
            .filter(|_| nulls_differ)
            .map(|key| format!("{key} IS NOT NULL"))
            .chain(index.predicate.iter().map(|predicate| format!("({predicate})")));
        let filter = filters.reduce(|all, next| format!("{all} AND {next}")).unwrap_or("true".into());
        Some(format!(
            "SELECT count(*) FROM (SELECT FROM {} WHERE {filter}\n  GROUP BY {} HAVING count(*) > 1) duplicates;",
            self.table,
            keys.join(", ")
        ))
    }

    fn of_column(&self, old: &Column, new: &Column, is_rewritten: bool) -> Option<String> {
        let column = name::sql(&new.name);
        if self.untouched(&new.name).is_some() {
            None
        } else if old.not_null != new.not_null && new.not_null == Some(true) {
            Some(self.count(&format!("{column} IS NULL")))
        } else if is_rewritten && !holds_every_value(&old.data_type, &new.data_type) && !self.tried_both_booleans(old) {
            let unfit =
                self.count(&format!("NOT pg_input_is_valid({column}::text, {})", quote_literal(&new.data_type)));
            Some(format!("-- On PostgreSQL 16 or later. With USING, test that expression instead.\n{unfit}"))
        } else {
            None
        }
    }

    /// The invented rows hold both values, so rehearsal has tried a cast that reads no other column on all there are.
    fn tried_both_booleans(&self, old: &Column) -> bool {
        let (seen, statement) = (self.case.seen, self.case.statement);
        let has_rows = seen.data_fault.is_none() && seen.uses.iter().all(|usage| usage.rows > 1);
        let is_alone =
            self.before.columns.iter().all(|other| other.name == old.name || !statement.mentions(&other.name));
        old.data_type == "boolean" && has_rows && is_alone
    }

    fn domain_offenders(&self, change: &Change) -> Option<String> {
        let domain = self.case.seen.after.types.get(&change.owner_after)?;
        let column = name::sql(&self.after.columns.iter().find(|column| column.data_type == change.owner_after)?.name);
        match change.noun {
            Noun::Constraint => Some(self.count(&format!(
                "NOT ({})",
                domain.constraints.get(change.member())?.check_expression()?.replace("VALUE", &column)
            ))),
            _ => (domain.not_null && !self.case.card().types.get(&change.owner)?.not_null)
                .then(|| self.count(&format!("{column} IS NULL"))),
        }
    }
}

fn holds_every_value(old: &str, new: &str) -> bool {
    let widths = ["smallint", "integer", "bigint", "numeric"];
    let width = |name: &str| widths.iter().position(|known| *known == name);
    let is_wider = matches!((width(old), width(new)), (Some(old), Some(new)) if old <= new);
    old == new
        || is_wider
        || ["text", "character varying"].contains(&new)
        || old.starts_with("timestamp") && new.starts_with("timestamp")
}
