//! Why a request to GitHub failed.

use std::time::Duration;

use axum::http::HeaderMap;

const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3700);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("GitHub's rate limit asks for a wait of {} s", .0.as_secs())]
    RateLimited(Duration),
    #[error("GitHub answered {request} with {status}: {message}")]
    Status {
        request: String,
        status: u16,
        message: String,
    },
    #[error("GitHub cannot be reached: {0}")]
    Unreachable(String),
    /// It answered, with something that we cannot use.
    #[error("{0}")]
    Unusable(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn status(&self) -> Option<u16> {
        if let Self::Status { status, .. } = self {
            Some(*status)
        } else {
            None
        }
    }

    /// A new token can be refused for a few seconds.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_)
                | Self::Status {
                    status: 401 | 500..,
                    ..
                }
        )
    }

    pub(super) fn of_response(
        request: &str,
        status: u16,
        headers: &HeaderMap,
        message: String,
    ) -> Self {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        let mut wait = number("retry-after");
        if wait.is_none() && number("x-ratelimit-remaining") == Some(0) {
            let now = chrono::Utc::now().timestamp().unsigned_abs();
            wait = number("x-ratelimit-reset").map(|reset| reset.saturating_sub(now) + 1);
        }
        if status == 429
            || status == 403 && (wait.is_some() || message.to_lowercase().contains("rate limit"))
        {
            return Self::RateLimited(
                wait.map_or(DEFAULT_WAIT, Duration::from_secs)
                    .min(LONGEST_WAIT),
            );
        }
        Self::Status {
            request: request.to_owned(),
            status,
            message,
        }
    }
}

impl From<octocrab::Error> for Error {
    fn from(error: octocrab::Error) -> Self {
        match error {
            octocrab::Error::GitHub { source, .. } => Self::of_response(
                "the request for a token",
                source.status_code.as_u16(),
                &HeaderMap::new(),
                source.message,
            ),
            // The rest of octocrab's message is a backtrace.
            other => Self::Unreachable(
                other
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            ),
        }
    }
}
