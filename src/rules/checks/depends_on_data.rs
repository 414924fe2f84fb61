use crate::card::keys::{ConstraintKind, ForeignKey, IndexShape, key_column};
use crate::card::name::{self, qualified_sql};
use crate::card::{Column, Constraint, Relation};
use crate::ledger::{Kind, Question, RuleId, Severity, code};
use crate::observation::{Change, Noun, TableUse, Transition};
use crate::rules::{Check, Claim, Context, Rule, waiver};
use crate::sql::script::Purpose;
use crate::sql::{StatementKind, quote_literal, token};

pub const RULE: Rule = Rule {
    id: RuleId("depends-on-data"),
    page: include_str!("../../../docs/rules/depends-on-data.md"),
    needs: &[&[Kind::SchemaChange], &[Kind::TableWork]],
    checks: &[Check::EveryStatement(existing_rows_may_not_comply), Check::IfItRan(tried_on_no_rows)],
};

/// An existing table that the statement read in full.
struct Scanned<'a> {
    context: &'a Context<'a>,
    usage: &'a TableUse,
    base: &'a Relation,
    before: &'a Relation,
    after: &'a Relation,
}

fn existing_rows_may_not_comply(context: &Context) {
    context.each(context.table_uses(), |usage| {
        let Some(table) = Scanned::new(context, usage) else { return };
        context.each(context.changes(), |change| {
            let is_own = change.owner_id == table.base.id;
            let offenders = if is_own { table.offenders(change) } else { table.offenders_of_domain(change) };
            let Some(query) = offenders else { return };
            let message = format!(
                "The change to {} fails if a row of {} does not comply, and the schema does not show that all do.",
                code(change.object()),
                code(&usage.table)
            );
            let objects = [change.object(), usage.table.clone()];
            context.report(Claim::new(Severity::Warning, objects, message).with_snippet(query));
        });
    });
}

/// Rehearsal shows whether a new column's default or an assigned value complies, but only if the table has a row.
fn tried_on_no_rows(context: &Context) {
    context.each(context.table_uses(), |usage| {
        if !usage.is_unfilled {
            return;
        }
        let statement = context.statement();
        let is_updated =
            statement.kind != StatementKind::Delete && statement.changes_rows_of(&name::last_part(&usage.table));
        if is_updated || Scanned::new(context, usage).is_some_and(|table| table.checks_a_new_column()) {
            context.ask(Question {
                name: format!("{}_invented_rows", usage.table),
                deciding: context.purpose() != Purpose::Queries,
                text: format!(
                    "Does it work on a row of {}? No row could be invented for that table, so it was tried on none.",
                    code(&usage.table)
                ),
                line: Some(waiver::line(RULE.id)),
                ..Question::default()
            });
        }
    });
}

impl<'a> Scanned<'a> {
    /// Where the server read no rows, it had a proof of its own.
    fn new(context: &'a Context<'a>, usage: &'a TableUse) -> Option<Self> {
        if !usage.is_long_work() {
            return None;
        }
        let table = context.existing_table(&usage.table)?;
        Some(Self { context, usage, base: table.base?, before: table.before?, after: table.after? })
    }

    /// Under the name that production knows.
    fn sql_name(&self) -> String {
        qualified_sql(&self.usage.table)
    }

    fn count(&self, condition: &str) -> String {
        format!("SELECT count(*) FROM {} WHERE {condition};", self.sql_name())
    }

    /// A new column that nothing has written to has its default in every row, and rehearsal has tried that.
    fn unwritten(&self, name: &str) -> Option<&Column> {
        let column = self.after.column(name).filter(|column| column.generated != Some(true))?;
        self.context.is_unwritten(&self.usage.table, self.after, column).then_some(column)
    }

    fn checks_a_new_column(&self) -> bool {
        let statement = self.context.statement();
        let builds_a_plain_index = statement.starts_with("create index");
        let mut named = self.after.columns.iter().filter(|column| statement.mentions(&column.name));
        !builds_a_plain_index && named.any(|column| self.unwritten(&column.name).is_some())
    }

