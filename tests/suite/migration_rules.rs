//! The rules that rest on rehearsal. Each test has the harmless twins beside the hazards.

use crate::support::{Repo, SCHEMA, assert_has, assert_lacks, list, text};

const PATH: &str = "migrations/0002_change.sql";

/// Each statement commits alone, under a runner's timeout, so that none inherits another's locks.
#[track_caller]
fn check(history: &str, facts: &str, sql: &str) -> crate::support::Report {
    let repo = Repo::empty().with("migrations/0001_schema.sql", format!("{SCHEMA}{history}"));
    repo.with(
        "sqlvouch.facts",
        format!("lock_timeout database 2s\n{facts}"),
    )
    .check_marked(PATH, &format!("-- sqlvouch: no-transaction\n{sql}"))
}

#[test]
fn exit_codes_follow_the_verdict_and_reports_repeat() {
    let repo = Repo::shop();
    for (sql, code) in [
        ("CREATE TABLE t ()", 0),
        ("SELEC 1", 1),
        ("DELETE FROM orders WHERE note = ''", 3),
    ] {
        repo.write(PATH, sql);
        assert_eq!(repo.run(&["review", PATH]).code, code);
    }
    assert_has(
        &repo.error(&["review", "nothing.sql"]),
        &["no file nothing.sql"],
    );

    let sql = "ALTER TABLE orders ADD token uuid DEFAULT gen_random_uuid() UNIQUE; ALTER TABLE orders ALTER note TYPE uuid USING note::uuid;";
    let cached = repo.migrate(sql);
    assert_eq!(
        cached.without_id(),
        repo.env("SQLVOUCH_CACHE_MB", 0).migrate(sql).without_id()
    );
    let repo = Repo::empty().with("l.json", cached.statements()[0]["ledger"].to_string());
    assert_eq!(
        repo.run(&["check", "--strict", "l.json"]).out,
        "LEDGER_OK\n"
    );
}

#[test]
fn drops_renames_and_lost_guarantees() {
    let report = check(
        "CREATE TRIGGER touched BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch();
         CREATE INDEX by_order ON refunds (order_id); CREATE TABLE old (a int); CREATE TABLE moved (a int);",
        "",
        "ALTER TABLE customers DROP bio; -- => drops-data
         TRUNCATE events_2023; -- => drops-data
         -- sqlvouch: allow drops-data nothing has read it since May
         DROP TABLE events_2024; -- => drops-data:note
         -- sqlvouch: allow drops-data
         ALTER TABLE refunds DROP fee CASCADE; -- => drops-data
         CREATE TABLE scratch (a int);
         DROP TABLE scratch;
         ALTER TABLE customers RENAME city TO town; -- => breaks-clients
         ALTER TYPE order_status RENAME VALUE 'paid' TO 'settled'; -- => breaks-clients
         ALTER TABLE old RENAME TO new;
         CREATE VIEW old AS TABLE new;
         CREATE SCHEMA attic;
         ALTER TABLE moved SET SCHEMA attic; -- => breaks-clients
         DROP VIEW order_totals; -- => breaks-clients:warning
         ALTER TABLE orders ALTER status DROP DEFAULT; -- => breaks-clients:warning
         ALTER TABLE orders ALTER total DROP NOT NULL; -- => removes-guarantee:warning
         ALTER TABLE customers DROP CONSTRAINT customers_email_key; -- => removes-guarantee:warning
         DROP TRIGGER touched ON orders; -- => removes-guarantee:warning
         DROP INDEX by_order; -- => removes-guarantee:warning
         DROP INDEX orders_placed_idx;
         ALTER TABLE orders REPLICA IDENTITY NOTHING; -- => removes-guarantee:warning",
    );
    assert_eq!(
        report.finding("drops-data")["snippets"][0]["text"],
        "-- sqlvouch: allow drops-data REASON"
    );
    assert_has(
        &report.0["on_the_word_of"].to_string(),
        &["a waiver of `drops-data`"],
    );
    assert_has(&report.questions(), &["needs a reason"]);
    assert_has(
        &report.statements()[3]["ledger"]["findings"].to_string(),
        &["public.refunds.fee", "public.refunds.amount"],
    );
}

