//! Detects a program that was built with another MPI than this library.
//!
//! Such a program links and starts, with both MPIs loaded. This library's calls would then pass the handles
//! of its own MPI to the program's MPI, which would crash.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use gpuwrite::{Error, ErrorKind, Result};

/// Every MPI gives this function the same signature, and allows it before `MPI_Init`.
const GET_VERSION: &CStr = c"MPI_Get_library_version";
type GetVersion = unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int;

/// Fails if the program's MPI and ours have different binary interfaces.
pub fn check_same_mpi() -> Result<()> {
    let (Some(programs), Some(ours)) = (version_in(libc::RTLD_DEFAULT), linked_version()) else {
        return Ok(());
    };
    if has_open_mpis_interface(&programs) == has_open_mpis_interface(&ours) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Communication,
        format!(
            "this program uses {programs}, but libgpuwrite was built with {ours}; build both with one MPI"
        ),
    ))
}

/// Returns whether an MPI has Open MPI's binary interface. The other MPIs (MPICH, MVAPICH, Intel MPI and
/// Cray MPICH) share MPICH's interface, and may be mixed.
fn has_open_mpis_interface(version: &str) -> bool {
    version.contains("Open MPI") || version.contains("Spectrum MPI")
}

/// Returns the version of the MPI that this library names as its dependency.
fn linked_version() -> Option<String> {
    let mut library = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `library` if it succeeds. The handle is of this library, which stays loaded.
    unsafe {
        if libc::dladdr(linked_version as *const c_void, library.as_mut_ptr()) == 0 {
            return None;
        }
        let handle = libc::dlopen(library.assume_init().dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return None;
        }
        let version = version_in(handle);
        libc::dlclose(handle);
        version
    }
}

/// Returns the name and version of the first MPI that `dlsym` finds through `handle`.
fn version_in(handle: *mut c_void) -> Option<String> {
    // The longest text that this call may write differs between MPIs. MPICH's limit is the largest.
    const LONGEST_VERSION: usize = 8192;
    let mut text = vec![0u8; LONGEST_VERSION];
    let mut length = 0;
    // SAFETY: the handle is live or `RTLD_DEFAULT`, the symbol has this signature, and `text` is long enough.
    unsafe {
        let symbol = libc::dlsym(handle, GET_VERSION.as_ptr());
        let get_version = std::mem::transmute::<*mut c_void, Option<GetVersion>>(symbol)?;
        if get_version(text.as_mut_ptr().cast(), &mut length) != 0 {
            return None;
        }
    }
    let text = String::from_utf8_lossy(&text);
    let first_part = text.split([',', '\n', '\0']).next()?;
    Some(first_part.split_whitespace().collect::<Vec<_>>().join(" "))
}
