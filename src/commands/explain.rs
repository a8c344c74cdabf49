//! `tfgpu explain`: what a request would get now, GPU by GPU.

use super::flags::RequestFlags;
use super::output::{self, Exit};
use crate::allocate::explain::{Forecast, forecast};
use crate::error::{Kind, Result};
use crate::host::config::Config;
use crate::model::request::Request;
use crate::placement::Placement;
use crate::state::reader::Reader;
use crate::text::join;

/// The exit code is that of the decision.
pub fn run(flags: &RequestFlags, config: &Config) -> Result<Exit> {
    let request = flags.request()?;
    match forecast(&Reader::new(config)?, &request)? {
        Forecast::Grant {
            placement,
            reasons,
            rows,
        } => {
            let why = join(reasons, ", and ");
            output::print(format!(
                "{}because {why}\n",
                grant(&request, &placement, &rows)
            ))?;
        }
        Forecast::UseCpu(why) => output::print(format!(
            "{}\nso it would start with no GPU (fallback=cpu)\n",
            why.for_user()
        ))?,
        // A lack of room is the answer to the question, and not a failure to answer it.
        Forecast::Refuse(why) if why.kind == Kind::NoRoom => {
            output::print(why.for_user() + "\n")?;
            return Ok(Exit::Failure(Kind::NoRoom));
        }
        Forecast::Refuse(error) => return Err(error),
    }
    Ok(Exit::Success)
}

fn grant(request: &Request, placement: &Placement, rows: &[String]) -> String {
    let shares = placement
        .gpus
        .iter()
        .map(|granted| format!("{} of GPU {}", granted.share, granted.gpu.label()));
    let mut text = format!("{} would get {}\n", request.summary(), join(shares, ", "));
    for row in rows {
        text += &format!("  {row}\n");
    }
    text
}
