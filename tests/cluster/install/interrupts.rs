//! A run that is cut short at each of its steps, and two runs at once.

use super::*;
use crate::{
    lab::in_lab,
    support::{DEADLINE, process::Port},
};

#[derive(Clone, Copy, Debug)]
enum Step {
    Checking,
    WritingFiles,
    ManifestReplaced,
    Proving,
}

const STEPS: [Step; 4] =
    [Step::Checking, Step::WritingFiles, Step::ManifestReplaced, Step::Proving];

/// Starts the command, and returns as soon as its output or its files show that step.
fn reach(step: Step, command: &mut Command) -> Watched {
    let watched = Watched::start(command);
    match step {
        Step::Checking => watched.until("checking"),
        Step::WritingFiles => {
            let mut watched = watched.until("its kubeconfig works");
            let start = std::time::Instant::now();
            // The file is there for some milliseconds, so this loop does not sleep.
            while !Path::new("/opt/kube-authprobe/.kube-authprobe.authprobe-new").exists()
                && !Path::new(MANIFESTS).join(".kube-scheduler.yaml.authprobe-old").exists()
            {
                assert!(watched.child.try_wait().unwrap().is_none() && start.elapsed() < DEADLINE);
            }
            watched
        }
        Step::ManifestReplaced => watched.until(&format!("wrote {MANIFESTS}")),
        Step::Proving => watched.until("must keep running"),
    }
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_hangup_at_any_step_leaves_the_node_as_it_was() {
        in_lab(|lab| {
            start_node(lab, &[SCHEDULER]);
            let newer = another_binary();

            let first = Watched::start(&mut authprobe("install")).until("checking");
            for second in ["install", "uninstall"] {
                ends(
                    &mut authprobe(second),
                    1,
                    &["another install, uninstall or renew is at work"],
                );
            }
            assert_eq!(first.finish().code, Some(0));

            let before = manifests();
            for step in STEPS {
                let upgrade = &mut command_of(&newer, "install --mode=observe");
                assert_eq!(reach(step, upgrade).hang_up(), Some(1), "{step:?}");
                assert_eq!(manifests(), before, "{step:?}");
                assert_installed(binary());
                Port::local(10279).wait_within(SLOW, "/status", 200, &["\"dry_run\": false"]);
                wait_until_healthy(SCHEDULER);
            }

            // A second signal ends only the wait that follows the undoing.
            let watched = reach(Step::Proving, &mut command_of(&newer, "install --mode=observe"));
            watched.signal(Signal::INT);
            assert_eq!(watched.until("put back").hang_up(), Some(1));
            assert_eq!(manifests(), before);
            assert_installed(binary());

            ends(&mut command_of(&newer, "install --mode=observe"), 0, &["observed"]);
            assert_installed(newer);
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn after_sigkill_at_any_step_the_manifest_is_whole_and_a_second_run_finishes_the_job() {
        in_lab(|lab| {
            start_node(lab, &[SCHEDULER]);
            let programs = [binary(), another_binary()];
            let path = manifest_of(SCHEDULER);
            let kill_and_finish = |watched: Watched, program: &Path, before: String| {
                watched.signal(Signal::KILL);
                assert_eq!(watched.finish().code, None);
                assert_eq!(
                    run(&format!("ls -I *-trial.json {MANIFESTS}")),
                    "kube-scheduler.yaml\n"
                );
                let left = read(&path);

                ends(&mut command_of(program, "install"), 0, &["protected"]);
                assert!(left == before || left == read(&path), "{left}");
                assert_eq!(manifests().len(), 1);
                assert_installed(program);
                let running = format!("/proc/{}/exe", pid_of("kube-authprobe").unwrap());
                assert_installed(running);
            };
            // The two binaries take turns, so that each run has both files to replace.
            for (step, program) in STEPS.into_iter().zip(programs.iter().cycle()) {
                let before = read(&path);
                kill_and_finish(reach(step, &mut command_of(program, "install")), program, before);
            }

            let before = read(&path);
            let undoing = reach(Step::Proving, &mut authprobe("install"));
            undoing.signal(Signal::TERM);
            kill_and_finish(undoing.until("put back"), &binary(), before);
            lab.assert_schedules();
        });
    }
}
