//! Facts by pattern, estimates, and the settings and waivers that let harmless work pass.

use serde_json::Value;

use crate::support::{Repo, Report, assert_has, assert_lacks, list, text};

const PATH: &str = "migrations/0002_change.sql";

fn shop(facts: &str, settings: &str) -> Repo {
    Repo::shop()
        .with(
            "sqlvouch.facts",
            format!("lock_timeout database 2s\n{facts}"),
        )
        .with("sqlvouch.toml", settings)
}

fn seconds(finding: &Value) -> (f64, f64) {
    let end = |name: &str| {
        finding["estimate"][name]
            .as_f64()
            .unwrap_or_else(|| panic!("no estimate in {finding}"))
    };
    (end("low_seconds"), end("high_seconds"))
}

fn of_rule<'a>(report: &'a Report, rule: &str) -> Vec<&'a Value> {
    list(&report.0["findings"])
        .iter()
        .filter(|finding| finding["rule"] == rule)
        .collect()
}

#[test]
fn the_most_specific_size_wins_and_an_old_one_does_not_fall_back_on_a_pattern() {
    let facts = "row_estimate *.* 100\nrow_estimate public.or* 9000000\nrow_estimate public.events 9000000
        row_estimate imports 9000000 as_of 2020-01-01\nhot_table *.ref* true\nrow_estimate nowhere.* 5";
    let report = shop(facts, "").check_marked(
        PATH,
        "-- sqlvouch: no-transaction
         CREATE INDEX ON customers (bio); -- => blocks-writes:note
         CREATE INDEX ON orders (note); -- => blocks-writes
         CREATE INDEX ON events_2025 (kind); -- => blocks-writes
         CREATE INDEX ON imports (during); -- => blocks-writes
         CREATE INDEX ON refunds (fee); -- => blocks-writes",
    );
    assert_has(
        &report.notes(),
        &["`row_estimate nowhere.* 5` at `sqlvouch.facts:7` has no effect"],
    );
    assert!(
        report
            .all("assumptions")
            .iter()
            .any(|row| row["origin"] == "sqlvouch.facts:2, as *.*")
    );
}

#[test]
fn a_repository_without_sizes_is_asked_once_and_shown_the_line() {
    let repo = Repo::shop().with(
        PATH,
        "CREATE INDEX ON orders (note); CREATE INDEX ON customers (bio);",
    );
    let comment = repo.comment(&[PATH]);
    assert_eq!(
        comment.matches("row_estimate *.* 100000").count(),
        1,
        "{comment}"
    );
    assert_lacks(&comment, &["How many rows does"]);
    repo.review(&[PATH, "--assume", "row_estimate *.* 100"])
        .is("pass blocks-writes:note");

    let comment = repo
        .with("sqlvouch.facts", "row_estimate orders 5")
        .comment(&[PATH]);
    assert_has(&comment, &["How many rows does `public.customers` have?"]);
    assert_lacks(&comment, &["*.*"]);
}

#[test]
fn the_work_of_one_transaction_is_one_finding_and_its_time_adds_up() {
    let index =
        |number: usize| format!("CREATE INDEX i{number} ON orders ((item_count + {number}));\n");
    let repo = shop("row_estimate *.* 100000", "max_block_seconds = 5");
    let one = repo.migrate(&index(0));
    let (low, high) = seconds(of_rule(one.is("pass blocks-writes:note"), "blocks-writes")[0]);
    assert_has(
        one.message("blocks-writes"),
        &[&format!("wait for about {low} to {high} s")],
    );

    let ten: String = (0..10).map(index).collect();
    let report = repo.migrate(&ten);
    let [finding] = of_rule(report.is("fail blocks-writes"), "blocks-writes")[..] else {
        panic!("{}", report.0)
    };
    assert!((seconds(finding).1 - 10.0 * high).abs() < 0.01, "{finding}");
    assert_has(text(&finding["message"]), &["`i0`", "`i9`", "on line 10"]);
    assert!(
        report
            .statements()
            .iter()
            .all(|statement| statement["verdict"] == "fail")
    );
    assert_eq!(report.statements()[9]["fails_with"], format!("{PATH}:1"));

    repo.migrate(&format!("-- sqlvouch: no-transaction\n{ten}"))
        .is("pass blocks-writes:note");
    // A waiver is for one statement, though its finding would have listed the others.
    Repo::shop()
        .migrate(&format!("-- sqlvouch: allow blocks-writes at night\n{ten}"))
        .is("fail blocks-writes blocks-writes:note");
}

#[test]
fn the_upper_end_decides_and_follows_the_bytes_and_the_rates() {
    let check = "ALTER TABLE orders ADD CHECK (total > -1000);";
    let verdict = |facts: &str| {
        let report = shop(
            &format!("row_estimate *.* 1000000\n{facts}"),
            "max_block_seconds = 2",
        )
        .migrate(check);
        assert!(
            report
                .all("assumptions")
                .iter()
                .any(|row| row["kind"] == "work_rate" && row["object"] == "scan")
        );
        text(&report.0["verdict"]).to_owned()
    };
    assert_eq!(verdict(""), "pass");
    assert_eq!(verdict("table_bytes orders 9000000000"), "fail");
    assert_eq!(verdict("work_rate scan 1 to 10"), "fail");
    assert_eq!(verdict("hot_table orders true"), "fail");
    assert_eq!(
        shop("", "max_block_seconds = 2").migrate(check).0["verdict"],
        "fail"
    );
    assert_has(
        &shop("", "max_block_seconds = -1")
            .with(PATH, check)
            .error(&["review", PATH]),
        &["not a number of seconds"],
    );
}

