//! An answer settles the question that it was counted for, and no other.

use crate::support::engine::on_embedded;
use crate::support::{Repo, Report, assert_has, text};

const SCHEMA: &str = "CREATE TABLE jobs (id bigint PRIMARY KEY, state text, note text);\n";
const CHANGE: &str = "migrations/0002_change.sql";
const TWO_WRITES: &str = "UPDATE jobs SET note = '' WHERE state = 'lost';\nUPDATE jobs SET note = '' WHERE state = 'done';\n";

fn with_change(sql: &str) -> Repo {
    Repo::empty()
        .with("migrations/0001_base.sql", SCHEMA)
        .with(CHANGE, sql)
}

fn review(repo: &Repo, answers: &[String]) -> Report {
    let mut arguments = vec![CHANGE];
    arguments.extend(answers.iter().flat_map(|answer| ["--assume", answer]));
    repo.review(&arguments)
}

/// The facts that answer the questions with a counting query, in their order.
fn answers(report: &Report, counts: &[u64]) -> Vec<String> {
    let questions = report
        .all("questions")
        .into_iter()
        .filter(|question| question["id"].is_string());
    let forms: Vec<&str> = questions
        .map(|question| text(&question["assume"]))
        .collect();
    assert_eq!(forms.len(), counts.len(), "{}", report.questions());
    forms
        .iter()
        .zip(counts)
        .map(|(form, count)| form.replace("ROWS", &count.to_string()))
        .collect()
}

#[test]
fn two_writes_that_filter_on_one_column_get_two_questions() {
    let repo = with_change(TWO_WRITES);
    let asked = review(&repo, &[]);
    assert_has(
        &repo.comment(&[CHANGE]),
        &[
            "2 open questions",
            "WHERE state = 'lost';",
            "WHERE state = 'done';",
        ],
    );
    review(&repo, &answers(&asked, &[3, 4])[..1]).is("held");
    review(&repo, &answers(&asked, &[3, 4])).is("pass");
    review(&repo, &answers(&asked, &[3, 4_000_000])).is("fail unbounded-write");

    let for_the_column = review(&repo, &["selectivity jobs.state 3".into()]);
    assert_has(
        &for_the_column.is("held").notes(),
        &["could answer 2 questions"],
    );

    let (one, other) = (
        answers(&asked, &[3, 4]).remove(0),
        answers(&asked, &[5, 4]).remove(0),
    );
    assert_has(
        &repo.error(&["review", CHANGE, "--assume", &one, "--assume", &other]),
        &["contradicts"],
    );
}

#[test]
fn a_committed_selectivity_is_an_upper_bound_and_a_count_wins_over_it() {
    let repo = with_change(TWO_WRITES).with("sqlvouch.facts", "selectivity jobs.state 900000\n");
    let asked = review(&repo, &[]);
    review(&repo, &answers(asked.is("held"), &[3, 4])).is("pass");
    let repo = repo.with("sqlvouch.facts", "selectivity jobs.state 9\n");
    review(&repo, &[]).is("pass");
    review(&repo, &answers(&asked, &[3, 4_000_000])).is("fail unbounded-write");
}

#[test]
fn writes_that_exclude_each_other_share_one_table() {
    let write = |state: &&str| format!("UPDATE jobs SET note = '' WHERE state = '{state}';\n");
    let verdict = |states: &[&str]| {
        let repo = with_change(&states.iter().map(write).collect::<String>());
        let repo = repo
            .with("sqlvouch.facts", "row_estimate jobs 200000\n")
            .configured("max_block_seconds = 5");
        review(&repo, &[]).summary()
    };
    assert_eq!(verdict(&["a", "b", "c"]), "pass unbounded-write:note");
    assert_eq!(verdict(&["a", "a", "a"]), "fail unbounded-write");
}

#[test]
fn a_count_of_offending_rows_settles_the_warning_or_makes_it_blocking() {
    let repo = with_change("ALTER TABLE jobs ADD CHECK (state <> '');")
        .with("sqlvouch.facts", "row_estimate jobs 9\n");
    let asked = review(&repo, &[]);
    asked.is("pass blocks-writes:note depends-on-data:warning");
    review(&repo, &answers(&asked, &[0])).is("pass blocks-writes:note depends-on-data:note");
    review(&repo, &answers(&asked, &[2])).is("fail blocks-writes:note depends-on-data");
}

#[test]
fn the_output_of_the_script_answers_the_questions() {
    let repo = with_change(TWO_WRITES);
    let script = repo.run(&["review", CHANGE, "--format", "sql"]).out;
    let output: Vec<String> = on_embedded(None, async |production| {
        let rows = "INSERT INTO jobs VALUES (1, 'lost'), (2, 'done'), (3, 'done')";
        production
            .batch_execute(&format!("{SCHEMA}{rows}"))
            .await
            .unwrap();
        let messages = production.simple_query(&script).await.unwrap();
        let rows = messages.iter().filter_map(|message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        rows.map(str::to_owned).collect()
    });
    assert_eq!(output, answers(&review(&repo, &[]), &[1, 2]));
    review(&repo, &output).is("pass");
}

#[test]
fn a_files_warnings_about_data_are_one_finding_and_each_keeps_its_query_and_its_answer() {
    let repo = with_change(
        "ALTER TABLE jobs ALTER state SET NOT NULL;\nCREATE UNIQUE INDEX ON jobs (note);\n",
    )
    .with("sqlvouch.facts", "row_estimate jobs 100\n");
    let asked = review(&repo, &[]);
    let finding = asked.finding("depends-on-data");
    assert_has(
        text(&finding["message"]),
        &["a NULL in", "Line 2: It fails on two rows"],
    );
    assert_has(
        &finding["snippets"].to_string(),
        &["state IS NULL", "GROUP BY note"],
    );

    let answered = review(&repo, &answers(&asked, &[0, 7]));
    assert_has(
        &answered.0.to_string(),
        &["counted no such row", "counted 7"],
    );
    assert_eq!(answered.0["verdict"], "fail");
}
