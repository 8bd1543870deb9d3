//! The compiled part of the Python package: the library's calls, without the GIL. `_gpuwrite.pyi`
//! lists them. They take bare addresses, so only the package, which holds the arrays, may make them.

mod arrays;
mod batch;
mod boundary;
mod compressing;
mod context;
mod description;
mod naming;
mod reading;
mod selection;
mod values;
mod writing;

use pyo3::prelude::*;

#[pymodule]
fn _gpuwrite(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // The first guard registers the handlers of `fork`. No thread can fork meanwhile, since this one has the GIL.
    drop(gpuwrite::ForkDelay::begin());
    boundary::start_log();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(naming::names_in, module)?)?;
    module.add_function(wrap_pyfunction!(naming::resolve_name, module)?)?;
    module.add("SPARED_VALUE_ATTRIBUTES", gpuwrite::SPARED_VALUE_ATTRIBUTES)?;
    module.add("SCALING_ATTRIBUTES", batch::SCALING_ATTRIBUTES)?;
    module.add_class::<batch::Batch>()?;
    module.add_class::<context::Context>()?;
    module.add_class::<compressing::Recipe>()?;
    module.add_class::<reading::Reader>()?;
    module.add_class::<reading::Info>()?;
    module.add_class::<description::Description>()?;
    module.add_class::<writing::Writer>()
}
