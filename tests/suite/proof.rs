//! A pass rests on proof: what was not understood, not measured or cut short never counts in a change's favour.

use crate::cases::all_are_right;
use crate::support::engine::POSTGRES_BIN;
use crate::support::{Repo, assert_has};

pub const UNPROVEN: &str = include_str!("../cases/unproven.jsonl");
const ITEMS: &str = "CREATE TABLE items (id bigint PRIMARY KEY, qty integer, note text);\n";

fn with_history(sql: &str) -> Repo {
    Repo::empty()
        .with("migrations/0001_base.sql", sql)
        .with("sqlvouch.facts", "lock_timeout database 2s\n")
}

#[test]
fn what_is_not_proven_does_not_pass() {
    all_are_right(UNPROVEN, 25, &POSTGRES_BIN);
}

#[test]
fn a_branch_that_only_production_takes_is_rehearsed() {
    let function = "CREATE FUNCTION tidy() RETURNS void LANGUAGE plpgsql AS
        $$ BEGIN IF current_user = 'deployer' THEN DROP TABLE items; END IF; END $$;";
    with_history(&format!("{ITEMS}{function}")).check_marked(
        "migrations/0002_change.sql",
        "-- sqlvouch: no-transaction
         DO $$ BEGIN IF user = 'a' THEN CREATE INDEX ON items (qty); ELSE ALTER TABLE items ADD a int; END IF; END $$; -- => blocks-writes
         DO $$ BEGIN IF user <> 'a' THEN RETURN; END IF; TRUNCATE items; END $$; -- => drops-data
         DO $$ BEGIN CASE user WHEN 'a' THEN TRUNCATE items; WHEN 'b' THEN NULL; ELSE NULL; END CASE; END $$; -- => drops-data
         DO $$ BEGIN LOCK items NOWAIT; EXCEPTION WHEN lock_not_available THEN TRUNCATE items; END $$; -- => drops-data
         DO $$ BEGIN IF user = 'a' THEN ALTER TABLE items DROP nothing; END IF; END $$; -- => held
         DO $$ BEGIN IF user = 'a' THEN ALTER TABLE items ADD note text; END IF; END $$;
         DO $$ BEGIN IF user = 'a' THEN IF to_regclass('items') IS NULL THEN DROP TABLE items; END IF; END IF; END $$;
         SELECT tidy(); -- => drops-data",
    );
}

#[test]
fn an_error_that_only_rehearsal_has_does_not_hide_the_rest_of_its_block() {
    with_history(ITEMS).check_marked(
        "migrations/0002_change.sql",
        "-- sqlvouch: no-transaction
         DO $$ BEGIN GRANT SELECT ON items TO analyst; CREATE INDEX ON items (qty); EXCEPTION WHEN undefined_object THEN NULL; END $$; -- => blocks-writes
         DO $$ BEGIN PERFORM current_setting('app.stage'); TRUNCATE items; EXCEPTION WHEN others THEN NULL; END $$; -- => held
         DO $$ BEGIN ALTER TABLE items ADD note text; TRUNCATE items; EXCEPTION WHEN others THEN NULL; END $$;
         DO $$ DECLARE s text := 'SELECT 1'; BEGIN IF user = 'a' THEN s := 'TRUNCATE items'; END IF; EXECUTE s; END $$; -- => drops-data
         DO $$ DECLARE s text; BEGIN SELECT CASE WHEN count(*) > 99 THEN 'TRUNCATE items' ELSE 'SELECT 1' END INTO s FROM items WHERE id = 1; EXECUTE s; END $$; -- => held
         DO $$ BEGIN EXECUTE CASE user WHEN 'a' THEN format('TRUNCATE %I', 'items') ELSE 'SELECT 1' END; END $$; -- => held
         DO $$ BEGIN EXECUTE CASE WHEN to_regclass('items') IS NULL THEN 'CREATE TABLE items ()' ELSE 'SELECT 1' END; END $$;",
    );
}

#[test]
fn code_that_runs_only_for_a_row_that_rehearsal_lacks_is_judged() {
    let history = "CREATE TABLE people (id int PRIMARY KEY, name text);
        CREATE FUNCTION reset_all() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE items SET qty = qty + 1; RETURN NEW; END $$;
        CREATE TRIGGER reset_all AFTER UPDATE ON people FOR EACH ROW EXECUTE FUNCTION reset_all();
        CREATE FUNCTION build() RETURNS void LANGUAGE plpgsql AS $$ BEGIN CREATE INDEX ON items (qty); END $$;";
    with_history(&format!("{ITEMS}{history}")).check_marked(
        "migrations/0002_change.sql",
        "-- sqlvouch: no-transaction
         UPDATE people SET name = 'a' WHERE id = 987654; -- => unbounded-write
         SELECT build() WHERE current_user = 'a'; -- => held",
    );
}

