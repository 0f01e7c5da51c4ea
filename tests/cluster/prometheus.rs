//! The metrics, the shipped rules and the dashboard, with the real Prometheus.

use std::{fs, io::Write, process::Stdio};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{
    dns::shell_block,
    lab::{
        CURRENT, Lab, NODE_IP, SLOW, binary, command, in_empty_lab, in_lab, run, shipped, succeed,
    },
    scheduler::pod,
    support::{
        assert_has, http,
        pki::{DAY, Pair, SCHEDULER, Template},
        process::{Port, Running},
        secs, throughout, wait_up_to,
    },
};

const METRICS: &str = "--metrics-listen=:10280";
const NODE_METRICS: &str = "127.0.0.1:8080";

fn read(path: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(shipped(path)).unwrap()).unwrap()
}

fn start_prometheus(lab: &mut Lab) {
    let job = json!({"job_name": "kube-authprobe", "static_configs": [{"targets": [format!("{NODE_IP}:10280")]}]});
    let nodes =
        json!({"job_name": "kube-state-metrics", "static_configs": [{"targets": [NODE_METRICS]}]});
    let settings = json!({
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [shipped("prometheus/rules.yaml")], "scrape_configs": [job, nodes],
    });
    fs::write("prometheus.json", settings.to_string()).unwrap();
    lab.start("prometheus", "--config.file=prometheus.json --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:9090");
}

/// Stands in for kube-state-metrics, with one node whose `CredentialProblem` is true.
fn serve_node_metrics() -> http::Listener {
    let series = [("true", 1), ("false", 0), ("unknown", 0)].map(|(status, value)| {
        let labels = format!("node=\"w1\",condition=\"CredentialProblem\",status=\"{status}\"");
        format!("kube_node_status_condition{{{labels}}} {value}\n")
    });
    http::Listener::on(NODE_METRICS, move |mut stream| {
        http::Request::read(&mut stream)?;
        stream.write_all(&http::response(200, "connection: close\r\n", &series.concat()))
    })
}

