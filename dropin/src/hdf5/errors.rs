//! HDF5's error stack.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use gpuwrite_core::Error;

use super::library::{DEFAULT, Hid, Library};

/// The program's function for reporting errors, in either version of HDF5's interface.
enum Reporter {
    First(Option<unsafe extern "C" fn(*mut c_void) -> c_int>),
    Second(Option<unsafe extern "C" fn(Hid, *mut c_void) -> c_int>),
}

/// A guard that keeps HDF5 from reporting errors, since some of our own calls are expected to fail.
pub struct Quiet<'l> {
    library: &'l Library,
    reporter: Reporter,
    state: *mut c_void,
}

impl<'l> Quiet<'l> {
    pub fn new(library: &'l Library) -> Self {
        let (mut is_second, mut state) = (1, null_mut());
        // SAFETY: each function has the type that HDF5's header gives it, and each pointer is to a live variable.
        let reporter = unsafe {
            (library.functions.H5Eauto_is_v2)(DEFAULT, &mut is_second);
            if is_second == 0 {
                let mut function = None;
                let get =
                    library.symbols.own::<unsafe extern "C" fn(*mut _, *mut _) -> c_int>(c"H5Eget_auto1");
                get.inspect(|get| _ = get(&raw mut function, &raw mut state));
                Reporter::First(function)
            } else {
                let mut function = None;
                let get = library
                    .symbols
                    .own::<unsafe extern "C" fn(Hid, *mut _, *mut _) -> c_int>(c"H5Eget_auto2");
                get.inspect(|get| _ = get(DEFAULT, &raw mut function, &raw mut state));
                Reporter::Second(function)
            }
        };
        let quiet = Self { library, reporter, state };
        quiet.switch(false);
        quiet
    }

    fn switch(&self, is_on: bool) {
        let symbols = self.library.symbols;
        // SAFETY: each function has the type that HDF5's header gives it, and gets the program's own reporter.
        unsafe {
            match self.reporter {
                Reporter::First(None) | Reporter::Second(None) => {}
                Reporter::First(function) => {
                    let set = symbols.own::<unsafe extern "C" fn(_, _) -> c_int>(c"H5Eset_auto1");
                    set.inspect(|set| _ = set(function.filter(|_| is_on), self.state));
                }
                Reporter::Second(function) => {
                    let set = symbols.own::<unsafe extern "C" fn(Hid, _, _) -> c_int>(c"H5Eset_auto2");
                    set.inspect(|set| _ = set(DEFAULT, function.filter(|_| is_on), self.state));
                }
            }
        }
    }

    /// Ends the quiet, and fails as HDF5's `function` would: `error` is left on the stack, and is reported as
    /// the program has asked. Any later call of HDF5 clears the stack.
    pub fn fail(self, function: &'static std::ffi::CStr, error: &Error) {
        type Push = unsafe extern "C" fn(
            Hid,
            *const c_char,
            *const c_char,
            c_uint,
            Hid,
            Hid,
            Hid,
            *const c_char,
            ...
        ) -> c_int;
        let quiet = std::mem::ManuallyDrop::new(self);
        let library = quiet.library;
        let cause = if function.to_bytes().starts_with(b"H5Dcreate") {
            c"H5E_CANTCREATE_g"
        } else if function.to_bytes()[3..].starts_with(b"read") {
            c"H5E_READERROR_g"
        } else {
            c"H5E_WRITEERROR_g"
        };
        let [class, major, minor] =
            [c"H5E_ERR_CLS_g", c"H5E_DATASET_g", cause].map(|name| library.predefined(name));
        let message = CString::new(format!("gpuwrite: {error}").replace('\0', " ")).unwrap_or_default();
        quiet.switch(true);
        // SAFETY: the functions have the types that HDF5's header gives them. The two names are static, as HDF5
        // needs, and the format takes one C string.
        unsafe {
            let clear = library.symbols.own::<unsafe extern "C" fn(Hid) -> c_int>(c"H5Eclear2");
            clear.inspect(|clear| _ = clear(DEFAULT));
            if let Some(push) = library.symbols.own::<Push>(c"H5Epush2") {
                let source = c"libgpuwrite_hdf5.so".as_ptr();
                push(
                    DEFAULT,
                    source,
                    function.as_ptr(),
                    0,
                    class,
                    major,
                    minor,
                    c"%s".as_ptr(),
                    message.as_ptr(),
                );
            }
            match quiet.reporter {
                Reporter::First(Some(report)) => _ = report(quiet.state),
                Reporter::Second(Some(report)) => _ = report(DEFAULT, quiet.state),
                _ => {}
            }
        }
    }
}

impl Drop for Quiet<'_> {
    fn drop(&mut self) {
        self.switch(true);
        // This call succeeds, and so clears whatever our own calls have left on the stack.
        self.library.is_valid(DEFAULT);
    }
}
