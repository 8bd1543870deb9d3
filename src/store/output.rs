//! The output's name. A new file is written under another name beside it, and renamed at its first
//! commit.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;
use tempfile::TempPath;

use super::lock::Lock;
use super::{FileOptions, Mode, stripes, zarr};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Output {
    /// Until the file has its name. Dropping it deletes the file, which must be before the lock goes.
    temporary: Option<TempPath>,
    /// Where the portions of large chunks wait, if there are any. It is deleted likewise.
    pub portions: TempPath,
    target: PathBuf,
    replaces: bool,
    lock: Option<Lock>,
}

pub(super) fn exists() -> Error {
    Error::new(
        ErrorKind::Exists,
        "the file exists; set mode = \"overwrite\" to replace it or \"append\" to continue it, or choose another path",
    )
}

pub(super) fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut target = std::path::absolute(path).map_err(|error| Error::io("use this path", error))?;
    for _ in 0..40 {
        let Ok(link) = fs::read_link(&target) else { break };
        target = target.parent().unwrap_or(&target).join(link);
    }
    Ok(target)
}

/// Where the file will be: `path`, or what it links to. Fails if `mode` forbids writing there.
pub(crate) fn check_target(path: &Path, mode: Mode) -> Result<PathBuf> {
    if zarr::is_zarr(path) {
        return zarr::check_target(path, mode);
    }
    let target = follow_links(path)?;
    let directory = target.parent().unwrap_or(&target);
    match fs::metadata(&target) {
        Ok(found) if !found.is_file() => {
            Err(Error::invalid("this is a directory or a device; give the path of a file"))
        }
        Ok(_) if mode == Mode::Create => Err(exists()),
        Ok(_) => Ok(target),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("use this path", error)),
        Err(_) if directory.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/") => Ok(target),
        Err(_) => Err(Error::io("create the file", "its directory does not exist; create that first")),
    }
}

/// A name beside `target`: short enough for any file system, and without the colon that MPI-IO
/// takes for the end of a prefix.
pub(super) fn beside(target: &Path, suffix: &str) -> PathBuf {
    let bytes = target.file_name().unwrap_or_default().as_encoded_bytes();
    let mut name = String::from_utf8_lossy(bytes).replace(':', "_");
    if name.len() > 200 || name.as_bytes() != bytes {
        name = format!("{}-{:08x}", name.chars().take(48).collect::<String>(), libdeflater::crc32(bytes));
    }
    target.with_file_name(format!("{name}.gpuwrite-{suffix}"))
}

/// Where a job that writes `path` keeps what is unfinished. It starts by removing that.
pub(crate) fn unfinished(path: &Path) -> Result<PathBuf> {
    Ok(beside(&follow_links(&path.components().collect::<PathBuf>())?, "partial"))
}

impl Output {
    /// Takes the name for this job, and removes any unfinished file that a dead one has left.
    pub fn claim(path: &Path, mode: Mode) -> Result<Self> {
        let target = check_target(path, if mode == Mode::Create { Mode::Overwrite } else { mode })?;
        let lock = Lock::take(beside(&target, "lock"))?;
        check_target(path, mode)?;
        File::open(&target).map_or(Ok(()), |old| keep_other_writers_out(&old))?;
        if lock.is_some() {
            let _ = fs::remove_file(beside(&target, "partial"));
        }
        let suffix =
            if lock.is_some() { "portions".into() } else { format!("portions-{:08x}", fastrand::u32(..)) };
        let portions = TempPath::try_from_path(beside(&target, &suffix))
            .map_err(|error| Error::io("use this path", error))?;
        let _ = fs::remove_file(&portions);
        Ok(Self { temporary: None, portions, target, replaces: mode == Mode::Overwrite, lock })
    }

    /// Opens the file that has the name, if there is one.
    pub fn open_existing(&self) -> Result<Option<File>> {
        let file = match File::options().read(true).write(true).open(&self.target) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| Error::io("open the file", error))?,
        };
        keep_other_writers_out(&file).map(|()| Some(file))
    }

    pub fn create(&mut self, options: &FileOptions) -> Result<File> {
        let is_alone = self.lock.is_some();
        let suffix = if is_alone { "partial".into() } else { format!("partial-{:08x}", fastrand::u32(..)) };
        let path = beside(&self.target, &suffix);
        let is_striped = stripes::create(&path, options);
        let opened = File::options().read(true).write(true).create_new(!is_striped).open(&path);
        let file = opened.map_err(|error| Error::io("create the file", error))?;
        self.temporary =
            Some(TempPath::try_from_path(path).map_err(|error| Error::io("use this path", error))?);
        if let Ok(old) = fs::metadata(&self.target) {
            // What replaces a private file must not be readable by all. Every rank still has to open it.
            let mode = std::os::unix::fs::PermissionsExt::mode(&old.permissions()) | 0o600;
            let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
        }
        keep_other_writers_out(&file).map(|()| file)
    }

    /// Where the file is now.
    pub fn path(&self) -> &Path {
        self.temporary.as_deref().unwrap_or(&self.target)
    }

    pub fn lock_path(&self) -> Option<&Path> {
        self.lock.as_ref().map(Lock::path)
    }

    /// Whether readers can find the file.
    pub fn is_seen(&self) -> bool {
        self.temporary.is_none()
    }

    /// Gives the file its name, unless it has it.
    pub fn publish(&mut self, sync: bool) -> Result<()> {
        let Some(temporary) = self.temporary.take() else { return Ok(()) };
        let renamed = match self.replaces {
            true => temporary.persist(&self.target),
            false => temporary.persist_noclobber(&self.target).or_else(|refused| {
                // Some file systems can neither link nor rename without replacing.
                if self.target.exists() { Err(refused) } else { refused.path.persist(&self.target) }
            }),
        };
        renamed.map_err(|refused| match refused.error.kind() {
            io::ErrorKind::AlreadyExists => exists(),
            _ => Error::io("give the file its name", refused.error),
        })?;
        self.target.parent().filter(|_| sync).map_or(Ok(()), sync_directory)
    }
}

pub(super) fn sync_directory(path: &Path) -> Result<()> {
    match File::open(path).map_or(Ok(()), |directory| directory.sync_all()) {
        // Some file systems have no such thing.
        Err(error) if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTSUP)) => {
            Err(Error::io("sync the file's directory", error))
        }
        _ => Ok(()),
    }
}

/// Takes the lock that HDF5 takes for reading, which lets its readers in and keeps its writers out.
fn keep_other_writers_out(file: &File) -> Result<()> {
    match rustix::fs::flock(file, FlockOperation::NonBlockingLockShared) {
        Err(rustix::io::Errno::WOULDBLOCK) => {
            Err(Error::new(ErrorKind::Busy, "another program has the file open for writing; close it there"))
        }
        _ => Ok(()),
    }
}

/// Reports what closing finds: NFS and Lustre may tell of a full disk only now.
pub(super) fn close(file: File) -> Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(Error::io("close the file", io::Error::last_os_error())),
    }
}

/// The same for another descriptor of `file`.
pub(super) fn check_close(file: &File) -> Result<()> {
    close(file.try_clone().map_err(|error| Error::io("close the file", error))?)
}
