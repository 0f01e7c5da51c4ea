//! Which guard makes the right decision in each incident, and how soon.
//!
//! Each incident is played three times with a real scheduler:
//!
//! 1. A sidecar restarts the scheduler by signal.
//! 2. Six other guards watch the same scheduler, and their restarts are only noted.
//! 3. A real kubelet runs the README's manifest, at the real pace.

mod guards;
mod list;
mod readme;
mod stage;

use std::{fs, slice, time::Instant};

use serde_json::{Value, json};

use crate::{
    lab::Lab,
    labs::Jobs,
    measure::{Goals, header, row},
};
use guards::Guard;
use list::{GROUPS, Incident, Truth};
use stage::{Pace, Stage};

/// Three jobs for each incident. Each gives, for each of its guards, whether it decided rightly.
pub(crate) const PLAYS: Jobs = Jobs { name: "plays", prepare, job: play };
/// One job for each guard. Each gives the seconds until a pod is bound, or null.
pub(crate) const CURES: Jobs = Jobs { name: "cures", prepare, job: time_a_cure };

pub(crate) fn run(goals: &mut Goals) {
    // The plays under kubelet need labs of their own, because a sidecar that can see a kubelet
    // knows that it is in the host's process namespace, and sends no signal.
    let count = incidents().count();
    let mut plays = PLAYS.side_by_side(0..2 * count, 5);
    plays.extend(PLAYS.side_by_side(2 * count..3 * count, 8));
    let decisions_in = |incident: usize| {
        let own_plays = plays.iter().skip(incident).step_by(count);
        let decisions = own_plays.flat_map(|play| play.as_array().unwrap());
        decisions.map(|right| right == true).collect()
    };
    let rows: Vec<Vec<bool>> = (0..count).map(decisions_in).collect();

    header(&[&["Incident"][..], &Guard::ALL.map(Guard::name)].concat());
    let mut next_rows = rows.iter();
    for (heading, truth, incidents) in GROUPS {
        println!("| **{heading}** |");
        let wrong = if truth.needs_restart() { "missed" } else { "restarts" };
        for ((name, _), decisions) in incidents.iter().zip(&mut next_rows) {
            row(name, decisions.iter().map(|&right| if right { "✓" } else { wrong }));
        }
    }
    let score = |guard: Guard| {
        let column = Guard::ALL.iter().position(|other| *other == guard).unwrap();
        rows.iter().filter(|decisions| decisions[column]).count()
    };
    let scores = Guard::ALL.map(|guard| format!("**{}**", score(guard)));
    row(&format!("**Right, of {}**", rows.len()), scores);
    goals
        .expect("restart by signal is right in every incident", score(Guard::Signal) == rows.len());
    goals.expect("the README's manifest is right in 31 incidents", score(Guard::Readme) >= 31);
    goals.expect("without shared processes, it is right in 25", score(Guard::Socket) >= 25);

    let times = CURES.side_by_side(0..Guard::ALL.len(), Guard::ALL.len());
    let cell = |time: &Value| time.as_f64().map_or("missed".into(), |time| format!("{time:.0} s"));
    row("**From expiry to a bound pod**", times.iter().map(cell));
}

fn incidents() -> impl Iterator<Item = (Truth, Incident)> {
    GROUPS
        .into_iter()
        .flat_map(|(_, truth, list)| list.iter().map(move |incident| (truth, *incident)))
}

fn prepare(lab: &mut Lab) {
    lab.start_apiserver(&[]);
    lab.add_node("worker", "True");
    fs::create_dir("host").unwrap();
}

fn play(lab: &mut Lab, job: usize) -> Value {
    let count = incidents().count();
    let (truth, (name, incident)) = incidents().nth(job % count).unwrap();
    let (guards, pace) = match (job / count, &Guard::ALL) {
        (0, [signal, ..]) => (slice::from_ref(signal), Pace::TenTimesAsFast),
        (1, [_, watchers @ .., _]) => (&watchers[..], Pace::TenTimesAsFast),
        (_, [.., readme]) => (slice::from_ref(readme), Pace::Real),
    };
    let mut stage = Stage::new(lab, guards, pace);
    incident(&mut stage);
    let restarts = stage.restarts(!truth.needs_restart());
    let right: Vec<_> =
        restarts.iter().map(|&restarts| restarts == truth.needs_restart()).collect();
    for ((guard, is_right), log) in guards.iter().zip(&right).zip(stage.sidecar_logs()) {
        if !is_right {
            eprintln!("{} is wrong in \"{name}\". The sidecar's log:\n{log}", guard.name());
        }
    }
    stage.stop_guards();
    (stage.afterwards)(stage.lab);
    check(&mut stage, truth, name);
    stage.clear();
    json!(right)
}

/// Tests the list's own claim about an incident.
fn check(stage: &mut Stage<'_>, truth: Truth, name: &str) {
    // A scheduler that has been stopped shows nothing. The second play tests the claim then.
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
