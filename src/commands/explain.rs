//! `tfgpu explain`: what a request would get now, card by card. It takes no lock and reserves nothing.

use crate::error::{Kind, Result};
use crate::host::config::Config;
use crate::host::gpus::Hardware;
use crate::host::nvml::query::Scope;
use crate::ledger::Ledger;
use crate::model::request::Request;
use crate::placement::Grant;
use crate::placement::occupancy::{Books, Reading};
use crate::text::join;

/// The answer, and the exit code that the request would meet.
pub fn run(config: &Config, request: &Request) -> Result<(String, u8)> {
    let inventory = Hardware::find(config)?.inventory(config, Scope::of(request))?;
    let ledger = Ledger::at(&config.state_dir);
    let (snapshot, uid) = (ledger.snapshot()?, ledger.me.uid());
    let reading = Reading::new(config, inventory, &snapshot)?;
    reading.check_devices(request, &snapshot)?;
    let books = Books::new(&reading, &snapshot, config.rules(), None).after_waiters(u64::MAX);
    Ok(match books.decide(request, uid, config.quota_of(uid)) {
        Ok(grants) => {
            let each = |grant: &Grant| {
                format!(
                    "{} of GPU {}",
                    grant.share, books.cards[grant.card].gpu.index
                )
            };
            let rows = books.with_case(request, &ledger.me, |case| case.rows());
            (
                format!(
                    "{} would get {}{rows}\n",
                    request.summary(),
                    join(grants.iter().map(each), ", ")
                ),
                0,
            )
        }
        Err(denial) => match books.refusal(request, uid, &ledger.me, &denial) {
            refusal if refusal.kind != Kind::NoRoom => return Err(refusal),
            refusal if request.cpu_fallback => (
                format!("{refusal}\nso it would start with no GPU (fallback=cpu)\n"),
                0,
            ),
            refusal => (format!("{refusal}\n"), refusal.kind.exit_code()),
        },
    })
}
