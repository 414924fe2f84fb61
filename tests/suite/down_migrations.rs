//! A down migration is held against the schema from before its up migration.

use crate::support::{Repo, assert_has};

#[test]
fn a_down_migration_is_judged_by_the_schema_it_leaves_and_nothing_else() {
    let repo = Repo::empty()
        .with("db/1_make.up.sql", "CREATE TABLE t (a int)")
        .with("db/2_add.up.sql", "ALTER TABLE t ADD b int, ADD c int");
    for (down, summary) in [
        ("ALTER TABLE t DROP b, DROP c", "pass"),
        ("ALTER TABLE t DROP b", "pass down-does-not-restore:warning"),
        ("DROP TABLE u", "pass down-does-not-restore:warning"),
    ] {
        repo.write("db/2_add.down.sql", down);
        repo.review(&["db/2_add.up.sql", "db/2_add.down.sql"])
            .is(summary);
    }
}

#[test]
fn a_function_that_a_down_migration_restores_may_differ_in_layout_only() {
    let function = |end: &str| {
        format!(
            "CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE plpgsql AS $$ BEGIN {} {end}; END $$",
            "PERFORM 0; ".repeat(20)
        )
    };
    let repo = Repo::empty()
        .with("db/1_a.up.sql", function("RETURN 1"))
        .with("db/2_b.up.sql", function("RETURN 2"));
    repo.write("db/2_b.down.sql", function("-- As before.\n return\n1"));
    repo.review(&["db/2_b.up.sql"]).is("pass");
    repo.write("db/2_b.down.sql", function("RETURN 3"));
    assert_has(
        repo.review(&["db/2_b.up.sql"])
            .message("down-does-not-restore"),
        &["RETURN 1; END", "RETURN 3; END"],
    );
}
