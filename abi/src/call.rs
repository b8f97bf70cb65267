//! Monitor calls: what the guest asks of the monitor (Table 2 of the Wallet paper).
//!
//! They are call 0 of the SVSM protocol [`PROTOCOL`]. RCX holds the guest-physical address of a
//! [`Call`], page aligned. The monitor answers with a [`Reply`] at [`REPLY_OFFSET`] of that page.
//! The SVSM result is a success whenever the reply could be written.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The SVSM protocol number: "WALT".
pub const PROTOCOL: u32 = 0x5741_4C54;
/// The version of the calls in this module.
pub const VERSION: u32 = 2;
/// Where the [`Reply`] goes in the call page.
pub const REPLY_OFFSET: u64 = 0x100;
/// The longest buffer that a call may name.
pub const MAX_BUFFER: u64 = 1 << 30;
/// The longest input of [`Op::LoadPolicy`].
pub const MAX_POLICY_MESSAGE: u64 = 256 << 10;
/// The longest nonce, query or message about a channel.
pub const MAX_MESSAGE: u64 = 16 << 10;
/// An output buffer of this size holds the answer to any call but [`Op::Invoke`] and [`Op::Run`].
pub const MAX_ANSWER: u64 = 16 << 10;
/// See [`Op::CreateTrustlet`].
pub const MAX_LINKS: usize = 32;
/// See [`Op::Release`].
pub const MAX_RELEASED: usize = 16;

/// What a call does. The `handle`, `argument`, `input` and `output` named here are fields of
/// [`Call`], and `value` is a field of [`Reply`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
pub enum Op {
    /// Writes an [`Info`] to `output`.
    Info = 0,
    /// Adds the 2 MiB of guest memory at `argument`, 2 MiB aligned, to the monitor's pool.
    Donate = 1,
    /// Answers the nonce in `input` with the monitor's evidence in `output`.
    AttestMonitor = 2,
    /// Carries out the provider's provision or roster in `input`, and confirms it in `output`.
    /// Functions that no release lists any more stop working.
    LoadPolicy = 3,
    /// Answers a user's key agreement in `input` with the monitor's half in `output`.
    OpenChannel = 4,
    /// Makes a zygote from the image manifest in `input`; `value` is its handle. [`Op::Run`] then
    /// takes it to its ready point.
    CreateZygote = 5,
    /// Gives the whole image chunks in `input`, the first being number `argument`, to the zygote
    /// that `handle` is or descends from. Chunks that it has already are skipped.
    FillZygote = 6,
    /// Makes a function snapshot from the ready zygote `handle` and the sealed bundle in `input`;
    /// `value` is its handle. [`Op::Run`] then takes it to its ready point. `argument` is the
    /// version of the release whose rights and limits it gets, or 0 for the first that lists it.
    CreateFunction = 7,
    /// Makes a trustlet from the ready function snapshot `handle`; `value` is its handle. `input`
    /// lists its *links*: up to [`MAX_LINKS`] more snapshots of the same app, on which it can run
    /// the other stages of a chain, and the app's I/O trustlet. It descends from those too.
    CreateTrustlet = 8,
    /// Starts the sealed request in `input` on the idle trustlet `handle`, and goes on as
    /// [`Op::Run`]. After [`Status::NeedMemory`] repeat it; after any other interruption the
    /// request has been taken, and [`Reply::resume`] says so.
    Invoke = 9,
    /// Runs `handle` for at most `argument` microseconds (0: the default). [`Status::Done`] means
    /// that a zygote or function snapshot is ready, or that a trustlet is idle again. `output` then
    /// holds a [`Reply::record`], and the sealed reply or, if it has no link for a chain's next
    /// stage, the sealed intermediate; and `value` is 1 if it keeps state for the next call on the same channel.
    Run = 10,
    /// Rolls the trustlet `handle` back now, abandoning any request or kept state. Without this
    /// call the next [`Op::Invoke`] does. It keeps copies of the snapshot's pages that the request
    /// wrote to, which spares the next one their faults.
    Rollback = 11,
    /// Answers the nonce in `input` with a signed statement of `handle`'s measurements.
    Attest = 12,
    /// Deletes `handle` and all that descends from it, and returns their pages to the pool.
    Delete = 13,
    /// As [`Op::Rollback`], but the trustlet keeps no page.
    Park = 14,
    /// Gives back donations that are wholly free, as long as `argument` bytes of the pool stay
    /// free, and lists their addresses in `output`: at most [`MAX_RELEASED`] in one call.
    Release = 15,
    /// Answers a provider's query in `input` with a signed statement of its app's journal.
    Journal = 16,
}

