//! Chunks that one process compresses, and another writes.

use gpuwrite::{Compressed, ValueRange};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::boundary::{call, exception};
use crate::context::Context;
use crate::values::Elements;
use crate::writing::{Writer, handles};

#[pyclass(frozen, module = "gpuwrite._gpuwrite")]
pub struct Recipe(gpuwrite::Recipe);

#[pymethods]
impl Recipe {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        gpuwrite::Recipe::from_bytes(bytes).map(Self).map_err(exception)
    }

    /// Returns a dataset's recipe, as the bytes that `new` takes.
    #[staticmethod]
    fn describe(py: Python<'_>, writer: &Writer, path: &str) -> PyResult<Vec<u8>> {
        writer.with(py, |file| {
            let dataset = handles(file, &[path])?[0];
            Ok(file.recipe(dataset)?.to_bytes())
        })
    }

    /// Whether the dataset's error bound depends on the range of all its values.
    fn needs_range(&self) -> bool {
        self.0.needs_range()
    }

    /// Returns the least and the greatest of those elements that count towards that range.
    fn range(&self, py: Python<'_>, context: &Context, elements: Elements) -> PyResult<(f64, f64)> {
        let range = call(py, || context.0.get()?.range(&self.0, &elements.block()))?;
        Ok((range.low, range.high))
    }

    /// Gives a dataset the range of all its blocks, each of which comes from `range`. An empty list withdraws
    /// the range. Either makes earlier recipes out of date.
    #[staticmethod]
    fn set_range(py: Python<'_>, writer: &Writer, path: &str, ranges: Vec<(f64, f64)>) -> PyResult<()> {
        let ranges = ranges.into_iter().map(|(low, high)| ValueRange { low, high });
        let range = ranges.fold(ValueRange::EMPTY, ValueRange::and);
        writer.with(py, |file| {
            let dataset = handles(file, &[path])?[0];
            file.set_range(dataset, range)
        })
    }

    fn compress<'py>(
        &self,
        py: Python<'py>,
        context: &Context,
        elements: Elements,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let compressed = call(py, || context.0.get()?.compress(&self.0, &elements.block()))?;
        Ok(PyBytes::new(py, compressed.as_bytes()))
    }

    #[staticmethod]
    fn deliver(py: Python<'_>, writer: &Writer, path: &str, parts: Vec<PyBackedBytes>) -> PyResult<()> {
        writer.with(py, |file| {
            let parts =
                parts.into_iter().map(Compressed::from_bytes).collect::<gpuwrite::Result<Vec<_>>>()?;
            let dataset = handles(file, &[path])?[0];
            file.write_compressed(dataset, &parts)
        })
    }
}
