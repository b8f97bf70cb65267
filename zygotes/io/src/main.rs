//! The first process of an I/O trustlet's zygote. See "The bootstrap's files" in `docs/libos.md`.

#![forbid(unsafe_code)]

use std::error::Error;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::Read;

use wallet_io::{App, Device, Server, Vault};

const HEAP_ROOM: usize = 8 << 20;
/// More than a roster has.
const MAX_BRIEFING: usize = 256 << 10;

fn main() -> Result<(), Box<dyn Error>> {
    // glibc then keeps this much heap mapped, and a trustlet keeps its pages between requests.
    for size in [HEAP_ROOM + (1 << 20), HEAP_ROOM] {
        drop(black_box(Vec::<u8>::with_capacity(size)));
    }
    // The first such question runs CPUID, which is slow in a VM. The snapshot keeps the answers.
    black_box(is_x86_feature_detected!("avx2"));
    let mut request = File::open("/dev/wallet/request")?;
    let device = Device::open()?;
    let roots = fs::read("/etc/wallet/roots.pem")?;
    File::open("/dev/wallet/function")?;

    let app = App::parse(&fs::read("/function/secrets.json")?, &roots)?;
    let mut briefing = vec![0; MAX_BRIEFING];
    let length = request.read(&mut briefing)?;

    let vault = Vault::new(app, briefing.get(1..length).ok_or("there is no briefing")?)?;
    let mut server = Server::new(vault, device);
    let mut answer = Vec::new();
    loop {
        let (header, data) = server.guest().next_request(&answer)?;
        answer = server.answer(header, &data);
    }
}