/// How a call ended. Those from [`Status::Invalid`] on are errors, and come with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Status {
    /// The call is complete.
    Done = 0,
    /// The time slice is over. Go on when other work has had its turn.
    Again = 1,
    /// The process has nothing to do for `value` nanoseconds. Go on then.
    Sleep = 2,
    /// The process needs image chunk number `value`. Go on after [`Op::FillZygote`].
    NeedChunk = 3,
    /// The pool is about `value` bytes short. Go on after [`Op::Donate`].
    NeedMemory = 4,
    /// The reply takes `value` bytes. Go on with an `output` of that size.
    NeedBuffer = 5,
    /// The trustlet asks for the I/O in `output` (see [`crate::io`]), and has `value` nanoseconds
    /// left until its deadline. Go on with the answer in `input`.
    Io = 6,
    /// The call is malformed, or does not suit the state of its handle.
    Invalid = 16,
    /// A message, bundle or image failed its check.
    Refused = 17,
    /// The handle does not exist, or no longer does.
    NoSuchHandle = 18,
    /// The handle is in use on another vCPU, or the monitor or the app is at one of its limits.
    /// A process that meets its app's memory limit ends so once, and is killed at the next
    /// [`Op::Run`] unless some of that memory has been freed.
    Busy = 19,
    /// A zygote or function snapshot died before its ready point. Delete it.
    Failed = 20,
}

/// Which error it is, where the guest can do something about it that the [`Status`] does not say.
/// The guest decides by this, never by the message, and it tells no more than the message does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Cause {
    /// The status says it all.
    Other = 0,
    /// [`Status::Refused`]: the app is not deployed here. Deploying it mends that.
    UnknownApp = 1,
    /// [`Status::Refused`]: the channel is not open. Opening another mends that.
    UnknownChannel = 2,
    /// [`Status::Busy`]: another vCPU holds the handle, or loads a policy, for about a time slice.
    HandleInUse = 3,
    /// [`Status::Busy`]: the monitor's own memory is full. Deleting any process relieves it.
    HeapFull = 4,
    /// [`Status::Busy`]: the monitor holds as many handles as it can.
    TooManyHandles = 5,
    /// [`Status::Busy`]: the app is at its memory limit. Only its own processes can relieve it.
    AppMemoryFull = 6,
    /// [`Status::Busy`]: the app has as many requests in progress as its policy allows.
    TooManyRequests = 7,
    /// [`Status::Refused`]: the release that the request pins does not serve.
    Stale = 8,
    /// [`Status::Refused`]: the caller has no credential, or none that counts for this request.
    Caller = 9,
    /// [`Status::Refused`]: the request has run here, or may have. It must go to no other monitor.
    Replayed = 10,
}

/// A buffer in the guest's memory, in pages that need not be adjacent.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Buffer {
    /// The guest-physical address of an array with the guest-physical address of each page.
    pub pages: u64,
    /// Where the buffer starts in its first page.
    pub offset: u64,
    /// Its length in bytes; with 0 the other fields are ignored.
    pub length: u64,
}

/// A reading of the guest's clock. SEV-SNP has no trusted time, so this is only a hint.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Clock {
    /// Nanoseconds since 1970.
    pub unix_ns: u64,
    /// The time stamp counter at that moment.
    pub tsc: u64,
    /// Its ticks per millisecond.
    pub tsc_khz: u64,
}

/// The guest's half of the call page.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Call {
    /// [`VERSION`].
    pub version: u32,
    /// An [`Op`].
    pub op: u32,
    /// A zygote, function snapshot or trustlet. Handles are never 0 and never reused.
    pub handle: u64,
    pub argument: u64,
    pub input: Buffer,
    pub output: Buffer,
    /// Read afresh for each call.
    pub clock: Clock,
}

/// The monitor's half of the call page.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Reply {
    /// A [`Status`].
    pub status: u32,
    /// How to go on after an interruption: 1 for [`Op::Run`] on the same handle, 0 for the same
    /// call again.
    pub resume: u32,
    pub value: u64,
    /// Bytes written to `output`. With [`Status::Failed`], those are the end of a zygote's log.
    pub written: u64,
    /// After an interruption of a chain: the position of the stage that is under way.
    pub stage: u32,
    /// What was running: 0 for the trustlet's own snapshot, else its link of that number.
    pub link: u32,
    /// An error in words for people, in UTF-8 padded with zeros.
    pub message: [u8; 216],
    /// How many of the bytes in `output` are the journal's record of a request. They come first.
    pub record: u32,
    /// A [`Cause`].
    pub cause: u32,
}

/// The answer to [`Op::Info`].
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Info {
    /// Pages that the guest has donated.
    pub pool_pages: u64,
    /// Those of them that no process and no call in progress holds.
    pub free_pages: u64,
    pub zygotes: u64,
    pub functions: u64,
    pub trustlets: u64,
    /// Calls to [`Op::Invoke`] and [`Op::Run`] so far.
    pub dispatches: u64,
    /// Page faults that the gates have served.
    pub faults: u64,
    /// Pages copied for a write, a `fork`, a rollback or a fan-out.
    pub pages_copied: u64,
    /// Bytes of images, functions, inputs, outputs and logs that have been hashed.
    pub bytes_hashed: u64,
    /// What is left of the monitor's own memory, which holds handles, policies and channels.
    pub heap_free_bytes: u64,
}
