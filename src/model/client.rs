//! The client for an OpenAI-compatible endpoint, with its limits and its cache.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Value, json};

use crate::sql::sha256;

const ATTEMPTS: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_REPLY: usize = 1 << 20;
/// What some endpoints refuse, in the order in which it is given up.
const OPTIONAL: [(&str, &[&str]); 5] = [
    ("temperature", &["temperature"]),
    ("max_tokens", &["max_tokens"]),
    ("max_completion_tokens", &["max_completion_tokens"]),
    ("json_schema", &["json_schema", "response_format"]),
    ("json_object", &["json_object", "response_format"]),
];

/// Set by the operator, never by a repository.
#[derive(Clone)]
pub struct Endpoint {
    /// That of `/chat/completions`.
    pub url: reqwest::Url,
    pub name: String,
    pub key: Option<SecretString>,
    pub timeout: Duration,
    pub most_calls: usize,
    /// For one reply, with what a model thinks before it answers.
    pub most_tokens: u32,
}

/// Why there is no answer. None of these holds a word that the endpoint sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Unreachable,
    TimedOut,
    Status(u16),
    Unusable,
    Cut,
    TooLong,
    CapReached,
}

#[derive(Serialize)]
pub struct Exchange {
    request: Value,
    reply: String,
    cached: bool,
    /// The options that the endpoint refused.
    given_up: BTreeSet<&'static str>,
}

/// The model as one review sees it.
pub struct Model {
    endpoint: Endpoint,
    cache: Option<PathBuf>,
    caches_every_reply: bool,
    runtime: tokio::runtime::Runtime,
    http: reqwest::Client,
    calls: Cell<usize>,
    given_up: RefCell<BTreeSet<&'static str>>,
    /// After the retries are spent, the rest of the review does not wait for it again.
    outage: Cell<Option<Trouble>>,
    pub exchanges: RefCell<Vec<Exchange>>,
}

struct Response {
    status: u16,
    retry_after: Option<Duration>,
    body: String,
}

impl fmt::Display for Trouble {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreachable => formatter.write_str("the endpoint cannot be reached"),
            Self::TimedOut => formatter.write_str("the endpoint did not answer in time"),
            Self::Status(429) => formatter.write_str("the endpoint is rate-limiting us (HTTP 429)"),
            Self::Status(status) => write!(formatter, "the endpoint answered with HTTP {status}"),
            Self::Unusable => {
                formatter.write_str("the reply was not of the form that was asked for")
            }
            Self::Cut => formatter.write_str(
                "the reply was cut at its limit of tokens; raise SQLVOUCH_MODEL_MAX_TOKENS",
            ),
            Self::TooLong => formatter.write_str("the statement is too long for a prompt"),
            Self::CapReached => {
                formatter.write_str("this review has made as many model calls as it may")
            }
        }
    }
}

impl std::error::Error for Trouble {}

impl Model {
    pub fn new(endpoint: Endpoint, cache: Option<PathBuf>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let builder = reqwest::Client::builder()
            .timeout(endpoint.timeout)
            .redirect(reqwest::redirect::Policy::none());
        // Plain HTTP must work on a machine that has no certificates.
        let builder = if endpoint.url.scheme() == "http" {
            builder.tls_certs_only([])
        } else {
            builder
        };
        let http = builder
            .build()
            .context("cannot make the model's HTTP client")?;
        Ok(Self {
            endpoint,
            cache,
            caches_every_reply: false,
            runtime,
            http,
            calls: Cell::new(0),
            given_up: RefCell::default(),
            outage: Cell::new(None),
            exchanges: RefCell::default(),
        })
    }

    /// For scoring, where an unusable reply is a result too, and a second run must give the same.
    pub fn caching_every_reply(self) -> Self {
        Self {
            caches_every_reply: true,
            ..self
        }
    }

    pub fn outage(&self) -> Option<Trouble> {
        self.outage.get()
    }

