//! Bypasses a host's caches of a shared file system.
//!
//! An NFS or FUSE client remembers for up to a minute that a name was missing, which file a name led to, how
//! long a file was and what its pages held. Whatever another host may have changed is therefore looked up
//! through this module. On a file system whose caches are coherent, these calls do nothing extra.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, AtFlags, CWD, Mode, OFlags, StatFs, StatxFlags};

/// The magic numbers of ext4, XFS, Btrfs, ZFS, tmpfs, overlayfs, Lustre and GPFS.
const COHERENT: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630, 0x0bd0_0bd0, 0x4750_4653];
const NFS: u32 = 0x6969;

/// How a file system's client caches what other hosts can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    /// Every lookup and read shows the present state.
    Coherent,
    /// A name is trusted until the client notices that its directory has changed, as in NFS.
    ByDirectory,
    /// Each name is trusted until its own timeout, as in FUSE. An unknown file system is treated so too.
    ByName,
}

impl Caching {
    fn from(found: rustix::io::Result<StatFs>) -> Self {
        match found.map(|found| found.f_type as u32) {
            Ok(magic) if COHERENT.contains(&magic) => Self::Coherent,
            Ok(NFS) => Self::ByDirectory,
            _ => Self::ByName,
        }
    }

    pub fn of(file: &File) -> Self {
        Self::from(rustix::fs::fstatfs(file))
    }

    pub fn at(directory: &Path) -> Self {
        Self::from(rustix::fs::statfs(directory))
    }

    pub fn can_be_stale(self) -> bool {
        self != Self::Coherent
    }

    /// Does the first half of a fresh lookup, which serves all names in `directory`.
    pub fn revalidate_directory(self, directory: &Path) {
        if self.can_be_stale() {
            fetch_attributes(CWD, directory);
        }
    }

    /// Does the second half of a fresh lookup, for one name.
    pub fn revalidate_name(self, path: &Path) {
        self.revalidate_name_at(CWD, path);
    }

    /// Makes the kernel ask the server about `path`, which it does before it creates a name. A hard link to a
    /// directory gets that far and then always fails, so nothing is ever created.
    fn revalidate_name_at(self, start: BorrowedFd<'_>, path: &Path) {
        if self == Self::ByName {
            let _ = rustix::fs::linkat(CWD, "/", start, path, AtFlags::empty());
        }
    }

    /// Returns the present size of the file at `path`, whose directory must have been revalidated.
    pub fn size(self, path: &Path) -> io::Result<u64> {
        self.revalidate_name(path);
        if self.can_be_stale() {
            fetch_attributes(CWD, path);
        }
        Ok(path.metadata()?.len())
    }

    /// Looks up each part of `path` anew, from the top down.
    fn revalidate_path(self, start: BorrowedFd<'_>, path: &Path) {
        if !self.can_be_stale() {
            return;
        }
        let parts = Vec::from_iter(path.ancestors());
        for pair in parts.windows(2).rev() {
            fetch_attributes(start, pair[1]);
            self.revalidate_name_at(start, pair[0]);
        }
    }

    /// Keeps reads of `file` from caching neighbouring pages, which another host may not have written yet.
    pub fn forbid_readahead(self, file: &File) {
        if self.can_be_stale() {
            let _ = rustix::fs::fadvise(file, 0, None, Advice::Random);
        }
    }

    /// Makes the next read of `file` ask the server for its size and its pages.
    pub fn revalidate_contents(self, file: &File) {
        if self.can_be_stale() {
            fetch_attributes(file.as_fd(), Path::new(""));
            // The kernel keeps any pages that are not written back yet, but those hold this host's own
            // writes.
            let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
        }
    }
}

/// Fetches the attributes of `path` from the server. A failure is left for the next call to report.
fn fetch_attributes(start: BorrowedFd<'_>, path: &Path) {
    let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
    let _ = rustix::fs::statx(start, path, flags, StatxFlags::BASIC_STATS);
}

