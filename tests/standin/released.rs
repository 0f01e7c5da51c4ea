//! What each release offered. Other people's manifests, scripts and alerts depend on it, so these
//! lists only grow: add a release's names when it is made, and never take one out. What `scan`
//! prints is held in `tests/cluster/scan`, and the stored annotation in `inject/stored.rs`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::{
    Scene, endpoints,
    support::{
        assert_has,
        config::jwt,
        process::{Running, Sidecar, Signal, finish},
    },
};

/// Each flag, with a value that it takes.
type Flags = &'static [(&'static str, &'static str)];

const EVERY_COMMAND: Flags = &[
    ("kubeconfig", "config"),
    ("context", "main"),
    ("server", "https://127.0.0.1:1"),
    ("timeout", "365d"),
    ("log-format", "text"),
    ("log-format", "json"),
    ("log-level", "error"),
    ("log-level", "warn"),
    ("log-level", "info"),
    ("log-level", "debug"),
    ("log-level", "trace"),
];

const SIDECAR: Flags = &[
    ("require", "get leases.coordination.k8s.io/status namespace=a name=b"),
    ("listen", ":10279"),
    ("listen", "localhost:10279"),
    ("metrics-listen", "[::1]:10280"),
    ("interval", "100ms"),
    ("interval", "1h"),
    ("failure-threshold", "1"),
    ("restart-on", "curable,broken,renewed,unavailable,target"),
    ("dry-run", ""),
    ("target-process", "none"),
    ("target-health", "https://127.0.0.1:1/livez?verbose"),
    ("dns", "127.0.0.1:53/a.test"),
    ("restart-by", "probe"),
    ("restart-by", "signal"),
    ("cooldown", "15m"),
    ("ask-target", "auto"),
    ("ask-target", "never"),
    ("ask-target", "https://127.0.0.1:1"),
    ("events-for", "a/b/c"),
];

const CHECK: Flags = &[
    ("require", "create pods/binding"),
    ("output", "text"),
    ("output", "json"),
    ("wait", "30m"),
    ("expires-within", "30d"),
    ("all-contexts", ""),
];

const ENDPOINTS: Flags = &[("output", "text"), ("output", "json"), ("delete-dead", "")];

#[test]
fn every_flag_and_variable_is_still_taken() {
    let scene = Scene::new();
    for (command, own) in
        [(&[][..], SIDECAR), (&["check"], CHECK), (&["endpoints", "a/b"], ENDPOINTS)]
    {
        let help = scene.run(&[command, &["--help"]].concat()).stdout;
        for (name, _) in EVERY_COMMAND.iter().chain(own) {
            let variable = format!("AUTHPROBE_{}", name.to_uppercase().replace('-', "_"));
            assert_has(&help, &[&format!("--{name}"), &format!("[env: {variable}")]);
        }
        // Every value is checked before the command looks for its kubeconfig, and there is none.
        let parses = |command: &mut std::process::Command| {
            let ended = finish(command.env_remove("AUTHPROBE_KUBECONFIG"));
            assert_has(ended, &["exit Some(2)", "no kubeconfig found"]);
        };
        for (name, value) in EVERY_COMMAND[1..].iter().chain(own) {
            let flag = format!("--{name}");
            let words = [&*flag, value].into_iter().filter(|word| !word.is_empty());
            parses(scene.program(command).args(words));
            let variable = format!("AUTHPROBE_{}", name.to_uppercase().replace('-', "_"));
            parses(
                scene.program(command).env(variable, if value.is_empty() { "1" } else { value }),
            );
        }
    }
}

#[test]
fn every_flag_of_the_commands_for_nodes_and_manifests_is_still_taken() {
    let scene = Scene::new();
    let options = "--mode=probe --mode=signal --mode=observe --image=a --container=a --bin-dir=/a \
                   --target-kubeconfig=/a --target-kubeconfig=in-cluster --mount-folder";
    for (command, flags) in [
        ("inject", format!("{options} --output=manifest --output=patch --remove")),
        ("install", format!("{options} --manifests=/a --dry-run --wait=1m")),
        ("install", "--metrics --metrics=false --timer --recorded --output=json".into()),
        ("uninstall", "--manifests=/a --output=json".into()),
        ("renew", "--expires-within=1d --kubeadm-config=/a --dry-run --output=json".into()),
        ("renew", "--manifests=/a --valid-for=1d --add-san=a --extend-ca --token=a".into()),
        ("renew", "--undo --unattended".into()),
        ("install", "--timer-only".into()),
        ("scan", "--report".into()),
        ("status", "--kubeconfig=/a --output=json".into()),
        ("scan", "--output=text --output=json --output=prometheus --expires-within=1d".into()),
        ("scan", "--manifests=/a --timeout=1s".into()),
    ] {
        for flag in flags.split_whitespace() {
            // A wrong word is reported before `--help` ends the run, so the machine is not touched.
            let name = flag[2..].split('=').next().unwrap().to_uppercase().replace('-', "_");
            let ended = scene.run(&[command, flag, "--help"]);
            assert_has(ended, &["exit Some(0)", &format!("[env: AUTHPROBE_{name}")]);
        }
    }
    assert_eq!(scene.run(&["completions", "bash"]).code, Some(0));
}