#[test]
fn access_indexes_and_silent_skips() {
    check(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY;",
        "",
        "ALTER TABLE orders DISABLE ROW LEVEL SECURITY; -- => weakens-access:warning
         CREATE POLICY everyone ON refunds USING (true); -- => weakens-access:warning
         CREATE POLICY own ON refunds USING (id = 1);
         GRANT SELECT ON customers TO PUBLIC; -- => weakens-access:warning
         CREATE FUNCTION f() RETURNS int LANGUAGE sql SECURITY DEFINER RETURN 1; -- => weakens-access:warning
         CREATE FUNCTION g() RETURNS int LANGUAGE sql SECURITY DEFINER SET search_path = '' RETURN 1;
         CREATE TABLE loose (order_id bigint REFERENCES orders); -- => unindexed-foreign-key:warning
         CREATE TABLE tight (order_id bigint REFERENCES orders);
         CREATE INDEX ON tight (order_id);
         CREATE INDEX CONCURRENTLY twin ON orders (placed_at); -- => duplicate-index:warning
         CREATE INDEX CONCURRENTLY other ON orders (placed_at, id);
         CREATE TABLE IF NOT EXISTS imports (other int); -- => silent-skip:warning
         CREATE TABLE IF NOT EXISTS exports (other int);
         CREATE TABLE a123456789b123456789c123456789d123456789e123456789f123456789g123456789 (); -- => silent-skip:warning
         ALTER SYSTEM SET work_mem = '1GB'; -- => touches-server
         LOAD 'auto_explain'; -- => touches-server",
    );
}

#[test]
fn writes_are_judged_by_their_filter_and_the_tables_size() {
    let report = check(
        "CREATE TABLE fresh (a int);",
        "row_estimate imports 300\nselectivity orders.note 50000\nselectivity orders.weight 12\nrow_estimate refunds 5 as_of 2020-01-01",
        "UPDATE customers SET bio = ''; -- => unbounded-write
         UPDATE customers SET bio = '' WHERE 1 = 1; -- => unbounded-write
         DO $$ BEGIN UPDATE customers SET bio = ''; END $$; -- => unbounded-write
         UPDATE refunds SET fee = 0; -- => unbounded-write
         UPDATE imports SET during = NULL; -- => drops-data:warning unbounded-write:note
         UPDATE orders SET note = '' WHERE note IS NULL; -- => held
         UPDATE orders SET note = '' WHERE weight = 1;
         UPDATE orders SET note = '' WHERE id = 1;
         UPDATE orders SET note = '' WHERE item_count = 1; -- => held
         CREATE INDEX ON imports (during); -- => blocks-writes:note
         CREATE TABLE made AS SELECT 1 AS a;
         UPDATE made SET a = 2;",
    );
    assert_has(
        &report.questions(),
        &[
            "SELECT count(*) FROM orders WHERE item_count = 1",
            "FROM orders WHERE item_count = 1;",
        ],
    );
}

#[test]
fn the_lock_timeout_is_asked_for_once_and_blocks_on_a_hot_table() {
    let sql = "ALTER TABLE orders ADD a int;\nALTER TABLE customers ADD a int;";
    let report = Repo::shop().migrate(sql);
    assert_eq!(report.is("pass").all("findings").len(), 1);
    assert_has(
        report.message("no-lock-timeout"),
        &["public.customers", "public.orders"],
    );
    let hot = Repo::shop().with("sqlvouch.facts", "hot_table orders true");
    hot.migrate(sql).is("fail no-lock-timeout");
    hot.migrate(&format!("SET LOCAL lock_timeout = '1s';\n{sql}"))
        .is("pass");
}

#[test]
fn the_configuration_changes_severities_but_never_a_failure() {
    let repo = Repo::shop().with(
        "sqlvouch.toml",
        "second_person = true\n[rules]\nblocks-writes = \"warning\"\nbreaks-clients = \"off\"",
    );
    repo.check_marked(
        PATH,
        "SET lock_timeout = 500;
         CREATE INDEX ON orders (note); -- => blocks-writes:warning
         ALTER TABLE orders RENAME note TO remark;
         -- sqlvouch: allow drops-data on my own word
         ALTER TABLE orders DROP weight; -- => drops-data
         -- sqlvouch: allow statement-fails it is fine
         ALTER TABLE nowhere ADD a int; -- => statement-fails
         SELECT 1; -- => held",
    );
    repo.write("sqlvouch.toml", "\n[rules]\nstatement-fails = \"off\"");
    assert_has(
        &repo.error(&["review", PATH]),
        &["sqlvouch.toml:3", "cannot be changed"],
    );
}

