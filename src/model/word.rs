//! An argument, a variable or a path as a record holds it, whether or not it is UTF-8.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// In JSON it is a string if it can be, and otherwise a list of bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word(pub OsString);

impl Word {
    pub fn of(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_owned())
    }

    pub fn as_path(&self) -> &Path {
        self.0.as_ref()
    }
}

impl Serialize for Word {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(self.0.as_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A `CString` is read from either form.
        let bytes = CString::deserialize(deserializer)?.into_bytes();
        Ok(Self(OsString::from_vec(bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_as_they_were() {
        for (bytes, json) in [
            (&b"caf\xc3\xa9\n"[..], "\"café\\n\""),
            (b"a\xe9", "[97,233]"),
        ] {
            let word = Word::of(OsStr::from_bytes(bytes));
            assert_eq!(serde_json::to_string(&word).unwrap(), json);
            assert_eq!(serde_json::from_str::<Word>(json).unwrap(), word);
        }
    }
}
