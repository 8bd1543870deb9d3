//! The cheapest descriptions that NumPy's and CuPy's arrays give of themselves. `_arrays.py` takes all other
//! arrays, and those that need a cast or a copy.

use std::mem::MaybeUninit;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{ffi, intern};

use crate::selection::MOST_AXES;

/// The number that CUDA gives the legacy default stream.
pub const DEFAULT_STREAM: usize = 1;

/// The objects of NumPy's that this crate uses.
pub struct Numpy {
    pub ndarray: Py<PyAny>,
    pub integer: Py<PyAny>,
    pub empty: Py<PyAny>,
}

pub fn numpy(py: Python<'_>) -> PyResult<&'static Numpy> {
    static NUMPY: PyOnceLock<Numpy> = PyOnceLock::new();
    NUMPY.get_or_try_init(py, || {
        let module = py.import("numpy")?;
        let get = |name: &str| module.getattr(name).map(Bound::unbind);
        Ok(Numpy { ndarray: get("ndarray")?, integer: get("integer")?, empty: get("empty")? })
    })
}

/// Returns CuPy's module, if the program has imported it.
fn cupy(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    MODULES.import(py, "sys", "modules").ok()?.get_item(intern!(py, "cupy")).ok()?
}

/// Returns CuPy's type of arrays, if the program has imported CuPy.
pub fn cupy_ndarray(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    cupy(py)?.getattr(intern!(py, "ndarray")).ok()
}

/// Returns the GPU of a CuPy array, and the stream that CuPy uses now.
pub fn cupy_stream(array: &Bound<'_, PyAny>) -> Option<(i32, usize)> {
    let py = array.py();
    let cuda = cupy(py)?.getattr(intern!(py, "cuda")).ok()?;
    let stream = cuda.call_method0(intern!(py, "get_current_stream")).ok()?;
    let stream: usize = stream.getattr(intern!(py, "ptr")).ok()?.extract().ok()?;
    let gpu =
        array.getattr(intern!(py, "data")).ok()?.getattr(intern!(py, "device_id")).ok()?.extract().ok()?;
    // The legacy default stream is ordered with whichever default stream 0 stands for.
    Some((gpu, stream.max(DEFAULT_STREAM)))
}

/// A NumPy `dtype`, with the facts about it that every array needs.
pub struct ElementType<'py> {
    dtype: Bound<'py, PyAny>,
    pub bytes: usize,
    alignment: usize,
}

impl<'py> ElementType<'py> {
    pub fn new(dtype: Bound<'py, PyAny>) -> PyResult<Self> {
        let py = dtype.py();
        let bytes = dtype.getattr(intern!(py, "itemsize"))?.extract()?;
        Ok(Self { alignment: dtype.getattr(intern!(py, "alignment"))?.extract()?, bytes, dtype })
    }

    /// Returns whether this is the type of the array's elements.
    pub fn is_of(&self, array: &Bound<'_, PyAny>) -> bool {
        let dtype = array.getattr(intern!(array.py(), "dtype"));
        dtype.is_ok_and(|dtype| dtype.is(&self.dtype) || dtype.eq(&self.dtype).unwrap_or(false))
    }
}

/// The place of an array's elements in memory. The elements are aligned, and strides count elements.
pub struct Layout {
    pub address: usize,
    axes: usize,
    shape: [u64; MOST_AXES],
    strides: [i64; MOST_AXES],
}

impl Layout {
    /// `axes` yields each axis's length and its stride in bytes.
    fn new(
        address: usize,
        axes: impl Iterator<Item = Option<(isize, isize)>>,
        element: &ElementType<'_>,
    ) -> Option<Self> {
        let is_aligned = element.bytes.is_power_of_two() && address.checked_rem(element.alignment)? == 0;
        let mut layout = Self { address, axes: 0, shape: [0; MOST_AXES], strides: [0; MOST_AXES] };
        let shift = is_aligned.then(|| element.bytes.trailing_zeros())?;
        for axis in axes {
            let (length, stride) = axis.filter(|(_, stride)| stride.trailing_zeros() >= shift)?;
            *layout.shape.get_mut(layout.axes)? = length.try_into().ok()?;
            layout.strides[layout.axes] = (stride >> shift) as i64;
            layout.axes += 1;
        }
        Some(layout)
    }

    /// Describes a NumPy array through the buffer protocol, which makes no Python object.
    pub fn of_numpy(array: &Bound<'_, PyAny>, element: &ElementType<'_>) -> Option<Self> {
        let mut buffer = MaybeUninit::uninit();
        // SAFETY: this thread is attached, and the call fills `buffer` if it succeeds. The buffer's shape and
        // strides then have an entry for each axis, until the buffer is released.
        unsafe {
            if ffi::PyObject_GetBuffer(array.as_ptr(), buffer.as_mut_ptr(), ffi::PyBUF_STRIDES) != 0 {
                drop(PyErr::take(array.py()));
                return None;
            }
            let buffer: &mut ffi::Py_buffer = buffer.assume_init_mut();
            let axis = |axis| Some((*buffer.shape.add(axis), *buffer.strides.add(axis)));
            let layout = Self::new(buffer.buf as usize, (0..buffer.ndim as usize).map(axis), element);
            ffi::PyBuffer_Release(buffer);
            layout
        }
    }

    /// Describes a CuPy array by its attributes, which cost far less than its `__cuda_array_interface__`.
    pub fn of_cupy(array: &Bound<'_, PyAny>, element: &ElementType<'_>) -> Option<Self> {
        let py = array.py();
        let address = array.getattr(intern!(py, "data")).ok()?.getattr(intern!(py, "ptr")).ok()?;
        let tuple = |name| array.getattr(name).ok()?.cast_into::<PyTuple>().ok();
        let shape = tuple(intern!(py, "shape"))?;
        let strides = tuple(intern!(py, "strides"))?;
        let axes = shape.iter_borrowed().zip(strides.iter_borrowed());
        let axes = axes.map(|(length, stride)| Some((length.extract().ok()?, stride.extract().ok()?)));
        Self::new(address.extract().ok()?, axes, element)
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape[..self.axes]
    }

    pub fn strides(&self) -> &[i64] {
        &self.strides[..self.axes]
    }

    pub fn elements(&self) -> u64 {
        self.shape().iter().product()
    }
}
