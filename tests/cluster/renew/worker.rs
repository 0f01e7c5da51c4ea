//! A node without the CA's key, whose kubelet has expired. The lab's own programs stand for the rest
//! of the cluster.

use super::*;
use crate::{
    lab::{
        CURRENT, NODE, NODE_IP, in_empty_lab, node,
        whole::{KUBELET_CONF, ROTATED, kubelet_certificate, rotate},
    },
    support::pki::{Pair, Template},
};

const STATUS: &str = "kube-authprobe status --kubeconfig admin.conf";

fn become_a_worker(lab: &mut Lab) {
    lab.start_apiserver(&["--enable-bootstrap-token-auth"]);
    lab.succeed(
        "kubeadm init phase bootstrap-token --config kubeadm.yaml --kubeconfig /etc/kubernetes/super-admin.conf",
    );
    lab.succeed(
        "mv /etc/kubernetes/{admin,super-admin,scheduler,controller-manager}.conf .; mv admin.conf real-admin.conf; \
         mv /etc/kubernetes/pki control-plane; mkdir /etc/kubernetes/pki; cp control-plane/{ca,front-proxy-ca}.crt /etc/kubernetes/pki",
    );
    lab.write_own_kubeconfig();
    lab.start_containerd(&[]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "work"}, "spec": {
        "hostNetwork": true, "containers": [{"name": "work", "image": node::PAUSE}]}});
    fs::write("/etc/kubernetes/manifests/work.json", pod.to_string()).unwrap();
    lab.write_rotating_kubelet();
    lab.restart_kubelet();
    // The test restarts kubelet next. If that interrupted the container's start, kubelet would
    // count a restart of the container, and the test expects none.
    wait_up_to(SLOW, || {
        let phase = lab.try_kubectl(&format!("get pod work-{NODE} -o jsonpath={{.status.phase}}"));
        (phase.stdout == "Running").then_some(()).ok_or(phase.to_string())
    });
}

fn start_signer(lab: &mut Lab) {
    lab.start(
        "kube-controller-manager",
        "--kubeconfig=admin.conf --leader-elect=false --secure-port=0 --controllers=csrapproving,csrsigning \
         --cluster-signing-cert-file=control-plane/ca.crt --cluster-signing-key-file=control-plane/ca.key",
    );
}

fn expire_kubelet(lab: &mut Lab) {
    rotate(
        "kubelet-client-2021-01-01-00-00-00",
        &kubelet_certificate().expired().signed_by(&lab.ca),
    );
    lab.restart_kubelet();
    lab.running.get_mut("kubelet").unwrap().exit_code();
}

#[track_caller]
fn assert_refused(lab: &mut Lab, token: &str, cause: &str) {
    let list = "find /etc/kubernetes /var/lib/kubelet/pki /var/lib/kube-authprobe -printf '%p %C@\\n' 2>&1 | sort";
    let before = lab.succeed(list);
    let ended = lab.shell(&format!("kube-authprobe renew --token {token}"));
    assert_has(&ended, &["exit Some(1)", cause, "Nothing was changed."]);
    assert!(!ended.to_string().contains(&token[7..]), "{ended}");
    assert_eq!(lab.succeed(list), before);
}

