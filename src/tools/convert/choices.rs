//! Chooses for each dataset whether it goes through the pipeline or is copied, and its chunks and rounding.

use std::collections::HashMap;

use super::omissions::{attribute_path, unknown};
use super::survey::{Object, Survey};
use super::{ConversionPlan, Transfer};
use crate::codec::{Budget, Guard, Rounding};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::layout::{Region, automatic_chunks, checked_shape, volume};
use crate::model::attribute::{Attribute, FILL_VALUE};
use crate::model::definition::{Definition, Kind, object_path};
use crate::model::rounding::{Spared, Subject, is_coordinate};
use crate::read::DatasetInfo;
use crate::tools::config::{Conversion, Tuning, composed};

/// A dataset of fewer bytes than this gains nothing from compression, and is more likely a setting than data.
pub(crate) const SMALL: u64 = 1 << 10;

/// The input's chunks are kept if their size lies between `SMALLEST_CHUNK` and `LARGEST_CHUNK`. Smaller
/// chunks are joined, up to `JOINED_CHUNK`.
const SMALLEST_CHUNK: u64 = 32 << 10;
const LARGEST_CHUNK: u64 = 64 << 20;
const JOINED_CHUNK: u64 = 256 << 10;

/// Returns a chunk shape that joins up to `room` whole chunks of the input, along the fastest axes first.
fn joined(chunk: &[u64], shape: &[u64], mut room: u64) -> Vec<u64> {
    let mut joined = chunk.to_vec();
    for (part, &length) in joined.iter_mut().zip(shape).rev() {
        let count = length.div_ceil(*part);
        let factor = count.div_ceil(count.div_ceil(room));
        (*part, room) = ((*part * factor).min(length), room / factor);
    }
    joined
}

/// Returns the output's chunk shape, or `None` to leave the choice to the pipeline. Someone has chosen the
/// input's chunks for how the data is read, so they change only for a reason.
fn chunks(info: &DatasetInfo, transfer: &Transfer, budget: Budget) -> Option<Vec<u64>> {
    let (size, most) = (transfer.dtype.size(), (budget.batch() / 2).min(LARGEST_CHUNK));
    let chunk =
        Vec::from_iter(info.chunks()?.iter().zip(&transfer.shape).map(|(&part, &length)| part.min(length)));
    // A later job can only append to chunks of one step.
    let own = usize::from(info.kind() == Kind::Steps);
    let (steps, (chunk, shape)) = (&chunk[..own], (&chunk[own..], &transfer.shape[own..]));
    let chunk = match volume(chunk) * size as u64 {
        bytes if bytes > most => automatic_chunks(chunk, size, most).to_vec(),
        _ if transfer.is_sparse() || info.kind() != Kind::Fixed => chunk.to_vec(),
        // nvCOMP is fast only on many small chunks.
        _ if transfer.codec.plugin().is_some() => return None,
        bytes if bytes < SMALLEST_CHUNK => joined(chunk, shape, (JOINED_CHUNK.min(most) / bytes).max(1)),
        _ => chunk.to_vec(),
    };
    Some([steps, &chunk].concat())
}

struct Chooser<'c> {
    survey: &'c Survey,
    conversion: &'c Conversion,
    budget: Budget,
    plan: ConversionPlan,
}