#[test]
fn a_write_that_is_short_even_if_it_takes_every_row_needs_no_answer() {
    shop("row_estimate *.* 100000", "max_block_seconds = 5").check_marked(
        PATH,
        "-- sqlvouch: no-transaction
         UPDATE refunds SET fee = 0; -- => unbounded-write:note
         UPDATE refunds SET fee = 0 WHERE net < 0; -- => unbounded-write:note
         UPDATE refunds SET fee = (SELECT count(*) FROM orders WHERE referrer_id = refunds.id); -- => unbounded-write
         DELETE FROM customers WHERE bio = 'spam'; -- => held depends-on-data:warning",
    );
}

#[test]
fn a_bounded_write_passes_under_a_lock() {
    shop("row_estimate *.* 50000000", "").check_marked(
        PATH,
        "ALTER TABLE orders ADD done boolean;
         UPDATE orders SET done = true WHERE id IN (SELECT id FROM orders WHERE done IS NULL ORDER BY id LIMIT 100);
         UPDATE orders SET done = false WHERE id BETWEEN 1 AND 1000;
         UPDATE orders SET done = false WHERE id IN (SELECT id FROM orders ORDER BY note LIMIT 100); -- => blocks-writes",
    );
}

#[test]
fn offline_only_what_outlasts_the_deploy_is_stopped() {
    let sql = "CREATE INDEX ON orders (note); -- => blocks-writes:note
        UPDATE orders SET note = '' WHERE item_count = 1;
        ALTER TABLE orders RENAME code TO number; -- => breaks-clients:note
        ALTER TABLE orders DROP weight; -- => drops-data";
    assert_eq!(
        shop("", "deploy = 'offline'")
            .check_marked(PATH, sql)
            .questions(),
        ""
    );

    let setting_it = Repo::shop()
        .branched()
        .with("sqlvouch.toml", "deploy = 'offline'\nmax_block_seconds = 9");
    let comment = setting_it
        .with(PATH, "CREATE INDEX ON orders (note);")
        .comment(&[]);
    assert_has(
        &comment,
        &[
            "Do not merge yet",
            "loosens the review",
            "become notes and hold nothing",
            "max_block_seconds = 9",
        ],
    );
}

#[test]
fn one_waiver_covers_a_file_and_the_comment_says_so() {
    let drops = "ALTER TABLE orders DROP note;\n-- sqlvouch: allow-file drops-data the feature is gone\nDROP TABLE refunds;";
    let repo = shop("", "").with(PATH, drops);
    let comment = repo.comment(&[PATH]);
    assert_has(
        &comment,
        &[
            "Passes",
            "on the word of a waiver of `drops-data`",
            "waives `drops-data` for every statement of that file.",
        ],
    );
    let repo = repo.with("migrations/0003_more.sql", "DROP TABLE imports;");
    repo.review(&[PATH, "migrations/0003_more.sql"])
        .is("fail drops-data drops-data:note");
    shop("", "second_person = true")
        .migrate(drops)
        .is("fail drops-data");
}

#[test]
fn a_table_that_goes_with_its_keys_and_indexes_is_one_finding() {
    let report = shop("", "").migrate(
        "DROP PROCEDURE widen_counts; -- sqlvouch: allow breaks-clients nothing calls it
         ALTER TABLE refunds DROP CONSTRAINT refunds_order_id_fkey; ALTER TABLE refunds DROP CONSTRAINT refunds_pkey;
         DROP INDEX orders_code_idx; DROP TABLE orders CASCADE; DROP TABLE refunds;",
    );
    let raised = list(&report.0["findings"])
        .iter()
        .filter(|finding| finding["severity"] != "note");
    assert_eq!(
        raised
            .map(|finding| text(&finding["rule"]))
            .collect::<Vec<_>>(),
        ["drops-data", "drops-data"]
    );
    assert_has(
        report.message("drops-data"),
        &["public.orders", "public.order_totals"],
    );
}

#[test]
fn a_table_is_as_large_as_what_is_copied_into_it_and_as_its_partitions() {
    let repo = shop(
        "row_estimate *.* 100\nrow_estimate orders 50000000\nrow_estimate *.events_* 50000000",
        "",
    );
    repo.check_marked(
        PATH,
        "-- sqlvouch: no-transaction
         CREATE INDEX ON imports (during); -- => blocks-writes:note
         INSERT INTO imports (ref) SELECT id + 1000 FROM orders; -- => unbounded-write:warning
         CREATE INDEX ON imports (during, ref); -- => blocks-writes
         UPDATE events SET kind = ''; -- => unbounded-write",
    );
}
