//! Writes encoded chunks to a Zarr v3 store, and commits them.

pub(crate) mod appending;
pub(crate) mod commit;
pub(crate) mod garbage_collection;
pub(crate) mod listing;
pub(crate) mod open_shards;
pub(crate) mod opening;
pub(crate) mod output;
pub(crate) mod owners;
pub(crate) mod rollback;
pub(crate) mod rounding;
pub(crate) mod sealing;
pub(crate) mod series;
pub(crate) mod shard_messages;
pub(crate) mod sharding;
pub(crate) mod tree;
pub(crate) mod writer;

pub(crate) use self::opening::{recover, role};
pub(crate) use self::output::check_target;
pub(crate) use self::sharding::{choose_shards, shard_large_chunks};
pub(crate) use self::tree::Tree;
pub(crate) use self::writer::ShardWriter;
