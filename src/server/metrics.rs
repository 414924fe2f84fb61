//! Prometheus metrics. No label holds a repository's name.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Service;

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    registry: Registry,
    pub webhooks: Counters,
    pub reviews: Counters,
    pub failures: Counters,
    pub review_seconds: Histogram,
    queued: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let (webhooks, reviews, failures) = (
            Counters::default(),
            Counters::default(),
            Counters::default(),
        );
        let (review_seconds, queued) = (
            Histogram::new(exponential_buckets(0.25, 2.0, 12)),
            Gauge::default(),
        );
        let mut registry = Registry::with_prefix("sqlvouch");
        registry.register(
            "webhooks",
            "Deliveries, by what became of them",
            webhooks.clone(),
        );
        registry.register(
            "reviews",
            "Published reviews, by conclusion",
            reviews.clone(),
        );
        registry.register(
            "job_failures",
            "Attempts that did not finish, by what followed",
            failures.clone(),
        );
        registry.register(
            "review_seconds",
            "The time that a review took",
            review_seconds.clone(),
        );
        registry.register("queued_jobs", "Jobs that wait or run", queued.clone());
        Self {
            registry,
            webhooks,
            reviews,
            failures,
            review_seconds,
            queued,
        }
    }
}

pub(super) async fn show(State(service): State<Arc<Service>>) -> impl IntoResponse {
    if let Ok(length) = service.store.queue_length().await {
        service.metrics.queued.set(length);
    }
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode(&mut text, &service.metrics.registry);
    (
        [(
            "content-type",
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
}
