//! Commands that change one lease at the same moment.

use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;

#[test]
fn twenty_extensions_at_once_add_twenty_hours() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let id = host.detach("--time 1h");
    let extend = |_| host.tfgpu("extend").args([&id, "1h"]).start("");
    for extension in Vec::from_iter((0..20).map(extend)) {
        extension.finish().ok();
    }
    let said = host.tfgpu("extend").args([&id, "1h"]).ok();
    assert_has(&said, "now has 22h in total");
}

#[test]
#[ignore = "needs root"]
fn a_users_extensions_at_once_cannot_pass_the_hosts_limit() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        host.configure_monitor("reclaim.max_time = '6h'");
        let _monitor = host.monitor();
        tfgpu_as("ann", "run --detach --name a --time 1h sleep 600").ok();
        let extend = |_| tfgpu_as("ann", "extend a 1h").start("");
        let extensions = Vec::from_iter((0..20).map(extend)).into_iter();
        let outcomes = extensions.map(Background::finish);
        assert_eq!(outcomes.filter(|it| it.status.success()).count(), 5);
    });
}
