//! The scheduler's extender. It answers over HTTP on loopback, and follows and changes the API.

mod bind;
mod evict;
mod metrics;
mod state;
mod verbs;
mod wake;
mod watch;

use super::probes::{self, Pulse};
use crate::error::{Context, Error, Result};
use crate::host::logging;
use state::Shared;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::time::sleep;

/// How long the API gets to show a binding that an earlier extender sent as it died.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const STARTUP_POLL: Duration = Duration::from_millis(50);
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(
    client: kube::Client,
    namespace: &str,
    port: u16,
    status_ip: Option<IpAddr>,
) -> Result<()> {
    let shared = Arc::new(Shared::new(client));
    // The port is taken first, so that early calls wait in its backlog and a second extender fails at once.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.context(format!("listen on 127.0.0.1:{port}"))?;
    let pulse = Pulse::new(REVIEW_INTERVAL);
    let status_routes = pulse.routes().merge(metrics::routes(&shared));
    tokio::select! {
        outcome = serve(&shared, listener, port, &pulse) => outcome,
        outcome = probes::serve(status_ip, status_routes) => outcome,
        what = watch::everything(&shared, namespace) => Err(Error::host(format!("the watch of {what} ended"))),
    }
}

async fn serve(
    shared: &Arc<Shared>,
    listener: TcpListener,
    port: u16,
    pulse: &Pulse,
) -> Result<()> {
    while !shared.state().is_complete() {
        pulse.beat(false);
        sleep(STARTUP_POLL).await;
    }
    sleep(SETTLING_TIME).await;
    logging::notice(format!("serving on 127.0.0.1:{port}"));
    let server = axum::serve(listener, verbs::routes(shared));
    tokio::select! {
        outcome = server.into_future() => outcome.context("serve the scheduler"),
        never = keep_reviewing(shared, pulse) => match never {},
    }
}

async fn keep_reviewing(shared: &Shared, pulse: &Pulse) -> Infallible {
    loop {
        pulse.beat(true);
        let due = shared.state().schedule.review();
        evict::all_that_are_planned(shared).await;
        for pod in &due {
            wake::pod(shared, pod).await;
        }
        sleep(REVIEW_INTERVAL).await;
    }
}