    /// The query that counts the rows on which the change would fail, unless there can be none.
    fn offenders(&self, change: &Change) -> Option<String> {
        let member = change.member();
        match (change.noun, &change.transition) {
            (Noun::Constraint, Transition::Added | Transition::Altered) => {
                self.offenders_of_constraint(member, self.after.constraints.get(member)?)
            }
            (Noun::Index, Transition::Added) => self.duplicates(&self.after.indexes.get(member)?.shape(member)?),
            (Noun::Column, Transition::Altered) => {
                self.offenders_of_column(self.before.column(member)?, self.after.column(member)?)
            }
            (Noun::Table, Transition::Altered) if self.before.partition_bound.is_none() => {
                let bound = self.after.partition_bound.as_ref()?;
                Some(format!("-- Every row must lie in: {bound}\nSELECT count(*) FROM {};", self.sql_name()))
            }
            _ => None,
        }
    }

    fn offenders_of_constraint(&self, name: &str, constraint: &Constraint) -> Option<String> {
        let mut proven = self.base.constraints.values().filter(|old| old.validated);
        if !constraint.validated || proven.clone().any(|old| old.definition == constraint.definition) {
            return None;
        }
        match constraint.kind() {
            ConstraintKind::Check => {
                let condition = constraint.check_expression()?;
                let mut columns = self.after.columns.iter().filter(|column| token::mentions(condition, &column.name));
                let reads_real_values = columns.any(|column| self.unwritten(&column.name).is_none());
                reads_real_values.then(|| self.count(&format!("NOT ({condition})")))
            }
            ConstraintKind::ForeignKey => {
                let key = constraint.foreign_key(name)?;
                let is_all_null =
                    |column: &String| self.unwritten(column).is_some_and(|column| column.default.is_none());
                let was_proven = proven.any(|old| old.foreign_key(name).as_ref() == Some(&key));
                if was_proven || key.columns.iter().any(is_all_null) { None } else { Some(self.orphans(&key)) }
            }
            ConstraintKind::Exclusion => {
                let mut query = format!("SELECT count(*) FROM {0} a JOIN {0} b ON a.ctid < b.ctid", self.sql_name());
                for (key, operator) in constraint.index(name)?.keys.iter().filter_map(|key| key.rsplit_once(" WITH ")) {
                    query += &format!(" AND a.{key} {operator} b.{key}");
                }
                Some(query + ";")
            }
            _ => self.duplicates(&constraint.index(name)?),
        }
    }

    fn orphans(&self, key: &ForeignKey) -> String {
        let (mut given, mut matching) = (Vec::new(), Vec::new());
        for (own, other) in key.columns.iter().zip(&key.parent_columns) {
            given.push(format!("child.{} IS NOT NULL", name::sql(own)));
            matching.push(format!("parent.{} = child.{}", name::sql(other), name::sql(own)));
        }
        let parent = format!("SELECT FROM {} parent WHERE {}", qualified_sql(&key.parent), matching.join(" AND "));
        format!(
            "SELECT count(*) FROM {} child WHERE {}\n  AND NOT EXISTS ({parent});",
            self.sql_name(),
            given.join(" AND ")
        )
    }

    fn duplicates(&self, index: &IndexShape) -> Option<String> {
        let columns: Vec<String> = index.keys.iter().filter_map(|key| key_column(key)).collect();
        let implies_it = |old: &IndexShape| {
            let is_among_the_keys = |key: &String| {
                index.keys.contains(key) || key_column(key).is_some_and(|column| columns.contains(&column))
            };
            let covers_its_rows = old.predicate.is_none() || old.predicate == index.predicate;
            let is_as_strict = old.nulls_are_equal || !index.nulls_are_equal;
            old.unique && old.valid && is_as_strict && covers_its_rows && old.keys.iter().all(is_among_the_keys)
        };
        let is_implied = [self.base, self.before].iter().any(|old| old.all_indexes().iter().any(implies_it));
        let was_tried = |column: &String| {
            let Some(new) = self.unwritten(column) else { return false };
            columns.len() == 1 || new.default.is_none() && !index.nulls_are_equal
        };
        if !index.unique || is_implied || columns.iter().any(was_tried) {
            return None;
        }
        let keys: Vec<&str> = index.keys.iter().map(|key| name::split_outside(key, ' ')[0]).collect();
        let mut conditions = Vec::new();
        if !index.nulls_are_equal {
            conditions.extend(keys.iter().map(|key| format!("{key} IS NOT NULL")));
        }
        if let Some(predicate) = &index.predicate {
            conditions.push(format!("({predicate})"));
        }
        let filter = if conditions.is_empty() { "true".into() } else { conditions.join(" AND ") };
        Some(format!(
            "SELECT count(*) FROM (SELECT FROM {} WHERE {filter}\n  GROUP BY {} HAVING count(*) > 1) duplicates;",
            self.sql_name(),
            keys.join(", ")
        ))
    }

