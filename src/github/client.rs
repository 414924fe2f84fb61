//! Requests, with their status read. A read is repeated here; a write is not, since it may have landed.

use std::time::Duration;

use axum::http::{HeaderMap, Method, Request};
use backon::{ExponentialBuilder, Retryable};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use octocrab::Octocrab;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Error, Result};

const READ_RETRIES: usize = 3;

pub(super) struct Client {
    pub octocrab: Octocrab,
    /// The wait before a read that failed is sent again. Each later one is twice as long.
    pub first_wait: Duration,
}

impl Client {
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(String, HeaderMap)> {
        let builder = Request::builder()
            .method(&method)
            .uri(path)
            .header("accept", "application/vnd.github+json");
        let request = self.octocrab.build_request(builder, body)?;
        let response = self.octocrab.execute(request).await?;
        let status = response.status();
        let headers = response.headers().clone();
        let text = self.octocrab.body_to_string(response).await?;
        if status.is_success() {
            return Ok((text, headers));
        }
        let message = serde_json::from_str::<Value>(&text)
            .ok()
            .and_then(|body| Some(body["message"].as_str()?.chars().take(300).collect()));
        Err(Error::of_response(
            &format!("{method} {path}"),
            status.as_u16(),
            &headers,
            message.unwrap_or_default(),
        ))
    }

    /// With the query of the next page, if there is one.
    pub async fn get_page<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<String>)> {
        let read = || self.send(Method::GET, path, None);
        let retries = ExponentialBuilder::new()
            .with_min_delay(self.first_wait)
            .with_max_times(READ_RETRIES);
        let (text, headers) = read.retry(retries).when(Error::may_pass).await?;
        let links = headers
            .get("link")
            .and_then(|links| links.to_str().ok())
            .unwrap_or_default();
        let next = links
            .split(',')
            .find(|link| link.contains("rel=\"next\""))
            .and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
        Ok((parse(path, &text)?, next))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(self.get_page(path).await?.0)
    }

    /// `None` if there is more than `limit`.
    pub async fn download(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        let response = self
            .octocrab
            .execute(
                self.octocrab
                    .build_request(Request::builder().uri(path), None::<&()>)?,
            )
            .await?;
        if !response.status().is_success() {
            return Err(Error::of_response(
                &format!("GET {path}"),
                response.status().as_u16(),
                response.headers(),
                String::new(),
            ));
        }
        match Limited::new(response.into_body(), limit).collect().await {
            Ok(body) => Ok(Some(body.to_bytes().into())),
            Err(error) if error.is::<LengthLimitError>() => Ok(None),
            Err(error) => Err(Error::Unreachable(
                error
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            )),
        }
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Option<&Value>) -> Result<T> {
        parse(path, &self.send(Method::POST, path, body).await?.0)
    }

    pub async fn patch(&self, path: &str, body: &Value) -> Result<()> {
        self.send(Method::PATCH, path, Some(body)).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        match self.send(Method::DELETE, path, None).await {
            Ok(_) | Err(Error::Status { status: 404, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn parse<T: DeserializeOwned>(path: &str, text: &str) -> Result<T> {
    serde_json::from_str(if text.is_empty() { "null" } else { text }).map_err(|error| {
        Error::Unusable(format!(
            "GitHub's answer to {path} is not what we expect: {error}"
        ))
    })
}
