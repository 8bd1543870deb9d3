//! Applies [the rule of rounding](crate::model::rounding) to the objects of an input.

use super::survey::{NOT_A_COORDINATE, Object, Survey};
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{Region, checked_shape};
use crate::model::attribute::FILL_VALUE;
use crate::model::definition::{Kind, base_name};
use crate::model::rounding::{Labels, Spared, Subject, Trend, candidates, group_of, long_axis};
use crate::read::{DatasetInfo, Destination};

impl Survey {
    pub(super) fn labels(&self, object: &Object) -> Labels {
        let mut labels = Labels::of_stored(&object.attributes);
        if let Some(implied) = self.implied_fill_value(object) {
            labels.set(FILL_VALUE, &implied);
        }
        labels
    }

    /// Returns the index of the object at `path`. `may_be_renamed` also finds a variable that netCDF has
    /// renamed, which only an attribute can refer to.
    fn index_of(&self, path: &str, may_be_renamed: bool) -> Option<usize> {
        let renamed = format!("{}{NOT_A_COORDINATE}{}", group_of(path, false), base_name(path));
        let renamed = self.indices.get(&renamed).filter(|_| may_be_renamed);
        renamed.or_else(|| self.indices.get(path)).or_else(|| self.indices.get(&self.resolve(path)?)).copied()
    }

    /// Returns for each object whether the file's structure or an attribute names it as a coordinate.
    pub(super) fn named_objects(&self) -> Vec<bool> {
        let mut is_named: Vec<bool> = self.objects.iter().map(Object::is_dimension).collect();
        for object in &self.objects {
            let (group, labels) = (group_of(&object.name, object.is_group), self.labels(object));
            let in_attributes = labels.named().map(|name| (name, true));
            let dimensions = object.dimensions.iter().flatten().map(|name| (&name[..], false));
            for (name, is_in_attribute) in in_attributes.chain(dimensions) {
                let paths = candidates(&group, name);
                if let Some(index) = paths.iter().find_map(|path| self.index_of(path, is_in_attribute)) {
                    is_named[index] = true;
                }
            }
        }
        is_named
    }

    /// Returns why a file-wide rounding spares a dataset, if it does. A vector is read for as long as its
    /// values are monotonic.
    pub(super) fn spared(&self, subject: &Subject<'_>, info: &DatasetInfo) -> Result<Option<Spared>> {
        let (None, Some(axis)) = (subject.spared(), long_axis(subject.shape, subject.dtype)) else {
            return Ok(subject.spared());
        };
        let mut first = Region::whole(checked_shape(info.shape(), subject.dtype.size())?);
        let step_axes = info.shape().len() - subject.shape.len();
        if step_axes > 0 {
            first = first.along(0, 0..info.shape()[0].min(1));
        }
        let trend = Trend::scan(subject.dtype, subject.shape[axis], |range| {
            let piece = first.along(step_axes + axis, range);
            let mut bytes = vec![0; piece.volume() as usize * subject.dtype.size()];
            self.reader.read_independent(&[(
                info,
                Destination::from_bytes(&mut bytes, &piece.start, &piece.shape),
            )])?;
            Ok(bytes)
        })?;
        Ok(trend.is_monotonic().then_some(Spared::Monotonic))
    }
}

impl Object {
    /// Returns whether this object is a dimension scale, is one of gpuwrite's bookkeeping datasets, or is
    /// named like one of its own dimensions.
    fn is_dimension(&self) -> bool {
        let own = base_name(&self.name);
        let own = own.strip_prefix(NOT_A_COORDINATE).unwrap_or(own);
        self.is_scale
            || self.info.as_ref().is_some_and(DatasetInfo::is_bookkeeping)
            || self.dimensions.iter().flatten().any(|dimension| dimension == own)
    }

    /// Returns this dataset as the rule of rounding sees it.
    pub fn subject<'s>(&'s self, labels: &'s Labels, dtype: DType, is_named: bool) -> Subject<'s> {
        let shape = match &self.info {
            Some(info) => info.shape().get(usize::from(info.kind() == Kind::Steps)..).unwrap_or_default(),
            None => &self.shape,
        };
        Subject { path: &self.name, shape, dtype, labels, is_named }
    }
}
