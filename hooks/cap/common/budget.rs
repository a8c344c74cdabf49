//! One budget for each GPU, shared by all the processes of a lease, and kept by the kernel.
//!
//! Each GPU has a region of the budget file's offsets, and each process has a slot there. What a
//! process holds is the length of its read lock in that slot. Read locks never block one another, and
//! the kernel drops a process's locks when it ends, so there is nothing to wait for or to clean up.
//!
//! A share's size is read after the lock has grown. Whoever shrinks it writes the size first, and then adds
//! up the locks. So either this process sees the new size, or they see its lock.

use crate::loader::LibraryPath;
use crate::sizer::{self, Sizer};
use crate::system::{self, File, Result};
use crate::terms::{Gpu, Size, Terms};
use alloc::ffi::CString;
use alloc::string::String;
use alloc::{format, vec, vec::Vec};
use core::ffi::CStr;
use core::ops::Range;
use core::time::Duration;

const FILE_NAME: &str = "budget";
const MAX_FILE_BYTES: usize = 64 << 10;

/// One byte of a lock stands for this much memory. A smaller change makes no system call.
pub const STEP: u64 = 2 << 20;
/// A slot's first byte marks it as taken, and each further byte is a step.
const SLOT_BYTES: u64 = 1 << 24;
const MAX_STEPS: u64 = SLOT_BYTES - 2;
const SLOTS_PER_GPU: u64 = 1 << 30;

/// Processes that grow at the same moment can all lose, so each tries again after a pause.
const RETRIES: usize = 2;
const LONGEST_PAUSE_MICROSECONDS: u32 = 2000;

/// A program may ask what is free before every allocation.
const REACH_LASTS: Duration = Duration::from_millis(250);

pub struct Budget {
    pub terms: Terms,
    path: CString,
    sizers_path: CString,
    file: File,
    /// This process's claim on each GPU.
    claims: Vec<Claim>,
}

#[derive(Clone, Copy, Default)]
struct Claim {
    /// The slot's first offset, once one has been taken.
    slot: Option<u64>,
    steps: u64,
    /// How large the share could become, and until when that is believed.
    reach: (u64, Duration),
}

/// A share as a program is told of it.
pub struct View {
    pub total: u64,
    pub used: u64,
    /// An allocation of this size would fit now, if need be after growth.
    pub free: u64,
}

impl Budget {
    /// Opens the budget file in the directory of a library. So a process needs no env to find it, and
    /// cannot be given another by accident.
    pub fn beside(library: &LibraryPath) -> Result<Self> {
        Self::open(
            &library.sibling(FILE_NAME)?,
            &library.sibling(sizer::FILE_NAME)?,
        )
    }

    fn open(path: &CStr, sizers_path: &CStr) -> Result<Self> {
        let name = path.to_string_lossy();
        let (file, content) = File::open(path, MAX_FILE_BYTES)
            .map_err(|cause| format!("cannot read {name}: {cause}"))?;
        let terms = Terms::parse(&String::from_utf8_lossy(&content))
            .ok_or_else(|| format!("{name} is damaged"))?;
        Ok(Self {
            claims: vec![Claim::default(); terms.gpus.len()],
            terms,
            path: path.into(),
            sizers_path: sizers_path.into(),
            file,
        })
    }

    /// Makes `bytes` this process's part, unless that is growth and does not fit in the share.
    pub fn try_hold(&mut self, gpu: Gpu, bytes: u64) -> Result<bool> {
        let wanted = bytes.div_ceil(STEP);
        if wanted <= self.claims[gpu].steps {
            return self.hold(gpu, bytes).map(|()| true);
        }
        if wanted > MAX_STEPS {
            return Ok(false);
        }
        self.reopen_if_closed()?;
        // A hopeless try would show other processes a share that is overdrawn, so it looks first.
        with_retries(|| Ok(self.fits(gpu, wanted)? && self.race_for(gpu, wanted)?))
    }

    /// The lock grows first, and the others are added up second. Of several processes that race, the
    /// last to grow then sees all the others, so they cannot all win.
    fn race_for(&mut self, gpu: Gpu, wanted: u64) -> Result<bool> {
        let before = self.claims[gpu].steps;
        self.set_steps(gpu, wanted)?;
        let outcome = self.fits(gpu, wanted);
        if outcome != Ok(true) {
            self.set_steps(gpu, before)?;
        }
        outcome
    }

    /// Makes `bytes` this process's part, even if that overdraws the share.
    pub fn hold(&mut self, gpu: Gpu, bytes: u64) -> Result<()> {
        let steps = bytes.div_ceil(STEP).min(MAX_STEPS);
        if steps == self.claims[gpu].steps {
            return Ok(());
        }
        self.reopen_if_closed()?;
        self.set_steps(gpu, steps)
    }

    /// What all the lease's processes hold.
    pub fn used(&mut self, gpu: Gpu) -> Result<u64> {
        self.reopen_if_closed()?;
        let steps = self.claims[gpu].steps + self.steps_of_others(gpu)?;
        Ok(steps.saturating_mul(STEP))
    }

