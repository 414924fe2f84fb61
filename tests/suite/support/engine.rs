//! Which engine the tests run on, and the embedded one with no review around it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use serde_json::json;
use tokio_postgres::{Client, NoTls};

use super::{Repo, block_on};

/// The value of `SQLVOUCH_POSTGRES_BIN` that leaves the choice to the binary.
pub const EMBEDDED: &str = "";

/// The tests expect version 18, so they take no server that the machine happens to have. With `full-tests` they take the
/// one that `.ci/install` brings, which starts in a fraction of the embedded engine's time.
pub static POSTGRES_BIN: LazyLock<String> = LazyLock::new(|| {
    let usual = if cfg!(feature = "full-tests") {
        tools().join("pg18/bin").display().to_string()
    } else {
        EMBEDDED.into()
    };
    std::env::var("SQLVOUCH_TEST_POSTGRES_BIN").unwrap_or(usual)
});

/// Where `.ci/install` puts what it installs.
pub fn tools() -> PathBuf {
    std::env::var("SQLVOUCH_TEST_TOOLS")
        .unwrap_or("/var/tmp/sqlvouch-tools".into())
        .into()
}

/// Starts it, from a tar file of its directory if one is given, and tells `work` the directory of its socket.
pub fn with_embedded_at<T>(copy: Option<&Path>, work: impl FnOnce(&str) -> T) -> T {
    let part = json!({ "Supervisor": { "kind": "Embedded", "under": std::env::temp_dir(), "origin": { "copy": copy } } });
    let mut command = Repo::empty().command(&["__engine", &part.to_string()]);
    let mut engine = command
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let answer = BufReader::new(engine.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let directory: Result<String, String> = serde_json::from_str(&answer).unwrap();
    let result = work(&directory.unwrap());
    engine.wait().unwrap();
    result
}

/// The same with one connection.
pub fn on_embedded<T>(copy: Option<&Path>, work: impl AsyncFnOnce(&Client) -> T) -> T {
    with_embedded_at(copy, |directory| {
        block_on(async {
            let mut config = tokio_postgres::Config::new();
            let (client, connection) = config
                .host(directory)
                .user("postgres")
                .connect(NoTls)
                .await
                .unwrap();
            tokio::spawn(connection);
            work(&client).await
        })
    })
}
