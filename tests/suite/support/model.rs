//! An OpenAI-compatible endpoint on loopback.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

pub const KEY: &str = "sk-canary-4417";

pub struct FakeModel {
    url: String,
    pub requests: Arc<Mutex<Vec<Value>>>,
}

/// A status and a body. Status 0 never answers.
pub type Answer = (u16, String);

pub fn saying(content: impl ToString) -> Answer {
    (200, json!({ "choices": [{ "message": { "role": "assistant", "content": content.to_string() } }] }).to_string())
}

pub fn is_judge(request: &Value) -> bool {
    super::text(&request["messages"][0]["content"]).starts_with("You judge")
}

/// The statement, card excerpt and ledger in a request.
pub fn brief(request: &Value) -> Value {
    serde_json::from_str(super::text(&request["messages"][1]["content"])).unwrap()
}

impl FakeModel {
    pub fn new(answer: impl FnMut(&Value) -> Answer + Send + 'static) -> Self {
        let (answer, requests) = (
            Arc::new(Mutex::new(answer)),
            Arc::<Mutex<Vec<Value>>>::default(),
        );
        let seen = requests.clone();
        let complete = async move |headers: HeaderMap, axum::Json(request): axum::Json<Value>| {
            assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
            let (status, body) = answer.lock().unwrap()(&request);
            seen.lock().unwrap().push(request);
            if status == 0 {
                std::future::pending::<()>().await;
            }
            (
                StatusCode::from_u16(status).unwrap(),
                [("retry-after", "0")],
                body,
            )
        };
        // Replies are cached by URL, and ports come round again.
        let base = format!("/{}", uuid::Uuid::new_v4());
        let url = super::serve(axum::Router::new().route(
            &format!("{base}/chat/completions"),
            axum::routing::post(complete),
        ));
        Self {
            url: url + &base,
            requests,
        }
    }

    pub fn settings(&self) -> [(&'static str, &str); 3] {
        [
            ("SQLVOUCH_MODEL_URL", &self.url),
            ("SQLVOUCH_MODEL_NAME", "fake"),
            ("SQLVOUCH_MODEL_KEY", KEY),
        ]
    }

    pub fn serving(&self, repo: super::Repo) -> super::Repo {
        self.settings()
            .into_iter()
            .fold(repo, |repo, (name, value)| repo.env(name, value))
    }

    pub fn calls(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}
