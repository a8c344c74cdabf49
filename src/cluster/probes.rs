//! Answers the kubelet's probes.

use crate::error::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use tokio::net::TcpListener;

const PORT: u16 = 10281;
/// One pass of a main loop may wait this long for the driver or the API before it counts as stuck.
const LONGEST_PASS: Duration = Duration::from_secs(300);

/// How a program's main loop is doing.
#[derive(Clone)]
pub struct Pulse {
    last: Arc<Mutex<Beat>>,
    /// The pause between two passes.
    interval: Duration,
}

#[derive(Clone, Copy)]
struct Beat {
    at: Instant,
    is_ready: bool,
}

impl Pulse {
    pub fn new(interval: Duration) -> Self {
        let first = Beat {
            at: Instant::now(),
            is_ready: false,
        };
        Self {
            last: Arc::new(Mutex::new(first)),
            interval,
        }
    }

    pub fn beat(&self, is_ready: bool) {
        let at = Instant::now();
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = Beat { at, is_ready };
    }

    fn last(&self) -> Beat {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn routes(&self) -> Router {
        Router::new()
            .route("/healthz", get(liveness))
            .route("/readyz", get(readiness))
            .with_state(self.clone())
    }
}

async fn liveness(State(pulse): State<Pulse>) -> StatusCode {
    let overdue = pulse.last().at.elapsed().saturating_sub(pulse.interval);
    status(overdue < LONGEST_PASS)
}

async fn readiness(State(pulse): State<Pulse>) -> StatusCode {
    status(pulse.last().is_ready)
}

fn status(is_well: bool) -> StatusCode {
    if is_well {
        return StatusCode::OK;
    }
    StatusCode::SERVICE_UNAVAILABLE
}

/// Returns only on an error. With no address, it serves nothing.
pub async fn serve(ip: Option<IpAddr>, routes: Router) -> Result<()> {
    let Some(ip) = ip else {
        return std::future::pending().await;
    };
    let address = SocketAddr::new(ip, PORT);
    let listener = TcpListener::bind(address).await;
    let listener = listener.context(format!("listen on {address}"))?;
    let outcome = axum::serve(listener, routes).await;
    outcome.context("serve the probes")
}
