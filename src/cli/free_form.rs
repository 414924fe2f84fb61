//! `sqlvouch review --free-form`: one unchecked pass, for an author alone.

use anyhow::{Context, Result, ensure};

use super::{environment, print};
use crate::model::Brief;
use crate::report::escape::one_line;
use crate::review::Review;

const SET_IN_CI: [&str; 6] = [
    "CI",
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "BUILDKITE",
    "JENKINS_URL",
    "TF_BUILD",
];
const REFUSED: &str = "--free-form is refused";

pub fn check_setting(is_explained: bool) -> Result<()> {
    let is_set = |name: &&str| {
        std::env::var(name).is_ok_and(|value| !["", "0", "false"].contains(&value.as_str()))
    };
    if let Some(name) = SET_IN_CI.into_iter().find(is_set) {
        anyhow::bail!(
            "{REFUSED} in CI ({name} is set): its answer is unchecked, and must not gate anything"
        );
    }
    ensure!(
        is_explained,
        "{REFUSED} without --explained, which says that you ran EXPLAIN on the target and that the database is a disposable fixture"
    );
    environment::endpoint()?
        .map(drop)
        .with_context(|| format!("{REFUSED}: SQLVOUCH_MODEL_URL is not set"))
}

pub fn run(review: &Review) -> Result<()> {
    ensure!(
        !review.statements.is_empty(),
        "{REFUSED}: no statement could be read"
    );
    for one in &review.statements {
        let place = one.statement.place();
        ensure!(
            one.free_form.is_read_only,
            "{REFUSED}: the statement at {place} is not read-only"
        );
        ensure!(
            one.free_form.has_complete_card,
            "{REFUSED}: the card is not complete"
        );
        ensure!(
            one.free_form.may_reach_a_model,
            "{REFUSED}: the repository has `model = false`"
        );
    }
    let model = environment::model(environment::endpoint()?.context(REFUSED)?)?;
    for one in &review.statements {
        let answer = model.free_form(
            &Brief {
                statement: &one.statement,
                card: &one.card,
                tables: &one.tables,
            },
            &one.ledger,
        )?;
        let lines: Vec<String> = answer.trim().lines().map(one_line).collect();
        print(&format!(
            "UNVERIFIED: a model's unchecked words about {}\n\n{}\n",
            one_line(&one.statement.place()),
            lines.join("\n")
        ))?;
    }
    Ok(())
}
