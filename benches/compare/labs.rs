//! Starts this program again for each lab, as a process can be in only one.

use std::{
    ops::Range,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::lab::Lab;

/// It is followed by the name of a part, or by the name of some [`Jobs`] and their numbers.
pub(crate) const FLAG: &str = "--in-lab";

fn in_new_lab(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([FLAG, name]);
    command
}

/// Returns whether the part ran to its end and met its goals.
pub(crate) fn run_part(name: &str) -> bool {
    in_new_lab(name).status().unwrap().success()
}

/// Numbered jobs that mostly wait, so that several labs can share a small machine.
pub(crate) struct Jobs {
    pub(crate) name: &'static str,
    /// Runs once in each lab, before its first job.
    pub(crate) prepare: fn(&mut Lab),
    pub(crate) job: fn(&mut Lab, usize) -> Value,
}

impl Jobs {
    /// Deals these jobs out to the labs in turn, and returns their results in order.
    pub(crate) fn side_by_side(&self, jobs: Range<usize>, labs: usize) -> Vec<Value> {
        let start = |lab| {
            let numbers = jobs.clone().skip(lab).step_by(labs).map(|number| number.to_string());
            in_new_lab(self.name).args(numbers).stdout(Stdio::piped()).spawn().unwrap()
        };
        let started: Vec<_> = (0..labs).map(start).collect();
        let ended: Vec<_> =
            started.into_iter().map(|lab| lab.wait_with_output().unwrap()).collect();
        assert!(ended.iter().all(|lab| lab.status.success()), "a lab for {} failed", self.name);
        let result = |number: usize| {
            let mut lines = ended[number % labs].stdout.split(|&byte| byte == b'\n');
            serde_json::from_slice(lines.nth(number / labs).unwrap()).unwrap()
        };
        (0..jobs.len()).map(result).collect()
    }

    /// One lab's share. It prints a line for each job.
    pub(crate) fn work(&self, lab: &mut Lab, numbers: &[String]) {
        (self.prepare)(lab);
        for number in numbers {
            println!("{}", (self.job)(lab, number.parse().unwrap()));
        }
    }
}
