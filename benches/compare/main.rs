//! The static binary beside the tools that people use today, against the real apiserver.
//! Run it with `scripts/benchmark`, on a machine that does nothing else.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../../tests/lab/mod.rs"]
mod lab;
#[path = "../../tests/support/mod.rs"]
mod support;

mod costs;
mod footprint;
mod incidents;
mod measure;

use lab::{CURRENT, Lab, in_empty_lab};
use measure::Goals;

type Part = (&'static str, fn(&mut Lab, &mut Goals));

fn main() {
    let parts: [Part; 5] = [
        ("footprint", footprint::run),
        ("day", costs::day),
        ("search", costs::search),
        ("limits", costs::limits),
        ("incidents", incidents::run),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    for word in &chosen {
        assert!(parts.iter().any(|(name, _)| name == word), "there is no part named {word}");
    }
    in_empty_lab(CURRENT, |lab| {
        let mut goals = Goals::default();
        for (name, part) in parts {
            if chosen.is_empty() || chosen.iter().any(|word| word == name) {
                println!("\n## {name}\n");
                part(lab, &mut goals);
            }
        }
        goals.finish();
    });
}
