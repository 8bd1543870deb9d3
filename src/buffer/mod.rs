//! The caller's memory: the blocks that are written, and the destinations of reads.

pub(crate) mod block;
pub(crate) mod destination;
pub(crate) mod field;
pub(crate) mod staging;

pub use self::block::Block;
pub(crate) use self::block::Streams;
