//! Compiles the predictor's HDF5 filter, which this library gives to the program's HDF5.

fn main() {
    println!("cargo::rerun-if-changed=../plugin");
    cc::Build::new()
        .cpp(true)
        .cpp_link_stdlib(None)
        .std("c++17")
        .flag("-fno-exceptions")
        .file("../plugin/filter.cpp")
        .compile("gw_filter");
    // The library must never be unloaded, because it has threads and an exit handler.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
