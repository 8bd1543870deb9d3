//! Gives the program's new datasets the chunks and filters that the config asks for.

use std::ffi::CStr;

use gpuwrite_core::codec::ChunkFormat;
use gpuwrite_core::codec::decode::Filter;
use gpuwrite_core::comm::Communicator;
use gpuwrite_core::dtype::repeated;
use gpuwrite_core::layout::checked_shape;
use gpuwrite_core::model::definition::{PipelineEntry, hosted_chunks};
use gpuwrite_core::{Codec, Error, Group, Result};

use super::Target;
use super::files::Place;
use crate::call::Call;
use crate::candidate::{element_type, ranks_of};
use crate::hdf5::{Hid, Id, Layout, Library};

/// A dataset of fewer bytes gains less from compression than its chunk index takes.
const TINY_BYTES: u64 = 4 << 10;

const DEFLATE: i32 = 1;
const SHUFFLE: i32 = 2;
const FLETCHER32: i32 = 3;

/// The arguments with which the program creates a dataset.
pub struct Creation<'c> {
    pub parent: Hid,
    /// The dataset's path, from `parent` or from the root.
    pub name: &'c CStr,
    pub datatype: Hid,
    pub space: Hid,
    /// The creation properties, which may be `DEFAULT`.
    pub properties: Hid,
}

impl Creation<'_> {
    /// Returns the dataset's path, without a leading slash.
    fn path(&self, hdf5: &Library) -> Result<String> {
        let name = self.name.to_string_lossy();
        let group = if name.starts_with('/') { String::new() } else { hdf5.path_of(self.parent)? };
        let parts = group.split('/').chain(name.split('/')).filter(|part| !["", "."].contains(part));
        Ok(Vec::from_iter(parts).join("/"))
    }
}

