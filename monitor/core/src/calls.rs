//! Reading a monitor call, carrying it out, and answering it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use spin::Mutex;
use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Call, Cause, Info, Op, REPLY_OFFSET, Reply, VERSION};
use wallet_abi::call::{MAX_LINKS, MAX_MESSAGE, MAX_POLICY_MESSAGE, MAX_RELEASED};
use wallet_paging::Ram;
use wallet_protocol::{Error, Protocol, Source};
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

use crate::answer::Halt;
use crate::buffer::GuestBuffer;
use crate::image::Image;
use crate::instance::Turn;
use crate::platform::{HEAP_FULL, RELEASE_RESERVE, Random, require_heap};
use crate::pool::Pool;
use crate::process::{Process, Role};
use crate::table::Table;
use crate::usage::Ledger;
use crate::{Denied, Platform};

/// All that the monitor holds for Wallet. Every vCPU calls it at once.
pub struct Monitor {
    protocol: Protocol,
    pool: Arc<Pool>,
    table: Mutex<Table>,
    ledger: Mutex<Ledger>,
    /// One provision or roster at a time, since each takes up to 1 MiB of the heap while it is read.
    loading: Mutex<()>,
}

impl Monitor {
    /// A monitor with fresh keys and an empty pool.
    pub fn new(platform: &dyn Platform, ram: &'static dyn Ram) -> Self {
        Self {
            protocol: Protocol::new(&mut Random(platform)),
            pool: Arc::new(Pool::new(ram)),
            table: Mutex::default(),
            ledger: Mutex::default(),
            loading: Mutex::default(),
        }
    }

    /// Serves the call in the guest's page at `address`.
    pub fn serve(&self, platform: &dyn Platform, address: u64) -> Result<(), Denied> {
        if !address.is_multiple_of(PAGE_SIZE) {
            return Err(Denied);
        }
        let mut call = Call::new_zeroed();
        platform.read_guest(address, call.as_mut_bytes())?;
        let mut reply = Reply::new_zeroed();
        match self.execute(platform, &call, &mut reply) {
            Ok(value) => reply.value = value,
            Err(Halt {
                status,
                cause,
                value,
                resume,
                at_once: _,
                stage,
                link,
                message,
            }) => {
                (reply.status, reply.value, reply.resume) = (status as u32, value, resume.into());
                (reply.stage, reply.link, reply.cause) = (stage, link, cause as u32);
                reply
                    .message
                    .iter_mut()
                    .zip(message.bytes())
                    .for_each(|(to, from)| *to = from);
            }
        }
        platform.write_guest(address + REPLY_OFFSET, reply.as_bytes())
    }

    fn execute(
        &self,
        platform: &dyn Platform,
        call: &Call,
        reply: &mut Reply,
    ) -> Result<u64, Halt> {
        if call.version != VERSION {
            return Err(Halt::invalid(
                "the call is of a version that this monitor does not know",
            ));
        }
        let op = Op::try_read_from_bytes(call.op.as_bytes());
        let op = op.map_err(|_| Halt::invalid("there is no such call"))?;
        let grows = matches!(
            op,
            Op::LoadPolicy
                | Op::OpenChannel
                | Op::CreateZygote
                | Op::CreateFunction
                | Op::CreateTrustlet
                | Op::Invoke
        );
        if grows {
            require_heap(platform)?;
        }
        let mut input = GuestBuffer::new(platform, call.input)?;
        let mut output = GuestBuffer::new(platform, call.output)?;
        let result = self.carry_out(platform, op, call, &mut input, &mut output);
        (reply.written, reply.record) = (output.done(), output.record);
        result
    }

