//! GPUDirect Storage: NVIDIA's cuFile moves bytes between a file and the device. cuFile is loaded at run
//! time, and whatever it cannot do, the caller has to do through the host.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use rustix::fs::{Mode, OFlags};

use super::{Context, DeviceBuffer};

/// The environment variable that names the library, or its folder. If it is set, no other place is tried.
const VARIABLE: &str = "GPUWRITE_CUFILE";

/// The version of cuFile in CUDA 12.2. Earlier versions refuse a file that was opened without `O_DIRECT`.
const FIRST_WITHOUT_O_DIRECT: c_int = 1070;

#[repr(C)]
struct CufileStatus {
    of_cufile: c_int,
    of_cuda: c_int,
}

#[repr(C)]
struct Descriptor {
    kind: c_int,
    /// A union of a pointer and, in its low half, a file descriptor.
    handle: u64,
    operations: *const c_void,
}

/// The type of `cuFileRead` and `cuFileWrite`. They take the handle, the buffer, the number of bytes, the
/// offset in the file, and the offset in the buffer.
type ReadOrWrite = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, i64, i64) -> isize;

struct Library {
    open_driver: unsafe extern "C" fn() -> CufileStatus,
    register: unsafe extern "C" fn(*mut *mut c_void, *mut Descriptor) -> CufileStatus,
    deregister: unsafe extern "C" fn(*mut c_void),
    read: ReadOrWrite,
    write: ReadOrWrite,
    version: Option<c_int>,
    path: PathBuf,
}

impl Library {
    fn get() -> Result<&'static Self, &'static String> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let wheels = ["nvidia/cu13/lib", "nvidia/cufile/lib"];
        LOADED.get_or_init(|| nvcomp_sys::find("libcufile.so.0", VARIABLE, &wheels, Self::load)).as_ref()
    }

    fn load(path: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        // SAFETY: cuFile does nothing until its driver is opened. It is never unloaded, so its functions
        // stay valid, and their types have been the same since its first version.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path)?));
            let get_version =
                library.get::<unsafe extern "C" fn(*mut c_int) -> CufileStatus>("cuFileGetVersion");
            let mut version = 0;
            Ok(Self {
                open_driver: *library.get("cuFileDriverOpen")?,
                register: *library.get("cuFileHandleRegister")?,
                deregister: *library.get("cuFileHandleDeregister")?,
                read: *library.get("cuFileRead")?,
                write: *library.get("cuFileWrite")?,
                version: get_version.is_ok_and(|get| get(&mut version).of_cufile == 0).then_some(version),
                path: path.to_owned(),
            })
        }
    }
}

impl CufileStatus {
    /// Turns a failure into a message, in which `action` completes "cuFile cannot ...".
    fn check(self, action: &str) -> Result<(), String> {
        match self.of_cufile {
            0 => Ok(()),
            error => Err(format!("cuFile cannot {action} (its error {error}, and CUDA's {})", self.of_cuda)),
        }
    }
}

/// Returns cuFile's version and path, or why it cannot be loaded.
pub(crate) fn describe_cufile() -> String {
    match Library::get() {
        Ok(library) => {
            let version = library.version.map(|number| format!("{}.{}, ", number / 1000, number % 1000 / 10));
            let mode = match Path::new("/proc/driver/nvidia-fs").exists() {
                true => "the nvidia-fs module is loaded",
                false => "without the nvidia-fs module, it usually goes through the host",
            };
            format!("{}from {}; {mode}", version.unwrap_or_default(), library.path.display())
        }
        Err(fault) => {
            format!("none, and only io = \"cufile\" uses it: {fault}; {VARIABLE} can give its path")
        }
    }
}

/// Warns, once in a process, that cuFile was asked for and is not used.
pub(crate) fn do_without_cufile(why: &str) {
    static SAID: Once = Once::new();
    SAID.call_once(|| log::warn!("io = \"cufile\" falls back to ordinary reads and writes: {why}"));
}

/// Opens the same file again with `O_DIRECT`. Setting that flag on `file` would break its other users'
/// writes, which are not aligned.
fn reopen_unbuffered(file: &File) -> rustix::io::Result<File> {
    let access = rustix::fs::fcntl_getfl(file)? & OFlags::RWMODE;
    let name = format!("/proc/self/fd/{}", file.as_raw_fd());
    rustix::fs::open(name, access | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty()).map(File::from)
}

