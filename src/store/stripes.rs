//! Lustre striping, through its own library, which is loaded at run time.

use std::ffi::{CString, c_char, c_int, c_ulonglong};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::FileOptions;
use crate::error::{Error, Result};

const LUSTRE_MAGIC: i64 = 0x0bd0_0bd0;
const STRIPE_UNIT: u64 = 64 << 10;
const MOST_STRIPES: i32 = 2000;

type CreateFile = unsafe extern "C" fn(*const c_char, c_ulonglong, c_int, c_int, c_int) -> c_int;

pub(crate) fn check(options: &FileOptions) -> Result<()> {
    if options.stripe_count.is_some_and(|count| !(1..=MOST_STRIPES).contains(&count) && count != -1) {
        return Err(Error::invalid(format!("stripe_count must be from 1 to {MOST_STRIPES}, or -1 for all")));
    }
    if options.stripe_size.is_some_and(|size| size == 0 || size % STRIPE_UNIT != 0 || size >= 1 << 32) {
        return Err(Error::invalid("stripe_size must be a multiple of 64 KiB, and under 4 GiB"));
    }
    Ok(())
}

/// Creates an empty file with the stripes that `options` ask for. Returns whether it did.
pub(super) fn create(path: &Path, options: &FileOptions) -> bool {
    if options.stripe_count.is_none() && options.stripe_size.is_none() {
        return false;
    }
    let created = call_lustre(path, options.stripe_size.unwrap_or(0), options.stripe_count.unwrap_or(0));
    if let Err(why) = &created {
        log::warn!("the file keeps its directory's striping: {why}");
        // Where it is not on Lustre, the library finds that out after making the file.
        let _ = std::fs::remove_file(path);
    }
    created.is_ok()
}

fn call_lustre(path: &Path, size: u64, count: i32) -> Result<(), String> {
    const ANY_SERVER: c_int = -1;
    const DEFAULT_PATTERN: c_int = 0;
    let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: these are Lustre's library and the signatures in its header. The name ends in NUL.
    let status = unsafe {
        let library = (libloading::Library::new("liblustreapi.so.1"))
            .or_else(|_| libloading::Library::new("liblustreapi.so"))
            .map_err(|_| "Lustre's library, liblustreapi.so, is not installed here")?;
        // It would print its errors.
        if let Ok(set_level) = library.get::<unsafe extern "C" fn(c_int)>(b"llapi_msg_set_level") {
            set_level(0);
        }
        let create = library.get::<CreateFile>(b"llapi_file_create").map_err(|error| error.to_string())?;
        create(name.as_ptr(), size, ANY_SERVER, count, DEFAULT_PATTERN)
    };
    match status {
        0 => Ok(()),
        _ => Err(format!(
            "Lustre refused, or it is not on Lustre: {}",
            std::io::Error::from_raw_os_error(-status)
        )),
    }
}

/// What large writes should be aligned to, so that no two ranks write to one stripe.
pub(super) fn size(file: &File, options: &FileOptions) -> Option<u64> {
    #[allow(clippy::useless_conversion, reason = "its type differs between systems")]
    let on_lustre = || rustix::fs::fstatfs(file).is_ok_and(|found| i64::from(found.f_type) == LUSTRE_MAGIC);
    // Lustre gives a multiple of the stripe size as the best size for I/O.
    options.stripe_size.or_else(|| on_lustre().then(|| Some(file.metadata().ok()?.blksize()))?)
}
