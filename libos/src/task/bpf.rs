//! Classic BPF, as far as seccomp allows it: checks a program once, and runs it on each call.

use linux_raw_sys::ptrace::*;

use crate::prelude::*;

/// A `struct seccomp_data`.
pub type Data = [u32; 16];

#[derive(Clone, Copy)]
enum Value {
    Constant(u32),
    A,
    X,
    Data(u8),
    Scratch(u8),
}

#[derive(Clone, Copy)]
enum Instruction {
    SetA(Value),
    SetX(Value),
    Store(u8, Value),
    /// One of the operations of `BPF_ALU`, on A.
    Compute(u32, Value),
    /// A condition of `BPF_JMP`, and how many instructions to skip if it holds and if not.
    Jump(u32, Value, [u16; 2]),
    Return(Value),
}

pub struct Program(Vec<Instruction>);

/// Decodes a `struct sock_filter` that has `following` instructions after it.
fn decode(word: u64, following: usize) -> Option<Instruction> {
    use Instruction::*;
    let (code, k) = (u32::from(word as u16), (word >> 32) as u32);
    let (class, mode, operation) = (code & 7, code & !7, code & !0xf);
    let operand = match code & BPF_X {
        0 => Value::Constant(k),
        _ => Value::X,
    };
    let slot = (k < BPF_MEMWORDS).then_some(k as u8);
    let loaded = || match mode {
        BPF_IMM => Some(Value::Constant(k)),
        BPF_LEN => Some(Value::Constant(size_of::<Data>() as u32)),
        BPF_MEM => slot.map(Value::Scratch),
        BPF_ABS if class == BPF_LD && k % 4 == 0 && (k as usize) < size_of::<Data>() => {
            Some(Value::Data(k as u8 / 4))
        }
        _ => None,
    };
    let skip = |count: u32| ((count as usize) < following).then_some(count as u16);
    Some(match (class, mode) {
        (BPF_LD, _) => SetA(loaded()?),
        (BPF_LDX, _) => SetX(loaded()?),
        (BPF_ST, 0) => Store(slot?, Value::A),
        (BPF_STX, 0) => Store(slot?, Value::X),
        (BPF_MISC, BPF_TAX) => SetX(Value::A),
        (BPF_MISC, BPF_TXA) => SetA(Value::X),
        (BPF_RET, BPF_K) => Return(operand),
        (BPF_RET, BPF_A) => Return(Value::A),
        (BPF_ALU, BPF_DIV) if k == 0 => return None,
        (BPF_ALU, BPF_LSH | BPF_RSH) if k >= u32::BITS => return None,
        (BPF_ALU, _) if mode == BPF_NEG || operation <= BPF_RSH || operation == BPF_XOR => {
            Compute(operation, operand)
        }
        (BPF_JMP, BPF_JA) => Jump(BPF_JA, operand, [skip(k)?; 2]),
        (BPF_JMP, _) if (BPF_JEQ..=BPF_JSET).contains(&operation) => {
            let [taken, other] = [16, 24].map(|shift| skip(u32::from((word >> shift) as u8)));
            Jump(operation, operand, [taken?, other?])
        }
        _ => return None,
    })
}

impl Program {
    /// Refuses what Linux does. Every jump goes forward, so every run ends.
    pub fn new(words: &[u64]) -> Result<Self> {
        let decoded = words.iter().zip((0..words.len()).rev());
        let decoded = decoded.map(|(&word, following)| decode(word, following));
        let program = Self(decoded.collect::<Option<_>>().ok_or(EINVAL)?);
        let returns = matches!(program.0.last(), Some(Instruction::Return(_)));
        ensure(returns && program.stores_before_loading(), EINVAL)?;
        Ok(program)
    }

    fn stores_before_loading(&self) -> bool {
        // For each instruction, the scratch words that every jump to it has set.
        let mut jumped = vec![u16::MAX; self.0.len()];
        let mut stored = 0;
        for (index, &instruction) in self.0.iter().enumerate() {
            stored &= jumped[index];
            match instruction {
                Instruction::Store(slot, _) => stored |= 1 << slot,
                Instruction::SetA(Value::Scratch(slot))
                | Instruction::SetX(Value::Scratch(slot))
                    if stored & 1 << slot == 0 =>
                {
                    return false;
                }
                Instruction::Jump(.., skips) => {
                    for skip in skips {
                        jumped[index + 1 + usize::from(skip)] &= stored;
                    }
                    stored = u16::MAX;
                }
                _ => {}
            }
        }
        true
    }

    pub fn length(&self) -> usize {
        self.0.len()
    }

    pub fn run(&self, data: &Data) -> u32 {
        let (mut a, mut x, mut scratch) = (0_u32, 0, [0; BPF_MEMWORDS as usize]);
        let mut next = 0;
        loop {
            let get = |value| match value {
                Value::Constant(k) => k,
                Value::A => a,
                Value::X => x,
                Value::Data(index) => data[usize::from(index)],
                Value::Scratch(slot) => scratch[usize::from(slot)],
            };
            match self.0[next] {
                Instruction::SetA(value) => a = get(value),
                Instruction::SetX(value) => x = get(value),
                Instruction::Store(slot, value) => scratch[usize::from(slot)] = get(value),
                Instruction::Compute(operation, value) => match compute(operation, a, get(value)) {
                    Some(result) => a = result,
                    None => return 0,
                },
                Instruction::Jump(condition, value, [taken, other]) => {
                    let holds = match condition {
                        BPF_JEQ => a == get(value),
                        BPF_JGT => a > get(value),
                        BPF_JGE => a >= get(value),
                        _ => a & get(value) != 0,
                    };
                    next += usize::from(if holds { taken } else { other });
                }
                Instruction::Return(value) => return get(value),
            }
            next += 1;
        }
    }
}

/// Nothing for a division by zero.
fn compute(operation: u32, a: u32, b: u32) -> Option<u32> {
    Some(match operation {
        BPF_ADD => a.wrapping_add(b),
        BPF_SUB => a.wrapping_sub(b),
        BPF_MUL => a.wrapping_mul(b),
        BPF_DIV => a.checked_div(b)?,
        BPF_OR => a | b,
        BPF_AND => a & b,
        BPF_LSH => a.wrapping_shl(b),
        BPF_RSH => a.wrapping_shr(b),
        BPF_NEG => a.wrapping_neg(),
        _ => a ^ b,
    })
}
