//! The dynamic loader: other libraries, and their functions.

use crate::system::Result;
use alloc::ffi::CString;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering};

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

#[repr(C)]
struct AddressInfo {
    file_name: *mut c_char,
    rest: [usize; 3],
}

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> Option<Library>;
    fn dlsym(library: Library, name: *const c_char) -> Address;
    safe fn dladdr(address: Address, info: &mut AddressInfo) -> c_int;
    safe fn dlerror() -> *const c_char;
}

/// Where a function is. It is 0 for one that does not exist.
pub type Address = usize;

/// It is never unloaded.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Library(NonNull<c_void>);

impl Library {
    pub fn load(name: &CStr) -> Option<Self> {
        Self::open(name, RTLD_LAZY)
    }

    pub fn already_loaded(name: &CStr) -> Option<Self> {
        Self::open(name, RTLD_LAZY | RTLD_NOLOAD)
    }

    /// The library that this code is part of.
    pub fn own() -> Option<Self> {
        Self::already_loaded(LibraryPath::own().get()?)
    }

    fn open(name: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the name is terminated, and only NVIDIA's libraries and tfgpu's are opened.
        let library = unsafe { dlopen(name.as_ptr(), flags) };
        forget_error();
        library
    }

    pub fn find(self, name: &CStr) -> Address {
        // SAFETY: the library is loaded, and the name is terminated.
        let address = unsafe { dlsym(self, name.as_ptr()) };
        forget_error();
        address
    }
}

/// The program must not take a failure of ours for one of its own.
fn forget_error() {
    dlerror();
}

/// The path by which a library was loaded. Finding it takes the loader's lock, which a thread may hold
/// while it waits for a mutex of ours. So it is found once, outside every mutex, and kept here.
pub struct LibraryPath(AtomicPtr<c_char>);

impl LibraryPath {
    pub const fn unknown() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// That of the library that this code is part of.
    pub fn own() -> Self {
        let path = Self::unknown();
        path.find(forget_error as *const () as Address);
        path
    }

    /// `address` is inside a library that stays loaded.
    pub fn find(&self, address: Address) {
        let mut info = AddressInfo {
            file_name: null_mut(),
            rest: [0; 3],
        };
        if dladdr(address, &mut info) != 0 {
            self.0.store(info.file_name, Ordering::Release);
        }
    }

    /// From now on, `sibling` answers as if the library had been loaded by this path.
    pub fn replace(&self, path: &CStr) {
        self.0
            .store(CString::from(path).into_raw(), Ordering::Release);
    }

    /// The path of another file in the library's directory.
    pub fn sibling(&self, name: &str) -> Result<CString> {
        let library = self.get().ok_or("NVIDIA's library is not loaded")?;
        let mut path = library.to_bytes().to_vec();
        while path.pop_if(|byte| *byte != b'/').is_some() {}
        path.extend(name.as_bytes());
        Ok(CString::new(path).unwrap_or_default())
    }

    pub fn get(&self) -> Option<&CStr> {
        let path = NonNull::new(self.0.load(Ordering::Acquire))?;
        // SAFETY: the loader keeps this terminated string for as long as the library is loaded.
        Some(unsafe { CStr::from_ptr(path.as_ptr()) })
    }
}

/// Declares functions of another library, which `bind` then finds. Each returns `$missing` if the
/// library lacks it. Any other result goes through `$after`.
///
/// They are safe to call, because each argument is a plain value or a reference. The declarations
/// must match the library's header.
#[macro_export]
macro_rules! functions {
    (missing = $missing:expr; fn $($functions:tt)*) => {
        $crate::functions!(missing = $missing; after = core::convert::identity; fn $($functions)*);
    };
    (missing = $missing:expr; after = $after:path; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(non_upper_case_globals)]
        mod addresses {
            use core::sync::atomic::AtomicUsize;
            $(pub static $name: AtomicUsize = AtomicUsize::new(0);)*
        }

        #[allow(dead_code)]
        pub const FUNCTION_COUNT: usize = [$(stringify!($name)),*].len();

        /// Each function's name, and its address once `bind` has run.
        pub static FUNCTIONS: &[(&core::ffi::CStr, &core::sync::atomic::AtomicUsize)] = &[$((
            $crate::loader::terminated(concat!(stringify!($name), "\0")),
            &addresses::$name,
        )),*];

        pub fn bind(library: $crate::loader::Library) {
            for (name, address) in FUNCTIONS {
                address.store(library.find(name), core::sync::atomic::Ordering::Relaxed);
            }
        }

        $(pub fn $name($($argument: $type),*) -> $result {
            type Function = Option<extern "C" fn($($type),*) -> $result>;
            let address = addresses::$name.load(core::sync::atomic::Ordering::Relaxed);
            // SAFETY: the address is 0, or that of the function which the header declares so.
            match unsafe { core::mem::transmute::<usize, Function>(address) } {
                Some(function) => $after(function($($argument),*)),
                None => $missing,
            }
        })*
    };
}

/// For `functions!`, which runs it as the library is compiled.
pub const fn terminated(name: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a function's name must end with NUL"),
    }
}
