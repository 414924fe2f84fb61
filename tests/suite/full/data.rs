//! What awkward rows and probes put in the report. `cases.rs` has the verdicts.

use crate::support::engine::{EMBEDDED, POSTGRES_BIN};
use crate::support::{Repo, Report, assert_has, list, text};

const MEMBERS: &str =
    "CREATE TABLE members (id bigint PRIMARY KEY, nick text, born text, level integer NOT NULL);";

fn members(more: &str, facts: &str) -> Repo {
    Repo::empty()
        .with("migrations/0001_schema.sql", format!("{MEMBERS}\n{more}"))
        .with(
            "sqlvouch.facts",
            format!("row_estimate members 2000\nlock_timeout database 2s\n{facts}"),
        )
}

/// The values of the rows of one kind that a finding cites.
fn cited(report: &Report, claim: &str, kind: &str) -> String {
    let ids = list(&report.finding(claim)["depends_on"]);
    let rows = report
        .all("assumptions")
        .into_iter()
        .filter(|row| ids.contains(&row["id"]) && row["kind"] == kind);
    rows.map(|row| format!("{}\n", text(&row["value"])))
        .collect()
}

#[test]
fn a_failure_on_an_awkward_row_names_the_cause_and_cites_the_row() {
    let sql = "ALTER TABLE members ALTER nick SET NOT NULL;";
    let report = members("", "").migrate(sql);
    report.is("pass blocks-writes:note breaks-clients:warning depends-on-data:warning");
    assert_has(
        report.message("depends-on-data"),
        &["a NULL in `public.members.nick`"],
    );
    assert_has(
        &cited(&report, "depends-on-data", "awkward_row"),
        &["nick = NULL", "23502"],
    );
    let query = text(&report.finding("depends-on-data")["snippets"][0]["text"]);
    assert_has(
        query,
        &["SELECT count(*) FROM public.members WHERE nick IS NULL"],
    );

    members("", "null_rows members.nick 12")
        .migrate(sql)
        .is("fail blocks-writes:note breaks-clients:warning depends-on-data");
}

#[test]
fn a_probe_that_never_ends_gives_no_finding_and_hides_no_other() {
    let history = "CREATE TABLE visits (id bigint PRIMARY KEY, member bigint);
        CREATE FUNCTION greet() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM NEW.nick; RETURN NEW; END $$;
        CREATE TRIGGER greet BEFORE INSERT ON members FOR EACH ROW EXECUTE FUNCTION greet();";
    let sql = "CREATE TABLE clocks (id bigint PRIMARY KEY);
        CREATE FUNCTION spin() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN LOOP END LOOP; END $$;
        CREATE TRIGGER spin BEFORE DELETE ON clocks FOR EACH ROW EXECUTE FUNCTION spin();
        -- sqlvouch: allow drops-data nothing reads it
        ALTER TABLE members DROP nick;";
    for bin in [&POSTGRES_BIN, EMBEDDED] {
        let report = members(history, "")
            .env("SQLVOUCH_POSTGRES_BIN", bin)
            .migrate(sql);
        let findings = report.all("findings");
        assert_eq!(
            findings
                .iter()
                .filter(|finding| finding["claim"] == "fails-afterwards")
                .count(),
            1
        );
        assert_has(
            report.message("fails-afterwards"),
            &["public.members", "nick"],
        );
        assert_has(&cited(&report, "fails-afterwards", "probe"), &["42703"]);
    }
}

#[test]
fn a_finding_on_a_branch_that_no_run_took_names_that_branch() {
    let report = members("", "").migrate(
        "DO $$ BEGIN
           IF current_database() = 'production' THEN
             DROP TABLE members;
           END IF;
         END $$;",
    );
    assert_has(
        report.message("drops-data"),
        &["takes the branch to `DROP TABLE members`"],
    );
}

#[test]
fn a_table_that_nothing_names_has_rows_when_a_statement_reaches_it() {
    // Only the domain is named, and only a scan that returns rows shows as long work.
    let history = "CREATE DOMAIN code AS text; CREATE DOMAIN short_code AS code; CREATE TABLE visits (door short_code);";
    let report = members(history, "").migrate("ALTER DOMAIN code ADD CHECK (VALUE <> '');");
    assert_has(
        report.message("blocks-writes"),
        &["reads all of `public.visits`"],
    );
}
