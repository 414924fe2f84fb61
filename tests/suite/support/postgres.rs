//! A real server on loopback, which stands for a user's database or for the service's store.

use std::os::unix::process::CommandExt;
use std::process::Command;

use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::engine::tools;
use super::{block_on, open_directory};

pub struct Postgres {
    pub directory: tempfile::TempDir,
    pub port: u16,
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

impl Postgres {
    pub fn start() -> Self {
        let server = Self {
            directory: open_directory(),
            port: free_port(),
        };
        assert!(server.run(
            "pg18/bin/initdb",
            &[
                "--username=postgres",
                "--auth=trust",
                "--encoding=UTF8",
                "--locale=C",
                "--no-sync"
            ]
        ));
        server.restart("");
        server
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(tools().join(program));
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        command
            .current_dir(&self.directory)
            .args(["-D", "data"])
            .args(arguments)
            .output()
            .expect("see docs/testing.md")
            .status
            .success()
    }

    pub fn restart(&self, options: &str) {
        let options = format!(
            "-h 127.0.0.1 -p {} -k '' -c fsync=off -c timezone=UTC {options}",
            self.port
        );
        assert!(self.run(
            "pg18/bin/pg_ctl",
            &["restart", "--log=log", "--options", &options]
        ));
    }

    pub fn url_as(&self, user: &str, database: &str) -> String {
        format!(
            "postgres://{user}@127.0.0.1:{}/{database}?sslmode=disable",
            self.port
        )
    }

    /// Makes a database, and returns its URL.
    pub fn database(&self, name: &str) -> String {
        rows(
            &self.url_as("postgres", "postgres"),
            &format!("CREATE DATABASE {name}"),
        );
        self.url_as("postgres", name)
    }
}

/// Sorted, each as one line.
pub fn rows(url: &str, sql: &str) -> Vec<String> {
    let messages = block_on(async {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
            .simple_query(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error:?}"))
    });
    let line = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(
            (0..row.len())
                .map(|column| row.get(column).unwrap_or("null"))
                .collect::<Vec<_>>()
                .join("|"),
        ),
        _ => None,
    };
    let mut lines: Vec<String> = messages.iter().filter_map(line).collect();
    lines.sort();
    lines
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg18/bin/pg_ctl", &["stop", "--mode=immediate"]);
    }
}
