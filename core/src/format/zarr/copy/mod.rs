//! Zarr's part in a conversion: `export` lists a store that is the input, and `import` fills one that is the
//! output.

mod export;
mod import;

pub(crate) use self::export::ZarrExporter;
