//! What a person wrote for us and we did not use is reported, with its line.

use crate::support::{Repo, assert_has, assert_lacks};

const HARMLESS: &str = "CREATE TABLE coupons (code text PRIMARY KEY);";

#[test]
fn a_fact_about_nothing_is_reported_with_the_nearest_name() {
    let facts = "row_estimate orders 5\nhot_table public.ordres true\nselectivity customers.emial 1\n\
        required_filter orders tenant\nrow_estimate zebras 5\nrow_estimate refunds 5 as_of 2020-01-01";
    let notes = Repo::shop()
        .with("sqlvouch.facts", facts)
        .migrate(HARMLESS)
        .is("pass")
        .notes();
    assert_has(
        &notes,
        &[
            "`sqlvouch.facts:2` has no effect: the schema has no such table. Did you mean `public.orders`?\n",
            "`sqlvouch.facts:3` has no effect: the schema has no such column. Did you mean `public.customers.email`?\n",
            "`sqlvouch.facts:4` has no effect: the schema has no such column.\n",
            "`sqlvouch.facts:5` has no effect: the schema has no such table.\n",
            "older than 90 days is not used: `sqlvouch.facts:6`",
        ],
    );
    assert_lacks(&notes, &["sqlvouch.facts:1"]);
}

#[test]
fn a_fact_about_another_database_is_not_reported_unless_it_looks_like_a_slip() {
    let repo = Repo::shop().with("audit/migrations/1_a.sql", "CREATE TABLE logins ();");
    let notes = repo
        .with(
            "sqlvouch.facts",
            "row_estimate logins 5\nrow_estimate refund 5",
        )
        .migrate(HARMLESS)
        .notes();
    assert_has(&notes, &["`sqlvouch.facts:2`", "`public.refunds`"]);
    assert_lacks(&notes, &["sqlvouch.facts:1"]);
}

#[test]
fn a_waiver_that_covers_nothing_is_reported() {
    let report = Repo::shop().migrate(
        "-- sqlvouch: allow drops-data it is on the wrong statement
         SET lock_timeout = 500;
         -- sqlvouch: allow drops-data nothing reads it
         ALTER TABLE customers DROP bio;
         CREATE TABLE a (); -- sqlvouch: allow blocks-writes it is the wrong rule
         -- sqlvouch: allow drops-data nothing follows it
         -- sqlvouch: alow drops-data it is misspelt",
    );
    let notes = report.is("pass drops-data:note").notes();
    assert_has(
        &notes,
        &[
            "change.sql:1` covers nothing",
            "change.sql:5` covers nothing",
            "change.sql:6` covers nothing",
        ],
    );
    assert_has(&notes, &["change.sql:7` has no effect"]);
    assert_lacks(&notes, &["change.sql:3"]);
}

#[test]
fn a_waiver_that_may_yet_be_needed_or_that_was_needed_once_is_not() {
    let failing = Repo::shop()
        .migrate("-- sqlvouch: allow drops-data unused\nALTER TABLE customers DROP nope;");
    assert_lacks(
        &failing.is("fail statement-fails").notes(),
        &["covers nothing"],
    );

    let old = "-- sqlvouch: allow drops-data unused\nALTER TABLE customers DROP bio;";
    let repo = Repo::shop().with("migrations/0002_b.sql", old).branched();
    let edited = repo
        .with("migrations/0002_b.sql", format!("{old}\n-- Why."))
        .review(&[]);
    assert_lacks(
        &edited.is("pass edited-history:warning").notes(),
        &["covers nothing"],
    );
}

#[test]
fn a_request_for_no_transaction_that_the_tool_ignores_is_reported() {
    let sql = "-- Why.\n-- sqlvouch: no-transaction\nCREATE INDEX CONCURRENTLY ON orders (note);";
    let report = Repo::shop().configured("tool = \"sqlx\"").migrate(sql);
    assert_has(
        &report.is("fail statement-fails").notes(),
        &["`migrations/0002_change.sql:2`", "no effect with sqlx"],
    );
    assert_lacks(
        &Repo::shop().migrate(sql).is("pass").notes(),
        &["no effect"],
    );
}

#[test]
fn a_pattern_of_queries_that_matches_nothing_is_reported() {
    let notes = Repo::shop()
        .configured("queries = [\"querys/**\"]")
        .migrate(HARMLESS)
        .notes();
    assert_has(
        &notes,
        &["`sqlvouch.toml:3` names the queries in `querys/**`, where there is no file."],
    );
}
