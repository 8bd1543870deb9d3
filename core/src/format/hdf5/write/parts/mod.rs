//! Writes the parts of a set. Each part is written as one file is, with a *leader* in the place of rank 0.
//!
//! - `teams` says which rank leads each part, and `joining` opens the parts on those ranks.
//! - `shares` is what all ranks know of the parts that hold each dataset, and `writer` takes each chunk to the
//!   leader of its part. A rank then writes its bytes itself, through `files`.
//! - `leader` is a leader's side of one part, and `index` is the work of that part's metadata thread.
//!
//! The commits are in [`JointCommit`](crate::format::writing::JointCommit).

mod files;
mod index;
mod joining;
mod leader;
mod shares;
mod teams;
mod writer;

pub(super) use self::files::PartFiles;
pub(super) use self::joining::recover;
pub(super) use self::writer::PartsWriter;