impl Survey {
    /// Returns the settings of each `[[dataset]]`, by the index of the object that it names.
    fn entries<'c>(&self, conversion: &'c Conversion) -> Result<HashMap<usize, &'c Tuning>> {
        let datasets = || self.objects.iter().zip(0..).filter(|(object, _)| !object.is_group);
        let spellings: HashMap<String, usize> =
            datasets().map(|(object, index)| (composed(&object.name), index)).collect();
        let mut entries = HashMap::new();
        for (name, tuning) in &conversion.entries {
            let found = spellings.get(name).or_else(|| spellings.get(&composed(&self.resolve(name)?)));
            let known = datasets().map(|(object, _)| &object.name[..]);
            let Some(&index) = found else {
                if self.omissions.omits(name) {
                    continue;
                }
                return Err(unknown("dataset", name, known));
            };
            if entries.insert(index, tuning).is_some() {
                return Err(
                    Error::invalid("it has settings under two names; give them once").in_dataset(name)
                );
            }
        }
        Ok(entries)
    }

    pub fn plan(&mut self, conversion: &Conversion, budget: Budget) -> Result<ConversionPlan> {
        let entries = self.entries(conversion)?;
        let is_named = self.named_objects();
        let mut chooser = Chooser { survey: self, conversion, budget, plan: ConversionPlan::default() };
        for (index, object) in self.objects.iter().enumerate() {
            if !object.is_group && !self.omissions.omits(&object.source) {
                let outcome = chooser.choose(object, entries.get(&index).copied(), is_named[index]);
                outcome.map_err(|error| error.in_dataset(&object.name))?;
            }
        }
        let plan = chooser.plan;
        for transfer in &plan.transfers {
            let object = &self.objects[self.indices[&transfer.name]];
            let records = transfer.rounding.iter().flat_map(|rounding| rounding.superseded());
            for record in records.filter(|record| object.attribute(record).is_some()) {
                let name = attribute_path(&object.source, record);
                self.omissions
                    .leave_out(&name, "the record of an earlier rounding, whose bound no longer holds");
            }
        }
        for (index, object) in self.objects.iter_mut().enumerate() {
            let own = entries.get(&index).and_then(|entry| entry.compression.codec);
            object.codec = own.or(conversion.compression.codec).unwrap_or_default();
        }
        Ok(plan)
    }
}