#[test]
fn invented_rows_cause_questions_and_any_two_rows_cause_findings() {
    let history = "CREATE DOMAIN sku AS text CHECK (VALUE ~ '^[A-Z]{3}$');
        CREATE TABLE hens (id int PRIMARY KEY, egg_id int NOT NULL, code sku NOT NULL, mood order_status NOT NULL, weight int CHECK (weight BETWEEN 500 AND 900), lays boolean);
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM current_setting('app.user'); RETURN NEW; END $$;
        CREATE TRIGGER audit AFTER UPDATE ON hens FOR EACH ROW EXECUTE FUNCTION audit();
        CREATE TABLE eggs (id int PRIMARY KEY, hen_id int NOT NULL REFERENCES hens, twice int GENERATED ALWAYS AS (id * 2) STORED);
        ALTER TABLE hens ADD FOREIGN KEY (egg_id) REFERENCES eggs;";
    let report = check(
        history,
        "",
        "ALTER TABLE orders ALTER note TYPE uuid USING note::uuid; -- => blocks-writes depends-on-data:warning
         ALTER TABLE customers ADD CHECK (city = 'Oslo'); -- => blocks-writes depends-on-data:warning
         CREATE UNIQUE INDEX CONCURRENTLY ON orders (status); -- => depends-on-data:warning
         INSERT INTO refunds (id, order_id, net, fee) VALUES (900, 424242, 1, 1);
         ALTER TABLE hens ALTER lays TYPE int USING lays::int; -- => blocks-writes breaks-clients:warning
         UPDATE hens SET weight = 600 WHERE id = 1;
         ALTER TABLE eggs ADD CONSTRAINT later CHECK (id < 0) NOT VALID;",
    );
    assert_has(&report.questions(), &["On invented rows"]);
    assert_has(
        text(&report.finding("depends-on-data")["snippets"][0]["text"]),
        &["SELECT count(*) FROM public.orders"],
    );

    let repo = Repo::empty().with("migrations/0001_schema.sql", format!("{SCHEMA}{history}"));
    let tables = ["hens", "eggs", "events"]
        .map(|table| format!("BEGIN; ALTER TABLE {table} ADD must int NOT NULL; ROLLBACK;"));
    for sql in tables {
        assert_has(
            repo.migrate(&sql)
                .is("fail statement-fails")
                .message("statement-fails"),
            &["23502"],
        );
    }
}

#[test]
fn an_assurance_is_given_only_for_what_was_observed() {
    let report = check(
        "",
        "",
        "CREATE TABLE notes (id int); -- => no-lock-risk
         CREATE INDEX ON notes (id); -- => no-lock-risk
         ALTER TABLE orders ADD a int;
         INSERT INTO imports (ref) VALUES (777);
         DO $$ BEGIN IF (SELECT count(*) FROM orders) > 1000 THEN LOCK orders; END IF; END $$;",
    );
    assert_lacks(
        &serde_json::json!(report.statements()[2..]).to_string(),
        &["no-lock-risk"],
    );
}

#[test]
fn a_write_is_judged_wherever_it_hides() {
    check(
        "CREATE SCHEMA app; CREATE TABLE app.notes (id int PRIMARY KEY, body text); CREATE VIEW all_notes AS TABLE app.notes;
         CREATE TABLE kinds (id int PRIMARY KEY); CREATE TABLE things (kind int REFERENCES kinds ON DELETE CASCADE); CREATE TABLE logs (a int);",
        "row_estimate kinds 5\nrow_estimate logs 5",
        "UPDATE all_notes SET body = ''; -- => unbounded-write
         UPDATE all_notes SET body = '' WHERE id = 1;
         MERGE INTO app.notes USING (SELECT 1) s ON true WHEN MATCHED THEN UPDATE SET body = ''; -- => unbounded-write
         MERGE INTO app.notes USING (SELECT 1 AS n) s ON id = n WHEN MATCHED THEN UPDATE SET body = '';
         MERGE INTO app.notes USING (SELECT 1 AS n) s ON id = n WHEN NOT MATCHED BY SOURCE THEN UPDATE SET body = ''; -- => held
         DO $$ BEGIN UPDATE orders SET note = '' WHERE note IS NULL; END $$; -- => held
         DO $$ BEGIN UPDATE orders SET note = '' WHERE id = 1; END $$;
         DELETE FROM imports WHERE ctid NOT IN (SELECT min(ctid) FROM imports GROUP BY ref); -- => held
         DELETE FROM imports WHERE ctid IN (SELECT ctid FROM imports LIMIT 5);
         DELETE FROM imports WHERE false;
         DELETE FROM kinds; -- => drops-data:warning unbounded-write
         DO $$ BEGIN IF (SELECT count(*) FROM logs) > 0 THEN TRUNCATE logs; END IF; END $$; -- => drops-data
         CREATE TEMP TABLE refunds (id int);
         DELETE FROM refunds;
         SET search_path = app;
         DELETE FROM notes; -- => drops-data:warning unbounded-write",
    );
}

