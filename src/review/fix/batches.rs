//! Writes every row of a table in batches that each commit, and the triggers that stand by meanwhile.

use crate::card::Relation;
use crate::card::keys::{ConstraintKind, IndexShape, key_column};
use crate::card::name::{self, qualified_sql};
use crate::project::tools::Step;

const ROWS_IN_A_BATCH: usize = 5000;
/// With a suffix or two, a name stays within PostgreSQL's 63 bytes.
const LONGEST_STEM: usize = 44;
const IS_FILLING: &str = "sqlvouch.is_filling";

/// A table, with a key that puts its rows in order.
pub struct Batches<'a> {
    pub name: &'a str,
    pub table: &'a Relation,
    key: Vec<String>,
}

/// A trigger and its function, which last as long as a plan does.
#[derive(Default)]
pub struct TemporaryTrigger {
    pub create: Vec<String>,
    pub drop: Vec<String>,
}

/// The unquoted name of something that a plan adds for a while.
pub fn derived_name(stem: &str, suffix: &str) -> String {
    format!("{}_{suffix}", &stem[..stem.floor_char_boundary(LONGEST_STEM)])
}

pub fn dollar_quoted(body: &str) -> String {
    let tag = if body.contains("$$") { "$body$" } else { "$$" };
    format!("{tag}\n{body}\n{tag}")
}

impl<'a> Batches<'a> {
    /// `None` for a table without such a key.
    pub fn of(name: &'a str, table: &'a Relation) -> Option<Self> {
        let is_primary = |index: &IndexShape| {
            table.constraints.get(&index.name).is_some_and(|constraint| constraint.kind() == ConstraintKind::PrimaryKey)
        };
        let required_column = |key: &String| {
            key_column(key).filter(|name| table.column(name).is_some_and(|column| column.not_null == Some(true)))
        };
        let mut indexes = table.all_indexes();
        indexes.retain(|index| index.unique && index.valid && index.predicate.is_none());
        indexes.sort_by_key(|index| !is_primary(index));
        let key = indexes.iter().find_map(|index| index.keys.iter().map(required_column).collect())?;
        Some(Self { name, table, key })
    }

    pub fn has_in_its_key(&self, column: &str) -> bool {
        self.key.iter().any(|own| own == column)
    }

    /// `head` is an `UPDATE` or a `DELETE` up to its filter, in which the table is called `reference`.
    pub fn write(&self, head: &str, reference: &str, conditions: &[String]) -> Step {
        self.in_a_loop("", head, reference, conditions)
    }

    /// Gives columns that are new their first values. `guard` must stand by.
    pub fn fill(&self, assignments: &[String], conditions: &[String]) -> Step {
        let mut announcement = String::new();
        if self.has_update_triggers() {
            announcement = format!("    PERFORM set_config('{IS_FILLING}', 'on', true);\n");
        }
        let head = format!("UPDATE {} SET {}", qualified_sql(self.name), assignments.join(", "));
        self.in_a_loop(&announcement, &head, &name::sql(&name::last_part(self.name)), conditions)
    }

    /// One statement writes a batch and finds the start of the next, so that both see the same rows.
    fn in_a_loop(&self, preparation: &str, head: &str, reference: &str, conditions: &[String]) -> Step {
        let table = qualified_sql(self.name);
        let list =
            |spell: &dyn Fn(&str) -> String| self.key.iter().map(|column| spell(column)).collect::<Vec<_>>().join(", ");
        let row = |list: &str| if self.key.len() > 1 { format!("({list})") } else { list.to_owned() };
        let variable = |column: &str| name::sql(&derived_name(column, "of_next_batch"));
        let (columns, variables) = (list(&name::sql), list(&variable));
        let own_columns = row(&list(&|column| format!("{reference}.{}", name::sql(column))));
        let declarations: String = self
            .key
            .iter()
            .map(|column| format!("  {} {table}.{}%TYPE;\n", variable(column), name::sql(column)))
            .collect();
        let rest = format!("FROM {table} WHERE {} >= {} ORDER BY {columns}", row(&columns), row(&variables));
        let conditions: String = conditions.iter().map(|condition| format!("\n        AND ({condition})")).collect();
        let body = format!(
            "DECLARE
{declarations}BEGIN
  SELECT {columns} INTO {variables} FROM {table} ORDER BY {columns} LIMIT 1;
  WHILE {} IS NOT NULL LOOP
{preparation}    WITH written AS (
      {head}
      WHERE {own_columns} IN (SELECT {columns} {rest} LIMIT {ROWS_IN_A_BATCH}){conditions}
    )
    SELECT {columns} INTO {variables} {rest} OFFSET {ROWS_IN_A_BATCH} LIMIT 1;
    COMMIT;
  END LOOP;
END",
            variable(&self.key[0])
        );
        Step::alone(format!("DO {}", dollar_quoted(&body)))
    }

    fn has_update_triggers(&self) -> bool {
        self.table.triggers.values().any(|trigger| trigger.fires_on("UPDATE"))
    }

    /// `ALTER TABLE` fires no trigger, so a fill must not either. This undoes what the table's own do to the row, such as
    /// setting `updated_at`.
    pub fn guard(&self, filled_columns: &[String]) -> TemporaryTrigger {
        if !self.has_update_triggers() {
            return TemporaryTrigger::default();
        }
        let copies: String =
            filled_columns.iter().map(|column| format!("  OLD.{0} := NEW.{0};\n", name::sql(column))).collect();
        let body = format!(
            "  IF current_setting('{IS_FILLING}', true) IS DISTINCT FROM 'on' THEN\n    RETURN NEW;\n  END IF;\n{copies}  RETURN OLD;"
        );
        self.trigger(&filled_columns[0], "guard", "UPDATE", &body)
    }

    /// Triggers fire in the order of their names, and these must come after the table's own.
    pub fn trigger(&self, column: &str, purpose: &str, events: &str, body: &str) -> TemporaryTrigger {
        let stem = format!("{}_{column}", name::last_part(self.name));
        let function = qualified_sql(&name::sibling(self.name, &derived_name(&stem, purpose)));
        let trigger = name::sql(&derived_name(&format!("zz_{column}"), purpose));
        let table = qualified_sql(self.name);
        // A query in it reads things as the migration does, whatever the path and the grants of the session that fires it.
        let path = if body.contains("SELECT") { " SECURITY DEFINER SET search_path FROM CURRENT" } else { "" };
        let body = dollar_quoted(&format!("BEGIN\n{body}\nEND"));
        TemporaryTrigger {
            create: vec![
                format!("CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql{path} AS {body}"),
                format!(
                    "CREATE TRIGGER {trigger} BEFORE {events} ON {table} FOR EACH ROW EXECUTE FUNCTION {function}()"
                ),
            ],
            drop: vec![format!("DROP TRIGGER {trigger} ON {table}"), format!("DROP FUNCTION {function}()")],
        }
    }
}
