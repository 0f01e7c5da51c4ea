//! Files as people really keep them. The lab's apiserver judges the kubeconfigs, and no kubelet runs.

use super::*;
use crate::{
    lab::{CURRENT, NODE_IP, SERVER, in_empty_lab, in_lab, whole::member_of},
    support::{
        config::{Config, base64, utf16},
        pki::{Pair, SCHEDULER, Template},
    },
};

const MANAGER: &str = "system:kube-controller-manager";

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

fn due(template: Template) -> Template {
    template.dates(-360 * DAY, 5 * DAY)
}

fn write_pair(name: &str, pair: &Pair) {
    fs::write(format!("{PKI}/{name}.crt"), &pair.cert).unwrap();
    fs::write(format!("{PKI}/{name}.key"), &pair.key).unwrap();
}

/// All that `openssl` prints of a certificate, but for what a renewal must change.
fn lasting_fields(lab: &mut Lab, file: &str) -> String {
    let left_out = "no_serial,no_validity,no_pubkey,no_sigdump";
    let text = lab.succeed(&format!(
        "{} | openssl x509 -noout -text -nameopt RFC2253,dump_der,dump_all -certopt {left_out} \
         | sed '/Key Identifier/,+1d'",
        print_certificate(file)
    ));
    text + &lab
        .succeed(&format!("{} | openssl x509 -noout -text | grep Public", print_certificate(file)))
}

fn field(lab: &mut Lab, file: &str, option: &str) -> String {
    lab.succeed(&format!("{} | openssl x509 -noout {option}", print_certificate(file)))
}