#[test]
fn a_bound_counts_every_value_every_turn_and_every_row_that_is_locked() {
    let facts = "lock_timeout database 2s\nselectivity items.qty 9000\n";
    let each_row = |condition: &str| {
        format!(
            "DO $$ DECLARE n int := 0; r record; BEGIN FOR r IN SELECT id FROM items LOOP UPDATE items SET note = 'a' WHERE id = r.id; \
             n := n + 1; IF {condition} THEN COMMIT; END IF; END LOOP; END $$;"
        )
    };
    for (sql, passes) in [
        ("UPDATE items SET note = 'a' WHERE qty IN (1);".to_owned(), true),
        ("UPDATE items SET note = 'a' WHERE qty IN (1, 2, 3);".into(), false),
        ("DO $$ BEGIN FOR i IN 1..100 LOOP UPDATE items SET note = 'a' WHERE qty = i; END LOOP; END $$;".into(), false),
        (
            "UPDATE items SET note = 'a' WHERE id IN (SELECT id FROM items LIMIT 9 OFFSET 3000000 FOR UPDATE);".into(),
            false,
        ),
        (each_row("n % 1000 = 0"), true),
        (each_row("n % 1000000 = 0"), false),
        (each_row("random() < 0"), false),
        (each_row("n = 0"), false),
        (each_row("n > 5 AND false"), false),
    ] {
        let report =
            with_history(ITEMS).with("sqlvouch.facts", facts).migrate(&format!("-- sqlvouch: no-transaction\n{sql}"));
        assert_eq!(report.0["verdict"] == "pass", passes, "{sql}");
    }
}

#[test]
fn a_count_is_offered_only_where_it_means_the_same_outside_the_migration() {
    let repo = with_history(&format!(
        "{ITEMS}CREATE SCHEMA old; CREATE TABLE old.items (LIKE items);"
    ));
    for sql in [
        "SET LOCAL search_path = old; UPDATE items SET note = 'a' WHERE qty > 1;",
        "DO $$ DECLARE least_qty int := 1; BEGIN UPDATE items SET note = 'a' WHERE qty > least_qty; END $$;",
        "DO $$ BEGIN LOOP UPDATE items SET note = 'a' WHERE id IN (SELECT id FROM items WHERE note IS NULL LIMIT 9);
           EXIT WHEN NOT FOUND; END LOOP; END $$;",
    ] {
        assert_has(&repo.migrate(sql).is("held").0.to_string(), &["Add the statement's own conditions"]);
    }
}

#[test]
fn a_procedure_that_commits_and_pauses_between_batches_passes() {
    let procedure = "CREATE PROCEDURE fill() LANGUAGE plpgsql AS $$ BEGIN LOOP
        UPDATE items SET note = 'a' WHERE id IN (SELECT id FROM items WHERE note IS NULL LIMIT 1000);
        EXIT WHEN NOT FOUND; COMMIT; PERFORM pg_sleep(1); END LOOP; END $$;";
    with_history(&format!("{ITEMS}{procedure}"))
        .migrate("-- sqlvouch: no-transaction\nCALL fill();")
        .is("pass");
}

#[test]
fn the_size_of_a_procedures_batch_is_that_of_its_argument() {
    let procedure = "CREATE PROCEDURE fill(size int DEFAULT NULL) LANGUAGE plpgsql AS $$ BEGIN LOOP
        UPDATE items SET note = 'a' WHERE id IN (SELECT id FROM items WHERE note IS NULL LIMIT coalesce(size, 500));
        EXIT WHEN NOT FOUND; COMMIT; END LOOP; END $$;";
    for (arguments, passes) in [
        ("", true),
        ("1000", true),
        ("50000000", false),
        ("size => 5000 * 10000", false),
    ] {
        let report = with_history(&format!("{ITEMS}{procedure}")).migrate(&format!(
            "-- sqlvouch: no-transaction\nCALL fill({arguments});"
        ));
        assert_eq!(report.0["verdict"] == "pass", passes, "{arguments}");
    }
}

#[test]
fn the_lock_of_such_a_branch_is_held_to_the_end_of_the_transaction() {
    let report = with_history(ITEMS).migrate(
        "DO $$ BEGIN IF user = 'a' THEN ALTER TABLE items ADD a int; END IF; END $$;\nSELECT count(*) FROM items;",
    );
    assert_has(
        report.is("fail blocks-writes").message("blocks-writes"),
        &["held since"],
    );
}

