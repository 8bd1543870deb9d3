//! Generates the types of `api.h`. Nothing is linked, so nvCOMP need not be installed.

fn main() {
    println!("cargo::rerun-if-changed=api.h");
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR").expect("Cargo sets OUT_DIR"));
    bindgen::builder()
        .header("api.h")
        .allowlist_item("Nvc.*|NVC_.*")
        .derive_default(true)
        .generate_comments(false)
        .generate()
        .expect("api.h is valid C")
        .write_to_file(out.join("api.rs"))
        .expect("OUT_DIR is writable");
}
