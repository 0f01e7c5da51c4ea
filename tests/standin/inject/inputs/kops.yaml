apiVersion: v1
kind: Pod
metadata: {name: kube-scheduler, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
    - name: kube-scheduler
      image: registry.k8s.io/kube-scheduler:v1.34.3
      command: [/go-runner]
      args:
        - --log-file=/var/log/kube-scheduler.log
        - --also-stdout
        - /usr/local/bin/kube-scheduler
        - --config=/var/lib/kube-scheduler/config.yaml
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /healthz, port: 10259, scheme: HTTPS}
        initialDelaySeconds: 15
      volumeMounts:
        - {name: logfile, mountPath: /var/log/kube-scheduler.log}
        - {name: state, mountPath: /var/lib/kube-scheduler, readOnly: true}
  volumes:
    - {name: logfile, hostPath: {path: /var/log/kube-scheduler.log}}
    - {name: state, hostPath: {path: /var/lib/kube-scheduler}}