    fn carry_out<'b>(
        &self,
        platform: &dyn Platform,
        op: Op,
        call: &Call,
        input: &mut GuestBuffer<'b>,
        output: &mut GuestBuffer<'b>,
    ) -> Result<u64, Halt> {
        let protocol = &self.protocol;
        let target = || self.table.lock().get(call.handle);
        let turn = || {
            self.pool.counts.dispatches.fetch_add(1, Relaxed);
            Turn {
                platform,
                clock: call.clock,
                slice_us: call.argument,
            }
        };
        match op {
            Op::Info => output.write_answer(self.info(platform).as_bytes())?,
            Op::Donate => self.pool.donate(platform, call.argument)?,
            Op::AttestMonitor => {
                let nonce = input.read_message(MAX_MESSAGE)?;
                output.write_answer(
                    &protocol.attest_monitor(&nonce, |data| platform.report(data))?,
                )?;
            }
            Op::LoadPolicy => output.write_answer(&self.load_policy(platform, input)?)?,
            Op::OpenChannel => {
                let hello = input.read_message(MAX_MESSAGE)?;
                output.write_answer(&protocol.open_channel(&hello, &mut Random(platform))?)?;
            }
            Op::CreateZygote => {
                return self.insert(&[], Process::zygote(Image::load(&self.pool, input)?)?);
            }
            Op::FillZygote => target()?.image.fill(call.argument, input)?,
            Op::CreateFunction => {
                let function = target()?.new_function(protocol, &self.ledger, input, call)?;
                return self.insert(&[call.handle], function);
            }
            Op::CreateTrustlet => return self.create_trustlet(call.handle, input),
            Op::Invoke | Op::Run => {
                let (process, new) = (target()?, op == Op::Invoke);
                if new || process.trustlet().is_ok() {
                    let kept = (process.trustlet()?).serve(new, protocol, turn(), input, output)?;
                    return Ok(kept.into());
                }
                process.start(protocol, turn(), output)?;
            }
            Op::Rollback => target()?.trustlet()?.roll_back()?,
            Op::Park => target()?.trustlet()?.park()?,
            Op::Release => {
                let most = MAX_RELEASED.min(output.remaining() as usize / size_of::<u64>());
                let keep = call.argument.div_ceil(PAGE_SIZE);
                output.write_answer(self.pool.release(platform, keep, most).as_bytes())?;
            }
            Op::Attest => {
                let (process, nonce) = (target()?, input.read_message(MAX_MESSAGE)?);
                output.write_answer(&match process.function() {
                    Some(function) => protocol.attest_function(&nonce, function)?,
                    None => protocol.attest_zygote(&nonce, &process.image.measurement)?,
                })?;
            }
            Op::Journal => {
                output.write_answer(&protocol.attest_journal(&input.read_message(MAX_MESSAGE)?)?)?
            }
            Op::Delete => self.delete(call.handle)?,
        }
        Ok(0)
    }

    /// Gives the acknowledgement.
    fn load_policy(
        &self,
        platform: &dyn Platform,
        input: &mut GuestBuffer,
    ) -> Result<Vec<u8>, Halt> {
        let busy = Halt::busy(Cause::HandleInUse, "another vCPU is loading a policy");
        let _alone = self.loading.try_lock().ok_or(busy)?;
        let message = input.read_message(MAX_POLICY_MESSAGE)?;
        let room = platform.heap_has_room(RELEASE_RESERVE);
        let change = match (self.protocol).load_policy(&message, room, &mut Random(platform)) {
            // Idle processes may be what fills the heap, and the guest can delete those.
            Err(Error::TooManyApps) if !room => return Err(HEAP_FULL),
            change => change?,
        };
        self.delete_disallowed(&change.app);
        Ok(change.acknowledgement)
    }

    fn create_trustlet(&self, function: u64, links: &mut GuestBuffer) -> Result<u64, Halt> {
        let mut parents = [function; 1 + MAX_LINKS];
        let count = links.remaining() as usize / size_of::<u64>();
        let whole = links.remaining().is_multiple_of(size_of::<u64>() as u64);
        let malformed = Halt::invalid("the links are not a list of up to 32 handles");
        let parents = (parents.get_mut(..=count).filter(|_| whole)).ok_or(malformed)?;
        let others = parents.get_mut(1..).ok_or(malformed)?;
        links.read(others.as_mut_bytes())?;
        let get = |handle| self.table.lock().get(handle);
        let others = others.iter().map(|&link| get(link)?.template());
        let others = others.collect::<Result<Vec<_>, _>>()?;
        self.insert(parents, get(function)?.new_trustlet(&others)?)
    }

    fn insert(&self, parents: &[u64], process: Process) -> Result<u64, Halt> {
        let process = Arc::new(process);
        let mut table = self.table.lock();
        // Under the lock, so that a change of policy either is seen here or finds this process.
        if process
            .function()
            .is_some_and(|function| !self.protocol.allows(function))
        {
            return Err(Error::FunctionOutdated.into());
        }
        table.insert(parents, &process)
    }

    fn delete(&self, handle: u64) -> Result<(), Halt> {
        let removed = self.table.lock().remove(handle);
        removed.map(drop)
    }

    /// Deletes the function snapshots, and so the trustlets, that `app` no longer allows.
    fn delete_disallowed(&self, app: &wallet_protocol::Digest) {
        let disallowed = |(handle, process): (u64, &Process)| match &process.role {
            Role::Function(own) if own.function.app == *app => {
                (!self.protocol.allows(&own.function)).then_some(handle)
            }
            _ => None,
        };
        let handles: Vec<u64> = self
            .table
            .lock()
            .processes()
            .filter_map(disallowed)
            .collect();
        for handle in handles {
            // The guest may have deleted it meanwhile.
            let _ = self.delete(handle);
        }
    }

    fn info(&self, platform: &dyn Platform) -> Info {
        let ((pool_pages, free_pages), counts) = (self.pool.count(), &self.pool.counts);
        let mut info = Info {
            pool_pages,
            free_pages,
            dispatches: counts.dispatches.load(Relaxed),
            faults: counts.faults.load(Relaxed),
            pages_copied: counts.pages_copied.load(Relaxed),
            bytes_hashed: counts.bytes_hashed.load(Relaxed) + wallet_protocol::bytes_hashed(),
            heap_free_bytes: platform.heap_free() as u64,
            ..Info::default()
        };
        for (_, process) in self.table.lock().processes() {
            *match process.role {
                Role::Zygote(..) => &mut info.zygotes,
                Role::Function(..) => &mut info.functions,
                Role::Trustlet(_) => &mut info.trustlets,
            } += 1;
        }
        info
    }
}
