//! Raw calls for Lustre's layouts.
//!
//! Lustre shows a file's layout, and a folder's default layout, as the extended attribute `lustre.lov`.
//! Layouts are read and copied through that attribute, as `tar --xattrs` does. New layouts are made by
//! Lustre's own library, which is loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_ulonglong};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::calls::check;

const LAYOUT_ATTRIBUTE: &CStr = c"lustre.lov";

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Returns the layout of `path`, or None if `path` is missing or is not on Lustre.
pub(crate) fn layout_of_path(path: &Path) -> Option<Vec<u8>> {
    let name = c_path(path).ok()?;
    // SAFETY: both names end in NUL, and the call writes at most `value.len()` bytes.
    read_layout(|value| unsafe {
        libc::getxattr(name.as_ptr(), LAYOUT_ATTRIBUTE.as_ptr(), value.as_mut_ptr().cast(), value.len())
    })
}

pub(crate) fn layout_of_file(file: &File) -> Option<Vec<u8>> {
    // SAFETY: the file is open, the name ends in NUL, and the call writes at most `value.len()` bytes.
    read_layout(|value| unsafe {
        libc::fgetxattr(file.as_raw_fd(), LAYOUT_ATTRIBUTE.as_ptr(), value.as_mut_ptr().cast(), value.len())
    })
}

fn read_layout(get_attribute: impl FnOnce(&mut [u8]) -> isize) -> Option<Vec<u8>> {
    const LONGEST_ATTRIBUTE: usize = 64 << 10;
    let mut value = vec![0; LONGEST_ATTRIBUTE];
    let length = usize::try_from(get_attribute(&mut value)).ok()?;
    value.truncate(length);
    Some(value)
}

/// Gives `layout` to a folder, or to a file that has never been opened for writing.
pub(crate) fn set_layout(path: &Path, layout: &[u8]) -> io::Result<()> {
    let name = c_path(path)?;
    // SAFETY: both names end in NUL, and the call reads only the layout's bytes.
    check(unsafe {
        libc::setxattr(name.as_ptr(), LAYOUT_ATTRIBUTE.as_ptr(), layout.as_ptr().cast(), layout.len(), 0)
    })
}

/// Creates a file with `count` stripes of `size` bytes, and opens it for reading and writing.
pub(crate) fn create_striped(path: &Path, mode: u32, size: u64, count: i32) -> io::Result<File> {
    // The function takes the name, flags and mode, and then the stripes' size, first server, count and
    // pattern.
    type OpenFile =
        unsafe extern "C" fn(*const c_char, c_int, c_int, c_ulonglong, c_int, c_int, c_int) -> c_int;
    const FLAGS: c_int = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC;
    const ANY_SERVER: c_int = -1;
    const DEFAULT_PATTERN: c_int = 0;
    let name = c_path(path)?;
    // SAFETY: these are Lustre's library and the signatures in its header. The name ends in NUL.
    let descriptor = unsafe {
        let library = (libloading::Library::new("liblustreapi.so.1"))
            .or_else(|_| libloading::Library::new("liblustreapi.so"))
            .map_err(|_| io::Error::other("Lustre's library, liblustreapi.so, is not installed here"))?;
        // Without this call, the library would print its errors.
        if let Ok(set_level) = library.get::<unsafe extern "C" fn(c_int)>(b"llapi_msg_set_level") {
            set_level(0);
        }
        let open = library.get::<OpenFile>(b"llapi_file_open").map_err(io::Error::other)?;
        open(name.as_ptr(), FLAGS, mode as c_int, size, ANY_SERVER, count, DEFAULT_PATTERN)
    };
    if descriptor < 0 {
        let cause = io::Error::from_raw_os_error(-descriptor);
        return Err(io::Error::new(cause.kind(), format!("Lustre refused, or it is not on Lustre: {cause}")));
    }
    // SAFETY: the library has just opened this descriptor, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}