#[test]
fn a_fault_is_found_behind_any_number_of_other_tables() {
    let function = |body| {
        format!(
            "CREATE OR REPLACE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN NEW; END $$;"
        )
    };
    let table = |name: String, columns| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY{columns});
             CREATE TRIGGER touch BEFORE UPDATE ON {name} FOR EACH ROW EXECUTE FUNCTION touch();"
        )
    };
    let others: String = (0..160)
        .map(|number| table(format!("t{number}"), ", at date"))
        .collect();
    let repo = with_history(&(function("") + &others + &table("z_last".into(), "")));
    repo.migrate(&function("NEW.at = current_date;"))
        .is("fail fails-afterwards");
}

#[test]
fn known_nulls_are_found_behind_any_number_of_other_statements_and_columns() {
    let repo = with_history(
        "CREATE TABLE seeds (id int); CREATE TABLE wide (a int, b int, c int, d int, e int, f int);",
    );
    let seeds: String = (0..800)
        .map(|number| format!("INSERT INTO seeds VALUES ({number});\n"))
        .collect();
    let actions = ["a", "b", "c", "d", "e", "f"]
        .map(|column| format!("ALTER {column} SET NOT NULL"))
        .join(", ");
    let repo = repo.with(
        "sqlvouch.facts",
        "row_estimate *.* 50\nnull_rows wide.f 7\n",
    );
    let report = repo.migrate(&format!("{seeds}ALTER TABLE wide {actions};"));
    assert_has(&report.summary(), &["fail"]);
    assert_has(
        &report.0["findings"][0].to_string(),
        &["depends-on-data", "public.wide.f"],
    );
}

#[test]
fn a_script_past_a_limit_is_held() {
    for script in ["SELECT pg_sleep(4);".to_owned(), "SELECT 1;".repeat(50_001)] {
        let repo = with_history(ITEMS).with("scripts/slow.sql", script);
        assert_eq!(repo.run(&["review", "scripts/slow.sql"]).code, 3);
    }
}

#[test]
fn a_statement_that_is_sent_outside_a_transaction_is_rehearsed_there() {
    let report = with_history(ITEMS).migrate("-- sqlvouch: no-transaction\nLOCK TABLE items;");
    assert_has(
        report.is("fail statement-fails").message("statement-fails"),
        &["25P01"],
    );
}

#[test]
fn a_table_without_invented_rows_does_not_hide_a_required_column() {
    let pattern = r"~ '^[A-Z]{3}-\d{4}(?:x|y)$'";
    for history in [
        format!(
            "CREATE TABLE parts (id int PRIMARY KEY, code text NOT NULL CHECK (code {pattern}));"
        ),
        format!(
            "CREATE DOMAIN code AS text CHECK (VALUE {pattern}); CREATE TABLE parts (id int, code code NOT NULL);"
        ),
    ] {
        let repo = with_history(&history).with("sqlvouch.facts", "row_estimate parts 40\n");
        let report = repo.migrate("ALTER TABLE parts ADD size integer NOT NULL;");
        assert_eq!(report.0["verdict"], "fail");
        assert_has(
            &report.0["findings"][0].to_string(),
            &["row_estimate public.parts 0"],
        );
    }
}

#[test]
fn a_history_is_another_products_only_if_postgres_refuses_it() {
    for (history, is_reviewed) in [
        (
            "CREATE TABLE items (id integer PRIMARY KEY AUTOINCREMENT);",
            false,
        ),
        (
            "CREATE TABLE items (at text DEFAULT (strftime('%s', 'now')));",
            false,
        ),
        (
            "CREATE DOMAIN varchar2 AS text; CREATE TABLE items (engine text, innodb text, CHECK (engine = innodb));",
            true,
        ),
    ] {
        let report = with_history(history).migrate("DROP TABLE items;");
        report.is(if is_reviewed {
            "fail drops-data"
        } else {
            "pass"
        });
        assert_eq!(
            report.unreviewed().contains("it is for SQLite"),
            !is_reviewed
        );
    }
}

pub fn no_statement_gets_a_superusers_rights(postgres_bin: &str) {
    let repo = with_history(ITEMS).env("SQLVOUCH_POSTGRES_BIN", postgres_bin);
    for (sql, summary) in [
        (
            "RESET SESSION AUTHORIZATION; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL;",
            "pass",
        ),
        (
            "RESET SESSION AUTHORIZATION; UPDATE pg_class SET relhasindex = false;",
            "held",
        ),
        (
            "SELECT set_config('session_' || 'authorization', rolname, false) FROM pg_roles WHERE rolsuper;",
            "held",
        ),
        ("SELECT __sqlvouch.fire_triggers(false);", "held"),
        ("SELECT pg_sleep(4);", "held"),
    ] {
        repo.migrate(sql).is(summary);
    }
}

#[test]
fn repository_sql_runs_as_an_owner_and_has_one_deadline() {
    no_statement_gets_a_superusers_rights(&POSTGRES_BIN);
}
