//! `sqlvouch setup`: a local page that registers the App from `app.yml` through GitHub's manifest flow.

use std::collections::HashMap;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::get;
use serde_json::Value;
use tokio::sync::Notify;

use crate::github::{self, Credentials};

const SETTINGS_FILE: &str = "sqlvouch.env";
const KEY_FILE: &str = "sqlvouch.pem";

pub struct Options {
    pub listen: SocketAddr,
    pub github_url: String,
    pub public_url: Option<String>,
    pub directory: PathBuf,
}

struct Setup {
    options: Options,
    manifest: Value,
    /// Ties GitHub's answer to the page that we served.
    state: String,
    done: Notify,
}

#[derive(Template)]
#[template(path = "setup.html")]
struct Form<'a> {
    setup: &'a Setup,
    web_url: String,
}

#[derive(Template)]
#[template(path = "setup_done.html")]
struct Done {
    result: Result<(String, String), String>,
}

pub async fn run(options: Options) -> Result<()> {
    for path in [SETTINGS_FILE, KEY_FILE].map(|name| options.directory.join(name)) {
        ensure!(!path.exists(), "{} is already there; move it away to register another App", path.display());
    }
    // GitHub gives the credentials once, so we must know now that they can be written.
    tempfile::tempfile_in(&options.directory)
        .with_context(|| format!("cannot write to {}", options.directory.display()))?;
    let listener = tokio::net::TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let address = format!("http://{}", listener.local_addr()?);
    let mut manifest: Value = serde_saphyr::from_str(include_str!("../../app.yml"))?;
    manifest["redirect_url"] = format!("{address}/callback").into();
    if let Some(url) = &options.public_url {
        manifest["url"] = url.as_str().into();
        manifest["hook_attributes"]["url"] = format!("{url}/webhook").into();
    }
    let setup =
        Arc::new(Setup { options, manifest, state: uuid::Uuid::new_v4().simple().to_string(), done: Notify::new() });
    println!("Open {address}/ in a browser that is signed in to GitHub.");
    let router = Router::new().route("/", get(form)).route("/callback", get(callback)).with_state(setup.clone());
    Ok(axum::serve(listener, router).with_graceful_shutdown(async move { setup.done.notified().await }).await?)
}

async fn form(State(setup): State<Arc<Setup>>) -> Html<String> {
    let web_url = setup.options.github_url.trim_end_matches("/api/v3").replace("://api.", "://");
    Html(Form { setup: &setup, web_url }.to_string())
}

async fn callback(
    State(setup): State<Arc<Setup>>,
    Query(query): Query<HashMap<String, String>>,
) -> (StatusCode, Html<String>) {
    let registered = async {
        ensure!(
            query.get("state") == Some(&setup.state),
            "this answer does not belong to the page that sqlvouch served"
        );
        let credentials =
            github::convert_manifest(&setup.options.github_url, query.get("code").context("GitHub sent no code")?)
                .await?;
        let path = save(&setup.options, &credentials)?;
        println!("Wrote {}. Install the App at {}/installations/new", path.display(), credentials.html_url);
        setup.done.notify_one();
        Ok((path.display().to_string(), credentials.html_url))
    };
    let result = registered.await.map_err(|error: anyhow::Error| format!("{error:#}"));
    (if result.is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST }, Html(Done { result }.to_string()))
}

fn write_private(path: &Path, text: &str) -> Result<()> {
    let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn save(options: &Options, credentials: &Credentials) -> Result<PathBuf> {
    let directory = options.directory.canonicalize()?;
    write_private(&directory.join(KEY_FILE), &credentials.pem)?;
    let settings = [
        ("APP_ID", Some(credentials.id.to_string())),
        ("PRIVATE_KEY_FILE", Some(directory.join(KEY_FILE).display().to_string())),
        ("WEBHOOK_SECRET", credentials.webhook_secret.clone()),
        ("GITHUB_URL", Some(options.github_url.clone())),
        ("PUBLIC_URL", options.public_url.clone()),
    ];
    let quoted = |value: String| {
        if value.chars().all(|c| c.is_ascii_alphanumeric() || "/:._-".contains(c)) {
            value
        } else {
            format!("'{}'", value.replace('\'', r"'\''"))
        }
    };
    let lines: String = settings
        .into_iter()
        .filter_map(|(name, value)| Some(format!("SQLVOUCH_{name}={}\n", quoted(value?))))
        .collect();
    write_private(&directory.join(SETTINGS_FILE), &lines).map(|()| directory.join(SETTINGS_FILE))
}
