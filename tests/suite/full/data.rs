//! What awkward rows and probes put in the report. `cases.rs` has the verdicts.

use crate::support::engine::{EMBEDDED, POSTGRES_BIN};
use crate::support::{Repo, Report, assert_has, assert_lacks, list, text};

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

fn counting_query(history: &str, sql: &str) -> String {
    let report = members(history, "").migrate(sql);
    text(&report.finding("depends-on-data")["snippets"][0]["text"]).to_owned()
}

#[test]
fn a_counting_query_has_the_statements_own_filter() {
    assert_eq!(
        counting_query(
            "",
            "CREATE TABLE nicks (nick text NOT NULL); INSERT INTO nicks SELECT m.nick FROM members m WHERE m.born IS NOT NULL;"
        ),
        "SELECT count(*) FROM public.members m WHERE (m.born IS NOT NULL) AND nick IS NULL;"
    );
    assert_has(
        &counting_query(
            "",
            "UPDATE members SET level = born::int WHERE born <> '' AND nick IN ('a', 'b');",
        ),
        &["WHERE (born <> '' AND nick IN ('a', 'b')) AND "],
    );
}

#[test]
fn a_counting_query_finds_every_value_that_fails_alike() {
    let history = "ALTER TABLE members ADD active boolean; CREATE TABLE nicks (nick text UNIQUE, level int CHECK (level > 0));";
    for (sql, part) in [
        (
            "UPDATE members SET level = born::int WHERE active;",
            "WHERE (active) AND ",
        ),
        (
            "UPDATE members m SET level = born::int WHERE lower(m.nick) = 'a';",
            "WHERE (lower(m.nick) = 'a') AND ",
        ),
        (
            "INSERT INTO nicks (nick) SELECT lower(trim(nick)) FROM members;",
            "GROUP BY lower(trim(nick))",
        ),
        (
            "INSERT INTO nicks (level) SELECT level FROM members;",
            "-- Other values may fail",
        ),
    ] {
        assert_has(&counting_query(history, sql), &[part]);
    }
}

#[test]
fn a_counting_query_decides_nothing_where_its_filter_could_hide_a_failing_row() {
    const CAST: &str = "UPDATE members SET level = born::int WHERE nick = 'a';";
    const RENAMING: &str = "CREATE FUNCTION rename() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.nick := 'a'; RETURN NEW; END $$;
        CREATE TRIGGER rename BEFORE UPDATE ON members FOR EACH ROW EXECUTE FUNCTION rename();";
    for (history, sql) in [
        ("", "UPDATE members SET level = 1 WHERE born::int > 5 OR nick = 'a';".to_owned()),
        ("", "ALTER TABLE members ADD year int; UPDATE members SET year = born::int WHERE year IS NULL AND nick IN ('a', 'b');".to_owned()),
        ("", format!("UPDATE members SET nick = 'a' WHERE nick IS NULL; {CAST}")),
        (RENAMING, format!("UPDATE members SET level = 1; {CAST}")),
        ("CREATE TABLE visits (member bigint REFERENCES members); CREATE INDEX ON visits (member);", "DELETE FROM members WHERE nick IN ('a', 'b');".to_owned()),
        ("", format!("SET TIME ZONE 'Asia/Tokyo'; {CAST}")),
        ("", format!("{CAST} UPDATE members SET level = born::int * 12 WHERE nick = 'b';")),
        ("CREATE UNIQUE INDEX ON members (born);", "UPDATE members SET born = lower(born) WHERE nick = 'a';".to_owned()),
    ] {
        let query = counting_query(history, &sql);
        assert!(query.starts_with("--") || !query.contains("nick"), "{sql} {query}");
    }
}

#[test]
fn a_row_that_only_meets_its_invented_like_in_a_copys_target_is_no_cause() {
    let report = members(
        "CREATE TABLE nicks (id bigint PRIMARY KEY, nick text NOT NULL);",
        "",
    )
    .migrate("INSERT INTO nicks SELECT id, nick FROM members WHERE born = 'a';");
    assert_has(
        report.message("depends-on-data"),
        &[
            "a NULL in `public.members.nick`",
            "whose key `public.nicks` has already",
        ],
    );
    assert_lacks(report.message("depends-on-data"), &["a word in"]);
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
