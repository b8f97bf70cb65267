//! Links the emulator as a freestanding image.

fn main() {
    println!("cargo::rerun-if-changed=link.ld");
    let script = concat!("-T", env!("CARGO_MANIFEST_DIR"), "/link.ld");
    for flag in ["-nostartfiles", "-nostdlib", "-static", "-no-pie", script] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
}
