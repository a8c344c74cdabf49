//! Notes of what went wrong with a GPU, so that later starts need not find it out again.
//!
//! A note lasts until `tfgpu uncordon` or a reboot.

use super::{LeaseId, Ledger};
use crate::error::{Error, Result};
use crate::files::unmasked;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

const NOTE: &str = "note";
const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    HangsNvml,
    /// NVML crashes, or fails to start, when it can open this GPU.
    BreaksNvml,
    /// With the driver's reason.
    CapFailed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    version: u64,
    boot_id: String,
    /// Its UUID, or its PCI address, since a GPU that hangs may never have told its UUID.
    pub gpu: String,
    pub trouble: Trouble,
}

impl Ledger {
    /// Returns the note even if it could not be kept, which costs the next start only time.
    pub fn note(&self, gpu: &str, trouble: Trouble) -> Note {
        let note = Note { version: VERSION, boot_id: self.me.boot_id.clone(), gpu: gpu.to_owned(), trouble };
        let _ = self.write_note(&note);
        note
    }

    fn write_note(&self, note: &Note) -> io::Result<()> {
        let path = self.path(&LeaseId::random()?, NOTE);
        let mut file = unmasked(|| File::options().write(true).create_new(true).mode(0o644).open(&path))?;
        file.write_all(&serde_json::to_vec(note)?).inspect_err(|_| drop(fs::remove_file(&path)))
    }

    /// Root's notes and this user's. Anyone else's could take a healthy GPU away.
    pub fn notes(&self) -> Vec<Note> {
        let all = self.all_notes().into_iter();
        all.filter(|(_, owner, _)| self.trusts(*owner)).map(|(_, _, note)| note).collect()
    }

    /// Removes the notes on the GPUs that `named` accepts, and says whether there were any. Only root
    /// removes those of other users.
    pub fn forget(&self, named: impl Fn(&str) -> bool) -> Result<bool> {
        let mut any = false;
        for (id, owner, note) in self.all_notes() {
            if !named(&note.gpu) || !(self.trusts(owner) || self.me.is_root()) {
                continue;
            }
            if let Err(error) = fs::remove_file(self.path(&id, NOTE))
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(Error::host(format!("cannot remove the note {id} ({error}): run this as root")));
            }
            any = true;
        }
        Ok(any)
    }

    /// Each note of this boot, with its file's ID and owner.
    fn all_notes(&self) -> Vec<(LeaseId, u32, Note)> {
        let listing = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let ids = listing.filter_map(|file| {
            LeaseId::parse(file.file_name().to_str()?.strip_suffix(NOTE)?.strip_suffix('.')?)
        });
        ids.filter_map(|id| self.read_note(id)).collect()
    }

    fn read_note(&self, id: LeaseId) -> Option<(LeaseId, u32, Note)> {
        let folder = self.handle().ok()?;
        let Ok(Ok((bytes, file))) = super::snapshot::read_untrusted(&folder, &format!("{id}.{NOTE}")) else {
            return None;
        };
        let note: Note = serde_json::from_slice(&bytes).ok()?;
        (note.version == VERSION && note.boot_id == self.me.boot_id).then_some((id, file.uid(), note))
    }
}
