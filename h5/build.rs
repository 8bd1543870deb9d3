//! Generates the raw bindings from the headers of the bundled HDF5. Those of hdf5-sys lack some functions,
//! have an older table of driver callbacks, and use Rust enums for numbers that a damaged file can set.

use std::env;
use std::path::Path;

fn main() {
    let headers = env::var("DEP_HDF5_INCLUDE").expect("hdf5-sys says where its headers are");
    let out = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    println!("cargo::rerun-if-changed=build.rs");
    let source = "#include <hdf5.h>
        #include <H5FDdevelop.h>
        uint32_t H5_checksum_metadata(const void *data, size_t length, uint32_t seed);";
    bindgen::builder()
        .header_contents("bindings.h", source)
        .clang_arg(format!("-I{headers}"))
        .allowlist_item("H5.*|hvl_t")
        .prepend_enum_name(false)
        .derive_default(true)
        .derive_debug(false)
        .layout_tests(false)
        .generate_comments(false)
        .generate()
        .expect("HDF5's headers can be parsed")
        .write_to_file(Path::new(&out).join("bindings.rs"))
        .expect("OUT_DIR is writable");
}