fn wait_for_kubelet(lab: &mut Lab) {
    let lease =
        format!("kubectl --kubeconfig admin.conf get lease -n kube-node-lease {NODE} -o yaml");
    let before = lab.shell(&lease).stdout;
    wait_up_to(SLOW, || {
        (lab.shell(&lease).stdout != before).then_some(()).ok_or("no lease".into())
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn two_commands_revive_a_worker_and_it_reports_to_the_cluster() {
    in_empty_lab(CURRENT, |lab| {
        become_a_worker(lab);
        expire_kubelet(lab);
        let scan = lab.shell("kube-authprobe scan");
        let steps = ["kubeadm token create --ttl 10m", "kube-authprobe renew --token TOKEN"];
        assert_eq!(commands(&scan.stdout), steps, "{scan}");
        assert_eq!(blocks("Revive a worker").concat(), steps.join("\n") + "\n");
        let token = lab.succeed(&format!("{} --kubeconfig super-admin.conf", steps[0]));
        let token = token.trim();

        assert_refused(lab, "abcdef.0123456789abcdef", "it is wrong or has expired");
        assert_refused(lab, token, "check that the controller-manager runs");
        let serving = fs::read_to_string("serving.pem").unwrap();
        lab.serve_with(&Template::server(&[NODE_IP]).expired().signed_by(&lab.ca));
        wait_up_to(SLOW, || {
            let ended = lab.shell(&format!("kube-authprobe check --kubeconfig {KUBELET_CONF}"));
            ended
                .stdout
                .contains("server-certificate-expired")
                .then_some(())
                .ok_or(ended.to_string())
        });
        assert_refused(lab, token, "the apiserver's certificate has expired");
        lab.serve_with(&Pair { cert: serving, key: String::new() });
        lab.succeed("until kubectl --kubeconfig super-admin.conf get --raw /api; do sleep 1; done");

        start_signer(lab);
        let report = renew(lab, &format!("--token {token}"));
        assert_eq!(
            [&report["renewed"], &report["restarted"]],
            [&json!(["kubelet.conf"]), &json!(["kubelet"])]
        );
        wait_for_kubelet(lab);
        assert_eq!(node::restarts("work"), Some(0));
        let stored = lab.shell(&format!("grep -rs {} /etc/kubernetes /var/lib/kube*", &token[7..]));
        assert_eq!(stored.stdout, "");

        // A pair that is gone is requested for the same name, and kubelet can still rotate it.
        lab.stop("kubelet");
        lab.succeed("rm /var/lib/kubelet/pki/kubelet-client-*");
        assert_eq!(
            lab.shell(&format!("AUTHPROBE_TOKEN={token} kube-authprobe renew")).code,
            Some(0)
        );
        assert_eq!(lab.succeed(&format!("test -L {ROTATED}; stat -Lc %a {ROTATED}")), "600\n");
        wait_for_kubelet(lab);
        lab.stop("kube-controller-manager");
        reports(lab);
    });
}

fn reports(lab: &mut Lab) {
    let condition = |lab: &Lab| {
        let node = lab.get(&format!("node {NODE}"));
        let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
        let found = conditions.find(|condition| condition["type"] == "CredentialProblem");
        (found.cloned(), node["metadata"]["annotations"]["kube-authprobe/expires"].clone())
    };
    assert_eq!(lab.shell(STATUS).code, Some(3));
    // A systemd unit may put the command, or kubelet, into a mount namespace of its own.
    lab.succeed("unshare --mount kube-authprobe scan --report");
    lab.succeed(STATUS);
    assert!(condition(lab).1.is_string());

    // The administrator copies the extended CA here, and the report says what is left to do.
    lab.succeed(&format!(
        "openssl x509 -in control-plane/ca.crt -signkey control-plane/ca.key -days 4000 >{PKI}/ca.crt"
    ));
    assert_eq!(lab.shell("kube-authprobe scan --report").code, Some(1));
    assert_has(lab.shell(STATUS), &["exit Some(1)", "kubelet.conf"]);
    assert_eq!(renew(lab, "")["restarted"], json!(["kubelet"]));
    lab.succeed(&format!("grep -q $(base64 -w0 {PKI}/ca.crt) {KUBELET_CONF}"));
    assert_eq!(condition(lab).0.unwrap()["status"], "False");

    shadow("systemctl", "exit 0");
    lab.succeed(
        "kube-authprobe install --timer; /opt/kube-authprobe/kube-authprobe install --recorded",
    );
    lab.succeed("kube-authprobe uninstall; test ! -e /etc/systemd/system/kube-authprobe.timer");
    assert_eq!(condition(lab), (None, Value::Null));
    lab.succeed(r#"mkdir -p /etc/kube-authprobe; echo '{"version": 2}' >/etc/kube-authprobe/installed.json"#);
    assert_has(lab.shell("kube-authprobe uninstall"), &["exit Some(1)", "use the newer"]);
}
