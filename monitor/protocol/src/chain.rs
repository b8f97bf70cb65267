//! Chains: which functions a request runs, in what order, and on which values.
//!
//! Value 0 is the request's input, and value `i + 1` the output of stage `i`.

use crate::{Function, Name, limits, policy::Rule, record::Reader};
use alloc::{boxed::Box, vec::Vec};

/// A set of value numbers. A stage that takes several gets a list of them, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inputs(u32);

impl Inputs {
    /// The request's input alone.
    pub(crate) const REQUEST: Self = Self(1);

    pub fn contains(self, value: usize) -> bool {
        value < limits::STAGES && self.0 >> value & 1 == 1
    }

    /// The value numbers, rising.
    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..limits::STAGES).filter(move |&value| self.contains(value))
    }

    /// Those of the stage at `position`, which can take only what has been made: no cycle parses.
    fn parse(reader: &mut Reader, position: u64) -> Option<Self> {
        let count = reader.array("inputs")?;
        (1..=limits::INPUTS).contains(&count).then_some(())?;
        let mut set = 0;
        for _ in 0..count {
            let value = reader.item().filter(|&value| value <= position)?;
            let bit = 1u32.checked_shl(value.try_into().ok()?)?;
            (bit > set).then_some(())?;
            set |= bit;
        }
        Some(Self(set))
    }
}

/// One run of a function within a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    pub function: Function,
    pub inputs: Inputs,
}

/// The values that are made before the stage `next` and taken from there on.
pub(crate) fn live_values(stages: &[Stage], next: usize) -> impl Iterator<Item = usize> + use<> {
    let later = stages.iter().skip(next);
    let taken = later.fold(0, |set, stage| set | stage.inputs.0);
    Inputs(taken).iter().filter(move |&value| value <= next)
}

pub(crate) struct Chain {
    pub name: Name,
    /// Whether a user may call it.
    pub entry: bool,
    /// Each stage's place among the policy's rules, and its inputs.
    pub stages: Box<[(u16, Inputs)]>,
}

impl Chain {
    pub fn parse(reader: &mut Reader, rules: &[Rule]) -> Option<Self> {
        reader.map(3)?;
        let name = Name::new(reader.text("name")?)?;
        let entry = reader.flag("entry")?;
        let count = reader.array("stages")?;
        (1..=limits::STAGES as u64).contains(&count).then_some(())?;
        let (mut stages, mut taken) = (Vec::new(), 0);
        for position in 0..count {
            reader.map(2)?;
            let rule = u16::try_from(reader.number("function")?).ok()?;
            // Kept state belongs to one channel, which a chain may not have.
            (!rules.get(usize::from(rule))?.keep_state).then_some(())?;
            let inputs = Inputs::parse(reader, position)?;
            taken |= inputs.0;
            stages.push((rule, inputs));
        }
        // Every value but the last stage's is taken.
        (u64::from(taken.count_ones()) == count).then(|| Self {
            name,
            entry,
            stages: stages.into(),
        })
    }
}