    /// Each `repeat` has a cache entry of its own. Only a reply that `read` accepts is kept.
    pub(super) fn complete<T>(
        &self,
        system: &str,
        data: &str,
        schema: Option<&Value>,
        repeat: usize,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<T, Trouble> {
        let messages =
            json!([{ "role": "system", "content": system }, { "role": "user", "content": data }]);
        let path = self.cache.as_ref().map(|directory| {
            directory.join(sha256(
                &json!([
                    self.endpoint.url.as_str(),
                    self.endpoint.name,
                    messages,
                    schema,
                    repeat
                ])
                .to_string(),
            ))
        });
        let cached = path
            .as_ref()
            .and_then(|path| std::fs::read_to_string(path).ok())
            .filter(|reply| self.caches_every_reply || read(reply).is_some());
        let reply = cached
            .clone()
            .map_or_else(|| self.call(&messages, schema), Ok)?;
        let answer = read(&reply);
        if let (Some(path), Some(directory), None, true) = (
            &path,
            &self.cache,
            &cached,
            self.caches_every_reply || answer.is_some(),
        ) {
            // A cache that cannot be written only costs calls.
            let _ = std::fs::create_dir_all(directory).and_then(|()| std::fs::write(path, &reply));
        }
        self.exchanges.borrow_mut().push(Exchange {
            request: messages,
            reply,
            cached: cached.is_some(),
            given_up: self.given_up.borrow().clone(),
        });
        answer.ok_or(Trouble::Unusable)
    }

    fn call(&self, messages: &Value, schema: Option<&Value>) -> Result<String, Trouble> {
        if let Some(trouble) = self.outage.get() {
            return Err(trouble);
        } else if self.calls.get() >= self.endpoint.most_calls {
            return Err(Trouble::CapReached);
        }
        self.calls.set(self.calls.get() + 1);
        let mut attempt = 0;
        loop {
            let response = self
                .runtime
                .block_on(self.post(self.body(messages, schema)));
            let (trouble, wait) = match &response {
                Ok(Response {
                    status: 200, body, ..
                }) => return self.content(body),
                Ok(Response {
                    status: 400 | 422,
                    body,
                    ..
                }) if self.give_up_option(body) => continue,
                Ok(Response {
                    status: status @ (400 | 413 | 422),
                    ..
                }) => return Err(Trouble::Status(*status)),
                Ok(Response {
                    status,
                    retry_after,
                    body,
                }) => {
                    let may_pass = (*status == 429 || *status == 408 || *status >= 500)
                        && !body.contains("insufficient_quota");
                    (
                        Trouble::Status(*status),
                        may_pass
                            .then(|| retry_after.unwrap_or(Duration::from_millis(300 << attempt))),
                    )
                }
                Err(Trouble::Unusable) => return Err(Trouble::Unusable),
                Err(trouble) => (
                    *trouble,
                    (*trouble != Trouble::TimedOut).then(|| Duration::from_millis(300 << attempt)),
                ),
            };
            attempt += 1;
            match wait.filter(|wait| attempt < ATTEMPTS && *wait <= LONGEST_WAIT) {
                Some(wait) => std::thread::sleep(wait),
                None => {
                    self.outage.set(Some(trouble));
                    return Err(trouble);
                }
            }
        }
    }

    fn body(&self, messages: &Value, schema: Option<&Value>) -> Value {
        let given_up = self.given_up.borrow();
        let first_kept = |options: &[&'static str]| {
            options
                .iter()
                .copied()
                .find(|option| !given_up.contains(option))
        };
        let mut body = json!({ "model": self.endpoint.name, "messages": messages });
        if let Some(option) = first_kept(&["temperature"]) {
            body[option] = json!(0);
        }
        if let Some(option) = first_kept(&["max_tokens", "max_completion_tokens"]) {
            body[option] = json!(self.endpoint.most_tokens);
        }
        match first_kept(&["json_schema", "json_object"]).zip(schema) {
            Some(("json_schema", schema)) => {
                body["response_format"] = json!({ "type": "json_schema", "json_schema": { "name": "reply", "strict": true, "schema": schema } })
            }
            Some((format, _)) => body["response_format"] = json!({ "type": format }),
            None => {}
        }
        body
    }

    fn give_up_option(&self, complaint: &str) -> bool {
        let mut given_up = self.given_up.borrow_mut();
        let named = OPTIONAL.iter().find(|(option, words)| {
            !given_up.contains(option) && words.iter().any(|word| complaint.contains(word))
        });
        named.is_some_and(|(option, _)| given_up.insert(option))
    }

    async fn post(&self, body: Value) -> Result<Response, Trouble> {
        let trouble = |error: reqwest::Error| {
            if error.is_timeout() {
                Trouble::TimedOut
            } else {
                Trouble::Unreachable
            }
        };
        let mut request = self.http.post(self.endpoint.url.clone()).json(&body);
        if let Some(key) = &self.endpoint.key {
            request = request.bearer_auth(key.expose_secret());
        }
        let mut response = request.send().await.map_err(trouble)?;
        let retry_after = response
            .headers()
            .get("retry-after")
            .and_then(|value| Duration::try_from_secs_f64(value.to_str().ok()?.parse().ok()?).ok());
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(trouble)? {
            bytes.extend(chunk);
            if bytes.len() > LONGEST_REPLY {
                return Err(Trouble::Unusable);
            }
        }
        Ok(Response {
            status: response.status().as_u16(),
            retry_after,
            body: String::from_utf8_lossy(&bytes).into_owned(),
        })
    }

    /// An endpoint may echo the key, and replies are stored.
    fn content(&self, body: &str) -> Result<String, Trouble> {
        let choice = &serde_json::from_str::<Value>(body).unwrap_or_default()["choices"][0];
        if choice["finish_reason"] == "length" {
            return Err(Trouble::Cut);
        }
        let content = choice["message"]["content"].as_str().unwrap_or_default();
        Ok(self
            .endpoint
            .key
            .as_ref()
            .map_or(content.to_owned(), |key| {
                content.replace(key.expose_secret(), "[key]")
            }))
    }
}
