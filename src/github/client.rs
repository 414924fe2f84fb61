//! Requests, with their status read. A read is repeated here; a write is not, since it may have landed.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, Method, Request};
use octocrab::Octocrab;
use serde::de::DeserializeOwned;
use serde_json::Value;

const READ_ATTEMPTS: u32 = 4;
const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3700);

pub(super) struct Client(pub Octocrab);

#[derive(Clone, Debug)]
pub enum Fault {
    RateLimited(Duration),
    Status { request: String, status: u16, message: String },
    Unreachable(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::RateLimited(wait) => write!(formatter, "GitHub's rate limit asks for a wait of {} s", wait.as_secs()),
            Self::Status { request, status, message } => {
                write!(formatter, "GitHub answered {request} with {status}: {message}")
            }
            Self::Unreachable(cause) => write!(formatter, "GitHub cannot be reached: {cause}"),
        }
    }
}

impl std::error::Error for Fault {}

impl Fault {
    pub fn status_of(error: &anyhow::Error) -> Option<u16> {
        if let Some(Self::Status { status, .. }) = error.downcast_ref() { Some(*status) } else { None }
    }

    /// A new token can be refused for a few seconds.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Status { status: 401 | 500.., .. })
    }

    fn of_response(request: &str, status: u16, headers: &HeaderMap, message: String) -> Self {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        let until_reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let wait = number("retry-after")
            .or(until_reset.map(|reset| reset.saturating_sub(chrono::Utc::now().timestamp().unsigned_abs()) + 1));
        if status == 429 || status == 403 && (wait.is_some() || message.to_lowercase().contains("rate limit")) {
            return Self::RateLimited(wait.map_or(DEFAULT_WAIT, Duration::from_secs).min(LONGEST_WAIT));
        }
        Self::Status { request: request.to_owned(), status, message }
    }

    fn of_transport(error: octocrab::Error) -> Self {
        match error {
            octocrab::Error::GitHub { source, .. } => Self::of_response(
                "the request for a token",
                source.status_code.as_u16(),
                &HeaderMap::new(),
                source.message,
            ),
            // The rest of octocrab's message is a backtrace.
            other => Self::Unreachable(other.to_string().lines().next().unwrap_or_default().to_owned()),
        }
    }
}

impl Client {
    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(String, HeaderMap), Fault> {
        let builder = Request::builder().method(&method).uri(path).header("accept", "application/vnd.github+json");
        let request = self.0.build_request(builder, body).map_err(Fault::of_transport)?;
        let response = self.0.execute(request).await.map_err(Fault::of_transport)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let text = self.0.body_to_string(response).await.map_err(Fault::of_transport)?;
        if status.is_success() {
            return Ok((text, headers));
        }
        let message = serde_json::from_str::<Value>(&text)
            .ok()
            .and_then(|body| Some(body["message"].as_str()?.chars().take(300).collect()));
        Err(Fault::of_response(&format!("{method} {path}"), status.as_u16(), &headers, message.unwrap_or_default()))
    }

    /// With the query of the next page, if there is one.
    pub async fn get_page<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<String>)> {
        let mut attempt = 1;
        let (text, headers) = loop {
            match self.send(Method::GET, path, None).await {
                Err(fault) if fault.may_pass() && attempt < READ_ATTEMPTS => {
                    tokio::time::sleep(Duration::from_millis(100 << attempt)).await
                }
                other => break other?,
            }
            attempt += 1;
        };
        let links = headers.get("link").and_then(|links| links.to_str().ok()).unwrap_or_default();
        let next = links
            .split(',')
            .find(|link| link.contains("rel=\"next\""))
            .and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
        Ok((parse(path, &text)?, next))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(self.get_page(path).await?.0)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Option<&Value>) -> Result<T> {
        parse(path, &self.send(Method::POST, path, body).await?.0)
    }

    pub async fn patch(&self, path: &str, body: &Value) -> Result<()> {
        Ok(self.send(Method::PATCH, path, Some(body)).await.map(drop)?)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        match self.send(Method::DELETE, path, None).await {
            Ok(_) | Err(Fault::Status { status: 404, .. }) => Ok(()),
            Err(fault) => Err(fault.into()),
        }
    }
}

fn parse<T: DeserializeOwned>(path: &str, text: &str) -> Result<T> {
    serde_json::from_str(if text.is_empty() { "null" } else { text })
        .with_context(|| format!("GitHub's answer to {path} is not what we expect"))
}
