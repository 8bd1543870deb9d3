//! Chooses for each dataset whether it goes through the pipeline or is copied, and its chunks and rounding.

use std::collections::HashMap;

use super::planner::Planner;
use super::{Carried, unknown};
use crate::config::DatasetSettings;
use crate::sparing;
use crate::sparing::NamedIn;
use gpuwrite_core::codec::{Budget, Codec, Effort, Guard, Rounding};
use gpuwrite_core::dtype::DType;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::format::copying::{
    InputObject, NOT_A_COORDINATE, Remedy, SMALL, Survey, Transfer, attribute_path, composed,
};
use gpuwrite_core::layout::{Outline, Region, automatic_chunks, checked_shape, cubic_chunks, volume};
use gpuwrite_core::model::attribute::{Attribute, FILL_VALUE};
use gpuwrite_core::model::definition::{Definition, Kind};
use gpuwrite_core::model::paths::{base_name, object_path};
use gpuwrite_core::model::rounding::{Labels, Spared, Subject, group_of, is_coordinate};
use gpuwrite_core::read::{DatasetInfo, Destination};

/// The input's chunks are kept if their size lies between `SMALLEST_CHUNK` and `LARGEST_CHUNK`. Smaller
/// chunks are joined, up to `JOINED_CHUNK`.
const SMALLEST_CHUNK: u64 = 32 << 10;
const LARGEST_CHUNK: u64 = 64 << 20;
const JOINED_CHUNK: u64 = 256 << 10;

/// Returns a chunk shape that joins up to `most` whole chunks of the input, along the fastest axes first.
fn joined(chunk: &[u64], shape: &[u64], mut most: u64) -> Vec<u64> {
    let mut joined = chunk.to_vec();
    for (part, &length) in joined.iter_mut().zip(shape).rev() {
        let count = length.div_ceil(*part);
        let factor = count.div_ceil(count.div_ceil(most));
        *part = (*part * factor).min(length);
        most /= factor;
    }
    joined
}

/// Returns the output's chunk shape, or `None` to leave the choice to the pipeline. Someone has chosen the
/// input's chunks for how the data is read, so they change only for a reason.
fn chunks(info: &DatasetInfo, transfer: &Transfer, budget: Budget) -> Option<Vec<u64>> {
    let size = transfer.dtype.size();
    // The predictor needs scratch space, and has no sub-chunks.
    let most = (budget.batch() / if transfer.codec.predicts() { 6 } else { 2 }).min(LARGEST_CHUNK);
    let chunk =
        Vec::from_iter(info.chunks()?.iter().zip(&transfer.shape).map(|(&part, &length)| part.min(length)));
    // A later job can only append to chunks of one step.
    let (steps, chunk) = chunk.split_at(usize::from(info.kind() == Kind::Steps));
    let shape = &transfer.shape[steps.len()..];
    let chunk = match volume(chunk) * size as u64 {
        // The predictor needs neighbours along every axis, which the input's chunks seldom give it.
        _ if transfer.codec.predicts() && info.kind() != Kind::Particles && !transfer.is_sparse() => {
            cubic_chunks(shape, size, most, &Outline::default()).to_vec()
        }
        bytes if bytes > most => automatic_chunks(chunk, size, most).to_vec(),
        _ if transfer.is_sparse() || info.kind() != Kind::Fixed => chunk.to_vec(),
        // nvCOMP is fast only on many small chunks.
        _ if transfer.codec.prefers_small_chunks() => return None,
        bytes if bytes < SMALLEST_CHUNK => joined(chunk, shape, (JOINED_CHUNK.min(most) / bytes).max(1)),
        _ => chunk.to_vec(),
    };
    Some([steps, &chunk].concat())
}

fn labels(object: &InputObject) -> Labels {
    let readable = object.attributes.iter().filter_map(|found| Some((found.name(), found.value().ok()?)));
    readable.chain(object.implied_fill_value.as_ref().map(|fill| (FILL_VALUE, fill))).collect()
}

