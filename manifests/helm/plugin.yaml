# Helm 4 takes a post-renderer only as a plugin. This one needs kube-authprobe on the PATH.
apiVersion: v1
type: postrenderer/v1
name: kube-authprobe
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: kube-authprobe
      args: [inject, "-"]
