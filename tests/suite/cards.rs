//! Cards: export, hash, and a database built from one.

use crate::support::{Repo, SCHEMA, assert_has};

pub const MORE: &str = "CREATE SCHEMA \"Odd one\";
    CREATE TYPE \"Odd one\".pair AS (a int, b text);
    CREATE TABLE \"Odd one\".\"select\" (id serial PRIMARY KEY, \"größe\" varchar(9) CHECK (\"größe\" IN ('a', 'b')), p \"Odd one\".pair, during int8range, EXCLUDE USING gist (during WITH &&));
    CREATE MATERIALIZED VIEW sums AS SELECT sum(total) FROM order_totals;
    CREATE TRIGGER touched BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch();
    CREATE INDEX ON events (day) WHERE kind IS NULL;
    ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON orders USING (customer_id = 1);
    GRANT SELECT (id) ON orders TO PUBLIC;";

pub fn hash(repo: &Repo, card: &str) -> String {
    repo.write("exported", card);
    let run = repo.run(&["card", "hash", "exported"]);
    assert_eq!(run.out.len(), 65, "{}", run.err);
    run.out
}

#[test]
fn export_build_and_export_give_one_hash_from_any_source() {
    let from_history = Repo::shop().with("migrations/0002_more.sql", MORE);
    let card = from_history.run(&["card", "export"]).out;
    assert_has(
        &card,
        &[
            "postgres: 18",
            "net - fee",
            "generated: true",
            "volatility: stable",
            "validated: false",
            "row_security: true",
        ],
    );
    let from_dump = Repo::empty().with("db/structure.sql", format!("{SCHEMA}{MORE}"));
    let from_card = Repo::empty()
        .with("card.yml", &card)
        .with("sqlvouch.toml", "[[database]]\ncard = \"card.yml\"");
    for repo in [&from_dump, &from_card] {
        assert_eq!(
            hash(repo, &repo.json(&["card", "export"]).to_string()),
            hash(repo, &card)
        );
    }
    assert_ne!(
        hash(&from_card, &card.replace("numeric(10,2)", "numeric(11,2)")),
        hash(&from_card, &card)
    );

    let report = from_card
        .configured("card = \"card.yml\"")
        .migrate("UPDATE refunds SET amount = 1 WHERE id = 1");
    assert_eq!(
        report.is("fail statement-fails").statements()[0]["card_sha256"],
        hash(&from_dump, &card).trim()
    );
}

#[test]
fn a_bad_card_or_fact_names_its_cause() {
    let repo = Repo::shop()
        .with(
            "a.yml",
            "format: 1\npostgres: 18\ncomplete: true\ntabels: {}",
        )
        .with("b.yml", "{format: 9, postgres: 18, complete: true}");
    assert_has(
        &repo.error(&["card", "hash", "a.yml"]),
        &["tabels", "line 4"],
    );
    assert_has(&repo.error(&["card", "hash", "b.yml"]), &["format 9"]);
    assert_has(
        &repo.error(&["review", "migrations", "--assume", "rows orders 5"]),
        &["not a kind of fact"],
    );
    let report = repo.with("migrations/0002_a.sql", "SELECT 1").review(&[
        "migrations/0002_a.sql",
        "--assume",
        "hot_table oders true",
    ]);
    assert_has(
        &report.0["notes"].to_string(),
        &["`hot_table public.oders true` names no table"],
    );
}
