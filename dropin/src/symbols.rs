//! Looks up the functions and variables of the program's own libraries.

use std::ffi::{CStr, c_void};

/// A library that is loaded and stays so, together with the libraries that it needs.
#[derive(Clone, Copy, PartialEq)]
pub struct Symbols(*mut c_void);

// SAFETY: any thread may use a handle from `dlopen`.
unsafe impl Send for Symbols {}
// SAFETY: as above.
unsafe impl Sync for Symbols {}

impl Symbols {
    /// # Safety
    /// `handle` must come from `dlopen`, and never be closed.
    pub unsafe fn new(handle: *mut c_void) -> Self {
        Self(handle)
    }

    /// Returns the library's own definition of `name`, whatever stands in front of it.
    ///
    /// # Safety
    /// `F` must be a pointer of the symbol's type.
    pub unsafe fn own<F: Copy>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the handle is live, and the caller vouches for the type.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }

    /// Returns the definition that the library itself is bound to. An executable holds its own copy of each
    /// variable that it uses, and a profiler may stand in front of a function.
    ///
    /// # Safety
    /// `F` must be a pointer of the symbol's type.
    pub unsafe fn bound<F: Copy>(self, name: &CStr) -> Option<F> {
        // SAFETY: passed on from the caller.
        unsafe { self.own(name).map(|own| Self(libc::RTLD_DEFAULT).own(name).unwrap_or(own)) }
    }
}

/// Defines a struct of a library's functions, with a constructor `find` that fails if any is missing.
macro_rules! functions {
    ($table:ident { $($name:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case, reason = "these are the library's names")]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            pub fn find(symbols: $crate::symbols::Symbols) -> Option<Self> {
                let name = |text: &'static str| std::ffi::CStr::from_bytes_with_nul(text.as_bytes()).ok();
                // SAFETY: the macro's caller gives each function the type that its library's header does.
                unsafe { Some(Self { $($name: symbols.own(name(concat!(stringify!($name), "\0"))?)?,)* }) }
            }
        }
    };
}

pub(crate) use functions;
