//! HDF5's part in a conversion. HDF5 itself does everything that the read and write pipelines cannot express.
//!
//! For an input, `links` walks the file and lists its objects, and `elsewhere` finds the other files that it
//! uses. For an output, `import` creates the objects of another format. From HDF5 to HDF5 the copy is exact:
//! `refusals` finds what cannot be copied, `objects` copies the rest, and `dataset` handles values of any
//! type.

mod dataset;
mod elsewhere;
mod exporter;
mod import;
mod links;
mod objects;
mod refusals;

pub(crate) use self::links::Links;
