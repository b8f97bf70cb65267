//! The x2APIC that the host keeps for each VMPL with restricted injection (APM 2, 16.11).

const ID: u32 = 0x802;
const VERSION: u32 = 0x803;
const TASK_PRIORITY: u32 = 0x808;
const END_OF_INTERRUPT: u32 = 0x80B;
const SPURIOUS: u32 = 0x80F;
/// The interrupt command register, which reaches other APICs and so is served by the caller.
pub const COMMAND: u32 = 0x830;
const TIMER: u32 = 0x832;
pub const INITIAL_COUNT: u32 = 0x838;
const CURRENT_COUNT: u32 = 0x839;
const DIVIDE: u32 = 0x83E;
const SELF_IPI: u32 = 0x83F;

const ENABLED: u32 = 1 << 8;
const MASKED: u32 = 1 << 16;
const PERIODIC: u32 = 1 << 17;
/// KVM stretches a shorter period to this many nanoseconds.
const MIN_PERIOD: u64 = 200_000;

/// A set of vectors.
#[derive(Clone, Copy, Default)]
struct Vectors([u64; 4]);

impl Vectors {
    fn set(&mut self, vector: u8, present: bool) {
        let word = &mut self.0[usize::from(vector / 64)];
        *word = *word & !(1 << (vector % 64)) | u64::from(present) << (vector % 64);
    }

    fn highest(&self) -> Option<u8> {
        let index = self.0.iter().rposition(|&word| word != 0)?;
        Some(index as u8 * 64 + self.0[index].ilog2() as u8)
    }
}

/// Times are in nanoseconds, each of which is one tick of KVM's 1 GHz bus.
#[derive(Clone, Copy)]
pub struct Apic {
    requested: Vectors,
    in_service: Vectors,
    task_priority: u8,
    spurious: u32,
    timer: u32,
    divide: u32,
    initial_count: u32,
    deadline: Option<u64>,
}

impl Default for Apic {
    fn default() -> Self {
        Self {
            requested: Vectors::default(),
            in_service: Vectors::default(),
            task_priority: 0,
            spurious: 0xFF,
            timer: MASKED,
            divide: 0,
            initial_count: 0,
            deadline: None,
        }
    }
}

impl Apic {
    /// A register's value, or `None` for a #GP.
    pub fn read(&self, msr: u32, id: usize, now: u64) -> Option<u64> {
        Some(match msr {
            ID => id as u64,
            VERSION => 0x5_0014,
            TASK_PRIORITY => self.task_priority.into(),
            SPURIOUS => self.spurious.into(),
            TIMER => self.timer.into(),
            INITIAL_COUNT => self.initial_count.into(),
            CURRENT_COUNT => self
                .deadline
                .map_or(0, |at| at.saturating_sub(now) / self.divisor()),
            DIVIDE => self.divide.into(),
            _ => return None,
        })
    }

    /// Writes a register. `None` for a #GP.
    pub fn write(&mut self, msr: u32, value: u64, now: u64) -> Option<()> {
        let value = u32::try_from(value).ok()?;
        self.advance(now);
        match msr {
            TASK_PRIORITY => self.task_priority = value as u8,
            END_OF_INTERRUPT if value == 0 => {
                if let Some(vector) = self.in_service.highest() {
                    self.in_service.set(vector, false);
                }
            }
            SPURIOUS => self.spurious = value,
            TIMER => self.timer = value,
            INITIAL_COUNT => {
                self.initial_count = value;
                self.deadline = (value != 0).then(|| now + self.period());
            }
            DIVIDE => self.divide = value & 0b1011,
            SELF_IPI => self.request(value as u8),
            _ => return None,
        }
        if self.spurious & ENABLED == 0 {
            self.timer |= MASKED;
        }
        Some(())
    }

    /// When the timer next runs out.
    pub fn deadline(&self) -> Option<u64> {
        self.deadline
    }

