//! Links the LibOS as a static binary at its fixed address.

fn main() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/link.ld");
    println!("cargo::rerun-if-changed=link.ld");
    // The code is position independent, which lets it run above 2 GiB, but the link is not, so
    // that no relocation is left. Relaxing would turn GOT loads into 32-bit addresses.
    for argument in [
        "-nostartfiles",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-Wl,--no-pie,--no-relax,--no-dynamic-linker,--build-id=none,-z,norelro",
        &format!("-Wl,-T,{script}"),
    ] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
