//! Links a firmware without a C library, at the address where it runs.

fn main() {
    for flag in [
        "-nostartfiles",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-Wl,--build-id=none",
        "-Tlink.ld",
    ] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
}
