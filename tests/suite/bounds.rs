//! Holds the bounds against a real server: a write that is called bounded touches no more rows than a batch may have.

use crate::support::engine::on_embedded;
use crate::support::{Random, Repo};

const SCHEMA: &str = "CREATE TABLE kinds (id int PRIMARY KEY); INSERT INTO kinds VALUES (1), (2), (3);
    CREATE TABLE items (id int PRIMARY KEY, kind int NOT NULL REFERENCES kinds, code int UNIQUE, a int, b int, mark int, UNIQUE (a, b));";
const ROWS: &str =
    "INSERT INTO items SELECT n, 1 + n % 3, CASE WHEN n % 2 = 0 THEN n END, n / 250, n % 250
    FROM generate_series(1, 50000) n; ANALYZE";
/// Ten times `small_table_rows`.
const TOO_MANY: i64 = 1000;
const FILTERS: usize = 150;

fn number(random: &mut Random) -> &'static str {
    random.pick(&[
        "1",
        "7",
        "40",
        "600",
        "40_000",
        "3 * 100",
        "2 * 10 ^ 4",
        "'30000'",
        "abs(45000)",
        "0x7530",
        "-5",
    ])
}

fn ids(random: &mut Random, depth: usize) -> String {
    let size = random.pick(&["3", "40", "600", "4_000", "30 * 100", "(SELECT 9000)"]);
    match random.below(if depth == 0 { 4 } else { 8 }) {
        0 => format!("SELECT id FROM items LIMIT {size}"),
        1 => "SELECT id FROM items ORDER BY kind FETCH FIRST 2 ROWS WITH TIES".to_owned(),
        2 => format!("SELECT generate_series(1, {size})"),
        3 => "SELECT n FROM (VALUES (1), (2), (3)) listed (n)".to_owned(),
        4 => format!("SELECT id FROM items WHERE {}", filter(random, depth - 1)),
        5 => format!(
            "({}) UNION ALL ({})",
            ids(random, depth - 1),
            ids(random, depth - 1)
        ),
        6 => format!(
            "SELECT x * 40 + y FROM ({}) one (x), generate_series(1, 40) y",
            ids(random, 0)
        ),
        _ => format!("SELECT max(n) FROM ({}) every (n)", ids(random, depth - 1)),
    }
}

fn filter(random: &mut Random, depth: usize) -> String {
    let column = random.pick(&["id", "id", "id", "code", "kind", "a"]);
    match random.below(if depth == 0 { 5 } else { 11 }) {
        0 => format!("{column} = {}", number(random)),
        1 => format!(
            "{column} BETWEEN {} {} AND {}",
            random.pick(&["", "SYMMETRIC"]),
            number(random),
            number(random)
        ),
        2 => format!(
            "{column} > {} AND {column} <= {}",
            number(random),
            number(random)
        ),
        3 => format!("{column} IN (1, 2, {})", number(random)),
        4 => format!(
            "{column} IS NOT DISTINCT FROM {}",
            random.pick(&["NULL", "2"])
        ),
        5 | 6 => format!("{column} IN ({})", ids(random, depth - 1)),
        7 => format!("a IN ({}) AND b IN ({})", ids(random, 0), ids(random, 0)),
        8 => format!(
            "({}) OR ({})",
            filter(random, depth - 1),
            filter(random, depth - 1)
        ),
        9 => format!(
            "({}) AND ({})",
            filter(random, depth - 1),
            filter(random, depth - 1)
        ),
        _ => format!("NOT ({})", filter(random, depth - 1)),
    }
}

#[test]
fn a_write_that_passes_touches_fewer_rows_than_a_batch_may_have() {
    let mut random = Random(25);
    let filters: Vec<String> = (0..FILTERS).map(|_| filter(&mut random, 2)).collect();
    let writes: String = filters
        .iter()
        .map(|filter| format!("UPDATE items SET mark = 1 WHERE {filter};\n"))
        .collect();
    let repo = Repo::empty()
        .with("migrations/0001_base.sql", SCHEMA)
        .with("queries/writes.sql", writes);
    let repo = repo.configured("queries = \"queries\"\nsmall_table_rows = 100");
    let report = repo
        .with("sqlvouch.facts", "hot_table items true\n")
        .review(&["queries/writes.sql"]);
    let passes = report
        .statements()
        .iter()
        .map(|statement| statement["verdict"] == "pass");
    let bounded: Vec<&String> = filters
        .iter()
        .zip(passes)
        .filter(|(_, passes)| *passes)
        .map(|(one, _)| one)
        .collect();
    assert!(
        report.statements().len() == FILTERS && bounded.len() > FILTERS / 5,
        "{} pass",
        bounded.len()
    );

    on_embedded(None, async |server| {
        server
            .batch_execute(&format!("{SCHEMA}{ROWS}"))
            .await
            .unwrap();
        for filter in bounded {
            let counted = server
                .query_one(&format!("SELECT count(*) FROM items WHERE {filter}"), &[])
                .await
                .unwrap();
            assert!(
                counted.get::<_, i64>(0) < TOO_MANY,
                "{filter} matches {counted:?}"
            );
        }
    });
}
