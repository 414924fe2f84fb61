//! `backtest`, which hands its database from one review to the next.

use crate::support::{Repo, list};

/// Each second migration would be reviewed differently if the invented rows of the one before had left a trace.
#[test]
fn a_backtest_says_of_each_migration_what_it_says_of_that_one_alone() {
    let history = [
        "CREATE TABLE plans (id serial PRIMARY KEY, name text UNIQUE, is_unused boolean); INSERT INTO plans (name) VALUES ('free');
         CREATE TABLE users (id serial PRIMARY KEY, plan_id int REFERENCES plans, name text);
         CREATE FUNCTION must(holds boolean) RETURNS int LANGUAGE sql AS 'SELECT 1 / holds::int';",
        "ALTER TABLE users ADD rank serial;",
        "SELECT must(nextval('users_id_seq') < 10 AND nextval('users_rank_seq') < 10);",
        "CREATE INDEX ON users (name);",
        "INSERT INTO plans (name) VALUES ('free') ON CONFLICT DO NOTHING; SELECT setval('plans_id_seq', 1);",
        "CREATE TABLE names AS SELECT name FROM users;",
        "ALTER TABLE names ADD id serial PRIMARY KEY;",
        "UPDATE plans SET name = 'old' WHERE NOT EXISTS (SELECT FROM users WHERE plan_id = plans.id);",
        "INSERT INTO plans (id, name) VALUES (900, 'free');",
    ];
    let repo = Repo::empty();
    let mut alone = Vec::new();
    let review_id = regex::Regex::new(r#""review_id":"[^"]*""#).unwrap();
    let without_ids =
        |past: &serde_json::Value| review_id.replace_all(&past.to_string(), "").into_owned();
    for (number, sql) in history.iter().enumerate() {
        repo.write(&format!("migrations/{number}_step.sql"), sql);
        alone.push(without_ids(
            &repo.json(&["backtest", "--last", "1"])["migrations"][0],
        ));
    }
    // With more than one core, a database also replays the migrations that another has reviewed.
    let together = repo.json(&["backtest"]);
    assert_eq!(
        list(&together["migrations"])
            .iter()
            .map(without_ids)
            .collect::<Vec<_>>(),
        alone
    );
}