/// A file that cuFile has accepted.
pub(crate) struct DirectFile<'a> {
    library: &'static Library,
    context: &'a Context,
    file: &'a File,
    /// The descriptor that cuFile was given, if `file` had to be opened again with `O_DIRECT`.
    _reopened: Option<File>,
    handle: *mut c_void,
}

// SAFETY: cuFile's handles may be used from many threads at once.
unsafe impl Sync for DirectFile<'_> {}

impl<'a> DirectFile<'a> {
    pub fn new(context: &'a Context, file: &'a File) -> Option<Self> {
        let opened = context.run(|| Ok(Self::register(context, file)));
        opened.ok()?.inspect_err(|why| do_without_cufile(why)).ok()
    }

    fn register(context: &'a Context, file: &'a File) -> Result<Self, String> {
        const FILE_DESCRIPTOR: c_int = 1;
        static OPENED: OnceLock<Result<(), String>> = OnceLock::new();
        let library = Library::get().map_err(|fault| format!("cuFile is not installed ({fault})"))?;
        // SAFETY: the function takes no arguments. The host program may be using cuFile's driver too, so the
        // driver is never closed.
        OPENED.get_or_init(|| unsafe { (library.open_driver)() }.check("start")).clone()?;
        // The oldest versions of cuFile cannot report their version.
        let reopened = match library.version {
            Some(FIRST_WITHOUT_O_DIRECT..) => None,
            _ => Some(reopen_unbuffered(file).map_err(|why| {
                format!(
                    "cuFile before CUDA 12.2 needs O_DIRECT, with which this file cannot be opened ({why})"
                )
            })?),
        };
        let mut descriptor = Descriptor {
            kind: FILE_DESCRIPTOR,
            handle: reopened.as_ref().unwrap_or(file).as_raw_fd() as u64,
            operations: std::ptr::null(),
        };
        let mut handle = std::ptr::null_mut();
        // SAFETY: both arguments point to live values, and the file stays open for as long as the handle.
        unsafe { (library.register)(&mut handle, &mut descriptor) }
            .check("use this file or its file system")?;
        Ok(Self { library, context, file, _reopened: reopened, handle })
    }

    /// Fills `range` of `buffer` from `address`, and returns whether that has succeeded.
    pub fn read_into(&self, address: u64, buffer: &DeviceBuffer, range: Range<u64>) -> bool {
        // A file that is too short is damaged, which is left for the ordinary read to report.
        let end = address.saturating_add(range.end - range.start);
        self.file.metadata().is_ok_and(|file| end <= file.len())
            && self.transfer(self.library.read, "read", address, buffer, range)
    }

    /// Writes `range` of `buffer` at `address`, and returns whether that has succeeded.
    pub fn write_from(&self, address: u64, buffer: &DeviceBuffer, range: Range<u64>) -> bool {
        self.transfer(self.library.write, "write", address, buffer, range)
    }

    /// Returns whether all bytes were moved.
    fn transfer(
        &self,
        function: ReadOrWrite,
        verb: &str,
        mut address: u64,
        buffer: &DeviceBuffer,
        mut range: Range<u64>,
    ) -> bool {
        while !range.is_empty() {
            let (base, bytes) = (buffer.address() as *mut c_void, (range.end - range.start) as usize);
            let offset = buffer.span(range.start, bytes) - buffer.address();
            // SAFETY: the span is inside the buffer. No Rust reference points into device memory, so a
            // kernel that uses the span at the same time can only get or leave the wrong bytes.
            let call = || Ok(unsafe { function(self.handle, base, bytes, address as i64, offset as i64) });
            let moved = self.context.run(call).unwrap_or(-1);
            if moved <= 0 {
                do_without_cufile(&format!("cuFile cannot {verb} this file (it returns {moved})"));
                return false;
            }
            (address, range.start) = (address + moved as u64, range.start + moved as u64);
        }
        true
    }
}

impl Drop for DirectFile<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        let _ = self.context.run(|| unsafe {
            (self.library.deregister)(self.handle);
            Ok(())
        });
    }
}
