//! The gate as a signal handler. Syscall user dispatch turns each `syscall` of the trustlet into a
//! signal, as Linux does each exception and a timer each tick. A snapshot is a `fork`.

use std::arch::{asm, x86_64::_rdtsc};
use std::collections::VecDeque;
use std::io::{Error, Write, stderr, stdout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
use wallet_abi::call::Clock;
use wallet_abi::pal::{self, Event, Inputs, Op, Outcome, Registers, Span};
use wallet_abi::{PAGE_SIZE, io};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::costs::{Costs, TRAP_FLAG};
use crate::relay::Relay;
use crate::spaces::{self, Spaces};

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const STACK_SIZE: usize = 1 << 20;

static GATE: AtomicPtr<Gate> = AtomicPtr::new(null_mut());
/// The harness's own thread pointer, which the program replaces.
static OWN_FS: AtomicU64 = AtomicU64::new(0);

pub struct Gate {
    pub spaces: Spaces,
    /// Taken at the first `Ready`.
    pub function: Option<Vec<u8>>,
    /// The inputs of each request that is still to come.
    pub requests: VecDeque<Vec<Vec<u8>>>,
    /// That of every request, but for the id.
    pub context: pal::Context,
    /// Whether to print only what a caller may see.
    pub public: bool,
    pub keep_state: bool,
    pub costs: Option<Costs>,
    pub relay: Relay,
    /// Whether the second `Ready` has returned.
    pub serving: bool,
    pub trace: bool,
}

/// Starts the dispatch and the ticks, neither of which survives a `fork`.
fn arm() {
    let tick = libc::timeval {
        tv_sec: 0,
        tv_usec: 10_000,
    };
    let timer = libc::itimerval {
        it_interval: tick,
        it_value: tick,
    };
    // SAFETY: all code of the harness lies above the trustlet, in the range that is let through.
    let failed = unsafe {
        libc::prctl(
            PR_SET_SYSCALL_USER_DISPATCH,
            1_u64,
            pal::COMMON_END,
            1_u64 << 47,
            0_u64,
        ) | libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as u64)
            | libc::syscall(
                libc::SYS_setitimer,
                libc::ITIMER_PROF,
                &raw const timer,
                0_u64,
            ) as i32
    };
    assert!(
        failed == 0,
        "syscall user dispatch: {}",
        Error::last_os_error()
    );
}

extern "C" fn on_signal(signal: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: signals are blocked here, so this is the only use of the gate and of the context.
    // Nothing before the switch of FS or after it touches thread-local storage.
    unsafe {
        let program_fs: u64;
        asm!("rdfsbase {}", "wrfsbase {}", out(reg) program_fs, in(reg) OWN_FS.load(Relaxed));
        (*GATE.load(Relaxed)).serve(signal, &mut (*context).uc_mcontext.gregs);
        asm!("wrfsbase {}", in(reg) program_fs);
    }
}

impl Gate {
    pub fn start(self) -> ! {
        GATE.store(Box::into_raw(Box::new(self)), Relaxed);
        let stack = libc::stack_t {
            ss_sp: vec![0_u8; STACK_SIZE].leak().as_mut_ptr().cast(),
            ss_flags: 0,
            ss_size: STACK_SIZE,
        };
        // SAFETY: the handler and its stack last for ever, and the image is mapped at its entry.
        unsafe {
            let own_fs: u64;
            asm!("rdfsbase {}", out(reg) own_fs);
            OWN_FS.store(own_fs, Relaxed);
            libc::sigaltstack(&stack, null_mut());
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaddset(&mut action.sa_mask, SIGPROF);
            for signal in [SIGSYS, SIGPROF, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP] {
                libc::sigaction(signal, &action, null_mut());
            }
            arm();
            asm!("jmp {}", in(reg) pal::START_ENTRY, options(noreturn));
        }
    }

