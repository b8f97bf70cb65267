//! A map from disjoint address ranges to values, in which equal neighbours merge.

use crate::prelude::*;

#[derive(Clone)]
pub struct RangeMap<V> {
    /// By start: the end and the value.
    entries: BTreeMap<u64, (u64, V)>,
}

impl<V: Clone + PartialEq> RangeMap<V> {
    pub const fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
        }
    }

    /// The whole entry that holds `address`.
    pub fn get(&self, address: u64) -> Option<(Range<u64>, &V)> {
        let (&start, (end, value)) = self.entries.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// The parts of entries that lie within `range`, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &V)> {
        let first = self
            .get(range.start)
            .map_or(range.start, |(entry, _)| entry.start);
        self.entries
            .range(first..range.end)
            .map(move |(&start, (end, value))| (start.max(range.start)..range.end.min(*end), value))
    }

    /// Whether all of `range` is in entries that pass `test`.
    pub fn covers(&self, range: Range<u64>, test: impl Fn(&V) -> bool) -> bool {
        let mut next = range.start;
        while next < range.end {
            match self.get(next) {
                Some((entry, value)) if test(value) => next = entry.end,
                _ => return false,
            }
        }
        true
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        let last = self.entries.range(..range.end).next_back();
        last.is_none_or(|(_, (end, _))| *end <= range.start)
    }

    /// The highest free range of `length` bytes within `bounds`.
    pub fn find_free(&self, bounds: Range<u64>, length: u64) -> Option<Range<u64>> {
        let mut top = bounds.end;
        for (&start, &(end, _)) in self.entries.range(..bounds.end).rev() {
            if top.saturating_sub(end) >= length {
                break;
            }
            top = start;
        }
        let start = top.checked_sub(length)?;
        (start >= bounds.start).then_some(start..top)
    }

    pub fn remove(&mut self, range: Range<u64>) {
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.entries.range(range.clone()).next() {
            self.entries.remove(&start);
        }
    }

    /// Replaces whatever is in `range`.
    pub fn insert(&mut self, mut range: Range<u64>, value: V) {
        if range.is_empty() {
            return;
        }
        self.remove(range.clone());
        for neighbour in [range.start.wrapping_sub(1), range.end] {
            if let Some((entry, _)) = self.get(neighbour).filter(|(_, other)| **other == value) {
                self.entries.remove(&entry.start);
                range = range.start.min(entry.start)..range.end.max(entry.end);
            }
        }
        self.entries.insert(range.start, (range.end, value));
    }

    fn split(&mut self, at: u64) {
        if let Some((_, (end, value))) = self.entries.range_mut(..at).next_back()
            && *end > at
        {
            let upper = (core::mem::replace(end, at), value.clone());
            self.entries.insert(at, upper);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_array() {
        let mut seed = 1_u64;
        let mut random = |limit: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % limit
        };
        let mut map = RangeMap::new();
        let mut model = [None; 64];
        for _ in 0..5000 {
            let start = random(56);
            let range = start..start + 1 + random(8);
            let cells = |range: Range<u64>| range.start as usize..range.end as usize;
            let part = &model[cells(range.clone())];
            assert_eq!(map.is_free(range.clone()), part.iter().all(Option::is_none));
            assert_eq!(
                map.covers(range.clone(), |_| true),
                part.iter().all(Option::is_some)
            );
            let length = range.end - range.start;
            let mut candidates = (4..=60 - length).rev().map(|start| start..start + length);
            let highest = candidates.find(|c| model[cells(c.clone())].iter().all(Option::is_none));
            assert_eq!(map.find_free(4..60, length), highest);

            let value = random(3).checked_sub(1);
            model[cells(range.clone())].fill(value);
            match value {
                Some(value) => map.insert(range, value),
                None => map.remove(range),
            }
            let runs = model.chunk_by(|a, b| a == b).filter(|run| run[0].is_some());
            assert_eq!(map.within(0..64).count(), runs.count());
            for (address, expected) in (0..).zip(model) {
                assert_eq!(map.get(address).map(|(_, value)| *value), expected);
            }
        }
    }
}