/// Makes this host's next use of `path` find what the file server has there now, also behind a symbolic link.
/// NFS and FUSE clients otherwise trust what they last saw, even that a name was missing, for up to a minute.
pub fn look_up(path: &Path) {
    const MOST_LINKS: usize = 40;
    let Ok(mut path) = std::path::absolute(path) else { return };
    for _ in 0..MOST_LINKS {
        let nearest = path.ancestors().skip(1).map(rustix::fs::statfs).find(Result::is_ok);
        nearest.map_or(Caching::ByName, Caching::from).revalidate_path(CWD, &path);
        let Ok(link) = path.read_link() else { return };
        path.pop();
        path.push(link);
    }
}

/// Does what [`look_up`] does, but only for the last component of `path`. The directory must have been looked
/// up already.
pub(crate) fn look_up_name(path: &Path) {
    let Some(directory) = path.parent() else { return };
    let caching = Caching::at(directory);
    caching.revalidate_directory(directory);
    caching.revalidate_name(path);
}

/// Reads a small file whose directory has been looked up already. Such a file is replaced, never changed.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    look_up_name(path);
    std::fs::read(path)
}

/// Returns whether anything is at `path` now. The directory must have been looked up already.
pub(crate) fn exists(path: &Path) -> bool {
    look_up_name(path);
    path.exists()
}

/// Returns the inode number of what is at `path` now. Unlike `metadata`, this function does not wait for the
/// file's write-back.
pub(crate) fn inode(path: &Path) -> io::Result<u64> {
    look_up(path);
    Ok(rustix::fs::statx(CWD, path, AtFlags::STATX_FORCE_SYNC, StatxFlags::INO)?.stx_ino)
}

/// Returns the present number of hard links to an open file, without waiting for the file's write-back.
pub(super) fn link_count(file: &File) -> io::Result<u32> {
    let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
    Ok(rustix::fs::statx(file, "", flags, StatxFlags::NLINK)?.stx_nlink)
}

/// Returns the present metadata of what is at `path`.
pub(crate) fn metadata(path: &Path) -> io::Result<Metadata> {
    look_up(path);
    fetch_attributes(CWD, path);
    path.metadata()
}

/// Returns the present metadata of an open file.
pub fn metadata_of(file: &File) -> io::Result<Metadata> {
    if Caching::of(file).can_be_stale() {
        fetch_attributes(file.as_fd(), Path::new(""));
    }
    file.metadata()
}

/// Makes the next reads of an open file find what it holds now.
pub fn refresh(file: &File) {
    Caching::of(file).revalidate_contents(file);
}

/// Fills `buffer` from `address` with bytes that another host has written and synced.
///
/// FUSE discards the server's answer about a file's size if another thread has written to the file, or asked
/// about it, in the meantime. So a file that seems too short is refreshed and read again, for a while.
pub(crate) fn read_exact_at(file: &File, buffer: &mut [u8], address: u64) -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(5);
    const PAUSE: Duration = Duration::from_millis(1);
    let started = Instant::now();
    loop {
        let read = file.read_exact_at(buffer, address);
        let is_short = read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
        if !is_short || !Caching::of(file).can_be_stale() || started.elapsed() > PATIENCE {
            return read;
        }
        std::thread::sleep(PAUSE);
        refresh(file);
    }
}

/// Opens the file that is at `path` now, so that reads find its present contents. If the file is a pipe, the
/// call does not wait for a writer.
pub fn open(path: &Path) -> io::Result<File> {
    look_up(path);
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).inspect(refresh)
}

/// Opens `path`, which is relative to an open directory, so that reads find the file's present contents.
pub(crate) fn open_in(directory: &File, path: &Path) -> io::Result<File> {
    let caching = Caching::of(directory);
    caching.revalidate_path(directory.as_fd(), path);
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(directory, path, flags, Mode::empty())?);
    caching.revalidate_contents(&file);
    Ok(file)
}
