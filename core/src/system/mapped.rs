//! Writes to a file through a mapping.

use std::fs::File;
use std::io;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use super::calls::HUGE_PAGE;

/// Copies `bytes` to `address` in the page cache of `file`, which must be long enough. Unlike `pwrite`, this takes
/// no lock on the whole file. It is quick only in huge pages that lie wholly within the file, and are not cached yet.
///
/// The kernel makes the copy. If the disk fails or the file is cut short, the result is therefore an error, where a
/// copy in this process would end it with SIGBUS.
pub(crate) fn write(file: &File, address: u64, bytes: &[u8]) -> io::Result<()> {
    let lead = (address % HUGE_PAGE as u64) as usize;
    // Each small page of a huge one that is mapped only in part would cost as much as the whole.
    let length = (lead + bytes.len()).next_multiple_of(HUGE_PAGE);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, and no reference to it is ever made. The copy reads `bytes`, and writes as many
    // within the mapping.
    unsafe {
        let mapping =
            mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, file, address - lead as u64)?;
        // Where the file system has large folios, one fault then serves a huge page, and reads no other. Since
        // Linux 5.14, the last advice takes all the faults at once.
        for advice in [Advice::LinuxHugepage, Advice::Random, Advice::LinuxPopulateWrite] {
            let _ = madvise(mapping, length, advice);
        }
        let from = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let to = libc::iovec { iov_base: mapping.byte_add(lead), iov_len: bytes.len() };
        let copied = match libc::process_vm_writev(libc::getpid(), &from, 1, &to, 1, 0) {
            -1 => Err(io::Error::last_os_error()),
            count if count as usize == bytes.len() => Ok(()),
            _ => Err(io::ErrorKind::WriteZero.into()),
        };
        munmap(mapping, length)?;
        copied
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn bytes_land_at_any_address_and_their_neighbours_stay() {
        let mut expected = vec![7; 3 * HUGE_PAGE];
        let mut file = tempfile::tempfile().unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &expected, 0).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for (start, length) in [(5, 1), (HUGE_PAGE - 3, HUGE_PAGE + 4099), (3 * HUGE_PAGE - 9, 9)] {
            let bytes = &mut expected[start..][..length];
            random.fill(bytes);
            write(&file, start as u64, bytes).unwrap();
        }
        let mut found = Vec::new();
        file.read_to_end(&mut found).unwrap();
        assert!(found == expected);
    }

    #[test]
    fn a_file_that_has_been_cut_short_gives_an_error_and_no_signal() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 16).unwrap();
        assert!(write(&file, 0, &[1; 1 << 18]).is_err());
        assert!(write(&file, 1 << 20, &[1; 16]).is_err());
    }
}