    pub fn size(&mut self, gpu: Gpu) -> Result<Size> {
        self.reopen_if_closed()?;
        self.read_size(gpu)
    }

    /// What is left of the present size. An allocation of this size fits.
    pub fn room(&mut self, gpu: Gpu) -> Result<u64> {
        let used = self.used(gpu)?;
        Ok(left_of(self.read_size(gpu)?.present, used))
    }

    /// `None` for a whole GPU, of which the driver's own figures are true.
    pub fn view(&mut self, gpu: Gpu) -> Result<Option<View>> {
        let size = self.size(gpu)?;
        if size.is_whole() {
            return Ok(None);
        }
        let reach = self.reach(gpu, size);
        let used = self.used(gpu)?;
        Ok(Some(View {
            total: size.ceiling,
            used: used.min(size.ceiling),
            free: left_of(reach, used),
        }))
    }

    fn reach(&mut self, gpu: Gpu, size: Size) -> u64 {
        if size.present >= size.ceiling {
            return size.present;
        }
        let (mut reach, until) = self.claims[gpu].reach;
        if system::now() >= until {
            reach = self.sizer(gpu).reach().unwrap_or(0);
            self.claims[gpu].reach = (reach, system::now() + REACH_LASTS);
        }
        reach.clamp(size.present, size.ceiling)
    }

    pub fn sizer(&self, gpu: Gpu) -> Sizer {
        Sizer {
            path: self.sizers_path.clone(),
            key: self.terms.key.clone(),
            uuid: self.terms.gpus[gpu].uuid.clone(),
            patience: self.terms.patience,
        }
    }

    /// A race between other processes overdraws it for a moment, and that does not count.
    pub fn is_overdrawn(&mut self, gpu: Gpu) -> Result<bool> {
        Ok(!with_retries(|| {
            Ok(self.used(gpu)? <= self.read_size(gpu)?.present)
        })?)
    }

    fn read_size(&self, gpu: Gpu) -> Result<Size> {
        const TRIES: usize = 100;
        let mut line = [0; Size::LINE_BYTES];
        for _ in 0..TRIES {
            self.file
                .read_at(&mut line, (gpu * Size::LINE_BYTES) as u64)?;
            if let Some(size) = str::from_utf8(&line).ok().and_then(Size::parse) {
                return Ok(size);
            }
            system::pause_up_to(LONGEST_PAUSE_MICROSECONDS);
        }
        Err("the budget file is damaged".into())
    }

    fn fits(&self, gpu: Gpu, steps: u64) -> Result<bool> {
        let all = steps + self.steps_of_others(gpu)?;
        Ok(all <= self.read_size(gpu)?.present / STEP)
    }

    /// The kernel answers with any one lock in a range, so both sides of each answer are searched.
    fn steps_of_others(&self, gpu: Gpu) -> Result<u64> {
        let mut steps = 0;
        let mut unsearched = vec![region(gpu)];
        while let Some(range) = unsearched.pop() {
            if range.is_empty() {
                continue;
            }
            let Some(lock) = self.file.other_lock_in(range.clone())? else {
                continue;
            };
            if lock.is_empty() || lock.start % SLOT_BYTES != 0 || lock.end > lock.start + SLOT_BYTES
            {
                return Err("another program has locked the budget file".into());
            }
            steps += lock.end - lock.start - 1;
            unsearched.push(range.start..lock.start);
            unsearched.push(lock.start + SLOT_BYTES..range.end);
        }
        Ok(steps)
    }

    fn set_steps(&mut self, gpu: Gpu, steps: u64) -> Result<()> {
        let slot = match self.claims[gpu].slot {
            Some(slot) => slot,
            None => self.take_slot(gpu)?,
        };
        let end = slot + 1 + steps;
        if steps > self.claims[gpu].steps {
            self.file.lock(slot..end)?;
        } else {
            self.file.unlock(end..slot + SLOT_BYTES)?;
        }
        self.claims[gpu].steps = steps;
        Ok(())
    }

    fn take_slot(&mut self, gpu: Gpu) -> Result<u64> {
        const TRIES: usize = 16;
        for _ in 0..TRIES {
            let slot = region(gpu).start + u64::from(system::noise()) % SLOTS_PER_GPU * SLOT_BYTES;
            self.file.lock(slot..slot + 1)?;
            if self.file.other_lock_in(slot..slot + 1)?.is_none() {
                self.claims[gpu].slot = Some(slot);
                return Ok(slot);
            }
            self.file.unlock(slot..slot + 1)?;
        }
        Err("another program has locked the budget file".into())
    }

    /// The locks ended when the program closed the descriptor, though its memory is still in use.
    fn reopen_if_closed(&mut self) -> Result<()> {
        if self.file.is_still_open() {
            return Ok(());
        }
        let mut reopened = Self::open(&self.path, &self.sizers_path)?;
        if reopened.terms != self.terms {
            return Err("the budget file has changed".into());
        }
        for (gpu, claim) in self.claims.iter().enumerate() {
            reopened.hold(gpu, claim.steps * STEP)?;
        }
        *self = reopened;
        Ok(())
    }
}

