//! How often each excuse may be needed. A change in the rules that hides behind one shows here.

use super::{
    excuse::{Excuse, Excuse::*, Harm},
    tally::Tally,
};

const HARMS: [Harm; 3] = [Harm::WrongRestart, Harm::MissedCure, Harm::MissedOptIn];

/// Of a million histories, how many needed the excuse for each of [`HARMS`]. A run prints these rows.
const MEASURED: [(Excuse, [u64; 3]); 15] = [
    (SidecarDown, [55983, 0, 0]),
    (HealthNeverPassed, [0, 0, 0]),
    (OtherFile, [26616, 0, 11233]),
    (NeverSeen, [21550, 14150, 21000]),
    (FaultyBackend, [4316, 3150, 3716]),
    (AuthenticatorDown, [1416, 0, 0]),
    (DetachedMount, [22666, 8533, 14316]),
    (UnseenRotation, [750, 0, 0]),
    (WrapperLooksLate, [4450, 0, 0]),
    (ChangeInFirstSecond, [283, 66, 183]),
    (OneConnectionEnded, [683, 433, 1850]),
    (NoAnswer, [1016, 16, 33]),
    (LuckyDisk, [0, 0, 0]),
    (AssumedHeld, [4800, 4616, 20400]),
    (NoTwin, [3033, 0, 0]),
];

/// Useless restarts in a million histories.
const MEASURED_USELESS: u64 = 1_214_583;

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
