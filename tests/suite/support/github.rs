//! A strict, stateful GitHub on loopback: its state, and the faults that it can be told to show.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use hmac::Mac;
use rsa::pkcs1::{EncodeRsaPrivateKey, EncodeRsaPublicKey, LineEnding};
use serde_json::{Value, json};

use super::git_objects::Objects;
use super::{HTTP, Random};

pub const APP_ID: u64 = 29310;
pub const SECRET: &str = "webhook-canary-9921";
/// A file whose content starts with this is listed as a submodule.
pub const SUBMODULE: &str = "Subproject commit ";
pub const BOT: &str = "sqlvouch[bot]";

/// The App's private and public key.
pub static KEYS: LazyLock<(String, String)> = LazyLock::new(|| {
    let key = rsa::RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048).unwrap();
    (
        key.to_pkcs1_pem(LineEnding::LF).unwrap().to_string(),
        key.to_public_key().to_pkcs1_pem(LineEnding::LF).unwrap(),
    )
});

#[derive(Clone)]
pub struct GitHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub repositories: BTreeMap<String, Repository>,
    /// Newest last, each with its event and body.
    pub deliveries: Vec<(Value, String, String)>,
    pub hook_url: String,
    pub requests: Vec<(String, String, Value)>,
    /// What the real one would have refused. A test fails on any.
    pub violations: Vec<String>,
    pub failing_percent: usize,
    /// Requests with this in their path get a 500.
    pub broken_path: Option<&'static str>,
    /// Requests with this in their path get their answer only once it is taken away.
    pub held_path: Option<&'static str>,
    /// The most entries in a recursive listing, if that is not GitHub's 100,000.
    pub longest_listing: Option<usize>,
    /// How many of the next blobs are answered with no content.
    pub empty_blobs: usize,
    /// While it is there, events wait in it and are not delivered.
    pub delayed: Option<Vec<(String, Value)>>,
    pub random: Random,
    pub last_id: i64,
}

#[derive(Default)]
pub struct Repository {
    pub id: i64,
    pub installation: i64,
    pub git: Objects,
    /// Each is annotated.
    pub tags: HashMap<String, String>,
    pub branches: HashMap<String, String>,
    pub pulls: BTreeMap<i64, Value>,
    pub comments: Vec<Value>,
    /// Those on lines of a file.
    pub file_comments: Vec<Value>,
    pub checks: Vec<Value>,
    pub reactions: Vec<(i64, String)>,
    /// Its conversations take no comment and no reaction.
    pub is_locked: bool,
    /// For each workflow run, the archive that it uploaded. An artifact has the id of its run.
    pub uploads: Vec<Option<Vec<u8>>>,
    /// The installation lacks `actions: read`.
    pub hides_actions: bool,
    /// The next answers for the ref of a branch: the commit that it was at before, or none for a 404.
    pub late_refs: Vec<(String, Option<String>)>,
}

pub fn signed(url: &str, event: &str, guid: &str, body: String) -> reqwest::RequestBuilder {
    let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes())
        .unwrap()
        .chain_update(&body)
        .finalize();
    let request = HTTP
        .post(url)
        .header("x-github-event", event)
        .header("x-github-delivery", guid);
    request
        .header(
            "x-hub-signature-256",
            format!("sha256={}", hex::encode(mac.into_bytes())),
        )
        .body(body)
}

