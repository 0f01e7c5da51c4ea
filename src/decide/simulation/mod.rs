//! Seeded histories of a node, in which the real decider decides and a model of kubelet obeys.
//!
//! The oracle holds every second against the simulated world's truth:
//!
//! - The condition for which a target is restarted is true, the cooldown is kept, and the
//!   target can start again.
//! - A condition that stays true gets its restart in bounded time.
//! - A wrong restart is not repeated.
//!
//! Each exception needs a named excuse, and each excuse has a cap. `scripts/mutants` shows which
//! faults in the rules this catches.

mod caps;
mod cluster;
mod excuse;
mod history;
mod oracle;
mod setup;
mod sidecar;
mod tally;
mod world;

use std::thread;

use fastrand::Rng;

use super::verdict::Condition;
use setup::{COOLDOWN, HealthUrl, Setup};
use tally::Tally;

#[test]
fn a_few_thousand_histories() {
    holds_for(2000);
}

#[test]
fn asking_and_the_cooldown_save_useless_restarts() {
    compare(200);
}

#[test]
#[ignore = "takes minutes: cargo test --release --lib million -- --ignored --nocapture"]
fn a_million_histories() {
    let histories = std::env::var("HISTORIES").map_or(1_000_000, |count| count.parse().unwrap());
    holds_for(histories);
    compare(histories / 20);
}

fn holds_for(histories: u64) {
    let tally = simulate(histories, |_| ());
    caps::print(&tally, histories);
    caps::assert_within(&tally, histories);
    assert!(tally.restarts.keys().eq(&Condition::ALL), "a condition was never exercised");
}

/// The same histories of a well-built pod, under three sets of flags.
///
/// The cooldown saves about 60 % and no more. `broken` makes the first useless restart on purpose,
/// and without a cooldown kubelet's back-off already spreads the later ones out.
fn compare(histories: u64) {
    use Condition::{Broken, Curable, Renewed};
    let useless = |restart_on: &'static [_], can_be_asked, cooldown| {
        let tally = simulate(histories, |setup| {
            (setup.restart_on, setup.can_be_asked, setup.cooldown) =
                (restart_on, can_be_asked, cooldown);
            (setup.can_be_seen, setup.other_file, setup.health_url) =
                (true, false, HealthUrl::Right);
        });
        println!("{restart_on:?}, asked: {can_be_asked}, cooldown {cooldown}: {tally:?}");
        tally.useless
    };
    let unguarded = useless(&[Broken, Renewed], false, 0);
    let shipped = useless(&[Broken, Renewed], true, COOLDOWN);
    let only_cures = useless(&[Curable], true, COOLDOWN);
    assert!(2 * shipped < unguarded, "{shipped} of {unguarded} useless restarts are left");
    assert!(10 * only_cures < unguarded, "{only_cures} of {unguarded} useless restarts are left");
}

/// Runs the first so many seeds on all cores, each with its own setup as `adjust` leaves it.
fn simulate(histories: u64, adjust: impl Fn(&mut Setup) + Sync) -> Tally {
    let history = |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut setup = Setup::random(&mut rng);
        adjust(&mut setup);
        history::run(&setup, rng).unwrap_or_else(|story| panic!("seed {seed}: {story}"))
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share =
        |first| (first..histories).step_by(cores).map(&history).fold(Tally::default(), Tally::add);
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..cores as u64).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).fold(Tally::default(), Tally::add)
    })
}
