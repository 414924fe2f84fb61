//! `POST /webhook`: verify the signature, store the job, answer 202.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use hmac::{Hmac, Mac};
use secrecy::ExposeSecret;
use serde_json::Value;
use sha2::Sha256;

use super::{Service, command};
use crate::store::{self, CommandState, Event, MergeGroup, Said, Target};

pub(super) async fn receive(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, &'static str) {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (status, result) =
        if !is_signed(service.settings.webhook_secret.expose_secret(), header("x-hub-signature-256"), &body) {
            (StatusCode::UNAUTHORIZED, "bad signature")
        } else if let Some(payload) = payload(header("content-type"), &body) {
            match handle(&service, header("x-github-event"), header("x-github-delivery"), &payload).await {
                Ok(true) => (StatusCode::ACCEPTED, "accepted"),
                Ok(false) => (StatusCode::ACCEPTED, "ignored"),
                Err(error) => {
                    tracing::error!(
                        delivery = header("x-github-delivery"),
                        error = format!("{error:#}"),
                        "cannot store a delivery"
                    );
                    (StatusCode::SERVICE_UNAVAILABLE, "not stored")
                }
            }
        } else {
            (StatusCode::BAD_REQUEST, "not JSON")
        };
    service.metrics.webhooks.get_or_create(&[("result", result)]).inc();
    (status, result)
}

/// `verify_slice` compares in constant time.
fn is_signed(secret: &str, signature: &str, body: &[u8]) -> bool {
    let given = signature.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    given
        .zip(Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok())
        .is_some_and(|(given, mac)| mac.chain_update(body).verify_slice(&given).is_ok())
}

fn payload(content_type: &str, body: &[u8]) -> Option<Value> {
    if !content_type.starts_with("application/x-www-form-urlencoded") {
        return serde_json::from_slice(body).ok();
    }
    serde_json::from_str(serde_urlencoded::from_bytes::<HashMap<String, String>>(body).ok()?.get("payload")?).ok()
}

/// Returns whether there was anything to do. Events and actions that we do not know are ignored.
async fn handle(service: &Service, name: &str, delivery: &str, payload: &Value) -> Result<bool> {
    let Some(installation) = payload["installation"]["id"].as_i64() else { return Ok(false) };
    let action = payload["action"].as_str().unwrap_or_default();
    let removed: Vec<Option<i64>> = match (name, action) {
        ("installation", "deleted") => vec![None],
        ("installation_repositories", "removed") => list(&payload["repositories_removed"])
            .filter_map(|repository| repository["id"].as_i64())
            .map(Some)
            .collect(),
        _ => Vec::new(),
    };
    for repository_id in &removed {
        service.store.forget(installation, *repository_id).await?;
        let cache =
            service.installation_cache(installation).join(repository_id.map(|id| id.to_string()).unwrap_or_default());
        tokio::task::spawn_blocking(|| std::fs::remove_dir_all(cache).is_ok()).await?;
    }
    let repository = payload["repository"]["id"].as_i64().zip(payload["repository"]["full_name"].as_str());
    let mut event = Event::default();
    if let Some((repository_id, repository)) = repository {
        let blank =
            Target { installation, repository_id, repository: repository.to_owned(), number: 0, merge_group: None };
        event = read_event(service, (name, action), payload, blank).await?;
    }
    let has_acted = !event.targets.is_empty() || !removed.is_empty();
    if has_acted {
        event.delivery = (!delivery.is_empty()).then(|| delivery.to_owned());
        service.store.accept(event).await?;
        service.work_arrived.notify_one();
    }
    Ok(has_acted)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

async fn read_event(service: &Service, kind: (&str, &str), payload: &Value, blank: Target) -> Result<Event> {
    let about = |target: Option<Target>| Event { targets: Vec::from_iter(target), ..Event::default() };
    let numbered = |number: Option<i64>| about(number.map(|number| Target { number, ..blank.clone() }));
    let pull_request = || numbered(payload["pull_request"]["number"].as_i64().or(payload["number"].as_i64()));
    Ok(match kind {
        ("pull_request", "opened" | "synchronize" | "reopened" | "ready_for_review" | "closed") => pull_request(),
        ("pull_request", "edited") if !payload["changes"]["base"].is_null() => pull_request(),
        ("merge_group", "checks_requested") => about(merge_group(&payload["merge_group"], blank)),
        ("issue_comment", "created") if !payload["issue"]["pull_request"].is_null() => {
            let commands = commands(&payload["comment"]).unwrap_or_default();
            let number = payload["issue"]["number"].as_i64().filter(|_| !commands.is_empty());
            Event { commands, ..numbered(number) }
        }
        (name @ ("check_run" | "check_suite"), "rerequested" | "requested_action") => {
            Event { targets: checked_by(service, &payload[name], blank).await?, asks_again: true, ..Event::default() }
        }
        _ => Event::default(),
    })
}

/// What a check run, or a suite, of ours is about.
async fn checked_by(service: &Service, check: &Value, blank: Target) -> Result<Vec<Target>> {
    let numbered = |number: i64| Target { number, ..blank.clone() };
    if check["app"]["id"].as_u64().is_some_and(|app| app != service.app.id) {
        return Ok(Vec::new());
    } else if let Some(number) = check["external_id"].as_str().and_then(|id| id.parse().ok()) {
        return Ok(vec![numbered(number)]);
    }
    let head = check["head_sha"].as_str().unwrap_or_default();
    let reviewed = service.store.targets_at(blank.installation, blank.repository_id, head).await?;
    // The repository may have been renamed since.
    let reviewed = reviewed.into_iter().map(|target| Target { repository: blank.repository.clone(), ..target });
    Ok(reviewed.chain(list(&check["pull_requests"]).filter_map(|pull| pull["number"].as_i64()).map(numbered)).collect())
}

/// The payload has no pull request, but the branch is named `gh-readonly-queue/BASE/pr-NUMBER-SHA`.
fn merge_group(group: &Value, blank: Target) -> Option<Target> {
    let number =
        group["head_ref"].as_str().and_then(|name| name.rsplit_once("/pr-")?.1.split('-').next()?.parse().ok());
    let merge_group = MergeGroup {
        head_sha: group["head_sha"].as_str()?.to_owned(),
        base_sha: group["base_sha"].as_str()?.to_owned(),
    };
    Some(Target { number: number.unwrap_or(0), merge_group: Some(merge_group), ..blank })
}

fn commands(comment: &Value) -> Option<Vec<Said>> {
    let author = comment["user"]["login"]
        .as_str()
        .filter(|login| comment["user"]["type"] != "Bot" && !login.ends_with("[bot]"))?;
    let comment_id = comment["id"].as_i64()?;
    // GitHub gives whole seconds. The end of that second keeps a command after the review that it answers.
    let written = comment["created_at"]
        .as_str()
        .and_then(|time| chrono::DateTime::parse_from_rfc3339(time).ok())
        .map(|time| time.timestamp_millis() + 999);
    let said_at = written.unwrap_or(i64::MAX).min(store::now());
    let said = |(position, line)| Said {
        comment_id,
        position,
        author: author.to_owned(),
        line,
        said_at,
        state: CommandState::Pending,
        sql_digest: String::new(),
    };
    Some((0..).zip(command::lines_in(comment["body"].as_str()?)).map(said).collect())
}