/// Returns other creation properties, if the config asks for a change. Each rank chooses them by itself, once
/// the ranks have agreed that all could read the config.
pub fn creation_properties(call: Call, creation: &Creation<'_>) -> Result<Option<Id<'static>>> {
    let hdf5 = call.hdf5;
    // gpuwrite takes no writes under other drivers and connectors.
    let Ok((ranks, _)) = ranks_of(call, creation.parent) else { return super::check(None).map(|()| None) };
    super::check(ranks.as_ref().map(|ranks| ranks as &Communicator))?;
    let (path, axes) = (creation.path(hdf5)?, hdf5.extent(creation.space)?.len());
    let Some(target) = Target::find(hdf5, creation.parent, &path, creation.datatype, axes)? else {
        return Ok(None);
    };
    let codec = target.instructions.codec;
    if ![Codec::Deflate, Codec::Predictor].contains(&codec) {
        return Err(target.error(format!(
            "libgpuwrite_hdf5.so cannot write {}; set codec = \"deflate\", or predictor = true",
            codec.name()
        )));
    }
    let properties = hdf5.copy_of_creation(creation.properties)?;
    let outcome = change(hdf5, creation, &target, properties.id)?;
    if ranks.is_none_or(|ranks| ranks.rank() == 0) {
        let (names, source) = (target.names(), &target.instructions.source);
        match &outcome {
            Outcome::Changed(how) => log::info!("{names}: gets {how} from {source}"),
            Outcome::Kept(reason) => log::info!("{names}: keeps its layout, because {reason}"),
        }
    }
    Ok(matches!(outcome, Outcome::Changed(_)).then_some(properties))
}

enum Outcome {
    Changed(String),
    Kept(String),
}

/// Changes `properties`, which are a copy of the program's.
fn change(hdf5: &Library, creation: &Creation<'_>, target: &Target, properties: Hid) -> Result<Outcome> {
    let kept = |reason: &str| Ok(Outcome::Kept(reason.to_owned()));
    let instructions = &target.instructions;
    let (extent, limits) = (hdf5.extent(creation.space)?, hdf5.limits(creation.space)?);
    let layout = hdf5.layout(properties)?;
    let stored = hdf5.filters(properties)?;
    let has = |number: i32| stored.iter().any(|filter| filter.number == number);
    let checked = element_type(hdf5, creation.datatype)
        .and_then(|dtype| checked_shape(&extent, dtype.size()).map(|_| dtype));
    let dtype = match checked {
        Ok(dtype) => dtype,
        Err(why) => return kept(why.message()),
    };
    if limits.is_empty() || limits.contains(&0) {
        return kept("it is a scalar, or empty");
    }
    // HDF5 must still refuse a dataset that can grow and has no chunks.
    if layout == Layout::Other || (layout == Layout::Contiguous && extent != limits) {
        return kept("it is compact, external or virtual");
    }
    let is_predictor =
        |number, parameter| Filter::from_hdf5(number, parameter) == Some(Filter::Codec(Codec::Predictor));
    if stored.iter().any(|filter| is_predictor(filter.number, filter.parameter)) {
        return kept("it is predicted already");
    }
    if stored.iter().any(|filter| ![DEFLATE, SHUFFLE, FLETCHER32].contains(&filter.number)) {
        return kept("it has other filters");
    }

    let own_chunks = (layout == Layout::Chunked).then(|| hdf5.chunk_shape(properties)).transpose()?;
    let bytes =
        |shape: &[u64]| shape.iter().fold(dtype.size() as u64, |all, &length| all.saturating_mul(length));
    let is_number = hdf5.number_type(creation.datatype).is_some();
    let codec = if is_number { instructions.codec } else { Codec::Deflate };
    let chunks = match (&instructions.chunks, &own_chunks) {
        (None, Some(own)) => own.iter().copied().collect(),
        (given, _) => super::options()
            .budget()
            .and_then(|budget| hosted_chunks(given.as_deref(), &limits, dtype.size(), codec, budget))
            .map_err(|error| target.error(error))?,
    };
    let size = if limits.contains(&u64::MAX) { bytes(&extent).max(bytes(&chunks)) } else { bytes(&limits) };
    if size < TINY_BYTES && !instructions.is_exact {
        return kept("it is tiny");
    }

    let has_chunks = own_chunks.as_deref() == Some(&chunks[..]);
    let has_filters = codec == Codec::Deflate && has(SHUFFLE) && has(DEFLATE);
    if has_chunks && has_filters {
        return kept("it is compressed already");
    }
    if !has_chunks {
        hdf5.set_chunks(properties, &chunks)?;
    }
    if !has_filters {
        let fill = hdf5.fill_value(properties, creation.datatype)?;
        let format = ChunkFormat {
            codec,
            fill: repeated(fill.as_deref()),
            has_fill_value: fill.is_some(),
            rounding: target.choice.own,
            ..ChunkFormat::lossless(chunks, dtype)
        };
        let mut filters = format.hdf5_pipeline();
        // The predictor has checksums of its own.
        if codec == Codec::Deflate && has(FLETCHER32) {
            filters.push(PipelineEntry { number: FLETCHER32, is_mandatory: true, parameters: Vec::new() });
        }
        if let Some(own) = stored.iter().find(|filter| filter.number == DEFLATE)
            && let Some(deflate) = filters.iter_mut().find(|filter| filter.number == DEFLATE)
        {
            deflate.parameters = vec![own.parameter];
        }
        hdf5.set_filters(properties, &filters)?;
    }
    Ok(Outcome::Changed(format!("{} in chunks of {chunks:?}", codec.name())))
}

/// Notes a dataset that the program has created, and whether that was with other properties than its own.
pub fn created(call: Call, dataset: Hid, is_changed: bool) -> Result<()> {
    if call.hdf5.check_native(dataset).is_ok() {
        let path = call.hdf5.path_of(dataset)?;
        Place::of(call.hdf5, dataset)?.with_dataset(path.trim_start_matches('/'), |known| {
            (known.is_new, known.is_changed, known.rounding) = (true, is_changed, None);
        });
    }
    Ok(())
}

/// Fails if the program must not write or read a dataset's stored chunks, since they are not as it expects.
pub fn check_direct_chunk(call: Call, dataset: Hid) -> Result<()> {
    let hdf5 = call.hdf5;
    let (Ok(path), Ok(place)) = (hdf5.path_of(dataset), Place::of(hdf5, dataset)) else { return Ok(()) };
    if !place.with_dataset(path.trim_start_matches('/'), |known| known.is_changed) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{}: {path:?}: the program handles stored chunks itself, but GPUWRITE_CONFIG has changed this dataset's \
         chunks or filters; give the dataset a [[dataset]] with `exempt = true`",
        hdf5.file_name_of(dataset)?
    )))
}
