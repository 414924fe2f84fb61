//! Reads the bodies of requests that nobody has vouched for yet, within a deadline and a budget that they all share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::oneshot;

/// GitHub sends up to 25 MB, and gives up on a delivery after ten seconds.
const LARGEST_BODY: usize = 26 << 20;
const DEADLINE: Duration = Duration::from_secs(12);
const BUDGET: usize = 64 << 20;
/// What a piece costs beside its bytes, so that a body sent a byte at a time counts for what it takes.
const COST_OF_A_PIECE: usize = 64;

pub type Refusal = (StatusCode, &'static str);
const NO_ROOM: Refusal = (StatusCode::SERVICE_UNAVAILABLE, "no room");

#[derive(Default)]
pub struct Bodies {
    last_ticket: AtomicU64,
    /// By ticket, so the oldest is first.
    readers: Mutex<BTreeMap<u64, Reader>>,
}

struct Reader {
    /// They are here and not with the request, so that dropping a reader frees them at once.
    pieces: Vec<Box<[u8]>>,
    bytes: usize,
    /// Dropping it ends the reading.
    _permission: oneshot::Sender<()>,
}

/// A place among the readers, which is given up also when the client hangs up.
struct Ticket<'a> {
    bodies: &'a Bodies,
    number: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.bodies.readers().remove(&self.number);
    }
}

impl Ticket<'_> {
    /// Past the budget the oldest bodies are dropped. GitHub sends its own at once, so slow ones cannot keep those out.
    fn add(&self, piece: &[u8]) -> Result<(), Refusal> {
        let mut readers = self.bodies.readers();
        let own = readers.get_mut(&self.number).ok_or(NO_ROOM)?;
        own.bytes += piece.len() + COST_OF_A_PIECE;
        if own.bytes > LARGEST_BODY {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, "too large"));
        }
        own.pieces.push(piece.into());
        let mut total: usize = readers.values().map(|reader| reader.bytes).sum();
        while total > BUDGET
            && let Some((_, oldest)) = readers.pop_first()
        {
            total -= oldest.bytes;
        }
        Ok(())
    }

    async fn read(&self, body: Body) -> Result<Vec<u8>, Refusal> {
        let mut pieces = body.into_data_stream();
        while let Some(piece) = pieces.next().await {
            self.add(&piece.map_err(|_| (StatusCode::BAD_REQUEST, "cut short"))?)?;
        }
        Ok(self
            .bodies
            .readers()
            .get(&self.number)
            .ok_or(NO_ROOM)?
            .pieces
            .concat())
    }
}

impl Bodies {
    fn readers(&self) -> MutexGuard<'_, BTreeMap<u64, Reader>> {
        self.readers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn read(&self, body: Body) -> Result<Vec<u8>, Refusal> {
        let (permission, withdrawn) = oneshot::channel();
        let ticket = Ticket {
            bodies: self,
            number: self.last_ticket.fetch_add(1, Ordering::Relaxed),
        };
        self.readers().insert(
            ticket.number,
            Reader {
                pieces: Vec::new(),
                bytes: 0,
                _permission: permission,
            },
        );
        tokio::select! {
            biased;
            _ = withdrawn => Err(NO_ROOM),
            read = tokio::time::timeout(DEADLINE, ticket.read(body)) => read.unwrap_or(Err((StatusCode::REQUEST_TIMEOUT, "too slow"))),
        }
    }
}
