//! Turns a pair of HDF5's selections into boxes of a dataset, each with its strides in memory.
//!
//! HDF5 pairs the elements of two selections by their *ordinals*: their places in each selection, in C order.

use gpuwrite_core::layout::{Dims, MAX_DIMS, Order, Region, Strides, volume};
use gpuwrite_core::{Error, Result};

/// One axis of a regular selection: `count` runs of `run` elements, which start `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct Slab {
    start: u64,
    stride: u64,
    count: u64,
    run: u64,
}

impl Slab {
    pub fn new(start: u64, stride: u64, count: u64, run: u64) -> Self {
        match count == 1 || stride == run {
            true => Self { start, stride: 1, count: 1, run: run * count },
            false => Self { start, stride, count, run },
        }
    }
}

#[derive(Clone, Debug)]
pub enum Selection {
    Regular {
        extent: Dims,
        slabs: Vec<Slab>,
    },
    /// Boxes as HDF5 lists them: two that share a position along an axis have the same range along that axis,
    /// or differ along an earlier one.
    Blocks {
        extent: Dims,
        blocks: Vec<Region>,
    },
}

/// A box, with a place for each of its elements: `first`, plus each coordinate in the box times its stride. The
/// places are ordinals, or positions in memory counted in elements.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub region: Region,
    pub first: u64,
    pub strides: Strides,
}

impl Placed {
    /// Returns the number of places from the first to the last, with both.
    pub fn reach(&self) -> u64 {
        1 + self
            .region
            .shape
            .iter()
            .zip(self.strides)
            .map(|(length, stride)| (length - 1) * stride as u64)
            .sum::<u64>()
    }
}

/// Gives boxes that agree along the axes before `axis` their ordinals from there on. Returns the number of their
/// elements that have one position along those axes, or None if the boxes are not as HDF5 lists them.
fn number(boxes: &mut [Placed], axis: usize) -> Option<u64> {
    if axis == boxes[0].region.ndim() {
        return (boxes.len() == 1).then_some(1);
    }
    let range = |each: &Placed| each.region.start[axis]..each.region.end(axis);
    let (mut total, mut end) = (0, 0);
    for group in boxes.chunk_by_mut(|one, other| range(one) == range(other)) {
        let own = Some(range(&group[0])).filter(|own| own.start >= end)?;
        let each = number(group, axis + 1)?;
        for member in group {
            member.first += total;
            member.strides[axis] = each as i64;
        }
        total += each * (own.end - own.start);
        end = own.end;
    }
    Some(total)
}

/// One digit of the ordinals of a regular selection, with the distance in memory for which it stands.
#[derive(Clone, Copy)]
struct Digit {
    radix: u64,
    distance: u64,
}

impl Selection {
    pub fn whole(extent: Dims) -> Self {
        Self::Regular { extent, slabs: extent.iter().map(|&length| Slab::new(0, 1, 1, length)).collect() }
    }

    pub fn extent(&self) -> Dims {
        let (Self::Regular { extent, .. } | Self::Blocks { extent, .. }) = self;
        *extent
    }

    pub fn check_blocks(count: u64, most: u64) -> Result<()> {
        if count <= most { Ok(()) } else { Err(Error::invalid(format!("it selects {count} small blocks"))) }
    }

    /// Returns the selection's boxes with their ordinals, unless there are over `most`.
    pub fn numbered(&self, most: u64) -> Result<Vec<Placed>> {
        let mut regions = match self {
            Self::Blocks { blocks, .. } => blocks.clone(),
            Self::Regular { slabs, .. } => {
                let counts: Dims = slabs.iter().map(|slab| slab.count).collect();
                Self::check_blocks(volume(&counts), most)?;
                let run = |at: u64, slab: Slab| {
                    (slab.start + at * slab.stride, slab.start + at * slab.stride + slab.run)
                };
                let region = |at: Dims| Region::from_bounds(slabs.len(), |axis| run(at[axis], slabs[axis]));
                Region::whole(counts).points().map(region).collect()
            }
        };
        regions.sort_unstable_by_key(|region| region.start);
        let unnumbered =
            |region: Region| Placed { region, first: 0, strides: region.shape.iter().map(|_| 0).collect() };
        let mut boxes: Vec<Placed> = regions.into_iter().map(unnumbered).collect();
        match boxes.is_empty() || number(&mut boxes, 0).is_some() {
            true => Ok(boxes),
            false => Err(Error::invalid("HDF5 lists its selection in an unknown way")),
        }
    }

    /// Returns the position in memory of a regular selection's first element, and its digits, the lowest first.
    fn digits(&self) -> Option<(u64, Vec<Digit>)> {
        let Self::Regular { extent, slabs } = self else { return None };
        let (mut first, mut digits) = (0, Vec::<Digit>::new());
        for (slab, pitch) in slabs.iter().zip(Order::C.strides(extent, 1)).rev() {
            let pitch = pitch as u64;
            first += slab.start * pitch;
            for (radix, distance) in [(slab.run, pitch), (slab.count, slab.stride * pitch)] {
                match digits.last_mut() {
                    _ if radix == 1 => {}
                    Some(lower) if lower.radix * lower.distance == distance => lower.radix *= radix,
                    _ => digits.push(Digit { radix, distance }),
                }
            }
        }
        Some((first, digits))
    }

