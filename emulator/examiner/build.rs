//! Links the examiner as a flat image.

fn main() {
    println!("cargo::rerun-if-changed=link.ld");
    println!(
        "cargo::rustc-link-arg-bins=-T{}/link.ld",
        env!("CARGO_MANIFEST_DIR")
    );
    for flag in [
        "-static",
        "-no-pie",
        "-nostdlib",
        "-nostartfiles",
        "-Wl,--oformat=binary",
    ] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
}
