//! The outcomes that the simulation counts.

/// Every restart is classified as one of the first six variants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Count {
    /// The target failed or was about to, and works afterwards.
    Cure,
    /// The target worked, was not about to fail, and does not work afterwards.
    Harmful,
    /// The target worked, was not about to fail, and works afterwards.
    Needless,
    /// The target was about to fail, and does not work afterwards.
    Early,
    /// The target failed, and still fails afterwards.
    Useless,
    /// kubelet's probe failed because the sidecar was not running.
    SidecarDown,
    /// A restart would have been a cure, and none came in time.
    Missed,
}

impl Count {
    pub(super) const ALL: [Self; 7] = [
        Self::Cure,
        Self::Harmful,
        Self::Needless,
        Self::Early,
        Self::Useless,
        Self::SidecarDown,
        Self::Missed,
    ];
}

#[derive(Default)]
pub(super) struct Tally([u64; Count::ALL.len()]);

impl Tally {
    pub(super) fn note(&mut self, count: Count) {
        self.0[count as usize] += 1;
    }

    pub(super) fn get(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    pub(super) fn add(self, other: Self) -> Self {
        Self(Count::ALL.map(|count| self.get(count) + other.get(count)))
    }
}
