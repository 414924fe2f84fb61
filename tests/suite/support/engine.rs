//! The embedded engine with no review around it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::json;
use tokio_postgres::{Client, NoTls};

use super::{Repo, block_on};

/// Starts it, from a tar file of its directory if one is given, and lends one connection to `work`.
pub fn on_embedded<T>(copy: Option<&Path>, work: impl AsyncFnOnce(&Client) -> T) -> T {
    let part = json!({ "Supervisor": { "kind": "Embedded", "under": std::env::temp_dir(), "copy": copy } });
    let mut command = Repo::empty().command(&["__engine", &part.to_string()]);
    let mut engine = command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let answer = BufReader::new(engine.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let directory: Result<String, String> = serde_json::from_str(&answer).unwrap();
    let result = block_on(async {
        let mut config = tokio_postgres::Config::new();
        let (client, connection) = config.host(directory.unwrap()).user("postgres").connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        work(&client).await
    });
    engine.wait().unwrap();
    result
}