#[test]
fn the_arguments_of_every_shipped_manifest_still_work() {
    let scene = Scene::new();
    assert_eq!(scene.run(&["check", "--kubeconfig=config", "--wait=30m"]).code, Some(0));
    let job = ["endpoints", "system/dns", "--delete-dead", "--timeout=15s"];
    assert_has(endpoints::with_a_dead_pod().run(&job), &["2 of them deleted"]);
    let leases = "--require=update leases.coordination.k8s.io namespace=kube-system name=kube-controller-manager";
    for arguments in [
        &[
            "--restart-on=broken,renewed",
            "--target-process=kube-scheduler",
            "--target-health=https://127.0.0.1:1/livez",
            "--require=create pods/binding",
        ][..],
        &[
            "--restart-on=broken,renewed",
            "--dry-run",
            "--target-process=kube-controller-manager",
            "--target-health=https://127.0.0.1:1/healthz",
            leases,
        ],
        &["--restart-on=broken,renewed", "--restart-by=signal", "--metrics-listen="],
        &["--restart-on=curable", "--restart-by=signal", "--cooldown=15m", "--events-for=a/b/c"],
        &[
            "--dns=127.0.0.1:1/kubernetes.default.svc.cluster.local",
            "--timeout=2s",
            "--target-process=none",
            "--dry-run",
        ],
    ] {
        // Only the addresses differ from those that were shipped.
        let sidecar = Sidecar::start(&mut scene.program(arguments));
        assert_eq!(sidecar.get("/livez").0, 200, "{arguments:?}");
    }
}

/// `fields` are JSON pointers, less their first slash.
#[track_caller]
fn assert_fields(json: &Value, under: &str, fields: &str) {
    for field in fields.split_whitespace() {
        let pointer = format!("{under}/{field}");
        assert!(json.pointer(&pointer).is_some(), "{pointer} is not in {json:#}");
    }
}

fn assert_certificates(json: &Value, under: &str) {
    for role in ["client", "ca", "serving"] {
        let fields = "subject issuer names not_before not_after days_left";
        assert_fields(json, &format!("{under}/certificates/{role}"), fields);
    }
}

fn busy_sidecar(scene: &Scene) -> Sidecar {
    scene.sidecar(&["--target-health=http://127.0.0.1:1/", "--dns=127.0.0.1:1/a", "--dry-run"])
}

#[test]
fn every_route_and_json_field_is_still_there() {
    let scene = Scene::new();
    let (sidecar, _target) = scene.pod(&[]);
    sidecar.wait_ready();
    for route in "healthz livez status metrics readyz readyz?verbose readyz?exclude=dns \
                  readyz/credentials readyz/kubeconfig readyz/apiserver readyz/target readyz/dns"
        .split_whitespace()
    {
        assert_eq!(sidecar.get(&format!("/{route}")).0, 200, "{route}");
    }

    let status = busy_sidecar(&scene).status();
    assert_fields(&status, "", "restart reason cure dry_run version source rounds");
    assert_fields(&status, "", "summary cooldown_until restart_by events_for");
    for set in ["/held", "/disk"] {
        assert_fields(
            &status,
            set,
            "result class detail cure server user last_success token_expiry",
        );
        assert_certificates(&status, set);
    }
    assert_fields(&status, "/held", "at_risk unseen late");
    assert_fields(&status, "/disk", "differs detached");
    assert_fields(&status, "/target", "tracked pid restarts health/ok health/detail");
    assert_fields(&status, "/target", "answer kubeconfig_differs certificate socket");
    assert_fields(&status, "/dns/0", "query ok detail");

    let check = scene.check();
    assert_fields(&check, "", "result class detail cure source server user clock_skew_seconds");
    assert_fields(&check, "/steps/8", "name status detail");
    assert_fields(&check, "", "token_expiry file_faults");
    assert_certificates(&check, "");
    let all =
        scene.run(&["check", "--all-contexts", "--expires-within=1d", "--output=json"]).json();
    assert_fields(&all, "/contexts/0", "context result steps expiring");

    let report = endpoints::with_a_dead_pod().run(&["endpoints", "system/dns", "--output=json"]);
    assert_fields(&report.json(), "", "result detail service source ready terminating");
    let dead = "address namespace pod node reason detail since age_seconds deleted not_deleted";
    assert_fields(&report.json(), "/dead/0", dead);
}

