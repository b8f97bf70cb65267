//! Timers, IPIs and the #HV doorbell of VMSAs with restricted injection (GHCB 5).

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::doorbell::{action, pending};

use super::Vcpu;
use super::event::Event;
use crate::apic;
use crate::host::Host;
use crate::options::Opt;

impl<H: Host> Vcpu<'_, H> {
    /// Runs what has come due, and sets the alarm for the rest.
    pub(super) fn advance_time(&mut self) {
        let now = self.host.now();
        if self.alarm.take_if(|at| *at <= now).is_some() {
            self.host.set_alarm(self.cpu, None);
        }
        let poll = self.channel.as_mut().map(|channel| {
            channel.poll(self.machine, now);
            channel.next_poll
        });
        let planes = &mut self.machine.mailboxes[self.cpu].lock().planes;
        planes.iter_mut().for_each(|plane| plane.apic.advance(now));
        let timers = planes.iter().filter_map(|plane| plane.apic.deadline());
        self.wake_by(timers.chain(poll).min());
    }

    /// An earlier alarm is left alone: most timers are cancelled, and a needless kick is cheap.
    pub(super) fn wake_by(&mut self, deadline: Option<u64>) {
        if let Some(deadline) = deadline
            && self.alarm.is_none_or(|at| deadline < at)
        {
            self.alarm = Some(deadline);
            self.host.set_alarm(self.cpu, self.alarm);
        }
    }

    /// Puts the running VMPL's next events in its doorbell, and raises #HV unless the guest has yet
    /// to see the last one. RFLAGS.IF plays no part. Without a doorbell they stay pending.
    pub(super) fn signal_doorbell(&mut self) {
        let mut mailbox = self.machine.mailboxes[self.cpu].lock();
        let plane = &mut mailbox.planes[self.plane];
        let forced = plane.take_forced_vector(self.context.state.guest_exit_code);
        if forced.is_none() && !plane.has_event() {
            return;
        }
        let mut signal = forced.is_some();
        if let Some(doorbell) = self.links[self.plane].doorbell
            && let Ok(page) = self.machine.memory.lock().shared(doorbell)
        {
            let old: u16 = self.host.read(page);
            let mut new = old;
            let free = old & pending::VECTOR_MASK == 0;
            if let Some(vector) = forced.or_else(|| free.then(|| plane.apic.acknowledge())?) {
                new = new & !pending::VECTOR_MASK | u16::from(vector);
            }
            if old & pending::NMI == 0 && core::mem::take(&mut plane.nmi) {
                new |= pending::NMI;
            }
            if new != old {
                self.host.write(page, &(new | pending::NO_FURTHER_SIGNAL));
                signal |= old & pending::NO_FURTHER_SIGNAL == 0;
            }
        }
        drop(mailbox);
        // The processor lets nothing but #HV into a VMSA with restricted injection (APM 2, 15.36.16).
        match forced {
            Some(vector) if !self.restricted() => self.raise(Event::plain(vector)),
            _ if signal => self.raise(Event::HV),
            _ => {}
        }
    }

    /// The doorbell page event (GHCB 4.1.10): info 2, or `None` if the host refuses it.
    pub(super) fn configure_doorbell(&mut self, action: u64, address: u64) -> Option<u64> {
        let doorbell = &mut self.links[self.plane].doorbell;
        match action {
            action::GET_PREFERRED => return Some(u64::MAX),
            action::SET if address.is_multiple_of(PAGE_SIZE) => {
                self.machine.memory.lock().shared(address).ok()?;
                *doorbell = Some(address);
            }
            action::QUERY => {}
            action::CLEAR => *doorbell = None,
            _ => return None,
        }
        Some(doorbell.unwrap_or(0))
    }

    pub(super) fn read_apic(&self, msr: u32) -> Option<u64> {
        let mailbox = self.machine.mailboxes[self.cpu].lock();
        mailbox.planes[self.plane]
            .apic
            .read(msr, self.cpu, self.host.now())
    }

    pub(super) fn write_apic(&mut self, msr: u32, value: u64) -> Option<()> {
        if msr == apic::COMMAND {
            self.send_ipi(value);
            return Some(());
        }
        let slow = msr == apic::INITIAL_COUNT && self.machine.options.has(Opt::SlowTimer);
        let value = if slow {
            (value * 40).min(u32::MAX.into())
        } else {
            value
        };
        let apic = &mut self.machine.mailboxes[self.cpu].lock().planes[self.plane].apic;
        apic.write(msr, value, self.host.now())?;
        self.wake_by(apic.deadline());
        Some(())
    }

    /// Sends an interrupt to the same VMPL of other vCPUs. Unless that is VMPL-0, it waits there
    /// until the VMPL runs.
    pub(super) fn send_ipi(&self, command: u64) {
        for (cpu, mailbox) in self.machine.mailboxes.iter().enumerate() {
            if let Some(vector) = apic::destination(command, self.cpu, cpu) {
                mailbox.lock().planes[self.plane].apic.request(vector);
                self.host.kick(cpu);
            }
        }
    }
}
