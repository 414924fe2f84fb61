//! What `sqlvouch fix` writes, run on a real server while a second connection writes.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio_postgres::NoTls;

use super::fixes::{self, HISTORY};
use super::postgres::{Postgres, rows};
use crate::support::block_on;

const ROWS: usize = 60_000;

fn filling() -> String {
    format!(
        "INSERT INTO accounts (name) SELECT 'Name ' || n FROM generate_series(1, {ROWS}) n;
         INSERT INTO entries (account_id) SELECT id FROM accounts ORDER BY id;
         INSERT INTO tags SELECT id / 3, 'tag ' || id FROM accounts;"
    )
}

/// What a client of the old schema sends in its turn. Each writes one row, since two writers of several can deadlock.
fn writes(turn: usize) -> [String; 5] {
    let old = 1 + turn * 7919 % ROWS;
    [
        format!("INSERT INTO accounts (name) VALUES ('New {turn}')"),
        "INSERT INTO entries (account_id) VALUES (currval('accounts_id_seq'))".into(),
        format!("UPDATE accounts SET kind = 'kind {turn}' WHERE id = {old}"),
        format!("UPDATE entries SET account_id = {} WHERE id = {old}", 1 + turn % ROWS),
        format!("DELETE FROM tags WHERE account_id = {old} AND tag = 'tag {}'", old * 3),
    ]
}

/// Sends turns until `is_over` says so, and returns how many. Any error fails the test.
fn write_until(url: &str, is_over: impl Fn(usize) -> bool) -> usize {
    block_on(async {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let mut turn = 0;
        while !is_over(turn) {
            for sql in writes(turn) {
                client.batch_execute(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
            }
            turn += 1;
        }
        turn
    })
}

/// The twin gets the same writes and then the migration as its author wrote it. Both must give the same for `compared`.
fn loses_no_write(sql: &str, compared: &str) {
    let repo = fixes::large("db/1_start.up.sql", HISTORY).branched().with("db/2_change.up.sql", sql);
    let said = fixes::mend(&repo);
    let files = said.lines().filter_map(|line| line.strip_prefix("Wrote ")?.strip_suffix('.'));
    let server = Postgres::start();
    let [live, twin] = ["live", "twin"].map(|name| server.database(name));
    for url in [&live, &twin] {
        rows(url, &format!("{HISTORY}{}", filling()));
    }

    let is_done = AtomicBool::new(false);
    let turns = std::thread::scope(|scope| {
        let writer = scope.spawn(|| write_until(&live, |_| is_done.load(Ordering::Relaxed)));
        let migrator = scope.spawn(|| {
            for path in files {
                rows(&live, &std::fs::read_to_string(repo.path(path)).unwrap());
                // So that writes also fall between any two steps.
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        let migrated = migrator.join();
        is_done.store(true, Ordering::Relaxed);
        migrated.unwrap();
        writer.join().unwrap()
    });
    assert!(turns > 10, "{turns}");
    write_until(&twin, |turn| turn == turns);
    rows(&twin, sql);

    let definitions = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public';
        SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace;
        SELECT table_name, column_name, data_type, is_nullable, column_default, identity_generation
          FROM information_schema.columns WHERE table_schema = 'public';
        SELECT sequencename, data_type, last_value FROM pg_sequences;
        SELECT tgname FROM pg_trigger WHERE NOT tgisinternal;
        SELECT description FROM pg_description WHERE objoid = 'accounts'::regclass;";
    assert_eq!(rows(&live, definitions), rows(&twin, definitions));
    for query in
        ["SELECT id, name, kind FROM accounts", "SELECT id, account_id FROM entries", "SELECT * FROM tags", compared]
    {
        assert!(rows(&live, query) == rows(&twin, query), "{query} differs after {turns} turns");
    }
}

const TOUCHED: &str = "SELECT id, touched FROM accounts";

#[test]
fn an_index() {
    loses_no_write(fixes::INDEX, TOUCHED);
}

#[test]
fn a_backfill() {
    loses_no_write(fixes::BACKFILL, "SELECT count(*) FROM tags WHERE weight IS NULL");
}

#[test]
fn add_fill_and_require() {
    // Once the column has its default, that is what a new row gets.
    loses_no_write(
        fixes::ADD_FILL_REQUIRE,
        "SELECT id FROM accounts WHERE slug = lower(name) OR slug = '' AND name LIKE 'New%'",
    );
}

#[test]
fn a_volatile_default() {
    loses_no_write(fixes::VOLATILE_DEFAULT, &format!("SELECT count(DISTINCT token) FROM accounts; {TOUCHED}"));
}

#[test]
fn wider_keys() {
    loses_no_write(fixes::WIDER_KEYS, TOUCHED);
}
