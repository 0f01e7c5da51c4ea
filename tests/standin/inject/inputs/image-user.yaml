# The manifest names no user, and the image's is not root.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gang-scheduler
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app: gang-scheduler
  template:
    metadata:
      annotations: {}
      labels:
        app: gang-scheduler
    spec:
      serviceAccountName: gang-scheduler
      containers:
      - name: scheduler
        image: registry.example/gang-scheduler:1
        command:
        - /bin/kube-scheduler
        - --leader-elect=false
        resources:
          requests:
            cpu: 100m
