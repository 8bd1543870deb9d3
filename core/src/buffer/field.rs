//! The synthetic field: random Fourier modes with Kolmogorov's spectrum. `kernels/field.h` sums the modes.

use std::ffi::c_void;

use rayon::prelude::*;

use super::staging::{BoxLayout, BoxSlot, DevicePlace};
use crate::cuda::abi::{GW_BLOCK_THREADS, GW_FIELD_RUN, GW_WAVES, GwField, GwWave};
use crate::cuda::argument;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{Dims, Grid, Order, Region, automatic_chunks};

unsafe extern "C" {
    fn gw_generate_on_host(field: *const GwField, out: *mut c_void);
}

/// The synthetic field at one step. A value depends only on the dataset's shape and type, and on the value's
/// step and position.
pub struct Turbulence {
    waves: [GwWave; GW_WAVES as usize],
}

/// Returns the next number of SplitMix64. The generator is written out here, so that the field never changes
/// with a library's version.
fn random(state: &mut u64) -> u32 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32
}

impl Turbulence {
    pub fn new(shape: &[u64], time: u64) -> Self {
        // From one mode to the next the wavenumber grows by 2^(1/8), so the modes range from one wave across
        // the domain to about 15. An energy spectrum of k^(-5/3) makes the amplitudes fall as k^(-1/3).
        const WAVENUMBER_RATIO: f64 = 1.090_507_732_665_257_7;
        const AMPLITUDE_RATIO: f64 = 0.971_531_941_153_605_9;
        const TURN: f64 = 4_294_967_296.0;
        // The first amplitude keeps the sum of all amplitudes below 8, as the kernel needs.
        let mut amplitude = 0.36;
        let mut wavenumber = 1.0;
        let mut state = 0;
        let waves = std::array::from_fn(|_| {
            let direction: Vec<f64> =
                shape.iter().map(|_| f64::from(random(&mut state) as i32) + 0.5).collect();
            let norm = direction.iter().map(|x| x * x).sum::<f64>().sqrt();
            let mut wave = GwWave { amplitude, phase: random(&mut state), ..GwWave::default() };
            for (step, axis) in wave.step.iter_mut().zip(Order::C.axes(shape.len())) {
                *step =
                    (wavenumber * direction[axis] / norm / shape[axis].max(1) as f64 * TURN) as i64 as u32;
            }
            // An eddy turns over at a rate that is its wavenumber times its speed.
            let advance = (wavenumber * amplitude * TURN / 32.0) as u32;
            wave.phase = wave.phase.wrapping_add(advance.wrapping_mul(time as u32));
            wavenumber *= WAVENUMBER_RATIO;
            amplitude *= AMPLITUDE_RATIO;
            wave
        });
        Self { waves }
    }

    fn describe(&self, region: &Region, dtype: DType) -> GwField {
        let mut field = GwField {
            length: [1; _],
            number: dtype.number(),
            number_bytes: dtype.part().size() as u32,
            components: (dtype.size() / dtype.part().size()) as u32,
            waves: self.waves,
        };
        for (i, axis) in Order::C.axes(region.ndim()).enumerate() {
            field.length[i] = region.shape[axis];
            for wave in &mut field.waves {
                wave.phase = wave.phase.wrapping_add(wave.step[i].wrapping_mul(region.start[axis] as u32));
            }
        }
        field
    }

    /// Generates a slot's box in C order: by a kernel that is queued on the slot's GPU, or else on the
    /// current thread pool.
    pub fn fill(&self, slot: &mut BoxSlot<'_>) -> Result<()> {
        let BoxLayout { region, dtype, .. } = slot.layout;
        if region.is_empty() {
            return Ok(());
        }
        let Some(DevicePlace { gpu, address, .. }) = slot.device else {
            self.on_host(&region, dtype, slot.host);
            return Ok(());
        };
        let field = self.describe(&region, dtype);
        let runs = region.volume() / field.length[0] * field.length[0].div_ceil(GW_FIELD_RUN.into());
        let blocks = runs.div_ceil(GW_BLOCK_THREADS.into());
        // SAFETY: the slot has space for the box at this aligned address, and only later work on this stream
        // can reuse that space.
        unsafe { gpu.stream.launch("gw_generate", blocks, &mut [argument(&field), argument(&address)]) }
    }

    fn on_host(&self, region: &Region, dtype: DType, mut bytes: &mut [u8]) {
        assert!(bytes.as_ptr().cast::<u64>().is_aligned());
        // Automatic chunks keep the fastest axes whole, so the parts follow each other in C order.
        let parts = Grid::new(region.shape, automatic_chunks(&region.shape, dtype.size(), 1 << 20));
        let jobs: Vec<(Region, &mut [u8])> = (Region::whole(parts.counts).points())
            .map(|coords| {
                let part = parts.chunk_region(&coords);
                let start: Dims =
                    part.start.iter().zip(region.start).map(|(at, origin)| at + origin).collect();
                let out = bytes.split_off_mut(..part.volume() as usize * dtype.size());
                (Region { start, ..part }, out.expect("the buffer holds the region"))
            })
            .collect();
        jobs.into_par_iter().for_each(|(part, out)| {
            // SAFETY: `out` holds the part, and lies a whole number of elements from an aligned address.
            unsafe { gw_generate_on_host(&self.describe(&part, dtype), out.as_mut_ptr().cast()) }
        });
    }
}
