//! Dataspaces: the shape of a dataset or an attribute, and selections from that shape.

use std::ptr::null;

use crate::call::{Handle, Result, check, run};
use crate::ffi;

/// The limit of an axis that can grow without end.
pub const UNLIMITED: u64 = u64::MAX;

/// The most axes that HDF5 allows.
pub(crate) const MAX_RANK: usize = ffi::H5S_MAX_RANK as usize;

/// Pads a list with an entry for each axis, so that HDF5 cannot read past its end whatever the rank is.
pub(crate) fn padded(list: &[u64]) -> Result<[u64; MAX_RANK]> {
    let mut padded = [0; MAX_RANK];
    padded.get_mut(..list.len()).ok_or("there are too many axes")?.copy_from_slice(list);
    Ok(padded)
}

/// A dataspace. It never changes once it has been made.
pub struct Dataspace(pub(crate) Handle);

/// The shape of a dataspace, which is empty for a scalar.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The current length of each axis.
    pub shape: Vec<u64>,
    /// The greatest length of each axis, which may be [`UNLIMITED`].
    pub limits: Vec<u64>,
}

/// A strided box of elements. Each list has one entry for each axis.
#[derive(Clone, Debug)]
pub struct Hyperslab {
    /// The first element.
    pub start: Vec<u64>,
    /// The distance from one selected element to the next.
    pub step: Vec<u64>,
    /// The number of selected elements.
    pub count: Vec<u64>,
}

impl Hyperslab {
    /// Selects every element of the box of `shape` at `start`.
    pub fn block(start: &[u64], shape: &[u64]) -> Self {
        Self { start: start.to_vec(), step: vec![1; start.len()], count: shape.to_vec() }
    }
}

impl Dataspace {
    /// Creates a dataspace that cannot grow. An empty shape makes a scalar.
    pub fn new(shape: &[u64]) -> Result<Self> {
        Self::with_limits(shape, shape)
    }

    /// Creates a dataspace that can grow to `limits`.
    pub fn with_limits(shape: &[u64], limits: &[u64]) -> Result<Self> {
        if shape.len() != limits.len() || shape.len() > MAX_RANK {
            return Err(format!("a dataspace cannot have shape {shape:?} and limits {limits:?}").into());
        }
        // SAFETY: both lists have as many entries as HDF5 is told.
        Handle::new(|| unsafe { ffi::H5Screate_simple(shape.len() as i32, shape.as_ptr(), limits.as_ptr()) })
            .map(Self)
    }

    /// Returns the shape and its limits, or `None` if the dataspace is null.
    pub fn extent(&self) -> Result<Option<Extent>> {
        let mut shape = [0; MAX_RANK];
        let mut limits = [0; MAX_RANK];
        // SAFETY: both lists have space for the most axes that a dataspace can have.
        let rank = check(|| unsafe {
            ffi::H5Sget_simple_extent_dims(self.0.id(), shape.as_mut_ptr(), limits.as_mut_ptr())
        })? as usize;
        // SAFETY: the call takes no pointers.
        let is_null = rank == 0 && check(|| unsafe { ffi::H5Sget_simple_extent_npoints(self.0.id()) })? == 0;
        Ok((!is_null).then(|| Extent { shape: shape[..rank].to_vec(), limits: limits[..rank].to_vec() }))
    }

    /// Returns the number of elements in the whole shape. The count saturates, whereas HDF5's own wraps round.
    pub fn count(&self) -> Result<u64> {
        Ok(self.extent()?.map_or(0, |extent| extent.shape.into_iter().fold(1, u64::saturating_mul)))
    }

    /// Selects the box of `shape` at `start`. With a `period`, the box repeats without end along the first
    /// axis, as only the mappings of a virtual dataset may.
    pub fn select_repeating(self, start: &[u64], shape: &[u64], period: Option<u64>) -> Result<Self> {
        let (start, shape) = (padded(start)?, padded(shape)?);
        let (mut step, mut count) = ([1; MAX_RANK], [1; MAX_RANK]);
        if let Some(period) = period {
            (step[0], count[0]) = (period, UNLIMITED);
        }
        let [start, step, count, shape] = [&start, &step, &count, &shape].map(|list| list.as_ptr());
        // SAFETY: each list is live, and has an entry for each axis that a dataspace can have.
        run(|| unsafe {
            ffi::H5Sselect_hyperslab(self.0.id(), ffi::H5S_SELECT_SET, start, step, count, shape)
        })?;
        Ok(self)
    }

    /// Selects `slab`. A hyperslab without axes selects the element of a scalar.
    pub fn select(self, slab: &Hyperslab) -> Result<Self> {
        let Hyperslab { start, step, count } = slab;
        // SAFETY: the call takes no pointers.
        let rank = check(|| unsafe { ffi::H5Sget_simple_extent_ndims(self.0.id()) })? as usize;
        if [start.len(), step.len(), count.len()] != [rank; 3] {
            return Err(format!("the selection does not have {rank} axes").into());
        }
        if rank > 0 {
            let (start, step, count) = (start.as_ptr(), step.as_ptr(), count.as_ptr());
            // SAFETY: each list has an entry for each axis, and the list of block sizes may be null.
            run(|| unsafe {
                ffi::H5Sselect_hyperslab(self.0.id(), ffi::H5S_SELECT_SET, start, step, count, null())
            })?;
        }
        Ok(self)
    }
}
