//! Puts elements in their places in host memory.

use super::{Cut, Fill};
use crate::layout::view::CopyAxis;

/// A chunk's decompressed elements, which may still be shuffled or big-endian.
pub(super) struct Decoded<'a> {
    pub bytes: &'a [u8],
    /// Whether the first byte of every element comes first, then every second byte, and so on.
    pub in_planes: bool,
    pub element_bytes: usize,
    /// The size of each number if the numbers are big-endian, and otherwise 0.
    pub swap: usize,
}

/// Calls `$function::<N>` for elements of `$bytes` bytes.
macro_rules! by_size {
    ($bytes:expr, $function:ident($($argument:expr),*)) => {
        match $bytes {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            4 => $function::<4>($($argument),*),
            8 => $function::<8>($($argument),*),
            16 => $function::<16>($($argument),*),
            other => unreachable!("no type has {other} bytes"),
        }
    };
}

impl Decoded<'_> {
    /// # Safety
    /// The cut's elements in the destination must be host memory that nothing else uses meanwhile.
    pub unsafe fn scatter(&self, cut: &Cut) {
        // SAFETY: passed on from the caller.
        unsafe { by_size!(self.element_bytes, scatter(self, cut)) }
    }
}

impl Fill {
    /// # Safety
    /// As for [`Decoded::scatter`].
    pub(super) unsafe fn apply(&self) {
        // SAFETY: passed on from the caller.
        unsafe { by_size!(self.element_bytes, fill(self)) }
    }
}

/// Calls `visit` for each row along the fastest axis, with the row's offset in the chunk, its address in the
/// destination, and that axis.
fn each_row(cut: &Cut, element_bytes: usize, mut visit: impl FnMut(usize, u64, CopyAxis)) {
    fn walk(outer: &[CopyAxis], from: u64, to: u64, visit: &mut impl FnMut(u64, u64)) {
        let Some((slowest, inner)) = outer.split_last() else { return visit(from, to) };
        for i in 0..slowest.length as i64 {
            walk(inner, from + (i * slowest.from) as u64, to.wrapping_add_signed(i * slowest.to), visit);
        }
    }
    let one = CopyAxis { length: 1, from: element_bytes as i64, to: element_bytes as i64 };
    let (&row, outer) = cut.axes.split_first().unwrap_or((&one, &[]));
    walk(outer, cut.from, cut.to, &mut |from, to| visit(from as usize, to, row));
}

/// # Safety
/// As for [`Decoded::scatter`].
unsafe fn scatter<const N: usize>(decoded: &Decoded<'_>, cut: &Cut) {
    let elements = decoded.bytes.as_chunks::<N>().0;
    // Reading the planes in another order swaps the bytes of big-endian numbers.
    let place = |byte: usize| if decoded.swap > 0 { byte ^ (decoded.swap - 1) } else { byte };
    let places: [usize; N] = std::array::from_fn(place);
    let planes = places.map(|place| &decoded.bytes[place * elements.len()..][..elements.len()]);
    each_row(cut, N, |from, to, row| {
        let (first, length) = (from / N, row.length as usize);
        if (row.from, row.to) == (N as i64, N as i64) && (decoded.in_planes || decoded.swap == 0) {
            // SAFETY: the row is the caller's, and bytes need no alignment.
            let to = unsafe { std::slice::from_raw_parts_mut(to as *mut [u8; N], length) };
            match decoded.in_planes {
                true => interleave(planes.map(|plane| &plane[first..][..length]), to),
                false => to.copy_from_slice(&elements[first..][..length]),
            }
            return;
        }
        for i in 0..length {
            let index = first + i * (row.from as usize / N);
            let element = match decoded.in_planes {
                true => planes.map(|plane| plane[index]),
                false if decoded.swap == 0 => elements[index],
                false => places.map(|place| elements[index][place]),
            };
            // SAFETY: as above.
            unsafe { (to.wrapping_add_signed(i as i64 * row.to) as *mut [u8; N]).write(element) };
        }
    });
}

/// Joins byte planes into elements. It works in tiles of a fixed size, which the compiler turns into vector
/// instructions.
fn interleave<const N: usize>(planes: [&[u8]; N], to: &mut [[u8; N]]) {
    const TILE: usize = 32;
    let (tiles, rest) = to.as_chunks_mut::<TILE>();
    let parts = planes.map(<[u8]>::as_chunks::<TILE>);
    for (index, tile) in tiles.iter_mut().enumerate() {
        let planes: [[u8; TILE]; N] = std::array::from_fn(|byte| parts[byte].0[index]);
        for i in 0..TILE {
            for byte in 0..N {
                tile[i][byte] = planes[byte][i];
            }
        }
    }
    for (i, element) in rest.iter_mut().enumerate() {
        *element = parts.map(|part| part.1[i]);
    }
}

/// # Safety
/// As for [`Decoded::scatter`].
unsafe fn fill<const N: usize>(fill: &Fill) {
    let element: [u8; N] = std::array::from_fn(|byte| fill.pattern[byte]);
    each_row(&fill.cut, N, |_, to, row| {
        // SAFETY: the row is the caller's, and bytes need no alignment.
        unsafe {
            if row.to == N as i64 {
                return std::slice::from_raw_parts_mut(to as *mut [u8; N], row.length as usize).fill(element);
            }
            for i in 0..row.length as i64 {
                (to.wrapping_add_signed(i * row.to) as *mut [u8; N]).write(element);
            }
        }
    });
}
