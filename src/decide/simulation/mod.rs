//! Seeded histories of a node, in which the real decider decides and a model of kubelet obeys.
//!
//! The oracle classifies each restart by what was true in the simulated world, and notes each cure
//! that does not come. With the default flags no restart may be harmful, and every other count has
//! an upper limit. `scripts/mutants` shows which bugs in the rules this catches.

mod cluster;
mod history;
mod oracle;
mod scenarios;
mod setup;
mod sidecar;
mod tally;
mod world;

use std::thread;

use fastrand::Rng;

use scenarios::{SCENARIOS, Scenario};
use setup::Setup;
use tally::{Count, Tally};

#[test]
fn a_few_thousand_histories() {
    report(1000);
}

#[test]
#[ignore = "takes minutes: cargo test --release --lib million -- --ignored --nocapture"]
fn a_million_histories() {
    report(std::env::var("HISTORIES").map_or(1_000_000, |count| count.parse().unwrap()));
}

/// Prints the table of `docs/benchmarks.md`, and then checks each count against its upper limit.
fn report(most_histories: u64) {
    println!("| For 100,000 histories | Run | {:?}", Count::ALL);
    let mut excesses = Vec::new();
    for scenario in &SCENARIOS {
        let histories = if scenario.is_default { most_histories } else { most_histories / 20 };
        let tally = simulate(scenario, histories);
        let rates = Count::ALL.map(|count| (tally.get(count) * 100_000).div_ceil(histories));
        println!("| {} | {histories} | {rates:?}", scenario.name);
        for (count, measured) in Count::ALL.into_iter().zip(scenario.measured) {
            // The limit is the measured rate, plus 5 %, plus a margin for chance. A rate of 0 gets
            // no margin.
            let expected = (measured * histories) as f64 / 1e5;
            let cap = (1.05 * expected + 5.0 * expected.sqrt()).ceil() as u64;
            if count != Count::Cure && tally.get(count) > cap {
                excesses.push(format!(
                    "{}: {} {count:?}, over {cap}",
                    scenario.name,
                    tally.get(count)
                ));
            }
        }
        assert!(tally.get(Count::Cure) > 0, "{}: nothing was ever cured", scenario.name);
    }
    assert!(excesses.is_empty(), "{excesses:#?}");
}

/// Runs the seeds `0..histories`, on all cores.
fn simulate(scenario: &Scenario, histories: u64) -> Tally {
    let history = |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut setup = Setup::random(&mut rng);
        (scenario.adjust)(&mut setup);
        history::run(&setup, rng, scenario.is_default)
            .unwrap_or_else(|story| panic!("{}, seed {seed}: {story}", scenario.name))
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