/// Returns for each object whether the file's structure or an attribute names it as a coordinate.
fn named_objects(survey: &Survey) -> Vec<bool> {
    let find = |path: &str, place| {
        // Only an attribute can refer to a variable that netCDF has renamed.
        let renamed = format!("{}{NOT_A_COORDINATE}{}", group_of(path, false), base_name(path));
        let renamed = survey.indices.get(&renamed).filter(|_| place == NamedIn::Attribute);
        let direct = renamed.or_else(|| survey.indices.get(path));
        direct.or_else(|| survey.indices.get(survey.input.first_name(path)?)).copied()
    };
    let mut is_named = vec![false; survey.objects.len()];
    for (index, object) in survey.objects.iter().enumerate() {
        let own = base_name(&object.name);
        let own = own.strip_prefix(NOT_A_COORDINATE).unwrap_or(own);
        let dimensions = object.dimensions.iter().flatten();
        is_named[index] |= object.is_scale
            || object.dataset.as_ref().is_some_and(|dataset| dataset.role.kind().is_none())
            || dimensions.clone().any(|dimension| dimension == own);
        for named in
            sparing::coordinates(&group_of(&object.name, object.is_group), &labels(object), dimensions, find)
        {
            is_named[named] = true;
        }
    }
    is_named
}