    fn serve(&mut self, signal: i32, saved: &mut [i64; 23]) {
        let get = |index: i32| saved[index as usize] as u64;
        let (rax, rip) = (get(REG_RAX), get(REG_RIP));
        let arguments = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9].map(get);
        let counting = self.costs.as_mut().filter(|costs| costs.started);
        match (signal, counting) {
            (SIGTRAP, Some(costs)) => costs.step(rip),
            (SIGSYS, counting) if rax < 0x10000 => {
                if let Some(costs) = counting {
                    costs.system_calls += 1;
                }
                if self.trace {
                    let name = syscalls::Sysno::new(rax as usize).map_or("?", |call| call.name());
                    eprintln!("{name} {arguments:x?}");
                }
                saved[REG_RAX as usize] = (rip << 16 | rax) as i64;
                saved[REG_RIP as usize] = pal::SYSCALL_ENTRY as i64;
            }
            (SIGSYS, _) => {
                let op = Op::try_read_from_bytes(rax.as_bytes());
                saved[REG_RAX as usize] =
                    op.map_or(pal::INVALID, |op| self.call(op, arguments)) as i64;
            }
            (SIGPROF, counting) if rip >= pal::COMMON_BASE || counting.is_some() => {}
            _ => {
                assert!(
                    rip < pal::COMMON_END || rip == get(libc::REG_CR2),
                    "signal {signal} in the harness"
                );
                let event = event(signal, get);
                // SAFETY: every image maps this page.
                unsafe { (pal::EVENT_ADDRESS as *mut Event).write(event) };
                saved[REG_RIP as usize] = pal::EVENT_ENTRY as i64;
                saved[libc::REG_EFL as usize] = 0x202;
            }
        }
        if self.costs.as_ref().is_some_and(|costs| costs.started) {
            saved[libc::REG_EFL as usize] |= TRAP_FLAG;
        }
    }

    fn call(&mut self, op: Op, [a, b, c, d, ..]: [u64; 6]) -> u64 {
        match op {
            Op::Map => self.spaces.map(a, b, c, d),
            Op::Unmap => spaces::unmap(a, b),
            Op::Protect => spaces::protect(a, b, c),
            Op::Move => spaces::relocate(a, b, c),
            Op::CreateSpace => return self.spaces.create(a != 0),
            Op::SwitchSpace => self.spaces.switch(a),
            Op::DeleteSpace => self.spaces.delete(a),
            // SAFETY: the LibOS under test passes its own memory.
            Op::Clock => unsafe { (a as *mut Clock).write(clock()) },
            Op::Sleep => std::thread::sleep(Duration::from_nanos(a)),
            Op::Ready => return self.ready(b),
            // SAFETY: as above.
            Op::Io => return self.io(unsafe { (a as *const io::Request).read() }),
            // SAFETY: as above.
            Op::Finish => return self.finish(unsafe { (a as *const Outcome).read() }, b),
        }
        0
    }

    fn io(&mut self, request: io::Request) -> u64 {
        let (header, data) = (request.header, bytes(request.data));
        let answer = match (self.serving, &self.function) {
            (true, _) => self.relay.serve(header, data),
            (false, None) => self.relay.serve_import(header, data),
            (false, Some(_)) => None,
        };
        let Some(answer) = answer else {
            return io::FORBIDDEN;
        };
        let length = answer.len().min(request.answer.length as usize);
        // SAFETY: the LibOS under test has made that much room.
        unsafe { std::ptr::copy(answer.as_ptr(), request.answer.address as *mut u8, length) };
        length as u64
    }

    fn ready(&mut self, listing: u64) -> u64 {
        if let Some(function) = self.function.take() {
            if let Some(failed) = self.costs.is_some().then(|| self.snapshot()).flatten() {
                std::process::exit(failed.into());
            }
            self.spaces.place(pal::FUNCTION_ADDRESS, 0, &function);
            return function.len() as u64;
        }
        self.report("import");
        let mut failed = false;
        while let Some(inputs) = self.requests.pop_front() {
            match self.snapshot() {
                None => return self.begin(&inputs, listing),
                Some(this) if self.keep_state => std::process::exit(this.into()),
                Some(this) => failed |= this,
            }
        }
        std::process::exit(failed.into())
    }

    /// Gives nothing in the copy, and in the original whether the copy has failed.
    fn snapshot(&mut self) -> Option<bool> {
        // SAFETY: the harness has one thread.
        let child = unsafe { libc::fork() };
        if child == 0 {
            arm();
            self.costs = self.costs.as_ref().map(|_| Costs::start());
            return None;
        }
        let mut status = 0;
        // SAFETY: writes one integer.
        Some(unsafe { libc::waitpid(child, &mut status, 0) } != child || status != 0)
    }

    fn report(&self, stage: &str) {
        if let Some(costs) = &self.costs {
            eprintln!("{stage}: {costs}");
        }
    }

    fn begin(&mut self, inputs: &[Vec<u8>], listing: u64) -> u64 {
        self.serving = true;
        let mut listed = Inputs {
            context: self.context,
            ..Inputs::default()
        };
        listed.context.request = since_1970().as_nanos().to_be_bytes();
        spaces::unmap(
            pal::INPUT_ADDRESS,
            pal::MAX_INPUTS as u64 * pal::INPUT_STRIDE,
        );
        for (input, span) in inputs.iter().zip(&mut listed.spans) {
            // An earlier stage's output may start anywhere in its page.
            let page = pal::INPUT_ADDRESS + listed.count * pal::INPUT_STRIDE;
            let offset = listed.count * 4089 % PAGE_SIZE;
            let placed = [&vec![0; offset as usize], &input[..]].concat();
            self.spaces.place(page, 0, &placed);
            spaces::protect(page, placed.len() as u64, pal::prot::READ);
            (span.address, span.length) = (page + offset, input.len() as u64);
            listed.count += 1;
        }
        // SAFETY: the LibOS under test passes its own memory.
        unsafe { (listing as *mut Inputs).write(listed) };
        listed.spans[0].length
    }

    fn finish(&mut self, outcome: Outcome, listing: u64) -> u64 {
        self.report("request");
        let failed = print(outcome, self.public).is_err() || outcome.failed != 0;
        let goes_on = self.keep_state && listing != 0;
        let Some(inputs) = self.requests.pop_front().filter(|_| goes_on) else {
            std::process::exit(failed.into())
        };
        // As the monitor does when it hands the output to the next stage.
        let Span { address, length } = outcome.output;
        let first = address.next_multiple_of(PAGE_SIZE);
        spaces::unmap(
            first,
            (address + length).saturating_sub(first) / PAGE_SIZE * PAGE_SIZE,
        );
        self.relay.close_all();
        self.begin(&inputs, listing)
    }
}

