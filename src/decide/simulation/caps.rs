//! How often each excuse may be needed. A change in the rules that hides behind one shows here.

use super::{
    excuse::{Excuse, Excuse::*, Harm},
    tally::Tally,
};

const HARMS: [Harm; 3] = [Harm::WrongRestart, Harm::MissedCure, Harm::MissedOptIn];

/// Of a million histories, how many needed the excuse for each of [`HARMS`]. A run prints these rows.
const MEASURED: [(Excuse, [u64; 3]); 15] = [
    (SidecarDown, [55355, 0, 0]),
    (HealthNeverPassed, [0, 3, 0]),
    (OtherFile, [26551, 0, 11239]),
    (NeverSeen, [21276, 13857, 20490]),
    (FaultyBackend, [4381, 3393, 3986]),
    (AuthenticatorDown, [1196, 0, 0]),
    (DetachedMount, [23553, 8785, 15357]),
    (UnseenRotation, [822, 0, 0]),
    (WrapperLooksLate, [4190, 0, 0]),
    (ChangeInFirstSecond, [301, 115, 286]),
    (OneConnectionEnded, [599, 439, 1953]),
    (NoAnswer, [1063, 48, 102]),
    (LuckyDisk, [3, 0, 0]),
    (AssumedHeld, [4422, 5057, 20734]),
    (NoTwin, [3378, 0, 0]),
];

/// Useless restarts in a million histories.
const MEASURED_USELESS: u64 = 1_214_322;

pub(super) fn print(tally: &Tally, histories: u64) {
    println!("{histories} histories, {:?}. For each million:", tally.restarts);
    let scaled = |count: u64| count * 1_000_000 / histories;
    for (excuse, _) in MEASURED {
        let counts =
            HARMS.map(|harm| tally.excuses.get(&(excuse, harm)).map_or(0, |it| scaled(*it)));
        println!("    ({excuse:?}, {counts:?}),");
    }
    println!("    {} useless restarts", scaled(tally.useless));
}

pub(super) fn assert_within(tally: &Tally, histories: u64) {
    // The measured rate, 5 % more, and room for chance. What was never measured has no room.
    let cap = |per_million: u64, deviations: f64| {
        let expected = (per_million * histories) as f64 / 1e6;
        (1.05 * expected + deviations * expected.sqrt()).ceil() as u64
    };
    for (&(excuse, harm), &count) in &tally.excuses {
        let row = MEASURED.iter().find(|(known, _)| *known == excuse);
        let cap = row.map_or(0, |(_, rates)| cap(rates[harm as usize], 3.0));
        assert!(count <= cap, "{excuse:?} excused {count} of {harm:?}, and its cap is {cap}");
    }
    // Useless restarts come in runs, so their number varies more.
    let (useless, cap) = (tally.useless, cap(MEASURED_USELESS, 5.0));
    assert!(useless <= cap, "{useless} restarts were useless, and the cap is {cap}");
}