/// Waits until this query returns a series.
#[track_caller]
fn wait_for(query: &str) {
    let path = format!("/api/v1/query?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
    wait_up_to(SLOW, || {
        let (_, body) =
            http::try_get(Port::local(9090).0, &path).map_err(|error| error.to_string())?;
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        answer["data"]["result"][0].is_object().then_some(()).ok_or(format!("{query}: {body}"))
    });
}

/// The query for an alert that is pending or firing, with these further labels.
fn alert(name: &str, labels: &str) -> String {
    format!("ALERTS{{alertname='{name}', {labels}}}")
}

#[test]
fn the_prometheus_rule_is_the_rules_file_and_each_alert_has_a_test_and_a_row_in_the_manual() {
    let rules = read("prometheus/rules.yaml");
    let wrapped = read("prometheus/prometheus-rule.yaml");
    assert!(wrapped["spec"] == rules, "run scripts/prometheus-rule");
    let tests = read("prometheus/rules.test.yaml").to_string();
    let manual = fs::read_to_string(shipped("../docs/monitoring.md")).unwrap();
    let groups = rules["groups"].as_array().unwrap();
    for rule in groups.iter().flat_map(|group| group["rules"].as_array().unwrap()) {
        let name = rule["alert"].as_str().unwrap();
        let runbook = format!("docs/runbook.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], runbook);
        // Only a test that expects the alert to fire holds its annotations.
        assert_has(&tests, &[&runbook]);
        let row = manual.lines().find(|line| line.starts_with(&format!("| {name} |")));
        assert_has(row.unwrap_or_default(), &[name, rule["for"].as_str().unwrap_or_default()]);
    }
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_alerts_pass_their_promtool_tests() {
    in_empty_lab(CURRENT, |_| {
        succeed(
            command("promtool test rules rules.test.yaml week.test.yaml")
                .current_dir(shipped("prometheus")),
        );
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_pod_monitor_finds_the_ports_that_the_manual_opens() {
    in_empty_lab(CURRENT, |_| {
        let monitor = &read("prometheus/pod-monitor.yaml")["spec"];
        let selector = &monitor["selector"]["matchExpressions"][0];
        assert_eq!(selector["operator"], "Exists");
        run("kubeadm init phase control-plane all --config kubeadm.yaml");
        // `install` writes the manifest that `inject` prints.
        let line = shell_block("monitoring.md", " install ");
        let flags = line.split_once(" install ").unwrap().1;
        for (component, number) in [("kube-scheduler", 10280), ("kube-controller-manager", 10278)] {
            let file = format!("/etc/kubernetes/manifests/{component}.yaml");
            let injected = run(&format!("{} inject {file} {flags}", binary().display()));
            let pod: Value = serde_saphyr::from_str(&injected).unwrap();
            assert_eq!(pod["metadata"]["labels"][selector["key"].as_str().unwrap()], "signal");
            let name = &monitor["podMetricsEndpoints"][0]["port"];
            let ports = &pod["spec"]["containers"][1]["ports"];
            assert_eq!(*ports, json!([{"name": name, "containerPort": number}]));
            assert_has(injected, &[&format!("--metrics-listen=:{number}")]);
        }
    });
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn prometheus_scrapes_the_metrics_port_and_an_alert_fires() {
        in_lab(|lab| {
            let soon = lab.config_for(Template::client(SCHEDULER).dates(-355 * DAY, 10 * DAY));
            let sidecar = pod(lab, &soon, &[METRICS, "--dns=127.0.0.1:53/a"]);

            let public = Port(format!("{NODE_IP}:10280").parse().unwrap());
            assert_eq!(["/healthz", "/status"].map(|path| public.get(path).0), [404, 404]);
            fs::write("metrics.txt", public.get("/metrics").1).unwrap();
            succeed(
                command("promtool check metrics")
                    .stdin(Stdio::from(fs::File::open("metrics.txt").unwrap())),
            );

            start_prometheus(lab);
            let expiring = alert("AuthprobeHeldCertificateExpiring", "");
            wait_for(&expiring);
            // With a renewed file, the sidecar will restart the scheduler in time.
            lab.config().write("scheduler.conf");
            wait_for(&format!("absent({expiring})"));
            lab.trust_clients_of(&Pair::new_ca("other-ca").cert);
            wait_for(&alert("AuthprobeCredentialsBroken", "alertstate='firing'"));

            // Ten times the port's cap. How late `/healthz` gets is for the benchmark to say.
            let mut flood = Running::start(&mut command(&format!(
                "wrk -t1 -c320 -d5s http://{}/metrics",
                public.0
            )));
            throughout(secs(3), || {
                assert_has(sidecar.get("/healthz").1, &["credentials-rejected"])
            });
            assert_eq!(flood.exit_code(), Some(0));
        });
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn every_query_of_the_dashboard_has_data_and_the_expiry_alerts_see_real_dates() {
        in_lab(|lab| {
            lab.kubectl("create serviceaccount default");
            let token = json!({"token": lab.kubectl("create token default").trim()});
            let for_a_month = |lab: &Lab| {
                lab.config_for(Template::client(SCHEDULER).dates(-DAY, 29 * DAY))
                    .user(token.clone())
            };
            let own = Template::local_server().dates(-355 * DAY, 10 * DAY).signed_by(&lab.ca);
            fs::write("own.pem", own.cert + &own.key).unwrap();
            for_a_month(lab).write("scheduler.conf");
            let sidecar = lab.sidecar(&[
                METRICS,
                "--restart-on=renewed",
                "--ask-target=https://127.0.0.1:10259",
            ]);
            lab.start(
                "kube-scheduler",
                "--kubeconfig=scheduler.conf --authorization-kubeconfig=scheduler.conf --leader-elect=false \
                 --tls-cert-file=own.pem --tls-private-key-file=own.pem",
            );
            let _node_metrics = serve_node_metrics();
            start_prometheus(lab);
            wait_for(&alert("AuthprobeNodeCredentialProblem", "node='w1'"));
            wait_for(&alert("AuthprobeTargetCertificateExpiring", ""));
            for_a_month(lab).write("scheduler.conf");
            sidecar.wait("/healthz", 503, &["renewed"]);

            for panel in read("grafana/dashboard.json")["panels"].as_array().unwrap() {
                for target in panel["targets"].as_array().unwrap() {
                    let query = target["expr"].as_str().unwrap();
                    wait_for(&query.replace("$instance", ".*").replace("$__range", "1h"));
                }
            }
            // A fresh certificate of 30 days and a fresh token of an hour are no cause for alarm.
            for name in ["AuthprobeHeldCertificateExpiring", "AuthprobeTokenNotRefreshed"] {
                wait_for(&format!("absent(count_over_time({}[1h]))", alert(name, "")));
            }

            // kubeadm's certificates all expire on one day. The sidecar then sees only an outage.
            drop(sidecar);
            lab.serve_with(&Template::server(&[NODE_IP]).expired().signed_by(&lab.ca));
            lab.config_for(Template::client(SCHEDULER).expired()).write("scheduler.conf");
            let sidecar = lab.sidecar(&[METRICS, "--target-process=none"]);
            sidecar.wait("/readyz", 503, &["server-certificate-expired"]);
            for certificate in ["client", "serving"] {
                wait_for(&alert(
                    "AuthprobeCertificateExpired",
                    &format!("certificate='{certificate}'"),
                ));
            }
        });
    }
}