#[test]
fn a_failure_on_the_historys_own_rows_or_on_a_literal_is_certain() {
    let history = "CREATE TABLE plans (id int PRIMARY KEY, price int CHECK (price >= 0)); INSERT INTO plans VALUES (1, 5);";
    check(history, "", "INSERT INTO plans VALUES (1001, 5);");
    check(
        history,
        "",
        "INSERT INTO plans VALUES (1, 5); -- => statement-fails",
    );
    check(
        history,
        "",
        "UPDATE plans SET price = -1 WHERE id = 1; -- => statement-fails",
    );
}

#[test]
fn replacements_and_loosened_guarantees_that_look_harmless() {
    check(
        "CREATE UNIQUE INDEX some_emails ON customers (email) WHERE bio IS NULL; CREATE TRIGGER touched BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch();",
        "",
        "ALTER TABLE imports RENAME TO uploads; -- => breaks-clients
         CREATE VIEW imports AS SELECT ref FROM uploads;
         DROP VIEW order_totals; -- => breaks-clients:warning
         CREATE VIEW order_totals AS SELECT id, total AS sum FROM orders;
         ALTER TABLE customers DROP CONSTRAINT customers_email_key; -- => removes-guarantee:warning
         ALTER TABLE refunds ALTER CONSTRAINT refunds_order_id_fkey NOT ENFORCED; -- => removes-guarantee:warning
         ALTER TABLE orders ENABLE REPLICA TRIGGER touched; -- => removes-guarantee:warning
         CREATE POLICY everyone ON refunds USING (1 = 1); -- => weakens-access:warning
         SET client_min_messages = warning;
         CREATE TABLE IF NOT EXISTS orders (); -- => silent-skip:warning
         REINDEX (CONCURRENTLY false) TABLE customers; -- => blocks-writes",
    );
}

#[test]
fn a_committed_selectivity_excuses_only_a_match_by_value() {
    let repo = Repo::shop().with("sqlvouch.facts", "selectivity customers.bio 1");
    let report = repo.check_marked(
        "migrations/0002_change.sql",
        "UPDATE customers SET bio = '' WHERE lower(bio) = 'a';
         UPDATE customers SET bio = '' WHERE (bio = 'a' OR bio IN ('b', 'c')) AND id <> 1;
         UPDATE customers SET bio = '' WHERE (bio, 1) = ('a', 1);
         UPDATE customers SET bio = '' WHERE bio = (SELECT max(note) FROM orders);
         UPDATE customers SET bio = '' WHERE bio = (SELECT max(note) FROM orders WHERE note = bio); -- => held
         UPDATE customers SET bio = '' WHERE bio = ANY (string_to_array(version(), ' ')); -- => held
         UPDATE customers SET bio = '' WHERE bio <> 'a'; -- => held
         UPDATE customers SET bio = '' WHERE bio IS NULL; -- => held
         UPDATE customers SET bio = '' WHERE bio LIKE '%a'; -- => held
         UPDATE customers SET bio = '' WHERE length(bio) = 1; -- => held
         UPDATE customers SET bio = '' WHERE bio::char = 'a'; -- => held
         UPDATE customers SET bio = '' WHERE bio IN (SELECT note FROM orders); -- => held
         UPDATE customers SET bio = '' WHERE bio = 'a' OR id <> 1; -- => held",
    );
    // It asks for no answer that would contradict the committed fact, or that would cover the whole table.
    assert_has(&report.questions(), &["matched_rows q"]);
    assert!(!report.questions().contains("selectivity public.customers"));
    repo.migrate("-- sqlvouch: allow unbounded-write there are three\nUPDATE customers SET bio = '' WHERE bio IS NULL")
        .is("pass");
    repo.remove("sqlvouch.facts");
    repo.migrate("UPDATE customers SET bio = '' WHERE bio IS NULL")
        .is("held");
    repo.review(&[
        "migrations/0002_change.sql",
        "--assume",
        "selectivity customers.bio 3",
    ])
    .is("pass");
}

