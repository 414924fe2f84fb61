//! Accepts connections. `axum::serve` would wait for a request's headers for ever.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Service;

/// An idle connection is closed after this too.
const HEADER_DEADLINE: Duration = Duration::from_secs(15);
const LARGEST_HEADERS: usize = 64 << 10;

/// Returns once the service is stopping and the requests that had begun are answered.
pub(super) async fn serve(mut listener: TcpListener, router: Router, service: Arc<Service>) {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_buf_size(LARGEST_HEADERS);
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            Some(_) = connections.join_next() => continue,
            () = service.stopped() => break,
        };
        let connection = builder.serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(router.clone()),
        );
        let service = service.clone();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! { _ = connection.as_mut() => return, () = service.stopped() => {} }
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        });
    }
    drop(listener);
    connections.join_all().await;
}
