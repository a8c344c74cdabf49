//! Under `reclaim.idle_after`, an idle lease is shrunk where that is enough.

use super::GIB;
use crate::support::cap::*;
use crate::support::*;

/// A monitored host, whose one GPU an idle notebook has to itself.
fn host_with_notebook(mib: u64) -> (Host, Notebook, Background) {
    let host = capping_host(1);
    let rules = "enforce = 'library'\nreclaim.idle_after = '2s'\nreclaim.notice = '1s'\n";
    host.configure_monitor(&(host.notify_setting() + rules));
    let mut notebook = Notebook::job(&host, "--name notebook");
    assert!(notebook.takes(mib));
    let monitor = host.monitor();
    (host, notebook, monitor)
}

#[test]
fn an_idle_notebook_is_shrunk_for_a_waiter_is_told_and_grows_back() {
    let (host, mut notebook, _monitor) = host_with_notebook(2 * GIB);
    host.submit("--name waiter --memory 8GiB", "true");
    assert_eq!(host.outcomes("waiter"), ["ok"]);
    assert_eq!(size_mib(&host, "notebook"), 3584);
    until("its owner is told", || !host.notices("notebook").is_empty());
    assert_eq!(host.notices("notebook"), ["shrink idle"]);
    assert_has(
        &read(host.path("notify.log")),
        "was shrunk from 79.1GiB to 3.5GiB",
    );

    host.tfgpu("change notebook --fraction 1").ok();
    host.submit("--name second --memory 8GiB", "true");
    assert_eq!(host.outcomes("second"), ["ok"]);
    assert!(notebook.takes(75 * GIB));
}

#[test]
fn one_that_uses_much_of_its_share_is_stopped_as_before() {
    let (host, _notebook, _monitor) = host_with_notebook(50 * GIB);
    host.submit("--memory 8GiB", "true");
    host.assert_reclaimed("notebook", "idle");
}

#[test]
fn so_is_one_whose_waiter_needs_the_whole_gpu() {
    let (host, _notebook, _monitor) = host_with_notebook(2 * GIB);
    host.submit("", "true");
    host.assert_reclaimed("notebook", "idle");
}
