//! Both passes against a real model that cannot review SQL.

use std::process::Command;

use super::{Daemon, free_port, tool};
use crate::models::{assert_no_finding_rests_on_the_model, shop};
use crate::support::{assert_lacks, list, text};

const QUERIES: &str = "SELECT id FROM orders WHERE customer_id = $1;\nSELECT id FROM imports;";

#[test]
fn a_real_model_changes_no_verdict_in_pass_one_and_improves_none_as_the_judge() {
    let port = free_port().to_string();
    let mut server = Command::new(tool("llama/bin/llama-server"));
    server.args([
        "--model",
        &tool("model.gguf"),
        "--host",
        "127.0.0.1",
        "--port",
        &port,
        "--ctx-size",
        "4096",
        "--parallel",
        "1",
        "--threads",
        "1",
    ]);
    let _server = Daemon::start(
        &mut server,
        &format!("http://127.0.0.1:{port}/health"),
        |status| status == 200,
    );
    let review = |settings| {
        let repo = shop(settings, QUERIES)
            .env("SQLVOUCH_MODEL_URL", format!("http://127.0.0.1:{port}/v1"))
            .env("SQLVOUCH_MODEL_NAME", "smol");
        let repo = repo
            .env("SQLVOUCH_MODEL_TIMEOUT", 600)
            .env("SQLVOUCH_DATA_DIR", "data");
        let report = repo.review(&["queries"]);
        assert_no_finding_rests_on_the_model(&report);
        assert_lacks(&report.0.to_string(), &["did not run", "no usable answer"]);
        let verdicts = report
            .statements()
            .iter()
            .map(|one| text(&one["verdict"]).to_owned())
            .collect::<Vec<_>>();
        assert!(
            !list(&report.statements()[0]["ledger"]["findings"])
                .iter()
                .any(|finding| finding["claim"] == "index-covered")
        );
        (
            verdicts,
            std::fs::read_dir(repo.path("data/model-cache"))
                .unwrap()
                .count(),
        )
    };
    assert_eq!(review(""), (["pass", "fail"].map(String::from).to_vec(), 2));
    let (verdicts, replies) = review("judge = true");
    assert_eq!((verdicts[1].as_str(), replies), ("fail", 3));
}
