//! An engine's config file with tfgpu in it, as `install` would write it.

use crate::error::Error;

pub struct Wired {
    pub text: String,
    /// The names by which the engine calls the wrapper. Some may be links that do not exist yet.
    pub programs: Vec<String>,
    /// Why the wrapper could not be put in front of the engine's default runtime.
    pub shortfall: Option<Error>,
}

impl Wired {
    pub(super) fn new(text: impl ToString, programs: impl IntoIterator<Item = String>) -> Self {
        Self {
            text: text.to_string(),
            programs: programs.into_iter().collect(),
            shortfall: None,
        }
    }
}
