//! The static binary beside the tools that people use today, against the real apiserver.
//! Run it with `scripts/benchmark`, on a machine that does nothing else. Each part prints its table
//! as `docs/benchmarks.md` has it.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../../tests/lab/mod.rs"]
mod lab;
#[path = "../../tests/support/mod.rs"]
mod support;

mod costs;
mod day;
mod footprint;
mod ha;
mod incidents;
mod labs;
mod measure;
mod pod;
mod status;
mod surveys;

use lab::{CURRENT, Lab, in_empty_lab};
use labs::Jobs;
use measure::Goals;

enum Part {
    /// It gets a new lab, which has no apiserver yet.
    InOneLab(fn(&mut Lab, &mut Goals)),
    /// It runs outside any lab, and hands its [`Jobs`] to several.
    SideBySide(fn(&mut Goals)),
}

const PARTS: &[(&str, Part)] = &[
    ("footprint", Part::InOneLab(footprint::run)),
    ("day", Part::SideBySide(day::run)),
    ("search", Part::InOneLab(costs::search)),
    ("limits", Part::InOneLab(costs::limits)),
    ("scan", Part::InOneLab(surveys::scan)),
    ("crowded-node", Part::InOneLab(surveys::crowded_node)),
    ("contexts", Part::InOneLab(surveys::contexts)),
    ("status", Part::InOneLab(status::run)),
    ("incidents", Part::SideBySide(incidents::run)),
    ("ha-life", Part::InOneLab(ha::life::run)),
    ("ha-extend", Part::InOneLab(ha::extend::in_time)),
    ("ha-expired", Part::InOneLab(ha::extend::too_late)),
];

/// Parts whose names start so take from ten minutes to over an hour, and run only if they are named.
const ON_DEMAND: &str = "ha-";

const JOBS: [Jobs; 3] = [day::DAYS, incidents::PLAYS, incidents::CURES];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    match words.as_slice() {
        [flag, name, numbers @ ..] if flag == labs::FLAG => {
            in_empty_lab(CURRENT, |lab| work_in_lab(lab, name, numbers));
        }
        chosen => run_parts(chosen),
    }
}

fn run_parts(chosen: &[String]) {
    for word in chosen {
        assert!(PARTS.iter().any(|(name, _)| name == word), "there is no part named {word}");
    }
    let mut goals = Goals::default();
    for (name, part) in PARTS {
        if (chosen.is_empty() && !name.starts_with(ON_DEMAND))
            || chosen.iter().any(|word| word == name)
        {
            println!("\n## {name}\n");
            match part {
                Part::InOneLab(_) => goals.expect(name, labs::run_part(name)),
                Part::SideBySide(run) => run(&mut goals),
            }
        }
    }
    goals.finish();
}

fn work_in_lab(lab: &mut Lab, name: &str, numbers: &[String]) {
    if let Some((_, Part::InOneLab(run))) = PARTS.iter().find(|(part, _)| *part == name) {
        let mut goals = Goals::default();
        run(lab, &mut goals);
        goals.finish();
    } else {
        JOBS.iter().find(|jobs| jobs.name == name).unwrap().work(lab, numbers);
    }
}