impl GitHub {
    /// Its API is under `/api/v3`, as Enterprise Server's is.
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let (mut response, resent) =
                respond(&mut shared.lock().unwrap(), &method, &uri, &headers, &body);
            let is_held = || {
                let held_path = shared.lock().unwrap().held_path;
                held_path.is_some_and(|part| uri.path().contains(part))
            };
            while is_held() {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
            if let Some(request) = resent {
                let status = request
                    .send()
                    .await
                    .map_or(0, |answer| answer.status().as_u16());
                response
                    .headers_mut()
                    .insert("x-redelivered", status.into());
            }
            response
        };
        Self {
            url: super::serve(axum::Router::new().fallback(handle)) + "/api/v3",
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Returns the status of the answer, which is 0 if the service is down.
    pub fn deliver(&self, event: &str, payload: &Value) -> u16 {
        if let Some(delayed) = &mut self.state().delayed {
            delayed.push((event.to_owned(), payload.clone()));
            return 0;
        }
        let (guid, url) = (
            uuid::Uuid::new_v4().to_string(),
            self.state().hook_url.clone(),
        );
        let (status, _) = super::send(signed(&url, event, &guid, payload.to_string()));
        let mut state = self.state();
        let listed = json!({ "id": state.deliveries.len(), "guid": guid, "status_code": status, "event": event, "action": payload["action"], "delivered_at": chrono::Utc::now() });
        state
            .deliveries
            .push((listed, event.to_owned(), payload.to_string()));
        status
    }
}

/// With the delivery to send again, if that is what was asked for.
fn respond(
    state: &mut State,
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &str,
) -> (axum::response::Response, Option<reqwest::RequestBuilder>) {
    let failure = |status, message| (status, axum::Json(json!({ "message": message })));
    let fault = (state.random.below(100) < state.failing_percent).then(|| state.random.below(3));
    // The client library hides the headers of an answer about a token, so a limit there would cost a whole minute.
    let is_server_error =
        fault == Some(0) || fault == Some(1) && uri.path().ends_with("/access_tokens");
    if is_server_error
        || state
            .broken_path
            .is_some_and(|part| uri.path().contains(part))
    {
        return (
            failure(StatusCode::INTERNAL_SERVER_ERROR, "Server Error").into_response(),
            None,
        );
    } else if fault == Some(1) {
        let status = state
            .random
            .pick(&[StatusCode::FORBIDDEN, StatusCode::TOO_MANY_REQUESTS]);
        return (
            (
                [("retry-after", "1")],
                failure(status, "You have exceeded a secondary rate limit"),
            )
                .into_response(),
            None,
        );
    }
    if let Some(download) = uri.path().strip_prefix("/storage/") {
        let (repository, id) = download.rsplit_once('/').unwrap();
        return (
            state.repositories[repository].uploads[id.parse::<usize>().unwrap()]
                .clone()
                .unwrap()
                .into_response(),
            None,
        );
    }
    if let Some((repository, commit)) = uri
        .path()
        .strip_prefix("/codeload/")
        .and_then(|rest| rest.rsplit_once('/'))
    {
        return (
            state.repositories[repository]
                .git
                .archive(commit)
                .into_response(),
            None,
        );
    }
    let body: Value = serde_json::from_str(body).unwrap_or_default();
    let path = uri
        .path()
        .strip_prefix("/api/v3")
        .unwrap_or("/outside-the-api");
    state
        .requests
        .push((method.to_string(), path.to_owned(), body.clone()));
    let token = headers
        .get("authorization")
        .and_then(|value| value.to_str().ok()?.split(' ').nth(1))
        .unwrap_or_default();
    let query = serde_urlencoded::from_str(uri.query().unwrap_or_default()).unwrap();
    let request = super::github_routes::Request {
        method: method.as_str(),
        query,
        token,
        body,
    };
    let parts: Vec<&str> = path.split('/').skip(1).collect();
    let (status, answer) =
        super::github_routes::route(state, &request, &parts).unwrap_or_else(|violation| {
            state
                .violations
                .push(format!("{method} {uri}: {violation}"));
            (422, json!({ "message": violation }))
        });
    if let (302, ["repos", owner, name, "actions", "artifacts", id, "zip"]) = (status, &parts[..]) {
        return (
            (
                StatusCode::FOUND,
                [("location", format!("/storage/{owner}/{name}/{id}"))],
            )
                .into_response(),
            None,
        );
    }
    if let (302, ["repos", owner, name, "tarball", commit]) = (status, &parts[..]) {
        return (
            (
                StatusCode::FOUND,
                [("location", format!("/codeload/{owner}/{name}/{commit}"))],
            )
                .into_response(),
            None,
        );
    }
    let resent = if let ["app", "hook", "deliveries", id, "attempts"] = parts[..] {
        let (listed, event, body) = &state.deliveries[id.parse::<usize>().unwrap()];
        Some(signed(
            &state.hook_url,
            event,
            super::text(&listed["guid"]),
            body.clone(),
        ))
    } else {
        None
    };
    // The request has landed, and its answer is lost.
    let status = if fault.is_some() {
        StatusCode::BAD_GATEWAY
    } else {
        StatusCode::from_u16(status).unwrap()
    };
    (
        (
            status,
            axum::Json(if fault.is_some() {
                json!({ "message": "Bad Gateway" })
            } else {
                answer
            }),
        )
            .into_response(),
        resent,
    )
}
