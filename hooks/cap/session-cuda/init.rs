//! `cuInit`, which gets the program its lease, and shows the driver only that lease's GPUs.

use crate::types::{Error, Result};
use crate::{driver, forwarding};
use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use cap::loader::Library;
use cap::numbering::CHOICE;
use cap::per_process::PerProcess;
use cap::session::{Session, values};
use cap::system::{self, tell};
use core::ffi::c_char;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// A forked child inherits this, and so takes no lease of its own.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// Frameworks call again after a refusal, and tfgpu is asked only once.
static VERDICT: PerProcess<Option<Verdict>> = PerProcess::new();
/// The thread that is in `cuInit`. A profiler that the driver loads may call it again from there.
static STARTER: AtomicUsize = AtomicUsize::new(0);

enum Verdict {
    RealDriver,
    /// The UUIDs may be none. The function is the capping library's `cuInit`, if the lease has that library.
    Gpus(String, Option<Init>),
}

type Init = extern "C" fn(u32) -> Result;
type Adopt = extern "C" fn(*const c_char);

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Result {
    if HAS_STARTED.load(Relaxed) || STARTER.load(Relaxed) == system::pthread_self() {
        return driver::cuInit(flags);
    }
    VERDICT.with(|verdict| {
        STARTER.store(system::pthread_self(), Relaxed);
        let outcome = match verdict.get_or_insert_with(ask) {
            Verdict::RealDriver => driver::cuInit(flags),
            Verdict::Gpus(uuids, init) => start_on(uuids, *init, flags),
        };
        HAS_STARTED.store(outcome.is_ok(), Relaxed);
        STARTER.store(0, Relaxed);
        outcome
    })
}

fn ask() -> Verdict {
    let Some(session) = Session::beside(&driver::PATH) else {
        return Verdict::RealDriver;
    };
    let answer = session.ask(c"lease").unwrap_or_else(|cause| {
        tell(format_args!("{cause}, so this program runs with no lease"));
        String::new()
    });
    let Some(uuids) = values(&answer, "gpus").next() else {
        return Verdict::RealDriver;
    };
    for (name, value) in values(&answer, "set").filter_map(|pair| pair.split_once('=')) {
        system::set_variable(&CString::new(name).unwrap_or_default(), value);
    }
    for name in values(&answer, "unset") {
        system::remove_variable(&CString::new(name).unwrap_or_default());
    }
    let init = values(&answer, "folder").next().and_then(|folder| {
        let init = load_capping_library(folder);
        if init.is_none() {
            tell(format_args!(
                "cannot load the library in {folder}, so nothing holds this program to its share"
            ));
        }
        init
    });
    Verdict::Gpus(uuids.into(), init)
}

/// `folder` is the lease's directory.
fn load_capping_library(folder: &str) -> Option<Init> {
    let library = Library::load(&CString::new(format!("{folder}/lib/libcuda.so.1")).ok()?)?;
    let driver_path = CString::new(format!("{folder}/driver/libtfgpu-cuda.so")).ok()?;
    // SAFETY: each address is 0, or that of the function which `hooks/cap/cuda` declares so.
    let (adopt, init) = unsafe {
        (
            core::mem::transmute::<usize, Option<Adopt>>(library.find(c"tfgpuAdopt"))?,
            core::mem::transmute::<usize, Option<Init>>(library.find(c"cuInit"))?,
        )
    };
    adopt(driver_path.as_ptr());
    forwarding::point_at(library);
    Some(init)
}

/// The variable is put back afterwards, because the program's children ask for themselves.
fn start_on(uuids: &str, init: Option<Init>, flags: u32) -> Result {
    let choice = system::variable(CHOICE);
    if !system::set_variable(CHOICE, uuids) {
        return Err(Error::OUT_OF_MEMORY);
    }
    let outcome = match init {
        Some(init) => init(flags),
        None => driver::cuInit(flags),
    };
    match choice {
        Some(choice) => _ = system::set_variable(CHOICE, &choice),
        None => system::remove_variable(CHOICE),
    }
    if uuids.is_empty() {
        return Err(Error::NO_DEVICE);
    }
    outcome
}