impl Planner<'_> {
    /// Gives each dataset its codec, and a transfer if it goes through the pipelines. Notes in `carried` the
    /// datasets that the file-wide rounding spares.
    pub(super) fn choose_transfers(&self, survey: &mut Survey, carried: &mut Carried) -> Result<()> {
        let entries = self.entries(survey)?;
        let is_named = named_objects(survey);
        for (index, object) in survey.objects.iter_mut().enumerate() {
            if object.is_group || survey.omissions.omits(&object.source) {
                continue;
            }
            let entry = entries.get(&index).copied();
            let own = entry.map(|entry| entry.compression).unwrap_or_default();
            object.codec = self.conversion.compression.stored_codec(own)?;
            object.transfer = self
                .choose(object, entry, is_named[index], carried)
                .map_err(|error| error.in_dataset(&object.name))?;
            let Some(rounding) = object.transfer.as_ref().and_then(|transfer| transfer.rounding) else {
                continue;
            };
            for record in
                rounding.superseded().into_iter().filter(|record| object.attribute(record).is_some())
            {
                let path = attribute_path(&object.source, record);
                survey
                    .omissions
                    .leave_out(&path, "the record of an earlier rounding, whose bound no longer holds");
            }
        }
        Ok(())
    }

    /// Returns the settings of each `[[dataset]]`, by the index of the object that it names.
    fn entries(&self, survey: &Survey) -> Result<HashMap<usize, &DatasetSettings>> {
        let datasets = || survey.objects.iter().zip(0..).filter(|(object, _)| !object.is_group);
        let spellings: HashMap<String, usize> =
            datasets().map(|(object, index)| (composed(&object.name), index)).collect();
        let mut entries = HashMap::new();
        for (name, settings) in &self.conversion.entries {
            let found =
                spellings.get(name).or_else(|| spellings.get(&composed(survey.input.first_name(name)?)));
            let Some(&index) = found else {
                if survey.omissions.omits(name) {
                    continue;
                }
                return Err(unknown("dataset", name, datasets().map(|(object, _)| &object.name)));
            };
            if entries.insert(index, settings).is_some() {
                return Err(
                    Error::invalid("it has settings under two names; give them once").in_dataset(name)
                );
            }
        }
        Ok(entries)
    }

    /// Returns a dataset with the type in which it goes through the pipelines, or `None` if it does not go
    /// that way.
    fn for_pipeline(&self, object: &InputObject, has_entry: bool) -> Result<Option<(DatasetInfo, DType)>> {
        let Some(dtype) = object.dataset.as_ref().and_then(|dataset| dataset.element.dtype) else {
            return Ok(None);
        };
        let info = self.reader.dataset(&object.source)?;
        if checked_shape(info.shape(), dtype.size()).is_err()
            || info.check_readable().is_err()
            || object_path(&object.name).is_err()
        {
            return Ok(None);
        }
        let Some(exact) = self.exact else { return Ok(Some((info, dtype))) };
        let bytes = volume(info.shape()) * dtype.size() as u64;
        let is_series = info.shape().len() == 1 && info.kind() == Kind::Steps;
        let has_chunks = !info.shape().is_empty() && bytes > 0 && !is_series;
        let is_wanted = bytes >= SMALL || has_entry || !exact.can_decode(&object.source)?;
        let is_data = !info.is_bookkeeping() && !info.is_bare_dimension() && is_wanted;
        Ok((has_chunks && is_data && exact.suits_pipeline(&object.source, dtype)?).then_some((info, dtype)))
    }

    fn choose(
        &self,
        object: &InputObject,
        entry: Option<&DatasetSettings>,
        is_named: bool,
        carried: &mut Carried,
    ) -> Result<Option<Transfer>> {
        let own = entry.cloned().unwrap_or_default();
        let labels = labels(object);
        if is_coordinate(&object.name, &labels, is_named) && own.compression.rounding.flatten().is_some() {
            return Err(Error::invalid(
                "this is a coordinate, which is never rounded; remove its keep_bits, abs_error or rel_error",
            ));
        }
        let Some((info, dtype)) = self.for_pipeline(object, entry.is_some())? else {
            if own.chunks.is_some() || own.compression.rounding.flatten().is_some() {
                return Err(Error::invalid(
                    "this is no array of plain numbers, so it is copied as it is; remove its chunks and rounding",
                ));
            }
            return Ok(None);
        };
        let mut transfer = Transfer {
            name: object.name.clone(),
            source: object.source.clone(),
            stored: self.stored(&info)?,
            shape: object.shape.clone(),
            dtype,
            chunks: None,
            codec: object.codec,
            effort: own.compression.effort.or(self.conversion.compression.effort).unwrap_or_default(),
            rounding: None,
            recorded: None,
            fill: info.fill_value().map(<[u8]>::to_vec),
            guard: Guard::default(),
            last_remedy: Remedy::None,
        };
        // netCDF shows `_FillValue` beyond a variable's end, even if HDF5 has been told not to fill.
        let is_dense = transfer.stored_elements() == volume(info.shape());
        if transfer.fill.is_none() && object.shape != info.shape() && is_dense {
            let fill = object.attribute(FILL_VALUE).and_then(Attribute::numbers);
            let fill = fill.filter(|&(own, bytes)| own == dtype && bytes.len() == dtype.size());
            transfer.fill = fill.map(|(_, bytes)| bytes.to_vec());
        }
        // Some formats always have a fill value. A fill value of 0 that is not also a missing value must not
        // keep other values from being rounded to 0.
        transfer
            .fill
            .take_if(|fill| fill.iter().all(|&byte| byte == 0) && !labels.spared_values().contains(&0.0));
        let shape = info.shape().get(usize::from(info.kind() == Kind::Steps)..).unwrap_or_default();
        let subject = Subject { path: &object.name, shape, dtype, labels: &labels, is_named };
        if let Some(reason) =
            self.choose_rounding(&mut transfer, &subject, &info, own.compression.rounding)?
        {
            carried.not_rounded.insert(object.name.clone(), reason);
        }
        let has_own_chunks = own.chunks.is_some();
        if volume(&transfer.shape) > 0 && !transfer.shape.is_empty() {
            transfer.chunks = self.chunks(&info, &transfer, own.chunks)?;
        }
        let definition = Definition::new(&transfer.spec(), &[], self.budget)?;
        transfer.chunks = definition.is_chunked().then(|| definition.grid.chunk.to_vec());
        let may_grow = own.compression.effort.or(self.conversion.compression.effort) == Some(Effort::Normal);
        if definition.is_chunked() && !may_grow && !has_own_chunks {
            transfer.last_remedy = self.last_remedy(&info, &transfer)?;
        }
        Ok(Some(transfer))
    }

    /// Returns how far a conversion may go to keep an array from growing. A predicted input is meant to grow.
    fn last_remedy(&self, info: &DatasetInfo, transfer: &Transfer) -> Result<Remedy> {
        /// An HDF5 index takes space for this many chunks, stored or not, before that matters.
        const FEW_CHUNKS: u64 = 4096;
        let is_compressed = info.chunks().is_some() && info.codec() != Some(Codec::None) && !info.predictor();
        if !is_compressed || transfer.codec != Codec::Deflate || transfer.rounding.is_some() {
            return Ok(Remedy::None);
        }
        let Some(exact) = self.exact else { return Ok(Remedy::HighEffort) };
        let can_keep = transfer.sparse_chunks() <= FEW_CHUNKS && exact.keeps_chunks(&transfer.source)?;
        Ok(if can_keep { Remedy::InputChunks } else { Remedy::HighEffort })
    }

    fn chunks(
        &self,
        info: &DatasetInfo,
        transfer: &Transfer,
        own: Option<Vec<u64>>,
    ) -> Result<Option<Vec<u64>>> {
        match own {
            None => Ok(chunks(info, transfer, self.budget)),
            Some(own) if info.kind() != Kind::Steps => Ok(Some(own)),
            Some(own) if own.len() + 1 == transfer.shape.len() => Ok(Some([&[1], &own[..]].concat())),
            Some(own) if own.first() == Some(&1) || self.exact.is_none() => Ok(Some(own)),
            Some(_) => Err(Error::invalid("it has steps, so the first length of its chunks must be 1")),
        }
    }

    /// Sets the transfer's rounding, or returns why the dataset is spared. `own` is the setting in the
    /// dataset's `[[dataset]]`.
    fn choose_rounding(
        &self,
        transfer: &mut Transfer,
        subject: &Subject<'_>,
        info: &DatasetInfo,
        own: Option<Option<Rounding>>,
    ) -> Result<Option<String>> {
        let dtype = transfer.dtype;
        let is_large = volume(&transfer.shape) * dtype.size() as u64 >= SMALL;
        let file_wide =
            self.conversion.compression.rounding.filter(|_| Rounding::applies_to(dtype) && is_large);
        let Some(wanted) = own.or(file_wide).flatten() else { return Ok(None) };
        let Some(wanted) = wanted.for_type(dtype)? else { return Ok(None) };
        let read = |axis, range| {
            let mut first = Region::whole(checked_shape(info.shape(), dtype.size())?);
            let step_axes = info.shape().len() - subject.shape.len();
            if step_axes > 0 {
                first = first.along(0, 0..info.shape()[0].min(1));
            }
            let piece = first.along(step_axes + axis, range);
            let mut bytes = vec![0; piece.volume() as usize * dtype.size()];
            self.reader.read_independent(&[(
                info,
                Destination::from_bytes(&mut bytes, &piece.start, &piece.shape),
            )])?;
            Ok(bytes)
        };
        let spared = if own.is_none() { sparing::spared(subject, read)? } else { None };
        let left = subject.labels.left_of(wanted, transfer.codec);
        Ok(match (spared, subject.labels.guard(dtype, transfer.fill.as_deref())) {
            (Some(spared), _) => Some(spared.to_string()),
            (None, None) => Some(Spared::Categorical.to_string()),
            _ if left.is_none() => Some("rounded already".into()),
            (None, Some(guard)) => {
                transfer.rounding = left;
                transfer.recorded = Some(wanted);
                transfer.guard = guard;
                None
            }
        })
    }

    /// Returns the boxes of a dataset for which the input stores values.
    fn stored(&self, info: &DatasetInfo) -> Result<Vec<Region>> {
        let whole = Region::whole(checked_shape(info.shape(), 1)?);
        if whole.is_empty() {
            return Ok(Vec::new());
        }
        if whole.ndim() == 0 {
            return Ok(vec![whole]);
        }
        let chunks = self.reader.chunks(info)?;
        let boxes = chunks.iter().map(|chunk| Region::inside(info.shape(), chunk.offset(), chunk.shape()));
        let boxes: Vec<Region> = boxes.collect::<Result<_>>()?;
        Ok(if boxes.iter().map(Region::volume).sum::<u64>() == whole.volume() { vec![whole] } else { boxes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_chunks_are_joined_whole_and_evenly() {
        assert_eq!(joined(&[120, 29], &[3495, 29], 18), [1800, 29]);
        assert_eq!(joined(&[1000, 1, 1], &[1000, 90, 40], 100), [1000, 2, 40]);
        assert_eq!(joined(&[1], &[5], 1 << 16), [5]);
    }
}
