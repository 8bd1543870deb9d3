//! Preserves what a file inherits from the folder in which it is created: its group, ACL and Lustre layout.
//!
//! A rename changes none of these. So a folder in which files wait for their commit must pass on the same
//! properties as their store would, and a replacement for an output must be given the old output's ACLs.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};
use rustix::io::Errno;

use super::stripes;
use crate::system::calls::effective_group;

/// The extended attributes that hold POSIX's two ACLs and NFS 4's one.
const ACLS: [&str; 3] = ["system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"];

/// Makes the new `folder` like `store`, both in who may use it and in what its files inherit. Does nothing if
/// `store` does not exist. The job can go on without these properties, so failures are only logged.
pub(crate) fn imitate_folder(store: &Path, folder: &Path) {
    let Ok(model) = fs::metadata(store) else { return };
    let warn = |what: &str, outcome: io::Result<()>| {
        if let Err(why) = outcome {
            log::warn!("new files of {} do not get its {what}: {why}", store.display());
        }
    };
    let mut mode = model.mode() | 0o700;
    let own_group = effective_group();
    if model.gid() != own_group || fs::metadata(folder).is_ok_and(|found| found.gid() != own_group) {
        warn("group", std::os::unix::fs::chown(folder, None, Some(model.gid())));
        // With the set-group-ID bit, new files get the folder's group and not the process's.
        mode |= libc::S_ISGID;
    }
    warn("ACL", copy_acls(store, folder));
    // Some file systems have no modes, and refuse.
    let _ = fs::set_permissions(folder, Permissions::from_mode(mode));
    warn("striping", stripes::copy_default(store, folder));
}

/// Gives the file or folder `to` the ACLs of `from`, and removes any other ACLs that `to` has inherited.
pub(crate) fn copy_acls(from: &Path, to: &Path) -> io::Result<()> {
    const LONGEST_ATTRIBUTE: usize = 64 << 10;
    let mut value = vec![0u8; LONGEST_ATTRIBUTE];
    for name in ACLS {
        let copied = match getxattr(from, name, &mut value[..]) {
            Ok(length) => setxattr(to, name, &value[..length], XattrFlags::empty()),
            Err(Errno::NODATA) => removexattr(to, name),
            Err(error) => Err(error),
        };
        match copied {
            Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
