//! Why a GPU, or the whole driver, cannot serve, and what to do about it.

use crate::error::Error;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    pub remedy: String,
}

impl Fault {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            remedy: remedy.into(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.remedy)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::host(fault.reason).with_remedy(fault.remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_becomes_an_error_of_the_host_and_keeps_its_remedy_apart() {
        let error = Error::from(Fault::new("the driver is not loaded", "load it"));
        assert_eq!(
            error,
            Error::host("the driver is not loaded").with_remedy("load it")
        );
    }
}
