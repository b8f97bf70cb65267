//! Timers, IPIs and the #HV doorbell of VMSAs with restricted injection (GHCB 5).

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::doorbell::{action, pending};

use super::Vcpu;
use super::event::Event;
use crate::apic::{self, Apic};
use crate::host::Host;

impl<H: Host> Vcpu<'_, H> {
    /// Runs what has come due, and sets the alarm for the rest.
    pub(super) fn advance_time(&mut self) {
        let now = self.host.now();
        self.alarm.take_if(|at| *at <= now);
        let poll = self.channel.as_mut().map(|channel| {
            channel.poll(self.machine, now);
            channel.next_poll
        });
        let mut mailbox = self.machine.mailboxes[self.cpu].lock();
        mailbox.apics.iter_mut().for_each(|apic| apic.advance(now));
        self.wake_by(
            mailbox
                .apics
                .iter()
                .filter_map(Apic::deadline)
                .chain(poll)
                .min(),
        );
    }

    /// An earlier alarm is left alone: most timers are cancelled, and a needless kick is cheap.
    fn wake_by(&mut self, deadline: Option<u64>) {
        if let Some(deadline) = deadline
            && self.alarm.is_none_or(|at| deadline < at)
        {
            self.alarm = Some(deadline);
            self.host.set_alarm(self.cpu, deadline);
        }
    }

    /// Puts the running VMPL's next interrupt in its doorbell, and raises #HV unless the guest
    /// has yet to see the last one. RFLAGS.IF plays no part.
    pub(super) fn signal_doorbell(&mut self) {
        let Some(doorbell) = self.planes[self.plane]
            .doorbell
            .filter(|_| self.restricted())
        else {
            return self.signal_without_doorbell();
        };
        let mut mailbox = self.machine.mailboxes[self.cpu].lock();
        let forced = mailbox.take_forced_vector(self.plane, self.context.state.guest_exit_code);
        let apic = &mut mailbox.apics[self.plane];
        if forced.is_none() && apic.deliverable().is_none() {
            return;
        }
        self.halted = false;
        let Ok(page) = self.machine.memory.lock().shared(doorbell) else {
            return;
        };
        let event: u16 = self.host.read(page);
        let free = event & pending::VECTOR_MASK == 0;
        let Some(vector) = forced.or_else(|| free.then(|| apic.acknowledge())?) else {
            return;
        };
        drop(mailbox);
        let signalled = event & !pending::VECTOR_MASK | pending::NO_FURTHER_SIGNAL;
        self.host.write(page, &(signalled | u16::from(vector)));
        if event & pending::NO_FURTHER_SIGNAL == 0 || forced.is_some() {
            self.raise(Event::HV);
        }
    }

    /// Only a hostile host injects here. The processor lets nothing but #HV into a VMSA with
    /// restricted injection (APM 2, 15.36.16).
    fn signal_without_doorbell(&mut self) {
        let forced = self.machine.mailboxes[self.cpu]
            .lock()
            .take_forced_vector(self.plane, self.context.state.guest_exit_code);
        if let Some(vector) = forced {
            self.halted = false;
            self.raise(if self.restricted() {
                Event::HV
            } else {
                Event::plain(vector)
            });
        }
    }

    /// The doorbell page event (GHCB 4.1.10): info 2, or `None` if the host refuses it.
    pub(super) fn configure_doorbell(&mut self, action: u64, address: u64) -> Option<u64> {
        let doorbell = &mut self.planes[self.plane].doorbell;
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
        mailbox.apics[self.plane].read(msr, self.cpu, self.host.now())
    }

    pub(super) fn write_apic(&mut self, msr: u32, value: u64) -> Option<()> {
        if msr == apic::COMMAND {
            self.send_ipi(value);
            return Some(());
        }
        let apic = &mut self.machine.mailboxes[self.cpu].lock().apics[self.plane];
        apic.write(msr, value, self.host.now())?;
        self.wake_by(apic.deadline());
        Some(())
    }

    /// Sends an interrupt to the same VMPL of other vCPUs. It waits there until that VMPL runs.
    pub(super) fn send_ipi(&self, command: u64) {
        for (cpu, mailbox) in self.machine.mailboxes.iter().enumerate() {
            if let Some(vector) = apic::destination(command, self.cpu, cpu) {
                mailbox.lock().apics[self.plane].request(vector);
                self.host.kick(cpu);
            }
        }
    }
}