#[test]
fn every_metric_and_label_is_still_there() {
    let scene = Scene::new();
    scene.set(&scene.api.config().user(json!({"token": jwt(json!({"exp": 4_000_000_000_u64}))})));
    let health = format!("--target-health={}/readyz", scene.api.url());
    let sidecar = scene.sidecar(&[&health, "--dns=127.0.0.1:1/a"]);
    let page = sidecar.wait("/metrics", 200, &["authprobe_target_healthy 1"]);
    let mut series: Vec<_> =
        "rounds_total restart held_at_risk held_unseen held_late disk_differs \
         disk_detached target_tracked target_running target_healthy target_restarts_total stalled \
         signal_blocked mode{mode=\"probe\"} \
         cooldown start_timestamp_seconds target_kubeconfig_differs target_answer{result=\"ok\"} \
         target_certificate_start_timestamp_seconds target_certificate_expiry_timestamp_seconds \
         token_expiry_timestamp_seconds{credentials=\"held\"} dry_run dns_up{query=\"127.0.0.1:1/a\"}"
            .split_whitespace()
            .map(|name| format!("{name} "))
            .collect();
    series.push("build_info{version=".into());
    for reason in ["curable", "broken", "renewed", "unavailable", "target"] {
        series.push(format!("restart_reason{{reason=\"{reason}\"}} "));
        series.push(format!("restarts_requested_total{{reason=\"{reason}\"}} "));
    }
    for set in ["credentials=\"held\"", "credentials=\"disk\""] {
        for name in ["last_success_timestamp_seconds", "probe_duration_seconds_count"] {
            series.push(format!("{name}{{{set}}} "));
        }
        for role in ["client", "ca", "serving"] {
            for end in ["start", "expiry"] {
                let name = format!("certificate_{end}_timestamp_seconds");
                series.push(format!("{name}{{{set},certificate=\"{role}\"}} "));
            }
        }
        for (class, results) in [
            ("ok", "ok"),
            ("broken", "server-untrusted server-name-mismatch credentials-rejected anonymous"),
            ("denied", "forbidden"),
            ("unavailable", "unreachable not-ready server-certificate-expired"),
            ("unknown", "kubeconfig-invalid unreadable unsupported"),
        ] {
            for result in results.split(' ') {
                series.push(format!("result{{{set},class=\"{class}\",result=\"{result}\"}} "));
            }
        }
    }
    for series in series {
        assert_has(&page, &[&format!("\nauthprobe_{series}")]);
    }
}

#[test]
fn every_exit_code_keeps_its_meaning() {
    let scene = Scene::new();
    let good = || scene.api.config();
    for (config, check, endpoints) in [
        // The stand-in has no Service.
        (good().yaml(), 0, 5),
        (good().only(json!({"token": "wrong"})).yaml(), 1, 7),
        ("clusters: [".into(), 1, 7),
        (good().server("https://127.0.0.1:1").yaml(), 3, 3),
        (good().ca_file("absent").yaml(), 4, 4),
        (good().only(json!({"auth-provider": {"name": "oidc"}})).yaml(), 4, 4),
    ] {
        scene.put("config", &config);
        let codes = [&["check"][..], &["endpoints", "a/b"]].map(|words| scene.run(words).code);
        assert_eq!(codes, [Some(check), Some(endpoints)], "{config}");
    }
    assert_eq!(endpoints::with_a_dead_pod().run(&["endpoints", "system/dns"]).code, Some(1));

    scene.set(&good());
    scene.api.state().allowed = false;
    assert_eq!(scene.run(&["check", "--require=get pods"]).code, Some(1));
    scene.api.state().hook = Some(Box::new(|request| {
        request.path.contains("/services/").then(|| (403, "forbidden".into()))
    }));
    assert_eq!(scene.run(&["endpoints", "a/b"]).code, Some(6));
    assert_eq!(scene.run(&["--no-such-flag"]).code, Some(2));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_eq!(scene.run(&[&format!("--listen={}", taken.local_addr().unwrap())]).code, Some(1));

    scene.api.state().starting = true;
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut sidecar = scene.sidecar(&[]);
        sidecar.process.signal(signal);
        assert_eq!(sidecar.process.exit_code(), Some(0));
        let mut check = Running::start(&mut scene.program(&["check", "--wait=1h"]));
        check.wait_for_log("waiting");
        check.signal(signal);
        assert_eq!(check.exit_code(), Some(code));
    }
}