impl Chooser<'_> {
    /// Returns the type in which a dataset goes through the pipeline, or `None` if it does not go that way.
    fn dtype(&self, object: &Object, info: &DatasetInfo, has_entry: bool) -> Result<Option<DType>> {
        let fits = |dtype: &DType| checked_shape(info.shape(), dtype.size()).is_ok();
        let dtype = info
            .dtype()
            .filter(fits)
            .filter(|_| info.check_readable().is_ok() && object_path(&object.name).is_ok());
        let (Some(dtype), Some(links), Some(link), true) =
            (dtype, &self.survey.links, object.link, self.survey.is_copy())
        else {
            return Ok(dtype);
        };
        let bytes = volume(info.shape()) * dtype.size() as u64;
        let is_series = info.shape().len() == 1 && info.kind() == Kind::Steps;
        let has_chunks = !info.shape().is_empty() && bytes > 0 && !is_series;
        // Our HDF5 lacks some filters that the read pipeline has.
        let is_wanted = bytes >= SMALL || has_entry || !links.has_filters_of(link)?;
        let is_data = !info.is_bookkeeping() && !info.is_bare_dimension() && is_wanted;
        Ok((has_chunks && is_data && links.suits_pipeline(link, dtype)?).then_some(dtype))
    }

    fn choose(&mut self, object: &Object, entry: Option<&Tuning>, is_named: bool) -> Result<()> {
        let own = entry.cloned().unwrap_or_default();
        let labels = self.survey.labels(object);
        if is_coordinate(&object.name, &labels, is_named) && own.compression.rounding.flatten().is_some() {
            return Err(Error::invalid(
                "this is a coordinate, which is never rounded; remove its keep_bits or abs_error",
            ));
        }
        let dtype = object.info.as_ref().map(|info| self.dtype(object, info, entry.is_some())).transpose()?;
        let Some((info, dtype)) = object.info.as_ref().zip(dtype.flatten()) else {
            if own.chunks.is_some() || own.compression.rounding.flatten().is_some() {
                return Err(Error::invalid(
                    "this is no array of plain numbers, so it is copied as it is; remove its chunks and rounding",
                ));
            }
            self.plan.carried.copied.push(object.name.clone());
            return Ok(());
        };
        let mut transfer = Transfer {
            name: object.name.clone(),
            source: object.source.clone(),
            stored: stored(self.survey, info)?,
            shape: object.shape.clone(),
            dtype,
            chunks: None,
            codec: own.compression.codec.or(self.conversion.compression.codec).unwrap_or_default(),
            effort: own.compression.effort.or(self.conversion.compression.effort).unwrap_or_default(),
            rounding: None,
            fill: info.fill_value().map(<[u8]>::to_vec),
            guard: Guard::default(),
        };
        // netCDF shows `_FillValue` beyond a variable's end, even if HDF5 has been told not to fill.
        let is_dense = transfer.stored.iter().map(Region::volume).sum::<u64>() == volume(info.shape());
        if transfer.fill.is_none() && object.shape != info.shape() && is_dense {
            let fill = object.attribute(FILL_VALUE).and_then(Attribute::numbers);
            let fill = fill.filter(|&(own, bytes)| own == dtype && bytes.len() == dtype.size());
            transfer.fill = fill.map(|(_, bytes)| bytes.to_vec());
        }
        // Zarr always has a fill value. A fill value of 0 that is not also a missing value must not keep
        // other values from being rounded to 0.
        transfer.fill.take_if(|fill| fill.iter().all(|&byte| byte == 0) && !labels.marks().contains(&0.0));
        let subject = object.subject(&labels, dtype, is_named);
        self.choose_rounding(&mut transfer, &subject, info, own.compression.rounding)?;
        if volume(&transfer.shape) > 0 && !transfer.shape.is_empty() {
            transfer.chunks = self.chunks(info, &transfer, own.chunks)?;
        }
        let definition = Definition::new(&transfer.spec(), &[], self.budget)?;
        transfer.chunks = definition.is_chunked().then(|| definition.grid.chunk.to_vec());
        self.plan.transfers.push(transfer);
        Ok(())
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
            Some(own) if own.first() == Some(&1) || !self.survey.is_copy() => Ok(Some(own)),
            Some(_) => Err(Error::invalid("it has steps, so the first length of its chunks must be 1")),
        }
    }

    /// Sets the transfer's rounding, or records why it is not rounded. `own` is the setting in the dataset's
    /// `[[dataset]]`.
    fn choose_rounding(
        &mut self,
        transfer: &mut Transfer,
        subject: &Subject<'_>,
        info: &DatasetInfo,
        own: Option<Option<Rounding>>,
    ) -> Result<()> {
        let is_large = volume(&transfer.shape) * transfer.dtype.size() as u64 >= SMALL;
        let file_wide =
            self.conversion.compression.rounding.filter(|_| Rounding::applies_to(transfer.dtype) && is_large);
        let Some(wanted) = own.or(file_wide).flatten() else { return Ok(()) };
        let Some(wanted) = wanted.for_type(transfer.dtype)? else { return Ok(()) };
        let spared = if own.is_none() { self.survey.spared(subject, info)? } else { None };
        let reason = match (spared, subject.labels.guard(transfer.dtype, transfer.fill.as_deref())) {
            (Some(spared), _) => spared.to_string(),
            (None, None) => Spared::Categorical.to_string(),
            _ if subject.labels.is_rounded_already(wanted) => "rounded already".into(),
            (None, Some(guard)) => {
                transfer.rounding = Some(wanted);
                transfer.guard = guard;
                return Ok(());
            }
        };
        self.plan.carried.not_rounded.insert(transfer.name.clone(), reason);
        Ok(())
    }
}

/// Returns the boxes of a dataset for which the input stores values.
fn stored(survey: &Survey, info: &DatasetInfo) -> Result<Vec<Region>> {
    let whole = Region::whole(checked_shape(info.shape(), 1)?);
    if whole.is_empty() || whole.ndim() == 0 {
        return Ok(Vec::from_iter((!whole.is_empty()).then_some(whole)));
    }
    let chunks = survey.reader.chunks(info)?;
    let boxes = chunks.iter().map(|chunk| Region::inside(info.shape(), chunk.offset(), chunk.shape()));
    let boxes: Vec<Region> = boxes.collect::<Result<_>>()?;
    Ok(if boxes.iter().map(Region::volume).sum::<u64>() == whole.volume() { vec![whole] } else { boxes })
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
