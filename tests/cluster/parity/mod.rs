//! The differential test: each kubeconfig goes to the real `kubectl` and to `check`, against the
//! real apiserver. They must agree on whether it works, and as whom.

mod certificates;
mod credentials;
mod spelling;

use std::fs;

use crate::{
    lab::{self, CURRENT, Lab, binary, in_empty_lab, in_lab},
    support::{
        config::Config,
        process::{finish, isolated},
    },
};

/// The only result that may stand beside a `kubectl` that works.
const UNSUPPORTED: &str = "unsupported";
const OK: &str = "ok";
const INVALID: &str = "kubeconfig-invalid";
const UNREADABLE: &str = "unreadable";
const REJECTED: &str = "credentials-rejected";
const UNTRUSTED: &str = "server-untrusted";
const UNREACHABLE: &str = "unreachable";

#[derive(Default)]
struct Duel {
    cases: usize,
    disagreements: Vec<String>,
}

impl Duel {
    fn config(&mut self, name: &str, expected: &str, config: Config) {
        self.bytes(name, expected, config.yaml());
    }

    /// The file lies in `conf/`, which is not the working directory.
    fn bytes(&mut self, name: &str, expected: &str, content: impl AsRef<[u8]>) {
        put("kubeconfig", content);
        self.run(name, expected, "--kubeconfig conf/kubeconfig", &[]);
    }

    fn run(&mut self, name: &str, expected: &str, flags: &str, variables: &[(&str, &str)]) {
        let ask = |command: &mut std::process::Command| {
            finish(command.args(flags.split_whitespace()).envs(variables.iter().copied()))
        };
        let go = ask(&mut lab::command(
            "kubectl --cache-dir cache auth whoami -o jsonpath={.status.userInfo.username}",
        ));
        let ours = ask(isolated(binary()).args(["check", "--output=json", "--timeout=20s"]));
        let report = ours.json();
        let agree = match (go.code == Some(0), report["result"].as_str().unwrap()) {
            (true, OK) => report["user"] == go.stdout,
            (_, UNSUPPORTED) => true,
            (works, result) => !works && result != OK,
        };
        self.cases += 1;
        if !agree || report["result"] != expected {
            let (result, detail) = (&report["result"], &report["detail"]);
            self.disagreements.push(format!(
                "{name}: expected {expected}\n  check: {result} {detail}\n  kubectl: {go}"
            ));
        }
    }

    fn finish(self, at_least: usize) {
        assert!(self.disagreements.is_empty(), "{}", self.disagreements.join("\n"));
        assert!(self.cases >= at_least, "only {} cases", self.cases);
        eprintln!("{} kubeconfigs, no disagreement", self.cases);
    }
}

/// A file beside the kubeconfig; gives its whole path.
fn put(name: &str, content: impl AsRef<[u8]>) -> String {
    let path = std::path::absolute("conf").unwrap().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().into()
}

fn duel(at_least: usize, parts: &[fn(&mut Duel, &mut Lab)]) -> impl FnOnce(&mut Lab) {
    move |lab| {
        let mut duel = Duel::default();
        parts.iter().for_each(|part| part(&mut duel, lab));
        duel.finish(at_least);
    }
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn files_are_read_alike() {
    in_lab(duel(60, &[spelling::encodings, spelling::yaml, spelling::fields, spelling::merging]));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn credentials_and_routes_are_used_alike() {
    use credentials::{distributions, in_cluster, plugins, routes, tokens};
    in_lab(duel(60, &[tokens, plugins, routes, distributions, in_cluster]));
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn certificates_are_judged_alike() {
    use certificates::{bundles, clients, servers};
    in_empty_lab(CURRENT, duel(50, &[servers, bundles, clients]));
}