    /// Returns the numbered `boxes` of another selection with their positions in this selection's memory. Returns
    /// None unless each has constant strides there, which it has if no sum of its ordinals' digits carries.
    pub fn positions_of(&self, boxes: &[Placed]) -> Option<Vec<Placed>> {
        let (origin, digits) = self.digits()?;
        let place = |numbered: &Placed| {
            let mut highest = vec![0; digits.len()];
            let mut distance = |mut ordinal: u64, times: u64| {
                let mut sum = 0;
                for (digit, highest) in digits.iter().zip(&mut highest).filter(|_| times > 0) {
                    *highest += ordinal % digit.radix * times;
                    sum += ordinal % digit.radix * digit.distance;
                    ordinal /= digit.radix;
                }
                sum
            };
            let first = origin + distance(numbered.first, 1);
            let axes = numbered.strides.iter().zip(numbered.region.shape);
            let strides = axes.map(|(&stride, length)| distance(stride as u64, length - 1) as i64).collect();
            let carries = highest.iter().zip(&digits).any(|(&highest, digit)| highest >= digit.radix);
            (!carries).then_some(Placed { region: numbered.region, first, strides })
        };
        boxes.iter().map(place).collect()
    }

    /// Returns the copies that pack the selected elements: boxes by their positions in memory, each with the same
    /// box by its ordinals.
    pub fn packing(&self, most: u64) -> Result<Vec<[Placed; 2]>> {
        if let Some((first, digits)) = self.digits().filter(|(_, digits)| digits.len() <= MAX_DIMS) {
            let region = Region::whole(digits.iter().rev().map(|digit| digit.radix).collect());
            let strides = digits.iter().rev().map(|digit| digit.distance as i64).collect();
            let packed = Placed { region, first: 0, strides: Order::C.strides(&region.shape, 1) };
            return Ok(vec![[Placed { region, first, strides }, packed]]);
        }
        let strides = Order::C.strides(&self.extent(), 1);
        let first =
            |region: Region| region.start.iter().zip(strides).map(|(at, stride)| at * stride as u64).sum();
        let pair = |each: Placed| [Placed { region: each.region, first: first(each.region), strides }, each];
        Ok(self.numbered(most)?.into_iter().map(pair).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn regular(random: &mut fastrand::Rng, counts: &[u64]) -> Selection {
        let mut slab = |&count: &u64| {
            let run = (1..=count).filter(|run| count % run == 0).nth(random.usize(..3)).unwrap_or(count);
            Slab::new(random.u64(..3), run + random.u64(..2), count / run, run)
        };
        let slabs: Vec<Slab> = counts.iter().map(&mut slab).collect();
        let extent =
            slabs.iter().map(|slab| slab.start + slab.count * slab.stride.max(slab.run) + random.u64(..2));
        Selection::Regular { extent: extent.collect(), slabs }
    }

    /// Returns the selected positions in C order, found one by one.
    fn selected(selection: &Selection) -> Vec<(u64, Dims)> {
        let Selection::Regular { extent, slabs } = selection else { unreachable!() };
        let has = |(slab, &at): (&Slab, &u64)| {
            (0..slab.count).any(|run| at.wrapping_sub(slab.start + run * slab.stride) < slab.run)
        };
        (0..).zip(Region::whole(*extent).points()).filter(|(_, at)| slabs.iter().zip(at).all(has)).collect()
    }

    fn place_of(boxes: &[Placed], at: &Dims) -> u64 {
        let own = boxes.iter().find(|each| each.region.contains(at)).unwrap();
        own.first
            + (0..at.len())
                .map(|axis| (at[axis] - own.region.start[axis]) * own.strides[axis] as u64)
                .sum::<u64>()
    }

    #[test]
    fn elements_are_paired_in_c_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let shapes: [&[u64]; 6] = [&[48], &[4, 12], &[12, 4], &[2, 4, 6], &[1, 4, 12], &[6, 8, 1]];
        let mut direct = 0;
        for _ in 0..400 {
            let [file, memory] = [(); 2].map(|()| {
                let shape = shapes[random.usize(..shapes.len())];
                regular(&mut random, shape)
            });
            let numbered = file.numbered(100).unwrap();
            let positions = memory.positions_of(&numbered);
            direct += usize::from(positions.is_some());
            for (ordinal, ((_, at), (position, _))) in
                (0..).zip(selected(&file).iter().zip(selected(&memory)))
            {
                assert_eq!(place_of(&numbered, at), ordinal, "{file:?}");
                assert!(
                    positions.as_ref().is_none_or(|boxes| place_of(boxes, at) == position),
                    "{file:?} {memory:?}"
                );
            }
        }
        assert!((100..400).contains(&direct), "{direct} needed no packing");
    }
}
