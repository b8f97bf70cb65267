//! Links the monitor without a C library, at the address where it runs.

fn main() {
    let script = concat!("-T", env!("CARGO_MANIFEST_DIR"), "/link.ld");
    for flag in [
        "-nostartfiles",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-Wl,--build-id=none",
        script,
    ] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
    println!("cargo::rerun-if-changed=link.ld");
}
