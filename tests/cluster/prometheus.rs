//! The metrics and the shipped rules, with the real Prometheus.

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use crate::{
    lab::{NODE_IP, SLOW, command, in_lab, shipped, succeed},
    scheduler::pod,
    support::{
        assert_has, http,
        pki::{DAY, Pair, SCHEDULER, Template},
        process::{Port, Running},
        secs, throughout, wait_up_to,
    },
};

/// The values of one field in an answer of Prometheus's API.
fn ask(path: &str, list: &str, pick: impl Fn(&Value) -> Value) -> Result<Vec<Value>, String> {
    let (_, body) = http::try_get(Port::local(9090).0, path).map_err(|error| error.to_string())?;
    let answer: Value = serde_json::from_str(&body).map_err(|_| body)?;
    Ok(answer["data"][list].as_array().into_iter().flatten().map(pick).collect())
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn prometheus_scrapes_the_metrics_port_and_an_alert_fires() {
    in_lab(|lab| {
        succeed(command("promtool test rules").arg(shipped("prometheus/rules.test.yaml")));
        let soon = lab.config_for(Template::client(SCHEDULER).dates(-DAY, 10 * DAY));
        let sidecar = pod(lab, &soon, &["--metrics-listen=:10280", "--dns=127.0.0.1:53/a"]);
        lab.config().write("scheduler.conf");
        sidecar.wait_status("/disk/differs", true);

        let public = Port(format!("{NODE_IP}:10280").parse().unwrap());
        assert_eq!(["/healthz", "/status"].map(|path| public.get(path).0), [404, 404]);
        fs::write("metrics.txt", public.get("/metrics").1).unwrap();
        succeed(
            command("promtool check metrics")
                .stdin(Stdio::from(fs::File::open("metrics.txt").unwrap())),
        );

        let job =
            json!({"job_name": "kube-authprobe", "static_configs": [{"targets": [public.0]}]});
        let settings = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [shipped("prometheus/rules.yaml")], "scrape_configs": [job],
        });
        fs::write("prometheus.json", settings.to_string()).unwrap();
        lab.start("prometheus", "--config.file=prometheus.json --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:9090");
        let alert = |name: &str, state: &str| {
            wait_up_to(SLOW, || {
                let alerts = ask("/api/v1/alerts", "alerts", |it| {
                    json!([it["labels"]["alertname"], it["state"]])
                })?;
                alerts.contains(&json!([name, state])).then_some(()).ok_or(format!("{alerts:?}"))
            })
        };
        // The file has a year left. Only the sidecar knows that the running scheduler has ten days.
        alert("AuthprobeHeldCertificateExpiring", "pending");
        alert("AuthprobeRenewedButNotRestarted", "pending");
        lab.trust_clients_of(&Pair::new_ca("other-ca").cert);
        alert("AuthprobeCredentialsBroken", "firing");

        // Ten times the port's cap. How late `/healthz` gets is for the benchmark to say.
        let mut flood = Running::start(&mut command(&format!(
            "wrk -t1 -c320 -d5s http://{}/metrics",
            public.0
        )));
        throughout(secs(3), || assert_has(sidecar.get("/healthz").1, &["credentials-rejected"]));
        assert_eq!(flood.exit_code(), Some(0));
    });
}