    fn offenders_of_column(&self, old: &Column, new: &Column) -> Option<String> {
        let column = name::sql(&new.name);
        if self.unwritten(&new.name).is_some() {
            return None;
        }
        if old.not_null != new.not_null && new.not_null == Some(true) {
            return Some(self.count(&format!("{column} IS NULL")));
        }
        if !self.usage.rewritten || holds_every_value(&old.data_type, &new.data_type) || self.tried_both_booleans(old) {
            return None;
        }
        let unfit = self.count(&format!("NOT pg_input_is_valid({column}::text, {})", quote_literal(&new.data_type)));
        Some(format!("-- On PostgreSQL 16 or later. With USING, test that expression instead.\n{unfit}"))
    }

    /// The invented rows hold both values, so rehearsal has tried a cast that reads no other column on all there are.
    fn tried_both_booleans(&self, old: &Column) -> bool {
        let reads_another = |other: &Column| other.name != old.name && self.context.statement().mentions(&other.name);
        old.data_type == "boolean"
            && self.usage.rows > 1
            && self.context.data_fault().is_none()
            && !self.before.columns.iter().any(reads_another)
    }

    fn offenders_of_domain(&self, change: &Change) -> Option<String> {
        let column = self.after.columns.iter().find(|column| column.data_type == change.owner_after)?;
        let column = name::sql(&column.name);
        let domain = self.context.type_named(&change.owner_after).after?;
        if change.noun == Noun::Constraint {
            let condition = domain.constraints.get(change.member())?.check_expression()?;
            return Some(self.count(&format!("NOT ({})", condition.replace("VALUE", &column))));
        }
        let was_nullable = !self.context.type_named(&change.owner).before?.not_null;
        (was_nullable && domain.not_null).then(|| self.count(&format!("{column} IS NULL")))
    }
}

fn holds_every_value(old: &str, new: &str) -> bool {
    let widths = ["smallint", "integer", "bigint", "numeric"];
    let width = |name: &str| widths.iter().position(|known| *known == name);
    let is_wider = matches!((width(old), width(new)), (Some(old), Some(new)) if old <= new);
    let are_timestamps = old.starts_with("timestamp") && new.starts_with("timestamp");
    old == new || is_wider || are_timestamps || ["text", "character varying"].contains(&new)
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::{Scenario, add_constraint};

    fn checked_for(definition: &str) -> Scenario {
        Scenario::migration("CALL tidy()")
            .altering("public.orders", |table| add_constraint(table, definition))
            .using("public.orders", |usage| usage.read_in_full = true)
    }

    #[test]
    fn a_new_constraint_comes_with_the_query_for_its_offenders() {
        let query = |definition| checked_for(definition).ledger().findings[0].snippets[0].text.clone();
        assert_eq!(query("CHECK (total > 0)"), "SELECT count(*) FROM public.orders WHERE NOT (total > 0);");
        assert!(query("UNIQUE (note)").contains("WHERE note IS NOT NULL\n  GROUP BY note HAVING count(*) > 1"));
    }

    #[test]
    fn no_row_can_offend_against_what_the_schema_implies_or_the_server_did_not_check() {
        assert_eq!(checked_for("UNIQUE (note, id)").marks(), "");
        assert_eq!(checked_for("CHECK (total > 0)").observed(|observation| observation.uses.clear()).marks(), "");
    }

    #[test]
    fn an_update_that_was_tried_on_no_row_is_held() {
        let tried = |sql| Scenario::migration(sql).using("public.orders", |usage| usage.is_unfilled = true).marks();
        assert_eq!(tried("UPDATE orders SET total = NULL WHERE id = 1"), "held");
        assert_eq!(
            tried("-- sqlvouch: allow depends-on-data tried by hand\nUPDATE orders SET total = 0 WHERE id = 1"),
            ""
        );
        assert_eq!(tried("DELETE FROM orders WHERE id = 1"), "");
    }
}
