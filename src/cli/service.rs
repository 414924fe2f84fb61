//! `sqlvouch serve` and `setup`, and the settings that they read.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::block_on;
use super::environment::{self, parsed, setting};
use crate::server::{self, Settings, setup};

const DEFAULT_LEASE_SECONDS: NonZeroU16 = NonZeroU16::new(30).unwrap();

fn required(name: &str) -> Result<String> {
    setting(name).with_context(|| format!("SQLVOUCH_{name} is not set"))
}

fn url(name: &str) -> Result<Option<String>> {
    let Some(url) = setting(name) else {
        return Ok(None);
    };
    ensure!(
        reqwest::Url::parse(&url).is_ok_and(|url| url.scheme().starts_with("http")),
        "SQLVOUCH_{name} must be an http:// or https:// URL"
    );
    Ok(Some(url.trim().trim_end_matches('/').to_owned()))
}

fn github_url() -> Result<String> {
    Ok(url("GITHUB_URL")?.unwrap_or("https://api.github.com".into()))
}

pub fn data_directory() -> PathBuf {
    setting("DATA_DIR").unwrap_or("sqlvouch-data".into()).into()
}

pub fn store_url() -> Result<Option<String>> {
    let url = setting("STORE").filter(|store| store != "sqlite");
    ensure!(
        url.as_ref()
            .is_none_or(|url| url.starts_with("postgres://") || url.starts_with("postgresql://")),
        "SQLVOUCH_STORE must be a postgres:// URL, or `sqlite`"
    );
    Ok(url)
}

fn private_key() -> Result<jsonwebtoken::EncodingKey> {
    let path = required("PRIVATE_KEY_FILE")?;
    let pem = std::fs::read(&path)
        .with_context(|| format!("SQLVOUCH_PRIVATE_KEY_FILE: cannot read {path}"))?;
    let key = jsonwebtoken::EncodingKey::from_rsa_pem(&pem).ok();
    let signs = |key: &jsonwebtoken::EncodingKey| {
        jsonwebtoken::encode(
            &jsonwebtoken::Header::new(jsonwebtoken::Algorithm::RS256),
            &json!({}),
            key,
        )
        .is_ok()
    };
    key.filter(signs).with_context(|| {
        format!("SQLVOUCH_PRIVATE_KEY_FILE: {path} is not an RSA private key in PEM form")
    })
}

/// Names every setting that is missing or bad, not just the first.
fn settings() -> Result<Settings> {
    let mut faults = Vec::new();
    macro_rules! read {
        ($result:expr) => {
            $result
                .map_err(|error: anyhow::Error| faults.push(format!("{error:#}")))
                .ok()
        };
    }
    let app_id = read!(required("APP_ID").and_then(|_| parsed("APP_ID", 0, "the App's number")));
    let (private_key, webhook_secret) = (read!(private_key()), read!(required("WEBHOOK_SECRET")));
    let (github_url, public_url, store_url) = (
        read!(github_url()),
        read!(url("PUBLIC_URL")),
        read!(store_url()),
    );
    let listen = read!(parsed(
        "LISTEN",
        SocketAddr::from(([127, 0, 0, 1], 3000)),
        "an address such as 127.0.0.1:3000"
    ));
    let workers = read!(parsed("WORKERS", 2, "a number"));
    let lease = read!(parsed(
        "LEASE_SECONDS",
        DEFAULT_LEASE_SECONDS,
        "a number of seconds above 0"
    ));
    let retry = read!(parsed("RETRY_MILLISECONDS", 1000u32, "a number"));
    let (retention_days, cache_bytes) = (
        read!(parsed("RETENTION_DAYS", 90, "a number of days")),
        read!(environment::cache_bytes()),
    );
    let (engines, endpoint) = (
        read!(environment::engines()),
        read!(environment::endpoint()),
    );
    let data_directory = data_directory();
    let made = std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&data_directory);
    read!(made.with_context(|| format!(
        "SQLVOUCH_DATA_DIR: cannot make {}",
        data_directory.display()
    )));
    let settings = || {
        Some(Settings {
            app_id: app_id?,
            private_key: private_key?,
            webhook_secret: webhook_secret?.into(),
            github_url: github_url?,
            listen: listen?,
            data_directory,
            store_url: store_url?.map(Into::into),
            public_url: public_url?,
            workers: workers?,
            lease: Duration::from_secs(lease?.get().into()),
            retry: Duration::from_millis(retry?.into()),
            retention_days: retention_days?,
            cache_bytes: cache_bytes?,
            engines: engines?,
            endpoint: endpoint?,
        })
    };
    match settings() {
        Some(settings) if faults.is_empty() => Ok(settings),
        _ => bail!("the service cannot start:\n  {}", faults.join("\n  ")),
    }
}

pub fn serve() -> Result<()> {
    let settings = settings()?;
    // Only our own events: those of the HTTP libraries can hold headers.
    let level = parsed("LOG", tracing::Level::INFO, "error, warn, info or debug")?;
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("sqlvouch", level))
        .init();
    block_on(server::serve(settings))
}

pub fn setup(listen: SocketAddr, directory: PathBuf) -> Result<()> {
    block_on(setup::run(setup::Options {
        listen,
        github_url: github_url()?,
        public_url: url("PUBLIC_URL")?,
        directory,
    }))
}
