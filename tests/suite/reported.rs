//! Kinds of fault that users reported in similar tools, each named after its report.
//! The rest are in `app`: squawk 328, squawk 476 and reviewdog 2150.

use crate::support::{Repo, assert_has};

#[test]
fn squawk_349_and_973_a_table_from_an_earlier_file_of_the_change_is_new() {
    let repo = Repo::shop()
        .with("migrations/0002_a.sql", "CREATE TABLE fares (a int);")
        .with("migrations/0003_b.sql", "CREATE INDEX ON fares (a);");
    repo.review(&["migrations/0002_a.sql", "migrations/0003_b.sql"])
        .is("pass");
}

#[test]
fn squawk_385_start_transaction_and_end_are_begin_and_commit() {
    let sql = "-- sqlvouch: no-transaction\nSTART TRANSACTION;\nALTER TABLE orders ADD a int;\nSELECT count(*) FROM orders;\nEND;\nSELECT count(*) FROM orders;";
    let verdicts: Vec<_> = Repo::shop()
        .migrate(sql)
        .statements()
        .iter()
        .map(|one| one["verdict"].clone())
        .collect();
    assert_eq!(verdicts, ["pass", "fail", "pass"]);
}

#[test]
fn squawk_673_and_1171_a_new_table_needs_no_timeout_whatever_its_columns_are_called() {
    Repo::shop().check_marked(
        "migrations/0002_a.sql",
        "CREATE TABLE fares (period int, key text); -- => no-lock-risk",
    );
}

#[test]
fn squawk_152_a_drop_without_a_semicolon_depends_on_what_exists() {
    Repo::shop()
        .migrate("DROP TABLE IF EXISTS old_fares")
        .is("pass");
    Repo::shop()
        .with("migrations/0000_a.sql", "CREATE TABLE old_fares ()")
        .migrate("DROP TABLE IF EXISTS old_fares")
        .is("fail drops-data");
}

#[test]
fn atlas_3792_sections_split_at_the_real_marker_only() {
    let sql = "-- +goose Up\nCREATE TABLE fares (a text DEFAULT '\nDown the line');\n-- +goose Down\nDROP TABLE fares;";
    assert_eq!(Repo::empty().migrate(sql).is("pass").statements().len(), 1);
}

#[test]
fn atlas_2591_a_role_that_only_production_has_is_stubbed_and_recorded() {
    let report = Repo::shop().migrate("GRANT SELECT ON orders TO ticket_desk");
    assert!(
        report
            .is("pass")
            .all("assumptions")
            .iter()
            .any(|row| row["kind"] == "role_stub" && row["object"] == "ticket_desk")
    );
}

#[test]
fn bytebase_11374_a_column_can_be_added_and_updated_in_one_file() {
    Repo::shop()
        .migrate("ALTER TABLE orders ADD rush boolean; UPDATE orders SET rush = true WHERE id = 1;")
        .is("pass");
}

#[test]
fn postgres_language_server_784_a_blank_line_ends_no_statement() {
    assert_eq!(
        Repo::shop()
            .migrate("SELECT 1 FROM orders o\n\nJOIN refunds r ON r.order_id = o.id;")
            .is("pass")
            .statements()
            .len(),
        1
    );
}

#[test]
fn sqlc_3344_files_are_ordered_by_number() {
    Repo::empty()
        .with("m/2_make.up.sql", "CREATE TABLE t ()")
        .with("m/10_alter.up.sql", "ALTER TABLE t ADD a int")
        .review(&["m"])
        .is("pass");
}

#[test]
fn sqlc_4390_restrict_lines_are_skipped_and_keep_the_line_numbers() {
    let repo = Repo::empty().with(
        "db/schema.sql",
        "\\restrict aB3\n\nCREATE TABLE t (a int);\n\\unrestrict aB3\n",
    );
    repo.review(&["db/schema.sql"]).is("pass");
    repo.write(
        "db/schema.sql",
        "\\restrict aB3\n\nCREATE TABEL t (a int);\n\\unrestrict aB3\n",
    );
    assert_has(
        repo.review(&["db/schema.sql"]).message("statement-fails"),
        &["db/schema.sql:3"],
    );
}

#[test]
fn sqlfluff_7696_an_unfilled_placeholder_is_held_and_named() {
    assert_has(
        &Repo::shop()
            .migrate("ALTER TABLE ${table} ADD a int")
            .is("held")
            .questions(),
        &["${table}"],
    );
}

#[test]
fn sqlfluff_7118_a_file_over_the_limit_is_never_green() {
    assert_has(
        &Repo::shop()
            .migrate(&" ".repeat(9 << 20))
            .is("held")
            .unreviewed(),
        &["holds migrations/0002_change.sql", "8 MB"],
    );
}

#[test]
fn eugene_105_comments_and_blank_lines_count() {
    assert_eq!(
        Repo::shop()
            .migrate("-- a\n-- b\n-- c\n\n\nDROP TABLE imports;")
            .is("fail drops-data")
            .statements()[0]["line"],
        6
    );
}

#[test]
fn squawk_603_two_thousand_findings() {
    many_findings_make_one_comment_with_the_worst_first(100);
}

/// In twenty files.
pub fn many_findings_make_one_comment_with_the_worst_first(in_each: usize) {
    let repo = Repo::shop().configured("queries = [\"queries\"]\npostgres = 13");
    for file in 0..20 {
        let filter = if file == 19 {
            "note = NULL AND id"
        } else {
            "item_count"
        };
        repo.write(
            &format!("queries/{file:02}.sql"),
            (0..in_each)
                .map(|number| format!("SELECT {file} FROM orders WHERE {filter} = {number};\n"))
                .collect::<String>(),
        );
    }
    let comment = repo.comment(&["queries"]);
    assert!(comment.len() < 60_000);
    let totals = format!("{in_each} blocking findings, {} warnings", 19 * in_each);
    assert_has(
        &comment,
        &[&totals, &format!("of {} left out", 20 * in_each)],
    );
    assert_has(
        comment
            .lines()
            .find(|line| line.starts_with("### "))
            .unwrap(),
        &["null-trap", "queries/19.sql:1"],
    );
}
