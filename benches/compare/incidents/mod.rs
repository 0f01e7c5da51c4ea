//! Who decides rightly, and how soon.
//!
//! Each incident is played twice with a real scheduler. The first time, all the probes watch it,
//! and their restarts are only noted. The second time, a sidecar signals it in earnest.

mod guards;
mod list;
mod stage;

use std::{fs, time::Instant};

use serde_json::{Value, json};

use crate::{
    lab::Lab,
    labs::Jobs,
    measure::{Goals, header, row},
};
use guards::Guard;
use list::{GROUPS, Incident, Truth};
use stage::{Pace, Stage};

/// Two jobs for each incident. Each gives, for each of its guards, whether it decided rightly.
pub(crate) const PLAYS: Jobs = Jobs { name: "plays", prepare, job: play };
/// One job for each guard. Each gives the seconds until a pod is bound, or null.
pub(crate) const CURES: Jobs = Jobs { name: "cures", prepare, job: time_a_cure };
/// An odd number, so that each lab gets both plays in turn.
const LABS: usize = 5;

pub(crate) fn run(goals: &mut Goals) {
    let plays = PLAYS.side_by_side(2 * incidents().count(), LABS);
    let both = |plays: &[Value]| {
        let decisions = plays.iter().flat_map(|play| play.as_array().unwrap());
        decisions.map(|right| right == true).collect()
    };
    let rows: Vec<Vec<bool>> = plays.chunks(2).map(both).collect();

    header(&[&["Incident"][..], &Guard::ALL.map(Guard::name)].concat());
    let mut next_rows = rows.iter();
    for (heading, truth, incidents) in GROUPS {
        println!("| **{heading}** |");
        let wrong = if truth.needs_restart() { "missed" } else { "restarts" };
        for ((name, _), decisions) in incidents.iter().zip(&mut next_rows) {
            row(name, decisions.iter().map(|&right| if right { "✓" } else { wrong }));
        }
    }
    let score = |guard: usize| rows.iter().filter(|decisions| decisions[guard]).count();
    let scores = (0..Guard::ALL.len()).map(|guard| format!("**{}**", score(guard)));
    row(&format!("**Right, of {}**", rows.len()), scores);
    goals.expect("restart by signal is right in every incident", score(0) == rows.len());

    let times = CURES.side_by_side(Guard::ALL.len(), Guard::ALL.len());
    let cell = |time: &Value| time.as_f64().map_or("missed".into(), |time| format!("{time:.0} s"));
    row("**From expiry to a bound pod**", times.iter().map(cell));
}

fn incidents() -> impl Iterator<Item = (Truth, Incident)> {
    GROUPS.into_iter().flat_map(|(_, truth, list)| list.iter().map(move |it| (truth, *it)))
}

fn prepare(lab: &mut Lab) {
    lab.start_apiserver(&[]);
    lab.add_node("worker", "True");
    fs::create_dir("host").unwrap();
}

fn play(lab: &mut Lab, job: usize) -> Value {
    let (truth, (name, incident)) = incidents().nth(job / 2).unwrap();
    let (signal, probes) = Guard::ALL.split_at(1);
    let guards = if job.is_multiple_of(2) { signal } else { probes };
    let mut stage = Stage::new(lab, guards, Pace::TenTimesAsFast);
    incident(&mut stage);
    let restarts = stage.restarts(!truth.needs_restart());
    let right: Vec<_> = restarts.iter().map(|&it| it == truth.needs_restart()).collect();
    for ((guard, _), sidecar) in guards.iter().zip(&right).zip(&stage.sidecars).filter(|it| !it.0.1)
    {
        eprintln!("{} is wrong in \"{name}\". The sidecar's log:\n{}", guard.name(), sidecar.log());
    }
    stage.sidecars.clear();
    (stage.afterwards)(stage.lab);
    check(&mut stage, truth, name);
    stage.clear();
    json!(right)
}

/// Tests the list's own claim about an incident.
fn check(stage: &mut Stage<'_>, truth: Truth, name: &str) {
    // A scheduler that a signal has ended shows nothing. The other play tests that one.
    match (truth, stage.scheduler_has_ended()) {
        (Truth::Works, true) => return,
        (Truth::Works, false) => return stage.lab.assert_schedules(),
        (Truth::AboutToFail, false) => stage.lab.assert_schedules(),
        (_, true) => {}
        (_, false) => assert!(!stage.binds_a_pod(), "{name}: the scheduler works"),
    }
    stage.start_scheduler();
    match truth {
        Truth::RestartCures | Truth::AboutToFail => stage.lab.assert_schedules(),
        _ => assert!(!stage.binds_a_pod(), "{name}: a restart cures it"),
    }
}

fn time_a_cure(lab: &mut Lab, job: usize) -> Value {
    let mut stage = Stage::new(lab, &Guard::ALL[job..=job], Pace::Real);
    stage.expire_and_renew();
    let fault = Instant::now();
    if stage.restarts(false) == [false] {
        assert!(!stage.binds_a_pod(), "the scheduler works with an expired certificate");
        return Value::Null;
    }
    stage.start_scheduler();
    stage.lab.assert_schedules();
    json!(fault.elapsed().as_secs_f64())
}
