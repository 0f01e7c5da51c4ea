# A supervisor starts the scheduler, and gets its command line as one argument.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: batch-scheduler
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app: batch-scheduler
  template:
    metadata:
      annotations:
      labels:
        app: batch-scheduler
    spec:
      containers:
        - name: scheduler
          image: registry.example/supervised-scheduler:1
          command:
            - /usr/bin/supervise
            - --start
            - >-
              /usr/local/bin/kube-scheduler
              --kubeconfig=/credentials/config
          livenessProbe:
            httpGet:
              port: 8081
              path: "/alive"
          volumeMounts:
            - name: credentials
              mountPath: /credentials
      volumes:
        - name: credentials
          secret:
            secretName: batch-scheduler
