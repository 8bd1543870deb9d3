//! Lustre striping: the layout that a new file gets, and the stripe size to which writes are aligned.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, mknodat};

use super::FileOptions;
use crate::error::{Error, Result};
use crate::system::lustre;

const STRIPE_UNIT: u64 = 64 << 10;
const MOST_STRIPES: i32 = 2000;
/// The mode of a new file, before the umask or the folder's default ACL narrows it.
const NEW_FILE_MODE: u32 = 0o666;

pub fn check(count: Option<i32>, size: Option<u64>) -> Result<()> {
    if count.is_some_and(|count| !(1..=MOST_STRIPES).contains(&count) && count != -1) {
        return Err(Error::invalid(format!("stripe_count must be from 1 to {MOST_STRIPES}, or -1 for all")));
    }
    if size.is_some_and(|size| size == 0 || size % STRIPE_UNIT != 0 || size >= 1 << 32) {
        return Err(Error::invalid("stripe_size must be a multiple of 64 KiB, and under 4 GiB"));
    }
    Ok(())
}

/// A stripe size and count. Zero stands for the file system's default, and a count of -1 for all servers.
#[derive(Clone, Copy, Default)]
struct Striping {
    size: u64,
    count: i32,
}

/// The value of `lustre.lov`: a `lov_user_md` or a `lov_comp_md_v1` of Lustre's `lustre_user.h`.
struct LustreLayout(Vec<u8>);

impl LustreLayout {
    /// Returns the layout of `path`, or None if `path` is missing or is not on Lustre.
    fn of_path(path: &Path) -> Option<Self> {
        lustre::layout_of_path(path).map(Self)
    }

    fn field<T: bytemuck::Pod>(&self, offset: usize) -> Option<T> {
        self.0.get(offset..offset + size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// Returns the stripe size and count. Of a progressive layout's several components, the last one counts,
    /// because most of a large file lies there.
    fn striping(&self) -> Option<Striping> {
        const COMPOSITE: u32 = 0x0bd6_0bd0;
        const HEADER_BYTES: usize = 32;
        const ENTRY_BYTES: usize = 48;
        // A component with this flag only reserves space for the component before it to grow into.
        const EXTENSION_FLAG: u32 = 0x40;
        if self.field::<u32>(0)? != COMPOSITE {
            return self.plain_striping(0);
        }
        for index in (0..usize::from(self.field::<u16>(14)?)).rev() {
            let entry = HEADER_BYTES + index * ENTRY_BYTES;
            let flags: u32 = self.field(entry + 4)?;
            let start: u32 = self.field(entry + 24)?;
            if flags & EXTENSION_FLAG == 0 {
                return self.plain_striping(start as usize);
            }
        }
        None
    }

    /// Reads the `lov_user_md` at `start`.
    fn plain_striping(&self, start: usize) -> Option<Striping> {
        // These are the plain layout, the layout with a pool, and the layout with a list of servers.
        const MAGICS: [u32; 3] = [0x0bd1_0bd0, 0x0bd3_0bd0, 0x0bd5_0bd0];
        let magic: u32 = self.field(start)?;
        let size: u32 = self.field(start + 24)?;
        let count: i16 = self.field(start + 28)?;
        MAGICS.contains(&magic).then_some(Striping { size: size.into(), count: count.into() })
    }
}

/// Returns whether `path` is an empty file on Lustre, as `lfs setstripe` creates. Such a file only asks for a
/// layout, so it does not count as an existing output.
pub(crate) fn is_placeholder(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() == 0)
        && LustreLayout::of_path(path).is_some()
}

/// Creates the file `path`, which must not exist, and opens it for reading and writing.
///
/// The file will later be renamed to `target`. Any part of the layout that `options` do not set is taken from
/// the file that is at `target` now, or else from the folder.
pub(crate) fn create_file(path: &Path, target: &Path, options: &FileOptions) -> io::Result<File> {
    let replaced = LustreLayout::of_path(target);
    if options.stripe_count.is_some() || options.stripe_size.is_some() {
        // Lustre would take a missing value from the file system's default, and not from the folder's.
        let model = replaced.or_else(|| LustreLayout::of_path(path.parent()?));
        let inherited = model.and_then(|layout| layout.striping()).unwrap_or_default();
        let wanted = Striping {
            size: options.stripe_size.unwrap_or(inherited.size),
            count: options.stripe_count.unwrap_or(inherited.count),
        };
        match lustre::create_striped(path, NEW_FILE_MODE, wanted.size, wanted.count) {
            Ok(file) => return Ok(file),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(error),
            Err(why) => {
                log::warn!("the file keeps its directory's striping: {why}");
                // On another file system, the library fails only after it has made the file.
                let _ = fs::remove_file(path);
            }
        }
    } else if let Some(layout) = replaced {
        return create_with_layout(path, &layout);
    }
    File::options().read(true).write(true).create_new(true).open(path)
}

fn create_with_layout(path: &Path, layout: &LustreLayout) -> io::Result<File> {
    // Unlike `open`, `mknod` leaves the file without a layout.
    mknodat(CWD, path, FileType::RegularFile, NEW_FILE_MODE.into(), 0)?;
    if let Err(why) = lustre::set_layout(path, &layout.0) {
        log::warn!(
            "the file gets its directory's striping, and not that of the file that it replaces: {why}"
        );
    }
    let opened = File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path);
    opened.inspect_err(|_| drop(fs::remove_file(path)))
}

/// Makes new files in `folder` get the layout that they would get in `model`.
pub(super) fn copy_default(model: &Path, folder: &Path) -> io::Result<()> {
    LustreLayout::of_path(model).map_or(Ok(()), |layout| lustre::set_layout(folder, &layout.0))
}

/// Returns the stripe size, to which large writes should be aligned so that no two ranks write to one stripe.
pub(crate) fn size(file: &File, options: &FileOptions) -> Option<u64> {
    // On Lustre, `st_blksize` does not follow the stripe size.
    let striping = lustre::layout_of_file(file).map(LustreLayout).and_then(|layout| layout.striping());
    striping.map(|striping| striping.size).filter(|&size| size > 0).or(options.stripe_size)
}