/// A part of a step cannot be used.
fn left_of(size: u64, used: u64) -> u64 {
    (size / STEP * STEP).saturating_sub(used)
}

/// Whether any of a few tries succeeds.
fn with_retries(mut succeeds: impl FnMut() -> Result<bool>) -> Result<bool> {
    for _ in 0..RETRIES {
        if succeeds()? {
            return Ok(true);
        }
        system::pause_up_to(LONGEST_PAUSE_MICROSECONDS);
    }
    succeeds()
}

fn region(gpu: Gpu) -> Range<u64> {
    let bytes = SLOTS_PER_GPU * SLOT_BYTES;
    let start = gpu as u64 * bytes;
    start..start + bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::terms::MAX_GPUS;
    use proptest::prelude::*;
    use tempfile::NamedTempFile;

    const SHARE: u64 = 100 * STEP;

    fn size_line(size: u64) -> String {
        format!("size {size:020} {size:020} {:020}\n", 2 * size)
    }

    fn budget_file(gpus: usize) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        let sizes = size_line(SHARE).repeat(gpus + 1);
        let lines = "gpu GPU-a 0\n".repeat(gpus);
        std::fs::write(&file, format!("{sizes}{lines}elsewhere 0\nend\n")).unwrap();
        file
    }

    /// Each opening has locks of its own, so it stands for a process.
    fn open(file: &NamedTempFile) -> Budget {
        Budget::open(&CString::new(file.path().to_str().unwrap()).unwrap(), c"").unwrap()
    }

    #[test]
    fn the_last_gpu_has_a_budget_of_its_own() {
        let file = budget_file(MAX_GPUS - 1);
        let mut first = open(&file);
        let mut second = open(&file);
        assert_eq!(first.try_hold(MAX_GPUS - 1, SHARE), Ok(true));
        assert_eq!(second.try_hold(MAX_GPUS - 1, 1), Ok(false));
        assert_eq!(second.try_hold(MAX_GPUS - 2, SHARE), Ok(true));
    }

    #[test]
    fn an_overdrawn_share_has_no_room_and_can_still_shrink() {
        let file = budget_file(1);
        let mut budget = open(&file);
        budget.hold(0, u64::MAX).unwrap();
        assert_eq!(budget.is_overdrawn(0), Ok(true));
        assert_eq!(budget.room(0), Ok(0));
        assert_eq!(budget.try_hold(0, 2 * SHARE), Ok(true));
        assert_eq!(open(&file).used(0), Ok(2 * SHARE));
    }

    #[test]
    fn a_new_size_holds_a_process_that_is_running() {
        use std::os::unix::fs::FileExt;
        let file = budget_file(1);
        let mut budget = open(&file);
        for size in [SHARE / 2, 2 * SHARE] {
            file.as_file()
                .write_all_at(size_line(size).as_bytes(), 0)
                .unwrap();
            assert_eq!(budget.try_hold(0, size + 1), Ok(false));
            assert_eq!(budget.try_hold(0, size), Ok(true));
        }
    }

    #[test]
    fn a_hopeless_request_never_shows_in_what_others_see() {
        let file = budget_file(1);
        let mut holder = open(&file);
        holder.hold(0, SHARE / 2).unwrap();
        let mut asker = open(&file);
        let asking = std::thread::spawn(move || (0..50).any(|_| asker.try_hold(0, SHARE).unwrap()));
        while !asking.is_finished() {
            assert_eq!(holder.used(0), Ok(SHARE / 2));
        }
        assert!(!asking.join().unwrap());
    }

    #[test]
    fn a_lock_that_is_no_claim_is_an_error_and_not_a_hang() {
        let file = budget_file(1);
        let stranger = open(&file);
        stranger.file.lock(region(0)).unwrap();
        let mut budget = open(&file);
        assert!(budget.used(0).unwrap_err().contains("another program"));
        assert!(budget.try_hold(0, 1).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(40))]

        #[test]
        fn a_request_is_granted_exactly_when_it_fits_beside_the_others(
            moves in prop::collection::vec((0..6usize, prop::option::of(0..SHARE / 2)), 1..40)
        ) {
            let file = budget_file(1);
            let mut processes: Vec<_> = (0..6).map(|_| (open(&file), 0)).collect();
            for (who, wanted) in moves {
                let Some(wanted) = wanted else {
                    processes[who] = (open(&file), 0);
                    continue;
                };
                let all: u64 = processes.iter().map(|(_, held)| held).sum();
                let (budget, held) = &mut processes[who];
                prop_assert_eq!(budget.used(0), Ok(all));
                let rounded = wanted.next_multiple_of(STEP);
                let fits = all - *held + rounded <= SHARE;
                prop_assert_eq!(budget.try_hold(0, wanted), Ok(fits));
                if fits {
                    *held = rounded;
                }
            }
        }
    }
}
