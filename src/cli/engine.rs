//! `sqlvouch engine`.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use clap::Subcommand;

use super::{environment, print};
use crate::engine::fetch::CONDA_FORGE;
use crate::engine::fetch::lock::{self, SERVERS};
use crate::engine::{EngineKind, Needs, OLDEST_MAJOR};

#[derive(Subcommand)]
pub enum EngineCommand {
    /// List the PostgreSQL servers that are here, and those that can be fetched
    List,
    /// Fetch a server now, so that no review has to
    Install {
        /// Its major version, such as 16
        major: u32,
        /// Extensions that it must have, such as postgis
        extensions: Vec<String>,
    },
}

pub fn run(command: EngineCommand) -> Result<()> {
    match command {
        EngineCommand::List => list(),
        EngineCommand::Install { major, extensions } => install(major, extensions),
    }
}

fn known_extensions() -> BTreeSet<&'static str> {
    SERVERS
        .iter()
        .flat_map(|server| server.extensions.iter().copied())
        .collect()
}

fn row(major: u32, state: &str, extensions: &[&str], place: &str) -> String {
    format!(
        "{major:<8} {state:<10} {:<16} {place}",
        extensions.join(" ")
    )
    .trim_end()
    .to_owned()
}

fn list() -> Result<()> {
    let engines = environment::engines()?;
    let mut rows = vec![format!(
        "{:<8} {:<10} {:<16} {}",
        "VERSION", "STATE", "EXTENSIONS", "PLACE OR SIZE"
    )];
    for kind in engines.at_hand() {
        let extensions: Vec<&str> = known_extensions()
            .into_iter()
            .filter(|name| kind.has_extension(name))
            .collect();
        rows.push(match &kind {
            EngineKind::Embedded => row(kind.major(), "embedded", &extensions, ""),
            EngineKind::Native { bin, major } => {
                let is_fetched = engines
                    .shelf()
                    .is_some_and(|shelf| bin.starts_with(shelf.directory()));
                row(
                    *major,
                    if is_fetched { "fetched" } else { "installed" },
                    &extensions,
                    &bin.display().to_string(),
                )
            }
        });
    }
    for server in SERVERS.iter().rev().filter(|server| {
        engines
            .shelf()
            .is_some_and(|shelf| shelf.find(server).is_none())
    }) {
        let extensions = Vec::from_iter(server.extensions.iter().copied());
        rows.push(row(
            server.major,
            "available",
            &extensions,
            &format!("{} MB", server.bytes().div_ceil(1_000_000)),
        ));
    }
    print(&rows.join("\n"))
}

/// `SQLVOUCH_DOWNLOADS=never` is about what a review does unasked, and this is asked for.
fn install(major: u32, extensions: Vec<String>) -> Result<()> {
    ensure!(
        major >= OLDEST_MAJOR,
        "the oldest version that is supported is {OLDEST_MAJOR}"
    );
    if let Some(unknown) = extensions
        .iter()
        .find(|name| lock::extension_that_brings(name).is_none())
    {
        let known = Vec::from_iter(known_extensions()).join(" and ");
        return Err(anyhow!(
            "`{unknown}` cannot be fetched. Every server has PostgreSQL's own extensions, and {known} can be added"
        ));
    }
    let engines = environment::engines_with(Some(
        environment::channel()?.unwrap_or(CONDA_FORGE.parse()?),
    ))?;
    let needs = Needs {
        major: Some(major),
        extensions: extensions.into_iter().collect(),
        real_server: true,
        calls_openssl: false,
    };
    match engines
        .provide(&needs)
        .map_err(|shortfall| anyhow!("cannot fetch PostgreSQL {major}: {}", shortfall.cause))?
    {
        EngineKind::Native { bin, .. } => {
            print(&format!("PostgreSQL {major} is in {}.", bin.display()))
        }
        EngineKind::Embedded => print(&format!("PostgreSQL {major} is embedded.")),
    }
}