fn event(signal: i32, get: impl Fn(i32) -> u64) -> Event {
    let registers = Registers {
        rax: get(REG_RAX),
        rbx: get(libc::REG_RBX),
        rcx: get(libc::REG_RCX),
        rdx: get(REG_RDX),
        rsi: get(REG_RSI),
        rdi: get(REG_RDI),
        rbp: get(libc::REG_RBP),
        r8: get(REG_R8),
        r9: get(REG_R9),
        r10: get(REG_R10),
        r11: get(libc::REG_R11),
        r12: get(libc::REG_R12),
        r13: get(libc::REG_R13),
        r14: get(libc::REG_R14),
        r15: get(libc::REG_R15),
        rip: get(REG_RIP),
        rflags: get(libc::REG_EFL),
        rsp: get(libc::REG_RSP),
    };
    match (signal, get(libc::REG_TRAPNO)) {
        (SIGPROF, _) => Event {
            vector: pal::TICK,
            error: 0,
            address: 0,
            registers,
        },
        (_, vector) => {
            let address = if vector == 14 { get(libc::REG_CR2) } else { 0 };
            Event {
                vector,
                error: get(libc::REG_ERR),
                address,
                registers,
            }
        }
    }
}

fn since_1970() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

/// Measures the counter's rate each time, which takes two milliseconds.
fn clock() -> Clock {
    // SAFETY: RDTSC is allowed in ring 3.
    let sample = || (Instant::now(), unsafe { _rdtsc() });
    let (start, first) = sample();
    std::thread::sleep(Duration::from_millis(2));
    let (end, tsc) = sample();
    Clock {
        unix_ns: since_1970().as_nanos() as u64,
        tsc,
        tsc_khz: (tsc - first) * 1_000_000 / (end - start).as_nanos() as u64,
    }
}

fn bytes(span: Span) -> &'static [u8] {
    // SAFETY: the LibOS under test passes its own slices, and waits while they are used.
    unsafe { std::slice::from_raw_parts(span.address as *const u8, span.length as usize) }
}

fn print(outcome: Outcome, only_public: bool) -> std::io::Result<()> {
    if !only_public {
        stderr().write_all(bytes(outcome.log))?;
    }
    let output = bytes(outcome.output);
    let Some(length) = outcome.failed.checked_sub(1) else {
        return stdout().write_all(output).and_then(|()| stdout().flush());
    };
    let (public, private) = output.split_at(length as usize);
    let shown = if only_public { public } else { private };
    writeln!(stderr(), "failed: {}", String::from_utf8_lossy(shown))
}