fn differs_only_where_it_must(lab: &mut Lab) {
    let files = lab.succeed(&format!(
        "ls /etc/kubernetes/*.conf {PKI}/*.crt {PKI}/etcd/*.crt | grep -v 'ca.crt\\|kubelet.conf'"
    ));
    let files: Vec<_> = files.lines().collect();
    assert_eq!(files.len(), 11);
    // Go puts both groups into one name, which a parser that sorts or merges them would change.
    lab.succeed(
        "kubeadm kubeconfig user --config kubeadm.yaml --client-name kubernetes-admin \
         --org system:masters --org second >/etc/kubernetes/admin.conf",
    );
    let describe = |lab: &mut Lab, file: &str| {
        let changing = ["-serial", "-enddate", "-pubkey"].map(|option| field(lab, file, option));
        (lasting_fields(lab, file), changing)
    };
    let before: Vec<_> = files.iter().map(|file| describe(lab, file)).collect();
    renew(lab, "--valid-for 800d");
    for (file, (lasting, changing)) in files.iter().zip(before) {
        let after = describe(lab, file);
        assert_eq!(after.0, lasting, "{file}");
        assert!(after.1.iter().zip(changing).all(|(new, old)| *new != old), "{file}");
        let ca = match file {
            _ if file.contains("etcd") => "etcd/ca",
            _ if file.contains("front-proxy") => "front-proxy-ca",
            _ => "ca",
        };
        let certificate = print_certificate(file);
        lab.succeed(&format!("{certificate} | openssl verify -x509_strict -CAfile {PKI}/{ca}.crt"));
    }
    let listed = lab.succeed("kubeadm certs check-expiration --config kubeadm.yaml");
    assert_eq!(listed.lines().filter(|line| line.contains(" 2y69d ")).count(), 11, "{listed}");
    lab.succeed("kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes");
    assert_eq!(renew(lab, "--valid-for 800d")["changed"], false);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_new_rsa_certificate_is_the_old_one_and_untidy_files_lose_nothing() {
    in_lab(|lab| {
        lab.serve_with(&Template::server(&[NODE_IP]).dates(-DAY, 3000 * DAY).signed_by(&lab.ca));
        lab.succeed("cp -a /etc/kubernetes original");
        differs_only_where_it_must(lab);
        for case in [shared_keys, chains_and_hand_made_certificates, kubeconfigs, strangers, undo] {
            lab.succeed("rm -rf /etc/kubernetes/* /var/lib/kube-authprobe; cp -a original/. /etc/kubernetes");
            case(lab);
        }
    });
}

fn shared_keys(lab: &mut Lab) {
    for link in ["ln -s", "ln"] {
        lab.succeed(&format!(
            "cd {PKI}/etcd; cp server.crt peer.crt; rm peer.key; {link} server.key peer.key; cp server.key $OLDPWD/key"
        ));
        renew(lab, "--expires-within 400d");
        lab.succeed(&format!(
            "cd {PKI}/etcd; cmp server.key $OLDPWD/key; test peer.key -ef server.key"
        ));
        assert_ne!(read(&format!("{PKI}/etcd/peer.crt")), read(&format!("{PKI}/etcd/server.crt")));
        assert_pairs_match(lab);
    }
}

fn chains_and_hand_made_certificates(lab: &mut Lab) {
    let root = Template::ca("root").dates(-DAY, 3000 * DAY).self_signed();
    let issuer = Template::ca("issuer").dates(-DAY, 3000 * DAY).signed_by(&root);
    write_pair("front-proxy-ca", &issuer.clone().followed_by(&root));
    let no_usage =
        due(Template::client("front-proxy-client")).with(|it| it.extended_key_usages.clear());
    let leaf = no_usage.signed_by(&issuer);
    let chain = format!("# its issuer\n{}", issuer.cert).replace('\n', "\r\n");
    let with_chain = Pair { cert: leaf.cert.replace('\n', "\r\n") + &chain, ..leaf };
    write_pair("front-proxy-client", &with_chain);
    write_pair(
        "apiserver",
        &Template::server(&[NODE_IP]).dates(-DAY, 3000 * DAY).signed_by(&lab.ca),
    );
    lab.succeed(&format!(
        "cd {PKI}; cat etcd/ca.crt etcd/ca.crt >twice; mv twice etcd/ca.crt; chown 7:8 front-proxy-client.*; \
         chmod 640 front-proxy-client.*; mv apiserver-etcd-client.crt real.crt; ln -s real.crt apiserver-etcd-client.crt"
    ));
    let identities = format!("cd {PKI}; stat -c '%n %i %a %u %g %F' *.* etcd/*; cat apiserver.crt");
    let before = lab.succeed(&identities);
    assert_eq!(renew(lab, "")["renewed"].as_array().unwrap().len(), 10);
    assert_eq!(lab.succeed(&identities), before);
    let renewed = read(&format!("{PKI}/front-proxy-client.crt"));
    assert!(renewed.ends_with(&chain) && renewed != with_chain.cert);
    fs::write("root.crt", root.cert).unwrap();
    let file = format!("{PKI}/front-proxy-client.crt");
    lab.succeed(&format!("openssl verify -CAfile root.crt -untrusted {file} {file}"));
    assert_pairs_match(lab);
}

fn kubeconfigs(lab: &mut Lab) {
    // One has a comment and a second CA, and is in UTF-8 with a byte-order mark.
    let second_ca = format!("{}{}", lab.ca.cert, Pair::new_ca("second").cert);
    let scheduler = lab.config_for(due(Template::client(SCHEDULER))).ca(&second_ca);
    let scheduler = format!("\u{feff}# Ask before you copy this.\n{}", scheduler.yaml());
    fs::write("/etc/kubernetes/scheduler.conf", &scheduler).unwrap();
    // One names its pair and its CA by path.
    write_pair("manager", &due(Template::client(MANAGER)).signed_by(&lab.ca));
    let by_path = json!({"client-certificate": "pki/manager.crt", "client-key": "pki/manager.key"});
    let manager = lab.config().only(by_path).ca_file(format!("{PKI}/ca.crt"));
    manager.write("/etc/kubernetes/controller-manager.conf");
    // One has another cluster selected, which is out of reach.
    let other = Pair::new_ca("kubernetes");
    let stranger = Template::client("kubernetes-admin").signed_by(&other);
    let stranger = Config::new("https://127.0.0.1:1", &other, &stranger).0;
    let admin = lab.config_for(due(member_of("system:masters", "kubernetes-admin")));
    let admin = (admin
        .add("clusters", json!({"name": "other", "cluster": stranger["clusters"][0]["cluster"]})))
    .add("users", json!({"name": "other", "user": stranger["users"][0]["user"]}))
    .add("contexts", json!({"name": "other", "context": {"cluster": "other", "user": "other"}}))
    .top(json!({"current-context": "other"}));
    fs::write("/etc/kubernetes/admin.conf", format!("{:#}", admin.0)).unwrap();
    fs::create_dir_all("home/.kube").unwrap();
    fs::write("home/.kube/config", utf16(&admin.yaml(), u16::to_le_bytes)).unwrap();

    assert_has(
        lab.succeed("HOME=$PWD/home kube-authprobe renew"),
        &["Updated", "home/.kube/config"],
    );
    let rest =
        |text: &str| text.lines().filter(|line| !line.contains("client-")).collect::<String>();
    assert_eq!(rest(&read("/etc/kubernetes/scheduler.conf")), rest(&scheduler));
    assert_eq!(read("/etc/kubernetes/controller-manager.conf"), manager.yaml());
    assert_has(
        read("/etc/kubernetes/admin.conf"),
        &[&base64(&other.cert), r#""current-context": "other""#],
    );
    for (file, context) in [
        ("/etc/kubernetes/scheduler.conf", "main"),
        ("/etc/kubernetes/controller-manager.conf", "main"),
        ("/etc/kubernetes/admin.conf", "main"),
        ("home/.kube/config", "main"),
    ] {
        let check = format!("check --kubeconfig {file} --context {context} --expires-within 300d");
        lab.succeed(&format!(
            "kube-authprobe {check}; kubectl --kubeconfig {file} --context {context} get --raw /api"
        ));
    }
}

/// Signing is granting access, so these must get no new certificate.
fn strangers(lab: &mut Lab) {
    let colleague = due(member_of("system:masters", "colleague")).signed_by(&lab.ca);
    write_pair("colleague", &colleague);
    Config::new(SERVER, &lab.ca, &colleague).write("colleague.conf");
    let namesake = due(Template::client("kube-apiserver")).signed_by(&Pair::new_ca("kubernetes"));
    write_pair("apiserver-kubelet-client", &namesake);
    // A user who may write one pair puts an administrator's certificate there, without its key.
    fs::write(format!("{PKI}/front-proxy-client.crt"), &colleague.cert).unwrap();
    lab.succeed(&format!("chown 7 {PKI}/front-proxy-client.*"));
    let files = format!(
        "sha256sum colleague.conf {PKI}/{{colleague,front-proxy-client,apiserver-kubelet-client}}.*"
    );
    let before = lab.succeed(&files);
    let ended = lab.shell(
        "(exec -a kube-scheduler sh -c 'sleep 20; :' - --kubeconfig=$PWD/colleague.conf >&- 2>&-) & \
         kube-authprobe renew --expires-within 400d",
    );
    assert_has(
        ended,
        &["exit Some(1)", "Renewed apiserver,", "not among this node's CAs", "root does not own"],
    );
    assert_eq!(lab.succeed(&files), before);
}

fn undo(lab: &mut Lab) {
    let digest =
        "find /etc/kubernetes -type f | sort | xargs sha256sum; stat -c %a /etc /etc/kubernetes";
    assert_has(lab.shell("kube-authprobe renew --undo"), &["exit Some(1)", "There is no backup"]);
    // This is what 0.3.0 left: private copies of the old files, and kubeadm's new ones in their place.
    let backup = "/var/lib/kube-authprobe/backup-2020-01-01T000000Z";
    lab.succeed(&format!(
        "(umask 077; mkdir -p {backup}; cd /; cp --parents --no-preserve=mode \
         $(ls etc/kubernetes/{{*.conf,pki/*.{{crt,key}},pki/etcd/*}} | grep -v 'ca\\.\\|sa.key\\|kubelet.conf') {backup})"
    ));
    lab.succeed("echo '# a later edit' >>/etc/kubernetes/admin.conf");
    let before = lab.succeed(digest);
    lab.succeed("kubeadm certs renew all --config kubeadm.yaml; echo '# a later edit' >>/etc/kubernetes/admin.conf");
    assert_has(lab.succeed(&blocks("Undo")[0]), &["Restored apiserver,", "certSANs"]);
    assert_eq!(lab.succeed(digest), before);

    renew(lab, "--expires-within 400d");
    assert_ne!(lab.succeed(digest), before);
    renew(lab, "--undo");
    assert_eq!(lab.succeed(digest), before);

    lab.succeed(&format!(": >/etc/kubernetes/admin.conf; rm {PKI}/front-proxy-client.key"));
    let ended = lab.shell("kube-authprobe renew");
    assert_has(ended, &["exit Some(1)", "Renewed apiserver,", "/etc/kubernetes/admin.conf back"]);
    assert_pairs_match(lab);
}

/// Each kind of system call with which `renew` writes.
const WRITES: [&str; 5] = ["mkdir", "rename", "pwrite64", "ftruncate", "fsync"];

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn with_ecdsa_a_kill_or_a_failure_at_any_write_loses_nothing() {
    in_empty_lab(CURRENT, |lab| {
        lab.start_over_with(json!({"encryptionAlgorithm": "ECDSA-P256"}));
        lab.serve_with(&Template::server(&[NODE_IP]).dates(-DAY, 3000 * DAY).signed_by(&lab.ca));
        lab.trust_clients_of(&lab.ca.cert);
        lab.start_apiserver(&[]);
        lab.succeed("cp -a /etc/kubernetes original");
        differs_only_where_it_must(lab);

        // Two pairs and a kubeconfig cover each kind of write, and keep the test short.
        lab.succeed(
            "cd original; rm {admin,super-admin,controller-manager}.conf pki/apiserver-* \
             pki/front-proxy-client.* pki/etcd/{healthcheck-client,peer}.*",
        );
        let reset =
            "rm -rf /etc/kubernetes/* /var/lib/kube-authprobe; cp -a original/. /etc/kubernetes";
        let digest = "find /etc/kubernetes -type f -printf '%p %T@ ' -exec sha256sum {} ';' | sort";
        let contents = "diff -r original /etc/kubernetes";
        let mut faults = 0;
        for (call, fault) in
            WRITES.iter().flat_map(|call| [(call, "signal=KILL"), (call, "error=EIO")])
        {
            for nth in 1.. {
                lab.succeed(reset);
                let before = lab.succeed(digest);
                let inject =
                    format!("strace -o trace -e trace={call} --inject={call}:{fault}:when={nth}");
                let ended =
                    lab.shell(&format!("{inject} kube-authprobe renew --valid-for 800d; :"));
                if !["INJECTED", "SIGKILL"].iter().any(|mark| read("trace").contains(mark)) {
                    assert!(nth > 1, "{call} is never called");
                    break;
                }
                faults += 1;
                if ended.code == Some(1) {
                    assert_has(&ended, &["Nothing was changed."]);
                    assert_eq!(lab.succeed(digest), before, "{inject}");
                    continue;
                }
                renew(lab, "--valid-for 800d");
                assert_pairs_match(lab);
                lab.succeed(
                    "kube-authprobe check --kubeconfig /etc/kubernetes/scheduler.conf --expires-within 700d",
                );
                // The first backup has every file as it was.
                lab.succeed(&format!("cp -r $(ls -d /var/lib/kube-authprobe/backup-* | head -1)/etc/kubernetes /etc; {contents}"));
            }
        }
        eprintln!("{faults} faults were injected");
    });
}
