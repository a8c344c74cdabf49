//! A value that the threads of one process share, and that a forked child does not inherit.

use crate::system::getpid;
use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering};

/// A `pthread_mutex_t` of any 64-bit glibc fits in it, and all zeros is an unlocked one.
type Mutex = UnsafeCell<[u64; 8]>;

unsafe extern "C" {
    fn pthread_mutex_lock(mutex: &Mutex) -> c_int;
    fn pthread_mutex_unlock(mutex: &Mutex) -> c_int;
}

struct Guarded<T> {
    pid: u32,
    mutex: Mutex,
    value: UnsafeCell<T>,
}

/// A child starts afresh. Its parent's mutex may be locked for ever, and its parent's value is never
/// dropped, so the child cannot change what the parent holds.
pub struct PerProcess<T>(AtomicPtr<Guarded<T>>);

impl<T: Default + Send> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// `work` must not use this same value again.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let guarded = self.own();
        // SAFETY: the mutex is valid and never moves, and it makes this the value's only reference.
        unsafe {
            pthread_mutex_lock(&guarded.mutex);
            let result = work(&mut *guarded.value.get());
            pthread_mutex_unlock(&guarded.mutex);
            result
        }
    }

    fn own(&self) -> &Guarded<T> {
        let pid = getpid();
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null, or to a value that is never freed.
            if let Some(guarded) = unsafe { current.as_ref() }
                && guarded.pid == pid
            {
                return guarded;
            }
            let fresh = Box::into_raw(Box::new(Guarded {
                pid,
                mutex: Mutex::default(),
                value: UnsafeCell::default(),
            }));
            let stored =
                self.0
                    .compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
            if stored.is_err() {
                // SAFETY: another thread was first, so nobody has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T: Default + Send> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}