#[test]
fn a_statement_that_cannot_be_in_a_transaction_is_told_its_tools_way_out() {
    for (tool, way_out) in [
        ("plain", "`-- sqlvouch: no-transaction`"),
        ("sqlx", "`-- no-transaction`"),
    ] {
        let repo = Repo::shop().configured(&format!("tool = \"{tool}\""));
        assert_has(
            repo.migrate("CREATE INDEX CONCURRENTLY ON orders (note)")
                .message("statement-fails"),
            &[way_out],
        );
    }
}

/// After each of these, the catalog is read again for only some of the new tables.
#[test]
fn what_is_added_to_an_early_one_of_many_new_tables_is_seen() {
    let tables = "SET lock_timeout = '1s';
        CREATE TABLE a (id int PRIMARY KEY, b_id int, c_id int);
        CREATE TABLE b (id int PRIMARY KEY);
        CREATE TABLE c (id int PRIMARY KEY);
        CREATE INDEX ON a (b_id);
        ALTER TABLE a ADD FOREIGN KEY (b_id) REFERENCES b;
        ALTER TABLE a ADD FOREIGN KEY (c_id) REFERENCES c;
        CREATE INDEX ON orders (note);";
    let report = Repo::shop().migrate(tables);
    let rules_of = |statement: &serde_json::Value| {
        list(&statement["ledger"]["findings"])
            .iter()
            .map(|finding| text(&finding["claim"]))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let found: Vec<String> = report.statements()[5..].iter().map(rules_of).collect();
    assert_eq!(
        found,
        [
            "no-lock-risk",
            "unindexed-foreign-key no-lock-risk",
            "blocks-writes"
        ]
    );
}

/// After an addition, the catalog is read again for only some of the tables that the transaction has locked.
#[test]
fn an_addition_is_seen_on_each_table_that_it_reaches() {
    let long = "x".repeat(63);
    let history = format!(
        "CREATE TABLE parent (id int); CREATE TABLE heir () INHERITS (parent); CREATE TABLE {long} (id int);
         CREATE TABLE plain (id int); CREATE TABLE last (id int);"
    );
    let change = format!(
        "SET lock_timeout = '1s';
         ALTER TABLE heir ADD first int;
         ALTER TABLE parent ADD second int;
         ALTER TABLE {long}_and_more ADD third int;
         ALTER TABLE U&\"pl\\0061in\" ADD fourth int;"
    );
    let report = Repo::empty()
        .with("migrations/0001_first.sql", history)
        .migrate(&change);
    let ledgers: Vec<String> = report
        .statements()
        .iter()
        .map(|statement| statement["ledger"].to_string())
        .collect();
    assert_has(&ledgers[2], &["public.parent.second", "public.heir.second"]);
    assert_has(&ledgers[3], &[&format!("public.{long}.third")]);
    assert_has(&ledgers[4], &["public.plain.fourth"]);
}

#[test]
fn a_drop_is_seen_whatever_the_transaction_did_to_the_object_before() {
    let history =
        "CREATE TYPE pair AS (a int); CREATE TABLE one (id int); CREATE TABLE two (id int);";
    let report = Repo::empty()
        .with("migrations/0001_first.sql", history)
        .migrate(
            "COMMENT ON TYPE pair IS 'unused';
         DROP TYPE pair;
         ALTER TABLE one ADD note text;
         DROP TABLE one;
         ALTER TABLE two ADD note text;
         DO $$ BEGIN DROP TABLE two; END $$;",
        );
    for (position, object) in [(1, "public.pair"), (3, "public.one"), (5, "public.two")] {
        let rows = list(&report.statements()[position]["ledger"]["assumptions"]);
        assert!(
            rows.iter()
                .any(|row| row["object"] == object && row["value"].to_string().contains("dropped")),
            "{rows:?}"
        );
    }
}

/// Only the embedded engine runs a history's event triggers.
#[test]
fn an_addition_answers_for_what_an_event_trigger_does_to_another_table() {
    let history = "CREATE TABLE other (id int, note text); CREATE TABLE plain (id int);
         CREATE FUNCTION tidy() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN ALTER TABLE other DROP note; END $$;
         CREATE EVENT TRIGGER tidy ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION tidy();";
    let repo = Repo::empty()
        .on_embedded()
        .with("migrations/0001_first.sql", history);
    assert_has(
        repo.migrate("CREATE INDEX ON plain (id);")
            .message("drops-data"),
        &["public.other.note"],
    );
}
