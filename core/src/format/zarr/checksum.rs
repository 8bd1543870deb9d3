//! The CRC-32C at the end of a shard's index, a page of an inventory, a journal and some chunks.

use crate::codec::Checksum;

/// Returns `bytes` without their trailing CRC-32C, or `None` if that checksum does not match.
pub(super) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    Checksum::CRC32C.strip(bytes).ok()
}

pub(super) fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Checksum::CRC32C.and(&bytes).to_bytes());
    bytes
}