    /// Lets the timer run until `now`.
    pub fn advance(&mut self, now: u64) {
        if self.deadline.is_some_and(|at| at <= now) {
            let periodic = self.timer & PERIODIC != 0;
            self.deadline = periodic.then(|| now + self.period().max(MIN_PERIOD));
            if self.timer & MASKED == 0 {
                self.request(self.timer as u8);
            }
        }
    }

    /// An interrupt arrives. A disabled APIC drops it.
    pub fn request(&mut self, vector: u8) {
        if self.spurious & ENABLED != 0 && vector >= 16 {
            self.requested.set(vector, true);
        }
    }

    /// The vector that outranks the task priority and all that are in service.
    pub fn deliverable(&self) -> Option<u8> {
        let priority = self
            .in_service
            .highest()
            .unwrap_or(0)
            .max(self.task_priority);
        self.requested
            .highest()
            .filter(|vector| vector >> 4 > priority >> 4)
    }

    /// Puts the deliverable vector in service.
    pub fn acknowledge(&mut self) -> Option<u8> {
        let vector = self.deliverable()?;
        self.requested.set(vector, false);
        self.in_service.set(vector, true);
        Some(vector)
    }

    fn divisor(&self) -> u64 {
        1 << (((self.divide & 3 | self.divide >> 1 & 4) + 1) % 8)
    }

    fn period(&self) -> u64 {
        u64::from(self.initial_count) * self.divisor()
    }
}

/// The vector of a fixed interrupt command, and whether it reaches the APIC `target`.
pub fn destination(command: u64, sender: usize, target: usize) -> Option<u8> {
    const DELIVERY_MODE: u64 = 0x700;
    const LOGICAL: u64 = 1 << 11;
    let field = (command >> 32) as u32;
    let reached = match command >> 18 & 3 {
        0 if field == u32::MAX => true,
        0 if command & LOGICAL != 0 => {
            field as usize >> 16 == target / 16 && field >> (target % 16) & 1 != 0
        }
        0 => field as usize == target,
        1 => target == sender,
        2 => true,
        _ => target != sender,
    };
    (reached && command & DELIVERY_MODE == 0).then_some(command as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enabled() -> Apic {
        let mut apic = Apic::default();
        apic.write(SPURIOUS, 0x1FF, 0).unwrap();
        apic
    }

    #[test]
    fn the_timer_counts_nanoseconds_through_its_divider() {
        for (divide, divisor) in [(0b1011, 1), (0b0000, 2), (0b0011, 16), (0b1010, 128)] {
            let mut apic = enabled();
            for (msr, value) in [(TIMER, 0x40), (DIVIDE, divide), (INITIAL_COUNT, 1000)] {
                apic.write(msr, value, 50).unwrap();
            }
            assert_eq!(apic.read(CURRENT_COUNT, 0, 50 + 400 * divisor), Some(600));
            apic.advance(49 + 1000 * divisor);
            assert_eq!(apic.deliverable(), None);
            apic.advance(50 + 1000 * divisor);
            assert_eq!((apic.deliverable(), apic.deadline()), (Some(0x40), None));
        }
    }

    #[test]
    fn a_disabled_apic_stays_silent() {
        let mut apic = Apic::default();
        for (msr, value) in [(TIMER, 0x40), (INITIAL_COUNT, 1), (SELF_IPI, 0x50)] {
            apic.write(msr, value, 0).unwrap();
        }
        apic.write(SPURIOUS, 0x1FF, 0).unwrap();
        apic.advance(100);
        assert_eq!(apic.deliverable(), None);
    }

    #[test]
    fn an_interrupt_in_service_holds_back_its_class_until_eoi() {
        let mut apic = enabled();
        apic.request(0x41);
        assert_eq!(apic.acknowledge(), Some(0x41));
        apic.request(0x4F);
        assert_eq!(apic.acknowledge(), None);
        apic.write(END_OF_INTERRUPT, 0, 0).unwrap();
        assert_eq!(apic.acknowledge(), Some(0x4F));
    }
}
